"""The column types that the lake and every warehouse agree on."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from pydantic_core import core_schema

from lakehouse.core.suggestions import did_you_mean

if TYPE_CHECKING:
    import pyarrow as pa

MAX_PRECISION = 38


class Kind(StrEnum):
    """A column's type, without precision and scale."""

    BOOLEAN = "boolean"
    BIGINT = "bigint"
    DOUBLE = "double"
    DECIMAL = "decimal"
    TEXT = "text"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    BINARY = "binary"
    JSON = "json"


_ALIASES = {
    **dict.fromkeys(("int", "integer", "smallint", "long"), "bigint"),
    **dict.fromkeys(("float", "real", "double precision"), "double"),
    **dict.fromkeys(("string", "varchar", "uuid"), "text"),
    "bool": "boolean",
    "datetime": "timestamp",
    "bytes": "binary",
    "jsonb": "json",
}


@dataclass(frozen=True)
class ColumnType:
    """A column's type. Only a decimal has a precision and a scale."""

    kind: Kind
    precision: int = 0
    scale: int = 0

    @classmethod
    @lru_cache(maxsize=256)  # Every manifest names every column's type.
    def parse(cls, written: str) -> "ColumnType":
        name = written.strip().lower()
        if match := re.fullmatch(r"(?:decimal|numeric)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", name):
            precision, scale = int(match[1]), int(match[2] or 0)
            if not (1 <= precision <= MAX_PRECISION and scale <= precision):
                raise ValueError(f"a decimal has 1 to {MAX_PRECISION} digits, its scale among them")
            return decimal(precision, scale)
        if name in ("decimal", "numeric"):
            raise ValueError("a decimal needs its precision and scale, as in decimal(12,2)")
        name = _ALIASES.get(name, name)
        if name not in tuple(Kind):
            raise ValueError(f"unknown type '{written}'. {did_you_mean(name, [*Kind])}")
        return cls(Kind(name))

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})" if self.kind is Kind.DECIMAL else self.kind.value

    @property
    def is_number(self) -> bool:
        return self.kind in (Kind.BIGINT, Kind.DOUBLE, Kind.DECIMAL)

    @property
    def is_moment(self) -> bool:
        return self.kind in (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)

    def widens_to(self, other: "ColumnType") -> bool:
        """Whether inference may move a column from this type to `other`."""
        if self.kind is Kind.BIGINT:
            return other.kind in (Kind.DOUBLE, Kind.DECIMAL)
        return (
            self.kind is other.kind is Kind.DECIMAL
            and other != self
            and other.scale >= self.scale
            and (
                other.precision == MAX_PRECISION
                or other.precision - other.scale >= self.precision - self.scale
            )
        )

    @cache  # noqa: B019 - there are few types
    def arrow(self) -> "pa.DataType":
        import pyarrow as pa

        if self.kind is Kind.DECIMAL:
            return pa.decimal128(self.precision, self.scale)
        return {
            Kind.BOOLEAN: pa.bool_(),
            Kind.BIGINT: pa.int64(),
            Kind.DOUBLE: pa.float64(),
            Kind.TEXT: pa.string(),
            Kind.DATE: pa.date32(),
            Kind.TIME: pa.time64("us"),
            Kind.TIMESTAMP: pa.timestamp("us"),
            Kind.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
            Kind.BINARY: pa.binary(),
            Kind.JSON: pa.string(),
        }[self.kind]

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls.parse(str(value)),
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(when_used="always"),
        )


def decimal(precision: int, scale: int) -> ColumnType:
    return ColumnType(Kind.DECIMAL, precision, scale)


BOOLEAN = ColumnType(Kind.BOOLEAN)
BIGINT = ColumnType(Kind.BIGINT)
DOUBLE = ColumnType(Kind.DOUBLE)
TEXT = ColumnType(Kind.TEXT)
DATE = ColumnType(Kind.DATE)
TIME = ColumnType(Kind.TIME)
TIMESTAMP = ColumnType(Kind.TIMESTAMP)
TIMESTAMPTZ = ColumnType(Kind.TIMESTAMPTZ)
BINARY = ColumnType(Kind.BINARY)
JSON = ColumnType(Kind.JSON)
