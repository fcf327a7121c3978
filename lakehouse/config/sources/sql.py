"""The options of `type: sql`: a SQL database."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from lakehouse.config.model import Deferred, Names
from lakehouse.config.sources.database import DatabaseSource, DatabaseTable

# Quoted text and comments are matched first, so that a parameter's name inside them is left alone.
QUERY_PARAMETER = re.compile(
    r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|(?<![:\w]):(?P<name>ds|start|end|start_utc|end_utc)\b""",
    re.DOTALL,
)


class SqlTable(DatabaseTable):
    table: str | None = None
    """Its name in the database, as `name` or `schema.name`, where that differs from its name here."""
    query: str | None = None
    """A `select` statement, in place of a table. It may use `:ds`, `:start` and `:end`."""
    select: Names = ()
    """The columns to read; by default all. The key and the cursor are always among them."""
    cursor_type: Literal["number", "epoch"] | None = None
    """Whether a numeric cursor is a rising number or a time. By default its name and size decide."""
    accept_row_security: bool = False
    """Postgres: takes the rows that a row-level security policy shows for the whole table."""
    inherited_rows: bool | None = None
    """Postgres: whether it has the rows of tables that inherit from it. By default, of those not listed."""

    @property
    def asks_for_a_day(self) -> bool:
        return any(match["name"] for match in QUERY_PARAMETER.finditer(self.query or ""))

    @property
    def lists_its_columns(self) -> bool:
        return bool(self.select or (self.query and "*" not in self.query.replace("(*)", "")))

    def narrowed(self, fields: tuple[str, ...]) -> Self:
        return self.model_copy(update={"select": fields})

    def capture_fault(self) -> str | None:
        return "cannot be a `query`" if self.query else super().capture_fault()

    @model_validator(mode="after")
    def _check_query(self) -> Self:
        if self.query and self.table:
            raise ValueError("give `table` or `query`, not both")
        if self.query and re.search(r"\{(ds|start|end)(:[^{}]*)?\}", self.query):
            raise ValueError("a query takes the day as :ds, :start or :end, without braces or quotes")
        return self


class SqlSource(DatabaseSource[SqlTable]):
    has_typed_keys = True

    type: Literal["sql"]
    """A SQL database."""
    url: Deferred
    """A SQLAlchemy URL, such as `postgresql://user:password@host/shop` or `sqlite:///shop.db`."""
    default_schema: str | None = Field(None, alias="schema")
    """Where the tables are, if not in the database's default schema."""
    isolation: str | None = None
    """The isolation level that gives a snapshot, for engines other than Postgres, MySQL and SQLite."""
    slot: str | None = Field(None, pattern="^[a-z_][a-z0-9_]{0,62}$")
    """Postgres with `capture: log`: the name of the replication slot and of the publication."""

    @property
    def own_names(self) -> list[str]:
        return [table.table or name for name, table in self.tables.items()]

    def address(self) -> dict[str, str | None]:
        return {"url": self.url.resolve(), "schema": self.default_schema}
