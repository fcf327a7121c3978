"""Reads a window of a table or query with one statement, inside the source's snapshot."""

import math
import pkgutil
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import sqlalchemy as sa

from lakehouse.config.days import ONE_DAY, NumberRange, Window
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.sql import QUERY_PARAMETER, SqlSource, SqlTable
from lakehouse.config.waiting import WaitFor
from lakehouse.core.columns import types
from lakehouse.core.columns.names import fold
from lakehouse.core.columns.raw import Reading
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import LakehouseError, SetupError
from lakehouse.sources.capture.change_log import ChangeLog
from lakehouse.sources.cursors import find_name, unmatched_warning, written_time
from lakehouse.sources.reader import WindowReader
from lakehouse.sources.sql.checksums import SqlChecksums, checksums_for
from lakehouse.sources.sql.columns import SourceColumn
from lakehouse.sources.sql.database import Condition, Database
from lakehouse.sources.sql.engines import open_database
from lakehouse.sources.sql.relation import Relation
from lakehouse.sources.unreadable import keep_marks
from lakehouse.transform.epochs import EARLIEST

_KEYS_AT_ONCE = 100
_ID = re.compile("(^|_)id$")
_SECONDS_UNTIL_2001 = 10**9  # No table's newest epoch is smaller.
_MAY_LACK_A_ZONE = (types.TIMESTAMP, types.DATE, Reading.STRING, None)
_NO = ("", "0", "false", "f", "none")


@dataclass(frozen=True)
class Plan:
    """What to select for a table."""

    relation: Relation
    columns: list[SourceColumn]
    cursor: SourceColumn | None
    """The column that cuts the rows into days, with the type that the database gives it."""
    own_rows: Condition
    key: list[str]
    checksums: SqlChecksums | None

    def inside(self, database: Database, window: Window) -> Condition:
        if self.cursor is None:
            return self.own_rows
        if window.numbers and _holds_numbers(self.cursor):
            return self.own_rows & _among(self.cursor, window.numbers)
        if window.is_first:
            return self.own_rows & database.outside(self.cursor, window.cursor_end)
        return self.own_rows & database.between(self.cursor, window.cursor_start, window.cursor_end)

    def batches(self, database: Database, window: Window, condition: Condition) -> Iterator[pa.RecordBatch]:
        read = partial(self.checksums.batches, database) if self.checksums else database.batches
        return keep_marks(read(database.source(self.relation, window), self.columns, condition))


def _holds_numbers(column: SourceColumn) -> bool:
    return column.tag is Reading.NUMBER or (isinstance(column.tag, types.ColumnType) and column.tag.is_number)


def _among(cursor: SourceColumn, numbers: NumberRange) -> Condition:
    value: sa.ColumnElement[Any] = sa.column(cursor.name)
    if numbers.last is None:
        return sa.literal_column("1") == 0
    if numbers.after is None:
        return (value <= numbers.last) | value.is_(None)
    return (value > numbers.after) & (value <= numbers.last)


