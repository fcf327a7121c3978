"""A DuckDB database in a temporary folder, for comparing more rows than memory holds."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse.config.project import Project
from lakehouse.config.warehouse import DuckDBConfig
from lakehouse.core.streams import rebatch

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MEMORY_LIMIT = "300MB"
_MOST_THREADS = 2  # Each needs its share of the memory limit.
_RESULT_ROWS = 100_000


@dataclass(frozen=True)
class Scratch:
    """A connection to the scratch database, which takes and gives Arrow batches."""

    folder: Path
    memory_limit: str | None
    """The project's own for DuckDB, if it sets one."""
    database: "DuckDBPyConnection"

    def rows(self, statement: str, *parameters: object, **named: object) -> list[tuple[Any, ...]]:
        return self.database.execute(statement, named or parameters).fetchall()

    def count(self, query: str) -> int:
        return self.rows(f"SELECT count(*) FROM ({query})")[0][0]

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        with self.database.cursor() as cursor:
            yield from cursor.sql(query).to_arrow_reader(_RESULT_ROWS)

    def create(self, name: str, schema: pa.Schema) -> None:
        with self.incoming(pa.RecordBatch.from_pylist([], schema)):
            self.rows(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")

    def insert(self, name: str, batches: Iterable[pa.RecordBatch], values: Sequence[str] = ("*",)) -> None:
        """`values` are expressions over the batches' columns."""
        for batch in rebatch(filter(len, batches)):
            with self.incoming(batch):
                self.rows(f"INSERT INTO {name} SELECT {', '.join(values)} FROM incoming")

    def spill(self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """A view of rows that are written to a file, which is faster than a table that outgrows memory."""
        path = str(self.folder / f"{name}.parquet")
        with pq.ParquetWriter(
            path, schema, compression="none", use_dictionary=False, write_statistics=False
        ) as file:
            for batch in rebatch(filter(len, batches)):
                file.write_batch(batch)
        self.database.read_parquet(path).create_view(name)

    @contextmanager
    def incoming(self, batch: pa.RecordBatch) -> Iterator[None]:
        self.database.register("incoming", batch)
        yield
        self.database.unregister("incoming")


@contextmanager
def open_scratch(project: Project) -> Iterator[Scratch]:
    import duckdb

    warehouse = project.settings.warehouse
    memory_limit = warehouse.memory_limit if isinstance(warehouse, DuckDBConfig) else None
    settings: dict[str, Any] = {
        "memory_limit": memory_limit or _MEMORY_LIMIT,
        "threads": min(os.cpu_count() or 1, _MOST_THREADS),
        "autoinstall_known_extensions": False,
    }
    with (
        TemporaryDirectory(prefix="lakehouse-") as folder,
        duckdb.connect(config=settings | {"temp_directory": folder}) as database,
    ):
        database.execute("SET GLOBAL TimeZone = 'UTC'")
        # In a notebook without ipywidgets there is no bar, and DuckDB refuses even to turn it off.
        if database.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
            database.execute("SET enable_progress_bar = false")
        yield Scratch(Path(folder), memory_limit, database)
