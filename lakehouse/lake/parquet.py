"""Streams Arrow batches to and from the lake's Parquet files."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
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
_SAMPLED = (pa.string(), pa.int64(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_DICTIONARY_BYTES = 64 * 2**10  # A column with many distinct values gives up on a dictionary early.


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

    It starts a new file when one is full or the schema changes.
    """

    def __init__(self, store: Store, key_prefix: str) -> None:
        self._store = store
        self._key_prefix = key_prefix
        self._files: list[DataFile] = []
        self._unpublished: list[_Sink] = []
        self._writer: pq.ParquetWriter | None = None
        self._buffer: pa.BufferedOutputStream
        self._rows = 0
        self.columns: dict[str, str] = {}

    def write(self, batch: pa.RecordBatch) -> None:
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
            room = min(max(batch.get_total_buffer_size(), _LEAST_BUFFER_BYTES), _MOST_BUFFER_BYTES)
            self._buffer = pa.BufferedOutputStream(pa.PythonFile(self._unpublished[-1], "w"), room)
            # Snappy with version 1 pages is what Redshift, PXF and Hive all read.
            self._writer = pq.ParquetWriter(
                self._buffer,
                batch.schema,
                compression="snappy",
                data_page_version="1.0",
                use_dictionary=_worth_a_dictionary(batch),
                dictionary_pagesize_limit=_DICTIONARY_BYTES,
                # Ranges of text cost as much as the rest of the encoding, and seldom let a reader skip rows.
                write_statistics=[field.name for field in batch.schema if field.type != pa.string()],
            )
        self._writer.write_batch(batch)
        self._buffer.flush()
        self._rows += batch.num_rows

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
        for sink in self._unpublished:
            sink.is_discarded = True
            sink.upload.discard()
        if self._writer:
            self._writer.close()
            self._buffer.close()
        self._writer, self._unpublished = None, []

    def _current_key(self) -> str:
        return f"{self._key_prefix}-{len(self._files):04}.parquet"

    def _finish_file(self) -> None:
        if self._writer:
            self._writer.close()
            self._buffer.close()
            sink = self._unpublished[-1]
            file = DataFile(
                key=self._current_key(), rows=self._rows, bytes=sink.size, sha256=sink.digest.hexdigest()
            )
            self._files.append(file)
            self._writer, self._rows = None, 0


def _worth_a_dictionary(batch: pa.RecordBatch) -> list[str] | bool:
    """The columns whose values repeat. Trying one on the others, in each row group, costs a tenth more."""
    if len(batch) < 4 * _SAMPLE_ROWS or any(map(pa.types.is_nested, batch.schema.types)):
        return True
    sample = batch[:_SAMPLE_ROWS]
    return [
        name
        for name, column in zip(sample.schema.names, sample.columns, strict=True)
        if column.type not in _SAMPLED or 2 * len(column.unique()) < _SAMPLE_ROWS
    ]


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
