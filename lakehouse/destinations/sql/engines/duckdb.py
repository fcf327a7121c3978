"""DuckDB: one file, which one process at a time may open. Rows go in as an Arrow stream."""

import logging
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa
from filelock import FileLock, Timeout

from lakehouse.config.project import Project
from lakehouse.config.warehouse import DuckDBConfig
from lakehouse.core.columns.types import Kind
from lakehouse.destinations.sql.engines.duckdb_memory import MemoryLimit
from lakehouse.destinations.sql.engines.duckdb_stream import ArrowStream
from lakehouse.destinations.sql.engines.engine import (
    DBT_SCHEMA,
    DbtTarget,
    Engine,
    MissingTableError,
    OutsideTransaction,
)
from lakehouse.destinations.sql.relations import Columns, Relation, listed, quote
from lakehouse.errors import DataError, LakehouseError, SetupError, TransientError
from lakehouse.lake.lake import Lake

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

logger = logging.getLogger(__name__)

_OUTSIDER_WAIT_SECONDS = 30.0
_MOST_THREADS = 4  # Each needs its share of the memory limit.
_OUT_OF_MEMORY = re.compile(r"Out of Memory Error|(failed to|could not) (pin|allocate) (block|data)")
_RESULT_ROWS = 10_000
_LARGE_BYTES = 2**20
_LEAVES_CATALOG_ALONE = ("INSERT", "UPDATE", "DELETE", "BEGIN", "COMMIT", "CREATE TEMP", 'DROP TABLE "_')


