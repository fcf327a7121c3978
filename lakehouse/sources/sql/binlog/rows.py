"""Finds each value in the row images of many events at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lakehouse.errors import SetupError
from lakehouse.sources.sql.binlog.table_map import LoggedColumn

Numbers = NDArray[np.int64]
Octets = NDArray[np.uint8]

_PADDING = bytes(32)  # A null at the very end is read as if it had a value.


@dataclass(frozen=True)
class Cells:
    """Where one column's values are."""

    data: Octets
    starts: Numbers
    ends: Numbers
    is_null: NDArray[np.bool_]

    def matrix(self, size: int) -> Octets:
        """A row of `size` bytes for each value."""
        return np.lib.stride_tricks.sliding_window_view(self.data, size)[self.starts]

    def binary(self) -> pa.Array:
        offsets = np.column_stack([self.starts, self.ends]).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        with_gaps = pa.Array.from_buffers(pa.binary(), offsets.size - 1, buffers)
        return with_gaps.take(pa.array(np.arange(0, offsets.size, 2), mask=self.is_null))


class Images:
    """The rows of some events of one table, in order. An update has two: before, and after."""

    def __init__(self, columns: Sequence[LoggedColumn], events: Sequence[bytes]) -> None:
        self._columns = columns
        self._data = np.frombuffer(b"".join([*events, _PADDING]), np.uint8)
        bounds = np.cumsum([0, *map(len, events)])
        # Only a row's values tell where the next begins, so all the events advance a row at a time.
        found, starts, ends = [], bounds[:-1], bounds[1:]
        while len(starts):
            found.append(starts)
            starts = self.cells(starts)[-1].ends
            if (starts > ends).any():
                raise SetupError("The binlog has a row that does not fit its table's columns.")
            has_more = starts < ends
            starts, ends = starts[has_more], ends[has_more]
        self.starts: Numbers = np.sort(np.concatenate(found))
        self.events = np.searchsorted(bounds, self.starts, side="right") - 1
        """Which event each row is from."""

    def cells(self, starts: Numbers) -> list[Cells]:
        data, null_bytes = self._data, (len(self._columns) + 7) // 8
        nulls = np.unpackbits(data[np.arange(null_bytes)[:, None] + starts], axis=0, bitorder="little")
        at, cells = starts + null_bytes, []
        for column, is_null in zip(self._columns, nulls.view(np.bool_), strict=False):
            size: int | Numbers = column.size
            if column.prefix:
                size = sum(data[at + byte].astype(np.int64) << 8 * byte for byte in range(column.prefix))
                at = np.where(is_null, at, at + column.prefix)
            cells.append(Cells(data, at, at := np.where(is_null, at, at + size), is_null))
        return cells
