"""Notices that a database table's columns have changed, and records what has to follow."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.table import Capture, LoadMode
from lakehouse.core.columns import types
from lakehouse.core.columns.names import column_name
from lakehouse.core.columns.raw import RAW_SWEPT, Reading
from lakehouse.core.columns.schema import ELEMENT, Alterations, Column, FlatTable, spell_path
from lakehouse.core.columns.types import ColumnType, Kind
from lakehouse.errors import DataError
from lakehouse.lake.lake import Lake
from lakehouse.lake.table_record import TableRecord
from lakehouse.privacy.moved_columns import erasing_by, refuse_moved_masks, with_renamed_fields
from lakehouse.privacy.policy import PolicyFile
from lakehouse.sources.reader import Reader
from lakehouse.transform.shape_rules import ShapeRules, folded_reference, refers_to
from lakehouse.transform.unpacking import without_bookkeeping
from lakehouse.transform.values import stated_type

_MOST_NAMED = 10

Columns = Mapping[str, str]
"""A source's columns in their order, each with its type. That is empty where only the values can tell."""


def notice_changes(table: Table[Any], lake: Lake, reader: Reader, *, accept: bool = False) -> None:
    """Called before the table is read. With `accept`, the user has asked for the table as it is now."""
    if (now := reader.columns(table)) is None:
        return
    record = lake.record(table)
    # A column under `drop` stays on record as it was, so that a change is noticed once it counts again.
    is_dropped, before = ShapeRules(table.config, ()).is_dropped, record.source_columns
    if before is not None:
        refuse_moved_masks(table, lake.store, list(before), list(now))
    former = _first_columns(table, lake, now) if before is None else before
    ignored = {name for name in (*former, *now) if is_dropped((name,))}
    change = _Change(
        table, record, *({k: v for k, v in each.items() if k not in ignored} for each in (former, now))
    )
    seen = {k: former[k] if k in ignored else v for k, v in now.items() if k in former or k not in ignored}
    if not (description := "; ".join(change.descriptions())):
        if before is None or list(seen.items()) != list(before.items()):
            record.follow_source(seen, record.tables)
        return
    change.refuse_lost_roles()
    policy = PolicyFile(lake.store, table)
    if not accept:
        if before is not None:  # Otherwise these changes may have been accepted long ago.
            change.refuse_if_frozen(description)
        if lost := erasing_by(policy.read(), [name for name in change.dropped if name not in change.renamed]):
            raise DataError(
                f"The source no longer has `{lost[0]}`, by which rows that `lakehouse forget` erased are "
                f"kept out. Once they are deleted at the source too, run `lakehouse resync {table}`."
            )
    policy.change(lambda old: with_renamed_fields(old, change.renamed))
    needs_fill = table.config.capture is Capture.WINDOW
    remedy = f" `lakehouse resync {table}` brings the rows that are loaded up to date."
    message = f"The source's columns have changed: {description}.{'' if _is_refilled(table) else remedy}"
    record.follow_source(
        seen, change.tables(), message, needs_rebuild=change.needs_rebuild, needs_fill=needs_fill
    )


def names_new_column(table: Table[Any], lake: Lake) -> bool:
    """Whether the key or cursor is no column on record. If it was renamed, no day can be cleaned as it is."""
    options, columns = table.config, lake.record(table).source_columns
    if not columns or options.transform:
        return False
    roles = filter(None, (*options.key, options.cursor))
    return not all(any(_is_named(table, name, [role]) for name in columns) for role in roles)


def _is_named(table: Table[Any], name: str, references: list[str]) -> bool:
    """As the source spells it, or by its `rename`."""
    named = set(map(folded_reference, references))
    olds = [old for old, new in table.config.rename.items() if folded_reference(new) in named]
    return any(refers_to(each, (name,)) for each in (*references, *olds))


def recorded_fields(table: Table[Any], lake: Lake) -> set[str]:
    return {spell_path(column.path) for flat in lake.record(table).tables for column in flat.columns}


