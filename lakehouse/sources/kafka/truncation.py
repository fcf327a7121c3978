"""Debezium's truncate event. It goes to one partition, and is about the rows of all."""

from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakehouse.core.columns import raw
from lakehouse.core.columns.schema import Record
from lakehouse.sources.kafka.debezium import TRUNCATED
from lakehouse.sources.log import Truncation
from lakehouse.transform.values import Mask, present


class TruncateEvent(Record):
    """Its times are in microseconds."""

    partition: int
    offset: int
    sent: int
    committed: int
    as_of: int
    """Its commit's time, set apart from that of the messages before it."""

    @classmethod
    def at(cls, row: int, batch: pa.RecordBatch, dated: pa.RecordBatch) -> Self:
        partition, offset, sent, committed = (
            int(_numbers(batch, name)[row])
            for name in (raw.RAW_PARTITION, raw.RAW_LINE, raw.RAW_SENT, raw.RAW_AS_OF)
        )
        as_of = int(_numbers(dated, raw.RAW_AS_OF)[row])
        return cls(partition=partition, offset=offset, sent=sent, committed=committed, as_of=as_of)

    def has_overtaken(self, batch: pa.RecordBatch) -> Mask:
        """Which rows are of other partitions, and were written before it. In doubt, a row stays."""
        sent, committed = _numbers(batch, raw.RAW_SENT), _numbers(batch, raw.RAW_AS_OF)
        is_older = (sent < self.sent) | ((sent == self.sent) & (committed < self.committed))
        return is_older & (_numbers(batch, raw.RAW_PARTITION) != self.partition)

    def truncation(self, *, is_repeated: bool = False) -> Truncation:
        """It is repeated for rows that arrive late. By then, its own partition's rows are newer."""
        return Truncation(partial(self._tombstones, is_repeated))

    def _tombstones(self, is_repeated: bool, rows: pa.RecordBatch) -> pa.RecordBatch:
        is_own = (_numbers(rows, raw.RAW_PARTITION) == self.partition) & (not is_repeated)
        rows = rows.filter((is_own | self.has_overtaken(rows)) & ~present(rows[raw.RAW_ERROR]))
        for name, value in ((raw.RAW_DELETED, True), (raw.RAW_AS_OF, self.as_of)):
            at = rows.schema.get_field_index(name)
            rows = rows.set_column(at, name, pa.repeat(pa.scalar(value, rows[at].type), len(rows)))
        return rows


def truncate_events(batch: pa.RecordBatch) -> list[int]:
    """Their places in the batch."""
    return list(pc.indices_nonzero(pc.equal(batch[raw.DOCUMENT_FIELD.name], TRUNCATED.decode())).to_pylist())


def _numbers(batch: pa.RecordBatch, name: str) -> NDArray[np.int64]:
    return np.asarray(batch[name].cast(pa.int64()).fill_null(0))
