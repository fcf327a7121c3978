"""Change capture on Postgres: a publication says which tables to log, and a slot keeps the log for us."""

import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
from psycopg.rows import namedtuple_row

from lakehouse.config.project import Table
from lakehouse.core.columns.raw import RAW_MOVE, RAW_UNCHANGED
from lakehouse.errors import LakehouseError, MissingTableError, SetupError, TransientError
from lakehouse.lake.manifest import fingerprint
from lakehouse.sources.capture.change_log import (
    Backlog,
    Changed,
    ChangeLog,
    Event,
    Outdated,
    Position,
    PositionLostError,
    Reached,
    Snapshot,
    Truncated,
    as_changes,
)
from lakehouse.sources.sql import reader as sql
from lakehouse.sources.sql.columns import batch_of
from lakehouse.sources.sql.pgoutput import catalog
from lakehouse.sources.sql.pgoutput.catalog import Connection, TableFacts
from lakehouse.sources.sql.pgoutput.messages import Decoder, Described, RowMessages, Truncation, text_rows
from lakehouse.sources.sql.pgoutput.stream import chunks, spell_lsn, start_streaming, to_lsn
from lakehouse.sources.sql.pgoutput.values import LoggedValues
from lakehouse.sources.sql.postgres import Postgres
from lakehouse.sources.sql.postgres_columns import source_column

_SLOT_SECONDS = 60
_SEGMENT_BYTES = 16 * 2**20
_OPEN_TRANSACTIONS = "10min"
_SLOT = """
select active_pid, wal_status, confirmed_flush_lsn::text as confirmed,
    database = current_database() as is_here, (pg_current_wal_lsn() - restart_lsn)::bigint as retained,
    (select oid from pg_publication where pubname = slot_name) as publication
from pg_replication_slots where slot_name = %s
"""
_TYPE = """
with recursive chain(id, modifier, base) as (
    select oid, %s::int, typbasetype from pg_type where oid = %s
    union all select pg_type.oid, (select typtypmod from pg_type where oid = id), typbasetype
    from chain join pg_type on pg_type.oid = base
)
select format_type(id, modifier), not exists (
    select from pg_cast where castsource = id and casttarget = 'text'::regtype and castmethod = 'f'
) from chain where base = 0
"""


@dataclass(frozen=True)
class _Layout:
    """How to read one table's changes. Columns go by their position in the log."""

    table: Table[Any]
    width: int
    values: dict[int, LoggedValues]
    key: list[int]


