"""Change capture on Postgres: a publication says which tables to log, and a slot keeps the log for us."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

import psycopg
import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core.streams import prefetch
from lakehouse.errors import LakehouseError, MissingTableError, SetupError, TransientError
from lakehouse.lake.manifest import fingerprint
from lakehouse.sources.capture.change_log import (
    Backlog,
    ChangeLog,
    Event,
    Outdated,
    Position,
    Reached,
    Snapshot,
    Truncated,
)
from lakehouse.sources.capture.deleted_keys import DeletedKeys
from lakehouse.sources.sql import reader as sql
from lakehouse.sources.sql.pgoutput import catalog
from lakehouse.sources.sql.pgoutput.catalog import Connection, TableFacts
from lakehouse.sources.sql.pgoutput.messages import Decoder, Described, LoggedColumn, Truncation
from lakehouse.sources.sql.pgoutput.rows import RowBuilder
from lakehouse.sources.sql.pgoutput.slot import Slot, spell_lsn, to_lsn
from lakehouse.sources.sql.pgoutput.values import LoggedValues
from lakehouse.sources.sql.postgres import Postgres
from lakehouse.sources.sql.postgres_columns import source_column
from lakehouse.transform.shape_rules import ShapeRules

STEP_BYTES = 2**29
"""How much of the log one commit takes. The server holds its changes in a temporary file."""


class PostgresLog(ChangeLog):
    """The log of one database."""

    reader: sql.SqlReader

    def __init__(self, reader: sql.SqlReader) -> None:
        super().__init__(reader)
        self._plans: dict[Table[Any], tuple[sql.Plan, TableFacts]] = {}
        self._types: dict[tuple[int, int], tuple[str, bool]] = {}
        self._goal: int | None = None
        self._is_tidy = False
        self._open_slot: Slot | None = None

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

    @property
    def _slot(self) -> Slot:
        if self._open_slot is None or self._open_slot.name != self._name:
            self.close()
            self._open_slot = Slot(self._database, self._name)
        return self._open_slot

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
            is_dropped = ShapeRules(table.config, ()).is_dropped
            wanted = [each.name for each in plan.columns if not is_dropped((each.name,))]
            found += facts.problems(plan.key, wanted, server.version)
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
        plan, facts = self._plan(table)
        return facts.signature({each.name for each in plan.columns})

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
        self._plans[table], self._is_tidy = (plan, now), False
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
                self._slot.drop()
            server = catalog.server_facts(connection, name)
            for statement in server.publishing(name, [self._plan(table)[1] for table in tables]):
                connection.execute(statement)
            before = [self.signature(table) for table in tables]
            database.end()
            with self._slot.exporting(is_new=is_first) as (exported, position):
                ((at,),) = connection.execute("select clock_timestamp()", binary=True)
                database.begin_at(exported, [self._plans[table][1].name for table in tables])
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
                with suppress(LakehouseError), self._connected():
                    self._slot.drop()
            raise

    def changes(
        self, tables: Sequence[Table[Any]], start: Position, end: Position | None, before: datetime | None
    ) -> Iterator[Event]:
        slot, first = self._slot, to_lsn(start["lsn"])
        goal, self._goal = self._goal, None
        with self._connected() as connection:
            goal = to_lsn(end["lsn"]) if end else goal or slot.end_of_log(first)
            slot.require(start, slot.idle_state(), goal)
            self._tidy(connection)
            last = goal if end else min(goal, first + STEP_BYTES)
            decoder = Decoder(first, last, before)
            if tables and last > first:
                deleted = {
                    table: DeletedKeys(table, partial(catalog.has_any, connection, facts, sorted(plan.key)))
                    for table, (plan, facts) in self._plans.items()
                    if facts.may_repeat(plan.key)
                }
                with closing(prefetch(slot.messages(last))) as messages:
                    yield from prefetch(self._events(tables, decoder, messages, deleted))
                for keys in deleted.values():
                    yield from keys.check()
                slot.require(start, slot.state(), goal)  # Somebody may have moved it since the first look.
        self._goal = goal if decoder.end == last < goal else None
        yield Reached(start | {"lsn": spell_lsn(decoder.end)}, has_more=self._goal is not None)

    def _events(
        self,
        tables: Sequence[Table[Any]],
        decoder: Decoder,
        messages: Iterator[pa.Array],
        deleted: Mapping[Table[Any], DeletedKeys],
    ) -> Iterator[Event]:
        def followed(*ids: int) -> list[Table[Any]]:
            return [table for table in tables if self._plans[table][1].id in ids]

        builders: dict[int, list[RowBuilder]] = {}
        for chunk in filter(len, messages):
            for each in decoder.decode(chunk):
                if isinstance(each, Truncation):
                    yield from (Truncated(table, each.at) for table in followed(*each.table_ids))
                elif isinstance(each, Described):
                    builders[each.table_id] = [
                        RowBuilder(table, self._plans[table][0], each, self._converter, deleted.get(table))
                        for table in followed(each.table_id)
                    ]
                else:
                    for builder in builders[each.table_id]:
                        lacking = Outdated(builder.table, "for a time, its log lacked the key")
                        yield builder.changed(each) if builder.has_key else lacking
            if decoder.has_ended:
                return

    def _converter(self, column: LoggedColumn) -> LoggedValues:
        kind = column.type_id, column.modifier
        if kind not in self._types:
            self._types[kind] = catalog.base_type(self._database.driver, *kind)
        sql_type, casts_as_printed = self._types[kind]
        own = source_column(column.name, sql_type).mapped(self.source.config.types)
        return LoggedValues(own, self._database, sql_type, casts_as_printed=casts_as_printed)

    def _tidy(self, connection: Connection) -> None:
        """Stops publishing tables that have left the source or lost their identity, if the role may."""
        if self._is_tidy:
            return
        self._is_tidy, planned = True, [facts for _, facts in self._plans.values()]
        has_all = len(planned) == sum(table.config.is_captured for table in self.source.tables.values())
        published = connection.execute(
            "select prrelid, prrelid::regclass::text from pg_publication_rel, pg_publication as own "
            "where own.oid = prpubid and pubname = %s and pg_has_role(pubowner, 'usage')",
            [self._name],
        )
        is_wanted = {facts.id: facts.has_identity for facts in planned}
        for table_id, name in published.fetchall():
            if not is_wanted.get(table_id, not has_all):
                connection.execute(f"ALTER PUBLICATION {self._name} DROP TABLE ONLY {name}")

    def acknowledge(self, position: Position) -> None:
        with self._connected():
            self._slot.advance(to_lsn(position["lsn"]))

    def backlog(self, position: Position) -> Backlog:
        with self._connected() as connection:
            state = self._slot.state()
            end = to_lsn(connection.execute("select pg_current_wal_lsn()::text").fetchall()[0][0])
        return Backlog(max(0, end - to_lsn(position["lsn"])), (state and state.retained) or 0)

    def detach(self) -> list[str]:
        with self._connected() as connection:
            removed = [f"the slot {self._name}"] * self._slot.drop()
            if publication := catalog.server_facts(connection, self._name).publication:
                statement = f"DROP PUBLICATION {self._name}"
                if not publication["is_owned"]:
                    raise SetupError(f"The slot is gone. As the publication's owner, run: {statement};")
                connection.execute(statement)
                removed.append(f"the publication {self._name}")
        return removed

    def close(self) -> None:
        if self._open_slot:
            self._open_slot.close()
