"""The warehouse tables that hold one source table, and how they keep up with its columns."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names
from lakehouse.core.columns.schema import Column
from lakehouse.core.columns.types import BOOLEAN, TEXT, TIMESTAMPTZ
from lakehouse.destinations.sql.engines.engine import Engine, Placement
from lakehouse.destinations.sql.records import Layout
from lakehouse.destinations.sql.relations import OWN_SCHEMA, Columns, Relation, SqlType, derived_name
from lakehouse.errors import SetupError
from lakehouse.lake.manifest import CleanManifest

_PERIOD = (names.VALID_FROM, names.VALID_TO)


class Place(IntEnum):
    """Where a version of a key is kept: in the table, in one of its helper tables, or not at all."""

    NOWHERE = 0
    TABLE = 1
    TOMBSTONES = 2
    """Not in the table, though it decides what is: a tombstone, say."""
    SUPERSEDED = 3
    """Needed only when another day is revised, or arrives out of order."""


# Existing warehouses have tables of these names.
_STORED_PREFIXES = {Place.TOMBSTONES: "marks", Place.SUPERSEDED: "superseded"}


def settings_of(table: Table[Any]) -> dict[str, str]:
    """The options that cannot change without a rebuild."""
    config = table.config
    settings = {"load": table.load.value, "key": ", ".join(sorted(map(names.fold, config.key)))}
    if table.load.needs_key:
        settings["cursor"] = names.fold(config.cursor) if config.cursor else ""
        settings["deleted"] = names.fold(config.deleted) if config.deleted else ""
        settings["full"] = str(table.is_full).lower()
    return settings


class TargetTables:
    """A source table's top-level table, child tables and helper tables in the warehouse.

    A rebuild is put together in `temporary` ones, out of the readers' sight.
    """

    def __init__(self, engine: Engine, table: Table[Any], layout: Layout | None, *, temporary: bool = False):
        self._engine = engine
        self._table = table
        self._is_temporary = temporary
        self.is_recorded = layout is not None
        self.layout = layout or Layout(settings=settings_of(table))
        self.tables = {
            name: self._relation(table.source.name, name) for name in (table.name, *self.layout.parents)
        }
        self.helpers = {
            place: self._relation(
                OWN_SCHEMA, derived_name(f"{prefix}_{table.source.name}_{table.name}", str(table))
            )
            for place, prefix in _STORED_PREFIXES.items()
        }
        self.top = self.tables[table.name]
        self.is_new = False
        """Made by this transaction and still empty, so that nobody has put a constraint on it."""

    def _relation(self, schema: str, name: str) -> Relation:
        if self._is_temporary:
            return Relation((), derived_name(f"_new_{name}", schema, name))
        return self._engine.relation(schema, name)

    @property
    def relations(self) -> list[Relation]:
        return [*self.tables.values(), *self.helpers.values()]

    @property
    def places(self) -> dict[Place, Relation]:
        """Where this table's versions are. A full table leaves its superseded ones in the lake."""
        table, places = self._table, {Place.TABLE: self.top}
        if self.layout.has_marks:
            places[Place.TOMBSTONES] = self.helpers[Place.TOMBSTONES]
        if table.load.needs_key and not table.is_full:
            places[Place.SUPERSEDED] = self.helpers[Place.SUPERSEDED]
        return places

    @property
    def is_whole(self) -> bool:
        """Whether all the tables on record still exist."""
        needed = [*self.tables.values(), *self.places.values()]
        return not self.layout.parents or all(names.ROW_ID in relation.columns for relation in needed)

    @property
    def changed_settings(self) -> list[str]:
        before, now = self.layout.settings, settings_of(self._table)
        return [
            f"`{name}` was {before[name] or 'unset'} and is now {now[name] or 'unset'}"
            for name in now
            if self.layout.parents and before.get(name, now[name]) != now[name]
        ]

    def needs_rebuild(self, change: str) -> SetupError:
        return SetupError(f"{self._table}: {change}. Run `lakehouse rebuild {self._table}`.")

    @property
    def version_columns(self) -> Columns:
        """What is needed of a row to rank it among the other versions of its key."""
        cursor = [self.layout.cursor] if self.layout.cursor else []
        columns = self.top.pick([*self.layout.key, *cursor, names.ROW_ID, names.DS])
        if self._table.load is LoadMode.SCD2:
            columns |= self.top.pick([names.ROW_HASH, names.VALID_FROM])
        if self.layout.has_as_of:
            columns |= self.top.pick([names.AS_OF])
        return columns | {names.DELETED: SqlType(BOOLEAN)}

    def placement(self, name: str) -> Placement:
        if name != self._table.name:
            return Placement((names.PARENT_ID,))
        table = self._table
        is_overwritten = table.load is LoadMode.MERGE and not table.is_full and len(self.tables) == 1
        return Placement(self.layout.key, table.config, is_overwritten or table.load is LoadMode.SCD2)

    def fit(self, manifests: Sequence[CleanManifest]) -> None:
        """Creates, adds and widens whatever these days need. Nothing is made before a column is known."""
        with_columns = [each for each in manifests if each.captured and _has_content(each)]
        if not with_columns:
            return
        self.adopt(self._layout_with(with_columns))
        self.is_new |= not self.top.exists
        for name, relation in self.tables.items():
            if wanted := self._wanted(name, with_columns):
                self.shape(relation, wanted, self.placement(name))
        for place, helper in self.places.items():
            if place is not Place.TABLE:
                self.shape(helper, self.version_columns, Placement(self.layout.key))

    def adopt(self, layout: Layout) -> None:
        """Switches to this layout. Tables that it adds are emptied, since they may hold former rows."""
        added = {
            name: self._relation(self._table.source.name, name)
            for name in layout.parents
            if name not in self.tables
        }
        if added and not self._is_temporary:
            self._engine.describe(list(added.values()))
            self.empty(added.values())
        self.tables |= added
        self.layout = layout

    def _layout_with(self, manifests: Iterable[CleanManifest]) -> Layout:
        key, cursor, parents = self.layout.key, self.layout.cursor, dict(self.layout.parents)
        has_marks = self._table.is_full and self._table.load in (LoadMode.MERGE, LoadMode.SCD2)
        has_as_of = self.layout.has_as_of
        for manifest in manifests:
            held = {column.name for column in manifest.tables[0].columns}
            has_as_of |= names.AS_OF in held
            has_marks |= self._table.load is LoadMode.SCD2 and bool(manifest.tables[0].alterations)
            has_marks |= has_as_of or names.DELETED in held
            if self._table.load.needs_key and (
                (key and manifest.key and set(key) != set(manifest.key))
                or (cursor and manifest.cursor and cursor != manifest.cursor)
            ):
                raise self.needs_rebuild(f"{manifest.ds} has another key or cursor than the other days")
            key, cursor = key or manifest.key, cursor or manifest.cursor
            parents |= {flat.name: flat.parent for flat in manifest.tables}
        has_marks = self._table.load.needs_key and (has_marks or self.layout.has_marks)
        return Layout(
            settings=settings_of(self._table),
            key=key,
            cursor=cursor,
            has_marks=has_marks,
            has_as_of=has_as_of,
            parents=parents,
        )

    def _wanted(self, name: str, manifests: Iterable[CleanManifest]) -> Columns:
        relation, wanted = self.tables[name], Columns()
        for flat in (flat for manifest in manifests for flat in manifest.tables if flat.name == name):
            for column in flat.columns:
                if column.name in relation.foreign_columns:
                    raise self.needs_rebuild(f"{name}.{column.name} is not {column.type} in the warehouse")
                present = wanted.get(column.name) or relation.columns.get(column.name)
                wanted[column.name] = self._common_type(
                    name, column, flat.widths.get(column.name, 0), present
                )
        wanted.pop(names.DELETED, None)
        if name == self._table.name:
            added = {names.LOAD_ID: TEXT, names.LOADED_AT: TIMESTAMPTZ}
            added |= dict.fromkeys(_PERIOD if self._table.load is LoadMode.SCD2 else (), TIMESTAMPTZ)
            wanted |= {
                name: relation.columns.get(name) or self._engine.sized(kind) for name, kind in added.items()
            }
        return wanted

    def _common_type(self, name: str, column: Column, longest: int, present: SqlType | None) -> SqlType:
        """The type that holds both the column's values and those already present."""
        needed = self._engine.sized(column.type, longest)
        if present is None:
            return needed
        if present.type == column.type:
            return needed if needed.width and longest > present.width else present
        if not column.declared and column.type.widens_to(present.type):
            return present
        if not column.declared and present.type.widens_to(column.type):
            return needed
        raise self.needs_rebuild(f"{name}.{column.name} was {present.type} and is now {column.type}")

    def shape(
        self, relation: Relation, wanted: Columns, placement: Placement, *, keep_values: bool = True
    ) -> None:
        if not relation.exists:
            self._engine.create(relation, wanted, placement)
            return
        present = relation.columns.keys() | relation.foreign_columns
        if changed := {
            name: kind
            for name, kind in wanted.items()
            if name in present and relation.columns.get(name) != kind
        }:
            self._engine.retype(relation, changed, keep_values=keep_values)
        for name in wanted:
            if name not in present:
                self._engine.add_column(relation, name, wanted[name])

    def empty(self, relations: Iterable[Relation]) -> int:
        """Deletes children first. Rows that no load put there are not ours to delete."""
        deleted = 0
        for relation in reversed([each for each in relations if each.exists]):
            if {names.ROW_ID, names.DS} <= relation.columns.keys():
                deleted += self._engine.execute(f"DELETE FROM {relation}")
            elif self._engine.rows(f"SELECT 1 FROM {relation} LIMIT 1"):
                raise SetupError(
                    f"{'.'.join(relation.key)} is already in the warehouse, with rows that lakehouse "
                    "did not load. Rename or drop it, or give the source's file another name."
                )
        return deleted

    def index(self) -> None:
        """Called after rows have gone in, since building an index is faster than growing one."""
        if not self._table.load.needs_key:
            return
        dated = [names.VALID_FROM] if self._table.load is LoadMode.SCD2 else []
        for place, relation in self.places.items():
            if place is not Place.SUPERSEDED or dated:
                self._engine.index(relation, [*self.layout.key, *dated])
        for name, parent in self.layout.parents.items():
            if parent:
                self._engine.index(self.tables[name], [names.PARENT_ID])


def _has_content(manifest: CleanManifest) -> bool:
    return any(flat.files or any(each.role != "system" for each in flat.columns) for flat in manifest.tables)
