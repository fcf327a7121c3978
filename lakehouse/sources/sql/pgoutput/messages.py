"""Decodes version 1 of the `pgoutput` protocol, a column at a time for all the rows of a chunk."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakehouse.transform.values import Mask

Offsets = NDArray[np.int64]

_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_EPOCH_MICROSECONDS = int(_EPOCH.timestamp()) * 10**6
_BEGIN, _RELATION, _TRUNCATE, _INSERT, _UPDATE, _DELETE = b"BRTIUD"
_NEW_ROW, _TEXT, _UNCHANGED = b"Ntu"


@dataclass(frozen=True)
class LoggedColumn:
    name: str
    type_id: int
    modifier: int
    is_identity: bool
    """Whether a deletion has its value."""


@dataclass(frozen=True)
class Described:
    """A table's columns, for the changes that follow."""

    table_id: int
    columns: tuple[LoggedColumn, ...]


@dataclass(frozen=True)
class Truncation:
    table_ids: tuple[int, ...]
    at: datetime


@dataclass(frozen=True)
class RowMessages:
    """Inserts, updates and deletions of one table, in order."""

    table_id: int
    chunk: "_Chunk"
    starts: Offsets
    times: Offsets


@dataclass(frozen=True)
class TextRows:
    """Rows as the server prints them. A changed key makes two: a deletion, and then the new row."""

    values: dict[int, pa.Array]
    """By the column's position. A deletion has only its key."""
    unchanged: dict[int, Mask]
    """Where a large value was left out, because the update did not touch it."""
    deleted: Mask
    moved: Mask
    """Rows whose former key is that of the row before."""
    times: Offsets


class _Chunk:
    """Messages side by side, with the numbers that begin at any byte."""

    def __init__(self, messages: pa.Array) -> None:
        _, offsets, data = messages.buffers()
        self.data = b"".join([data, bytes(16)])
        self.starts = np.frombuffer(offsets, np.int32, len(messages), 4 * messages.offset).astype(np.int64)
        self.bytes = np.frombuffer(self.data, np.uint8)
        self.int32, self.int64 = (
            np.ndarray((len(self.data) - 8,), kind, self.data, strides=(1,)) for kind in (">u4", ">i8")
        )

    def fields(self, starts: Offsets, width: int) -> tuple[list[tuple[Offsets, Offsets]], Offsets]:
        """Where each column of these tuples starts and ends, and where the tuples do."""
        fields, at = [], starts + 3
        for _ in range(width):
            after = at + np.where(self.bytes[at] == _TEXT, self.int32[at + 1].astype(np.int64) + 5, 1)
            fields.append((at, after))
            at = after
        return fields, at

    def texts(self, starts: Offsets, ends: Offsets) -> pa.Array:
        """Cuts the chunk at both ends of each value, and takes every other piece."""
        is_null = self.bytes[starts] != _TEXT
        cuts = np.stack([np.minimum(starts + 5, ends), ends], axis=1).astype(np.int32)
        pieces = pa.Array.from_buffers(
            pa.string(), cuts.size - 1, [None, pa.py_buffer(cuts), pa.py_buffer(self.data)]
        )
        return pieces.take(pa.array(np.arange(0, cuts.size, 2), mask=is_null))


