"""Any database that SQLAlchemy can reach. The engines that we know better override parts of this."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import sqlalchemy as sa

from lakehouse.config.days import Window
from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading, Tag
from lakehouse.core.columns.types import ColumnType
from lakehouse.core.redaction import redact
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import LakehouseError, MissingTableError, SetupError, TransientError
from lakehouse.sources.cursors import find_name
from lakehouse.sources.sql.columns import PYTHON_TYPES, SourceColumn, exact_number, row_batches
from lakehouse.sources.sql.relation import Relation
from lakehouse.transform.epochs import LATEST, epoch_ranges

CONNECT_SECONDS = 15
_BUILT_IN_DIALECTS = ("postgresql", "mysql", "mariadb", "sqlite", "mssql", "oracle")
Condition = sa.ColumnElement[bool]


class Database:
    """A connection to a source database, and the queries that the reader runs on it."""

    driver_errors: tuple[type[Exception], ...] = (sa.exc.SQLAlchemyError,)
    change_log: str | None = None
    """The class that reads its log, as `module:name`."""

    def __init__(self, url: sa.URL, zone: ZoneInfo, isolation: str | None = None) -> None:
        self.url = url
        self.zone = zone
        self._isolation = isolation
        self._connection: sa.Connection | None = None
        self._in_transaction = False

    def engine_options(self) -> dict[str, Any]:
        return {"isolation_level": self._isolation} if self._isolation else {}

    @cached_property
    def _engine(self) -> sa.Engine:
        try:
            return sa.create_engine(self.url, poolclass=sa.NullPool, **self.engine_options())
        except ImportError as error:
            raise SetupError(f"The database's driver is missing. Run: pip install {error.name}") from None
        except sa.exc.NoSuchModuleError:
            raise SetupError(
                f"SQLAlchemy has no dialect '{self.url.drivername}'. "
                f"{did_you_mean(self.url.get_backend_name(), _BUILT_IN_DIALECTS)} "
                "For another database, install its SQLAlchemy dialect."
            ) from None

    @property
    def connection(self) -> sa.Connection:
        if self._connection is None:
            self._connection = self._engine.connect()
        return self._connection

    @cached_property
    def has_hash_functions(self) -> bool:
        """Postgres's own. Other databases speak its protocol too."""
        query = sa.text("select count(*) from pg_proc where proname = 'hash_numeric_extended'")
        return self.connection.dialect.name == "postgresql" and bool(self.connection.scalar(query))

    def begin(self) -> None:
        """Starts a snapshot, unless one is under way."""
        if not self._in_transaction:
            self._start_snapshot()
            self._in_transaction = True

    def _start_snapshot(self) -> None:
        """SQLAlchemy begins a transaction by itself."""

    def end(self) -> None:
        self._in_transaction = False
        if self._connection:
            self._connection.rollback()

    def close(self) -> None:
        """Drops the connection without waiting for unread rows. The next use opens another."""
        connection, self._connection, self._in_transaction = self._connection, None, False
        if connection:
            connection.invalidate()
            connection.close()

    @contextmanager
    def translating_errors(self, subject: str) -> Iterator[None]:
        """Turns the driver's errors into ours, and drops a connection that was left in mid-work."""
        try:
            yield
        except self.driver_errors as error:
            self.close()
            cause = getattr(error, "orig", None) or error
            message = " ".join(redact(self.error_text(cause)).split())
            raise self.error_class(cause)(f"Cannot read {subject}: {message}{self.remedy(message)}") from None
        except MissingTableError:
            raise  # The other tables go on in the same snapshot.
        except BaseException:
            self.close()
            raise

    def error_class(self, cause: BaseException) -> type[LakehouseError]:
        return (
            TransientError if type(cause).__name__ in ("OperationalError", "InterfaceError") else SetupError
        )

    def error_text(self, cause: BaseException) -> str:
        return str(cause)

    def remedy(self, message: str) -> str:
        """What to add to the driver's message."""
        return ""

    def table_names(self, schema: str | None) -> list[str]:
        return sorted(sa.inspect(self.connection).get_table_names(schema))

    def view_names(self, schema: str | None) -> list[str]:
        return sorted(sa.inspect(self.connection).get_view_names(schema))

    def primary_key(self, table: Relation) -> list[str]:
        return sa.inspect(self.connection).get_pk_constraint(table.name, table.schema)["constrained_columns"]

    def find_table(self, written: str, schema: str | None) -> Relation:
        inspector = sa.inspect(self.connection)
        if inspector.has_table(written, schema):
            return Relation(written, schema)
        prefix, dot, rest = written.partition(".")
        if dot and prefix in inspector.get_schema_names():
            return self.find_table(rest, prefix)
        names = self.table_names(schema) + self.view_names(schema)
        if name := find_name(written, names):
            return Relation(name, schema)
        raise MissingTableError(f"The database has no table '{written}'. {did_you_mean(written, names)}")

    def describe(self, relation: Relation) -> list[SourceColumn]:
        if relation.query:
            with self.connection.execute(self.no_rows(relation)) as result:
                return [SourceColumn(name, "", None) for name in result.keys()]  # noqa: SIM118
        described = []
        for column in sa.inspect(self.connection).get_columns(relation.name, relation.schema):
            type_name = ""
            with suppress(sa.exc.CompileError):
                type_name = column["type"].compile(self._engine.dialect).lower()
            described.append(SourceColumn(column["name"], type_name, _tag_of(column["type"], type_name)))
        return described

    def require_all_columns(self, table: Relation) -> None:
        """The catalogue may list only the columns that the user has a right to. `*` asks for all."""
        try:
            self.connection.execute(self.no_rows(table)).close()
        except sa.exc.DBAPIError as error:
            if error.orig is None or self.error_class(error.orig) is TransientError:
                raise
            raise SetupError(
                f"Cannot read all the columns of {table.name}: {redact(str(error.orig))}. Grant the right "
                "to read them, or list the ones to load under `select`."
            ) from None

    def apply_row_security(self, relation: Relation, *, accepted: bool) -> None:
        """Makes the snapshot's next reads fail if a policy may hide rows, unless that is `accepted`."""

    def own_rows(
        self, table: Relation, listed: Iterable[Relation], key: Sequence[str], inherited_rows: bool | None
    ) -> Condition:
        """Leaves out the rows that a query of the table returns and that belong to another table."""
        return sa.true()

    def is_collated(self, source: sa.FromClause, column: SourceColumn) -> bool:
        """Whether the column may hold different texts to be equal."""
        return column.tag in (types.TEXT, None)

    def equates_different_texts(self, source: sa.FromClause, column: SourceColumn) -> bool:
        """Tests the collation: a union takes on the column's type and collation, in a view or query too."""
        no_rows: sa.Select[Any] = (
            sa.select(sa.column(column.name).label("sample")).select_from(source).where(sa.text("1 = 0"))
        )
        sample = no_rows.union_all(sa.select(sa.literal_column("'a'"))).subquery("samples")
        others = ("'A'", "'a '", "'á'", "'a-'")
        return (
            self.count(sample, sa.or_(*(sample.c.sample == sa.literal_column(each) for each in others))) > 0
        )

    def matches(
        self,
        source: sa.FromClause,
        condition: Condition,
        keys: Sequence[dict[str, Any]],
        texts: Sequence[str],
    ) -> Iterator[tuple[int, tuple[str, ...]]]:
        """For each row that equals one of the keys: that key's position, and the row's own `texts`."""
        tests = [
            sa.and_(*(sa.column(name) == _untyped(value) for name, value in key.items())) for key in keys
        ]
        flags = [sa.case((test, sa.literal_column("1"))) for test in tests]
        query: sa.Executable = (
            sa.select(*map(sa.column, texts), *flags).select_from(source).where(condition, sa.or_(*tests))
        )
        for row in self.connection.execute(query):
            spelled = tuple(map(str, row[: len(texts)]))
            yield from ((position, spelled) for position, flag in enumerate(row[len(texts) :]) if flag)

    def as_cursor(self, column: SourceColumn) -> SourceColumn:
        """The column, now that it is known to hold times."""
        return column

    def no_rows(self, relation: Relation) -> sa.Select[Any]:
        source = self.source(relation, Window(date(2000, 1, 1), self.zone))
        return sa.select(sa.text("*")).select_from(source).where(sa.text("1 = 0"))

    def source(self, relation: Relation, window: Window) -> sa.FromClause:
        values: dict[str, date] = {"ds": window.day}
        for name, moment in (("start", window.start), ("end", window.end)):
            values[name] = self.query_moment(moment)
            values[f"{name}_utc"] = moment.astimezone(UTC).replace(tzinfo=None)
        return relation.clause({name: self.parameter(name, value) for name, value in values.items()})

    def query_moment(self, moment: datetime) -> datetime:
        """What a query's `:start` or `:end` holds."""
        return moment.replace(tzinfo=None)

    def parameter(self, name: str | None, value: date) -> sa.BindParameter[Any]:
        return sa.bindparam(name, value)

    def between(self, cursor: SourceColumn, start: datetime, end: datetime) -> Condition:
        """Whether the cursor is in `[start, end)`. One without a zone is read in that of each bound."""
        value: sa.ColumnElement[Any] = sa.column(cursor.name)
        tag = cursor.tag
        if tag is Reading.NUMBER or (isinstance(tag, ColumnType) and tag.is_number):
            return sa.or_(*((value >= first) & (value < last) for first, last in epoch_ranges(start, end)))
        if tag is not None and not (isinstance(tag, ColumnType) and tag.is_moment):
            raise SetupError(
                f"The cursor '{cursor.name}' is of type {cursor.type_name}, and must be a date, a timestamp "
                "or an epoch number. Choose another, or cast it in a `query`."
            )
        first, last = (self.parameter(None, self.bound(cursor, moment)) for moment in (start, end))
        return (value >= first) & (value < last)

    def outside(self, cursor: SourceColumn, start: datetime) -> Condition:
        """The rows that no day from `start` on will take."""
        return sa.case((self.between(cursor, start, LATEST), 0), else_=1) == 1

    def bound(self, cursor: SourceColumn, moment: datetime) -> date:
        if cursor.tag == types.TIMESTAMPTZ:
            return moment.astimezone(UTC)
        return (
            moment.astimezone(self.zone).date() if cursor.tag == types.DATE else moment.replace(tzinfo=None)
        )

    def selected(self, column: SourceColumn) -> sa.ColumnElement[Any]:
        return sa.column(column.name)

    def batches(
        self, source: sa.FromClause, columns: Sequence[SourceColumn], condition: Condition
    ) -> Iterator[pa.RecordBatch]:
        query = sa.select(*map(self.selected, columns)).select_from(source).where(condition)
        yield from row_batches(self.stream(query), columns)

    def stream(self, query: sa.Select[Any]) -> sa.CursorResult[Any]:
        # A larger buffer would be measured in rows, whatever their size.
        return self.connection.execute(query, execution_options={"stream_results": True, "max_row_buffer": 1})

    def greatest(self, source: sa.FromClause, column: SourceColumn, condition: Condition) -> object:
        """As a raw batch would hold it. None without rows."""
        newest: sa.Select[Any] = sa.select(
            sa.func.max(sa.column(column.name)).label(column.name)
        ).select_from(source)
        batches = list(self.batches(newest.where(condition).subquery("newest"), [column], sa.true()))
        return next(
            (value for batch in batches for each in batch.columns for value in each.to_pylist() if value),
            None,
        )

    def count(self, source: sa.FromClause, condition: Condition) -> int:
        return self.connection.execute(
            sa.select(sa.func.count()).select_from(source).where(condition)
        ).scalar_one()


def _untyped(value: object) -> sa.BindParameter[Any]:
    """A parameter that takes on the type and the collation of the column that it is compared with."""
    return sa.bindparam(None, value if isinstance(value, int | float | bytes) else str(value), _Untyped())


class _Untyped(sa.types.UserDefinedType[Any]):
    cache_ok = True


def _tag_of(column_type: sa.types.TypeEngine[Any], type_name: str) -> Tag | None:
    try:
        python_type = column_type.python_type
    except NotImplementedError:
        return None
    if python_type is Decimal:
        return exact_number(type_name)
    if python_type is datetime and (getattr(column_type, "timezone", False) or "offset" in type_name):
        return types.TIMESTAMPTZ
    return PYTHON_TYPES.get(python_type)
