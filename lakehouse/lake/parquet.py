"""Streams Arrow batches to and from the lake's Parquet files."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse.errors import DataError
from lakehouse.lake.manifest import DataFile
from lakehouse.lake.store import Store, Upload

FILE_BYTES = 64 * 2**20  # Redshift and PXF give each file to one worker, so large days need several.
_LEAST_BUFFER_BYTES, _MOST_BUFFER_BYTES = 2**14, 2**19
_SMALL_BYTES = 2 * 2**20
_SAMPLE_ROWS = 1024
_BACKGROUND_BYTES = _LONG_ROW_BYTES = 2**20
DICTIONARY_BYTES = 64 * 2**10  # A column with many distinct values gives up on a dictionary early.


class _Sink(io.RawIOBase):
    """Measures and hashes what passes through to an upload."""

    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.size = 0
        self.digest = hashlib.sha256()
        self.is_discarded = False

    def write(self, data: bytes) -> int:  # type: ignore[override]
        if not self.is_discarded:
            self.upload.write(data)
            self.digest.update(data)
            self.size += len(data)
        return len(data)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size


class FileWriter:
    """Writes batches to Parquet files, which stay invisible until `publish`.

    It starts a new file when one is full or the schema changes. A large batch is encoded on a second
    thread, so its error may come from the next call.
    """

    def __init__(self, store: Store, key_prefix: str) -> None:
        self._store = store
        self._key_prefix = key_prefix
        self._files: list[DataFile] = []
        self._unpublished: list[_Sink] = []
        self._writer: pq.ParquetWriter | None = None
        self._buffer: pa.BufferedOutputStream
        self._encoding: Future[None] | None = None
        self._rows = 0
        self.columns: dict[str, str] = {}

    def write(self, batch: pa.RecordBatch) -> None:
        self._wait()
        size = batch.get_total_buffer_size()
        if self._writer and (
            self._unpublished[-1].size >= FILE_BYTES
            or not batch.schema.equals(self._writer.schema, check_metadata=True)
        ):
            self._finish_file()
            self._unpublished[-1].upload.park()
        if self._writer is None:
            self._unpublished.append(_Sink(self._store.upload(self._current_key())))
            self.columns |= {field.name: str(field.type) for field in batch.schema}
            # Without it, every page and header would be a call into Python. Hundreds may be open at once.
            room = min(max(size, _LEAST_BUFFER_BYTES), _MOST_BUFFER_BYTES)
            self._buffer = pa.BufferedOutputStream(pa.PythonFile(self._unpublished[-1], "w"), room)
            # Snappy with version 1 pages is what Redshift, PXF and Hive all read.
            self._writer = pq.ParquetWriter(
                self._buffer,
                batch.schema,
                compression="snappy",
                data_page_version="1.0",
                use_dictionary=worth_a_dictionary(batch),
                dictionary_pagesize_limit=DICTIONARY_BYTES,
                # Ranges of text cost as much as the rest of the encoding, and seldom let a reader skip rows.
                write_statistics=[field.name for field in batch.schema if field.type != pa.string()],
            )
        self._rows += batch.num_rows
        if size < _BACKGROUND_BYTES:
            self._encode(self._writer, batch)
        else:
            self._encoding = self._thread.submit(self._encode, self._writer, batch)

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, thread_name_prefix="parquet")

    def _encode(self, writer: pq.ParquetWriter, batch: pa.RecordBatch) -> None:
        writer.write_batch(batch)
        self._buffer.flush()

    def _wait(self) -> None:
        if self._encoding:
            self._encoding.result()

    def finish(self) -> tuple[DataFile, ...]:
        self._finish_file()
        return tuple(self._files)

    def publish(self) -> None:
        self._finish_file()
        while self._unpublished:
            self._unpublished[0].upload.publish()
            del self._unpublished[0]

    def discard(self) -> None:
        """Drops whatever has not been published."""
        if self._encoding:
            wait([self._encoding])
        for sink in self._unpublished:
            sink.is_discarded = True
            sink.upload.discard()
        if self._writer:
            self._writer.close()
            self._buffer.close()
        self._writer, self._encoding, self._unpublished = None, None, []

    def _current_key(self) -> str:
        return f"{self._key_prefix}-{len(self._files):04}.parquet"

    def _finish_file(self) -> None:
        self._wait()
        if self._writer:
            self._writer.close()
            self._buffer.close()
            sink = self._unpublished[-1]
            file = DataFile(
                key=self._current_key(), rows=self._rows, bytes=sink.size, sha256=sink.digest.hexdigest()
            )
            self._files.append(file)
            self._writer, self._rows = None, 0


def worth_a_dictionary(batch: pa.RecordBatch) -> list[str] | bool:
    """The columns whose values repeat. Trying one on the others, in each row group, costs a tenth more."""
    if any(map(pa.types.is_nested, batch.schema.types)):
        # Arrow gives a dictionary up only between rows, and one row's list may have millions of values.
        return batch.get_total_buffer_size() <= len(batch) * _LONG_ROW_BYTES
    if len(batch) < 4 * _SAMPLE_ROWS:
        return True
    sample = batch[:_SAMPLE_ROWS]
    return [
        name
        for name, column in zip(sample.schema.names, sample.columns, strict=True)
        if not _is_sampled(column.type) or 2 * len(column.unique()) < _SAMPLE_ROWS
    ]


def _is_sampled(kind: pa.DataType) -> bool:
    is_plain = kind in (pa.string(), pa.int64(), pa.float64())
    return bool(is_plain or pa.types.is_timestamp(kind) or pa.types.is_decimal128(kind))


def read_files(
    store: Store, files: Iterable[DataFile], columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yields the batches as they were written. An empty file gives one empty batch, for its schema."""
    for file, opened in _opened(store, files):
        with opened as stream:
            if stream.size() != file.bytes:
                raise DataError(f"{file.key} has {stream.size()} bytes, and its manifest says {file.bytes}.")
            parquet = pq.ParquetFile(stream)
            if not file.rows:
                yield pa.RecordBatch.from_pylist([], parquet.read(columns).schema)
            for group in range(parquet.num_row_groups):
                yield from parquet.read_row_group(group, columns, use_threads=False).to_batches()


def _opened(store: Store, files: Iterable[DataFile]) -> Iterator[tuple[DataFile, pa.NativeFile]]:
    """Small files are fetched ahead, since each would otherwise wait for its own request."""
    for is_small, group in groupby(files, lambda file: file.bytes <= _SMALL_BYTES):
        alike = list(group)
        fetch = store.map if is_small and len(alike) > 1 else map
        yield from zip(alike, fetch(store.open, [file.key for file in alike]), strict=True)
