"""BSON to raw batches. Large ones are converted in other processes, since that work holds the GIL."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lakehouse.core.columns.raw import document_batch
from lakehouse.core.streams import CORES, map_ahead
from lakehouse.errors import TransientError
from lakehouse.sources.mongodb import conversion_process
from lakehouse.sources.mongodb.documents import JsonDocuments, as_json
from lakehouse.sources.unreadable import Unreadable, mark_unreadable

LARGE_BYTES = 2 * 2**20
PROCESSES = min(CORES, 4)  # Cleaning keeps up with no more.
_PIPE_BYTES = 2**20


class Converted(NamedTuple):
    """A raw batch, with its documents' ids."""

    batch: pa.RecordBatch
    ids: bytes
    """The `_id` of each row, as a BSON document that `ids_in` reads."""


def convert(data: bytes) -> Converted:
    return _converted(as_json(data))


def _converted(documents: JsonDocuments) -> Converted:
    offsets = pa.py_buffer(np.cumsum([0, *documents.lengths], dtype=np.int32))
    array = pa.StringArray.from_buffers(len(documents.lengths), offsets, pa.py_buffer(documents.text))
    unreadable = {row: Unreadable(*each) for row, each in documents.unreadable.items()}
    return Converted(mark_unreadable(document_batch(array), unreadable), documents.ids)


class Converter:
    """Starts a process whenever a large batch finds none idle."""

    def __init__(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []

    def convert_all(self, batches: Iterable[bytes]) -> Iterator[Converted]:
        return map_ahead(self.convert, batches, PROCESSES)

    def convert(self, data: bytes) -> Converted:
        if len(data) < LARGE_BYTES or CORES == 1:
            return convert(data)
        try:
            process = self._idle.pop()
        except IndexError:
            process = _start()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(data, process.stdin)
            process.stdin.flush()
            documents = pickle.load(process.stdout)
        except BaseException as error:
            _end(process)
            if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise
            raise TransientError("A process that converts BSON ended, perhaps for lack of memory.") from None
        self._idle.append(process)
        return _converted(documents)

    def close(self) -> None:
        while self._idle:
            _end(self._idle.pop())


def _start() -> "subprocess.Popen[bytes]":
    # -P keeps the project's own modules from standing in for those that it imports.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", conversion_process.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pipesize=_PIPE_BYTES,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # NumPy's idle threads would spin.
    )


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
