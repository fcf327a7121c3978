"""The base class of the extractors, and how they write batches to raw."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa

from lakehouse.config.days import days_between
from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.core.streams import prefetch, rebatch
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile, RawManifest
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.dropped_columns import with_dropped_columns
from lakehouse.privacy.privacy_filter import PrivacyFilter
from lakehouse.sources.reader import Reader, read_day

BatchListener = Callable[[pa.RecordBatch], None]


@dataclass(frozen=True)
class ExtractOptions:
    """How a run treats the days that raw already has."""

    refresh: bool = False
    """Extract a sealed day again, as a new revision."""
    replace: bool = False
    """With `refresh`: drop the row versions that the source no longer returns."""
    closing: bool = False
    """This is the scheduled run that closes yesterday, so a table copied whole is filed under that day."""


class Extractor(ABC):
    """Fills one table's raw days. One instance serves all the days of a run."""

    def __init__(self, table: Table[Any], lake: Lake, reader: Reader, options: ExtractOptions) -> None:
        self.table = table
        self.lake = lake
        self.reader = reader
        self.options = options
        self.privacy_filter = PrivacyFilter(table, lake.store)

    def read(self, raw: RawDay, rows: Iterable[pa.RecordBatch] | None = None) -> Iterator[pa.RecordBatch]:
        """The source's rows as raw may hold them: masked, and without those that were erased.

        `rows` are some of the day's that have been fetched in another way.
        """

        def earlier() -> tuple[DataFile, ...]:
            """Each copy of a whole table hands the values on to the next."""
            raws = self.lake.raw_days(self.table) if self.table.is_full and not raw.files else {}
            return next(
                (raws[day].files for day in reversed(raws) if day < raw.day and raws[day].files), raw.files
            )

        rows = self.privacy_filter.apply(self.source_rows(raw) if rows is None else rows)
        return with_dropped_columns(rows, self.table, self.lake, earlier)

    def source_rows(self, raw: RawDay) -> Iterator[pa.RecordBatch]:
        return read_day(self.reader, raw)

    @abstractmethod
    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        """Brings the day up to date, and leaves it alone if it is. Always ends with a manifest.

        `listener` lets cleaning overlap with extraction. It gets the day's batches from the first row
        on, in the order they are stored, or none of them.
        """

    def read_again(self) -> None:  # noqa: B027 - most read an open day whenever they are asked
        """The run is about to extract its days once more."""

    def due_days(self, manifests: Mapping[date, RawManifest]) -> set[date]:
        """The days for which `extract` has something to do."""
        days = days_between(self.table.source.start_date, self.table.source.project.today())
        # A source that can be asked for a day has been left uncaptured only by a repair.
        unread = ("open", "not_captured") if self.table.config.capture is Capture.WINDOW else ("open",)
        return {day for day in days if day not in manifests or manifests[day].state in unread}

    def give_up_earlier_rows(self, raw: RawDay) -> bool:
        """Moves rows from the former first day to earlier days. False if it cannot have had any."""
        return False

    def warnings(self) -> list[str]:
        """What the user should know about the table as a whole. Asked at the end of a run."""
        return self.privacy_filter.warnings()


def store_batches(
    raw: RawDay, batches: Iterable[pa.RecordBatch], listener: BatchListener | None = None
) -> tuple[DataFile, ...]:
    """Writes files for the day's next commit. Reading and encoding run beside the listener."""
    writer = raw.writer()
    with closing(prefetch(rebatch(batches))) as read:
        for batch in read:
            writer.write(batch)
            if listener:
                listener(batch)
    return writer.finish()
