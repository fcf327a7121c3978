"""One read of a database's log: the changes since the position, and the snapshots that are due."""

from datetime import datetime
from typing import Any

from lakehouse.config.project import Table
from lakehouse.errors import (
    DataError,
    EmptyTableError,
    LakehouseError,
    MissingTableError,
    SetupError,
    TransientError,
)
from lakehouse.lake.lake import Lake
from lakehouse.pipeline.capture.table_changes import REQUESTED, TableChanges
from lakehouse.pipeline.extract.pending_rows import PendingRows
from lakehouse.sources.capture.change_log import (
    Changed,
    ChangeLog,
    Outdated,
    Position,
    PositionLostError,
    Reached,
    Truncated,
)

_MOST_SNAPSHOTS = 3


class LogReading:
    """Whatever it reads is committed together, and leaves all the tables at one position."""

    def __init__(self, log: ChangeLog, lake: Lake, pending: PendingRows, start: Position | None) -> None:
        self._log, self._pending = log, pending
        self.position = log.last_position = start
        self.tables = {
            each.table: TableChanges(each, lake, pending.record) for each in pending.tables.values()
        }
        self.errors: dict[Table[Any], LakehouseError] = {}
        """Of the tables that cannot be read. The others go on."""
        self.reloaded: dict[Table[Any], str] = {}
        """Why each table that had rows has had a new snapshot."""
        self.gap = ""
        """What the log turned out to lack."""
        self.has_taken_snapshot = self.has_more = False
        self._is_lost = start is None

    def read(self, before: datetime | None, *, may_snapshot: bool) -> None:
        """A snapshot shows the present, so it makes the read go on past `before`. A gap cannot wait."""
        for table, changes in self.tables.items():
            try:
                changes.compare(self._log)
            except (MissingTableError, DataError) as error:
                self._give_up(table, error, "it could not be read for a time")
        self._follow(None, before)
        for _ in range(_MOST_SNAPSHOTS):
            if self.has_more or not ((may_snapshot or self.gap) and (due := self._ready(self.due))):
                return
            self._take_snapshot(due)
            self._follow(None, None)  # Some servers' snapshots are a little ahead of their position.
        for table in () if self.has_more else self.due:
            reason = self.tables[table].outdated
            self.errors[table] = TransientError(f"{table} is out of date after each snapshot: {reason}.")

    @property
    def due(self) -> list[Table[Any]]:
        """The tables that need a snapshot."""
        return [table for table, each in self.tables.items() if each.outdated and table not in self.errors]

    def _give_up(self, table: Table[Any], error: LakehouseError, reason: str) -> None:
        self.errors[table] = error
        self.tables[table].stop_following(reason)

    def _ready(self, due: list[Table[Any]]) -> list[Table[Any]]:
        """Those that the server is ready for. With no position to keep moving, it is all or none."""
        if not (due and (problems := self._log.problems(due))):
            return due
        if self._is_lost:
            raise SetupError(" ".join(problems))
        for table in due:
            if problems := self._log.problems([table]):
                self._give_up(table, SetupError(" ".join(problems)), self.tables[table].outdated)
        return self.due

    def _follow(self, end: Position | None, before: datetime | None) -> None:
        if self._is_lost:
            return
        followed = [table for table, each in self.tables.items() if each.is_followed]
        try:
            for event in self._log.changes(followed, self.position, end, before):
                match event:
                    case Changed(table, rows):
                        self._pending.add(table.name, self.tables[table].with_known_columns(rows))
                    case Truncated(table, at):
                        self.tables[table].truncate(at)
                    case Outdated(table, reason):
                        self.tables[table].outdate(reason)
                    case Reached(position, has_more):
                        self.position, self.has_more = position, has_more
        except PositionLostError as error:
            self._pending.record.require_current()  # Another run may have moved the server on.
            self._is_lost, self.has_more, self.gap = True, False, str(error).rstrip(".")
            for each in self.tables.values():
                each.stop_following(f"the log has a gap: {self.gap}")
        self._pending.flush()
        for each in self.tables.values():
            each.note_incomplete_rows()

    def _take_snapshot(self, due: list[Table[Any]]) -> None:
        is_first = self._is_lost
        with self._log.snapshot(due, is_first=is_first) as snapshot:
            self._follow(snapshot.position, None)
            if self._is_lost and not is_first:
                return
            self.position, self._is_lost, self.has_taken_snapshot = snapshot.position, False, True
            self._log.last_position = snapshot.position
            for table in due:
                changes = self.tables[table]
                reason = changes.outdated if changes.known else None
                try:
                    changes.take_snapshot(self._log, snapshot.at)
                except EmptyTableError as error:
                    self._give_up(table, error, changes.outdated)
                else:
                    self.reloaded |= {table: reason} if reason and reason != REQUESTED else {}
