"""Postgres. Rows come by binary COPY straight into Arrow, over a connection of their own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

import adbc_driver_postgresql
import psycopg
import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_manager import AdbcConnection, AdbcDatabase
from adbc_driver_postgresql import StatementOptions, dbapi
from psycopg import sql
from sqlalchemy.dialects.postgresql.base import PGDialect

from lakehouse.core.columns.types import ColumnType
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.errors import DataError, LakehouseError, SetupError, TransientError
from lakehouse.sources.sql.columns import SourceColumn, batch_of
from lakehouse.sources.sql.database import CONNECT_SECONDS, Condition, Database
from lakehouse.sources.sql.postgres_columns import PostgresColumn, quoted, source_column
from lakehouse.sources.sql.postgres_inheritance import tables_left_out
from lakehouse.sources.sql.relation import Relation
from lakehouse.transform.epochs import LATEST

_DIALECT = PGDialect(paramstyle="named")  # Unlike psycopg's, it leaves percent signs alone.
# A lost connection, a rolled-back transaction, exhausted resources, a lock, or a shutdown.
_RETRYABLE_STATES = ("08", "40", "53", "55", "57")
_CANCELLED = re.compile(r"canceling|terminating|deadlock|out of memory|is active for PID")
_REFUSAL = re.compile(r"authentication failed|does not exist|pg_hba|no password|permission denied|invalid")
# Whether a policy grants this user every row of a table, and no other takes any away.
_SHOWS_ALL_ROWS = """
select bool_or(polpermissive and is_true) and bool_and(polpermissive or is_true)
from pg_policy, coalesce(pg_get_expr(polqual, polrelid) = 'true', not polpermissive) as is_true
where polrelid = to_regclass({table}) and polcmd in ('r', '*') and exists (
    select from unnest(polroles) as role where case role when 0 then true else pg_has_role(role, 'usage') end
)
"""
_IS_TABLE = """
select 1 from pg_class join pg_namespace on pg_namespace.oid = relnamespace
where relname = %(name)s::text and relkind = 'r' and nspname <> 'pg_catalog'
    and coalesce(nspname = %(schema)s::text, pg_table_is_visible(pg_class.oid))
"""


class _TypedLiteral(sa.types.UserDefinedType[date]):
    """COPY takes no parameters, so the day's bounds, which are never user text, are spelled out."""

    cache_ok = True

    def literal_processor(self, dialect: sa.Dialect) -> Any:
        return _spelled


def _spelled(value: date) -> str:
    if not isinstance(value, datetime):
        return f"date '{value}'"
    return f"{'timestamptz' if value.tzinfo else 'timestamp'} '{value}'"


