"""Compares a snapshot with the newest raw version of each key, in a scratch database."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_DELETED, RAW_SWEPT
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile
from lakehouse.pipeline.capture.unchanged import key_columns
from lakehouse.pipeline.sweep.scratch import Scratch, open_scratch
from lakehouse.transform.cursor import FieldReader
from lakehouse.transform.hashing import describe_rows
from lakehouse.transform.unpacking import without_bookkeeping
from lakehouse.transform.values import merged_text


class Difference:
    def __init__(
        self,
        table: Table[Any],
        lake: Lake,
        scratch: Scratch,
        earlier: Sequence[DataFile],
        later: Sequence[DataFile],
    ):
        self._table, self._lake, self._scratch = table, lake, scratch
        self._earlier, self._later = earlier, later
        for name, files in (("earlier", earlier), ("later", later)):
            scratch.rows(
                f"CREATE TABLE {name} (at_row BIGINT, key UHUGEINT, content UHUGEINT, deleted BOOLEAN)"
            )
            scratch.insert(
                name, self._versions(files), ["at_row, md5_number(key), md5_number(content), deleted"]
            )
        scratch.rows(
            "CREATE TABLE live AS FROM earlier "
            "WHERE NOT deleted AND at_row IN (SELECT max(at_row) FROM earlier GROUP BY key);"
            "CREATE TABLE gone AS SELECT at_row FROM live ANTI JOIN later USING (key);"
            "CREATE TABLE new AS SELECT at_row FROM later ANTI JOIN live USING (key, content)"
        )
        self.has_gone = bool(scratch.count("FROM gone"))
        self.is_all_new = scratch.count("FROM new") == sum(file.rows for file in later) > 0

    def _versions(self, files: Sequence[DataFile]) -> Iterator[pa.RecordBatch]:
        fields, first = FieldReader(self._table), 0
        for batch in self._lake.read(files):
            first += len(batch)
            if len(batch) and RAW_SWEPT not in batch.schema.names:
                data = without_bookkeeping(batch)
                key = dict(
                    zip(
                        self._table.config.key,
                        map(merged_text, fields._read(data, list(self._table.config.key))),
                        strict=True,
                    )
                )
                yield pa.record_batch(
                    {
                        "at_row": np.arange(first - len(batch), first),
                        "key": describe_rows(key, len(batch)),
                        "content": describe_rows(
                            dict(zip(data.schema.names, data.columns, strict=True)), len(batch)
                        )
                        if RAW_AS_OF in batch.schema.names
                        else pa.nulls(len(batch), pa.string()),
                        "deleted": batch[RAW_DELETED]
                        if RAW_DELETED in batch.schema.names
                        else pa.repeat(False, len(batch)),
                    }
                )

    def gone(self) -> Iterator[pa.RecordBatch]:
        for batch in map(without_bookkeeping, self._rows("gone", self._earlier)):
            key = key_columns(self._table, batch.schema)
            yield (
                batch.select(key)
                if len(key) == len(self._table.config.key) and not self._table.config.transform
                else batch
            )

    def new(self) -> Iterator[pa.RecordBatch]:
        return self._rows("new", self._later)

    def _rows(self, name: str, files: Sequence[DataFile]) -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in self._lake.read(files):
            rows = self._scratch.database.execute(
                f"SELECT at_row - {first} AS at_row FROM {name} "
                f"WHERE at_row BETWEEN {first} AND {first + len(batch) - 1} ORDER BY 1"
            ).fetchnumpy()["at_row"]
            first += len(batch)
            if len(rows):
                yield batch.take(rows)


@contextmanager
def compare(
    table: Table[Any], lake: Lake, earlier: Sequence[DataFile], later: Sequence[DataFile]
) -> Iterator[Difference]:
    with open_scratch(table.source.project) as scratch:
        yield Difference(table, lake, scratch, earlier, later)
