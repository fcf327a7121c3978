"""The interface of a SQL engine's adapter, with the behaviour that most engines share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, ClassVar

import pyarrow as pa

from lakehouse.config.table import TableConfig
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.types import ColumnType, Kind
from lakehouse.destinations.sql.relations import Columns, Relation, SqlType, derived_name, listed, quote
from lakehouse.errors import LakehouseError, SetupError
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanTable

DbtTarget = tuple[dict[str, Any], dict[str, str]]
DBT_SCHEMA = "marts"


class MissingTableError(SetupError):
    """A statement named a table or schema that does not exist."""


class OutsideTransaction(Exception):
    """Asks to roll back, run these statements outside a transaction, and try again."""

    def __init__(self, statements: Sequence[str]) -> None:
        self.statements = statements


@dataclass(frozen=True)
class Placement:
    """The columns by which an engine with several nodes distributes and sorts a table."""

    joined_on: tuple[str, ...] = ()
    options: TableConfig | None = None
    """The user's choices, which apply to a top-level table only."""
    is_updated: bool = False
    """Whether loads change its rows in place."""


@dataclass(frozen=True)
class Stage:
    """A temporary table that holds one flat table of one day."""

    relation: Relation
    rows: int
    values: dict[str, str]
    """For each column, the expression that reads it from the alias `staged`."""

    @classmethod
    def of(cls, relation: Relation, rows: int) -> "Stage":
        return cls(relation, rows, {name: f"staged.{quote(name)}" for name in relation.columns})


