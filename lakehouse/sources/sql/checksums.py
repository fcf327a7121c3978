"""Has Postgres or MySQL hash each row, and add the hashes up."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import sqlalchemy as sa

from lakehouse.config.days import Window
from lakehouse.config.project import Table
from lakehouse.core.columns import types
from lakehouse.core.columns.raw import RAW_CHECKSUM
from lakehouse.lake.manifest import fingerprint
from lakehouse.sources.checksums import BUCKET_BITS, SUMS, Buckets, Checksums, signed
from lakehouse.sources.sql.columns import SourceColumn
from lakehouse.sources.sql.database import Condition, Database
from lakehouse.sources.sql.postgres_columns import quoted
from lakehouse.transform.shape_rules import ShapeRules

if TYPE_CHECKING:
    from lakehouse.sources.sql.reader import Plan

Expression = sa.ColumnElement[Any]
Reading = Callable[[], AbstractContextManager[tuple[Database, "Plan"]]]

_MOST_RANGES = 2000
_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "integer", "bigint")


class SqlChecksums(Checksums):
    """A table's checksums cover the columns that are read and not dropped."""

    division = "/"
    _selection: tuple[Sequence[SourceColumn], sa.Select[Any]] | None = None
    """The last read's, which serves for the next day too."""
    number_list = "({})"

    def __init__(
        self, table: Table[Any], columns: Sequence[SourceColumn], key: Sequence[str], reading: Reading
    ) -> None:
        rules = ShapeRules(table.config, ())
        self._columns = [each for each in columns if not rules.is_dropped((each.name,))]
        self._reading, self._window = reading, table.source.window(table.source.start_date)
        self._key = [each for name in key for each in columns if each.name == name]
        first = self._key[0] if self._key else None
        is_integer = first and first.tag == types.BIGINT and first.base_type.split()[0] in _INTEGERS
        self.integer_key = first.name if first and is_integer else None
        self.key_bits = BUCKET_BITS if first and not is_integer else 0
        described = [(each.name, each.type_name, str(each.tag)) for each in self._columns]
        self.signature = fingerprint(type(self).__name__, described, key if self.key_bits else ())[:12]

    @abstractmethod
    def hash(self, database: Database, columns: Sequence[SourceColumn]) -> Expression:
        """32 bits. No sum of them may stay the same when two rows swap a value."""

    def prepare_sums(self, database: Database) -> None:
        """Sets up the snapshot for a scan of the whole table."""

    def batches(
        self, database: Database, source: sa.FromClause, columns: Sequence[SourceColumn], condition: Condition
    ) -> Iterator[pa.RecordBatch]:
        """As `Database.batches`, with each row's checksum."""
        if self._selection is None or self._selection[0] != columns:
            values = [
                *(sa.column(each.name) for each in columns),
                self._checksum(database).label(RAW_CHECKSUM),
            ]
            self._selection = (columns, sa.select(*values))
        rows = self._selection[1].select_from(source).where(condition).subquery("checked")
        selected = [*columns, SourceColumn(RAW_CHECKSUM, "bigint", types.BIGINT)]
        return (signed(batch, self.signature) for batch in database.batches(rows, selected, sa.true()))

    def key_span(self) -> int:
        with self._reading() as (database, plan):
            key: Expression = sa.column(str(self.integer_key))
            ends = sa.select(sa.func.min(key).label("low"), sa.func.max(key).label("high"))
            found = ends.select_from(database.source(plan.relation, self._window)).subquery("ends")
            columns = [SourceColumn(name, "bigint", types.BIGINT) for name in ("low", "high")]
            [row] = (row for each in database.batches(found, columns, sa.true()) for row in each.to_pylist())
        return int((row["high"] or 0) - (row["low"] or 0))

    def sums(self, buckets: Buckets) -> Iterator[pa.RecordBatch]:
        with self._reading() as (database, plan):
            self.prepare_sums(database)
            values = [
                self._bucket(database, buckets),
                sa.func.count(),
                sa.func.sum(self.hash(database, self._columns)),
            ]
            sums = (
                sa.select(*(value.label(name) for value, name in zip(values, SUMS.names, strict=True)))
                .select_from(database.source(plan.relation, self._window))
                .where(plan.own_rows)
                .group_by(sa.text("1"))
            )
            columns = [SourceColumn(name, "bigint", types.BIGINT) for name in SUMS.names]
            yield from (
                each.cast(SUMS) for each in database.batches(sums.subquery("sums"), columns, sa.true())
            )

    def read(self, buckets: Buckets, chosen: Sequence[int] | None) -> Iterator[pa.RecordBatch]:
        with self._reading() as (database, plan):
            condition = plan.own_rows
            if chosen is not None:
                condition &= self._among(database, buckets, chosen)
            yield from plan.batches(database, self._window, condition)

    def versions(self, window: Window) -> Iterator[pa.RecordBatch]:
        with self._reading() as (database, plan):
            columns = [
                each for each in plan.columns if each.name in (*plan.key, plan.cursor and plan.cursor.name)
            ]
            yield from replace(plan, columns=columns).batches(database, window, plan.inside(database, window))

    def read_among(self, window: Window, checksums: Sequence[int] | None) -> Iterator[pa.RecordBatch]:
        with self._reading() as (database, plan):
            condition = plan.inside(database, window)
            if checksums is not None:
                listed = self.number_list.format(",".join(map(str, map(int, checksums))))
                condition &= self._checksum(database).bool_op("IN")(sa.literal_column(listed))
            yield from plan.batches(database, window, condition)

    def _checksum(self, database: Database) -> Expression:
        checksum = self.hash(database, self._columns)
        if not self.key_bits:
            return checksum
        key = self._bucket(database, Buckets(None, 2**self.key_bits))
        return (checksum * sa.cast(_number(2**self.key_bits), sa.BigInteger)) + key

    def _bucket(self, database: Database, buckets: Buckets) -> Expression:
        if buckets.column is None:
            hashed = self.hash(database, self._key if self.key_bits else self._columns)
            return hashed.op("&")(_number(buckets.size - 1)).self_group()
        return sa.func.coalesce(sa.column(buckets.column), _number(0)).op(self.division)(
            _number(buckets.size)
        )

    def _among(self, database: Database, buckets: Buckets, chosen: Sequence[int]) -> Condition:
        if not chosen:
            return sa.literal_column("1") == _number(0)
        if buckets.column is None or len(chosen) > _MOST_RANGES:
            return self._bucket(database, buckets).self_group().in_(list(map(_number, chosen)))
        key: Expression = sa.column(buckets.column)
        rest = buckets.size - 1
        bounds = [
            (at * buckets.size - rest * (at <= 0), at * buckets.size + rest * (at >= 0)) for at in chosen
        ]
        ranges = [
            key.between(_number(max(low, -(2**63))), _number(min(high, 2**63 - 1))) for low, high in bounds
        ]
        return sa.or_(*ranges, *[key.is_(None)] * (0 in chosen))


