"""Extracts only the newest rows of an open day that is read by its cursor. A whole run finds the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config import days
from lakehouse.config.days import Window
from lakehouse.core.columns import types
from lakehouse.lake.manifest import RawManifest
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import BatchListener, store_batches
from lakehouse.pipeline.extract.windowed import WindowExtractor
from lakehouse.sources.cursors import find_name
from lakehouse.sources.reader import WindowReader
from lakehouse.transform.cursor import FieldReader, Identities, concatenated, contents
from lakehouse.transform.unpacking import without_bookkeeping

OVERLAP, OVERLAP_NUMBERS = timedelta(seconds=10), 1000
"""A row that commits no later than this behind the newest cursor is still found by a tick."""


@dataclass
class _Recent:
    """What the last tick left a day with."""

    version: str
    since: Any
    """A time, or a number."""
    rows: Identities
    """Those that the source had from `since` on."""


class RecentRowsExtractor(WindowExtractor):
    """Asks for the rows from shortly before the newest cursor on, and appends those that are new."""

    @cached_property
    def _recent(self) -> dict[date, _Recent]:
        return {}

    @cached_property
    def _goes_by_checksums(self) -> bool:
        """A date does not tell a day's newest rows from the others."""
        columns = self.reader.columns(self.table) or {}
        is_date = columns.get(find_name(str(self.table.config.cursor), columns) or "") == str(types.DATE)
        return is_date and bool(self.reader.checksums(self.table))

    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        assert isinstance(self.reader, WindowReader)
        if (held := raw.manifest) is None or held.state != "open" or not held.rows or self._goes_by_checksums:
            return super().extract(raw, listener)
        self.number_ranges.assign(raw)
        window, recent = raw.window, self._recent.pop(raw.day, None)
        if recent is None or recent.version != held.version:
            recent = self._recall(window, held)
        since, known, returned = recent.since, recent.rows, list[Identities]()

        def new_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            nonlocal since
            for batch in batches:
                returned.append(contents(without_bookkeeping(batch)))
                if len(new := batch.filter(~np.isin(returned[-1], known))):
                    since = self._moved_on(since, window, new)
                    yield new

        fresh = self.reader.read(self.table, _narrowed(window, since))
        added = store_batches(raw, new_rows(self.privacy_filter.apply(fresh)))
        manifest = raw.publish(raw.files + added, "open", held.origin)
        self._recent[raw.day] = _Recent(manifest.version, since, concatenated(returned))
        return manifest

    def _recall(self, window: Window, held: RawManifest) -> _Recent:
        """From the stored rows, when ticks begin or another run has changed the day."""
        since, rows = None, []
        for batch in self.lake.read(held.files):
            since = self._moved_on(since, window, batch)
        for batch in self.lake.read(held.files):
            if since is not None:
                batch = batch.filter(pc.greater_equal(self._cursors(window, batch), since).fill_null(True))
            rows.append(contents(without_bookkeeping(batch)))
        return _Recent(held.version, since, concatenated(rows))

    def _moved_on(self, since: Any, window: Window, batch: pa.RecordBatch) -> Any:
        """A cursor in the future says nothing of how far the source has got."""
        if (newest := pc.max(self._cursors(window, batch)).as_py()) is None:
            return since
        if window.numbers:
            start = min(newest, window.numbers.last or 0) - OVERLAP_NUMBERS
        else:
            start = (min(newest, days.now()) - OVERLAP).replace(microsecond=0)
        return start if since is None else max(since, start)

    def _cursors(self, window: Window, batch: pa.RecordBatch) -> pa.Array:
        return (
            self._fields.numbers(batch) if window.numbers else self._fields.moments(batch, of_object_ids=True)
        )

    @cached_property
    def _fields(self) -> FieldReader:
        return FieldReader(self.table)


def _narrowed(window: Window, since: Any) -> Window:
    if window.numbers and since is not None:
        after = window.numbers.after
        return replace(
            window, numbers=window.numbers._replace(after=since if after is None else max(after, since))
        )
    start = window.cursor_start if since is None else max(since, window.cursor_start)
    bounds = (start.astimezone(window.cursor_start.tzinfo), window.cursor_end)
    return replace(window, is_first=False, cursor_bounds=bounds)
