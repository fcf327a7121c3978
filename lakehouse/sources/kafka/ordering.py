"""Puts the messages of several partitions in one order, since a key moves when partitions are added."""

import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.raw import RAW_PARTITION, RAW_SENT

_ORDER = "_order"


def by_time(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Merges the partitions by their messages' times. Within a partition the offsets still decide.

    The batches wait in a temporary file, and memory holds one piece of each partition.
    """
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return
    pieces: dict[int, deque[int]] = defaultdict(deque)
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_file(file, first.schema.append(pa.field(_ORDER, pa.int64()))) as writer:
            for at, (number, piece) in enumerate(_pieces(chain([first], batches))):
                writer.write_batch(piece)
                pieces[number].append(at)
        stored = pa.ipc.open_file(file)
        heads = {number: stored.get_batch(each.popleft()) for number, each in pieces.items()}
        while heads:
            horizon = min(head[_ORDER][-1].as_py() for head in heads.values())
            due = []
            for number, head in sorted(heads.items()):
                count = int(np.searchsorted(head[_ORDER].to_numpy(), horizon, "right"))
                due.append(head.slice(0, count))
                if count < len(head):
                    heads[number] = head.slice(count)
                elif pieces[number]:
                    heads[number] = stored.get_batch(pieces[number].popleft())
                else:
                    del heads[number]
            joined = pa.concat_batches(due)
            yield joined.take(pc.sort_indices(joined[_ORDER])).drop_columns([_ORDER])


def _pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each partition's rows, with the newest time that the partition has shown so far."""
    newest: dict[int, int] = defaultdict(int)
    for batch in batches:
        for number in pc.unique(batch[RAW_PARTITION]).to_pylist():
            piece = batch.filter(pc.equal(batch[RAW_PARTITION], number))
            times = piece[RAW_SENT].cast(pa.int64()).fill_null(0).to_numpy()
            order = np.maximum.accumulate(np.maximum(times, newest[number]))
            newest[number] = int(order[-1])
            yield number, piece.append_column(_ORDER, pa.array(order))
