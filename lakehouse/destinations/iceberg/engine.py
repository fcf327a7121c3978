"""The `Engine` for Iceberg: a DuckDB in memory, in which each table is a view of its Parquet files."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from filelock import FileLock, Timeout
from pyiceberg.types import NestedField

from lakehouse.config.project import Project
from lakehouse.config.table import LoadMode
from lakehouse.config.warehouse import DuckDBConfig, IcebergConfig
from lakehouse.core.columns.names import DS, SEPARATOR
from lakehouse.core.streams import prefetch
from lakehouse.destinations.iceberg import upkeep
from lakehouse.destinations.iceberg.catalog import Catalog, Name, open_catalog
from lakehouse.destinations.iceberg.columns import iceberg_field, sql_type
from lakehouse.destinations.iceberg.commits import JOURNAL, LOADS, Committer, LostRace
from lakehouse.destinations.iceberg.draft import THREADS, Draft
from lakehouse.destinations.iceberg.row_edits import RowEdit
from lakehouse.destinations.iceberg.storage import DuckDBFiles, delete_files, mark_of, missing_file
from lakehouse.destinations.sql.engines.duckdb import DuckDB
from lakehouse.destinations.sql.engines.engine import Placement
from lakehouse.destinations.sql.relations import OWN_SCHEMA, Columns, Relation, SqlType, listed, quote
from lakehouse.errors import ConflictError, LakehouseError, TransientError
from lakehouse.lake.lake import Lake

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


DATABASE = "_iceberg"

_BATCH_ROWS = 2**15
# A load joins small files by itself only at these counts: in the bookkeeping, and in other tables.
_MOST_SMALL_RECORDS, _MOST_SMALL_FILES = 8, 100
_QUALIFIED = re.compile(rf'"{DATABASE}"\."([^"]+)"\."([^"]+)"')
_FILE_IS_GONE = re.compile(r"No files found|FileNotFoundError|No such file")


class Iceberg(DuckDB):
    """Runs the load modes' SQL. What it would do to a table's rows is done to the table's files."""

    what_wiping_leaves = "a bucket's old versions of files, and the disk's own free space"

    def __init__(self, config: IcebergConfig, project: Project, lake: Lake) -> None:
        super().__init__(DuckDBConfig(memory_limit=config.memory_limit), project, lake)
        self.project = project
        self._config = config
        self._state = project.state_folder / project.default_name("iceberg")
        self.folder = self._state / f"session-{secrets.token_hex(8)}"
        """For what DuckDB spills. It is locked for as long as it is used."""
        self._path = self.folder / "spill"
        self._file_lock = FileLock(self.folder / "lock", thread_local=False)
        self.paths = DuckDBFiles()
        self._drafts: dict[Name, Draft] = {}
        self._absent: set[Name] = set()
        """Tables that the transaction has found missing, or has dropped."""
        self.dropped: dict[Name, Draft] = {}
        self.dropped_namespaces: set[str] = set()
        """Those that leave the catalog after the commit."""
        self._views: dict[Name, str] = {}
        self._lock: str | None = None
        """That of the open transaction."""

    @cached_property
    def catalog(self) -> Catalog:
        return open_catalog(self._config, self.project, self.lake)

    @property
    def committer(self) -> Committer:
        return Committer(self.catalog, self._config.keep_snapshots)

    @property
    def exists(self) -> bool:
        return self.catalog.exists

    # The connection

    def _connect(self) -> "DuckDBPyConnection":
        import duckdb

        settings: dict[str, Any] = {"memory_limit": str(self._memory), "threads": THREADS}
        settings |= {"temp_directory": str(self._path), "autoinstall_known_extensions": False}
        connection = duckdb.connect(config=settings)
        connection.register_filesystem(self.paths)
        connection.execute(f"ATTACH ':memory:' AS {DATABASE}; USE {DATABASE}")
        return connection

    def close(self) -> None:
        self._views.clear()
        super().close()
        if not self._file_lock.is_locked:
            shutil.rmtree(self.folder, ignore_errors=True)
        if "catalog" in vars(self):
            self.catalog.close()

    def clear(self, file: Path | str = ":memory:") -> None:
        """Gives DuckDB another database, with none of the former's views and tables."""
        self._views.clear()
        self.run(
            f"USE memory; DETACH {DATABASE}; ATTACH {self.literal(str(file))} AS {DATABASE}; USE {DATABASE}"
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """A read that fails is the storage's fault, in whatever class DuckDB reports it."""
        try:
            with super()._errors():
                yield
        except LakehouseError as error:
            if _FILE_IS_GONE.search(str(error)) and self._lock:
                raise missing_file(str(error).splitlines()[0]) from error
            if "OSError" in str(error):
                raise TransientError(f"Iceberg's storage: {str(error).splitlines()[0]}") from error
            raise

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        """Runs it on DuckDB's database as that is."""
        return super().rows(statement)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.run(self._bound(query))

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        import duckdb

        with self._errors():
            reader = self._connection.sql(query).to_arrow_reader(_BATCH_ROWS)
            try:
                yield from reader
            except (OSError, pa.ArrowException) as error:
                raise (duckdb.IOException if "IO Error" in str(error) else duckdb.DataError)(
                    str(error)
                ) from error

    def describe_query(self, query: str) -> dict[str, Any]:
        """DuckDB's type of each column."""
        with self._errors():
            result = self._connection.sql(query)
            return dict(zip(result.columns, result.types, strict=True))

    def only_reads(self, sql: str) -> bool:
        with self._errors():
            return all(
                each.type.name in ("SELECT", "SET") for each in self._connection.extract_statements(sql)
            )

    def _bound(self, query: str) -> str:
        """Brings the views that the query names up to date."""
        for name, draft in self.drafts(set(_QUALIFIED.findall(query)), anew=False).items():
            if self._views.get(name) != (scan := draft.scan(self.paths)):
                self.run(f"CREATE SCHEMA IF NOT EXISTS {DATABASE}.{quote(name[0])}")
                self.run(f"CREATE OR REPLACE VIEW {qualified(name)} AS {scan}")
                self._views[name] = scan
        return query

    def execute(self, statement: str) -> int:
        if not (edit := RowEdit.parse(statement)):
            return super().execute(statement)
        draft = self.draft(edit.table)
        if edit.drops:  # No catalog drops a table within a commit, so it is emptied, and a helper stays.
            self._absent.add(edit.table)
            self.dropped |= {edit.table: draft} if edit.table[0] != OWN_SCHEMA else {}
        return edit.apply(self, draft)

    def run_script(self, script: str) -> None:
        from lakehouse.destinations.iceberg.checkout import Checkout

        checkout = Checkout(self, script)
        self.run(script)
        checkout.check_in()

    # Transactions

    @contextmanager
    def transaction(self, lock: str) -> Iterator[None]:
        """The lock only spares the runs of one machine from racing. The catalog decides between machines."""
        self._state.mkdir(parents=True, exist_ok=True)
        with FileLock(self._state / f"{lock}.lock", thread_local=False):
            self.reset()
            self.committer.finish_pending()
            self._memory.begin()
            self._lock, self.dropped, self.dropped_namespaces = lock, {}, set()
            try:
                try:
                    self.drafts([LOADS])  # Seen first, so that any load that commits from now on shows in it.
                    yield
                    changed = [each for each in self._drafts.values() if each.is_changed]
                    for draft in changed:
                        is_own = draft.name[0] == OWN_SCHEMA
                        draft.compact(_MOST_SMALL_RECORDS if is_own else _MOST_SMALL_FILES, self._source)
                except BaseException:
                    self._delete_unused(set())
                    raise
                self._delete_unused({file.file_path for each in changed for file in each.files})
                self.commit(changed, [each for each in changed if upkeep.is_due(each.table)])
                self._drop_tables()
            finally:
                if self._open is not None:
                    with suppress(LakehouseError):
                        self.run(
                            "".join(f"DROP TABLE IF EXISTS {each};" for each in self._temporary.values())
                            + "SELECT 1"
                        )
                self._lock = None
                self._temporary.clear()
                self.reset()

    def reset(self) -> None:
        """Forgets what it has seen of the tables."""
        self._drafts.clear()
        self._absent.clear()
        self.paths.accesses.clear()
        if self._open is not None:
            with suppress(LakehouseError):
                self.clear()

    @property
    def _source(self) -> bytes:
        return (self._lock or "").encode()

    def commit(self, changed: Sequence[Draft], tidied: Sequence[Draft], *, wipe: bool = False) -> int:
        """Then deletes the orphan files of those that are `tidied`, and counts them."""
        if not changed:
            return 0
        old = {
            each.name: list((upkeep.all_files if wipe else upkeep.old_files)(each.table)) for each in tidied
        }
        try:
            self.committer.commit(changed, self._source, wipe=wipe)
        except LostRace:  # After any other error the commit may have happened, so the files stay.
            self._delete_unused(set())
            raise
        for draft in changed:
            self._drafts.pop(draft.name, None)
        if tidied and not self.catalog.is_atomic:
            old |= {name: upkeep.old_files(each) for name, each in self.catalog.load([JOURNAL]).items()}
        return sum(upkeep.delete_orphans(table, old[name]) for name, table in self.catalog.load(old).items())

    def _delete_unused(self, used: set[str]) -> None:
        """Of the files that the transaction has written. Any that stay are orphans, and go later."""
        for draft in self._drafts.values():
            with suppress(OSError):
                delete_files(draft.table.io, [each for each in draft.written if each not in used])

    def _drop_tables(self) -> None:
        for name, draft in self.dropped.items():
            files = [each for each in upkeep.all_files(draft.table) if mark_of(draft.table.metadata) in each]
            self.catalog.drop(name)
            with suppress(OSError):
                delete_files(draft.table.io, files)
        for namespace in self.dropped_namespaces:
            self.catalog.drop_namespace(namespace)

    # Tables

    def drafts(self, names: Iterable[Name], *, anew: bool = True) -> dict[Name, Draft]:
        """Those that exist. A transaction keeps seeing a table as it first found it."""
        names = list(names)
        if anew and self._lock is None:
            self._absent.clear()
            self._drafts = {name: each for name, each in self._drafts.items() if name not in names}
        if unknown := [name for name in names if name not in self._drafts and name not in self._absent]:
            found = self.catalog.load(unknown) if self._lock else self.catalog.load_together(unknown)
            self._drafts |= {name: Draft(name, table) for name, table in found.items()}
            self._absent.update(name for name in unknown if name not in found)
        return {name: self._drafts[name] for name in names if name not in self._absent}

    def draft(self, name: Name) -> Draft:
        if not (found := self.drafts([name])):
            raise ConflictError(f"{'.'.join(name)} was dropped during the load.")
        return found[name]

    def relation(self, schema: str, name: str) -> Relation:
        return Relation((DATABASE, schema), name)

    def _catalog(self, tables: Sequence[tuple[str, str]]) -> Iterable[tuple[str, str, str, str]]:
        drafts = self.drafts(tables).items()
        return [
            (*name, field.name, sql_type(field)) for name, draft in drafts for field in draft.schema.fields
        ]

    def _fields(self, relation: Relation, columns: Columns) -> dict[str, NestedField]:
        return {
            name: iceberg_field(relation.name, name, self._connection.sqltype(self.type_sql(kind)))
            for name, kind in columns.items()
        }

    def create(self, relation: Relation, columns: Columns, placement: Placement) -> None:
        if not relation.namespace:
            super().create(relation, columns, placement)
            return
        self.define_table(relation.key, self._fields(relation, columns))
        relation.columns = dict(columns)

    def define_table(self, name: Name, fields: dict[str, NestedField]) -> Draft:
        """A table with these columns and no rows, whether or not the catalog has one of that name."""
        self.drafts([name])
        self._absent.discard(name)
        self.dropped.pop(name, None)
        if draft := self._drafts.get(name):
            draft.files = []
            draft.reshape(fields)
            return draft
        source = self.project.sources.get(name[0])
        table = source.tables.get(name[1].split(SEPARATOR)[0]) if source else None
        # A merge would scatter its few rows over every partition, and those tables' readers ask by key.
        by_month = bool(table and table.load in (LoadMode.APPEND, LoadMode.SNAPSHOT) and DS in fields)
        self._drafts[name] = Draft.create(self.catalog, name, fields.values(), by_month=by_month)
        return self._drafts[name]

    def add_column(self, relation: Relation, name: str, sql_type: SqlType) -> None:
        if relation.namespace:
            self.retype(relation, {name: sql_type}, keep_values=True)
        else:
            super().add_column(relation, name, sql_type)

    def drop_column(self, relation: Relation, name: str) -> None:
        draft = self.draft(relation.key)
        draft.reshape({each: field for each, field in draft.columns.items() if each != name})

    def retype(self, relation: Relation, columns: Columns, *, keep_values: bool) -> None:
        if not relation.namespace:
            super().retype(relation, columns, keep_values=keep_values)
            return
        draft = self.draft(relation.key)
        former, present = draft.scan(self.paths), list(draft.columns)
        if not draft.reshape(draft.columns | self._fields(relation, columns)) and keep_values and draft.files:
            draft.replace_files(self._cast(draft, former, present))
        relation.columns.update(columns)

    # Rows

    def copy(self, relation: Relation, batches: Iterable[pa.RecordBatch]) -> int:
        if not relation.namespace:
            return super().copy(relation, batches)
        return self.draft(relation.key).insert(prefetch(batches))

    def insert(self, relation: Relation, query: str, names: Iterable[str] | None = None) -> int:
        if not relation.namespace:
            return super().insert(relation, query, names)
        return self.insert_result(
            self.draft(relation.key), self._bound(query), list(names or relation.columns)
        )

    def insert_result(self, draft: Draft, query: str, names: Sequence[str]) -> int:
        return draft.insert(self._cast(draft, query, names))

    def _cast(self, draft: Draft, query: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        columns = draft.columns
        values = ", ".join(f"CAST({quote(x)} AS {sql_type(columns[x])}) AS {quote(x)}" for x in names)
        return self.batches(f"SELECT {values} FROM ({query}) AS given({listed(names)})")

    def drop_abandoned(self) -> int:
        """Removes what killed processes spilled to disk."""
        abandoned = 0
        for folder in self._state.glob("session-*"):
            with suppress(Timeout, OSError):
                if (folder / "lock").exists():  # Or else its process is about to lock it.
                    with FileLock(folder / "lock", timeout=0):
                        abandoned += sum(len(files) for _, _, files in os.walk(folder)) - 1
                        shutil.rmtree(folder)
        return abandoned


def qualified(name: Name) -> str:
    return ".".join(map(quote, (DATABASE, *name)))
