"""A field's values in one batch, brought to the few Arrow types that the rest of the transform knows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading, Tag, tag_of
from lakehouse.core.columns.schema import ELEMENT
from lakehouse.core.columns.types import MAX_PRECISION, ColumnType

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]

EXACT_IN_DOUBLE = 2**53
DIGITS_IN_DOUBLE = 15

_PLAIN_TYPES = {each.arrow(): each for each in (types.BOOLEAN, types.BIGINT, types.DOUBLE, types.TEXT)}
_PLAIN_TYPES |= {each.arrow(): each for each in (types.DATE, types.TIME, types.BINARY)}
_PLAIN_TYPES |= {each.arrow(): each for each in (types.TIMESTAMP, types.TIMESTAMPTZ)}


@dataclass(frozen=True)
class Values:
    """A field's values of one kind. A field of mixed kinds has several: its `alternatives`.

    Each is null in the rows where another has a value.
    """

    array: pa.Array
    tag: Tag
    """The type that the source states, or how to read text for which it states none."""
    subtype: int = 0
    """Of MongoDB's binary values."""

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.array.type))

    @property
    def is_empty(self) -> bool:
        return bool(self.array.null_count == len(self.array))

    def filter(self, keep: Mask) -> "Values":
        return Values(self.array.filter(keep), self.tag)

    def text(self) -> pa.Array:
        """The values as written, or for typed ones in their shortest exact spelling."""
        array = self.array
        if pa.types.is_binary(array.type):
            return map_values(array, lambda value: f"\\x{value.hex()}")
        if pa.types.is_floating(array.type):
            # Arrow would write 10000000000.0 as 1e+10.
            is_whole = pc.and_(
                pc.equal(pc.floor(array), array), pc.less(pc.abs(array), float(EXACT_IN_DOUBLE))
            )
            whole = only(array, is_whole).cast(pa.int64()).cast(pa.string())
            return pc.coalesce(whole, array.cast(pa.string()))
        return _as(array, pa.string())


def plain_values(array: pa.Array, string_tag: Tag) -> Values:
    """Converts without loss. What no plain type can hold becomes text tagged with the nearest type."""
    kind, of = array.type, pa.types
    if of.is_string(kind) or of.is_large_string(kind) or of.is_string_view(kind) or of.is_null(kind):
        return Values(_as(array, pa.string()), Reading.STRING if of.is_null(kind) else string_tag)
    if of.is_decimal(kind):
        if kind.precision > MAX_PRECISION or not 0 <= kind.scale <= kind.precision:
            return Values(array.cast(pa.string()), Reading.NUMBER)
        stated = types.decimal(kind.precision, kind.scale)
    elif of.is_integer(kind):
        stated = types.decimal(20, 0) if of.is_uint64(kind) else types.BIGINT
    elif of.is_floating(kind):
        stated = types.DOUBLE
        if not of.is_float64(kind):  # A direct cast would turn 0.1 into 0.10000000149.
            array = array.cast(pa.float32()).cast(pa.string())
    elif of.is_timestamp(kind):
        stated = types.TIMESTAMPTZ if kind.tz else types.TIMESTAMP
    elif of.is_date(kind) or of.is_time(kind):
        stated = types.DATE if of.is_date(kind) else types.TIME
    elif of.is_large_binary(kind) or of.is_fixed_size_binary(kind) or of.is_binary_view(kind):
        stated = types.BINARY
    elif kind in _PLAIN_TYPES:
        stated = _PLAIN_TYPES[kind]
    else:
        return Values(map_values(array, str), types.TEXT)
    return _cast_or_text(array, stated)


def stated_type(field: pa.Field) -> str:
    """The type that a database gave a raw column, such as `date` or `text[]`. Empty if it gave none."""
    if pa.types.is_list(field.type):
        return stated_type(field.type.value_field) + ELEMENT
    tag = tag_of(field) or plain_values(pa.nulls(0, field.type), types.TEXT).tag
    return "" if tag is Reading.STRING else str(tag)


def _as(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """For a small day, even a cast that changes nothing counts."""
    return array if array.type == kind else array.cast(kind)


def _cast_or_text(array: pa.Array, stated: ColumnType) -> Values:
    try:
        return Values(_as(array, stated.arrow()), stated)
    except pa.ArrowInvalid:  # nanoseconds, or a date too far off to count in microseconds
        # A time that needs no nanoseconds is spelled as in a batch that had none.
        return Values(pc.replace_substring_regex(array.cast(pa.string()), r"(\.\d{6})000", r"\1"), stated)


def can_cast(array: pa.Array, kind: pa.DataType) -> bool:
    try:
        array.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def map_values(array: pa.Array, function: Callable[[Any], Any], to: pa.DataType | None = None) -> pa.Array:
    """The slow way, a Python call for each value: for rare values and rare types."""
    return pa.array(
        [None if value is None else function(value) for value in array.to_pylist()], to or pa.string()
    )


def only(array: pa.Array, keep: pa.Array | Mask) -> pa.Array:
    """Null wherever `keep` is not true."""
    return pc.if_else(keep, array, pa.scalar(None, array.type))


def matching(text: pa.Array, pattern: str) -> pa.Array:
    """Null wherever the whole value does not match."""
    matches = pc.match_substring_regex(text, f"^(?:{pattern})$")
    return text if matches.false_count == 0 else only(text, matches)


def to_mask(booleans: pa.Array) -> Mask:
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def present(array: pa.Array) -> Mask:
    return to_mask(array.is_valid())


def merged(arrays: list[pa.Array]) -> pa.Array:
    """One array from alternatives of the same type."""
    return arrays[0] if len(arrays) == 1 else pc.coalesce(*arrays)


def merged_text(alternatives: list[Values]) -> pa.Array:
    return merged([values.text() for values in alternatives])


def text_offsets(text: pa.Array) -> NDArray[np.int32]:
    """Where each value starts in the array's data buffer, and where the last one ends."""
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, text.offset * 4)


def text_bytes(text: pa.Array) -> pa.Buffer:
    """The bytes of all the values, end to end, without copying."""
    data = text.buffers()[2]
    if not len(text) or data is None:
        return pa.py_buffer(b"")
    bounds = text_offsets(text)
    return data.slice(int(bounds[0]), int(bounds[-1] - bounds[0]))
