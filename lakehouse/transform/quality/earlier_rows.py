"""What the checks need of a clean day that only grows, so that its rows are not cleaned again."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.names import AS_OF, DELETED
from lakehouse.lake.manifest import CheckResult, CleanManifest, DataFile
from lakehouse.transform.quality.row_buffer import PLACEHOLDER, SOURCE_ROW


class NeedsWholeDay(Exception):
    """The earlier results and clean files do not hold what a check needs."""


@dataclass(frozen=True)
class EarlierRows:
    """The published part of a day."""

    manifest: CleanManifest
    read: Callable[[Iterable[DataFile], Sequence[str]], Iterator[pa.RecordBatch]]

    def result(self, check: str) -> CheckResult:
        result = next((each for each in self.manifest.checks if each.name == check), None)
        if result is None or result.outcome not in ("passed", "failed"):
            raise NeedsWholeDay
        return result

    def rows(self, table: str, like: pa.Schema, left_out: Collection[str]) -> Iterator[pa.Table]:
        """With the columns of `like`. Rows that have a value in one of `left_out` are skipped."""
        top = self.manifest.tables[0]
        marks = [column.name for column in top.columns if column.name in left_out]
        flat = next((each for each in self.manifest.tables if each.name == table), None)
        if flat is None or (marks and flat is not top):
            raise NeedsWholeDay
        stored = [column.name for column in flat.columns if column.name in (*like.names, *marks)]
        for batch in self.read(flat.files, stored):
            if DELETED in marks:
                batch = batch.filter(pc.invert(batch[DELETED]))
            if AS_OF in marks:
                batch = batch.filter(batch[AS_OF].is_null())
            columns = dict.fromkeys([PLACEHOLDER, *like.names], pa.nulls(batch.num_rows))
            columns |= {name: batch[name] for name in stored}
            columns[SOURCE_ROW] = np.full(batch.num_rows, -1)
            yield pa.table({name: columns[name] for name in like.names})

    def are_below(self, table: str, column: str, values: pa.ChunkedArray) -> bool:
        """Whether the profile shows that they have none of these whole numbers, as with rising ids."""
        profile = self.manifest.profile.get(column) if table == self.manifest.table else None
        if not (profile and profile.range) or values.type != pa.int64() or values.null_count:
            return False
        return bool(int(profile.range[1]) < pc.min(values).as_py())
