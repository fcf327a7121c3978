"""Helpers for streams of Arrow batches: prefetching, and resizing the batches."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

BATCH_BYTES = 8 * 2**20
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_SMALL_BYTES = 2**16

Item = TypeVar("Item")
Result = TypeVar("Result")

_idle_threads = deque[ThreadPoolExecutor](maxlen=2)
"""Starting a thread costs a tenth of a small day."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_threads.clear)


def prefetch(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Produces the next item on a second thread. Closing this closes `items`, on that thread."""
    iterator = iter(items)
    try:
        thread = _idle_threads.pop()
    except IndexError:
        thread = ThreadPoolExecutor(1, thread_name_prefix="prefetch")
    try:
        upcoming = thread.submit(next, iterator)
        while not isinstance(upcoming.exception(), StopIteration):
            item = upcoming.result()
            upcoming = thread.submit(next, iterator)
            yield item
    except BaseException:
        with thread:
            if isinstance(iterator, Generator):
                thread.submit(iterator.close)
        raise
    _idle_threads.append(thread)


def map_ahead(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    width: int,
    is_large: Callable[[Item], bool] = lambda _: False,
) -> Iterator[Result]:
    """Works on `width` items at a time, on threads. Results come in order, and few are held at once.

    Nothing more is begun after a large item until those before it have been taken.
    """
    if width == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(width, thread_name_prefix="ahead") as threads:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(threads.submit(work, item))
            while len(ahead) > (1 if is_large(item) else width):
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def rebatch(batches: Iterable[pa.RecordBatch], most_bytes: int = BATCH_BYTES) -> Iterator[pa.RecordBatch]:
    """Joins small batches of one schema and splits large ones, keeping the order of rows."""
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    for batch in batches:
        if (size := batch.get_total_buffer_size()) > _SMALL_BYTES:
            size = batch.nbytes  # Slower, but a slice does not count its whole buffer.
        if held and (
            held_bytes + size > most_bytes or not batch.schema.equals(held[0].schema, check_metadata=True)
        ):
            yield _join(held)
            held, held_bytes = [], 0
        if size > 2 * most_bytes:
            step = max(1, batch.num_rows * most_bytes // size)
            yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))
        else:
            held.append(batch)
            held_bytes += size
    if held:
        yield _join(held)


def _join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
