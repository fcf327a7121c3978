"""The base classes of sources. A source is read by time window, as files, or as a log (`log.py`)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pyarrow as pa

from lakehouse.config.days import Window
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.base import SourceConfig
from lakehouse.config.waiting import WaitFor
from lakehouse.core.columns.names import fold
from lakehouse.errors import SetupError
from lakehouse.lake.raw_day import RawDay
from lakehouse.registry import SOURCES

if TYPE_CHECKING:
    from lakehouse.sources.capture.change_log import ChangeLog
    from lakehouse.sources.checksums import Checksums


class Reader(ABC):
    """Base class of every source. One instance connects on first use, and serves all the days of a run.

    Calls come one at a time, but from several threads. Raise `DataError` to fail one day, `TransientError`
    to be tried again, and `SetupError` to stop the source.
    """

    Options: ClassVar[type[SourceConfig[Any]]]
    """What the source's file may say, for a type that another package adds."""

    def __init__(self, source: Source[Any]) -> None:
        self.source = source

    @abstractmethod
    def origin(self, table: Table[Any]) -> str:
        """Where the rows come from, for the manifest. Holds no secret and needs no connection."""

    @abstractmethod
    def check(self, table: Table[Any]) -> None:
        """Connects and confirms that the table can be read."""

    def log(self, table: Table[Any]) -> "Reader":
        """The `LogReader` of a table that is read from a log. Tables that share a position share it."""
        return self

    def change_log(self) -> "ChangeLog":
        """The database's own log, for `capture: log`. It is always the same object."""
        raise SetupError(
            f"`capture: log` is for Postgres, MySQL and MongoDB. Take it out of {self.source.name}."
        )

    def lacking(self, wanted: WaitFor, window: Window) -> str | None:
        """What the day still lacks to meet its `wait_for`, in words for a message. None if it is ready."""
        kind = "files" if wanted.file else "sql"
        raise SetupError(f"`wait_for` needs a source of type {kind}. Name one as its `source`.")

    def columns(self, table: Table[Any]) -> dict[str, str] | None:
        """The columns that every row now has, with their types. None if the source has no fixed ones."""
        return None

    def has_collated_key(self, table: Table[Any]) -> bool:
        """Whether the source's collation may take two texts, such as `abc` and `ABC`, for one key."""
        return False

    def respelled_keys(
        self, table: Table[Any], window: Window, keys: pa.RecordBatch, texts: Sequence[str]
    ) -> dict[int, tuple[str, ...]]:
        """Finds the `keys` that the source now writes differently, as `ABC` for `abc`.

        Returns the source's values of the key's text columns, `texts`, by position in `keys`.
        """
        return {}

    def checksums(self, table: Table[Any]) -> "Checksums | None":
        """What lets a sweep compare the table without fetching all of it, if the source has that."""
        return None

    def expires_rows(self, table: Table[Any]) -> bool:
        """Whether the source itself drops rows for their age, which the warehouse then keeps by default."""
        return False

    def table_names(self) -> dict[str, str]:
        """Each way to write the name of a table that the source has, listed or not, with that name."""
        return {}

    def snapshot(self) -> AbstractContextManager[object]:
        """Reads inside the block see one state of the source. Entering it does not connect."""
        return nullcontext()

    def warnings(self, table: Table[Any]) -> list[str]:
        """What the user should know, such as rows that no window matches. Asked once a run, after a read."""
        return []

    def close(self) -> None:  # noqa: B027 - a reader without a connection has nothing to close
        pass


class WindowReader(Reader):
    """Base class for a source that can be asked for a day's rows, or for a table as it is now."""

    @abstractmethod
    def read(self, table: Table[Any], window: Window) -> Iterator[pa.RecordBatch]:
        """Yields one day's rows, a few MB at a time. For a table that is copied whole, yields every row.

        Args:
            table: The table, with its options in `table.config`.
            window: The day, from `window.start` up to `window.end`. If `window.is_first`, a table with
                a cursor also takes every earlier row.

        Example:
            for rows in self.client.changes(table.name, window.start, window.end):
                yield pa.RecordBatch.from_pylist(rows)
        """

    def read_all(self, table: Table[Any]) -> Iterator[pa.RecordBatch]:
        """Every row, whatever its cursor. Not for a table whose query or request names the day."""
        whole = replace(table, config=table.config.model_copy(update={"full": True}))
        return self.read(whole, self.source.window(self.source.project.today()))

    def latest_cursor(self, table: Table[Any], window: Window, now: datetime) -> date | None:
        """The greatest cursor from the day's start up to `now`, as a date or a time with or without a zone.

        It shows how far the source's clock has got. For cursors that have a zone, `now` will do.
        """
        return now

    def cursor_numbers(self, table: Table[Any]) -> Literal["rising", "epoch"] | None:
        """What the cursor seems to count, if it cuts the table into days and holds numbers."""
        return None

    def greatest_number(self, table: Table[Any]) -> int | None:
        """Of such a cursor. None without rows."""
        return None

    def is_cut_by_cursor(self, table: Table[Any]) -> bool:
        """Whether the cursor alone gives a row its day, so that the first day holds all earlier rows."""
        config = table.config
        return bool(config.cursor) and not (table.is_full or config.asks_for_a_day or config.is_captured)

    def first_day_differs(self, table: Table[Any]) -> bool:
        """Whether a day may hold other rows for being the first, as when its parent's does."""
        parent = self.source.tables.get(fold(table.config.parent_table or ""))
        return parent is not None and (self.is_cut_by_cursor(parent) or self.first_day_differs(parent))


def open_reader(source: Source[Any]) -> Reader:
    """Makes the reader for the source's `type`. Its driver is not imported before this."""
    reader: Reader = SOURCES.find(source.config.type)(source)
    return reader


def read_day(reader: Reader, raw: RawDay) -> Iterator[pa.RecordBatch]:
    assert isinstance(reader, WindowReader)
    return reader.read(raw.table, raw.window)
