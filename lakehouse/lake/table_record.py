"""A table's file under `schemas/`: its columns across days, and the settings it was written under."""

from datetime import date
from functools import lru_cache
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.columns.schema import Alterations, FlatTable
from lakehouse.errors import SetupError
from lakehouse.lake.manifest import Versioned, parse_document
from lakehouse.lake.store import Store


class _Document(Versioned):
    start_date: date
    timezone: str
    environment: str | None
    tables: tuple[FlatTable, ...] = ()
    former_start_date: date | None = None
    """Set while rows are moving out of the former first day."""
    former_first_days: dict[date, int] = {}
    """For each, its first raw revision that is without the rows of earlier days."""
    source_columns: dict[str, str] | None = None
    """A database's columns and their types, as they were when it was last read."""
    unreported: str = ""
    """A change of those that no run has told of yet."""
    needs_fill: bool = False
    """Those have changed, and the rows that were stored before have yet to be read again."""
    needs_rebuild: bool = False
    """The columns have changed in a way that the published days have yet to follow."""
    whole_from: date | None = None
    """For a table that is copied whole and once came from a log: earlier days do not have all its rows."""
    retired: dict[str, tuple[str, ...]] = {}
    """By flat table, former columns that the warehouse has yet to drop."""


@lru_cache(256)
def _parsed(data: bytes, key: str) -> _Document:
    """A run looks at the file for each day and step, and it seldom changes."""
    return parse_document(_Document, data, key)


class TableRecord:
    """Reads and updates that file. It refuses another time zone or environment, or a later start date."""

    def __init__(self, store: Store, table: Table[Any]) -> None:
        self._store = store
        self._key = f"schemas/{table.source.name}/{table.name}.json"
        project = table.source.project
        expected = _Document(
            start_date=table.source.start_date,
            timezone=project.settings.timezone,
            environment=project.environment,
        )
        stored = store.get(self._key)
        self._tag = stored.tag if stored else None
        self._document = _parsed(stored.data, self._key) if stored else expected
        self._start_date = expected.start_date
        may_move = expected.start_date < self._document.start_date and not self._document.former_start_date
        for setting in ("environment", "timezone", *(() if may_move else ("start_date",))):
            recorded, configured = getattr(self._document, setting), getattr(expected, setting)
            if recorded != configured:
                raise SetupError(
                    f"{table} is in the lake with {setting} {recorded or 'unset'}, and the project now has "
                    f"{configured or 'it unset'}. Rows could be missed or loaded twice. Set {setting} back"
                    f"{' (a source may have its own)' if setting == 'start_date' else ''}, or give "
                    "`lake.url` and the warehouse a new location and load the history again."
                )

    @property
    def tables(self) -> tuple[FlatTable, ...]:
        return self._document.tables

    @property
    def former_start_date(self) -> date | None:
        """The start date that the lake has yet to move back from."""
        recorded = self._document.start_date
        return recorded if recorded != self._start_date else self._document.former_start_date

    def holds_earlier_days(self, day: date, revision: int) -> bool:
        return revision < self._document.former_first_days.get(day, 0)

    def begin_move(self) -> None:
        self._write(start_date=self._start_date, former_start_date=self.former_start_date)

    def finish_move(self, revisions: dict[date, int]) -> None:
        self._write(former_start_date=None, former_first_days=self._document.former_first_days | revisions)

    def save(self, tables: tuple[FlatTable, ...]) -> None:
        """Raises `ConflictError` if another run has changed the record since it was read."""
        if self._tag is None or tables != self.tables:
            self._write(tables=tables)

    @property
    def needs_rebuild(self) -> bool:
        return self._document.needs_rebuild

    @property
    def whole_from(self) -> date | None:
        return self._document.whole_from

    @property
    def retired(self) -> dict[str, tuple[str, ...]]:
        return self._document.retired

    @property
    def alterations(self) -> Alterations | None:
        return self.tables[0].alterations if self.tables else None

    @property
    def source_columns(self) -> dict[str, str] | None:
        return self._document.source_columns

    @property
    def needs_fill(self) -> bool:
        return self._document.needs_fill

    def follow_source(
        self,
        columns: dict[str, str] | None,
        tables: tuple[FlatTable, ...],
        change: str = "",
        *,
        needs_rebuild: bool = False,
        needs_fill: bool = False,
    ) -> None:
        self.replace(
            tables,
            source_columns=columns,
            unreported=f"{self._document.unreported} {change}".strip(),
            needs_rebuild=needs_rebuild or self.needs_rebuild,
            needs_fill=needs_fill or self.needs_fill,
        )

    @property
    def unreported(self) -> str:
        return self._document.unreported

    def take_unreported(self) -> str:
        if change := self._document.unreported:
            self._write(unreported="")
        return change

    def finish_fill(self, columns: dict[str, str] | None) -> None:
        """The old rows have these columns. Another run may have noticed a further change meanwhile."""
        if columns == self.source_columns:
            self._write(needs_fill=False)

    def replace(self, tables: tuple[FlatTable, ...], **changes: object) -> None:
        """Unlike `save`, this may narrow, rename and drop columns."""
        kept = {(flat.name, each.name) for flat in tables for each in flat.columns}
        former = {(flat.name, each.name) for flat in self.tables for each in flat.columns}
        former |= {(table, name) for table, names in self.retired.items() for name in names}
        retired: dict[str, tuple[str, ...]] = {}
        for table, name in sorted(former - kept):
            retired[table] = (*retired.get(table, ()), name)
        self._write(tables=tables, retired=retired, **{"needs_rebuild": True} | changes)

    def finish_rebuild(self) -> None:
        self._write(needs_rebuild=False, retired={})

    def _write(self, **changes: object) -> None:
        document = self._document.model_copy(update=changes)
        self._tag = self._store.swap(self._key, document.to_bytes(), self._tag)
        self._document = document
