"""MySQL and MariaDB, through PyMySQL."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading, Tag
from lakehouse.errors import LakehouseError, SetupError, TransientError
from lakehouse.sources.sql.columns import SourceColumn, exact_number, row_batches
from lakehouse.sources.sql.database import CONNECT_SECONDS, Condition, Database
from lakehouse.sources.sql.mysql_packing import Packing
from lakehouse.sources.sql.relation import Relation

try:
    from pymysql import MySQLError
    from pymysql.constants import FIELD_TYPE
    from pymysql.converters import conversions
except ImportError:
    raise SetupError("Reading MySQL or MariaDB needs a driver. Run: pip install 'pymysql[rsa]'") from None

_TAGS: dict[str, Tag] = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year"), types.BIGINT),
    **dict.fromkeys(("float", "double"), types.DOUBLE),
    **dict.fromkeys(("char", "varchar", "tinytext", "text", "mediumtext", "longtext"), types.TEXT),
    **dict.fromkeys(("enum", "set", "uuid", "inet4", "inet6"), types.TEXT),
    **dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), types.BINARY),
    "vector": types.BINARY,
    "date": types.DATE,
    "time": types.TIME,
    "datetime": types.TIMESTAMP,
    "timestamp": types.TIMESTAMPTZ,
    "json": types.JSON,
}
_UNSIGNED_64 = types.decimal(20, 0)

# All that the protocol says of a query's columns. It does not tell text from binary, or the sign.
_QUERY_TYPES: dict[object, str] = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.BIT: "bit",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.NEWDECIMAL: "decimal",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.TIME: "time",
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.TIMESTAMP: "timestamp",
    FIELD_TYPE.JSON: "json",
}
# Arrow parses these far faster than the driver, and zero dates survive as text.
_READ_AS_TEXT = {"decimal", "date", "time", "datetime", "timestamp"}
# Too many connections, a shutdown, a lock, a deadlock, a changed table or a killed query.
_RETRYABLE_CODES = {1040, 1053, 1203, 1205, 1213, 1317, 1412, 1927, 4031}
_CLIENT_CODES = range(2000, 3000)


class MySQL(Database):
    driver_errors = (sa.exc.SQLAlchemyError, MySQLError)
    change_log = "lakehouse.sources.sql.binlog.log:Binlog"

    def engine_options(self) -> dict[str, Any]:
        as_text = {code for code, name in _QUERY_TYPES.items() if name in _READ_AS_TEXT}
        return {
            "isolation_level": "REPEATABLE READ",
            "connect_args": {
                "conv": {kind: convert for kind, convert in conversions.items() if kind not in as_text},
                "connect_timeout": CONNECT_SECONDS,
                # The server hangs up on a client that pauses for a minute in mid-result.
                # A server's `sql_select_limit` would cut every result short in silence.
                "init_command": "set time_zone = '+00:00', net_write_timeout = 3600, "
                f"sql_select_limit = {2**64 - 1}",
            },
        }

    def _start_snapshot(self) -> None:
        self.connection.exec_driver_sql("start transaction with consistent snapshot, read only")

    def error_class(self, cause: BaseException) -> type[LakehouseError]:
        code = cause.args[0] if cause.args else None
        return TransientError if code in _RETRYABLE_CODES or code in _CLIENT_CODES else SetupError

    def error_text(self, cause: BaseException) -> str:
        """The driver puts all its message in quotes, for which it would be hidden as a row's value."""
        return ": ".join(map(str, cause.args))

    def describe(self, relation: Relation) -> list[SourceColumn]:
        if relation.query is None:
            name = relation.quoted(self.connection.dialect)
            columns = self.connection.exec_driver_sql(f"show columns from {name}")
            return [source_column(column.Field, column.Type.lower()) for column in columns]
        with self.connection.execute(self.no_rows(relation)) as result:
            return [
                source_column(name, _QUERY_TYPES.get(code, ""))
                for name, code, *_ in result.cursor.description
            ]

    def bound(self, cursor: SourceColumn, moment: datetime) -> date:
        bound = super().bound(cursor, moment)
        return bound.replace(tzinfo=None) if isinstance(bound, datetime) else bound

    def selected(self, column: SourceColumn) -> sa.ColumnElement[Any]:
        value = super().selected(column)
        match column.base_type.partition(" ")[0]:
            case "timestamp":
                return sa.func.concat(value, "+00:00")
            case "bit":
                return sa.cast(value, sa.Numeric(20, 0))
            case "vector":  # The driver would take its bytes for text.
                return sa.cast(value, sa.LargeBinary)
            case "float":  # The server would print only six digits.
                return value + sa.literal_column("0e0")
        return value

    def batches(
        self, source: sa.FromClause, columns: Sequence[SourceColumn], condition: Condition
    ) -> Iterator[pa.RecordBatch]:
        packing = Packing(columns)
        query = sa.select(*packing.selected(self.selected)).select_from(source).where(condition)
        yield from row_batches(self.stream(query), columns, packing.transposed)


def source_column(name: str, type_name: str) -> SourceColumn:
    base = type_name.partition("(")[0].partition(" ")[0]
    tag: Tag | None = _TAGS.get(base)
    if base == "decimal":
        tag = exact_number(type_name)
    elif base == "bit":
        tag = Reading.NUMBER
    elif base == "bigint" and "unsigned" in type_name:
        tag = _UNSIGNED_64
    return SourceColumn(name, type_name, tag)
