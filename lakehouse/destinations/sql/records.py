"""The bookkeeping tables in the schema `_lakehouse`. They commit with the data that they describe."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from pydantic import Field

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.core.columns.schema import Record
from lakehouse.core.columns.types import BIGINT, BOOLEAN, DATE, TEXT, TIMESTAMPTZ
from lakehouse.destinations.sql.engines.engine import Engine, Placement
from lakehouse.destinations.sql.relations import OWN_SCHEMA, WIDEST
from lakehouse.lake.manifest import CleanManifest, RawManifest

_TABLES = {
    "loads": {
        "source": TEXT,
        "table_name": TEXT,
        "ds": DATE,
        "version": TEXT,
        "captured": BOOLEAN,
        "row_count": BIGINT,
        "child_row_count": BIGINT,
        "rejected_count": BIGINT,
        "load_id": TEXT,
        "started_at": TIMESTAMPTZ,
        "finished_at": TIMESTAMPTZ,
        "is_current": BOOLEAN,
        "raw_commit": BIGINT,
        "raw_version": TEXT,
    },
    "layouts": {"source": TEXT, "table_name": TEXT, "layout": TEXT},
    "migrations": {"name": TEXT, "checksum": TEXT, "applied_at": TIMESTAMPTZ},
    "grants": dict.fromkeys(("source", "table_name", "relation_name", "grantee", "version"), TEXT),
    "numeric_keys": {"source": TEXT, "table_name": TEXT, "number": BIGINT, "digest": TEXT},
}
_INDEXES = {"loads": ("source", "table_name", "ds"), "numeric_keys": ("number",)}
_ROWS_AT_ONCE = 500


@dataclass(frozen=True)
class Stamp:
    """The `_load_id` and `_loaded_at` of one load's rows and records."""

    load_id: str
    started_at: datetime


@dataclass(frozen=True)
class LoadedDay:
    """A day's current entry in the record of loads."""

    version: str
    captured: bool
    started_at: datetime
    finished_at: datetime
    raw_commit: int
    """The commit of the raw day that the rows came from. 0 if the load did not record it."""
    raw_version: str

    def is_newer_than(self, raw: RawManifest) -> bool:
        """A day's commits only rise, so this raw day is from a backup or from another lake."""
        return raw.commit <= self.raw_commit and raw.version != self.raw_version


class Loads(NamedTuple):
    """What the record of loads says of a table."""

    held: dict[date, LoadedDay]
    """The days whose rows it has, even if it needs a rebuild."""
    loaded: dict[date, LoadedDay]
    """None count as loaded once a table has been dropped, or its key or load mode has changed."""


class Layout(Record):
    """The settings that a table was loaded with, its key and cursor, and its child tables."""

    settings: dict[str, str]
    key: tuple[str, ...] = ()
    cursor: str | None = None
    has_marks: bool = False
    """Whether it has a helper table of tombstones."""
    has_as_of: bool = False
    """Whether any version has had an `_as_of`."""
    parents: dict[str, str | None] = Field(default_factory=dict)
    """Each flat table's parent, parents first. Empty until the table has had a column of its own."""