class DuckDB(Engine):
    """The adapter for DuckDB. It holds a file lock for as long as it is connected."""

    type_names: ClassVar = {Kind.BINARY: "BLOB"}
    what_wiping_leaves = "copies of the DuckDB file, and the disk's own free space"

    def __init__(self, config: DuckDBConfig, project: Project, lake: Lake) -> None:
        super().__init__(lake)
        name = config.path.resolve() if config.path else f"{project.default_name('warehouse')}.duckdb"
        self._path = project.path(name)
        if "?" in str(self._path):  # DuckDB would put its log before it, as if a URL's query followed.
            raise SetupError(f"DuckDB cannot write {self._path}, which has a ? in it. Rename the folder.")
        self._memory = MemoryLimit(config.memory_limit)
        self._file_lock = FileLock(f"{self._path}.lock", thread_local=False)
        self._open: DuckDBPyConnection | None = None
        self._database = ""
        self._known_columns: dict[tuple[str, str], list[Any]] = {}

    @property
    def exists(self) -> bool:
        return self._path.exists()

    @property
    def _connection(self) -> "DuckDBPyConnection":
        if self._open is None:
            self._wait_for_lock()
            try:
                self._open = self._connect()
            except BaseException:
                self._file_lock.release()
                raise
            self._open.execute("SET TimeZone = 'UTC'")
            # In a notebook without ipywidgets there is no bar, and DuckDB refuses even to turn it off.
            if self.rows("SELECT current_setting('enable_progress_bar')")[0][0]:
                self._open.execute("SET enable_progress_bar = false")
            [(self._database,)] = self.rows("SELECT current_database()")
        return self._open

    def _wait_for_lock(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file_lock.acquire(timeout=2)
        except Timeout:
            logger.warning("Waiting for another run or step to finish with %s.", self._path.name)
            self._file_lock.acquire()
        except OSError as error:
            raise SetupError(f"The warehouse {self._path} cannot be opened: {error}") from error

    def _connect(self) -> "DuckDBPyConnection":
        import duckdb

        settings: dict[str, Any] = {
            "memory_limit": str(self._memory),
            "threads": min(os.cpu_count() or 1, _MOST_THREADS),
            "autoinstall_known_extensions": False,
        }
        deadline = time.monotonic() + _OUTSIDER_WAIT_SECONDS
        while True:
            try:
                return duckdb.connect(self._path, config=settings)
            except duckdb.Error as error:
                if "lock on file" not in str(error):
                    raise SetupError(f"The warehouse {self._path} cannot be opened: {error}") from error
                if time.monotonic() > deadline:
                    raise TransientError(
                        f"Another program has the warehouse open. Close it. {error}"
                    ) from error
                time.sleep(0.2)

    def close(self) -> None:
        if self._open is not None:
            connection, self._open = self._open, None
            self._known_columns.clear()
            try:
                with self._errors():
                    connection.close()
            finally:
                self._file_lock.release()

    @contextmanager
    def handed_over(self) -> Iterator[None]:
        self._wait_for_lock()
        try:
            self.close()
            yield
        finally:
            self._file_lock.release()

    def dbt_target(self) -> DbtTarget:
        path = "{{ env_var('LAKEHOUSE_DUCKDB_PATH') }}"  # dbt would read braces in the path as a template.
        target = {"type": "duckdb", "path": path, "schema": DBT_SCHEMA, "settings": {"TimeZone": "UTC"}}
        return target, {"LAKEHOUSE_DUCKDB_PATH": str(self._path)}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            if _OUT_OF_MEMORY.search(str(error)):  # A commit or a checkpoint reports it as another error.
                raise self._out_of_memory(str(error).splitlines()[0]) from error
            kind: type[LakehouseError] = SetupError
            if isinstance(error, duckdb.DataError | duckdb.IntegrityError | duckdb.InvalidInputException):
                kind = DataError
            elif isinstance(error, duckdb.IOException):
                kind = TransientError
            elif isinstance(error, duckdb.CatalogException) and "does not exist" in str(error):
                kind = MissingTableError
            raise kind(f"DuckDB: {error}") from error

    def _out_of_memory(self, cause: str) -> Exception:
        """Gives the transaction up, to be tried again with twice the memory."""
        self.close()
        if not self._memory.double():
            return SetupError(f"DuckDB: {cause}. Set a higher `warehouse.memory_limit`.")
        return OutsideTransaction([])

    def execute(self, statement: str) -> int:
        # Nobody else can change the file while it is open, and listing its columns is slow.
        if ";" in statement.removesuffix("; COMMIT") or not statement.startswith(_LEAVES_CATALOG_ALONE):
            self._known_columns.clear()
        counted = self.rows(statement)
        return counted[0][0] if counted and isinstance(counted[0][0], int) else 0

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with self._errors():
            return self._connection.execute(query).fetchall()

    def first_row(self, statement: str, values: Sequence[Any]) -> tuple[Any, ...] | None:
        self._known_columns.clear()
        with self.ample_memory(), self._errors():
            return self._connection.execute(statement, list(values)).fetchone()

    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        self._known_columns.clear()
        with self.ample_memory(), self._errors():
            result = self._connection.sql(query)
            if result is None:
                yield pa.record_batch({})
                return
            reader = _exact_in_arrow(result).to_arrow_reader(_RESULT_ROWS)
            try:
                yield next(reader, pa.RecordBatch.from_pylist([], reader.schema))
                yield from reader
            except (OSError, pa.ArrowException) as error:
                raise DataError(f"DuckDB: {error}") from error

    @contextmanager
    def ample_memory(self) -> Iterator[None]:
        """A query cannot start again with more once it has shown rows."""
        try:
            with self._memory.ample():
                self._apply_memory_limit()
                yield
        finally:
            if self._open is not None:
                with suppress(LakehouseError, OutsideTransaction):
                    self._apply_memory_limit()

    def _apply_memory_limit(self) -> None:
        self.execute(f"SET memory_limit = '{self._memory}'")

    @contextmanager
    def transaction(self, lock: str) -> Iterator[None]:
        """The log would take three more copies of long rows. DuckDB itself skips it only for many rows."""
        has_long_rows = False
        try:
            with super().transaction(lock):
                yield
                if has_long_rows := self._memory.grow_for_long_rows():
                    self._apply_memory_limit()
                    self.execute(
                        "SET checkpoint_threshold = '1KB'; SET auto_checkpoint_skip_wal_threshold = 1"
                    )
        finally:
            if has_long_rows and self._open is not None:
                with suppress(LakehouseError):
                    self.execute("RESET checkpoint_threshold; RESET auto_checkpoint_skip_wal_threshold")

    def begin(self, lock: str) -> None:
        self._memory.begin()
        self.execute("BEGIN")

    def relation(self, schema: str, name: str) -> Relation:
        # A schema that is named like the file would be ambiguous by itself.
        self._connection  # noqa: B018
        return Relation((self._database, schema), name)

    def _catalog(self, tables: Sequence[tuple[str, str]]) -> Iterable[tuple[str, str, str, str]]:
        if not self._known_columns:
            found = self.rows(
                "SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns() "
                "WHERE database_name = current_database() ORDER BY column_index"
            )
            for row in found:
                self._known_columns.setdefault(row[:2], []).append(row)
        return [row for table in tables for row in self._known_columns.get(table, ())]

    def retype(self, relation: Relation, columns: Columns, *, keep_values: bool) -> None:
        """DuckDB alters no table that has an index, as a migration may have made."""
        schema = relation.namespace[-1] if relation.namespace else ""
        indexes = self.rows(
            "SELECT index_name, sql, is_unique FROM duckdb_indexes() "
            "WHERE database_name = current_database() "
            f"AND schema_name = {self.literal(schema)} AND table_name = {self.literal(relation.name)}"
        )
        refusal = SetupError(
            f"{schema}.{relation.name}: DuckDB cannot change the type of {', '.join(columns)} "
            f"under the index {' or '.join(name for name, *_ in indexes)}. Drop it in a new migration."
        )
        # A unique index that is made in a rebuild would still hold the rows that were just deleted.
        if not keep_values and any(is_unique for *_, is_unique in indexes):
            raise refusal
        for name, *_ in indexes:
            self.execute(f"DROP INDEX {self.relation(schema, name)}")
        try:
            super().retype(relation, columns, keep_values=keep_values)
        except SetupError as error:
            if "an index depends on it" in str(error):
                raise refusal from error
            raise
        for _, definition, _ in indexes:
            self.execute(definition)

    def copy(self, relation: Relation, batches: Iterable[pa.RecordBatch]) -> int:
        batches = self._memory.measured(relation, batches)
        if (first := next(batches, None)) is None:
            return 0
        stream = ArrowStream(first, batches)
        try:
            with self._errors():
                self._connection.register("_incoming", stream)
            names = first.schema.names
            with self._sharing_cores() if first.get_total_buffer_size() > _LARGE_BYTES else nullcontext():
                rows = self.insert(relation, f"SELECT {listed(names)} FROM _incoming", names)
        except LakehouseError:
            if stream.error:
                raise stream.error from None
            raise
        self._connection.unregister("_incoming")
        if not relation.namespace and self._memory.grow_for_long_rows():  # Queries are about to read them.
            self._apply_memory_limit()
        return rows

    @contextmanager
    def _sharing_cores(self) -> Iterator[None]:
        """Leaves half to whatever makes the batches. A lone thread also spares DuckDB a copy of each."""
        [(usual,)] = self.rows("SELECT current_setting('threads')")
        self.rows(f"SET threads = {min(usual, (os.cpu_count() or 1) // 2 or 1)}")
        try:
            yield
        finally:
            if self._open is not None:
                with suppress(LakehouseError):  # A failed transaction takes no statement.
                    self.rows(f"SET threads = {usual}")

    def maintain(self, relations: Sequence[Relation]) -> None:
        for relation in relations:
            self.execute(f"ANALYZE {relation}")
        self.execute("CHECKPOINT")

    def wipe(self, relations: Sequence[Relation]) -> None:
        """Deleted rows linger in free blocks of the file, so a copy of what is alive takes its place."""
        path = self._path.resolve()
        fresh = Path(f"{path}.fresh")
        with self.handed_over():
            for leftover in (fresh, Path(f"{fresh}.wal")):
                leftover.unlink(missing_ok=True)
            self.execute("CHECKPOINT")  # Nothing may be left in the old file's log.
            self.execute(f"ATTACH {self.literal(str(fresh))} AS _fresh")
            self.execute(f"COPY FROM DATABASE {quote(self._database)} TO _fresh")
            self.execute("CHECKPOINT _fresh; DETACH _fresh")
            self.close()
            shutil.copymode(path, fresh)
            fresh.replace(path)

    def drop_abandoned(self) -> int:
        """A killed process leaves what it spilled to disk. Whoever has the lock knows that it is unused."""
        spilled = Path(f"{self._path}.tmp")
        if not spilled.is_dir():
            return 0
        with self.handed_over():
            files = sum(1 for _ in spilled.glob("*"))
            shutil.rmtree(spilled, ignore_errors=True)
        return files


def _exact_in_arrow(result: "DuckDBPyRelation") -> "DuckDBPyRelation":
    """Arrow would get a time without its offset, and bits and huge numbers as DuckDB's inner bytes."""
    is_lossy = [kind.id in ("time with time zone", "bit", "bignum", "uhugeint") for kind in result.types]
    if not any(is_lossy):
        return result
    columns = (
        f"#{number}{'::VARCHAR' * as_text} AS {quote(name)}"
        for number, (name, as_text) in enumerate(zip(result.columns, is_lossy, strict=True), 1)
    )
    return result.project(", ".join(columns))
