"""Reads the warehouse without the product."""

import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import psycopg

from lakehouse_tests.faults.shop import NOTE_COLUMNS, Notes

Query = Callable[[str], list[tuple[Any, ...]]]
Tables = dict[str, list[str]]

_PAUSE_SECONDS = 0.03
_ROW_IDS = ("_row_id", "_parent_id")
_COLUMNS = (
    "select table_name, column_name, data_type from information_schema.columns where table_schema = 'shop' "
    "and column_name not in ('_load_id', '_loaded_at') order by 1, 2"
)


class Reader(ABC):
    def __init__(self) -> None:
        self.seen: set[Notes] = set()
        self.looks = 0
        self.is_log = False
        """Times of commit differ by round, and a recovered MongoDB gives its documents in another order."""

    @abstractmethod
    def _connected(self) -> AbstractContextManager[Query]: ...

    @abstractmethod
    def polling(self) -> AbstractContextManager[None]:
        """Keeps looking for as long as the block lasts."""

    def nudge(self) -> None:  # noqa: B027
        """The warehouse has been spoken to."""

    def look(self) -> None:
        """Notes what one statement sees in all the tables."""
        with self._connected() as query:
            if (notes := _notes(query)) is not None:
                self.seen.add(notes)
                self.looks += 1

    def tables(self) -> Tables:
        """Every table's columns and rows, apart from the two that say which run loaded them."""
        with self._connected() as query:
            columns, found = query(_COLUMNS), {}
            for table in {each[0] for each in columns}:
                own = [each[1:] for each in columns if each[0] == table]
                listed = ", ".join(
                    f'"{name}" is null'
                    if self.is_log and ("timestamp" in kind.lower() or name in _ROW_IDS)
                    else f'cast("{name}" as text)'
                    for name, kind in own
                )
                found[table] = [repr(own), *sorted(map(repr, query(f'select {listed} from shop."{table}"')))]
                if self.is_log and "__" not in table:  # A change that is stored twice still shows here.
                    found[table].append(repr(query(f'select max(_row_id) from shop."{table}"')))
            return found


def _notes(query: Query) -> Notes | None:
    def tables() -> set[str]:
        listed = query("select table_name from information_schema.tables where table_schema = 'shop'")
        return {name for (name,) in listed if name in NOTE_COLUMNS}

    present = tables()
    rows = (
        query(" union all ".join(f"select {NOTE_COLUMNS[name]} from shop.{name}" for name in present))
        if present
        else []
    )
    # A table that was made in between would seem to be missing.
    is_whole = len(present) == len(NOTE_COLUMNS) or tables() == present
    return tuple(sorted(note for (note,) in rows)) if is_whole else None


class PostgresReader(Reader):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._connection: psycopg.Connection[Any] | None = None
        self._turn = threading.Lock()
        self._nudged = threading.Event()

    @contextmanager
    def _connected(self) -> Iterator[Query]:
        with self._turn:
            if self._connection is None or self._connection.closed:
                self._connection = psycopg.connect(self._url, autocommit=True, prepare_threshold=None)
                # The command may be held up while it has a table locked.
                self._connection.execute("set lock_timeout = '200ms'")
            connection = self._connection
            yield lambda query: connection.execute(query).fetchall()

    def nudge(self) -> None:
        self._nudged.set()

    def look(self) -> None:
        with suppress(psycopg.OperationalError):  # The server is down, or a table is locked.
            super().look()

    def tables(self) -> Tables:
        self.close()
        try:
            return super().tables()
        finally:
            self.close()

    def close(self) -> None:
        with self._turn:
            if self._connection:
                self._connection.close()

    @contextmanager
    def polling(self) -> Iterator[None]:
        done = threading.Event()

        def poll() -> None:
            while not done.wait(_PAUSE_SECONDS):
                if self._nudged.is_set():
                    self._nudged.clear()
                    self.look()

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.close()


class DuckDBReader(Reader):
    """No second process can open the file during a load, so it reads a copy, taken between two steps."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    @contextmanager
    def _connected(self) -> Iterator[Query]:
        with tempfile.TemporaryDirectory() as folder:
            for name in (self._path.name, f"{self._path.name}.wal"):
                with suppress(FileNotFoundError):
                    shutil.copy(self._path.with_name(name), folder)
            with duckdb.connect(Path(folder, self._path.name), config={"threads": 1}) as connection:
                connection.execute("pragma disable_checkpoint_on_shutdown; set timezone = 'UTC'")
                yield lambda query: connection.execute(query).fetchall()

    @contextmanager
    def polling(self) -> Iterator[None]:
        yield
