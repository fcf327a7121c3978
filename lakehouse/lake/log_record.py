"""The position to which a log source has been read. One write commits it and all its tables' rows.

The rows wait under `logs/` for that write, and are then appended to their raw days. After a crash the
next run finishes that, and a raw day's `log` tells whether it has them already.
"""

import secrets
from collections.abc import Iterable
from datetime import date, datetime
from functools import partial
from typing import Any

from lakehouse.config.project import Source, Table
from lakehouse.config.table import Capture
from lakehouse.core.columns.schema import Record
from lakehouse.lake.manifest import DataFile, LogPosition, Versioned
from lakehouse.lake.parquet import FileWriter
from lakehouse.lake.races import despite_races
from lakehouse.lake.raw_day import RawDay
from lakehouse.lake.store import Store, lost_race


class Changes(Record):
    """The newest rows that the log has given of one table."""

    ds: date
    log: LogPosition
    origin: str
    erasures: int
    files: tuple[DataFile, ...]
    """Empty once raw has them."""
    raw_commit: int = 0
    """A commit of the raw day that has them."""

    def are_in(self, raw: RawDay) -> bool:
        return bool(raw.manifest and raw.manifest.log and raw.manifest.log.commit >= self.log.commit)


class Captured(Record):
    """What change capture knows of a table that has had a snapshot."""

    signature: Any = None
    """The database's own description of the table."""
    columns: tuple[str, ...] = ()
    """Those that its changes may have, where the source has a schema."""
    options: str = ""
    """A fingerprint of the options that choose its rows and columns."""
    outdated: str = ""
    """Why it needs a new snapshot, if it does."""
    newest: int = 0
    """The date of its newest change, in microseconds since 1970."""
    emptied: int = 0
    """The commit of its last truncation, before which no row matters to a snapshot."""


class Gap(Record):
    """The last time that a log did not go back to the position."""

    at: datetime
    cause: str


class _Document(Versioned):
    log: LogPosition = LogPosition()
    tables: tuple[str, ...] = ()
    """Those for which the log has been read."""
    changes: dict[str, Changes] = {}
    captured: dict[str, Captured] = {}
    read_at: datetime | None = None
    """The lake has the changes up to about this time."""
    gap: Gap | None = None


class LogRecord:
    """A log's `position.json`, read once. A write raises `ConflictError` if another came first."""

    def __init__(self, store: Store, owner: Source[Any] | Table[Any]) -> None:
        self._store = store
        self._owned = {owner.name: owner} if isinstance(owner, Table) else owner.tables
        self.tables = {name: each for name, each in self._owned.items() if each.config.capture is Capture.LOG}
        self.folder = f"logs/{owner if isinstance(owner, Table) else owner.name}"
        self.key = f"{self.folder}/position.json"
        stored, self._tag = store.document(_Document, self.key)
        self.document = stored or _Document()

    @property
    def changes(self) -> dict[Table[Any], Changes]:
        tables = self._owned
        return {tables[name]: each for name, each in self.document.changes.items() if name in tables}

    def next_position(self, position: str) -> LogPosition:
        return LogPosition(commit=self.document.log.commit + 1, position=position)

    def writer(self) -> FileWriter:
        """Files for the next commit."""
        return FileWriter(self._store, f"{self.folder}/{self.document.log.commit + 1}-{secrets.token_hex(4)}")

    def write(self, **fields: object) -> None:
        document = self.document.model_copy(update=fields)
        self._tag = self._store.swap(self.key, document.to_bytes(), self._tag)
        self.document = document

    def stop_following(self, names: Iterable[str], reason: str, position: str | None = None) -> None:
        """These tables' changes are passed over until each has had a new snapshot."""
        held, stopped = self.document, {"options": "", "outdated": reason}
        captured = held.captured | {name: held.captured[name].model_copy(update=stopped) for name in names}
        self.write(log=self.next_position(position or held.log.position), captured=captured)

    def require_current(self) -> None:
        """Raises `ConflictError` if another run has committed since the record was read."""
        stored, _ = self._store.document(_Document, self.key)
        if (stored or _Document()).log != self.document.log:
            raise lost_race(self.key) from None

    def finish(self) -> None:
        """Gives raw the committed rows that it lacks, and removes the files that no commit can list."""
        done = {}
        for table, changes in self.changes.items():
            if changes.files:
                raw = RawDay(self._store, table, changes.ds, changes.erasures)
                if not changes.are_in(raw):
                    raw.append(changes.files, changes.origin, changes.log)
                assert raw.manifest
                done[table.name] = changes.model_copy(update={"files": (), "raw_commit": raw.manifest.commit})
        if done:
            self.write(changes=self.document.changes | done)
        listed = {file.key for each in self.document.changes.values() for file in each.files}
        numbers = {key: key.rpartition("/")[2].partition("-")[0] for key in self._store.sizes(self.folder)}
        past = {
            key for key, each in numbers.items() if each.isdigit() and int(each) <= self.document.log.commit
        }
        self._store.delete(sorted(past - listed))


def flush_log(store: Store, tables: Iterable[Table[Any]]) -> None:
    """Moves a log's waiting rows to raw, for work that must reach them all. A run under way restarts."""
    for owner in {table.log for table in tables if table.config.capture is Capture.LOG}:
        despite_races(partial(_flush, store, owner))


def _flush(store: Store, owner: Source[Any] | Table[Any]) -> None:
    record = LogRecord(store, owner)
    record.write(log=record.next_position(record.document.log.position))
    record.finish()
