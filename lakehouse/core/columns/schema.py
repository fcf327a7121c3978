"""The flat tables that one source table becomes, and their columns."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator
from pydantic_core import from_json, to_json

from lakehouse.core.columns.types import ColumnType

if TYPE_CHECKING:
    import pyarrow as pa

FieldPath = tuple[str, ...]
"""Field names from the top of a source row down. `ELEMENT` stands for a step into an array."""

ELEMENT = "[]"
Role = Literal["data", "text", "numeric_key", "system"]


class Record(BaseModel):
    """The base of the immutable models that are stored as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Column(Record):
    """A column of a flat table, with the source's field that it comes from."""

    name: str
    type: ColumnType
    path: FieldPath = ()
    role: Role = "data"
    """A `text` column keeps the cast failures of the `data` column with the same path."""
    declared: bool = False
    digits: int = 0
    """The most digits it has held before the decimal point, which decides how it may widen."""
    spelling: str = ""
    """What earlier values showed about how the source writes its dates or numbers."""
    key_format: tuple[str, ...] | None = None
    """How its values were written while it was a key. None if it was typed before that was recorded."""
    bson_types: tuple[str, ...] = ()
    """For MongoDB's `_id`, the types that it has had, in the order of their coming."""
    is_retyped: bool = False
    """The source has changed its type, so older values are converted."""


kept_column = lru_cache(4096)(Column)
"""Makes a column once. Each batch of each day lists its columns several times."""


class Alterations(Record):
    """What has happened to the columns of a database's table since its first rows were stored."""

    columns: tuple[str, ...] = ()
    """Those that were added, dropped or retyped. Each has its own part of `_row_hash`, in this order."""
    read_as: dict[str, str | None] = {}
    """Columns of older rows, each with its present name, or None if its values are to be left out."""


class FlatTable(Record):
    """A table without nesting: a source's table, or a child table made from one of its arrays."""

    name: str
    path: FieldPath = ()
    parent: str | None = None
    columns: tuple[Column, ...] = ()
    alterations: Alterations | None = None
    former_cursor: str | None = None
    """The column that was the cursor until the table moved to a log. It still dates those versions."""

    @field_validator("columns", mode="before")
    @classmethod
    def _shared(cls, columns: Any) -> Any:
        return _parsed_columns(to_json(columns)) if isinstance(columns, list) else columns


@lru_cache(64)
def _parsed_columns(text: bytes) -> tuple[Column, ...]:
    """Most days have the same columns, which are most of a manifest's time and memory."""
    return tuple(map(Column.model_validate, from_json(text)))


def arrow_schema(columns: Iterable[Column]) -> "pa.Schema":
    import pyarrow as pa

    return pa.schema([(column.name, column.type.arrow()) for column in columns])


def field_names(path: FieldPath) -> list[str]:
    """The path as users write it: `items`, `price`. An array's element that is not an object is `value`."""
    steps = zip(path, (*path[1:], ELEMENT), strict=False)
    return [
        "value" if step == ELEMENT else step for step, after in steps if step != ELEMENT or after == ELEMENT
    ]


def spell_path(path: FieldPath) -> str:
    return ".".join(field_names(path))


def step_into(path: FieldPath, field: str) -> FieldPath:
    """A field that is itself named like `ELEMENT` is spelled so that it stays distinct."""
    return (*path, f"{field}]" if field.startswith(ELEMENT) else field)