class Records:
    """Reads and writes the bookkeeping tables."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.relations = {name: engine.relation(OWN_SCHEMA, name) for name in _TABLES}
        engine.describe(list(self.relations.values()))
        self._loads, self._layouts = self.relations["loads"], self.relations["layouts"]

    @property
    def exist(self) -> bool:
        """Whether anything can be known of the loads. Other tables may be missing after an upgrade."""
        return self._loads.exists and self._layouts.exists

    @property
    def are_complete(self) -> bool:
        return all(relation.exists for relation in self.relations.values()) and not self._added_columns

    @property
    def _added_columns(self) -> list[str]:
        """The columns of `loads` that an earlier version did not have."""
        return [column for column in _TABLES["loads"] if column not in self._loads.columns]

    def create(self) -> None:
        if self._layouts.exists and not self._loads.exists:  # Nothing is known of what the tables hold.
            self._engine.execute(f"DELETE FROM {self._layouts}")
        for name, relation in self.relations.items():
            if not relation.exists:
                columns = {
                    column: self._engine.sized(kind, WIDEST if column == "layout" else 0)
                    for column, kind in _TABLES[name].items()
                }
                self._engine.create(relation, columns, Placement(_INDEXES.get(name, ())))
                if name in _INDEXES:
                    self._engine.index(relation, _INDEXES[name])
        for column in self._added_columns:
            self._engine.add_column(self._loads, column, self._engine.sized(_TABLES["loads"][column], 0))

    def add(self, name: str, rows: Sequence[Sequence[str | int | date | None]]) -> None:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            values = (
                ", ".join(map(self._engine.literal, row)) for row in rows[start : start + _ROWS_AT_ONCE]
            )
            self._engine.insert(self.relations[name], f"VALUES ({'), ('.join(values)})", _TABLES[name])

    def about(self, *tables: Table[Any]) -> str:
        """The condition for the records of some tables of one source."""
        names = ", ".join(self._engine.literal(table.name) for table in tables)
        return f"source = {self._engine.literal(tables[0].source.name)} AND table_name IN ({names})"

    def layouts(self, tables: Sequence[Table[Any]]) -> dict[str, Layout]:
        found = self._engine.rows(
            f"SELECT table_name, layout FROM {self._layouts} WHERE {self.about(*tables)}"
        )
        return {name: Layout.model_validate_json(layout) for name, layout in found}

    def save_layout(self, table: Table[Any], layout: Layout) -> None:
        self._engine.execute(f"DELETE FROM {self._layouts} WHERE {self.about(table)}")
        self.add("layouts", [(table.source.name, table.name, layout.model_dump_json())])

    def days(
        self, tables: Sequence[Table[Any]], only: date | None = None, *, since: date | None = None
    ) -> dict[str, dict[date, LoadedDay]]:
        days_of: dict[str, dict[date, LoadedDay]] = {table.name: {} for table in tables}
        origin = "0, ''" if self._added_columns else "raw_commit, raw_version"
        for name, day, version, captured, commit, raw_version, *seconds in self._engine.rows(
            f"SELECT table_name, ds, version, captured, {origin}, "
            "EXTRACT(EPOCH FROM started_at), EXTRACT(EPOCH FROM finished_at) "
            f"FROM {self._loads} WHERE {self._current(tables, only)}"
            + (f" AND ds >= {self._engine.literal(since)}" if since else "")
        ):
            started, finished = (datetime.fromtimestamp(float(each), UTC) for each in seconds)
            days_of[name][day] = LoadedDay(
                version, captured, started, finished, commit or 0, raw_version or ""
            )
        return days_of

    def supersede(self, table: Table[Any], only: date | None = None) -> None:
        """The loads of one day, or of all days, no longer say what the table holds."""
        self._engine.execute(
            f"UPDATE {self._loads} SET is_current = FALSE WHERE {self._current([table], only)}"
        )

    def continue_load(self, table: Table[Any], day: date, stamp: Stamp) -> None:
        """Makes way for the day's next entry. A run that adds to a day many times leaves only its last."""
        own = f"{self._current([table], day)} AND load_id = {self._engine.literal(stamp.load_id)}"
        if not self._engine.execute(f"DELETE FROM {self._loads} WHERE {own}"):
            self.supersede(table, day)

    def _current(self, tables: Sequence[Table[Any]], only: date | None) -> str:
        return (
            f"{self.about(*tables)} AND is_current{f' AND ds = {self._engine.literal(only)}' if only else ''}"
        )

    def forget(self, table: Table[Any]) -> None:
        self.supersede(table)
        if self._engine.has_roles:  # A table that is made again has lost its grants.
            self._engine.execute(
                f"UPDATE {self.relations['grants']} SET version = '' WHERE {self.about(table)}"
            )
        self._engine.execute(f"DELETE FROM {self.relations['numeric_keys']} WHERE {self.about(table)}")

    def save_loads(self, manifests: Iterable[CleanManifest], stamp: Stamp) -> None:
        finished_at = days.now()
        loads = [
            (
                *(each.source, each.table, each.ds, each.version, each.captured),
                sum(top.rows for top in each.tables[:1]),
                sum(child.rows for child in each.tables[1:]),
                *(each.rejected, stamp.load_id, stamp.started_at, finished_at, True),
                *(each.raw_commit, each.raw_version),
            )
            for each in manifests
        ]
        self.add("loads", loads)
