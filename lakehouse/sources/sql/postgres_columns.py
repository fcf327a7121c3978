"""How each Postgres type is selected, so that it reaches Arrow unchanged."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading, Tag, tagged_field
from lakehouse.sources.sql.columns import ColumnBuilder, SourceColumn, exact_number, text_field

# Types that the driver reads exactly. All others are cast to text, which for numerics is faster too.
_NATIVE: dict[str, Tag] = {
    "boolean": types.BOOLEAN,
    **dict.fromkeys(("smallint", "integer", "bigint"), types.BIGINT),
    **dict.fromkeys(("real", "double precision"), types.DOUBLE),
    **dict.fromkeys(("text", "character varying", "character", "bpchar"), types.TEXT),
    "bytea": types.BINARY,
}
# Types that it reads exactly only within a range: not `infinity`, years BC or 24:00.
_RANGED: dict[str, tuple[Tag, str, str]] = {
    "date": (types.DATE, "0001-01-01", "9999-12-31"),
    "time without time zone": (types.TIME, "00:00", "23:59:59.999999"),
    "timestamp without time zone": (types.TIMESTAMP, "0001-01-01", "9999-12-31 23:59:59.999999"),
    "timestamp with time zone": (types.TIMESTAMPTZ, "0001-01-01 00:00Z", "9999-12-31 23:59:59.999999Z"),
}
_AS_TEXT: dict[str, Tag] = {
    "json": types.JSON,
    "jsonb": types.JSON,
    "money": Reading.NUMBER,
    "oid": types.BIGINT,
}


def source_column(name: str, type_name: str) -> SourceColumn:
    """An array has the tag of its elements."""
    column = SourceColumn(name, type_name.lower(), None)
    base = column.base_type.removesuffix("[]")
    if base == "numeric":
        return replace(column, tag=exact_number(type_name))
    if base in _RANGED:
        return replace(column, tag=_RANGED[base][0])
    return replace(column, tag=_NATIVE.get(base) or _AS_TEXT.get(base, types.TEXT))


class PostgresColumn:
    """Selects one column. Where a value may not fit Arrow, a second expression brings it as text."""

    def __init__(self, column: SourceColumn) -> None:
        self._name = column.name
        self._tag = column.tag or types.TEXT
        self._builder = ColumnBuilder(column)
        self._has_cast_failures = False
        base = column.base_type.removesuffix("[]")
        self._is_array = base != column.base_type and not column.as_text
        self._is_native = base in _NATIVE and not column.as_text

        value = quoted(column.name)
        if self._is_array:
            # The driver would flatten an array of several dimensions.
            is_nested = f"array_ndims({value}) > 1"
            # It also refuses one such as `[5:6]={1,2}`, which a slice numbers from 1.
            flat = f"{value}[:]" if self._is_native else _as_text(f"{value}[:]", base, "[]")
            self.expressions = [
                f"case when {is_nested} then null else {flat} end",
                f"case when {is_nested} then to_json({value})::text end",
            ]
        elif base in _RANGED and not column.as_text:
            span = "between '{}' and '{}'".format(*_RANGED[base][1:])
            self.expressions = [
                f"case when {value} {span} then {value} end",
                f"case when {value} not {span} then {value}::text end",
            ]
        else:
            self.expressions = [value if self._is_native else _as_text(value, column.base_type)]

    def take(self, arrays: Iterator[pa.Array]) -> Iterator[tuple[pa.Field, pa.Array]]:
        """The raw columns made of the arrays that `expressions` brought."""
        values = next(arrays)
        if len(self.expressions) == 1:
            yield self._plain(values) if self._is_native else self._builder.from_text(values)
            return
        as_text = next(arrays)
        self._has_cast_failures |= as_text.null_count < len(as_text)
        if self._is_array:
            if not self._is_native:
                values = values.cast(pa.list_(text_field("element", self._tag)))
            yield self._plain(values)
            if self._has_cast_failures:
                yield tagged_field(f"{self._name}_nested", types.JSON), as_text
        elif self._has_cast_failures:
            yield tagged_field(self._name, self._tag), pc.coalesce(as_text, values.cast(pa.string()))
        else:
            yield self._plain(values)

    def _plain(self, values: pa.Array) -> tuple[pa.Field, pa.Array]:
        return pa.field(self._name, values.type), values


def quoted(name: str) -> str:
    """For SQL that is written as text: SQLAlchemy takes longer to compile it than a small read takes."""
    return '"' + name.replace('"', '""') + '"'


def _as_text(value: str, base_type: str, brackets: str = "") -> str:
    """Money would be spelled in the server's locale."""
    return value + f"::numeric{brackets}" * (base_type == "money") + f"::text{brackets}"
