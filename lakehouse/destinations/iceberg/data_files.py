"""Writes and reads a table's Parquet files, with field ids and column statistics."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import types as ice
from pyiceberg.conversions import to_bytes
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Record
from pyiceberg.utils.truncate import truncate_upper_bound_binary_string, truncate_upper_bound_text_string

from lakehouse.core.columns.names import DS
from lakehouse.destinations.iceberg.storage import make_durable, new_stem, storage_errors
from lakehouse.destinations.sql.table_writer import widened
from lakehouse.lake.parquet import DICTIONARY_BYTES, worth_a_dictionary

TARGET_BYTES, CODEC = "write.target-file-size-bytes", "write.parquet.compression-codec"
# Smaller than Iceberg's usual 512 MB, since a merge rewrites each file in which it changes a row.
DEFAULTS = {TARGET_BYTES: str(64 * 2**20), CODEC: "zstd"}

_ROW_GROUP_BYTES = 32 * 2**20
_BATCH_ROWS = 2**16
_MOST_OPEN_FILES = 16
_BOUND_LENGTH = 64  # Holds any source's name, by which a record's files are told apart.
_FIELD_ID = b"PARQUET:field_id"


@dataclass
class _OpenFile:
    location: str
    stream: Any
    writer: pq.ParquetWriter
    held: list[pa.RecordBatch] = field(default_factory=list)

    def flush(self) -> None:
        if self.held:
            self.writer.write_table(pa.Table.from_batches(self.held))
            self.held = []


@dataclass
class DataFiles:
    """The data files of one table, in one schema."""

    io: FileIO
    metadata: TableMetadata
    schema: Schema
    written: list[str]
    """Gets the location of each file that is begun."""

    @cached_property
    def _arrow(self) -> pa.Schema:
        return schema_to_pyarrow(self.schema)

    def setting(self, name: str) -> str:
        return self.metadata.properties.get(name, DEFAULTS[name])

    def read(self, file: DataFile) -> Iterator[pa.RecordBatch]:
        """Finds the columns by their ids, since a name may have passed to a new column."""
        names = {each.field_id: each.name for each in self.schema.fields}
        with storage_errors(), self.io.new_input(file.file_path).open() as stream:
            parquet = pq.ParquetFile(stream, pre_buffer=True)
            ids = {each.name: int(each.metadata[_FIELD_ID]) for each in parquet.schema_arrow}
            kept = [name for name in ids if ids[name] in names]
            for group in range(parquet.num_row_groups):
                for batch in parquet.iter_batches(_BATCH_ROWS, [group], kept, use_threads=False):
                    yield self._conform(batch.rename_columns([names[ids[name]] for name in kept]))

    def _conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        present, rows = set(batch.schema.names), batch.num_rows
        arrays = [
            widened(batch[each.name], each.type) if each.name in present else pa.nulls(rows, each.type)
            for each in self._arrow
        ]
        return pa.record_batch(arrays, schema=self._arrow)

    def write(self, batches: Iterable[pa.RecordBatch], *, leeway: float = 1) -> list[DataFile]:
        """Begins a new file once one has `leeway` times the target size."""
        most_bytes, held_bytes = int(self.setting(TARGET_BYTES)) * leeway, 0
        files: dict[tuple[int, ...], _OpenFile] = {}
        done: list[DataFile] = []
        try:
            for batch in batches:
                with storage_errors():
                    for partition, part in self._partitions(self._conform(batch)):
                        if partition not in files:
                            if len(files) == _MOST_OPEN_FILES:
                                done.append(self._finish(files, next(iter(files))))
                            files[partition] = self._begin(part)
                        files[partition].held.append(part)
                        held_bytes += part.nbytes
                    if held_bytes >= min(_ROW_GROUP_BYTES, most_bytes):
                        held_bytes = 0
                        for partition, file in list(files.items()):
                            file.flush()
                            if file.stream.tell() >= most_bytes:
                                done.append(self._finish(files, partition))
            with storage_errors():
                return done + [self._finish(files, partition) for partition in list(files)]
        finally:
            for file in files.values():
                with suppress(OSError), file.stream:
                    file.writer.close()

    def _partitions(self, batch: pa.RecordBatch) -> Iterator[tuple[tuple[int, ...], pa.RecordBatch]]:
        """A table is partitioned by the month of `_ds`, or not at all."""
        if self.metadata.spec().is_unpartitioned():
            yield from [((), batch)] if batch.num_rows else []
            return
        months: dict[Any, list[Any]] = {}
        for day in pc.unique(batch[DS]).to_pylist():
            months.setdefault(day and (day.year - 1970) * 12 + day.month - 1, []).append(day)
        for month, days in months.items():
            is_all = len(months) == 1
            yield (
                (month,),
                batch if is_all else batch.filter(pc.is_in(batch[DS], pa.array(days, pa.date32()))),
            )

    def _begin(self, first: pa.RecordBatch) -> _OpenFile:
        location = f"{self.metadata.location}/data/{new_stem(self.metadata)}.parquet"
        self.written.append(location)
        stream = self.io.new_output(location).create(overwrite=True)
        writer = pq.ParquetWriter(
            stream,
            self._arrow,
            compression=self.setting(CODEC).replace("uncompressed", "none"),
            use_dictionary=worth_a_dictionary(first),
            dictionary_pagesize_limit=DICTIONARY_BYTES,
            write_batch_size=_BATCH_ROWS // 8,
            store_decimal_as_integer=True,
            store_schema=False,
        )
        return _OpenFile(location, stream, writer)

    def _finish(self, files: dict[tuple[int, ...], _OpenFile], partition: tuple[int, ...]) -> DataFile:
        file = files[partition]
        file.flush()
        file.writer.close()
        size, footer = file.stream.tell(), file.writer.writer.metadata
        files.pop(partition).stream.close()
        make_durable(file.location)
        described = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=file.location,
            file_format=FileFormat.PARQUET,
            partition=Record(*partition),
            record_count=footer.num_rows,
            file_size_in_bytes=size,
            **_statistics(footer, self.schema),
        )
        described.spec_id = self.metadata.default_spec_id
        return described


def _statistics(footer: pq.FileMetaData, schema: Schema) -> dict[str, Any]:
    """PyIceberg's own pass over a row group that has no bounds, and readers would then skip its rows."""
    groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
    fields = {each.name: each for each in schema.fields if each.field_type.is_primitive}
    sizes, values, nulls, lower, upper = {}, {}, {}, {}, {}
    for at in range(footer.num_columns):
        if not (column := fields.get(footer.schema.column(at).path)):
            continue
        chunks, field_id = [group.column(at) for group in groups], column.field_id
        sizes[field_id], values[field_id] = (
            sum(each.total_compressed_size for each in chunks),
            footer.num_rows,
        )
        found = [each.statistics for each in chunks]
        if any(each is None for each in found):
            continue
        nulls[field_id] = sum(each.null_count for each in found)
        if (filled := [each for each in found if each.num_values]) and all(x.has_min_max for x in filled):
            lower[field_id] = _bound(column.field_type, [each.min_raw for each in filled], min)
            upper[field_id] = _bound(column.field_type, [each.max_raw for each in filled], max)
    starts = [group.column(0) for group in groups]
    return {
        "column_sizes": sizes,
        "value_counts": values,
        "null_value_counts": nulls,
        "lower_bounds": lower,
        "upper_bounds": {field_id: bound for field_id, bound in upper.items() if bound is not None},
        "split_offsets": [each.dictionary_page_offset or each.data_page_offset for each in starts],
    }


