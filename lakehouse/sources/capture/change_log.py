"""What a database must offer for `capture: log`. The rest is the same for all, in `pipeline/capture/`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_DELETED
from lakehouse.errors import SetupError
from lakehouse.sources.reader import WindowReader

Position = Any
"""A place in the log between two transactions, as JSON. It holds no secret and no row's value."""

MOMENT = pa.timestamp("us", "UTC")


class PositionLostError(SetupError):
    """The log no longer goes back to the position. The message says what is missing, and why."""


@dataclass(frozen=True)
class Changed:
    """Rows of one table in the log's order, made by `as_changes`. A batch may span transactions."""

    table: Table[Any]
    rows: pa.RecordBatch


@dataclass(frozen=True)
class Truncated:
    """All of a table's rows were deleted."""

    table: Table[Any]
    at: datetime


@dataclass(frozen=True)
class Outdated:
    """Something happened to a table that the log does not spell out, so it needs a new snapshot."""

    table: Table[Any]
    reason: str
    """As in "another collection was renamed over it"."""


@dataclass(frozen=True)
class Reached:
    """Every transaction before this position has been given, whole, and none after it."""

    position: Position
    has_more: bool = False
    """It stopped short of the log's end, and wants to be called again once this much is committed."""


Event = Changed | Truncated | Outdated | Reached


@dataclass(frozen=True)
class Snapshot:
    """A state of the database: it has exactly the transactions before `position`."""

    position: Position
    at: datetime
    """By the server's clock."""


@dataclass(frozen=True)
class Backlog:
    """How far the log's end is from a position. None stands for what the server cannot tell."""

    unread_bytes: int | None = None
    retained_bytes: int | None = None
    """What the server keeps on disk for our sake."""


class ChangeLog(ABC):
    """One database's log. It connects on first use, and raises the errors that a `Reader` does."""

    def __init__(self, reader: WindowReader) -> None:
        """`reader` is the source's ordinary one. Its `read` gives whole tables."""
        self.reader = reader
        self.source = reader.source
        self.last_position: Position | None = None
        """The one that the lake has, once somebody has looked."""

    @abstractmethod
    def problems(self, tables: Sequence[Table[Any]]) -> list[str]:
        """Each missing setting or right, with the statement to run. Changes nothing on the server.

        Asked by `validate --connect`, by `add`, and before each snapshot.
        """

    @abstractmethod
    def signature(self, table: Table[Any]) -> Any:
        """What may change a table's rows without a word in the log, such as its columns, as JSON."""

    def has_changed(self, table: Table[Any], before: Any, now: Any) -> bool:
        """Whether these two signatures call for a new snapshot."""
        return bool(before != now)

    @abstractmethod
    def snapshot(self, tables: Sequence[Table[Any]], *, is_first: bool) -> AbstractContextManager[Snapshot]:
        """Inside the block, `reader.read` sees the snapshot, and `changes` works too.

        Args:
            tables: Those that will be read. From the snapshot's position on, the log must have their changes.
            is_first: There is no usable position, so what the server keeps for us may be made anew.
        """

    @abstractmethod
    def changes(
        self, tables: Sequence[Table[Any]], start: Position, end: Position | None, before: datetime | None
    ) -> Iterator[Event]:
        """The committed changes from `start` on, a few MB at a time. The last event is a `Reached`.

        A changed key is a deletion of the old key and then the new row.

        Args:
            tables: Changes of other tables are passed over. With none, only the position moves.
            end: A snapshot's position, or None for the log's end as it is now. Never stop on a timer.
            before: Stop earlier, ahead of the first transaction that committed at or after this time.

        Raises:
            PositionLostError: The log does not go back to `start`, or is another server's.
        """

    def acknowledge(self, position: Position) -> None:  # noqa: B027 - few servers keep track of readers
        """The lake has everything before `position`, which may come again or out of order."""

    def backlog(self, position: Position) -> Backlog:
        return Backlog()

    def detach(self) -> list[str]:
        """Removes whatever was created on the server, and names each thing."""
        return []

    def close(self) -> None:  # noqa: B027 - it may use only the reader's connection
        pass


def as_changes(rows: pa.RecordBatch, committed_at: Any, deleted: Any) -> pa.RecordBatch:
    """Adds to raw rows each one's time of commit, and whether it is a deletion, which needs only its key."""
    rows = rows.append_column(RAW_AS_OF, pa.array(committed_at, MOMENT))
    return rows.append_column(RAW_DELETED, pa.array(deleted, pa.bool_()))
