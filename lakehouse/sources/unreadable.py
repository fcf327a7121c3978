"""Flags rows that cannot be read, so that they are rejected and the rest of their batch loads."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from lakehouse.core.columns.raw import RAW_BYTES, RAW_ERROR


class Unreadable(NamedTuple):
    """Why a row cannot be read, and its bytes as the source sent them."""

    reason: str
    original: bytes


def mark_unreadable(batch: pa.RecordBatch, rows: Mapping[int, Unreadable]) -> pa.RecordBatch:
    if not rows:
        return batch
    reasons, originals = zip(*(rows.get(row, (None, None)) for row in range(len(batch))), strict=True)
    batch = batch.append_column(RAW_ERROR, pa.array(reasons, pa.string()))
    return batch.append_column(RAW_BYTES, pa.array(originals, pa.binary()))


def keep_marks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Once a batch has the error columns, so do the rest: each change of schema starts a new file."""
    has_error_columns = False
    for batch in batches:
        if RAW_ERROR in batch.schema.names:
            has_error_columns = True
        elif has_error_columns:
            batch = batch.append_column(RAW_ERROR, pa.nulls(len(batch), pa.string()))
            batch = batch.append_column(RAW_BYTES, pa.nulls(len(batch), pa.binary()))
        yield batch
