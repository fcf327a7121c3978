"""Finds the rows that an open day lacks by the database's checksums, so that only those are fetched.

A row with a new key or cursor is always found. One that keeps both is found by its checksum, as in a sweep,
and in any case by the read that seals the day.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse.config.days import Window
from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.core.columns.raw import RAW_CHECKSUM
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile
from lakehouse.pipeline.sweep.scratch import Scratch, open_scratch
from lakehouse.sources.checksums import Checksums, signature_of

FEWEST_ROWS = 10_000
"""A smaller day costs less to read whole."""
_MOST_NAMED = 100_000


class _Incomparable(Exception):
    """Rows have other types or checksums than the source now gives."""


@contextmanager
def unread_rows(
    table: Table[Any], lake: Lake, checksums: Checksums, window: Window, files: Sequence[DataFile]
) -> Iterator[Iterator[pa.RecordBatch] | None]:
    """The source's rows that these files lack. None unless adding them is all that the day needs."""
    listed = checksums.versions(window)
    first = next(listed)
    with open_scratch(table.source.project) as scratch:
        versions = _Versions(scratch, first.schema)
        try:
            versions.spill("listed", chain([first], listed))
            if table.load in (LoadMode.MERGE, LoadMode.SCD0):
                files = _since_altered(lake, files, checksums.signature)
            versions.spill("stored", lake.read(files, first.schema.names))
        except _Incomparable:
            deque(listed, 0)  # The connection is needed for the whole read.
            yield None
            return
        wanted = versions.find_new()
        if versions.has_reverted() if table.config.key else versions.has_lost_or_repeated(len(wanted)):
            yield None
        elif wanted:
            fetched = checksums.read_among(window, wanted if len(wanted) <= _MOST_NAMED else None)
            yield filter(len, map(versions.only_new, fetched))
        else:
            yield iter(())


def _since_altered(lake: Lake, files: Sequence[DataFile], signature: str) -> Sequence[DataFile]:
    """The files since the table's columns last changed. Earlier rows are stored once more, and win."""
    for at in reversed(range(len(files))):
        with lake.store.open(files[at].key) as stream:
            held = signature_of(pa.RecordBatch.from_pylist([], pq.read_schema(stream)))
        if held != signature:
            return files[at + 1 :] if held else files
    return files


class _Versions:
    """Compares rows by their key, cursor and checksum."""

    def __init__(self, scratch: Scratch, schema: pa.Schema) -> None:
        self._scratch, self._schema = scratch, schema
        self._names = [
            "checksum" if each.name == RAW_CHECKSUM else f"v{at}" for at, each in enumerate(schema)
        ]
        self._version = [name for name in self._names if name != "checksum"]

    def spill(self, name: str, batches: Iterable[pa.RecordBatch]) -> None:
        def numbered() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in filter(len, batches):
                if not batch.schema.equals(self._schema, check_metadata=True):
                    raise _Incomparable
                yield self._numbered(batch, start)
                start += len(batch)

        self._scratch.spill(
            name, self._numbered(pa.RecordBatch.from_pylist([], self._schema), 0).schema, numbered()
        )

    def find_new(self) -> list[int]:
        """Returns their checksums."""
        self._scratch.rows(
            f"CREATE TABLE new AS FROM listed ANTI JOIN stored ON {self._same('listed', 'stored')}"
        )
        return list(self._scratch.database.sql("SELECT checksum FROM new").fetchnumpy()["checksum"].tolist())

    def has_reverted(self) -> bool:
        """Whether a row is back in an earlier state, which lost to a later one with its key and cursor."""
        rivals = (
            f"SELECT {', '.join(self._version)}, arg_max(checksum, n) AS last FROM stored "
            "GROUP BY ALL HAVING min(checksum) <> max(checksum)"
        )
        same_version = self._same("listed", "rivals", self._version)
        return bool(
            self._scratch.count(
                f"FROM listed SEMI JOIN ({rivals}) AS rivals ON {same_version} AND checksum <> last "
                f"ANTI JOIN new ON {self._same('listed', 'new')}"
            )
        )

    def has_lost_or_repeated(self, new: int) -> bool:
        """Whether the source has any stored row less or more often than the day does."""
        names, count = ", ".join(self._names), self._scratch.count
        if count("FROM stored") + new != count("FROM listed"):
            return True
        both = f"SELECT {names}, 1 AS side FROM stored UNION ALL SELECT {names}, -1 FROM listed"
        return bool(count(f"SELECT {names} FROM ({both}) GROUP BY ALL HAVING sum(side) > 0"))

    def only_new(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        versions = batch.select(self._schema.names)
        # One odd value turns a batch's whole column into text.
        same = self._same("incoming", "new", () if versions.schema == self._schema else ["checksum"])
        with self._scratch.incoming(self._numbered(versions, 0)):
            found = self._scratch.database.sql(f"SELECT n FROM incoming SEMI JOIN new ON {same} ORDER BY n")
            return batch.take(np.asarray(found.fetchnumpy()["n"]))

    def _numbered(self, batch: pa.RecordBatch, start: int) -> pa.RecordBatch:
        return pa.record_batch([*batch.columns, np.arange(start, start + len(batch))], [*self._names, "n"])

    def _same(self, left: str, right: str, names: Sequence[str] = ()) -> str:
        return " AND ".join(
            f"{left}.{each} IS NOT DISTINCT FROM {right}.{each}" for each in names or self._names
        )
