"""Spares a small table its comparison, where the rows themselves show that it would find nothing."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import date
from itertools import chain
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core.columns.limits import Limits
from lakehouse.core.streams import BATCH_BYTES, rebatch
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import RawManifest, Versioned, fingerprint
from lakehouse.pipeline.clean.day_cleaning import settings_version
from lakehouse.pipeline.sweep.comparison import Dated
from lakehouse.sources.checksums import Buckets, Checksums
from lakehouse.transform.cursor import concatenated, contents

_MOST_HELD_BYTES = 4 * BATCH_BYTES


class _Agreed(Versioned):
    fingerprint: str


class Agreement:
    """Raw agrees with the source if it has just the source's rows, or if neither has changed since it did."""

    def __init__(
        self, table: Table[Any], lake: Lake, raws: Mapping[date, RawManifest], *rules: object
    ) -> None:
        """`rules` are whatever else decides if two rows differ."""
        self._lake, self._key = lake, f"sweeps/{table.source.name}/{table.name}.agreed.json"
        self._files = [file for day in sorted(raws) for file in raws[day].files if file.rows]
        # A file's name has its day.
        files = [(file.key, file.sha256) for file in self._files]
        self._lake_side = [files, settings_version(table, Limits()), rules]
        self._seen = ""
        self.holds = False

    def judge_sums(self, checksums: Checksums) -> None:
        sums = [batch.to_pylist() for batch in checksums.sums(Buckets(None, 1))]
        self._recall([checksums.signature, sums])

    def judge_rows(self, batches: Dated) -> Dated:
        """Returns the same batches, for a comparison."""
        batches, held, size = iter(batches), [], 0
        for day, batch in batches:
            held.append((day, batch))
            if day or (size := size + batch.nbytes) > _MOST_HELD_BYTES:
                return chain(held, batches)
        self._recall(digest := _digest(batch for _, batch in held))
        is_as_many = sum(len(batch) for _, batch in held) == sum(file.rows for file in self._files)
        if not self.holds and is_as_many and digest == _digest(rebatch(self._lake.read(self._files))):
            self.confirm()
        return held

    def confirm(self) -> None:
        """The source's rows, as they were judged, do not differ from raw."""
        self.holds = True
        if self._seen:
            self._lake.store.put(self._key, _Agreed(fingerprint=self._seen).to_bytes())

    def _recall(self, source_side: object) -> None:
        self._seen = fingerprint(self._lake_side, source_side)
        stored = self._lake.store.document(_Agreed, self._key)[0]
        self.holds = stored is not None and stored.fingerprint == self._seen


def _digest(batches: Iterable[pa.RecordBatch]) -> tuple[str, list[str]]:
    """Of the rows in any order, and of their types."""
    rows, schemas = [], set()
    for batch in filter(len, batches):
        rows.append(contents(batch))
        schemas.add(str([(each.name, each.type, each.metadata) for each in batch.schema]))
    ordered = concatenated(rows)
    ordered.sort()
    return hashlib.sha256(ordered.tobytes()).hexdigest(), sorted(schemas)
