"""Writes a comparison's differences to raw."""

from collections.abc import Iterator
from datetime import date
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.days import ONE_DAY
from lakehouse.core.columns.raw import RAW_GONE
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.dropped_columns import with_dropped_columns
from lakehouse.pipeline.extract.extractor import store_batches
from lakehouse.pipeline.sweep.comparison import Comparison
from lakehouse.pipeline.sweep.repair_files import revise_day
from lakehouse.pipeline.sweep.rows import MOMENT
from lakehouse.pipeline.sweep.stored_rows import StoredRows
from lakehouse.transform.values import only


class Repairs:
    """A table with one row for each key gets new versions. In an appended one, each day is put right."""

    def __init__(self, comparison: Comparison, lake: Lake) -> None:
        self._comparison, self._lake = comparison, lake
        self._table, self._scratch = comparison.table, comparison.scratch

    def store(self) -> list[date]:
        """Returns the days that have changed."""
        first_open = f"DATE '{self._first_open_day}'"
        if self._table.load.needs_key:
            # After the version that it replaces, and before every row that is yet to be read.
            filed, write = f"greatest(stored_day, {first_open})", self._with_versions
        else:
            today = self._table.source.project.today()
            filed = f"CASE WHEN day <= '{today}' THEN day ELSE {first_open} END"
            write = self._with_rows
        self._scratch.rows(
            "DELETE FROM differences WHERE kind = 'unread';"
            f"ALTER TABLE differences ADD filed DATE; UPDATE differences SET filed = {filed}"
        )
        days = [day for (day,) in self._scratch.rows("SELECT DISTINCT filed FROM differences ORDER BY 1")]
        for day in days:
            revise_day(self._lake, self._table, day, write)
        return days

    @property
    def _first_open_day(self) -> date:
        source, raws = self._table.source, self._comparison.raws
        sealed = [day for day, raw in raws.items() if raw.state == "sealed"]
        day = max(sealed) + ONE_DAY if sealed else min(raws)
        # No row is still to come for a day before this one, however far behind the source's clock is.
        recent = self._comparison.began - source.config.lookback - ONE_DAY
        day = max(day, recent.astimezone(source.project.zone).date())
        if source.config.wait_for:  # A day that raw has waits for nothing.
            day = min(day, max(raws))
        return min(day, source.project.today())

    def _compared(self, day: date) -> tuple[DataFile, ...]:
        return self._comparison.raws[day].files if day in self._comparison.raws else ()

    def _with_versions(self, raw: RawDay) -> tuple[DataFile, ...]:
        comparison, condition = self._comparison, f"filed = '{raw.day}'"
        if since := [file for file in raw.files if file not in self._compared(raw.day)]:
            # Another run has read these keys meanwhile, and its versions may be the newer.
            rows = StoredRows(self._table, self._lake, self._scratch, {raw.day: since})
            self._scratch.spill("since", rows.reducer.schema, rows.read(with_values=False))
            same_key = comparison.reducer.same_key("since", "differences")
            self._scratch.rows(f"DELETE FROM differences USING since WHERE {condition} AND {same_key}")
        found = with_dropped_columns(
            comparison.rows(condition), self._table, self._lake, lambda: comparison.stored.files
        )
        return raw.files + store_batches(raw, chain(comparison.tombstones(condition), found))

    def _with_rows(self, raw: RawDay) -> tuple[DataFile, ...]:
        comparison, condition = self._comparison, f"filed = '{raw.day}'"
        if raw.files != self._compared(raw.day):  # Another run has read the day meanwhile.
            self._scratch.rows(f"DELETE FROM differences WHERE {condition}")
            return raw.files
        # `_raw_as_of` keeps a row whose own day has not come from being lost when this one is read again.
        found = chain(
            comparison.rows(f"{condition} AND day = filed", with_as_of=False),
            comparison.rows(f"{condition} AND day IS DISTINCT FROM filed"),
        )
        added = with_dropped_columns(found, self._table, self._lake, lambda: raw.files)
        return (*chain.from_iterable(map(partial(self._marked, raw), raw.files)), *store_batches(raw, added))

    def _marked(self, raw: RawDay, file: DataFile) -> tuple[DataFile, ...]:
        """The file with its deleted rows marked, and without those that another row replaces."""
        stored = self._comparison.stored
        if not file.rows:
            return (file,)
        first = stored.starts[stored.files.index(file)]
        ids, is_deleted = (
            self._scratch.database.sql(
                f"SELECT stored_id - {first}, kind = 'deleted' FROM differences "
                f"WHERE stored_id >= {first} AND stored_id < {first + file.rows}"
            )
            .fetchnumpy()
            .values()
        )
        if not len(ids):
            return (file,)
        is_gone, is_kept = np.zeros(file.rows, bool), np.ones(file.rows, bool)
        is_gone[ids[is_deleted]], is_kept[ids[~is_deleted]] = True, False

        def batches() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in self._lake.read([file]):
                own = slice(start, start := start + len(batch))
                gone = only(pa.repeat(pa.scalar(self._comparison.began, MOMENT), len(batch)), is_gone[own])
                if RAW_GONE in batch.schema.names:
                    batch, gone = batch.drop_columns(RAW_GONE), pc.coalesce(batch[RAW_GONE], gone)
                yield batch.append_column(RAW_GONE, gone).filter(is_kept[own])

        return store_batches(raw, filter(len, batches()))
