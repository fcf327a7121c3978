"""Loads a large day's rows while the rest of the day is still being extracted.

The transaction commits only once these very rows are published. If anything else happens it rolls back,
and the day is loaded from the lake as usual, which also meets and reports any fault.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import chain, groupby
from queue import Empty, Full, Queue
from threading import Event
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.destinations.sql.early_rows import EarlyRows, EarlyStage
from lakehouse.destinations.sql.table_load import TableLoad
from lakehouse.destinations.sql.warehouse import LoadResult, Warehouse
from lakehouse.lake.manifest import CleanManifest

logger = logging.getLogger(__name__)

LARGE_DAY_BYTES = 12 * 2**20
# Others wait while the transaction is open, so a source that pauses or trickles loses its head start.
_LONGEST_PAUSE_SECONDS = 10.0
_SLOWEST_BYTES_A_SECOND = 2 * 2**20
_LOCK_SECONDS = 2.0
_POLL_SECONDS = 0.05
_WAITING_BYTES = 12 * 2**20


class _GivenUp(Exception):
    pass


@dataclass(frozen=True)
class _Part:
    table: Table[Any]
    provisional: CleanManifest
    flat_name: str
    batch: pa.RecordBatch
    size: int


class EarlyLoad:
    """A `CleanListener` that feeds batches to a load on a second thread.

    Once it has begun, it has the warehouse to itself until `finish` or `close`.
    """

    def __init__(self, warehouse: Warehouse, tables: Sequence[Table[Any]], day: date, load_id: str) -> None:
        self._day = day
        self._warehouse = warehouse
        self._tables = tables if warehouse.takes_batches else ()
        self._load_id = load_id
        self._held: list[_Part] = []
        self._started: set[Table[Any]] = set()
        self._parts: Queue[_Part | None] = Queue(4)
        self._versions: dict[Table[Any], str] = {}
        self._has_lock, self._is_given_up = Event(), Event()
        self._loading: Future[list[LoadResult]] | None = None

    @property
    def has_begun(self) -> bool:
        return self._loading is not None

    def start(self, table: Table[Any]) -> None:
        """Rows that the warehouse has got cannot be taken back."""
        if self._loading and table in self._started:
            self._is_given_up.set()
        self._started.add(table)
        self._held = [part for part in self._held if part.table is not table]

    def take(
        self, table: Table[Any], provisional: CleanManifest, batches: Mapping[str, pa.RecordBatch]
    ) -> None:
        if table not in self._tables or self._is_given_up.is_set():
            return
        self._held += [
            _Part(table, provisional, name, batch, batch.get_total_buffer_size())
            for name, batch in batches.items()
        ]
        if self._loading is None and sum(part.size for part in self._held) >= LARGE_DAY_BYTES:
            thread = ThreadPoolExecutor(1, thread_name_prefix="early-load")
            self._loading = thread.submit(self._load)
            thread.shutdown(wait=False)
        while self._loading and self._held:
            self._send(self._held.pop(0))

    def confirm(self, table: Table[Any], manifest: CleanManifest) -> None:
        self._versions[table] = manifest.version

    def finish(self) -> list[LoadResult] | None:
        """Loads the day's other tables too, and commits. None if the day has yet to be loaded."""
        assert self._loading is not None
        self._send(None)
        if error := self._loading.exception():
            logger.debug("%s will be loaded from the lake: %r", self._day, error)
            return None
        return self._loading.result()

    def close(self) -> None:
        self._is_given_up.set()
        if self._loading:
            self._loading.exception()

    def _send(self, part: _Part | None) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while not self._is_given_up.is_set():
            with suppress(Full):
                self._parts.put(part, timeout=_POLL_SECONDS)
                return
            if time.monotonic() > deadline and not self._has_lock.is_set():
                self._is_given_up.set()

    def _load(self) -> list[LoadResult]:
        try:
            return self._warehouse.load(self._tables, self._day, self._load_id, self._fill)
        except BaseException:
            self._is_given_up.set()
            self._warehouse.close()
            raise

    def _fill(self, loads: Sequence[TableLoad], revised: set[str]) -> None:
        if self._has_lock.is_set():
            raise _GivenUp("the transaction was begun again")
        self._has_lock.set()
        targets: dict[Table[Any], EarlyRows | EarlyStage | None] = {}
        for (table, provisional, name), parts in groupby(
            _in_runs(self._received()), lambda part: (part.table, part.provisional, part.flat_name)
        ):
            if table not in targets:
                [load] = (each for each in loads if each.table is table)
                targets[table] = load.begin_early(provisional, table.name in revised)
            if target := targets[table]:
                target.add(provisional, name, (part.batch for part in parts))
            elif not any(targets.values()):
                raise _GivenUp(f"{table} has to be loaded from the lake")
        for table, target in targets.items():
            if target:
                target.version = self._versions.get(table, "")

    def _received(self) -> Iterator[_Part]:
        patience = _LONGEST_PAUSE_SECONDS
        while patience > 0 and not self._is_given_up.is_set():
            try:
                asked_at = time.monotonic()
                part = self._parts.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            finally:
                patience -= time.monotonic() - asked_at
            if part is None:
                return
            patience = min(patience + part.size / _SLOWEST_BYTES_A_SECOND, _LONGEST_PAUSE_SECONDS)
            yield part
        raise _GivenUp("no more rows came")


def _in_runs(parts: Iterable[_Part]) -> Iterator[_Part]:
    """Each change of flat table starts a statement, so one table's parts pass while the others' wait."""
    for _, alike in groupby(parts, lambda part: (part.table, part.provisional)):
        waiting: dict[str, list[_Part]] = {}
        passing, size = "", 0
        for part in alike:
            if part.flat_name == (passing := passing or part.flat_name):
                yield part
                continue
            waiting.setdefault(part.flat_name, []).append(part)
            if (size := size + part.size) > _WAITING_BYTES:
                for name in sorted(waiting, key=lambda name: sum(each.size for each in waiting[name])):
                    yield from waiting.pop(name)
                passing, size = name, 0
        yield from chain.from_iterable(waiting.values())
