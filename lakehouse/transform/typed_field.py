"""The type of a source field's column: declared, recorded by an earlier day, or inferred from values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import reduce
from operator import or_
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.project import Table
from lakehouse.core.columns import types
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.raw import Reading
from lakehouse.core.columns.schema import Column, FieldPath, kept_column
from lakehouse.core.columns.types import ColumnType, Kind
from lakehouse.transform import key_format
from lakehouse.transform.casting import Cast, cast_to, convert
from lakehouse.transform.inference import Profile, profile, profile_numbers, profile_of_column
from lakehouse.transform.locale_formats import LocaleNormalizer, numbers
from lakehouse.transform.parsing import Parser, has_only_digits
from lakehouse.transform.shape_rules import refers_to
from lakehouse.transform.values import Mask, Values, merged, only

_LOOSELY_TYPED = "typed=loosely"
_SAMPLE_ROWS = 256


@dataclass(eq=False)
class TypedField:
    """A source field with its column's name and type. It casts the field's values, batch by batch."""

    table: Table[Any]
    limits: Limits
    name: str
    path: FieldPath
    type: ColumnType | None = None
    """None until the field has had a value."""
    declared: bool = False
    digits: int = 0
    spelling: str = ""
    """The locale format that the values have shown: their decimal mark and date order."""
    is_recorded: bool = False
    """An earlier day recorded the type, so it may only widen."""
    seen: Profile = field(default_factory=Profile)
    companions: dict[str, str] = field(default_factory=dict)
    """The names of its `text` and `numeric_key` columns, by role."""
    is_key: bool = False
    key_format: frozenset[str] | None = frozenset()
    bson_types: tuple[str, ...] = ()
    is_retyped: bool = False
    zone: ZoneInfo | None = None
    """That of values without one, if not the project's."""

    def __post_init__(self) -> None:
        if (stated := self.table.stated_cursor_zone) and refers_to(self.table.config.cursor or "", self.path):
            self.zone = stated

    @property
    def is_inferred_key(self) -> bool:
        """Whether inference could merge keys. One with a field for its BSON type is text, and cannot."""
        return self.is_key and not (self.declared or self.is_retyped) and len(self.bson_types) < 2

    @property
    def is_loosely_typed(self) -> bool:
        """Its type was inferred without regard to how it is written, so stored keys may have merged."""
        return self.key_format is None or _LOOSELY_TYPED in self.key_format

    @property
    def merging(self) -> str | None:
        """What in the key's values, on any day, lets two of them become one."""
        return key_format.difference(self.key_format or ()) if self.is_inferred_key else None

    def column(self) -> Column | None:
        if self.type is None:
            return None
        return kept_column(
            name=self.name,
            type=self.type,
            path=self.path,
            declared=self.declared,
            digits=self.digits,
            spelling=self.spelling,
            key_format=None if self.key_format is None else tuple(sorted(self.key_format)),
            bson_types=self.bson_types,
            is_retyped=self.is_retyped,
        )

    def absorb(self, alternatives: list[Values]) -> Cast | None:
        """Casts the values, after inferring or widening the type if they need it and the rules allow it."""
        if self.type is None and (first := self._first_type(alternatives)):
            self._set_type(first, alternatives)
        if self.type is None:
            return None
        while True:
            readable, casts = zip(*map(self._read, alternatives), strict=True)
            failures = [
                values.filter(each.failures)
                for values, each in zip(readable, casts, strict=True)
                if each.failures is not None and not (self.is_retyped and values.tag is not Reading.NUMBER)
            ]
            if self.declared or not failures or (needed := self._type_for(self.type, failures)) == self.type:
                break
            self._set_type(needed, alternatives)
        if self.is_inferred_key:
            self._note_format(alternatives, casts)
            if self.merging and not self.is_recorded and self.type != types.TEXT:
                self.type, self.seen = types.TEXT, Profile(frozenset({Kind.TEXT}))
                self.key_format = frozenset()
                return self.absorb(alternatives)
        combined = _combine(casts)
        if self.type.kind in (Kind.BIGINT, Kind.DECIMAL):
            self.digits = max(self.digits, _whole_digits(combined.array))
        return combined

    def _read(self, values: Values) -> tuple[Values, Cast]:
        """The values without locale formats, and their cast. To tell that times have none is to cast them."""
        if self.type and self.type.is_moment and self._may_have_locale(values) and not self.is_retyped:
            with suppress(pa.ArrowInvalid):
                values.array[:_SAMPLE_ROWS].cast(self.type.arrow())  # Arrow is slow to refuse many.
                cast = self._cast(Values(values.array.cast(self.type.arrow()), self.type))
                if cast.failures is None:
                    return values, cast
        readable = self.normalize(values)
        return readable, self._cast(readable)

    def _note_format(self, alternatives: list[Values], casts: Sequence[Cast]) -> None:
        assert self.type is not None
        found = {f"order={each}" for each in ("dmy", "mdy") if self.type.is_moment and each in self.spelling}
        for values, each in zip(alternatives, casts, strict=True):
            found |= key_format.format_of(values, self.type, each.array, self.table.source.project.zone)
        if found:
            self.key_format = frozenset(found).union(
                [_LOOSELY_TYPED] if self.key_format is None else self.key_format
            )

    def try_cast(self, alternatives: list[Values]) -> Cast:
        """Casts the values to the current type, which stays as it is."""
        return _combine([self._cast(self._without_locale(values)) for values in alternatives])

    def is_former(self, values: Values) -> bool:
        """Whether the values are from before the source changed their column's type."""
        is_same = values.tag == self.type or (
            values.tag is Reading.NUMBER and self.type and self.type.is_number
        )
        return self.is_retyped and not is_same

    def _cast(self, values: Values) -> Cast:
        if self.type and self.is_former(values):
            return convert(values, self.type, self.table.source.project.zone)
        parser = Parser(self.zone or self.table.source.project.zone, lenient=self.declared)
        return cast_to(values, self.type or types.TEXT, parser, finite_only=self.limits.finite_numbers_only)

    def normalize(self, values: Values) -> Values:
        """The values without locale formats, except a key's numbers: as a key, `1,000` is not `1000`."""
        if self.is_former(values) and self.type and self.type.precision == types.MAX_PRECISION:
            return Values(values.text(), Reading.NUMBER)  # So that the scale widens, and nothing is rounded.
        is_exact = self.is_inferred_key and not self.is_loosely_typed and values.tag is Reading.UNTYPED
        if not (is_exact and self._may_be_numbers(values.array)):
            return self._without_locale(values)
        if has_only_digits(values.array) and pc.min(pc.binary_length(values.array)).as_py():
            return values
        return replace(
            values, array=only(values.array, pc.not_equal(pc.utf8_trim_whitespace(values.array), ""))
        )

    def _may_have_locale(self, values: Values) -> bool:
        is_verbatim = self.type in (types.TEXT, types.JSON, types.BINARY) or values.tag is Reading.NUMBER
        return values.is_text and not is_verbatim and (self.declared or values.tag is Reading.UNTYPED)

    def _without_locale(self, values: Values) -> Values:
        if not self._may_have_locale(values):
            return values
        normalizer = LocaleNormalizer(self.name, self.table.config, self.spelling)
        normalized = normalizer.normalize(values.array, self.type)
        self.spelling = normalizer.learned
        return replace(values, array=normalized)

    def _may_be_numbers(self, text: pa.Array) -> bool:
        return self.type.is_number if self.type else numbers.are_all_numbers(pc.utf8_trim_whitespace(text))

    def _first_type(self, alternatives: list[Values]) -> ColumnType | None:
        filled = [values for values in map(self.normalize, alternatives) if not values.is_empty]
        stated = {values.tag for values in filled or alternatives}
        for values in filled:
            self.seen |= profile(values)
        if len(stated) == 1 and isinstance(only_type := stated.pop(), ColumnType):
            keeps_kind = self.seen.kinds <= {only_type.kind, Kind.BIGINT}
            if keeps_kind and only_type.scale <= self.limits.max_scale:
                self.seen |= profile_of_column(only_type, 0)
                return only_type
        return self.seen.narrowest_type(self.limits.max_scale) if self.seen.kinds else None

    def _type_for(self, current: ColumnType, failures: list[Values]) -> ColumnType:
        held = profile_of_column(current, self.digits)
        if self.is_recorded:
            needed = reduce(or_, map(profile_numbers, failures), held)
        else:
            # Only cast failures are profiled. If the new type cannot hold the rest, they fail in turn.
            self.seen = reduce(or_, map(profile, failures), self.seen | Profile(digits=self.digits))
            needed = self.seen
        wider = needed.narrowest_type(self.limits.max_scale)
        is_untyped = all(isinstance(values.tag, Reading) for values in failures)
        if wider == current and current.is_moment and is_untyped and not self.is_recorded:
            self.seen |= Profile(frozenset({Kind.TEXT}))  # Spelled like dates, but not all in the calendar.
            return types.TEXT
        is_roomy = needed.scale <= current.scale and needed.digits <= current.precision - current.scale
        if wider.kind is current.kind and is_roomy:
            return current
        return wider if not self.is_recorded or current.widens_to(wider) else current

    def _set_type(self, inferred: ColumnType, alternatives: list[Values]) -> None:
        is_fraction = inferred.kind is Kind.DOUBLE or inferred.scale > 0
        is_untyped = any(values.tag is Reading.UNTYPED for values in alternatives)
        is_cursor = refers_to(self.table.config.cursor or "", self.path)  # Text would not sort.
        is_joined = self.is_key or any(refers_to(each, self.path) for each in self.table.config.numeric_keys)
        if is_joined and is_fraction and is_untyped and not (self.is_recorded or is_cursor):
            inferred = types.TEXT  # After `1.1` and `1.2`, a later day may bring `1.10`.
        if inferred == types.TEXT:
            self.key_format = frozenset()
        mapped = {name.lower(): to for name, to in self.table.source.config.types.items()}.get(inferred.kind)
        self.type, self.declared = mapped or inferred, mapped is not None


def _combine(casts: Sequence[Cast]) -> Cast:
    def any_of(masks: list[Mask | None]) -> Mask | None:
        known = [mask for mask in masks if mask is not None]
        return np.logical_or.reduce(known) if known else None

    return Cast(
        merged([each.array for each in casts]),
        any_of([each.failures for each in casts]),
        any_of([each.shortened for each in casts]),
    )


def _whole_digits(array: pa.Array) -> int:
    extremes = [Decimal(value) for value in pc.min_max(array).as_py().values() if value]
    return max([0, *(value.adjusted() + 1 for value in extremes)])
