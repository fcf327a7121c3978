"""Chooses the narrowest type that holds a set of values unchanged."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading
from lakehouse.core.columns.types import MAX_PRECISION, ColumnType, Kind
from lakehouse.transform import parsing
from lakehouse.transform.values import DIGITS_IN_DOUBLE, Values, can_cast, matching

_NUMBERS = frozenset({Kind.BIGINT, Kind.DOUBLE, Kind.DECIMAL})
_MOMENT_PATTERNS = {
    Kind.DATE: parsing.DATE,
    Kind.TIMESTAMP: parsing.ZONELESS,
    Kind.TIMESTAMPTZ: parsing.ZONED,
}
_PROFILED_AT_ONCE = 2**19  # One row's array can hold millions, and each takes 100 bytes here.
_NUMBER_PARTS = r"^-?0*(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE]\+?(?P<exponent>-?\d+))?$"


@dataclass(frozen=True)
class Profile:
    """The kinds and digits that a type needs to hold some values. Profiles combine with `|`, in any order."""

    kinds: frozenset[Kind] = frozenset()
    digits: int = 0
    scale: int = 0
    beyond_double: bool = False

    def __or__(self, other: "Profile") -> "Profile":
        return Profile(
            self.kinds | other.kinds,
            max(self.digits, other.digits),
            max(self.scale, other.scale),
            self.beyond_double or other.beyond_double,
        )

    def narrowest_type(self, max_scale: int = MAX_PRECISION) -> ColumnType:
        if self.kinds == {Kind.BIGINT}:
            return types.BIGINT
        if self.kinds <= _NUMBERS:
            if Kind.DOUBLE in self.kinds and not self.beyond_double:
                return types.DOUBLE
            fits = self.digits + self.scale <= MAX_PRECISION and self.scale <= max_scale
            if fits:
                return types.decimal(MAX_PRECISION, self.scale)
            return types.TEXT if self.beyond_double else types.DOUBLE
        if self.kinds == {Kind.DATE, Kind.TIMESTAMP}:
            return types.TIMESTAMP
        return ColumnType(min(self.kinds)) if len(self.kinds) == 1 else types.TEXT


def profile_of_column(held: ColumnType, digits: int) -> Profile:
    """What the values already stored in a column need."""
    beyond_double = held.kind is Kind.DECIMAL or digits > DIGITS_IN_DOUBLE
    return Profile(frozenset({held.kind}), digits, held.scale, beyond_double)


def profile(values: Values) -> Profile:
    """Text that breaks the type its source states is left out: that is drift, not another type."""
    if len(array := values.array) > _PROFILED_AT_ONCE:
        parts = (array.slice(start, _PROFILED_AT_ONCE) for start in range(0, len(array), _PROFILED_AT_ONCE))
        return reduce(or_, (profile(replace(values, array=part)) for part in parts))
    tag, text = values.tag, values.text().drop_null()
    if isinstance(tag, ColumnType):
        if tag.is_number:
            numbers = profile_numbers(values)
            return (
                Profile(frozenset({tag.kind}), scale=tag.scale, beyond_double=tag.kind is Kind.DECIMAL)
                | numbers
            )
        if tag.is_moment and values.is_text:
            # SQLite calls a column DATE or DATETIME whatever is in it. The richest kind holds the others.
            seen = {tag.kind, *_kinds_matching(text, _MOMENT_PATTERNS)[0]}
            return Profile(frozenset({max(seen, key=list(_MOMENT_PATTERNS).index)}))
        return Profile(frozenset({tag.kind}))
    if tag is Reading.NUMBER:
        return profile_numbers(values) | Profile(frozenset({Kind.DECIMAL}), beyond_double=True)
    patterns = dict(_MOMENT_PATTERNS)
    if tag is Reading.UNTYPED:
        patterns |= {Kind.BOOLEAN: parsing.TRUTH, Kind.BIGINT: parsing.NUMBER}
    kinds, others = _kinds_matching(text, patterns)
    if others:
        return Profile(frozenset({Kind.TEXT}))
    return Profile(frozenset(kinds - {Kind.BIGINT})) | (
        profile_numbers(values) if Kind.BIGINT in kinds else Profile()
    )


def profile_numbers(values: Values) -> Profile:
    """The profile of those values that are numbers."""
    tag = values.tag
    if not (tag.is_number if isinstance(tag, ColumnType) else tag in (Reading.NUMBER, Reading.UNTYPED)):
        return Profile()
    numbers = matching(values.text(), parsing.NUMBER).drop_null()
    if not len(numbers):
        return Profile()
    whole, fraction, exponent = pc.extract_regex(numbers, _NUMBER_PARTS).flatten()
    has_exponent = pc.not_equal(exponent, "")
    shift = pc.if_else(has_exponent, exponent, "0").cast(pa.int32())
    digits = max(0, pc.max(pc.add(pc.binary_length(whole), shift)).as_py())
    scale = max(0, pc.max(pc.subtract(pc.binary_length(fraction), shift)).as_py())
    if tag == types.DOUBLE or (tag is Reading.UNTYPED and has_exponent.true_count):
        kind = Kind.DOUBLE
    else:
        kind = Kind.BIGINT if not scale and can_cast(numbers, pa.int64()) else Kind.DECIMAL
    return Profile(frozenset({kind}), digits, scale, parsing.survives_double(numbers).false_count > 0)


def _kinds_matching(text: pa.Array, patterns: dict[Kind, str]) -> tuple[set[Kind], int]:
    """The kinds that some value is spelled as, and how many values match none."""
    kinds, others = set(), len(text)
    for kind, pattern in patterns.items():
        if others and (count := len(text) - matching(text, pattern).null_count):
            kinds.add(kind)
            others -= count
    return kinds, others
