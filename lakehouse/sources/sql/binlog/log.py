"""`capture: log` for MySQL."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.columns.raw import RAW_DELETED
from lakehouse.errors import SetupError
from lakehouse.sources.capture.change_log import (
    Backlog,
    Changed,
    ChangeLog,
    Event,
    Position,
    PositionLostError,
    Reached,
    Snapshot,
)
from lakehouse.sources.capture.deleted_keys import DeletedKeys
from lakehouse.sources.sql.binlog.changes import Captured, Cascade
from lakehouse.sources.sql.binlog.events import Place
from lakehouse.sources.sql.binlog.server import Server
from lakehouse.sources.sql.binlog.statements import Name
from lakehouse.sources.sql.binlog.transactions import EPOCH, Transactions
from lakehouse.sources.sql.reader import SqlReader


class Binlog(ChangeLog):
    """A position is a file and an offset, with what tells that file from its namesakes."""

    reader: SqlReader

    def __init__(self, reader: SqlReader) -> None:
        super().__init__(reader)
        self._server = Server(reader.database)
        self._signatures: dict[Table[Any], dict[str, Any]] = {}

    def problems(self, tables: Sequence[Table[Any]]) -> list[str]:
        captured = self._captured(tables, {})
        with self._asking() as server:
            found = list(server.problems(captured))
        return found + [
            f"The `key` of {each.table} must be columns of the table, since deletions name those."
            for uses in captured.values()
            for each in uses
            if len(each.key) < len(each.table.config.key)
        ]

    def signature(self, table: Table[Any]) -> Any:
        """Also keeps the reader's plan up to date, at one query for a table that is as it was."""
        with suppress(SetupError):
            if (now := self._describe(table)) == self._signatures.setdefault(table, now):
                return now
        self.reader.forget(table)
        self._signatures[table] = self._describe(table)
        return self._signatures[table]

    def _describe(self, table: Table[Any]) -> dict[str, Any]:
        with self.reader.reading(table) as (database, plan):
            columns = {column.name: column.type_name for column in database.describe(plan.relation)}
            return {"database": plan.relation.schema or database.url.database, "columns": columns}

    @contextmanager
    def snapshot(self, tables: Sequence[Table[Any]], *, is_first: bool) -> Iterator[Snapshot]:
        """Takes no lock, which could stall the application behind any long query.

        So the position is a moment early. The next read gives that moment's changes the snapshot's time,
        which makes them one transaction with it.
        """
        database = self.reader.database
        with self.reader.snapshot():
            with self._asking() as server, database.translating_errors(self.source.name):
                database.end()
                position = self._position(server.end())
                server.await_commits()
                database.begin()
                now = int(server.rows("select unix_timestamp(now(6))")[0][0].replace(".", ""))
            position["snapshots"] = {table.name: now for table in tables}
            yield Snapshot(position, EPOCH + timedelta(microseconds=now))

    def changes(
        self, tables: Sequence[Table[Any]], start: Position, end: Position | None, before: datetime | None
    ) -> Iterator[Event]:
        captured = self._captured(tables, start.get("snapshots", {}))
        with self._asking() as server:
            stop = _place(end) if end else server.end()
            self._require(start)
            log = Transactions(server, captured, self._cascades(captured), self._folded, start["prepared"])
            events = log.read(_place(start), stop, before.timestamp() * 10**6 if before else math.inf)
            yield from self._with_deletions_checked(events, captured)
            reached = start if log.reached.file == start["file"] else self._position(log.reached)
        if end:  # The next read starts there, and must know of these.
            end["prepared"] = log.prepared
        yield Reached(reached | {"offset": log.reached.offset, "prepared": log.prepared, "snapshots": {}})

    def _with_deletions_checked(
        self, events: Iterator[Event], captured: dict[Name, list[Captured]]
    ) -> Iterator[Event]:
        places = {each.table: (name, each.key) for name, uses in captured.items() for each in uses}
        deleted: dict[Table[Any], DeletedKeys | None] = {}
        for event in events:
            if isinstance(event, Changed):
                table, rows, (name, key) = event.table, event.rows, places[event.table]
                if table not in deleted and rows[RAW_DELETED].true_count:
                    has_any = partial(self._server.has_any, name, key)
                    deleted[table] = (
                        None if self._server.is_unique(name, key) else DeletedKeys(table, has_any)
                    )
                if keys := deleted.get(table):
                    values = zip(*(rows[column].to_pylist() for column in key), strict=True)
                    keys.note(values, rows[RAW_DELETED].to_pylist())
            yield event
        for keys in filter(None, deleted.values()):
            yield from keys.check()

    def backlog(self, position: Position) -> Backlog:
        with self._asking() as server:
            files = [Place(*each[:2]) for each in server.rows("show binary logs")]
        start = Place(position["file"], 0).order
        return Backlog(max(0, sum(each.offset for each in files if each.order >= start) - position["offset"]))

    def close(self) -> None:
        self._server.database.close()

    @contextmanager
    def _asking(self) -> Iterator[Server]:
        with self._server.database.translating_errors(f"the binlog of {self.source.name}"):
            yield self._server

    @cached_property
    def _folds_names(self) -> bool:
        with self._asking() as server:
            return bool(server.rows("select @@lower_case_table_names")[0][0])

    def _folded(self, name: Name) -> Name:
        return (name[0].lower(), name[1].lower()) if self._folds_names else name

    def _position(self, place: Place) -> dict[str, Any]:
        server = self._server.rows("select @@server_uuid")[0][0]
        started_at = self._server.started_at(place.file)
        return {"server": server, **place._asdict(), "started_at": started_at, "prepared": {}}

    def _require(self, position: Position) -> None:
        if "file" not in position:
            raise PositionLostError("the position is not MySQL's")
        place = _place(position)
        sizes = {each[0]: each[1] for each in self._server.rows("show binary logs")}
        where = f"{place.file} at byte {place.offset}"
        if place.file not in sizes:
            raise PositionLostError(
                f"MySQL no longer has {where}, and its binlog begins with {next(iter(sizes))}"
            )
        now = self._position(place)
        if now["server"] != position["server"]:
            raise PositionLostError(f"{where} is a place in another server's binlog, as after a failover")
        if now["started_at"] != position["started_at"] or sizes[place.file] < place.offset:
            raise PositionLostError(f"MySQL's binlog has been reset or cut short since {where} was read")

    def _captured(
        self, tables: Sequence[Table[Any]], snapshots: dict[str, int]
    ) -> dict[Name, list[Captured]]:
        captured = defaultdict(list)
        for table in tables:
            with self.reader.reading(table) as (database, plan):
                name = plan.relation.schema or database.url.database or "", plan.relation.name
            captured[self._folded(name)].append(
                Captured(table, plan.columns, plan.key, snapshots.get(table.name, 0))
            )
        return dict(captured)

    def _cascades(self, captured: dict[Name, list[Captured]]) -> dict[Name, list[Cascade]]:
        """By the table where they start. InnoDB's own cascades never reach the binlog; MySQL 9.6's do."""
        cascades: dict[Name, list[Cascade]] = defaultdict(list)
        if "OFF" in self._server.variables("innodb_native_foreign_keys").values():
            return {}
        for name, uses in captured.items():
            family = [name]
            for child in family:
                for database, table, column, on_delete, on_update in self._server.cascades(child):
                    if on_delete or on_update:
                        parent = self._folded((database, table))
                        rule = on_delete, column if on_update else None
                        cascades[parent] += [Cascade(each.table, *rule) for each in uses]
                        family += [parent] * (parent not in family)
        return dict(cascades)


def _place(position: Position) -> Place:
    return Place(position["file"], position["offset"])
