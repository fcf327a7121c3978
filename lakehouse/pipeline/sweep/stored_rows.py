"""A table's raw rows in the scratch database, and which of them are their key's newest version."""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names
from lakehouse.core.columns.raw import BOOKKEEPING
from lakehouse.core.streams import prefetch, rebatch
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile
from lakehouse.pipeline.sweep.rows import CURSOR, RowReducer
from lakehouse.pipeline.sweep.scratch import Scratch
from lakehouse.transform.values import Positions

Checksums = Callable[[pa.RecordBatch, Positions], Any]
"""Gives the checksums of a raw batch with these ids."""

_MOST_SORTED = 16_000_000


class StoredRows:
    """Raw files, whose rows are numbered in the lake's order. That number is their `_row_id` here."""

    def __init__(
        self, table: Table[Any], lake: Lake, scratch: Scratch, files: Mapping[date, Collection[DataFile]]
    ) -> None:
        self._table, self._lake, self._scratch = table, lake, scratch
        self.reducer = RowReducer(table, lake, scratch)
        days = [day for day in sorted(files) for file in files[day] if file.rows]
        self._days = np.array(days, "datetime64[D]")
        self.files = [file for day in sorted(files) for file in files[day] if file.rows]
        self.starts = np.cumsum([0, *(file.rows for file in self.files)])
        """The id of each file's first row, and then the number of all rows."""

    def files_of(self, ids: Positions) -> Positions:
        return np.searchsorted(self.starts, ids, "right") - 1

    def read(
        self, chosen: Collection[int] | None = None, *, with_values: bool, checksums: Checksums | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The reduced rows of all files, or of the chosen ones."""
        columns = None
        # Other sources' rows may be documents, which have every field in one column.
        if self._table.source.config.has_typed_keys and not with_values and self.reducer.deciding_columns:
            columns = [*self.reducer.deciding_columns, *self.reducer.former_names, *BOOKKEEPING]
        for first, last in [(0, len(self.files))] if chosen is None else ((at, at + 1) for at in chosen):
            start = self.starts[first]
            for batch in prefetch(rebatch(filter(len, self._lake.read(self.files[first:last], columns)))):
                ids = np.arange(start, start := start + len(batch))
                ends = np.clip(self.starts - ids[0], 0, len(ids))
                given = {names.ROW_ID: ids, names.DS: np.repeat(self._days, np.diff(ends))}
                if checksums:
                    given["checksum"] = checksums(batch, ids)
                yield self.reducer.reduce(batch, given, with_values=with_values)

    def load(self, *, with_values: bool, checksums: Checksums | None = None) -> None:
        """Makes the views `stored`, with all rows, and `current`, without those that lose to another."""
        scratch, reducer = self._scratch, self.reducer
        scratch.spill("stored", reducer.schema, self.read(with_values=with_values, checksums=checksums))
        if not self._table.load.needs_key:
            scratch.rows("CREATE VIEW current AS FROM stored")
            return
        key = ", ".join(reducer.key)
        # As the warehouse ranks them. Sorting is slow, so keys with one version are spared it.
        self._find_repeated(f"hash({key})")
        scratch.rows(
            "CREATE TABLE outranked AS SELECT _row_id "
            "FROM (SELECT *, max(_row_id) FILTER (_as_of IS NOT NULL) "
            f"OVER (PARTITION BY {key} ORDER BY _row_id) AS since FROM (SELECT {key}, cursor, _row_id, _ds, "
            f"_as_of FROM stored SEMI JOIN repeated ON hash({key}) = hashed WHERE {reducer.has_key})) "
            f"QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY since DESC NULLS LAST, "
            f"_as_of IS NULL DESC, {self._rank} DESC NULLS LAST, _row_id DESC) > 1;"
            "CREATE VIEW current AS FROM stored ANTI JOIN outranked USING (_row_id)"
        )

    def _find_repeated(self, hashed: str) -> None:
        """The keys' hashes that occur twice. Sorting them in memory takes a quarter of the time."""
        hashes = f"SELECT {hashed} AS hashed FROM stored"
        if self.starts[-1] > _MOST_SORTED:
            self._scratch.rows(f"CREATE TABLE repeated AS {hashes} GROUP BY ALL HAVING count(*) > 1")
            return
        found = np.asarray(self._scratch.database.sql(hashes).fetchnumpy()["hashed"])
        found = np.require(found, requirements="W")
        found.sort()
        repeated = pa.record_batch({"hashed": found[1:][found[1:] == found[:-1]]})
        self._scratch.spill("repeated", repeated.schema, [repeated])

    @property
    def _rank(self) -> str:
        """In `scd2` a null time counts as the start of its day."""
        cursor = self.reducer.fields.get(CURSOR)
        if not (self._table.load is LoadMode.SCD2 and cursor and cursor.type and cursor.type.is_moment):
            return CURSOR
        zone = self._table.source.project.settings.timezone
        in_zone = f" AT TIME ZONE '{zone}'" if getattr(cursor.type.arrow(), "tz", None) else ""
        return f"coalesce(cursor, _ds::TIMESTAMP{in_zone})"
