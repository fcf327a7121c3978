"""Parses text in standard formats, such as ISO dates. A value that the type would change becomes null."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.types import MAX_PRECISION, TIMESTAMP, TIMESTAMPTZ, ColumnType, Kind
from lakehouse.core.exact_json import decode_raw, is_a_double
from lakehouse.transform.values import DIGITS_IN_DOUBLE, map_values, matching, only, text_bytes, text_offsets

# Leading zeros and signs mark codes and phone numbers, and `12e3` is more often an id than a number.
WHOLE_PART = r"-?(?:0|[1-9]\d*)"
SCIENTIFIC = r"-?(?:\d|\d+\.\d+)[eE][+-]?\d{1,4}"
NUMBER = rf"{WHOLE_PART}(?:\.\d+)?|{SCIENTIFIC}"
NON_FINITE = r"(?i:[+-]?(?:nan|inf|infinity))"
DATE = r"\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])"
CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
ZONELESS = rf"{DATE}[T ]{CLOCK}"
ZONED = rf"{ZONELESS}(?:Z|[+-]\d\d(?::?\d\d)?)"
TRUTH = r"(?i:true|false)"
BEYOND_MICROSECONDS = r"\.\d{6}\d*[1-9]"

_TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
_FALSE_WORDS = ("false", "f", "no", "n", "off", "0")


@dataclass(frozen=True)
class Parser:
    """Parses an array of text as a column type."""

    zone: ZoneInfo
    lenient: bool = False
    """The type was stated rather than inferred, so `007` is a number, `yes` is true, and zones convert."""

    def parse(self, text: pa.Array, to: ColumnType) -> pa.Array:
        match to.kind:
            case Kind.BIGINT | Kind.DOUBLE | Kind.DECIMAL:
                return self._number(text, to)
            case Kind.DATE | Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
                return self._moment(text, to)
            case Kind.TIME:
                return cast_or_null(_to_microseconds(matching(text, CLOCK)), to, via=_time_of_day)
            case Kind.BOOLEAN:
                count = len(_TRUE_WORDS) if self.lenient else 1
                words = pa.array(_TRUE_WORDS[:count] + _FALSE_WORDS[:count])
                return pc.less(pc.index_in(pc.ascii_lower(text), words), count)
            case Kind.JSON:
                return map_values(text, _json_or_none)
            case _:
                return text.cast(to.arrow())

    def _number(self, text: pa.Array, to: ColumnType) -> pa.Array:
        if _has_only_plain_digits(text) and not _may_overflow(text, to.scale):
            # The cast refuses `1-2`, and any number that a type other than double would change.
            with suppress(pa.ArrowInvalid):
                numbers = text.cast(to.arrow())
                is_exact = self.lenient or to.kind is not Kind.DOUBLE
                return numbers if is_exact else only(numbers, survives_double(text, numbers))
        if to.kind is Kind.DOUBLE:
            pattern = f"{NUMBER}|{NON_FINITE}"
        else:
            whole_digits = 19 if to.kind is Kind.BIGINT else to.precision - to.scale
            whole = rf"0|[1-9]\d{{0,{whole_digits - 1}}}" if whole_digits else "0"
            pattern = rf"-?(?:{whole})(?:\.\d{{0,{to.scale}}}0*)?|{SCIENTIFIC}"
        plain = matching(text, pattern)
        if self.lenient and plain.null_count > text.null_count:
            bare = pc.replace_substring_regex(text, r"^(?:\+|(-))?0*(\d)", r"\1\2")
            plain = matching(pc.replace_substring_regex(bare, r"^(?:\+|(-))?\.(\d)", r"\10.\2"), pattern)
        if to.kind is not Kind.DOUBLE:
            return cast_or_null(_written_out(plain, to), to, via=_exact_number)
        numbers = plain.cast(pa.float64())
        if self.lenient:  # Rounding to a double was asked for, but not overflow.
            return only(numbers, pc.or_(pc.is_finite(numbers), matching(plain, NON_FINITE).is_valid()))
        return only(numbers, survives_double(plain, numbers))

    def _moment(self, text: pa.Array, to: ColumnType) -> pa.Array:
        try:
            return text.cast(to.arrow())
        except pa.ArrowInvalid:
            text = _to_microseconds(text)
        if to.kind is Kind.DATE:
            at_midnight = matching(text, rf"{DATE}(?:[T ]00:00(?::00(?:\.0+)?)?Z?)?")
            return cast_or_null(pc.utf8_slice_codeunits(at_midnight, 0, 10), to)
        zoneless = cast_or_null(matching(text, f"{DATE}|{ZONELESS}"), TIMESTAMP)
        zoned = cast_or_null(matching(text, ZONED), TIMESTAMPTZ)
        if not self.lenient:
            return zoneless if to.kind is Kind.TIMESTAMP else zoned
        if to.kind is Kind.TIMESTAMP:
            return pc.coalesce(zoneless, wall_clock(zoned, self.zone))
        placed = pc.assume_timezone(zoneless, self.zone.key, ambiguous="earliest", nonexistent="latest")
        return pc.coalesce(zoned, placed.cast(zoned.type))


def has_only_digits(text: pa.Array) -> bool:
    octets = np.frombuffer(text_bytes(text), np.uint8)
    return bool(len(octets) and ord("0") <= octets.min() <= octets.max() <= ord("9"))


def _has_only_plain_digits(text: pa.Array) -> bool:
    """Digits, points and minus signs, with no `007`, `.5` or `5.`: several times faster than a pattern."""
    octets = np.frombuffer(text_bytes(text), np.uint8)
    if not len(octets) or (lowest := octets.min()) < ord("-") or octets.max() > ord("9"):
        return False
    bounds = text_offsets(text)
    bounds = bounds - bounds[0]
    starts, ends = bounds[:-1], bounds[1:]
    if not (is_filled := ends > starts).all():
        starts, ends = starts[is_filled], ends[is_filled]
    if (first := octets.take(starts)).min() == ord("-"):
        starts = starts + (first == ord("-"))
        first = octets.take(starts, mode="clip")
    if first.min() < ord("0") or (lowest < ord("0") and octets.take(ends - 1).min() < ord("0")):
        return False
    after_zeros = starts[(first == ord("0")) & (ends - starts > 1)] + 1
    return bool((octets.take(after_zeros) == ord(".")).all())


def _may_overflow(numbers: pa.Array, scale: int) -> bool:
    """Arrow's decimal cast does so in silence, past 38 digits as written or at that scale."""
    lengths = pc.binary_length(numbers)
    if (longest := pc.max(lengths).as_py() or 0) <= MAX_PRECISION - scale:
        return False
    points = pc.find_substring(numbers, ".")
    whole_digits = pc.max(pc.if_else(pc.less(points, 0), lengths, points)).as_py()
    return bool(max(longest, whole_digits + scale) > MAX_PRECISION)