class PostgresLog(ChangeLog):
    """A position has the `lsn`, the `slot`, and the ids of the `server` and of the slot's `publication`."""

    reader: sql.SqlReader

    def __init__(self, reader: sql.SqlReader) -> None:
        super().__init__(reader)
        self._plans: dict[Table[Any], tuple[sql.Plan, TableFacts]] = {}
        self._types: dict[tuple[int, int], tuple[str, bool]] = {}
        self._moves = count()
        self._is_tidy = False
        self._acknowledger: Connection | None = None

    @property
    def _database(self) -> Postgres:
        assert isinstance(self.reader.database, Postgres)
        return self.reader.database

    @property
    def _name(self) -> str:
        """Of the slot and the publication. Each lake has its own, and keeps it when it is moved."""
        if name := self.source.config.slot or (self.last_position or {}).get("slot"):
            return str(name)
        project, url = self.source.project, self.source.project.settings.lake.url
        lake = url.resolve() if url else project.default_name("lake")
        place = lake if "://" in lake else project.path(lake).resolve()
        stem = re.sub("[^a-z0-9]+", "_", self.source.name)[:30]
        return f"lakehouse_{stem}_{fingerprint(place, self.source.name, self._database.url.database)[:8]}"

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        with self._database.translating_errors(f"the log of {self.source.name}"):
            yield self._database.driver

    def problems(self, tables: Sequence[Table[Any]]) -> list[str]:
        planned = {table: self._plan(table) for table in tables}
        with self._connected() as connection:
            server = catalog.server_facts(connection, self._name)
            found = list(server.problems(self._name, [facts for _, facts in planned.values()]))
        listed = {facts.id: table for table, (_, facts) in self._plans.items()}
        for table, (plan, facts) in planned.items():
            found += facts.problems(plan.key, [each.name for each in plan.columns], server.version)
            if len(plan.key) < len(table.config.key):
                found.append(
                    f"The `key` of {table} must be columns of the table, since deletions name those."
                )
            if table.config.accept_row_security:
                found.append(f"The log ignores row-level security, so {table} cannot `accept_row_security`.")
            if table.config.inherited_rows is not False and (
                set(facts.children) - listed.keys() or (facts.children and table.config.inherited_rows)
            ):
                found.append(
                    f"Tables inherit from {facts.name}, and the log has their changes under their own names. "
                    f"List them under `tables`, or give {table} `inherited_rows: false`."
                )
            if facts.root != facts.id and facts.root in listed:
                found.append(f"The log gives the changes of {table} to {listed[facts.root]}. List only one.")
        return found

    def signature(self, table: Table[Any]) -> Any:
        return self._plan(table)[1].signature

    def has_changed(self, table: Table[Any], before: Any, now: Any) -> bool:
        return catalog.has_changed(before, now)

    def _plan(self, table: Table[Any]) -> tuple[sql.Plan, TableFacts]:
        """The table as it is now."""
        if table in self._plans:
            plan, facts = self._plans[table]
            if self._facts(plan) == facts:
                return plan, facts
            del self._plans[table]
        self.reader.forget(table)
        with self.reader.reading(table) as (_, plan):
            if (now := self._facts(plan)) is None:
                raise MissingTableError(f"The database has no table '{plan.relation.name}' any more.")
        self._plans[table] = plan, now
        return plan, now

    def _facts(self, plan: sql.Plan) -> TableFacts | None:
        with self._connected() as connection:
            parts = filter(None, (plan.relation.schema, plan.relation.name))
            return catalog.table_facts(connection, psycopg.sql.Identifier(*parts).as_string(), self._name)

    @contextmanager
    def snapshot(self, tables: Sequence[Table[Any]], *, is_first: bool) -> Iterator[Snapshot]:
        """A new slot waits for open transactions, and exports the state at its position."""
        name, database = self._name, self._database
        with self._connected() as connection:
            if is_first:
                self._drop_slot(connection)
            server = catalog.server_facts(connection, name)
            for statement in server.publishing(name, [self._plan(table)[1] for table in tables]):
                connection.execute(statement)
            before = [self.signature(table) for table in tables]
            database.end()
            with closing(database.replication(lock_timeout=_OPEN_TRANSACTIONS)) as link:
                system = link.execute("IDENTIFY_SYSTEM").fetchall()[0][0]
                slot = f'"{name}"' if is_first else f"lakehouse_{secrets.token_hex(8)} TEMPORARY"
                try:
                    made = link.execute(f"CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT")
                except psycopg.errors.LockNotAvailable:
                    raise TransientError(
                        f"The snapshot of {self.source.name} waited {_OPEN_TRANSACTIONS} for a transaction "
                        "to end. pg_stat_activity shows it, with the oldest backend_xid."
                    ) from None
                _, lsn, exported, _ = made.fetchall()[0]
                ((at,),) = connection.execute("select clock_timestamp()", binary=True)
                database.begin_at(exported, [self._plans[table][1].name for table in tables])
            position = {"lsn": lsn, "slot": name, "server": system}
            position["publication"] = self._slot(connection).publication
        try:
            with self.reader.snapshot():
                for table in tables:  # Now that they cannot change, their columns are looked up again.
                    del self._plans[table]
                # To a snapshot from before it, a table that was rewritten looks empty.
                if before != [self.signature(table) for table in tables]:
                    raise TransientError(f"A table of {self.source.name} was altered as its snapshot began.")
                yield Snapshot(position, at)
        except BaseException:
            if is_first:  # Nobody would read the log that it keeps.
                with suppress(LakehouseError), self._connected() as connection:
                    self._drop_slot(connection)
            raise

    def changes(
        self, tables: Sequence[Table[Any]], start: Position, end: Position | None, before: datetime | None
    ) -> Iterator[Event]:
        with self._connected() as connection:
            last = to_lsn(end["lsn"]) if end else self._end(connection, to_lsn(start["lsn"]))
            self._require(start, self._idle_slot(connection), last)
            self._tidy(connection)
            if last > to_lsn(start["lsn"]):
                decoder = Decoder(last, before)
                with closing(self._database.replication()) as link:
                    if link.execute("IDENTIFY_SYSTEM").fetchall()[0][0] != start["server"]:
                        raise PositionLostError(f"the position {start['lsn']} is another server's")
                    start_streaming(link, self._name, start["lsn"])
                    self._require(start, self._slot(connection), last)
                    yield from self._events(tables, decoder, chunks(link, last))
                last = max(decoder.reached or 0, to_lsn(start["lsn"]))
        yield Reached(start | {"lsn": spell_lsn(last)})

    def _events(
        self, tables: Sequence[Table[Any]], decoder: Decoder, received: Iterator[list[memoryview]]
    ) -> Iterator[Event]:
        followed = {table: self._plans[table][1].id for table in tables}
        layouts: dict[int, list[_Layout]] = {}
        while decoder.reached is None:
            for each in decoder.decode(next(received)):
                if isinstance(each, Truncation):
                    yield from (Truncated(one, each.at) for one in tables if followed[one] in each.table_ids)
                elif isinstance(each, Described):
                    own = {one: self._layout(one, each) for one in tables if followed[one] == each.table_id}
                    layouts[each.table_id] = [layout for layout in own.values() if layout]
                    reason = "for a time, its log lacked the key"
                    yield from (Outdated(table, reason) for table, layout in own.items() if not layout)
                else:
                    yield from (self._changed(layout, each) for layout in layouts[each.table_id])

    def _layout(self, table: Table[Any], described: Described) -> _Layout | None:
        plan, columns = self._plans[table][0], described.columns
        key = [at for at, column in enumerate(columns) if column.name in plan.key and column.is_identity]
        if len(key) < len(plan.key):
            return None
        values = {}
        for at, column in enumerate(columns):
            if not table.config.select or any(each.name == column.name for each in plan.columns):
                kind = column.modifier, column.type_id
                if kind not in self._types:  # One that has been dropped since is read as text.
                    self._types[kind] = self._database.driver.execute(_TYPE, kind).fetchone() or (
                        "text",
                        True,
                    )
                sql_type, casts_as_printed = self._types[kind]
                own = source_column(column.name, sql_type).mapped(self.source.config.types)
                values[at] = LoggedValues(own, self._database, sql_type, casts_as_printed=casts_as_printed)
        return _Layout(table, len(columns), values, key)

    def _changed(self, layout: _Layout, messages: RowMessages) -> Changed:
        rows = text_rows(messages, layout.width, list(layout.values), layout.key)
        batch = batch_of([each for at, own in layout.values.items() for each in own.convert(rows.values[at])])
        if rows.unchanged:
            names = [(at, name) for at in rows.unchanged for name in layout.values[at].raw_names]
            is_left_out = np.stack([rows.unchanged[at] for at, _ in names], axis=1)
            offsets = np.append(0, np.cumsum(is_left_out.sum(axis=1))).astype(np.int32)
            listed = pa.array([name for _, name in names]).take(is_left_out.nonzero()[1])
            numbers = (next(self._moves) << 32) + np.arange(len(batch)) - rows.moved
            is_paired = rows.moved | np.roll(rows.moved, -1)
            batch = batch.append_column(RAW_UNCHANGED, pa.ListArray.from_arrays(offsets, listed))
            batch = batch.append_column(RAW_MOVE, pa.array(numbers, mask=~is_paired))
        return Changed(layout.table, as_changes(batch, rows.times, rows.deleted))

    def _end(self, connection: Connection, start: int) -> int:
        """Only what is on disk can be read. With `synchronous_commit` off, a commit may not be there yet."""
        query = "select pg_current_wal_flush_lsn()::text, pg_current_wal_insert_lsn()::text"
        flushed, written = map(to_lsn, connection.execute(query).fetchall()[0])
        if written - start > _SEGMENT_BYTES:  # A slot frees the log only up to such a record.
            with suppress(psycopg.errors.InsufficientPrivilege, psycopg.errors.UndefinedFunction):
                connection.execute("select pg_log_standby_snapshot()")
                flushed = 0
        if written > flushed:
            with suppress(psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction):
                connection.execute(
                    "select set_config('synchronous_commit', 'local', true), "
                    "pg_logical_emit_message(true, 'lakehouse', '')"
                )
            flushed = to_lsn(connection.execute(query).fetchall()[0][0])
        return flushed

    def _require(self, position: Position, slot: Any, end: int) -> None:
        """The server would start from wherever the slot is, without a word."""
        name, lsn = self._name, position["lsn"]
        if slot is None or not slot.is_here or name != position["slot"]:
            fault = f"the slot {name} is gone, with the changes since {lsn}"
        elif slot.wal_status == "lost":
            fault = f"the server has given up the slot {name}, with the changes since {lsn}"
        elif slot.confirmed is None or to_lsn(slot.confirmed) > to_lsn(lsn):
            fault = f"the slot {name} starts at {slot.confirmed}, so the changes from {lsn} to there are gone"
        elif slot.publication != position["publication"]:
            fault = f"the publication {name} was dropped, so changes since {lsn} were not published"
        elif end < to_lsn(lsn):
            fault = f"the log ends at {spell_lsn(end)}, before the position {lsn}, as after a restore"
        else:
            return
        raise PositionLostError(fault)

    def _tidy(self, connection: Connection) -> None:
        """Stops publishing tables that have left the source, as far as the role may."""
        if not self._is_tidy and len(self._plans) == len(self.source.tables):
            self._is_tidy = True
            others = connection.execute(
                "select prrelid::regclass::text from pg_publication_rel, pg_publication as own "
                "where own.oid = prpubid and pubname = %s and prrelid <> all(%s::oid[]) "
                "and pg_has_role(pubowner, 'usage')",
                [self._name, [facts.id for _, facts in self._plans.values()]],
            )
            for (table,) in others.fetchall():
                connection.execute(f"ALTER PUBLICATION {self._name} DROP TABLE ONLY {table}")

    def acknowledge(self, position: Position) -> None:
        """The server reads the log again for this, so the run goes on meanwhile."""
        with self._connected() as connection:
            slot, lsn = self._idle_slot(connection), to_lsn(position["lsn"])
            if slot and slot.confirmed and (distance := lsn - to_lsn(slot.confirmed)) > 0:
                # The first call only confirms the position. The second frees the log before it.
                advance = f"select pg_replication_slot_advance('{self._name}', '{spell_lsn(lsn)}');"
                self._acknowledger = self._acknowledger or self._database.connect()
                self._acknowledger.pgconn.send_query(advance.encode() * (1 + (distance > _SEGMENT_BYTES)))

    def _await_acknowledgement(self) -> None:
        """If it has failed, the next one makes up for it. Until then, the retained bytes show it."""
        if self._acknowledger:
            link = self._acknowledger.pgconn
            while link.get_result():
                pass
            if link.status != psycopg.pq.ConnStatus.OK:
                self._acknowledger.close()
                self._acknowledger = None

    def close(self) -> None:
        self._await_acknowledgement()
        if self._acknowledger:
            self._acknowledger.close()
            self._acknowledger = None

    def backlog(self, position: Position) -> Backlog:
        with self._connected() as connection:
            slot = self._slot(connection)
            end = to_lsn(connection.execute("select pg_current_wal_lsn()::text").fetchall()[0][0])
        return Backlog(max(0, end - to_lsn(position["lsn"])), (slot and slot.retained) or 0)

    def detach(self) -> list[str]:
        with self._connected() as connection:
            removed = [f"the slot {self._name}"] * self._drop_slot(connection)
            if publication := catalog.server_facts(connection, self._name).publication:
                statement = f"DROP PUBLICATION {self._name}"
                if not publication["is_owned"]:
                    raise SetupError(f"The slot is gone. As the publication's owner, run: {statement};")
                connection.execute(statement)
                removed.append(f"the publication {self._name}")
        return removed

    def _slot(self, connection: Connection) -> Any:
        with connection.cursor(row_factory=namedtuple_row) as cursor:
            return cursor.execute(_SLOT, [self._name]).fetchone()

    def _idle_slot(self, connection: Connection) -> Any:
        """A stream holds its slot for a moment after it is closed, and another run's for longer."""
        self._await_acknowledgement()
        deadline, pause = time.monotonic() + _SLOT_SECONDS, 0.002
        while (slot := self._slot(connection)) and slot.active_pid and time.monotonic() < deadline:
            time.sleep(pause := min(2 * pause, 0.2))
        return slot

    def _drop_slot(self, connection: Connection) -> bool:
        if slot := self._idle_slot(connection):
            if not slot.is_here:
                raise SetupError(
                    f"The slot {self._name} belongs to another database. Give {self.source.name} another "
                    f"`slot`, or run there: SELECT pg_drop_replication_slot('{self._name}');"
                )
            connection.execute("select pg_drop_replication_slot(%s)", [self._name])
        return bool(slot)
