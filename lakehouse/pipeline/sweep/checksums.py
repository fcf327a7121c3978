"""Compares a large table by the database's checksums, so that only the parts that differ are fetched.

Raw has each row's checksum as the database gave it. Rows fall into buckets, by ranges of an integer key or
else by their checksum's last bits. Where a bucket's count and sum agree on both sides, so do its rows.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse.core.columns import types
from lakehouse.core.columns.raw import RAW_CHECKSUM, RAW_SWEPT
from lakehouse.core.streams import prefetch, rebatch
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import table_folder
from lakehouse.pipeline.sweep.comparison import Comparison, Dated
from lakehouse.pipeline.sweep.rows import CURSOR
from lakehouse.privacy.privacy_filter import PrivacyFilter
from lakehouse.sources.checksums import BUCKET_BITS, SUMS, Buckets, Checksums, signature_of
from lakehouse.transform.values import Positions

_BUCKET_ROWS = 128
_MOST_SKEW = 8
_MOST_FETCHED = 0.25  # Of the buckets. Beyond that, one plain read is cheaper.
# In place of a checksum, which has 49 bits at most.
_UNKNOWN = 2**60
_ABSENT = -(2**60)  # The source is known to lack the row, and the lake keeps it.


class ChecksumComparison:
    """Does a `Comparison`'s work on the buckets that differ."""

    def __init__(self, comparison: Comparison, lake: Lake, checksums: Checksums) -> None:
        self._comparison, self._lake, self._checksums = comparison, lake, checksums
        self._scratch, self._stored, self._reducer = comparison.scratch, comparison.stored, comparison.reducer
        table = comparison.table
        self._folder = table_folder("checksums", table.source.name, table.name)
        self._present = lake.store.sizes(self._folder)
        self._learned = lru_cache(2)(self._read_learned)
        self._buckets = Buckets(None, 1)

    def compare(self) -> None:
        """Call it inside a snapshot, or a row could move to a bucket that is not fetched."""
        scratch = self._scratch
        count = min(max(int(self._stored.starts[-1]) // _BUCKET_ROWS, 1), 2**BUCKET_BITS - 1)
        by_checksum = Buckets(None, 2 ** count.bit_length())
        self._buckets = self._ranges(count) or by_checksum
        with ThreadPoolExecutor(1) as thread:  # The database scans while raw is read.
            theirs = thread.submit(list, self._checksums.sums(self._buckets))
            self._stored.load(with_values=False, checksums=self._stored_checksums)
            scratch.rows(f"CREATE VIEW counted AS FROM current WHERE checksum <> {_ABSENT}")
            is_skewed = self._sum_stored() * count > _MOST_SKEW * self._stored.starts[-1]
        sums: Iterable[pa.RecordBatch] = theirs.result()
        if is_skewed and self._buckets.column:
            self._buckets = by_checksum
            self._sum_stored()
            sums = self._checksums.sums(by_checksum)
        scratch.spill("theirs", SUMS, sums)
        scratch.rows(
            "CREATE TABLE suspects AS SELECT bucket, theirs.rows FROM ours FULL JOIN theirs USING (bucket) "
            "WHERE (ours.rows, ours.total) IS DISTINCT FROM (theirs.rows, theirs.total)"
        )
        chosen = [each for (each,) in scratch.rows("SELECT bucket FROM suspects WHERE rows > 0 ORDER BY 1")]
        is_most = len(chosen) > _MOST_FETCHED * scratch.count("FROM theirs")
        if is_most:
            scratch.rows("INSERT INTO suspects SELECT bucket, rows FROM theirs")
        self._comparison.read_source(self._comparison.noting_columns(self._read(None if is_most else chosen)))
        self._gather()
        self._comparison.find_differences()

    def read_deleted(self) -> Dated:
        """The buckets of the rows that seem to be deleted, once more."""
        deleted = "lake SEMI JOIN differences ON stored_id = _row_id AND kind = 'deleted'"
        found = self._scratch.rows(f"SELECT DISTINCT {self._bucket}, checksum = {_UNKNOWN} FROM {deleted}")
        if not self._buckets.column and any(is_unknown for _, is_unknown in found):
            return self._read(None)
        chosen = sorted({bucket for bucket, _ in found})
        return self._read(chosen)

    def learn(self) -> None:
        """Notes what raw does not say of its rows, so that their buckets are not fetched every time.

        That is the checksum of a row stored without one, or before the table's columns changed.
        """
        scratch, stored, store = self._scratch, self._stored, self._lake.store
        stays = (
            "TRUE"
            if not self._comparison.removes
            else (f"_deleted OR EXISTS (FROM source WHERE {self._reducer.same_key('source', 'lake')})")
        )
        scratch.rows(
            f"""CREATE TABLE learned AS SELECT * FROM (
                SELECT _row_id, checksum AS was, CASE
                    WHEN equal.now IS NOT NULL THEN equal.now WHEN {stays} THEN {_ABSENT} END AS now
                FROM (FROM lake WHERE is_suspect) AS lake
                LEFT JOIN (SELECT digest, min(checksum) AS now FROM fetched GROUP BY ALL) AS equal
                    USING (digest)
                ANTI JOIN differences ON stored_id = _row_id
            ) WHERE now <> was"""
        )
        for number in self._files("learned"):
            first, end = stored.starts[number : number + 2]
            found = scratch.database.sql(
                f"SELECT _row_id - {first}, now FROM learned WHERE _row_id >= {first} AND _row_id < {end}"
            ).to_arrow_table()
            positions, values = (
                np.concatenate([new.to_numpy(), old])
                for new, old in zip(found, self._learned(number), strict=True)
            )
            positions, at = np.unique(positions, return_index=True)
            sink = pa.BufferOutputStream()
            pq.write_table(
                pa.table({"position": positions, "checksum": values[at]}),
                sink,
                use_dictionary=False,
                column_encoding="DELTA_BINARY_PACKED",
            )
            store.put(self._key(number), sink.getvalue().to_pybytes())
        if outdated := self._present.keys() - set(map(self._key, range(len(stored.files)))):
            store.delete(sorted(outdated))

    def _key(self, number: int) -> str:
        """Named by the raw file's content, so it cannot be taken for another's."""
        kind = self._checksums.signature + ("" if self._comparison.removes else "-keep")
        return f"{self._folder}/{self._stored.files[number].sha256[:32]}-{kind}.parquet"

    def _read_learned(self, number: int) -> tuple[Positions, Positions]:
        stored = self._lake.store.get(self._key(number)) if self._key(number) in self._present else None
        if stored is None:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        positions, values = pq.ParquetFile(pa.BufferReader(stored.data)).read()
        return positions.to_numpy(), values.to_numpy()

    def _stored_checksums(self, batch: pa.RecordBatch, ids: Positions) -> Positions:
        if signature_of(batch) == self._checksums.signature:
            checksums = batch[RAW_CHECKSUM].cast(pa.int64()).fill_null(_UNKNOWN).to_numpy().copy()
        else:
            checksums = np.full(len(batch), _ABSENT if RAW_SWEPT in batch.schema.names else _UNKNOWN)
        first, last = self._stored.files_of(ids[[0, -1]])
        for number in range(first, last + 1) if self._present else ():
            positions, values = self._learned(number)
            offset = ids[0] - self._stored.starts[number]
            own = slice(*np.searchsorted(positions, [offset, offset + len(ids)]))
            checksums[positions[own] - offset] = values[own]
        return checksums

    @property
    def _bucket(self) -> str:
        buckets = self._buckets
        return f"coalesce(k0, 0) // {buckets.size}" if buckets.column else f"checksum & {buckets.size - 1}"

    def _ranges(self, count: int) -> Buckets | None:
        """About so many ranges of an integer key, which its index can fetch."""
        key = self._reducer.fields.get("k0")
        if not (key and key.type == types.BIGINT and key.path[0] == self._checksums.integer_key):
            return None
        return Buckets(key.path[0], min(self._checksums.key_span() // count + 1, 2**62))

    def _sum_stored(self) -> int:
        """Returns the size of the average row's bucket."""
        self._scratch.rows(
            f"CREATE OR REPLACE TABLE ours AS SELECT {self._bucket} AS bucket, count(*) AS rows, "
            f"sum(checksum >> {self._checksums.key_bits}) AS total FROM counted GROUP BY ALL"
        )
        return self._scratch.rows("SELECT coalesce(sum(rows * rows) // sum(rows), 0) FROM ours")[0][0]

    def _read(self, chosen: list[int] | None) -> Iterator[tuple[None, pa.RecordBatch]]:
        privacy_filter = PrivacyFilter(self._comparison.table, self._lake.store)
        batches = privacy_filter.apply(self._checksums.read(self._buckets, chosen))
        yield from ((None, batch) for batch in prefetch(rebatch(batches)))

    def _gather(self) -> None:
        """Makes `lake` and `source` of the suspect buckets' rows, and the other rows of the same keys."""
        scratch, reducer = self._scratch, self._reducer
        version = [*reducer.key, CURSOR]
        same_key = reducer.same_key("current", "involved")
        if not reducer.key:
            same_key = f"current.checksum = {_ABSENT} AND current.cursor IS NOT DISTINCT FROM involved.cursor"
        same_version = " AND ".join(f"lake.{name} IS NOT DISTINCT FROM fetched.{name}" for name in version)
        once = f"QUALIFY count(*) OVER (PARTITION BY {', '.join(version)}, checksum) = 1"
        scratch.rows(
            "CREATE TABLE gathered AS SELECT *, TRUE AS is_suspect "
            f"FROM {'current' if self._buckets.column else 'counted'} "
            f"WHERE checksum = {_UNKNOWN} OR {self._bucket} IN (SELECT bucket FROM suspects)"
        )
        if not self._buckets.column:  # A range has all the rows of its keys.
            scratch.rows(
                f"""CREATE TABLE involved AS SELECT {", ".join(version)} FROM gathered
                    UNION SELECT {", ".join(version)} FROM fetched;
                INSERT INTO gathered SELECT *, checksum = {_ABSENT}
                    FROM current SEMI JOIN involved ON {same_key} ANTI JOIN gathered USING (_row_id)"""
            )
        scratch.rows(
            f"""CREATE TABLE digests AS SELECT lake._row_id, fetched.digest
                FROM (FROM gathered WHERE is_suspect {once}) AS lake
                JOIN (FROM fetched {once}) AS fetched ON {same_version} AND lake.checksum = fetched.checksum;
            CREATE TABLE doubtful AS SELECT _row_id
                FROM (FROM gathered ANTI JOIN digests USING (_row_id) WHERE is_suspect) AS lake
                WHERE (abs(checksum) = {_UNKNOWN} AND EXISTS (FROM fetched WHERE {same_version}))
                    OR EXISTS (FROM fetched WHERE {same_version} AND lake.checksum = fetched.checksum)"""
        )
        scratch.spill("reread", reducer.schema, self._stored.read(self._files("doubtful"), with_values=True))
        # A row in a bucket that agrees is at the source as it is, so its id will do for a digest.
        scratch.rows(
            """INSERT INTO digests SELECT _row_id, digest FROM reread SEMI JOIN doubtful USING (_row_id);
            CREATE TABLE lake AS SELECT gathered.* REPLACE (
                CASE WHEN is_suspect THEN digests.digest ELSE _row_id::UBIGINT END AS digest
            ) FROM gathered LEFT JOIN digests USING (_row_id);
            CREATE OR REPLACE VIEW source AS FROM fetched UNION ALL SELECT * EXCLUDE (is_suspect)
                REPLACE (-1 - _row_id AS _row_id, NULL AS _ds, NULL AS _as_of)
                FROM lake WHERE NOT is_suspect"""
        )

    def _files(self, table: str) -> list[int]:
        """The raw files that have the rows of this scratch table."""
        batches = self._scratch.batches(f"SELECT _row_id FROM {table}")
        return sorted(
            {int(at) for each in batches for at in np.unique(self._stored.files_of(each[0].to_numpy()))}
        )