def wall_clock(moments: pa.Array, zone: ZoneInfo) -> pa.Array:
    return pc.local_timestamp(moments.cast(pa.timestamp("us", zone.key)))


def survives_double(numbers: pa.Array, doubles: pa.Array | None = None) -> pa.Array:
    """Whether each number, spelled as text, reads back the same from a double. `doubles` spares a cast."""
    doubtful = pc.greater(pc.binary_length(numbers), DIGITS_IN_DOUBLE)
    if np.frombuffer(text_bytes(numbers), np.uint8).max(initial=0) > ord("9"):
        doubtful = pc.or_(doubtful, pc.match_substring_regex(numbers, r"[eE][+-]?\d{3}"))
    if doubtful.true_count:
        doubles = numbers.cast(pa.float64()) if doubles is None else doubles
        shortest = only(doubles, doubtful).cast(pa.string())
        doubtful = pc.not_equal(shortest, numbers).fill_null(False)
        if doubtful.true_count:  # With the same digits they differ only in notation, as 1e-05 and 0.00001 do.
            ours, theirs = (_significant_digits(each.filter(doubtful)) for each in (shortest, numbers))
            doubtful = pc.replace_with_mask(doubtful, doubtful, pc.not_equal(ours, theirs))
    doubtful = doubtful.fill_null(False)
    checked = map_values(numbers.filter(doubtful), is_a_double, pa.bool_())
    return pc.replace_with_mask(pc.invert(doubtful), doubtful, checked)


def _significant_digits(numbers: pa.Array) -> pa.Array:
    mantissas = pc.list_element(pc.split_pattern(pc.ascii_lower(numbers), "e"), 0)
    return pc.ascii_trim(pc.replace_substring(mantissas, ".", ""), "-0")


def cast_or_null(
    text: pa.Array, to: ColumnType, via: Callable[[pa.Array, ColumnType], pa.Array] | None = None
) -> pa.Array:
    """Arrow fails a whole cast on one bad value, so this halves the array until that value stands alone."""
    try:
        return via(text, to) if via else text.cast(to.arrow())
    except pa.ArrowInvalid:
        if len(text) == 1:
            return pa.nulls(1, to.arrow())
    half = len(text) // 2
    return pa.concat_arrays([cast_or_null(text[:half], to, via), cast_or_null(text[half:], to, via)])


def _written_out(numbers: pa.Array, to: ColumnType) -> pa.Array:
    """Works out what may overflow Arrow's cast, among numbers whose whole digits are known to fit."""
    risky = f"[eE]|^.{{{MAX_PRECISION + 1}}}"
    is_risky = pc.match_substring_regex(numbers, risky).fill_null(False)

    def write_out(number: str) -> str | None:
        value = Decimal(number)
        if value and value.adjusted() >= (to.precision or 19) - to.scale:
            return None
        rounded = f"{value:.{to.scale}f}"
        return rounded if Decimal(rounded) == value else None

    return pc.replace_with_mask(numbers, is_risky, map_values(numbers.filter(is_risky), write_out))


def _exact_number(text: pa.Array, to: ColumnType) -> pa.Array:
    """By way of a decimal, since `3.0` is an integer too."""
    return text.cast(pa.decimal128(to.precision or 19, to.scale)).cast(to.arrow())


def _time_of_day(text: pa.Array, to: ColumnType) -> pa.Array:
    return pc.binary_join_element_wise("1970-01-01T", text, "").cast(TIMESTAMP.arrow()).cast(to.arrow())


def _to_microseconds(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")


def _json_or_none(text: str) -> str | None:
    try:
        decode_raw(text)
    except (msgspec.DecodeError, RecursionError):
        return None
    return text
