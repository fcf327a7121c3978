"""Puts the messages of several partitions in one order, since a key moves when partitions are added."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from heapq import heappop, heappush
from itertools import count, pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from lakehouse.core.columns.raw import RAW_PARTITION, RAW_SENT
from lakehouse.core.streams import BATCH_BYTES

_RANK = "_rank"
"""The newest time that a message's partition has shown so far, in milliseconds, and then the partition."""
_PARTITIONS = 2**15  # As many as fit beside any time before the year 10000.
_LAST_RANK = 2**63 - 1
_PIECE_BYTES = 2**18
_MEMORY_BYTES = 8 * BATCH_BYTES


def by_time(batches: Iterable[tuple[pa.RecordBatch, Collection[int]]]) -> Iterator[pa.RecordBatch]:
    """Merges the partitions by their messages' times. Within a partition the offsets still decide.

    Each batch comes with the partitions that have more to give. A message waits until all of those have
    passed its time: in memory, or in a temporary file if one of them lags far behind.
    """
    with ExitStack() as resources:
        merge = _Merge(resources)
        arrived: list[pa.RecordBatch] = []
        size = 0
        for batch, unfinished in batches:
            arrived.append(batch)
            if (size := size + batch.nbytes) >= BATCH_BYTES:
                merge.add(pa.concat_batches(arrived))
                arrived, size = [], 0
                yield from merge.due(unfinished)
        if arrived:
            merge.add(pa.concat_batches(arrived))
        yield from merge.due(())


class _Piece(NamedTuple):
    """Consecutive messages of one partition."""

    first_rank: int
    arrival: int
    rows: pa.RecordBatch | range
    """A range is their place in the temporary file."""
    size: int
    """Zero for the rest of a piece that has been begun."""


class _Merge:
    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._heap: list[_Piece] = []
        self._arrivals = count()
        self._newest: dict[int, int] = {}
        self._in_memory: list[tuple[int, int]] = []
        """The last rank and the size of each batch that its pieces keep alive."""
        self._schema = pa.schema([])

    def add(self, batch: pa.RecordBatch) -> None:
        batch = batch.take(np.argsort(batch[RAW_PARTITION].to_numpy(), kind="stable"))
        partitions, size = batch[RAW_PARTITION].to_numpy(), batch.nbytes
        times = batch[RAW_SENT].cast(pa.int64()).fill_null(0).to_numpy() // 1000
        ranks = times * _PARTITIONS + partitions % _PARTITIONS
        step = len(batch) * _PIECE_BYTES // size + 1
        bounds = np.union1d(
            np.flatnonzero(np.diff(partitions)) + 1, [*range(0, len(batch), step), len(batch)]
        )
        for start, end in pairwise(bounds.tolist()):
            partition = int(partitions[start])
            ranks[start] = max(ranks[start], self._newest.get(partition, 0))
            self._newest[partition] = int(np.maximum.accumulate(ranks[start:end], out=ranks[start:end])[-1])
        batch = batch.append_column(_RANK, pa.array(ranks))
        self._schema = batch.schema
        if has_room := sum(held for _, held in self._in_memory) < _MEMORY_BYTES:
            self._in_memory.append((int(ranks.max()), size))
        for start, end in pairwise(bounds.tolist()):
            rows = batch.slice(start, end - start) if has_room else self._store(batch[start:end])
            share = size * (end - start) // len(batch)
            heappush(self._heap, _Piece(int(ranks[start]), next(self._arrivals), rows, share))

    def due(self, unfinished: Collection[int]) -> Iterator[pa.RecordBatch]:
        """The messages that none still to come can precede."""
        heap = self._heap
        horizon = min((self._newest.get(partition, -1) for partition in unfinished), default=_LAST_RANK)
        while heap and heap[0].first_rank <= horizon:
            pieces, size = [], 0
            while heap and heap[0].first_rank <= horizon and size < BATCH_BYTES:
                pieces.append(heappop(heap))
                size += pieces[-1].size
            last = min(horizon, heap[0].first_rank) if heap else horizon
            joined = pa.concat_batches([self._cut(piece, last) for piece in pieces])
            yield joined.drop_columns([_RANK]).take(np.argsort(joined[_RANK].to_numpy(), kind="stable"))
        self._in_memory = [(rank, size) for rank, size in self._in_memory if rank > horizon]

    def _cut(self, piece: _Piece, last: int) -> pa.RecordBatch:
        """The piece's messages up to this rank. The others go back to wait."""
        rows = self._load(piece.rows) if isinstance(piece.rows, range) else piece.rows
        ranks = rows[_RANK].to_numpy()
        if ranks[-1] <= last:
            return rows
        end = int(ranks.searchsorted(last, "right"))
        heappush(self._heap, _Piece(int(ranks[end]), piece.arrival, rows.slice(end), 0))
        return rows.slice(0, end)

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._resources.enter_context(tempfile.TemporaryFile())

    def _store(self, rows: pa.RecordBatch) -> range:
        start = self._file.seek(0, os.SEEK_END)
        return range(start, start + self._file.write(rows.serialize()))

    def _load(self, place: range) -> pa.RecordBatch:
        self._file.seek(place.start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(len(place))), self._schema)