def _bound(kind: ice.IcebergType, stored: list[Any], pick: Any) -> Any:
    """The least or greatest of values as Parquet stores them, as Iceberg does. None if there is no bound."""
    if isinstance(kind, ice.DecimalType):
        unscaled = pick(int.from_bytes(each, signed=True) if type(each) is bytes else each for each in stored)
        return to_bytes(kind, Decimal(f"{unscaled}E-{kind.scale}"))
    value = pick(stored)
    if isinstance(kind, ice.StringType):
        text = value.decode()
        cut = text[:_BOUND_LENGTH] if pick is min else truncate_upper_bound_text_string(text, _BOUND_LENGTH)
        return cut if cut is None else cut.encode()
    if isinstance(kind, ice.BinaryType):
        return (
            value[:_BOUND_LENGTH] if pick is min else truncate_upper_bound_binary_string(value, _BOUND_LENGTH)
        )
    return to_bytes(kind, value)


@lru_cache(maxsize=4096)
@storage_errors()
def lacks_ids(io: FileIO, file: DataFile) -> bool:
    with io.new_input(file.file_path).open() as stream:
        return any(_FIELD_ID not in (each.metadata or ()) for each in pq.read_schema(stream))


def id_range(files: Iterable[DataFile], field_id: int) -> range:
    """The values that a column of whole numbers spans in these files."""
    bounds = [
        struct.unpack("<q", side[field_id])[0]
        for file in files
        for side in (file.lower_bounds, file.upper_bounds)
        if field_id in (side or ())
    ]
    return range(min(bounds, default=0), max(bounds, default=-1) + 1)
