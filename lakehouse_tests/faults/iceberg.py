"""An Iceberg warehouse in the suite: its steps, and a reader that uses PyIceberg's scan."""

import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import psycopg

from lakehouse_tests.faults.reader import Query, Reader
from lakehouse_tests.faults.steps import COMMITTED
from lakehouse_tests.servers import minio

FOLDER = "iceberg"
_POINTERS = "select table_name, metadata_location from iceberg_tables where table_namespace = 'shop'"


class IcebergReader(Reader):
    """It looks after each commit. The catalog is a SQLite file, or the URL of a Postgres database."""

    def __init__(self, catalog: Path | str, store: minio.MinIO | None) -> None:
        super().__init__()
        self._catalog = catalog
        self._access = store and {
            "s3.endpoint": store.endpoint,
            "s3.region": minio.REGION,
            "s3.access-key-id": minio.ACCESS_KEY,
            "s3.secret-access-key": store.secret_key,
        }

    def _pointers(self) -> list[tuple[str, str]]:
        if isinstance(self._catalog, str):
            with psycopg.connect(self._catalog, autocommit=True) as server:
                is_made = server.execute("select to_regclass('iceberg_tables')").fetchone() != (None,)
                return server.execute(_POINTERS).fetchall() if is_made else []
        if not self._catalog.exists():
            return []
        with closing(sqlite3.connect(self._catalog)) as file:
            is_made = file.execute("select 1 from sqlite_master where name = 'iceberg_tables'").fetchone()
            return file.execute(_POINTERS).fetchall() if is_made else []

    @contextmanager
    def _connected(self) -> Iterator[Query]:
        from pyiceberg.table import StaticTable

        with duckdb.connect(config={"threads": 1}) as connection:
            connection.execute("create schema shop; set timezone = 'UTC'")
            for name, location in self._pointers():
                rows = StaticTable.from_metadata(location, self._access or {}).scan().to_arrow()
                connection.from_arrow(rows).create(f"shop.{name}")
            yield lambda query: connection.execute(query).fetchall()

    def look(self) -> None:
        with suppress(psycopg.OperationalError, OSError):  # A server is down, or `forget` has been quicker.
            super().look()

    @contextmanager
    def polling(self) -> Iterator[None]:
        yield


def announce_commits(folder: Path, announce: Callable[[str, str], None]) -> None:
    """Without a server, the steps are each file that is written or deleted, and both ends of a commit."""
    from pyiceberg.io.pyarrow import PyArrowFileIO

    from lakehouse.destinations.iceberg.catalog import SqlCatalog

    commit, delete = SqlCatalog.commit, PyArrowFileIO.delete

    def on_event(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and str(details[0]).startswith(f"{folder}/lake/{FOLDER}/"):
            announce("warehouse", f"fsync {details[0]}")

    def announced_commit(*arguments: Any) -> None:
        announce("warehouse", "commit")
        commit(*arguments)
        announce("warehouse", COMMITTED)

    def announced_delete(io: PyArrowFileIO, location: str) -> None:
        announce("warehouse", f"delete {location}")
        delete(io, location)

    sys.addaudithook(on_event)
    SqlCatalog.commit, PyArrowFileIO.delete = announced_commit, announced_delete
