"""The schema of a table: the flat tables and columns on record, and those that a day adds."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lakehouse.config.masks import MaskScope
from lakehouse.config.project import Table
from lakehouse.core.columns import types
from lakehouse.core.columns.limits import MAX_CHILD_TABLES, MAX_COLUMNS, Limits
from lakehouse.core.columns.names import SEPARATOR, column_name, fold_path, spell_out, unique_name
from lakehouse.core.columns.raw import Reading
from lakehouse.core.columns.schema import ELEMENT, Column, FieldPath, FlatTable, Role, field_names, spell_path
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import DataError
from lakehouse.transform.documents import DocumentDecoder
from lakehouse.transform.flatten import FlatRows
from lakehouse.transform.python_to_arrow import too_many_fields
from lakehouse.transform.shape_rules import ShapeRules, folded_path, folded_reference, refers_to
from lakehouse.transform.typed_field import TypedField

_COMPANIONS: dict[Role, tuple[str, types.ColumnType]] = {
    "text": ("text", types.TEXT),
    "numeric_key": ("key", types.BIGINT),
}


@dataclass(eq=False)
class RegisteredTable:
    """One flat table, top-level or child, with its fields and the column names in use."""

    name: str
    path: FieldPath
    parent: "RegisteredTable | None"
    exists: bool = False
    """A child table comes into being with its first row."""
    fields: dict[FieldPath, TypedField] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)

    def claim(self, wanted: str, identity: object) -> str:
        name = unique_name(wanted, json.dumps(identity), self.taken)
        self.taken.add(name)
        if len(self.taken) > MAX_COLUMNS:
            raise too_many_fields(self.path[:-1])
        return name

    def companion(self, of: TypedField, role: Role) -> str:
        if role not in of.companions:
            of.companions[role] = self.claim(f"{of.name}{SEPARATOR}{_COMPANIONS[role][0]}", [of.path, role])
        return of.companions[role]

    def columns(self) -> Iterator[Column]:
        for each in self.fields.values():
            if column := each.column():
                yield column
                for role, (_, held) in _COMPANIONS.items():
                    if role in each.companions:
                        yield Column(name=each.companions[role], type=held, path=each.path, role=role)


class SchemaRegistry:
    """Gives each field its column and each array its child table, and finds fields by their YAML names."""

    def __init__(self, table: Table[Any], recorded: tuple[FlatTable, ...], limits: Limits) -> None:
        self._table = table
        self._limits = limits
        self.rules = ShapeRules(table.config, recorded)
        self.decoder = DocumentDecoder(self.rules, from_doubles=table.source.config.holds_bson)
        self.has_tombstones = bool(table.config.deleted)
        self.has_as_of = False
        self.alterations = recorded[0].alterations if recorded else None
        self.former_cursor = recorded[0].former_cursor if recorded else None
        self.top = RegisteredTable(table.name, (), None, exists=True)
        self.tables: dict[FieldPath, RegisteredTable] = {(): self.top}
        for flat in recorded:
            self._restore(flat)
        self._apply_declarations()

    def flat_tables(self) -> tuple[FlatTable, ...]:
        return tuple(
            FlatTable(
                name=each.name,
                path=each.path,
                parent=each.parent.name if each.parent else None,
                columns=tuple(each.columns()),
                alterations=None if each.parent else self.alterations,
                former_cursor=None if each.parent else self.former_cursor,
            )
            for each in self.tables.values()
            if each.exists
        )

    def register(self, batch: list[FlatRows]) -> None:
        """Names every table and field in the batch that has no name yet."""
        for rows in batch:
            table = self.tables.get(rows.path) or self._add_table(rows)
            if not rows.path:
                _match_headers(rows, table)
            if new := [path for path in rows.fields if path not in table.fields]:
                self._add_fields(table, new)
                self._apply_declarations()

    def find(self, reference: str, *, top_level: bool = False) -> TypedField | None:
        """The field that a YAML option names: by its column, else by the source's spelling, else loosely."""
        tables = [self.top] if top_level else self.tables.values()
        fields = [(table, each) for table in tables for each in table.fields.values()]
        for table, each in fields:
            prefix = f"{folded_path(table.path[:-1])}{SEPARATOR}" if table.path else ""
            if prefix + each.name == reference.replace(".", SEPARATOR):
                return each
        squashed = _squash(reference.split("."))
        tests: list[Callable[[FieldPath], bool]] = [
            lambda path: spell_path(path) == reference,
            lambda path: refers_to(reference, path),
            lambda path: bool(squashed) and _squash(field_names(path)) == squashed,
        ]
        return next((each for fits in tests for _, each in fields if fits(each.path)), None)

    def suggest(self, reference: str) -> str:
        """Advice for a name that `find` does not know."""
        known = [spell_path(path) for table in self.tables.values() for path in table.fields]
        return did_you_mean(reference, known)

    def sensitive(self, table: RegisteredTable, references: Sequence[str] = ()) -> set[str]:
        """The table's columns that come from a field marked `sensitive`, or from inside one."""
        if not (references := references or self._table.config.sensitive):
            return set()
        marked = [folded_reference(reference) for reference in references]
        named = [self.find(reference) for reference in references]
        loosely = MaskScope.covering(references, self._table.config.rename)
        return {
            name
            for each in table.fields.values()
            if each in named
            or loosely.at(field_names(each.path)) is not None
            or any(reference.startswith(folded_path(each.path) + SEPARATOR) for reference in marked)
            or any(folded_path(each.path[:end]) in marked for end in range(1, len(each.path)))
            for name in (each.name, *each.companions.values())
        }

    def unmatched_sensitive(self) -> list[str]:
        return [
            reference
            for reference in self._table.config.sensitive
            if not any(self.sensitive(table, [reference]) for table in self.tables.values())
        ]

    def hidden(self, table: RegisteredTable) -> set[str]:
        """The columns whose values are never shown: all, while a sensitive field may be any of them."""
        return set(table.taken) if self.unmatched_sensitive() else self.sensitive(table)

    def forget_inside_maps(self) -> None:
        """Drops fields that were flattened before their object turned out to be a map."""

        def is_inside(path: FieldPath) -> bool:
            return any(path[:end] in self.rules.maps for end in range(len(path)))

        self.tables = {path: table for path, table in self.tables.items() if not is_inside(path)}
        for table in self.tables.values():
            table.fields = {
                path: each for path, each in table.fields.items() if each.is_recorded or not is_inside(path)
            }

    def _restore(self, flat: FlatTable) -> None:
        parent = next((each for each in self.tables.values() if each.name == flat.parent), None)
        table = self.tables.setdefault(flat.path, RegisteredTable(flat.name, flat.path, parent, exists=True))
        mapped_types = self._table.source.config.types.values()
        for column in flat.columns:
            table.taken.add(column.name)
            if column.role != "data":
                table.fields[column.path].companions[column.role] = column.name
                continue
            table.fields[column.path] = TypedField(
                self._table,
                self._limits,
                column.name,
                column.path,
                column.type,
                declared=column.declared and column.type in mapped_types,
                digits=column.digits,
                spelling=column.spelling,
                is_recorded=True,
                is_retyped=column.is_retyped,
                bson_types=column.bson_types,
                key_format=None if column.key_format is None else frozenset(column.key_format),
            )
        for each in table.fields.values():
            renamed = self._renamed(each.path)
            if renamed and renamed not in table.taken:
                each.name = table.claim(renamed, each.path)
        table.fields = {path: each for path, each in table.fields.items() if not self._is_dropped(path)}

    def _renamed(self, path: FieldPath) -> str | None:
        renames = reversed(self._table.config.rename.items())
        matches = [(old, new) for old, new in renames if refers_to(old, path)]
        exact = [(old, new) for old, new in matches if old == spell_path(path)]
        return next((folded_reference(new) for _, new in exact or matches), None)

    def _is_dropped(self, path: FieldPath) -> bool:
        return any(self.rules.is_dropped(path[:end]) for end in range(1, len(path) + 1))

    def _add_table(self, rows: FlatRows) -> RegisteredTable:
        assert rows.parent is not None
        if len(self.tables) > MAX_CHILD_TABLES:
            raise DataError(
                f"The arrays make more than {MAX_CHILD_TABLES} child tables. List some under `json:`."
            )
        parent = self.tables[rows.parent.path]
        wanted = f"{self._table.name}{SEPARATOR}{fold_path(field_names(rows.path[:-1]), column_name)}"
        name = unique_name(
            wanted, json.dumps([self._table.name, rows.path]), {each.name for each in self.tables.values()}
        )
        return self.tables.setdefault(rows.path, RegisteredTable(name, rows.path, parent))

    def _add_fields(self, table: RegisteredTable, paths: list[FieldPath]) -> None:
        own_names = {path: field_names((ELEMENT, *path[len(table.path) :])) for path in paths}
        wanted = {path: self._renamed(path) or fold_path(own_names[path], column_name) for path in paths}
        claims = Counter([*wanted.values(), *table.taken])
        for path in paths:
            if claims[wanted[path]] > 1 and not self._renamed(path):
                wanted[path] = fold_path(own_names[path], spell_out)
        # Where fields collide, one that is already spelled as the column gets the plain name.
        by_claim = sorted(paths, key=lambda path: (SEPARATOR.join(own_names[path]) != wanted[path], path))
        names = {path: table.claim(wanted[path], path) for path in by_claim}
        table.fields |= {path: TypedField(self._table, self._limits, names[path], path) for path in paths}

    def _apply_declarations(self) -> None:
        options = self._table.config
        for reference, declared in (dict.fromkeys(options.json_fields, types.JSON) | options.columns).items():
            if found := self.find(reference):
                found.type, found.declared = declared, True
        keys = [self.find(reference, top_level=True) for reference in options.key]
        for each in self.top.fields.values():
            each.is_key = each in keys