class Engine(ABC):
    """An adapter for one SQL database: its connection, dialect, DDL and bulk loading."""

    limits: ClassVar[Limits] = Limits()
    type_names: ClassVar[dict[Kind, str]] = {}
    has_indexes: ClassVar[bool] = False
    has_roles: ClassVar[bool] = False
    what_wiping_leaves: ClassVar[str]
    bytewise: ClassVar[str] = ""
    """Follows a text expression to make it sort by its bytes."""
    column_catalogs: ClassVar[tuple[str, ...]] = ("information_schema.columns",)
    """The system views that list columns, in the order in which to ask them."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self._open: object | None = None
        """The connection, if there is one."""
        self._temporary: dict[str, Relation] = {}
        self._created: set[Relation] = set()
        """The permanent tables that this transaction has made."""

    # The connection

    @abstractmethod
    def execute(self, statement: str) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def rows(self, query: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def first_row(self, statement: str, values: Sequence[Any]) -> tuple[Any, ...] | None:
        """Runs a user's statement, with the values bound to `$1`, `$2`…"""

    def run_script(self, script: str) -> None:
        """Runs a user's statements within the open transaction."""
        self.execute(script)

    @abstractmethod
    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        """Runs a user's statement. Yields at least one batch."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def dbt_target(self) -> DbtTarget: ...

    @abstractmethod
    def handed_over(self) -> AbstractContextManager[None]: ...

    @property
    def exists(self) -> bool:
        return True

    @abstractmethod
    def begin(self, lock: str) -> None:
        """Starts a transaction, once no other holds the lock of that name."""

    @contextmanager
    def transaction(self, lock: str) -> Iterator[None]:
        try:
            self.begin(lock)
            yield
            self.execute("; ".join([*(f"DROP TABLE {each}" for each in self._temporary.values()), "COMMIT"]))
        except BaseException:
            with suppress(LakehouseError):
                if self._open is not None:
                    self.execute("ROLLBACK")
            raise
        finally:
            self._temporary.clear()
            self._created.clear()

    # Dialect

    def literal(self, value: str | int | date | None) -> str:
        if isinstance(value, datetime):
            return f"CAST('{value.isoformat(' ')}' AS TIMESTAMPTZ)"
        if isinstance(value, date):
            return f"DATE '{value.isoformat()}'"
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        return "NULL" if value is None else str(value).upper()

    def sized(self, column_type: ColumnType, longest: int = 0) -> SqlType:
        """The type for a new column whose longest value has that many bytes."""
        return SqlType(column_type)

    def type_sql(self, sql_type: SqlType) -> str:
        return self.type_names.get(sql_type.type.kind, str(sql_type.type).upper())

    def is_same(self, left: str, right: str, column_type: ColumnType) -> str:
        """A condition that is null where either value is. `=` takes -0 for 0, and in JSON 1.0 for 1."""
        as_text = f"CAST({left} AS VARCHAR) = CAST({right} AS VARCHAR)"
        if column_type.kind is Kind.DOUBLE:
            return f"CASE WHEN {left} = 0 THEN {as_text} ELSE {left} = {right} END"
        return as_text if column_type.kind is Kind.JSON else f"{left} = {right}"

    def define(self, columns: Columns) -> str:
        return ", ".join(f"{quote(name)} {self.type_sql(sql_type)}" for name, sql_type in columns.items())

    # Tables

    def relation(self, schema: str, name: str) -> Relation:
        return Relation((schema,), name)

    def describe(self, relations: Sequence[Relation]) -> None:
        """Fills in the columns that each table has now."""
        by_key = {relation.key: relation for relation in relations}
        for schema, table, column, type_name in self._catalog(list(by_key)):
            if sql_type := SqlType.from_catalog(type_name):
                by_key[schema, table].columns[column] = sql_type
            else:
                by_key[schema, table].foreign_columns.add(column)

    @abstractmethod
    def _catalog(self, tables: Sequence[tuple[str, str]]) -> Iterable[tuple[str, str, str, str]]:
        """The schema, table, name and type of each of these tables' columns."""

    def create(self, relation: Relation, columns: Columns, placement: Placement) -> None:
        if relation.namespace:
            self._create_schema(relation.namespace)
            self._created.add(relation)
        else:
            self._temporary[relation.name] = relation
        relation.columns = dict(columns)
        kind = "TABLE" if relation.namespace else "TEMP TABLE"
        self.execute(f"CREATE {kind} {relation} ({self.define(columns)}){self._options(relation, placement)}")

    def _create_schema(self, namespace: tuple[str, ...]) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {'.'.join(map(quote, namespace))}")

    def _options(self, relation: Relation, placement: Placement) -> str:
        return ""

    def place(self, relation: Relation, placement: Placement) -> None:  # noqa: B027
        """Lays an existing table out as a new one would be."""

    def add_column(self, relation: Relation, name: str, sql_type: SqlType) -> None:
        self.execute(f"ALTER TABLE {relation} ADD COLUMN {self.define({name: sql_type})}")
        relation.columns[name] = sql_type

    def drop_column(self, relation: Relation, name: str) -> None:
        self.execute(f"ALTER TABLE {relation} DROP COLUMN {quote(name)}")

    def retype(self, relation: Relation, columns: Columns, *, keep_values: bool) -> None:
        for name, sql_type in columns.items():
            type_name = self.type_sql(sql_type)
            value = f"CAST({quote(name) if keep_values else 'NULL'} AS {type_name})"
            self.execute(f"ALTER TABLE {relation} ALTER COLUMN {quote(name)} TYPE {type_name} USING {value}")
        relation.columns.update(columns)

    def index(self, relation: Relation, names: Sequence[str]) -> None:  # noqa: B027
        """Makes sure that rows can be found by these columns, where the engine needs help with that."""

    def temp_table(self, purpose: str, columns: Columns, joined_on: Sequence[str] = ()) -> Relation:
        """An empty table that lasts until the transaction ends, or the next call with the same purpose."""
        relation = Relation((), derived_name(f"_{purpose}", self.define(columns), joined_on), dict(columns))
        if relation.name not in self._temporary or not self._recycle(relation):
            self.create(relation, columns, Placement(tuple(joined_on)))
        return relation

    def _recycle(self, relation: Relation) -> bool:
        """Empties a temporary table, or drops it and returns False."""
        self.execute(f"DROP TABLE {relation}")
        return False

    def insert(self, relation: Relation, query: str, names: Iterable[str] | None = None) -> int:
        return self.execute(f"INSERT INTO {relation} ({listed(names or relation.columns)}) {query}")

    def updates_in_place(self, relation: Relation) -> bool:
        """Whether overwriting rows is cheaper than deleting and inserting them, and can fail no more."""
        return False

    def analyze(self, relation: Relation) -> None:  # noqa: B027
        """Updates the planner's statistics for a temporary table that has just been filled."""

    def confirm_keys(self, relation: Relation, key: Sequence[str]) -> None:  # noqa: B027
        """Raises if the engine would take two different keys in this table for one."""

    # Rows

    @property
    def reads_the_lake(self) -> bool:
        """Whether the engine fetches Parquet itself, so that every row has to pass through a stage."""
        return False

    @abstractmethod
    def copy(self, relation: Relation, batches: Iterable[pa.RecordBatch]) -> int:
        """Adds batches that have some of the table's columns, in its types. Returns the engine's count."""

    def stage(self, purpose: str, flat: CleanTable, joined_on: Sequence[str]) -> Stage:
        columns = {each.name: self.sized(each.type) for each in flat.columns}
        relation = self.temp_table(purpose, columns, joined_on)
        return Stage.of(relation, self.copy(relation, self.lake.read(flat.files)))

    # Upkeep

    @abstractmethod
    def maintain(self, relations: Sequence[Relation]) -> None: ...

    @abstractmethod
    def wipe(self, relations: Sequence[Relation]) -> None:
        """Gets the rows that were deleted from these tables out of the engine's files."""

    def grantees(self, named: Iterable[str]) -> dict[str, str]:
        """How GRANT spells each role but our own, by the name that `grants:` gives it.

        An engine that cannot list its roles takes those of `named` on trust.
        """
        return {}

    def drop_abandoned(self) -> int:
        """Temporary tables die with their transaction, so most engines leave nothing behind."""
        return 0