def notice_fields(table: Table[Any], lake: Lake, known: set[str], *, needs_fill: bool) -> None:
    """For a collection, whose documents alone show a change. `known` were recorded before the run."""
    if known and (new := sorted(recorded_fields(table, lake) - known)):
        more = f" and {len(new) - _MOST_NAMED:,} more" if len(new) > _MOST_NAMED else ""
        message = f"The source has new fields: {', '.join(f'`{name}`' for name in new[:_MOST_NAMED])}{more}."
        record = lake.record(table)
        record.follow_source(None, record.tables, message, needs_fill=needs_fill)


def _first_columns(table: Table[Any], lake: Lake, now: Columns) -> Columns:
    """Where none are on record, those of the oldest raw rows. A mask hides what it has been applied to."""
    files = (file for raw in lake.raw_days(table).values() for file in raw.files if file.rows)
    first = None
    with suppress(DataError):  # A damaged old day must not stop the new ones.
        first = next((each for each in lake.read(files) if RAW_SWEPT not in each.schema.names), None)
    if first is None:
        return now
    stored = {field.name: stated_type(field) for field in without_bookkeeping(first).schema}
    found = {name: held for name, held in stored.items() if ELEMENT not in stored.get(_array_of(name), "")}
    return found | {name: held for name, held in now.items() if table.config.mask_on(name)}


def _array_of(name: str) -> str:
    """A Postgres array of several dimensions comes in a second column."""
    return name.removesuffix("_nested") if name.endswith("_nested") else ""


def _is_refilled(table: Table[Any]) -> bool:
    """Whether runs read the rows again that are loaded already."""
    return table.config.capture is not Capture.WINDOW or table.config.is_swept


