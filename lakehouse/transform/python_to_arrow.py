"""Python values to nested Arrow arrays, exactly, however irregular they are."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns import types
from lakehouse.core.columns.limits import MAX_COLUMNS
from lakehouse.core.columns.raw import Reading, tagged_field
from lakehouse.core.columns.schema import ELEMENT, FieldPath, spell_path, step_into
from lakehouse.core.exact_json import encode
from lakehouse.errors import DataError
from lakehouse.transform.extended_json import is_wrapper
from lakehouse.transform.shape_rules import ShapeRules
from lakehouse.transform.values import EXACT_IN_DOUBLE, Positions

MIXED = {b"mixed": b""}
"""Marks a struct whose members are the kinds of value found in one field, not fields of their own."""
_PARTIAL = {b"partial": b""}  # Some of the struct's fields were dropped.

_MAX_PATHS = 10 * MAX_COLUMNS
_MAX_ELEMENTS = 10_000_000  # More than a batch of several documents can have.
_MAX_ELEMENT_CELLS = 100_000_000
_ARROW_TYPES = {bool: pa.bool_(), str: pa.string(), float: pa.float64(), bytes: pa.binary()}
_ARROW_TYPES |= {date: pa.date32(), time: pa.time64("us"), datetime: pa.timestamp("us")}
_ID = re.compile(r"-?\d+|[0-9a-fA-F-]{12,}|\d{4}-\d\d(-\d\d.*)?|[^\s@]+@[^\s@]+\.\w+")
_MANY_KEYS = 50
_SPARSE = 4  # With fewer than one field in four present, the work should follow the values, not the cells.
_NO_FIELDS: dict[str, Any] = {}


@dataclass
class ArrowBuilder:
    """Converts one batch of Python values, and counts its fields and elements against the limits."""

    rules: ShapeRules
    is_parsed: bool = False
    """The values came from JSON, so they need no adjusting to become JSON again."""
    paths: int = 0
    elements: int = 0
    element_cells: int = 0

    def to_arrow(self, name: str, values: list[Any], path: FieldPath) -> tuple[pa.Field, pa.Array]:
        self.paths += 1
        if self.paths > _MAX_PATHS:
            raise too_many_fields(path[:1])
        classes = set(map(type, values)) - {type(None)}
        if classes == {int, float} and all(
            type(each) is not int or abs(each) <= EXACT_IN_DOUBLE for each in values
        ):
            classes = {float}
        has_plain_objects = (
            dict in classes and self.rules.is_whole(path) and not all(map(is_wrapper, filter(None, values)))
        )
        if len(classes) <= 1 and datetime not in classes and not has_plain_objects:
            return self._of_one_class(name, classes.pop() if classes else None, values, path)
        rows_by_kind = defaultdict(list)
        by_class = {each: each.__name__ for each in classes if not issubclass(each, dict | datetime)}
        for row, value in enumerate(values):
            if value is not None:
                rows_by_kind[by_class.get(type(value)) or _kind(value)].append(row)
        members = []
        for kind, rows in sorted(rows_by_kind.items()):
            chosen = [values[row] for row in rows]
            members.append(spread(self._of_one_class(kind, type(chosen[0]), chosen, path), rows, len(values)))
        array = struct_of(members, len(values))
        return pa.field(name, array.type, metadata=MIXED), array

    def _of_one_class(
        self, name: str, of: type | None, values: list[Any], path: FieldPath
    ) -> tuple[pa.Field, pa.Array]:
        if of is None:
            array = pa.nulls(len(values))
        elif issubclass(of, dict):
            return self._objects(name, values, path)
        elif issubclass(of, list | tuple):
            if self.rules.is_whole(path):
                return tagged_field(name, types.JSON), to_json(values, is_parsed=self.is_parsed)
            offsets = pa.array(accumulate((len(each or ()) for each in values), initial=0), pa.int32())
            self.elements += offsets[-1].as_py()
            if self.elements > _MAX_ELEMENTS:
                raise _too_large(path, f"{_MAX_ELEMENTS:,} elements")
            field, elements = self.to_arrow(
                "item", list(chain.from_iterable(filter(None, values))), (*path, ELEMENT)
            )
            array = pa.ListArray.from_arrays(offsets, elements, pa.list_(field))
        elif of is int and (array := _integers(values)) is not None:
            pass
        elif of in (int, Decimal, NonFinite):
            return tagged_field(name, types.DOUBLE if of is NonFinite else Reading.NUMBER), _to_text(values)
        elif name == _ZONED and issubclass(of, datetime):
            array = pa.array(values, types.TIMESTAMPTZ.arrow())
        elif of in _ARROW_TYPES:
            array = pa.array(values, _ARROW_TYPES[of])
        else:
            array = _to_text(values)
        return pa.field(name, array.type), array

    def _objects(self, name: str, values: list[Any], path: FieldPath) -> tuple[pa.Field, pa.Array]:
        objects = [each or _NO_FIELDS for each in values]
        keys = dict.fromkeys(chain.from_iterable(objects))
        if path and not self.rules.has_fields(path) and are_ids(keys, objects):
            self.rules.maps.add(path)
        if self.rules.is_whole(path) and not all(each is None or is_wrapper(each) for each in values):
            return tagged_field(name, types.JSON), to_json(values, is_parsed=self.is_parsed)
        if len(keys) > MAX_COLUMNS:
            raise too_many_fields(path)
        paths = {key: step_into(path, str(key)) for key in keys}
        paths = {key: each for key, each in paths.items() if not self.rules.is_dropped(each)}
        self.element_cells += len(paths) * len(objects) * (ELEMENT in path)
        if self.element_cells > _MAX_ELEMENT_CELLS:
            raise _too_large(path[: path.index(ELEMENT)], f"{_MAX_ELEMENT_CELLS:,} cells as tables")
        if sum(map(len, objects)) * _SPARSE > len(keys) * len(objects):
            members = [
                self.to_arrow(str(key), [each.get(key) for each in objects], paths[key]) for key in paths
            ]
        else:
            rows: dict[Any, list[int]] = {key: [] for key in keys}
            found: dict[Any, list[Any]] = {key: [] for key in keys}
            for row, each in enumerate(objects):
                for key, value in each.items():
                    rows[key].append(row)
                    found[key].append(value)
            members = [
                spread(self.to_arrow(str(key), found[key], paths[key]), rows[key], len(values))
                for key in paths
            ]
        array = struct_of(members, len(values))
        return pa.field(name, array.type, metadata=_PARTIAL if len(paths) < len(keys) else None), array


class NonFinite(str):
    """`NaN` or `Infinity`, which JSON does not allow but Python writes."""

    __slots__ = ()


_ZONED = "zoned datetime"


def _kind(value: Any) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        return _ZONED
    return "wrapper" if is_wrapper(value) else type(value).__name__


def _integers(numbers: list[int | None]) -> pa.Array | None:
    try:
        return pa.array(numbers, pa.int64())
    except OverflowError:
        return None


def spread(
    member: tuple[pa.Field, pa.Array], rows: list[int] | Positions, length: int
) -> tuple[pa.Field, pa.Array]:
    """Puts each value in its row, with nulls between."""
    if len(rows) == length:
        return member
    positions = pc.inverse_permutation(pa.array(np.asarray(rows, np.int32)), max_index=length - 1)
    return member[0], member[1].take(positions)


def struct_of(members: list[tuple[pa.Field, pa.Array]], length: int) -> pa.Array:
    if not members:
        return pa.nulls(length, pa.struct([]))
    return pa.StructArray.from_arrays([array for _, array in members], fields=[field for field, _ in members])


def _to_text(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def are_ids(keys: dict[Any, None], objects: list[dict[str, Any]]) -> bool:
    """Whether the keys are data: all of them ids, or many numbered ones of which each object has few."""
    names = list(map(str, keys))
    if names and all(map(_ID.fullmatch, names)):
        return True
    if len(names) < _MANY_KEYS:
        return False
    is_sparse = sum(map(len, objects)) < len(names) * sum(map(bool, objects)) / 10
    numbered = sum(any(map(str.isdigit, name)) for name in names)
    return len(names) > MAX_COLUMNS or (is_sparse and numbered > 0.9 * len(names))


def _too_large(path: FieldPath, limit: str) -> DataError:
    return DataError(
        f"With '{spell_path(path)}', the arrays of one batch have more than {limit}. "
        "List it under `json:` or `drop:`, or if it holds the rows, give its path as `records`."
    )


def too_many_fields(path: FieldPath) -> DataError:
    where = f"'{spell_path(path)}'" if path else "The table"
    return DataError(
        f"{where} has more than {MAX_COLUMNS:,} fields, the most that a warehouse table can hold. "
        "List its widest objects under `json:`, or fields you do not need under `drop:`."
    )


def to_json(values: list[Any], *, is_parsed: bool = False) -> pa.Array:
    adjusted = values if is_parsed else map(_finite, values)
    return pa.array([None if value is None else encode(value) for value in adjusted], pa.string())


def _finite(value: Any) -> Any:
    """JSON has no NaN, and the encoder would write null for it."""
    if isinstance(value, dict):
        return {str(key): _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return str(value) if isinstance(value, Decimal) and not value.is_finite() else value
