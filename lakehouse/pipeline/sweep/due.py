"""When a table's next sweep is due."""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import RawManifest, Versioned

SMALL_ROWS = 100_000
_MOST_ROWS_READ_DAILY = 1_000_000
_WEEK = timedelta(days=7)


class _LastSweep(Versioned):
    at: datetime
    rows: int
    """How many rows the table had."""


class SweepRecord:
    """A table's last sweep. Before the first, its first load stands in for it."""

    def __init__(self, table: Table[Any], lake: Lake) -> None:
        self._table, self._lake, self._store = table, lake, lake.store
        self._key = f"sweeps/{table.source.name}/{table.name}.json"
        self._stored = lake.store.document(_LastSweep, self._key)[0]

    @cached_property
    def raws(self) -> dict[date, RawManifest]:
        """A table whose sweep is not due is spared this listing of all its days."""
        return self._lake.raw_days(self._table)

    @property
    def _raw_rows(self) -> int:
        return sum(raw.rows for raw in self.raws.values())

    def _first_load(self) -> _LastSweep:
        commits = (raw.committed_at for raw in self.raws.values() if raw.committed_at)
        return _LastSweep(at=min(commits, default=days.now()), rows=self._raw_rows)

    def is_due(self, has_checksums: Callable[[], bool]) -> bool:
        project, schedule = self._table.source.project, self._table.config.sweep
        last = self._stored or self._first_load()
        at, now = last.at.astimezone(project.zone), days.now()
        if at > now:  # The clock was wrong.
            return True
        if isinstance(schedule, str):
            from cronsim import CronSim

            return next(CronSim(schedule, at), now + _WEEK) <= now
        if not self._stored:
            self.save(last.at, last.rows)  # Sealing or repairing the first days would move their time on.
        waited = project.today() - at.date()
        if last.rows < SMALL_ROWS or waited >= _WEEK:
            return True
        return bool(waited) and (last.rows < _MOST_ROWS_READ_DAILY or has_checksums())

    def save(self, at: datetime, rows: int) -> None:
        """Writes nothing for a table that is plainly small, and so is always due."""
        if self._stored or self._raw_rows >= SMALL_ROWS or isinstance(self._table.config.sweep, str):
            self._store.put(self._key, _LastSweep(at=at, rows=rows).to_bytes())