@dataclass
class _Change:
    table: Table[Any]
    record: TableRecord
    before: Columns
    now: Columns

    def __post_init__(self) -> None:
        before, now = self.before, self.now
        self.added = [name for name in now if name not in before]
        self.dropped = [name for name in before if name not in now]
        self.retyped = [name for name in now if now[name] and before.get(name, "") not in ("", now[name])]
        self._top = next(iter(self.record.tables), FlatTable(name=self.table.name))
        self._former = self._top.alterations or Alterations()

    @cached_property
    def renamed(self) -> dict[str, str]:
        """A new column of the same type in a dropped one's place. It may as well be unrelated to it."""
        before, now = list(self.before), list(self.now)
        respelled = {old: new for old in self.dropped for new in self.added if self._takes_name(new, old)}
        return {
            old: new
            for kind, *span in SequenceMatcher(a=before, b=now, autojunk=False).get_opcodes()
            for old, new in zip(before[span[0] : span[1]], now[span[2] : span[3]], strict=False)
            if kind == "replace" and old in self.dropped and new in self.added
            if self.before[old] == self.now[new] and new not in respelled.values()
        } | respelled

    def _takes_name(self, new: str, old: str) -> bool:
        """As `customer_id` does from `CustomerID`."""
        return column_name(new) == column_name(old) or _is_named(self.table, new, [column_name(old)])

    def descriptions(self) -> Iterator[str]:
        yield from (f"`{new}` has taken the place of `{old}`" for old, new in self.renamed.items())
        yield from (f"`{name}` is new" for name in self.added if name not in self.renamed.values())
        yield from (f"`{name}` is dropped" for name in self.dropped if name not in self.renamed)
        yield from (f"`{name}` was {self.before[name]} and is now {self.now[name]}" for name in self.retyped)

    def refuse_lost_roles(self) -> None:
        """A renamed key keeps its history only if the change is recorded once the options name it."""
        options = self.table.config
        for role, references in (("key", list(options.key)), ("deleted", [options.deleted or ""])):
            for name in (name for name in self.dropped if _is_named(self.table, name, references)):
                if not (options.transform or self._rewrites.get(name)):
                    renamed = (
                        f" If it is now `{self.renamed[name]}`, write that." if name in self.renamed else ""
                    )
                    raise DataError(
                        f"The source no longer has `{name}`, which is named as `{role}`.{renamed}"
                    )

    def refuse_if_frozen(self, description: str) -> None:
        options = self.table.config
        declared = [*options.columns, *options.json_fields]
        unlisted = [
            name for name in (*self.added, *self.retyped) if not _is_named(self.table, name, declared)
        ]
        if options.schema_changes == "freeze" and (unlisted or self.dropped):
            raise DataError(
                f"The schema is frozen, and the source's columns have changed: {description}. List them "
                f"under `columns:` or `drop:`, or follow the source with `lakehouse resync {self.table}`."
            )

    @cached_property
    def _rewrites(self) -> dict[str, str | None]:
        """What older rows' columns are to be read as: another column, or none."""
        table, options = self.table, self.table.config
        # No row can do without its key or cursor, and whoever named the new one has confirmed the rename.
        roles = [name for name in (*options.key, options.cursor, options.deleted) if name]
        found: dict[str, str | None] = {
            old: new
            for old, new in self.renamed.items()
            if _is_named(self.table, new, roles) or self._takes_name(new, old)
        }
        keeps_rows = table.load is LoadMode.SCD0 or not (_is_refilled(table) or table.load is LoadMode.SCD2)
        # Beside a new column, these may be its only values. An edited query does not show that they are gone.
        if keeps_rows and not (self.added or options.lists_its_columns):
            found |= dict.fromkeys(self.dropped)
        former = self._former.read_as
        kept = {
            old: new and found.get(new, new) for old, new in former.items() if new or old not in self.added
        }
        return kept | found

    @cached_property
    def _converted(self) -> list[str]:
        """The retyped columns whose stored values do not simply fit the new type."""
        return [name for name in self.retyped if not _widens(self.before[name], self.now[name])]

    @property
    def needs_rebuild(self) -> bool:
        known = {column.path[0] for flat in self.record.tables for column in flat.columns}
        is_rehashed = self.table.load is LoadMode.SCD2 and bool(
            self.dropped or self._converted or known & set(self.added)
        )
        is_narrowed = any(
            not (each.type == (new := self._retyped(each).type) or each.type.widens_to(new))
            for flat in self.record.tables
            for each in flat.columns
        )
        return is_narrowed or is_rehashed or self._rewrites != self._former.read_as

    def tables(self) -> tuple[FlatTable, ...]:
        """The table's record, with the new types."""
        replaced = {old: new for old, new in self._rewrites.items() if new and old in self.dropped}
        aliases = {name for pair in replaced.items() if pair[0] not in self._former.columns for name in pair}
        altered = [
            *self._former.columns,
            *(name for name in (*self.added, *self.dropped, *self._converted) if name not in aliases),
        ]
        alterations = Alterations(columns=tuple(dict.fromkeys(altered)), read_as=self._rewrites)
        top, *children = (
            flat.model_copy(
                update={
                    "columns": tuple(
                        self._retyped(each) for each in flat.columns if each.path[0] not in replaced
                    )
                }
            )
            for flat in (self._top, *self.record.tables[1:])
        )
        return (top.model_copy(update={"alterations": alterations}), *children)

    def _retyped(self, column: Column) -> Column:
        """A column that comes back may have another type too."""
        name = column.path[0]
        stated = self.now.get(name, "")
        is_own = column.path == ((name, ELEMENT) if stated.endswith(ELEMENT) else (name,))
        if not (stated and is_own and column.role == "data" and name in (*self.retyped, *self.added)):
            return column
        is_computed = self.table.config.transform and str(column.type) != self.before.get(name)
        if column.declared or self.table.config.mask_on(name) or is_computed:
            return column
        new = _column_type(stated.removesuffix(ELEMENT), column.type)
        is_converted = column.is_retyped or not (new == column.type or column.type.widens_to(new))
        return column.model_copy(update={"type": new, "is_retyped": is_converted})


def _column_type(stated: str, held: ColumnType) -> ColumnType:
    if stated != Reading.NUMBER:
        return ColumnType.parse(stated)
    return held if held.kind in (Kind.BIGINT, Kind.DECIMAL) else types.decimal(types.MAX_PRECISION, 0)


def _widens(before: str, now: str) -> bool:
    if ELEMENT in before + now or before == Reading.NUMBER:
        return False
    old = ColumnType.parse(before)
    return (new := _column_type(now, old)) == old or old.widens_to(new)
