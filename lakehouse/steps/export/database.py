"""Exports into a table of another database: one transaction replaces the step's earlier rows."""

from collections.abc import Iterator
from datetime import UTC, date, timedelta
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from lakehouse.config.exports import ExportConfig
from lakehouse.config.project import Step
from lakehouse.core.columns.types import MAX_PRECISION
from lakehouse.core.redaction import redact
from lakehouse.errors import DataError, SetupError
from lakehouse.sources.sql.engines import database_url
from lakehouse.steps.export.formats import flat
from lakehouse.steps.statements import variables_in
from lakehouse.steps.variables import Variables
from lakehouse.transform.parsing import survives_double

STEP, DAY = "_export", "_export_ds"
_MONTHS = {"this_month", "previous_month"}
_MYSQL = ("mysql", "mariadb")


def export_table(
    step: Step, config: ExportConfig, variables: Variables, batches: Iterator[pa.RecordBatch]
) -> str:
    """Returns the table's name. Each row is marked with the step and the day, so that others' rows stay."""
    schema, _, name = str(config.table).rpartition(".")
    day = variables["ds"]
    batches = (_marked(batch, step, day) for batch in batches)
    first = next(batches)
    try:
        engine = sa.create_engine(database_url(config.to.resolve(), step.project), poolclass=sa.NullPool)
        with engine.connect() as connection:
            table = _prepared(connection, schema or None, name, first.schema)
            connection.commit()  # MySQL would do so by itself.
            own = (table.c[STEP] == step.name) & table.c[DAY].between(*_days_replaced(step, config, day))
            connection.execute(table.delete().where(own))
            for batch in filter(len, chain([first], batches)):
                _refuse_rounding(batch, table, engine.dialect.name)
                _insert(connection, table, batch)
            connection.commit()
    except ImportError as error:
        raise SetupError(f"The database's driver is missing. Run: pip install {error.name}") from None
    except sa.exc.SQLAlchemyError as error:
        # SQLAlchemy's own message would quote the rows.
        cause = getattr(error, "orig", None) or error
        raise SetupError(
            f"Cannot write {config.table}: {type(cause).__name__}: {redact(str(cause))}"
        ) from None
    return str(config.table)


def _marked(batch: pa.RecordBatch, step: Step, day: date) -> pa.RecordBatch:
    if taken := {STEP, DAY} & {*batch.schema.names}:
        raise DataError(f"The export adds the column `{min(taken)}` itself. Leave it out of the query.")
    columns = [*map(flat, batch.columns), pa.repeat(step.name, len(batch)), pa.repeat(day, len(batch))]
    return pa.record_batch(columns, [*batch.schema.names, STEP, DAY])


def _days_replaced(step: Step, config: ExportConfig, day: date) -> tuple[date, date]:
    """Those for which the query is the same: the day, its month, or all."""
    written = {name: getattr(value, "written", "") for name, value in step.config.variables.items()}
    changing = {
        name for name in variables_in(config.query) if "{" in written.get(name, "{").replace("${", "")
    }
    if not changing:
        return date(1900, 1, 1), date(2999, 12, 31)
    if changing <= _MONTHS:
        return day.replace(day=1), (day.replace(day=1) + timedelta(31)).replace(day=1) - timedelta(1)
    return day, day


def _prepared(connection: sa.Connection, schema: str | None, name: str, columns: pa.Schema) -> sa.Table:
    """The table as the database has it, once it has every column."""
    dialect = connection.dialect
    wanted = [
        sa.Column(each.name, sa.String(255) if each.name == STEP else _sql_type(each.type, dialect.name))
        for each in columns
    ]
    table = sa.Table(name, sa.MetaData(), *wanted, schema=schema)
    if not sa.inspect(connection).has_table(name, schema):
        sa.Index(f"{name[:50]}{STEP}", table.c[STEP], table.c[DAY])
        table.create(connection)
    held = {each["name"].lower(): each["type"] for each in sa.inspect(connection).get_columns(name, schema)}
    for column in wanted:
        if column.name.lower() not in held:
            added = sa.schema.CreateColumn(column).compile(dialect=dialect)
            connection.exec_driver_sql(
                f"ALTER TABLE {dialect.identifier_preparer.format_table(table)} ADD {added}"
            )
        column.info["held"] = held.get(column.name.lower(), column.type)
    return table


def _sql_type(kind: pa.DataType, dialect: str) -> sa.types.TypeEngine[Any]:
    of = pa.types
    if of.is_decimal(kind):
        # Another day's result may have more digits after the point.
        is_unsized = dialect in ("postgresql", "sqlite") and kind.precision == MAX_PRECISION
        return sa.Numeric() if is_unsized else sa.Numeric(kind.precision, kind.scale)
    choices: list[tuple[bool, sa.types.TypeEngine[Any]]] = [
        (of.is_boolean(kind), sa.Boolean()),
        (of.is_uint64(kind), sa.Numeric(20, 0)),
        (of.is_integer(kind), sa.BigInteger()),
        (of.is_floating(kind), sa.Double()),
        (of.is_date(kind), sa.Date()),
        (of.is_time(kind), sa.Time().with_variant(mysql.TIME(fsp=6), *_MYSQL)),
        (of.is_binary(kind), sa.LargeBinary().with_variant(mysql.LONGBLOB(), *_MYSQL)),
        (
            of.is_timestamp(kind),
            sa.DateTime(bool(getattr(kind, "tz", None))).with_variant(mysql.DATETIME(fsp=6), *_MYSQL),
        ),
    ]
    return next((each for fits, each in choices if fits), sa.Text().with_variant(mysql.LONGTEXT(), *_MYSQL))


def _refuse_rounding(batch: pa.RecordBatch, table: sa.Table, dialect: str) -> None:
    """Databases round a number to its column without a word."""
    for name, values in zip(batch.schema.names, batch.columns, strict=True):
        if not (pa.types.is_decimal(values.type) or pa.types.is_floating(values.type)):
            continue
        held = table.c[name].info["held"]
        scale = 0 if isinstance(held, sa.Integer) else getattr(held, "scale", None)
        if dialect == "sqlite":
            is_exact = (
                pa.types.is_floating(values.type) or not survives_double(values.cast(pa.string())).false_count
            )
        else:
            is_exact = scale is None or not pc.equal(pc.round(values, scale), values).false_count
        if not is_exact:
            raise DataError(
                f"`{name}` has more digits than its column in {table.name} holds. "
                "Round it in the query, cast it to text, or widen the column."
            )


def _insert(connection: sa.Connection, table: sa.Table, batch: pa.RecordBatch) -> None:
    # A database without zones drops a time's offset, so each is sent in UTC.
    columns = (
        each.cast(pa.timestamp("us", str(UTC))) if getattr(each.type, "tz", None) else each
        for each in batch.columns
    )
    rows = zip(*(each.to_pylist() for each in columns), strict=True)
    names = batch.schema.names
    connection.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in rows])
