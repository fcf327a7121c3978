"""What has to be added to raw, so that a captured table has the rows of a snapshot and no others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile
from lakehouse.pipeline.capture.unchanged import key_columns
from lakehouse.pipeline.sweep.scratch import Scratch, open_scratch
from lakehouse.pipeline.sweep.stored_rows import StoredRows
from lakehouse.transform.unpacking import without_bookkeeping


class Replacement:
    """Compares raw files with a snapshot's. A truncation is a snapshot without rows."""

    def __init__(
        self,
        table: Table[Any],
        lake: Lake,
        scratch: Scratch,
        earlier: Sequence[DataFile],
        snapshot: Sequence[DataFile],
    ) -> None:
        self._table, self._lake, self._scratch = table, lake, scratch
        self._earlier, self._snapshot = (
            StoredRows(table, lake, scratch, {date.min: files}) for files in (earlier, snapshot)
        )
        reducer = self._earlier.reducer
        self._earlier.load(with_values=bool(snapshot))
        scratch.spill("fresh", reducer.schema, self._snapshot.read(with_values=True))
        same_key = reducer.same_key("current", "fresh")
        # A row that a cursor has read is stored again, so that each key's last row in raw is its newest.
        scratch.rows(
            f"""CREATE TABLE gone AS SELECT _row_id FROM current ANTI JOIN fresh ON {same_key}
                WHERE digest IS NOT NULL OR NOT _deleted;
            CREATE TABLE new AS SELECT _row_id FROM fresh ANTI JOIN current ON {same_key}
                AND current.digest = fresh.digest AND current._as_of IS NOT NULL"""
        )
        self.has_gone = bool(scratch.count("FROM gone"))
        self.is_all_new = scratch.count("FROM new") == self._snapshot.starts[-1] > 0

    def gone_rows(self) -> Iterator[pa.RecordBatch]:
        """The newest raw row of each key that the snapshot lacks."""
        return self._rows("gone", self._earlier)

    def gone(self) -> Iterator[pa.RecordBatch]:
        """The keys that the snapshot lacks, as raw has them. A document comes whole."""
        for batch in map(without_bookkeeping, self.gone_rows()):
            key = key_columns(self._table, batch.schema)
            yield batch.select(key) if len(key) == len(self._table.config.key) else batch

    def new(self) -> Iterator[pa.RecordBatch]:
        """The snapshot's rows that differ."""
        return self._rows("new", self._snapshot)

    def _rows(self, name: str, stored: StoredRows) -> Iterator[pa.RecordBatch]:
        for file, start in zip(stored.files, stored.starts, strict=False):
            query = (
                f"SELECT _row_id - $start nth FROM {name} WHERE _row_id BETWEEN $start AND $last ORDER BY 1"
            )
            bounds = {"start": int(start), "last": int(start) + file.rows - 1}
            positions = self._scratch.database.execute(query, bounds).fetchnumpy()["nth"]
            for batch in self._lake.read([file] if len(positions) else []):
                if count := np.searchsorted(positions, len(batch)):
                    yield batch.take(positions[:count])
                positions = positions[count:] - len(batch)


@contextmanager
def open_replacement(
    table: Table[Any], lake: Lake, earlier: Sequence[DataFile], snapshot: Sequence[DataFile]
) -> Iterator[Replacement]:
    with open_scratch(table.source.project) as scratch:
        yield Replacement(table, lake, scratch, earlier, snapshot)
