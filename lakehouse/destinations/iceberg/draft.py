"""One table as a transaction sees it: what the catalog had, and the changes that are not committed yet."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain

import pyarrow as pa
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema, assign_fresh_schema_ids
from pyiceberg.table import Table
from pyiceberg.table.update import TableUpdate
from pyiceberg.transforms import MonthTransform
from pyiceberg.types import NestedField

from lakehouse.core.columns.names import DS
from lakehouse.destinations.iceberg.catalog import Catalog, Name
from lakehouse.destinations.iceberg.columns import evolve, sql_type
from lakehouse.destinations.iceberg.data_files import DEFAULTS, TARGET_BYTES, DataFiles, lacks_ids
from lakehouse.destinations.iceberg.snapshots import live_files
from lakehouse.destinations.iceberg.storage import DuckDBFiles, storage_errors
from lakehouse.destinations.sql.relations import OWN_SCHEMA, quote
from lakehouse.errors import SetupError

FILE, POSITION = '"file index"', '"row position"'  # No source's column has a blank in its name.
THREADS = min(os.cpu_count() or 1, 4)

_PROPERTIES = DEFAULTS | {"format-version": "2", "write.metadata.previous-versions-max": "10"}


class Draft:
    """A table's schema and data files. New files are written at once, and no snapshot lists them yet."""

    def __init__(self, name: Name, table: Table, creation: Sequence[TableUpdate] = ()) -> None:
        self.name = name
        self.table = table
        self.creation = creation
        """The updates that create it, if the catalog does not have it."""
        self.schema = table.schema()
        self.written: list[str] = []
        """Every file that the transaction has begun, whether or not it is still wanted."""
        self.inserted: set[DataFile] = set()
        """The files with new rows, unlike those that only carry on the rows of a rewritten one."""
        self.keeps_rows = False
        """Whether upkeep has changed the files, and nothing the rows."""

    @classmethod
    def create(
        cls, catalog: Catalog, name: Name, fields: Iterable[NestedField], *, by_month: bool
    ) -> "Draft":
        schema = assign_fresh_schema_ids(Schema(*fields))
        months = (
            [PartitionField(schema.find_field(DS).field_id, 1000, MonthTransform(), "_ds_month")]
            if by_month
            else []
        )
        return cls(name, *catalog.stage(name, schema, PartitionSpec(*months), _PROPERTIES))

    def __str__(self) -> str:
        return ".".join(self.name)

    @cached_property
    def base_files(self) -> list[DataFile]:
        with storage_errors():
            return live_files(self.table.io, self.table.current_snapshot())

    @cached_property
    def files(self) -> list[DataFile]:
        return list(self.base_files)

    @property
    def is_changed(self) -> bool:
        has_other_files = "files" in vars(self) and set(self.files) != set(self.base_files)
        return bool(self.creation) or has_other_files or self.schema.fields != self.table.schema().fields

    @property
    def is_shared(self) -> bool:
        """Whether it is a record that all sources write to. Each file then has the rows of one source."""
        return self.name[0] == OWN_SCHEMA and self.schema.column_names[:2] == ["source", "table_name"]

    def source_of(self, file: DataFile) -> bytes | None:
        """That source's name."""
        return (file.lower_bounds or {}).get(self.schema.fields[0].field_id) if self.is_shared else None

    @property
    def columns(self) -> dict[str, NestedField]:
        return {field.name: field for field in self.schema.fields}

    def scan(
        self, paths: DuckDBFiles, files: Sequence[DataFile] | None = None, *, positions: bool = False
    ) -> str:
        """DuckDB's query for the rows. Columns are matched by id, and those that a file lacks are null."""
        files, fields = self.files if files is None else files, self.schema.fields
        if not files or self._is_foreign(files):
            values = ", ".join(f"CAST(NULL AS {sql_type(each)}) AS {quote(each.name)}" for each in fields)
            refusal = f"CAST(error({_text(self._refusal)}) AS BOOLEAN)" if files else "FALSE"
            return f"SELECT {values}{f', 0 AS {FILE}, 0 AS {POSITION}' * positions} WHERE {refusal}"
        values = ", ".join(f"c{each.field_id} AS {quote(each.name)}" for each in fields)
        values += f", file_index AS {FILE}, file_row_number AS {POSITION}" * positions
        schema = ", ".join(
            f"{x.field_id}: {{name: 'c{x.field_id}', type: {_text(sql_type(x))}, default_value: NULL}}"
            for x in fields
        )
        listed = ", ".join(_text(paths.path(self.table.io, each.file_path)) for each in files)
        options = f"schema = MAP {{{schema}}}, hive_partitioning = false"
        return f"SELECT {values} FROM read_parquet([{listed}], {options})"

    def _is_foreign(self, files: Iterable[DataFile]) -> bool:
        may_lack_ids = self.table.name_mapping() is not None  # DuckDB would read such a file as nulls.
        return any(
            x.content or x.file_format != FileFormat.PARQUET or (may_lack_ids and lacks_ids(self.table.io, x))
            for x in files
        )

    @property
    def _refusal(self) -> str:
        return (
            f"Another engine has given {self} delete files, or files other than Parquet with field ids, "
            "and lakehouse reads neither. Compact the table there, or run `lakehouse rebuild`."
        )

    def reshape(self, wanted: Mapping[str, NestedField]) -> bool:
        """Gives it these columns. False if one has become a new column, and so has no values in its files."""
        before, metadata = self.columns, self.table.metadata
        self.schema = evolve(self.schema, wanted, max(metadata.last_column_id, self.schema.highest_field_id))
        return all(
            before[name].field_id == each.field_id for name, each in self.columns.items() if name in before
        )

    @property
    def _data_files(self) -> DataFiles:
        metadata = self.table.metadata
        partitions = [
            (self.schema.find_column_name(x.source_id), str(x.transform)) for x in metadata.spec().fields
        ]
        has_uuids = any("UUID" in sql_type(each) for each in self.table.schema().fields)
        if metadata.format_version != 2 or has_uuids or partitions not in ([], [(DS, "month")]):
            raise SetupError(
                f"lakehouse writes format version 2, without UUIDs, and partitioned by the month of {DS} or "
                f"not at all. {self} is otherwise: change it back, or drop it."
            )
        return DataFiles(self.table.io, metadata, self.schema, self.written)

    def insert(self, batches: Iterable[pa.RecordBatch]) -> int:
        files = self._data_files.write(batches)
        self.files += files
        self.inserted.update(files)
        return sum(each.record_count for each in files)

    def replace_files(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Stores the same rows anew."""
        self.files = self._data_files.write(batches)

    def rewrite(self, edits: Iterable[tuple[DataFile, "Edit | None"]]) -> None:
        """Replaces each file by its edited rows, or with None by nothing."""
        data_files, results = self._data_files, {}

        def rewritten(file: DataFile, edit: Edit) -> list[DataFile]:
            return data_files.write(edit(data_files.read(file)), leeway=2)

        with ThreadPoolExecutor(THREADS, thread_name_prefix="rewrite") as threads:
            running: list[Future[list[DataFile]]] = []
            for file, edit in edits:
                results[file] = threads.submit(rewritten, file, edit) if edit else None
                running += filter(None, [results[file]])
                if len(running) > THREADS:  # An edit holds its rows' positions, so few may wait.
                    running.pop(0).result()
        successors = {file: result.result() if result else [] for file, result in results.items()}
        self.inserted.update(new for file in successors if file in self.inserted for new in successors[file])
        self.files = [new for file in self.files for new in successors.get(file, [file])]

    def compact(self, least_files: int, source: bytes | None = None) -> None:
        """Joins a partition's small files, if it has that many. In a shared table, only the source's."""
        groups: dict[object, list[DataFile]] = {}
        small_bytes = int(self.table.properties.get(TARGET_BYTES, DEFAULTS[TARGET_BYTES])) // 4
        for file in self.files if not self._is_foreign(self.files) else ():
            is_ours = source is None or self.source_of(file) in (None, source)
            if file.file_size_in_bytes < small_bytes and file not in self.inserted and is_ours:
                groups.setdefault((file.partition, self.source_of(file)), []).append(file)
        for small in (each for each in groups.values() if len(each) >= least_files):
            data_files, leaving = self._data_files, set(small)
            joined = data_files.write(chain.from_iterable(map(data_files.read, small)))
            self.files = [each for each in self.files if each not in leaving] + joined


Edit = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