class PostgresChecksums(SqlChecksums):
    """The server's own hash functions, which are far faster than turning a row into text."""

    number_list = "(select unnest(cast(array[{}] as bigint[])))"  # Before version 14, a list is not hashed.
    _FUNCTIONS = {
        "smallint": "hashint2extended",
        "integer": "hashint4extended",
        "bigint": "hashint8extended",
        "real": "hashfloat4extended",
        "double precision": "hashfloat8extended",
        "uuid": "uuid_hash_extended",
        "timestamp without time zone": "timestamp_hash_extended",
        "time without time zone": "time_hash_extended",
    }
    _SHORTCUTS = {"date": "hashdateextended", "timestamp with time zone": "timestamptz_hash_extended"}
    """Since version 18. They give what `_hash` does."""

    def hash(self, database: Database, columns: Sequence[SourceColumn]) -> Expression:
        functions = self._FUNCTIONS
        if (database.connection.dialect.server_version_info or ()) >= (18,):
            functions = functions | self._SHORTCUTS
        hashes = []
        for column in columns:
            value, (seed, if_null) = quoted(column.name), _seeds(column.name)
            name = functions.get(column.base_type)
            hashed = f"{name}({value}, {seed})" if name else self._hash(column.base_type, value, seed)
            hashes.append(f"coalesce({hashed}, {if_null})")
        return sa.literal_column(f"hashint8({_balanced(hashes, '#')})", sa.Integer)

    def _hash(self, base_type: str, value: str, seed: int) -> str:
        match base_type:
            case "boolean":
                return f"hashint4extended({value}::integer, {seed})"
            case "date":  # Subtraction refuses `infinity`.
                bounded = f"least(greatest({value}, date '4713-01-01 BC'), date '5874897-01-01')"
                hashed = f"hashint4extended({bounded} - date '2000-01-01', {seed})"
                return f"case when {value} is not null then {hashed} end"
            case "timestamp with time zone":
                return f"timestamp_hash_extended(timezone(interval '0', {value}), {seed})"
            case "numeric":  # Its hash leaves out the sign.
                return f"hash_numeric_extended({value}, {seed} + (numeric_cmp({value}, 0) << 8))"
        # A column's own collation may take different texts for equal.
        return f'hashtextextended({value}::text collate "C", {seed})'

    def prepare_sums(self, database: Database) -> None:
        """The planner expects a group for each row, and so would sort them all, in one process."""
        settings = {"enable_sort": "off", "parallel_tuple_cost": "0", "work_mem": "32MB"}
        row = sa.select(*(sa.func.set_config(*each, True) for each in settings.items())).subquery("settings")
        database.count(row, sa.true())


class MySQLChecksums(SqlChecksums):
    division = "DIV"

    def hash(self, database: Database, columns: Sequence[SourceColumn]) -> Expression:
        """CRCs are linear, and writing them out in decimal between the two rounds breaks that."""
        crcs = [sa.func.ifnull(sa.func.crc32(database.selected(each)), _number(-1)) for each in columns]
        return sa.func.crc32(sa.func.concat_ws(sa.literal_column("','"), *crcs))


def checksums_for(
    database: Database,
    table: Table[Any],
    columns: Sequence[SourceColumn],
    key: Sequence[str],
    reading: Reading,
) -> SqlChecksums | None:
    """A checksum would let a masked value be guessed, and says nothing of the key that a transform gives."""
    if (
        not table.config.is_swept
        or table.config.asks_for_a_day
        or table.config.mask
        or table.config.transform
    ):
        return None
    dialect = database.connection.dialect
    if dialect.name in ("mysql", "mariadb"):
        return MySQLChecksums(table, columns, key, reading)
    if database.has_hash_functions:
        return PostgresChecksums(table, columns, key, reading)
    return None


def _number(value: int) -> Expression:
    return sa.literal_column(f"({int(value)})" if value < 0 else str(int(value)))


@lru_cache(4096)
def _seeds(column: str) -> list[int]:
    return [int(fingerprint(column, each)[:15], 16) for each in range(2)]


def _balanced(values: Sequence[str], operator: str) -> str:
    """A chain of a wide table's columns would be too deep for the server."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return f"({_balanced(values[:half], operator)} {operator} {_balanced(values[half:], operator)})"