class Decoder:
    """Takes the transactions that committed from the position `start` up to `end`, and before a time."""

    def __init__(self, start: int, end: int, before: datetime | None) -> None:
        self._start = start
        self.end = end
        """Where it stops. The first transaction that is too late moves it back."""
        self._before = (before - _EPOCH) // timedelta(microseconds=1) if before else np.iinfo(np.int64).max
        self._position = self._time = 0
        """Of the transaction under way."""

    @property
    def has_ended(self) -> bool:
        return self._position >= self.end

    def decode(self, messages: pa.Array) -> Iterator[Described | Truncation | RowMessages]:
        chunk = _Chunk(messages)
        starts = chunk.starts
        kinds = chunk.bytes[starts]
        begins, numbers = starts[kinds == _BEGIN], np.cumsum(kinds == _BEGIN)
        positions = np.append(self._position, chunk.int64[begins + 1])
        times = np.append(self._time, chunk.int64[begins + 9])
        self._position, self._time = positions[-1], times[-1]
        self.end = int(positions[(times >= self._before) & (positions >= self._start)].min(initial=self.end))
        is_taken = ((positions >= self._start) & (positions < self.end))[numbers]
        # A table is described only once, perhaps in a transaction that is passed over.
        kinds, times = np.where(is_taken | (kinds == _RELATION), kinds, 0), times[numbers]

        is_row = np.isin(kinds, (_INSERT, _UPDATE, _DELETE))
        first = 0
        for last in [*np.flatnonzero(np.isin(kinds, (_RELATION, _TRUNCATE))), len(kinds)]:
            rows = first + np.flatnonzero(is_row[first:last])
            table_ids = chunk.int32[starts[rows] + 1]
            for table_id in np.unique(table_ids):
                own = rows[table_ids == table_id]
                yield RowMessages(int(table_id), chunk, starts[own], times[own] + _EPOCH_MICROSECONDS)
            if last < len(kinds) and kinds[last] == _RELATION:
                yield _described(chunk.data, starts[last] + 1)
            elif last < len(kinds):
                ids = struct.unpack_from(f"!{chunk.int32[starts[last] + 1]}I", chunk.data, starts[last] + 6)
                yield Truncation(ids, _EPOCH + timedelta(microseconds=int(times[last])))
            first = last


def _described(data: bytes, at: int) -> Described:
    (table_id,) = struct.unpack_from("!I", data, at)
    at = data.index(0, data.index(0, at + 4) + 1) + 2  # Past the schema, the name and the kind of identity.
    (count,) = struct.unpack_from("!h", data, at)
    columns, at = [], at + 2
    for _ in range(count):
        end = data.index(0, at + 1)
        type_id, modifier = struct.unpack_from("!Ii", data, end + 1)
        columns.append(LoggedColumn(data[at + 1 : end].decode(), type_id, modifier, bool(data[at] & 1)))
        at = end + 9
    return Described(table_id, tuple(columns))


def text_rows(messages: RowMessages, width: int, wanted: Sequence[int], key: Sequence[int]) -> TextRows:
    """`wanted` and `key` are positions among the table's `width` columns."""
    chunk, starts = messages.chunk, messages.starts
    kinds = chunk.bytes[starts]
    fields, ends = chunk.fields(starts + 5, width)
    values = {column: chunk.texts(*fields[column]) for column in wanted}
    unchanged = {column: chunk.bytes[fields[column][0]] == _UNCHANGED for column in wanted}
    deleted, moved, times = kinds == _DELETE, np.zeros(len(starts), bool), messages.times

    # Some updates have the old row or its key first, and then the new row.
    if len(pairs := np.flatnonzero((kinds == _UPDATE) & (chunk.bytes[starts + 5] != _NEW_ROW))):
        fields, _ = chunk.fields(ends[pairs], width)
        has_moved = np.zeros(len(pairs), bool)
        for column in wanted:
            old, new = values[column].take(pairs), chunk.texts(*fields[column])
            is_left_out = chunk.bytes[fields[column][0]] == _UNCHANGED
            new = pc.if_else(is_left_out, old, new)
            if column in key:
                has_moved |= pc.not_equal(old, new).fill_null(True).to_numpy(zero_copy_only=False)
            values[column] = pa.concat_arrays([values[column], new])
            is_unknown = is_left_out & new.is_null().to_numpy(zero_copy_only=False)
            unchanged[column] = np.append(unchanged[column], is_unknown)
        deleted[pairs] = True
        origins = np.append(np.arange(len(starts)), pairs)
        order = np.argsort(origins, kind="stable")
        order = order[~np.isin(order, pairs[~has_moved])]
        values = {column: each.take(order) for column, each in values.items()}
        unchanged = {column: each[order] for column, each in unchanged.items()}
        deleted = np.append(deleted, np.zeros(len(pairs), bool))[order]
        moved, times = np.append(moved, has_moved)[order], times[origins[order]]

    for column in set(wanted) - set(key) if deleted.any() else ():
        values[column] = pc.if_else(deleted, None, values[column])
    unchanged = {column: left for column, each in unchanged.items() if (left := each & ~deleted).any()}
    return TextRows(values, unchanged, deleted, moved, times)