class SqlReader(WindowReader):
    """The reader for `type: sql`."""

    source: Source[SqlSource]

    def __init__(self, source: Source[SqlSource]) -> None:
        super().__init__(source)
        self._database: Database | None = None
        self._plans: dict[str, Plan] = {}
        self._in_snapshot = False
        self._change_log: ChangeLog | None = None

    def read(self, table: Table[SqlTable], window: Window) -> Generator[pa.RecordBatch, None, None]:
        with self.reading(table) as (database, plan):
            yield from plan.batches(database, window, plan.inside(database, window))

    def read_all(self, table: Table[SqlTable]) -> Iterator[pa.RecordBatch]:
        with self.reading(table) as (database, plan):
            yield from plan.batches(database, self.source.window(self.source.project.today()), plan.own_rows)

    def checksums(self, table: Table[SqlTable]) -> SqlChecksums | None:
        return self._plan_of(table).checksums

    def latest_cursor(self, table: Table[SqlTable], window: Window, now: datetime) -> date | None:
        asked = {match["name"] for match in QUERY_PARAMETER.finditer(table.config.query or "")}
        if table.config.asks_for_a_day and not asked & {"ds", "start", "end"}:
            return now
        with self.reading(table) as (database, plan):
            named = {column.name: column for column in plan.columns}
            cursor = plan.cursor or named.get(find_name(str(table.config.cursor), named) or "")
            if cursor is None or cursor.tag not in _MAY_LACK_A_ZONE:
                return now
            until = now + ONE_DAY if cursor.tag == types.DATE else now
            source = database.source(plan.relation, self.source.window(window.day + ONE_DAY))
            recent = plan.own_rows & database.between(cursor, window.cursor_start, until)
            return written_time(database.greatest(source, cursor, recent))

    def cursor_numbers(self, table: Table[SqlTable]) -> Literal["rising", "epoch"] | None:
        if not self.is_cut_by_cursor(table):
            return None
        cursor = self._plan_of(table).cursor
        if cursor is None or not _holds_numbers(cursor):
            return None
        if table.config.cursor_type or _ID.search(fold(cursor.name)):
            return "epoch" if table.config.cursor_type == "epoch" else "rising"
        return "rising" if 0 < (self.greatest_number(table) or 0) < _SECONDS_UNTIL_2001 else "epoch"

    def greatest_number(self, table: Table[SqlTable]) -> int | None:
        with self.reading(table) as (database, plan):
            assert plan.cursor
            source = database.source(plan.relation, self.source.window(self.source.start_date))
            query: sa.Select[Any] = (
                sa.select(sa.func.max(sa.column(plan.cursor.name))).select_from(source).where(plan.own_rows)
            )
            found = database.connection.scalar(query)
        return math.ceil(found) if isinstance(found, int | float | Decimal) else None

    def origin(self, table: Table[SqlTable]) -> str:
        what = "query" if table.config.query else table.config.table or table.written_name
        return f"{str(self.source.config.url).partition('?')[0]} {what}"

    def check(self, table: Table[SqlTable]) -> None:
        with self.reading(table) as (database, plan):
            window = self.source.window(self.source.start_date)
            nothing: Condition = sa.literal_column("1") == 0
            if plan.cursor:
                nothing &= database.between(plan.cursor, window.start, window.end)
            list(database.batches(database.source(plan.relation, window), plan.columns, nothing))

    def lacking(self, wanted: WaitFor, window: Window) -> str | None:
        if not wanted.sql:
            return super().lacking(wanted, window)
        condition = Table(self.source, "wait_for", "wait_for", SqlTable.model_validate({"query": wanted.sql}))
        with closing(self.read(condition, window)) as batches:
            first = next((batch.column(0)[0].as_py() for batch in batches if batch.num_rows), None)
        return "its SQL condition" if str(first).lower() in _NO or first == 0 else None

    def warnings(self, table: Table[SqlTable]) -> list[str]:
        if not self.is_cut_by_cursor(table) or self.cursor_numbers(table) == "rising":
            return []
        with self.reading(table) as (database, plan):
            assert plan.cursor
            source = database.source(plan.relation, self.source.window(self.source.start_date))
            count = database.count(source, plan.own_rows & database.outside(plan.cursor, EARLIEST))
        return [unmatched_warning(table, count)] if count else []

    def columns(self, table: Table[SqlTable]) -> dict[str, str]:
        def stated(column: SourceColumn) -> str:
            is_array = column.base_type.endswith("[]") and not column.as_text
            return "" if column.tag in (None, Reading.STRING) else f"{column.tag}{'[]' * is_array}"

        return {column.name: stated(column) for column in self._plan_of(table).columns}

    def table_names(self) -> dict[str, str]:
        if (database := self._database) is None:
            return {}
        schema = self.source.config.default_schema
        with database.translating_errors(self.source.name):
            names = database.table_names(schema)
            schema = schema or database.connection.dialect.default_schema_name
        return {written: name for name in names for written in (name, f"{schema}.{name}")}

    def has_collated_key(self, table: Table[SqlTable]) -> bool:
        with self.reading(table) as (database, plan):
            source = database.source(plan.relation, self.source.window(self.source.start_date))
            return any(database.is_collated(source, each) for each in plan.columns if each.name in plan.key)

    def respelled_keys(
        self, table: Table[SqlTable], window: Window, keys: pa.RecordBatch, texts: Sequence[str]
    ) -> dict[int, tuple[str, ...]]:
        respelled: dict[int, tuple[str, ...]] = {}
        with self.reading(table) as (database, plan):
            source = database.source(plan.relation, window)
            for start in range(0, len(keys), _KEYS_AT_ONCE):
                asked = keys.slice(start, _KEYS_AT_ONCE).to_pylist()
                found = list(database.matches(source, plan.own_rows, asked, texts))
                # Without a unique index, a table may hold both spellings.
                exact = {at for at, spelled in found if spelled == tuple(asked[at][name] for name in texts)}
                respelled |= {start + at: spelled for at, spelled in found if at not in exact}
        return respelled

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self._in_snapshot = True
        try:
            yield
        finally:
            self._in_snapshot = False
            self._end_transaction()

    @property
    def database(self) -> Database:
        if self._database is None:
            config = self.source.config
            self._database = open_database(config.url.resolve(), self.source.project, config.isolation)
        return self._database

    def forget(self, table: Table[SqlTable]) -> None:
        """The table's next read looks up its columns again."""
        self._plans.pop(table.name, None)

    def change_log(self) -> ChangeLog:
        if self._change_log is None and self.database.change_log:
            self._change_log = pkgutil.resolve_name(self.database.change_log)(self)
        return self._change_log or super().change_log()

    def close(self) -> None:
        if self._change_log:
            self._change_log.close()
        if self._database:
            self._database.close()

    @contextmanager
    def reading(self, table: Table[SqlTable]) -> Iterator[tuple[Database, Plan]]:
        database = self.database
        with database.translating_errors(str(table)):
            database.connection  # noqa: B018 - it reports a refusal more clearly than a bulk driver
            database.begin()
            if table.name not in self._plans:
                self._plans[table.name] = self._plan(database, table)
            plan = self._plans[table.name]
            database.apply_row_security(plan.relation, accepted=table.config.accept_row_security)
            yield database, plan
        if not self._in_snapshot:
            self._end_transaction()

    def _plan_of(self, table: Table[SqlTable]) -> Plan:
        """Asks the database nothing that it has answered."""
        if known := self._plans.get(table.name):
            return known
        with self.reading(table) as (_, plan):
            return plan

    def _end_transaction(self) -> None:
        if self._database:
            # All was read, so a connection that fails only now has cost nothing.
            with suppress(LakehouseError), self._database.translating_errors(self.source.name):
                self._database.end()

    def _plan(self, database: Database, table: Table[SqlTable]) -> Plan:
        config = table.config
        relation = self._relation(database, table)
        if not (config.query or config.select):
            database.require_all_columns(relation)
        described = database.describe(relation)
        for name, count in Counter(column.name for column in described).items():
            if count > 1:
                raise SetupError(f"The query of {table} has {count} columns named '{name}'. Use aliases.")
        columns = {column.name: column for column in described}
        own_names = {new: old for old, new in config.rename.items()}

        def find(written: str) -> str | None:
            return find_name(own_names.get(written, written), columns)

        def require(written: str) -> str:
            if name := find(written):
                return name
            raise SetupError(f"{table} has no column '{written}'. {did_you_mean(written, columns)}")

        cursor = None
        if config.cursor and self.is_cut_by_cursor(table):
            cursor = database.as_cursor(columns[require(config.cursor)])
            columns[cursor.name] = cursor
        chosen = set(map(require, config.select)) or set(columns)
        if config.deleted and config.select and not config.transform:
            require(config.deleted)  # Without it, deleted rows would load as live ones.
        chosen.update(filter(None, map(find, filter(None, (*config.key, config.cursor, config.deleted)))))
        own_rows: Condition = sa.true()
        key = [name for name in map(find, config.key) if name]
        if not config.query:
            own_rows = database.own_rows(relation, self._listed(database), key, config.inherited_rows)
        own_types = self.source.config.types
        selected = [each.mapped(own_types) for each in columns.values() if each.name in chosen]
        checksums = checksums_for(database, table, selected, key, partial(self.reading, table))
        return Plan(relation, selected, cursor, own_rows, key, checksums)

    def _relation(self, database: Database, table: Table[SqlTable]) -> Relation:
        if table.config.query:
            return Relation(query=table.config.query)
        return database.find_table(
            table.config.table or table.written_name, self.source.config.default_schema
        )

    def _listed(self, database: Database) -> Iterator[Relation]:
        """The database's tables that the source names. One that is missing fails when it is read."""
        for table in self.source.tables.values():
            if not table.config.query:
                with suppress(SetupError):
                    yield self._relation(database, table)