class Postgres(Database):
    driver_errors = (sa.exc.SQLAlchemyError, psycopg.Error, dbapi.Error, pa.ArrowException, OSError)
    change_log = "lakehouse.sources.sql.pgoutput.log:PostgresLog"
    _copier: dbapi.Connection | None = None
    _secured: tuple[Relation, bool] | None = None
    """What the snapshot's `row_security` was last set for."""

    def engine_options(self) -> dict[str, Any]:
        return {"isolation_level": "AUTOCOMMIT", "creator": lambda: psycopg.connect(self._conninfo())}

    def _conninfo(self) -> str:
        options: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS, "application_name": "lakehouse"}
        options |= self.url.translate_connect_args(username="user", database="dbname")
        options |= {name: ",".join(values) for name, values in self.url.normalized_query.items()}
        return psycopg.conninfo.make_conninfo(**options | {"client_encoding": "UTF8"})

    def _cursor(self) -> dbapi.Cursor:
        if self._copier is None:
            kept: Any = SimpleNamespace(close=lambda: None)  # The database outlives its connections.
            connection = AdbcConnection(_bulk_database(self._conninfo()))
            self._copier = dbapi.Connection(kept, connection, autocommit=True)
        return self._copier.cursor()

    def run(self, statement: str) -> None:
        """Inside the snapshot, if one is under way."""
        with self._cursor() as cursor:
            cursor.adbc_statement.set_sql_query(statement)
            cursor.adbc_statement.execute_update()

    @property
    def driver(self) -> psycopg.Connection[Any]:
        """A connection outside the snapshot, on which each statement commits."""
        driver: Any = self.connection.connection.driver_connection
        return driver

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        return psycopg.connect(self._conninfo(), autocommit=True, **options)

    def begin_at(self, exported: str, tables: Iterable[str]) -> None:
        """Starts a snapshot that was exported elsewhere. It keeps the tables from being altered."""
        self._start_snapshot(exported)
        self._in_transaction = True
        for table in tables:
            self.run(f"select from {table} limit 0")

    def _start_snapshot(self, exported: str = "") -> None:
        begin = "begin isolation level repeatable read, read only;"
        if exported:
            begin += f" set transaction snapshot '{exported}';"
        # With this zone, a query's comparisons of zoneless times agree with the project's days.
        settings = {"timezone": self.zone.key, "datestyle": "ISO", "intervalstyle": "iso_8601"}
        settings |= {"extra_float_digits": "1", "bytea_output": "hex"}
        # Both would shuffle a large read. Parallel workers still help where few rows match.
        settings |= {"synchronize_seqscans": "off", "parallel_tuple_cost": "1"}
        self.run(f"{begin} {_setting({name: sql.quote(value) for name, value in settings.items()})}")
        self._secured = None

    def end(self) -> None:
        if self._in_transaction:
            self.run("rollback")
        super().end()

    def close(self) -> None:
        copier, self._copier = self._copier, None
        if copier:
            with suppress(dbapi.Error):
                copier.close()
        super().close()

    def error_class(self, cause: BaseException) -> type[LakehouseError]:
        if state := getattr(cause, "sqlstate", None):
            if state.startswith(_RETRYABLE_STATES):
                return TransientError
            return DataError if state.startswith("22") else SetupError
        if "ERROR:" in str(cause):  # In mid-stream, the driver passes on only the message.
            return TransientError if _CANCELLED.search(str(cause)) else DataError
        return SetupError if _REFUSAL.search(str(cause)) else TransientError

    def remedy(self, message: str) -> str:
        if "row-level security" not in message:
            return ""
        return (
            " Rows that it hides would be taken for deleted. Read as a role with BYPASSRLS, or give the "
            "table `accept_row_security: true` to load only what the policy shows."
        )

    def apply_row_security(self, relation: Relation, *, accepted: bool) -> None:
        """With `row_security` off, the server refuses a query that a policy applies to, through views too."""
        if self._secured == (relation, accepted):
            return
        is_on = str(accepted)
        if not (accepted or relation.query):
            is_on = _SHOWS_ALL_ROWS.format(table=sql.quote(relation.quoted(_DIALECT)))
        self.run(_setting({"row_security": f"case when ({is_on}) then 'on' else 'off' end"}))
        self._secured = (relation, accepted)

    def own_rows(
        self, table: Relation, listed: Iterable[Relation], key: Sequence[str], inherited_rows: bool | None
    ) -> Condition:
        left_out = tables_left_out(self.driver, table, listed, key, inherited_rows)
        return sa.column("tableoid").not_in(sorted(left_out)) if left_out else sa.true()

    def is_collated(self, source: sa.FromClause, column: SourceColumn) -> bool:
        if column.base_type.rpartition(".")[2] == "citext":
            return True
        return column.base_type in (
            "text",
            "character varying",
            "character",
        ) and self.equates_different_texts(source, column)

    def describe(self, relation: Relation) -> list[SourceColumn]:
        driver: Any = self.driver
        if relation.query:
            nothing = _sql(self.no_rows(relation))
        else:
            # Unlike `select *`, the table's row type needs no right to read every column.
            row_type = "select reltype::regtype::text from pg_class where oid = %s::regclass"
            (type_name,) = driver.execute(row_type, [relation.quoted(_DIALECT)]).fetchone()
            nothing = f"select (null::{type_name}).*"
        result = driver.execute(nothing).pgresult
        return [
            source_column(
                result.fname(index).decode(), self._type_name(result.ftype(index), result.fmod(index))
            )
            for index in range(result.nfields)
        ]

    def _type_name(self, type_id: int, modifier: int) -> str:
        if (type_id, modifier) not in self._type_names:
            query = "select format_type(%s::oid, %s::int)"
            [(self._type_names[type_id, modifier],)] = self.driver.execute(query, [type_id, modifier])
        return self._type_names[type_id, modifier]

    @cached_property
    def _type_names(self) -> dict[tuple[int, int], str]:
        return {}

    def find_table(self, written: str, schema: str | None) -> Relation:
        """The usual case is spared SQLAlchemy's slower look-up."""
        if self.driver.execute(_IS_TABLE, {"name": written, "schema": schema}).fetchone():
            return Relation(written, schema)
        return super().find_table(written, schema)

    def require_all_columns(self, table: Relation) -> None:
        query = "select 1 from pg_class where oid = %s::regclass and has_table_privilege(oid, 'select')"
        with suppress(psycopg.errors.InsufficientPrivilege):
            if self.driver.execute(f"{query} and relkind = 'r'", [table.quoted(_DIALECT)]).fetchone():
                return
        super().require_all_columns(table)

    def table_names(self, schema: str | None) -> list[str]:
        """A partition's rows are read through its parent."""
        partitions: Iterable[str] = self.connection.execute(
            sa.text(
                "select relname from pg_class join pg_namespace on pg_namespace.oid = relnamespace "
                "where relispartition and nspname = coalesce(:schema, current_schema())"
            ),
            {"schema": schema},
        ).scalars()
        return sorted(set(super().table_names(schema)) - set(partitions))

    def between(self, cursor: SourceColumn, start: datetime, end: datetime) -> Condition:
        """As text for a time, since it is built for every day."""
        if not (isinstance(cursor.tag, ColumnType) and cursor.tag.is_moment):
            return super().between(cursor, start, end)
        value, first, last = quoted(cursor.name), *(_spelled(self.bound(cursor, at)) for at in (start, end))
        return sa.literal_column(f"({value} >= {first} and {value} < {last})", sa.Boolean)

    def outside(self, cursor: SourceColumn, start: datetime) -> Condition:
        """Spelled so that the planner can estimate it, and use the cursor's index."""
        return sa.column(cursor.name).is_(None) | ~self.between(cursor, start, LATEST)

    def query_moment(self, moment: datetime) -> datetime:
        return moment

    def parameter(self, name: str | None, value: date) -> sa.BindParameter[Any]:
        return sa.bindparam(name, value, _TypedLiteral())

    def batches(
        self, source: sa.FromClause, columns: Sequence[SourceColumn], condition: Condition
    ) -> Iterator[pa.RecordBatch]:
        readers = [PostgresColumn(column) for column in columns]
        selected = [expression for reader in readers for expression in reader.expressions]
        labelled = ", ".join(f"{expression} as c{index}" for index, expression in enumerate(selected))
        query: sa.Select[Any] = sa.select(sa.literal_column(labelled)).select_from(source).where(condition)

        def raw(batch: pa.RecordBatch) -> pa.RecordBatch:
            arrays = iter(batch.columns)
            return batch_of([column for reader in readers for column in reader.take(arrays)])

        yield from map(raw, self.arrow(_sql(query)))

    def arrow(self, query: str) -> Iterator[pa.RecordBatch]:
        """The driver's own batches. No rows give one empty batch."""
        with self._cursor() as cursor:
            cursor.adbc_statement.set_options(
                **{StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(BATCH_BYTES)}
            )
            cursor.execute(query)
            stream = cursor.fetch_record_batch()
            yield next(iter(stream), pa.RecordBatch.from_pylist([], stream.schema))
            yield from stream

    def count(self, source: sa.FromClause, condition: Condition) -> int:
        with self._cursor() as cursor:
            cursor.execute(_sql(sa.select(sa.func.count()).select_from(source).where(condition)))
            return cursor.fetch_arrow_table()[0][0].as_py()


@lru_cache(16)
def _bulk_database(conninfo: str) -> AdbcDatabase:
    """It holds no connection. Opening it reads all the server's types, of which we use only built-in ones."""
    return adbc_driver_postgresql.connect(conninfo)


def _setting(settings: dict[str, str]) -> str:
    """A statement that sets them until the snapshot ends. The values are SQL."""
    return "select " + ", ".join(f"set_config('{name}', {value}, true)" for name, value in settings.items())


def _sql(query: sa.Select[Any]) -> str:
    return str(query.compile(dialect=_DIALECT, compile_kwargs={"literal_binds": True}))
