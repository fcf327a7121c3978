"""The `Warehouse` for Iceberg: users' SQL, dbt, and the upkeep of files and snapshots."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from lakehouse.config.dbt_files import dbt_files
from lakehouse.config.project import Project, Source, Table
from lakehouse.config.warehouse import IcebergConfig
from lakehouse.core.columns.names import SEPARATOR
from lakehouse.destinations.iceberg import upkeep
from lakehouse.destinations.iceberg.catalog import Name
from lakehouse.destinations.iceberg.checkout import Checkout, stored_objects
from lakehouse.destinations.iceberg.commits import JOURNAL
from lakehouse.destinations.iceberg.engine import DATABASE, Iceberg
from lakehouse.destinations.iceberg.snapshots import expired
from lakehouse.destinations.iceberg.storage import ACCESS_VARIABLE
from lakehouse.destinations.sql.engines.engine import DbtTarget
from lakehouse.destinations.sql.records import Loads
from lakehouse.destinations.sql.relations import OWN_SCHEMA
from lakehouse.destinations.sql.target_tables import TargetTables
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import PermanentError, SetupError, UsageError
from lakehouse.lake.lake import Lake

Result = TypeVar("Result")

_USERS_LOCK = "_sql"


class IcebergWarehouse(Warehouse):
    """Loads as any SQL warehouse does, through the `Iceberg` engine."""

    keeps_models_at_once = False
    _engine: Iceberg

    def __init__(self, config: IcebergConfig, project: Project, lake: Lake) -> None:
        super().__init__(project, Iceberg(config, project, lake))
        self._config, self._project = config, project

    def check(self) -> None:
        self._engine.catalog.namespaces()

    def recorded(self, tables: Sequence[Table[Any]], since: date | None = None) -> dict[Table[Any], Loads]:
        self._finish_pending()
        return super().recorded(tables, since)

    def _finish_pending(self) -> None:
        """A killed rebuild leaves no day to load, so finishing its commit cannot wait for the next load."""
        with suppress(SetupError):  # Keys that may only read see the tables as other engines do.
            self._engine.committer.finish_pending()

    # Users' SQL

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        engine = self._engine
        self.check()  # A fault in connecting is not the query's.
        try:
            if engine.only_reads(sql):
                self._open_for_reading(sql)
                yield from engine.stream(sql)
            else:
                yield from self._change(sql, lambda: list(engine.stream(sql)))
        except PermanentError as error:
            raise UsageError(str(error)) from None

    def run_statements(self, statements: Sequence[tuple[str, Sequence[Any]]]) -> tuple[Any, ...] | None:
        sql, run = "\n;".join(text for text, _ in statements), partial(super().run_statements, statements)
        if not self._engine.only_reads(sql):
            return self._change(sql, run)
        self._open_for_reading(sql)
        return run()

    def _read_whole(self, sql: str) -> list[tuple[Any, ...]]:
        self._open_for_reading(sql)
        return self._engine.run(sql)

    def _open_for_reading(self, sql: str) -> None:
        self._finish_pending()
        self._engine.reset()
        Checkout(self._engine, sql, writes=False)

    def _change(self, sql: str, run: Callable[[], Result]) -> Result:
        def attempt() -> Result:
            self.close()  # A former attempt may have left temporary tables.
            with self._engine.transaction(_USERS_LOCK), self._engine.ample_memory():
                checkout, result = Checkout(self._engine, sql), run()
                checkout.check_in()
            return result

        return self._retry(attempt)

    def dbt_target(self) -> DbtTarget:
        target, variables = self._engine.dbt_target()
        target["plugins"] = [{"module": "lakehouse.destinations.iceberg.dbt_plugin"}]
        return target, dict.fromkeys(variables, str(self._engine.folder / f"{DATABASE}.duckdb"))

    @contextmanager
    def handed_over(self) -> Iterator[None]:
        """dbt gets a DuckDB file with views of the sources and copies of its own tables."""
        engine, models = self._engine, dbt_files(self._project.dbt_folder, "model-paths")
        file = engine.folder / f"{DATABASE}.duckdb"
        # Its sources may be other programs' tables in the same catalog.
        declared = [path.read_text(errors="replace") for path in models if path.match("*.y*ml")]
        with engine.handed_over(), engine.transaction(_USERS_LOCK), engine.ample_memory():
            engine.clear(file)
            checkout = Checkout(engine, " ".join(declared), for_dbt=True)
            engine.clear()
            os.environ[ACCESS_VARIABLE] = json.dumps(engine.paths.accesses)
            try:
                yield
            finally:
                del os.environ[ACCESS_VARIABLE]
            engine.clear(file)
            checkout.check_in()

    # Upkeep

    def maintain(self, sources: Iterable[Source[Any]]) -> None:
        """Joins small files, expires snapshots, and deletes the files that only those had."""
        self._tidy(self._tables([source.name for source in sources]), compact=True)

    def drop_abandoned(self) -> int:
        return self._engine.drop_abandoned() + self._tidy(self._tables(self._project.sources))

    def wipe_deleted_rows(self, tables: Sequence[Table[Any]]) -> None:
        """Leaves one snapshot of these tables, and of all that SQL has made, perhaps from them."""
        engine, source = self._engine, tables[0].source.name
        engine.drop_abandoned()
        families = tuple(table.name + SEPARATOR for table in tables)
        helpers = {x.key for table in tables for x in TargetTables(engine, table, None).helpers.values()}
        wiped = {
            name: source if name in helpers else lock
            for name, lock in self._tables([source]).items()
            if lock == _USERS_LOCK
            or name in (*helpers, (OWN_SCHEMA, "numeric_keys"))
            or (name[0] == source and (name[1] + SEPARATOR).startswith(families))
        }
        self._tidy(wiped, wipe=True)

    def _tables(self, sources: Iterable[str]) -> dict[Name, str]:
        """The tables that lakehouse writes, each with the lock that its writers take."""
        catalog = self._engine.catalog
        namespaces = {OWN_SCHEMA, *sources}.intersection(catalog.namespaces())
        found = {
            name: name[0]
            for namespace in sorted(namespaces)
            for name in catalog.tables(namespace)
            if namespace == OWN_SCHEMA
            or name[1].split(SEPARATOR)[0] in self._project.sources[namespace].tables
        }
        found.pop(JOURNAL, None)  # Commits tidy it.
        return found | {name: _USERS_LOCK for name, sql in stored_objects(self._engine).items() if not sql}

    def _tidy(self, tables: dict[Name, str], *, compact: bool = False, wipe: bool = False) -> int:
        """Returns the number of files deleted."""
        engine = self._engine

        def tidy(name: Name) -> int:
            with engine.transaction(tables[name]):
                for draft in engine.drafts([name]).values():
                    table, draft.keeps_rows = draft.table, True
                    if compact:
                        draft.compact(2)
                    if (
                        wipe
                        or draft.is_changed
                        or expired(table.metadata, self._config.keep_snapshots, int(time.time() * 1000))
                        or upkeep.orphans(table, upkeep.old_files(table))
                    ):
                        return engine.commit([draft], [draft], wipe=wipe)
            return 0

        return sum(self._retry(partial(tidy, name)) for name in tables)
