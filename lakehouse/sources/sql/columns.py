"""A database's columns, and their values as Arrow."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import CursorResult

from lakehouse.core.broken_text import is_broken_text, printable
from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading, Tag, tagged_field
from lakehouse.core.columns.types import ColumnType, Kind
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.sources.unreadable import Unreadable, mark_unreadable

Rows = Sequence[Sequence[Any]]
Fetched: TypeAlias = "Sequence[Any] | pa.Array"
"""A column of the driver's values, or of text as the database prints it."""

_MOST_ROWS = 2048
_BYTES, _JSON = bytes | bytearray | memoryview, dict | list | bool
PYTHON_TYPES: dict[type, ColumnType] = {
    bool: types.BOOLEAN,
    int: types.BIGINT,
    float: types.DOUBLE,
    str: types.TEXT,
    bytes: types.BINARY,
    date: types.DATE,
    time: types.TIME,
    datetime: types.TIMESTAMP,
    dict: types.JSON,
    list: types.JSON,
}


@dataclass(frozen=True)
class SourceColumn:
    """A column of a table or query, as the database describes it."""

    name: str
    type_name: str
    """As the database spells it, in lower case."""
    tag: Tag | None
    """None where only the values can tell."""
    as_text: bool = False
    """Whether raw keeps the values as text."""

    @property
    def base_type(self) -> str:
        """`type_name` without its sizes."""
        return re.sub(r"\s*\(.*\)", "", self.type_name)

    def mapped(self, own_types: Mapping[str, ColumnType]) -> "SourceColumn":
        by_name = {name.lower().replace(" ", ""): tag for name, tag in own_types.items()}
        tag = by_name.get(self.type_name.replace(" ", "")) or by_name.get(self.base_type.replace(" ", ""))
        return replace(self, tag=tag, as_text=True) if tag else self


def exact_number(type_name: str) -> Tag:
    """The tag of `numeric(12,2)` and its like."""
    if sizes := re.search(r"\(.*\)", type_name):
        with suppress(ValueError):
            return ColumnType.parse(f"decimal{sizes[0]}")
    return Reading.NUMBER


def text_field(name: str, tag: Tag) -> pa.Field:
    return pa.field(name, pa.string()) if tag == types.TEXT else tagged_field(name, tag)


class ColumnBuilder:
    """Gives one column its Arrow type until a value does not fit, and tagged text from then on.

    It never goes back, because each change of schema starts a new raw file.
    """

    def __init__(self, column: SourceColumn) -> None:
        self.name = column.name
        self._tag = column.tag
        self._as_text = column.as_text

    def from_text(self, text: pa.Array) -> tuple[pa.Field, pa.Array]:
        """`text` is in the database's own canonical format."""
        tag = self._tag or Reading.STRING
        if not self._as_text and isinstance(tag, ColumnType) and tag.kind is not Kind.JSON:
            # Arrow would accept the year 0000, which nothing after it does.
            is_year_zero = tag.is_moment and (pc.min(text).as_py() or "").startswith("0000")
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                if not is_year_zero:
                    return pa.field(self.name, tag.arrow()), text.cast(tag.arrow())
            self._as_text = True
        return text_field(self.name, tag), text

    def from_values(self, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
        classes = set(map(type, values)) - {type(None)}
        if self._tag is None and classes:
            self._tag = _tag_of(classes, values)
        tag = self._tag
        if classes <= {str} and tag != types.BINARY and not (classes and tag in _NEVER_SENT_AS_TEXT):
            return self.from_text(pa.array(values, pa.string()))
        if isinstance(tag, ColumnType) and not self._as_text and _is_native(classes, tag):
            with suppress(OverflowError, pa.ArrowInvalid):
                return pa.field(self.name, tag.arrow()), pa.array(values, tag.arrow())
        self._as_text = True
        if tag == types.BINARY:
            self._tag = types.TEXT
        return self.from_text(pa.array(map(_to_text, values), pa.string(), size=len(values)))


# Text in such a column is a cast failure, which Arrow's lenient casts ('0x1F', 'inf') must not explain away.
_NEVER_SENT_AS_TEXT = (types.BIGINT, types.DOUBLE, types.BOOLEAN)


def _is_native(classes: set[type], tag: ColumnType) -> bool:
    if tag.kind is Kind.DECIMAL:
        return classes <= {Decimal, int}
    wanted = types.TIMESTAMP if tag == types.TIMESTAMPTZ else tag
    return tag != types.JSON and all(PYTHON_TYPES.get(each) == wanted for each in classes)


def _tag_of(classes: set[type], values: Sequence[Any]) -> Tag:
    if classes == {datetime} and any(value and value.tzinfo for value in values):
        return types.TIMESTAMPTZ
    if len(classes) == 1 and classes != {str} and (known := PYTHON_TYPES.get(next(iter(classes)))):
        return known
    return Reading.NUMBER if classes <= {int, float, Decimal} else Reading.STRING


def _to_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, _BYTES):
        return f"\\x{value.hex()}"
    if isinstance(value, _JSON):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def transposed(rows: Rows, width: int) -> list[Fetched]:
    return list(zip(*rows, strict=True)) or [()] * width


def row_batches(
    result: CursorResult[Any],
    columns: Sequence[SourceColumn],
    transpose: Callable[[Rows, int], list[Fetched]] = transposed,
) -> Iterator[pa.RecordBatch]:
    """Fetches as many rows at a time as the last ones' size allows. No rows give one empty batch."""
    builders = [ColumnBuilder(column) for column in columns]
    size = 8
    rows = result.fetchmany(size)
    while True:
        batch = built_batch(transpose(rows, len(builders)), builders)
        yield batch
        size = max(1, min(size * 8, _MOST_ROWS, len(rows) * BATCH_BYTES // (2 * batch.nbytes + 1)))
        if not rows or not (rows := result.fetchmany(size)):
            return


def built_batch(columns: list[Fetched], builders: list[ColumnBuilder]) -> pa.RecordBatch:
    built = []
    unreadable: dict[int, Unreadable] = {}
    for builder, values in zip(builders, columns, strict=True):
        try:
            built.append((builder.from_text if isinstance(values, pa.Array) else builder.from_values)(values))
        except UnicodeEncodeError:
            readable = list(values)
            for row, value in enumerate(values):
                if is_broken_text(value):
                    reason = f"{builder.name} is not valid UTF-8"
                    unreadable[row] = Unreadable(reason, value.encode(errors="surrogateescape"))
                    readable[row] = printable(value)
            built.append(builder.from_values(readable))
    return mark_unreadable(batch_of(built), unreadable)


def batch_of(columns: Sequence[tuple[pa.Field, pa.Array]]) -> pa.RecordBatch:
    fields, arrays = zip(*columns, strict=True)
    return pa.record_batch(list(arrays), schema=pa.schema(fields))
