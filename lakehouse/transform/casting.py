"""Casts a field's values to a column's type, and reports those that fail."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading
from lakehouse.core.columns.types import ColumnType, Kind
from lakehouse.transform import parsing
from lakehouse.transform.parsing import Parser
from lakehouse.transform.values import (
    Mask,
    Values,
    map_values,
    matching,
    only,
    present,
    text_bytes,
    text_offsets,
    to_mask,
)

_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _END_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days + 1
_MICROSECONDS_A_DAY = 86_400 * 10**6


@dataclass(frozen=True)
class Cast:
    """The result of a cast."""

    array: pa.Array
    failures: Mask | None = None
    """Values that came out null."""
    shortened: Mask | None = None
    """Times that were cut to microseconds."""


def cast_to(values: Values, to: ColumnType, parser: Parser, *, finite_only: bool = False) -> Cast:
    if values.is_empty:
        return Cast(pa.nulls(len(values.array), to.arrow()))
    array = _convert(values, to, parser)
    if to.is_moment:
        array = _within_calendar(array)
    elif to.kind is Kind.DOUBLE and finite_only:
        array = only(array, pc.is_finite(array))
    failures = present(values.array) & ~present(array) if array.null_count > values.array.null_count else None
    shortened = None
    if values.is_text and (to.is_moment or to.kind is Kind.TIME) and _may_have_nanoseconds(values.array, to):
        is_cut = to_mask(pc.match_substring_regex(values.array, parsing.BEYOND_MICROSECONDS)) & present(array)
        shortened = is_cut if is_cut.any() else None
    return Cast(array, failures, shortened)


def convert(values: Values, to: ColumnType, zone: ZoneInfo) -> Cast:
    """Casts as a database does when it alters a column: a time becomes its date, and numbers round."""
    parser = Parser(zone, lenient=True)
    if to.kind is Kind.DATE:
        moments = cast_to(values, types.TIMESTAMP, parser)
        return Cast(moments.array.cast(pa.date32()), moments.failures)
    if to.is_number and pa.types.is_boolean(values.array.type):
        values = Values(values.array.cast(pa.int64()), types.BIGINT)
    elif to.kind in (Kind.BIGINT, Kind.DECIMAL) and getattr(values.tag, "is_number", False):
        with suppress(pa.ArrowInvalid):  # Such as NaN, or too many digits.
            exact = values.text().cast(pa.decimal256(76, 38))
            rounded = pc.round(exact, to.scale, round_mode="half_towards_infinity")
            return Cast(rounded.cast(to.arrow()))
    return cast_to(values, to, parser)


def _convert(values: Values, to: ColumnType, parser: Parser) -> pa.Array:
    if to.kind is Kind.TEXT:
        return values.text()
    if to.kind is Kind.JSON:
        return _as_json(values, parser)
    if not (parser.lenient or _is_same_family(values, to)):
        return pa.nulls(len(values.array), to.arrow())
    if values.array.type == to.arrow():
        return values.array
    if values.tag == types.BIGINT and not values.is_text and to.kind is Kind.DOUBLE:
        try:
            return values.array.cast(pa.float64())
        except pa.ArrowInvalid:
            pass  # Some are too large to be exact; the parser finds which.
    if isinstance(values.tag, ColumnType) and values.is_text and to.kind not in (Kind.DOUBLE, Kind.DECIMAL):
        parser = Parser(parser.zone, lenient=True)
    return parser.parse(values.text(), to)


def _is_same_family(values: Values, to: ColumnType) -> bool:
    """Without a declared type, the string "3" is not a number, and the number 1 is not true."""
    tag = values.tag
    if isinstance(tag, ColumnType):
        return tag.kind is to.kind or (tag.is_number and to.is_number) or (tag.is_moment and to.is_moment)
    if tag is Reading.NUMBER:
        return to.is_number
    return tag is Reading.UNTYPED or to.is_moment


def _as_json(values: Values, parser: Parser) -> pa.Array:
    text = values.text()
    if values.tag in (types.JSON, types.TEXT, Reading.UNTYPED):
        return parser.parse(text, types.JSON)
    quoted = map_values(text, lambda value: json.dumps(value, ensure_ascii=False))
    if values.tag is Reading.STRING:
        return quoted
    return pc.coalesce(matching(text, f"{parsing.NUMBER}|true|false"), quoted)


def _within_calendar(moments: pa.Array) -> pa.Array:
    """Years 1 to 9999 are what every warehouse and its drivers can return."""
    is_date = pa.types.is_date(moments.type)
    ticks, per_day = (
        (moments.view(pa.int32()), 1) if is_date else (moments.view(pa.int64()), _MICROSECONDS_A_DAY)
    )
    first, end = _FIRST_DAY * per_day, _END_DAY * per_day
    extremes = pc.min_max(ticks).as_py()
    if extremes["min"] is None or first <= extremes["min"] <= extremes["max"] < end:
        return moments
    return only(moments, pc.and_(pc.greater_equal(ticks, first), pc.less(ticks, end)))


def _may_have_nanoseconds(text: pa.Array, to: ColumnType) -> bool:
    """In each format that is read, the digits of a second's fraction have the same places."""
    seventh = len("00:00:00.000000" if to.kind is Kind.TIME else "2024-01-01 00:00:00.000000")
    octets, bounds = np.frombuffer(text_bytes(text), np.uint8), text_offsets(text)
    starts = bounds[:-1][np.diff(bounds) > seventh] - bounds[0]
    for place in range(seventh, seventh - 7, -1):
        if len(starts):
            starts = starts[octets.take(starts + place) - ord("0") < 10]
    return bool(len(starts))
