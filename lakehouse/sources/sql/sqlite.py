"""SQLite, where any column may hold any value and dates are text or numbers."""

import sqlite3
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from operator import methodcaller
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading, Tag
from lakehouse.errors import LakehouseError, SetupError, TransientError
from lakehouse.sources.cursors import moment_of, text_range
from lakehouse.sources.sql.columns import SourceColumn, exact_number
from lakehouse.sources.sql.database import CONNECT_SECONDS, Condition, Database
from lakehouse.sources.sql.relation import Relation
from lakehouse.transform.epochs import epoch_ranges

# In order: the first word found in a declared type decides, as in SQLite's own rules of affinity.
_TYPE_WORDS: dict[str, Tag] = {
    "bool": types.BOOLEAN,
    "int": types.BIGINT,
    "timestamptz": types.TIMESTAMPTZ,
    "with time zone": types.TIMESTAMPTZ,
    "datetime": types.TIMESTAMP,
    "timestamp": types.TIMESTAMP,
    "date": types.DATE,
    "time": types.TIME,
    "json": types.JSON,
    **dict.fromkeys(("char", "clob", "text", "uuid"), types.TEXT),
    **dict.fromkeys(("real", "floa", "doub"), types.DOUBLE),
}
_DIGITS = "0123456789"
_STORED_AS_DECLARED = (None, types.BIGINT, types.DOUBLE)


class SQLite(Database):
    def engine_options(self) -> dict[str, Any]:
        return {"creator": self._open}

    def _open(self) -> sqlite3.Connection:
        path = Path(self.url.database or "")
        if not path.is_file():
            raise SetupError(f"There is no SQLite file at {path}.")
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode=ro",
            uri=True,
            timeout=CONNECT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.text_factory = methodcaller("decode", "utf-8", "surrogateescape")
        connection.create_function("lakehouse_within", 3, _is_within, deterministic=True)
        connection.create_function("lakehouse_epoch_text", 1, self._epoch_text, deterministic=True)
        return connection

    def _epoch_text(self, number: float) -> str:
        return str(moment_of(number, self.zone) or number)

    def _start_snapshot(self) -> None:
        self.connection.exec_driver_sql("begin")

    def error_class(self, cause: BaseException) -> type[LakehouseError]:
        name = getattr(cause, "sqlite_errorname", "")
        return TransientError if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")) else SetupError

    def describe(self, relation: Relation) -> list[SourceColumn]:
        """Only a view tells the declared types of a query's columns."""
        query = self.no_rows(relation).compile(self.connection, compile_kwargs={"literal_binds": True})
        self.connection.exec_driver_sql(f"create temp view lakehouse_described as {query}")
        columns = self.connection.exec_driver_sql("pragma temp.table_info(lakehouse_described)").all()
        self.connection.exec_driver_sql("drop view temp.lakehouse_described")
        return [_column(column.name, column.type.lower()) for column in columns]

    def is_collated(self, source: sa.FromClause, column: SourceColumn) -> bool:
        return super().is_collated(source, column) and self.equates_different_texts(source, column)

    def as_cursor(self, column: SourceColumn) -> SourceColumn:
        return replace(column, tag=Reading.STRING) if column.tag == types.TEXT else column

    def selected(self, column: SourceColumn) -> sa.ColumnElement[Any]:
        """A number in a column that is declared to hold times is an epoch, and is read as that time."""
        value = super().selected(column)
        if column.tag not in (types.TIMESTAMP, types.TIMESTAMPTZ):
            return value
        is_number = sa.func.typeof(value).in_(["integer", "real"])
        return sa.case((is_number, sa.func.lakehouse_epoch_text(value)), else_=value)

    def parameter(self, name: str | None, value: date) -> sa.BindParameter[Any]:
        return sa.bindparam(name, str(value))

    def between(self, cursor: SourceColumn, start: datetime, end: datetime) -> Condition:
        """Ranges, which an index can serve, find the candidates. Python decides only unusual formats."""
        value: sa.ColumnElement[Any] = sa.column(cursor.name)
        ranges = [text_range(start, end), *epoch_ranges(start, end)]
        is_near = sa.or_(*((value >= first) & (value < last) for first, last in ranges))
        clock = sa.func.substr(sa.func.replace(value, "T", " ").concat(" 00:00:00"), 1, 19)
        # Arithmetic turns an impossible date into another one.
        is_possible = sa.func.datetime(clock, "+0 days") == clock
        rest = sa.func.substr(value, 20)
        after_fraction = sa.func.ltrim(sa.func.substr(rest, 2), _DIGITS)
        offset = sa.case((sa.func.substr(rest, 1, 1) == ".", after_fraction), else_=rest)
        has_offset = (offset == "Z") | offset.bool_op("glob")("[-+][01][0-9]:[0-5][0-9]")
        usual = sa.case(
            (offset == "", _within(clock, start, end)),
            (
                has_offset,
                _within(sa.func.datetime(clock.concat(offset)), start.astimezone(UTC), end.astimezone(UTC)),
            ),
        )
        unusual = sa.case(
            (_has_other_than(value, " -~"), 0),  # Python cannot be handed text that is not UTF-8.
            else_=sa.func.lakehouse_within(value, start.isoformat(), end.isoformat()),
        )
        # Most values are decided by this one test, at a third of the cost.
        is_local = sa.func.datetime(value, "+0 days") == clock
        if self.zone.key != "UTC" or start.utcoffset() or end.utcoffset():
            is_local &= ~value.bool_op("glob")("??????????*[-+Zz]*")
        decision = sa.case(
            (sa.func.typeof(value) != "text", 1),
            (is_local, _within(clock, start, end)),
            else_=sa.func.coalesce(sa.case((is_possible, usual)), unusual),
        )
        return is_near & (decision == 1)


def _within(clock: sa.ColumnElement[Any], start: datetime, end: datetime) -> Condition:
    """BETWEEN works the clock out once, where two comparisons would twice."""
    first, after = (moment.replace(tzinfo=None, microsecond=0) for moment in (start, end))
    return clock.between(str(first), str(after - timedelta(seconds=1)))


def _is_within(value: object, start_text: str, end_text: str) -> bool:
    start, end = datetime.fromisoformat(start_text), datetime.fromisoformat(end_text)
    first, second = moment_of(value, start.tzinfo), moment_of(value, end.tzinfo)
    return bool(first and second and start <= first and second < end)


def _has_other_than(text: sa.ColumnElement[Any], characters: str) -> Condition:
    return text.bool_op("glob")(f"*[^{characters}]*")


def _column(name: str, type_name: str) -> SourceColumn:
    tag = next((tag for word, tag in _TYPE_WORDS.items() if word in type_name), None)
    if tag is None and type_name.startswith(("num", "dec", "money")):
        tag = exact_number(type_name)
    return SourceColumn(name, type_name, tag, as_text=tag not in _STORED_AS_DECLARED)