def _squash(steps: Iterable[str]) -> str:
    return "".join(filter(str.isalnum, fold_path(steps, column_name).casefold()))


def _have_other_symbols(one: FieldPath, other: FieldPath) -> bool:
    """As `Price $` and `Price €` do. `Price` may be either."""
    spelled = {_squash(map(spell_out, path)) for path in (one, other)}
    return len(spelled - {_squash(one)}) > 1


def _match_headers(rows: FlatRows, table: RegisteredTable) -> None:
    """A header that differs from a known one only in case or spacing is the same column."""
    new = [
        path
        for path, each in rows.fields.items()
        if path not in table.fields and each[0].tag is Reading.UNTYPED
    ]
    if not new:
        return
    absent = _by_squashed(path for path in table.fields if path not in rows.fields)
    respelled = {
        paths[0]: absent[name][0]
        for name, paths in _by_squashed(new).items()
        if len(paths) == len(absent.get(name, ())) == 1 and not _have_other_symbols(paths[0], absent[name][0])
    }
    rows.fields = {respelled.get(path, path): values for path, values in rows.fields.items()}


def _by_squashed(paths: Iterable[FieldPath]) -> dict[FieldPath, list[FieldPath]]:
    grouped: dict[FieldPath, list[FieldPath]] = {}
    for path in paths:
        grouped.setdefault(tuple(_squash([step]) or step for step in path), []).append(path)
    return grouped
