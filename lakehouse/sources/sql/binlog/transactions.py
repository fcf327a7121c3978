"""Follows the binlog's transactions from one place to another."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

from lakehouse.core.streams import BATCH_BYTES
from lakehouse.errors import TransientError
from lakehouse.sources.capture.change_log import Event, Outdated, Truncated
from lakehouse.sources.sql.binlog import events
from lakehouse.sources.sql.binlog.changes import Captured, Cascade, Pending
from lakehouse.sources.sql.binlog.events import Place
from lakehouse.sources.sql.binlog.server import Server
from lakehouse.sources.sql.binlog.statements import Name, Statement
from lakehouse.sources.sql.binlog.table_map import columns_in, table_named

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_EVENTS = 50_000


class Transactions:
    """One reading of the binlog."""

    def __init__(
        self,
        server: Server,
        captured: Mapping[Name, Sequence[Captured]],
        cascades: Mapping[Name, Sequence[Cascade]],
        folded: Callable[[Name], Name],
        prepared: Mapping[str, Any],
    ) -> None:
        self._server, self._captured, self._cascades, self._folded = server, captured, cascades, folded
        self.prepared = dict(prepared)
        """Where each XA transaction begins that is logged and not yet committed."""
        self.reached: Place
        self._maps: dict[bytes, tuple[bytes, Name, Pending | None]] = {}
        self._pending: dict[Name, Pending] = {}
        self._touched: set[Name] = set()
        self._outdated_tables: set[str] = set()
        self._branch: str | None = None
        self._time = self._room = 0

    def read(self, start: Place, end: Place, before: float) -> Iterator[Event]:
        """Stops at `end`, or ahead of a commit at `before` microseconds, and sets `reached` to that place."""
        self.reached = start
        while start.order < end.order:
            stream = self._server.events(start)
            with closing(iter(stream)) as found:
                for kind, seconds, body in found:
                    if kind in events.GTIDS:
                        self.reached = Place(stream.file, stream.began)
                        committed = events.commit_time(kind, seconds, body)
                        if committed >= before or self.reached.order >= end.order:
                            yield from self._flush()
                            return
                        self._time = max(committed, self._time + 1)
                        self._touched.clear()
                    elif kind != events.XID:
                        yield from self._apply(kind, body)
            self.reached = start = stream.place
            if start.order < end.order:
                time.sleep(0.05)  # The server sends nothing that is not yet on its disk.
        yield from self._flush()

    def _apply(self, kind: int, body: bytes) -> Iterator[Event]:
        if kind == events.TABLE_MAP:
            if self._maps.get(body[:6], (None,))[0] != body:
                yield from self._map(body)
        elif kind in events.ROWS:
            if not self._branch:
                yield from self._rows(kind, body)
        elif kind in (events.QUERY, events.LOAD_QUERY):
            if not body.endswith(b"\0BEGIN"):
                yield from self._statement(*events.statement_in(kind, body))
        elif kind == events.XA_PREPARE:
            branch, self._branch = self._branch, None
            if branch and body[0]:  # It commits in one phase.
                yield from self._commit(branch)
        elif kind == events.INCIDENT:
            yield from self._outdated(*self._captured, reason="the server failed to log some changes")

    def _map(self, body: bytes) -> Iterator[Event]:
        name, pending = self._folded(table_named(body)), None
        if (name in self._captured or name in self._cascades) and (columns := columns_in(body)):
            pending = self._pending.get(name)
            if not pending or pending.columns != columns:
                if pending:
                    yield from pending.flush()
                    self._maps = {
                        number: each for number, each in self._maps.items() if each[2] is not pending
                    }
                uses = self._captured.get(name, ()), self._cascades.get(name, ())
                pending = self._pending[name] = Pending(name[1], columns, *uses, self._server.to_utf8)
        self._maps[body[:6]] = body, name, pending

    def _rows(self, kind: int, body: bytes) -> Iterator[Event]:
        _, name, pending = self._maps[body[:6]]
        if not pending:
            yield from self._outdated(name, reason="a change was logged without the names of its columns")
        elif (images := events.row_images(body, kind, len(pending.columns))) is None:
            yield from self._outdated(
                name, reason="a connection logged only parts of its rows or JSON values"
            )
        elif images:
            self._touched.add(name)
            pending.events.append((images, kind, self._time))
            self._room += len(images) + BATCH_BYTES // _MOST_EVENTS
            if self._room > BATCH_BYTES:
                yield from self._flush()

    def _statement(self, database: str, text: str) -> Iterator[Event]:
        if text.startswith("XA "):
            _, verb, xid = text.split(maxsplit=2)
            # An application may build the id from its data.
            branch = hashlib.sha256(xid.encode()).hexdigest()[:32]
            if verb == "START":
                self._branch, self.prepared[branch] = branch, self.reached
            elif verb == "COMMIT":
                yield from self._commit(branch)
            elif verb == "ROLLBACK":
                self.prepared.pop(branch, None)
        elif text.startswith("ROLLBACK"):
            yield from self._outdated(*self._touched, reason="a transaction was logged and then rolled back")
        elif text != "COMMIT":
            statement = Statement(database, text)
            if statement.truncated:
                yield from self._flush()
                for each in self._captured.get(self._folded(statement.truncated), ()):
                    yield Truncated(each.table, EPOCH + timedelta(microseconds=self._time))
                return
            changed = set(map(self._folded, statement.changed()))
            names = [name for name in (*self._captured, *self._cascades) if {name, (name[0], "")} & changed]
            verb = statement.words.partition(" ")[0]
            yield from self._outdated(
                *names, reason=f"the binlog has a statement (`{verb}`) in place of its rows"
            )

    def _commit(self, branch: str) -> Iterator[Event]:
        """An XA transaction's rows were logged when it was prepared, so they are read from there."""
        if branch not in self.prepared:
            yield from self._outdated(*self._captured, reason="an XA transaction outlasted the last snapshot")
            return
        with closing(iter(self._server.events(Place(*self.prepared.pop(branch))))) as found:
            for kind, _, body in found:
                if kind == events.XA_PREPARE:
                    return
                if kind == events.TABLE_MAP or kind in events.ROWS:
                    yield from self._apply(kind, body)
        raise TransientError("MySQL stopped sending its binlog.")

    def _outdated(self, *names: Name, reason: str) -> Iterator[Event]:
        for name in names:
            users: list[Captured | Cascade] = [*self._captured.get(name, ()), *self._cascades.get(name, ())]
            for each in users:
                if each.table.name not in self._outdated_tables:
                    self._outdated_tables.add(each.table.name)
                    yield Outdated(each.table, reason)

    def _flush(self) -> Iterator[Event]:
        self._room = 0
        for pending in self._pending.values():
            yield from pending.flush()
