"""For a source that cannot filter by day: reads it once, and splits its rows by cursor on the local disk."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime
from tempfile import SpooledTemporaryFile
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config import days
from lakehouse.config.days import ONE_DAY, Window
from lakehouse.config.project import Table
from lakehouse.core.columns.raw import RAW_FILE
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.sources.cursors import unmatched_warning
from lakehouse.transform.cursor import FieldReader
from lakehouse.transform.epochs import LATEST


class DaySpool:
    """A table's rows by day, on the local disk. The first day has earlier rows and those without a day."""

    def __init__(self, table: Table[Any], batches: Iterable[pa.RecordBatch]) -> None:
        self.cursor_days: set[date | None] = set()
        """The days that the cursors name, earlier ones too."""
        self.unmatched = 0
        self.earliest: int | None = None
        """The smallest cursor, in microseconds since 1970."""
        self.earliest_in: dict[str, int] = {}
        """The same for each file, if the batches come one file at a time."""
        self.is_newest_first = False
        self._first: int | None = None
        self._file = SpooledTemporaryFile(BATCH_BYTES)  # noqa: SIM115
        self._pieces: dict[date, list[tuple[int, int]]] = defaultdict(list)
        fields = FieldReader(table)
        try:
            for batch in filter(len, batches):
                moments = fields.moments(batch)
                found = fields.days_of(moments)
                found = pc.if_else(pc.less(found, LATEST.date()), found, None)
                file = batch[RAW_FILE][0].as_py() if RAW_FILE in batch.schema.names else ""
                self._note(moments.filter(found.is_valid()), file)
                self.cursor_days.update(found.unique().to_pylist())
                self.unmatched += found.null_count
                self._add(batch, pc.max_element_wise(found, table.source.start_date))
        except BaseException:
            self.close()
            raise

    @property
    def days(self) -> list[date]:
        return sorted(self._pieces)

    def read(self, day: date) -> Iterator[pa.RecordBatch]:
        for position, size in self._pieces.get(day, []):
            self._file.seek(position)
            yield pa.ipc.open_stream(self._file.read(size)).read_next_batch()

    def close(self) -> None:
        self._file.close()

    def _note(self, moments: pa.Array, file: str) -> None:
        if len(moments):
            counts = moments.cast(pa.int64())
            least = pc.min(counts).as_py()
            self.earliest = least if self.earliest is None else min(least, self.earliest)
            self.earliest_in[file] = min(least, self.earliest_in.get(file, least))
            self._first = counts[0].as_py() if self._first is None else self._first
            self.is_newest_first = self._first > counts[-1].as_py()

    def _add(self, batch: pa.RecordBatch, row_days: pa.Array) -> None:
        order, start = pc.sort_indices(row_days), 0
        for group in row_days.take(order).value_counts().to_pylist():
            piece = pa.BufferOutputStream()
            with pa.ipc.new_stream(piece, batch.schema) as writer:
                writer.write_batch(batch.take(order.slice(start, group["counts"])))
            position = self._file.seek(0, os.SEEK_END)
            self._pieces[group["values"]].append((position, self._file.write(piece.getvalue())))
            start += group["counts"]


class DaySpools:
    """A reader's `DaySpool` for each table, reused for every day of a backfill."""

    def __init__(self) -> None:
        self._spools: dict[str, DaySpool] = {}
        self._began: dict[str, datetime] = {}

    def read(
        self, table: Table[Any], window: Window, read_all: Callable[[], Iterable[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch]:
        spool = self._spool(table, window, read_all)
        bounds = (window.cursor_start, window.cursor_end)
        if all(each.utcoffset() == each.astimezone(table.cursor_zone).utcoffset() for each in bounds):
            yield from spool.read(window.day)
            return
        # The day was first read under another `cursor_timezone`, or meets one that was.
        for day in days.days_between(window.day - 2 * ONE_DAY, window.day + 2 * ONE_DAY):
            yield from filter(len, (_within(table, window, batch) for batch in spool.read(day)))

    def latest_cursor(
        self,
        table: Table[Any],
        window: Window,
        now: datetime,
        read_all: Callable[[], Iterable[pa.RecordBatch]],
    ) -> date | None:
        spool, latest = self._spool(table, window, read_all), None
        for day in days.days_between(window.day, table.source.project.today()):
            for batch in spool.read(day):
                moments, is_zoneless = _clock_times(table, batch)
                if not pc.any(is_zoneless).as_py():
                    return now
                if found := pc.max(moments.filter(pc.less(moments, now.replace(tzinfo=UTC)))).as_py():
                    latest = max(found, latest or found)
        return latest and latest.replace(tzinfo=None)

    def _spool(
        self, table: Table[Any], window: Window, read_all: Callable[[], Iterable[pa.RecordBatch]]
    ) -> DaySpool:
        # Rows read while a day was open cannot complete it.
        if table.name in self._spools and self._began[table.name] - table.source.config.lookback < window.end:
            self._spools.pop(table.name).close()
        if table.name not in self._spools:
            self._began[table.name] = days.now()
            self._spools[table.name] = DaySpool(table, read_all())
        return self._spools[table.name]

    def warnings(self, table: Table[Any]) -> list[str]:
        spool = self._spools.get(table.name)
        return [unmatched_warning(table, spool.unmatched)] if spool and spool.unmatched else []

    def close(self) -> None:
        while self._spools:
            self._spools.popitem()[1].close()


def _clock_times(table: Table[Any], batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
    """The cursors, those without a zone read as UTC, and which they are."""
    in_utc, elsewhere = (FieldReader(table, ZoneInfo(name)).moments(batch) for name in ("UTC", "Etc/GMT-1"))
    return in_utc, pc.not_equal(in_utc, elsewhere)


def _within(table: Table[Any], window: Window, batch: pa.RecordBatch) -> pa.RecordBatch:
    moments, is_zoneless = _clock_times(table, batch)

    def is_before(bound: datetime) -> pa.Array:
        return pc.less(moments, pc.if_else(is_zoneless, bound.replace(tzinfo=UTC), bound.astimezone(UTC)))

    if window.is_first:
        return batch.filter(
            pc.or_(is_before(window.cursor_end), pc.invert(is_before(LATEST))).fill_null(True)
        )
    return batch.filter(pc.and_not(is_before(window.cursor_end), is_before(window.cursor_start)))
