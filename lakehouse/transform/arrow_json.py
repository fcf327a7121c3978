"""Parses JSON documents of a known schema with Arrow's fast parser, where no value can change."""

import math
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from lakehouse.core.streams import CORES
from lakehouse.transform.parsing import survives_double
from lakehouse.transform.values import (
    DIGITS_IN_DOUBLE,
    EXACT_IN_DOUBLE,
    Positions,
    matching,
    text_bytes,
    text_offsets,
)

_LEAST_PART_BYTES = 2**19
_FRACTION = r"\d+(?:\.\d+(?:[eE][+-]?\d+)?|[eE][+-]?\d+)"
_TINY = r"[:,\[]\s*-?\d[\d.]*[eE]-\d{3}"
_LONGEST_EXPONENT = len("e+308")
_BEFORE_NUMBER, _IN_EXPONENT, _IS_DIGIT = (
    np.isin(np.arange(256), list(each)) for each in (b":,[- \t\r\n", b"eE+-0123456789", b"0123456789")
)
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)).reshape(256, 8)
_LEADING_ONES, _TRAILING_ONES = _BITS.argmin(axis=1), _BITS[:, ::-1].argmin(axis=1)


def all_fields(fields: Any) -> list[pa.Field]:
    nested = [field.type.field(index) for field in fields for index in range(field.type.num_fields)]
    return [*fields, *all_fields(nested)] if nested else list(fields)


def parse_regular(
    documents: pa.Array, shape: pa.Schema, threads: Executor, *, from_doubles: bool
) -> pa.StructArray | None:
    """None unless every document keeps to the shape. `from_doubles`: every fraction was written from one."""
    step = math.ceil(len(documents) / min(CORES, documents.nbytes // _LEAST_PART_BYTES + 1))
    parts = [documents[start : start + step] for start in range(0, len(documents), step)]
    has_fractions = not from_doubles and any(pa.types.is_floating(each.type) for each in all_fields(shape))
    parse = partial(_parse, shape=shape, has_fractions=has_fractions)
    others = threads.map(parse, parts[1:])
    tables = [parse(parts[0]), *others]
    if any(table is None for table in tables):
        return None
    return pa.concat_tables(tables).combine_chunks().to_batches()[0].to_struct_array()


def _parse(documents: pa.Array, shape: pa.Schema, has_fractions: bool) -> pa.Table | None:
    if not _have_braces(documents) and not _have_braces(documents := pc.ascii_trim_whitespace(documents)):
        return None
    data = text_bytes(documents)
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=data.size + 1),
            pyarrow.json.ParseOptions(explicit_schema=shape, unexpected_field_behavior="error"),
        )
        table.validate()
    except pa.ArrowInvalid:
        return None
    if table.num_rows != len(documents) or (has_fractions and may_round(documents)):
        return None
    # A double this large may have been written as an integer, with more digits than it can keep.
    doubles = pa.chunked_array([each for column in table.columns for each in _doubles(column)], pa.float64())
    is_huge = any(abs(each or 0) >= EXACT_IN_DOUBLE for each in pc.min_max(doubles).as_py().values())
    return None if is_huge and ((long := _long_numbers(documents)) is None or len(long)) else table


def _have_braces(documents: pa.Array) -> bool:
    return not pc.and_(pc.starts_with(documents, "{"), pc.ends_with(documents, "}")).false_count


def may_round(documents: pa.Array) -> bool:
    """If false, a double holds each number that has a point or an exponent, unless it overflows."""
    if _has_tiny_number(documents) or (numbers := _long_numbers(documents)) is None:
        return True
    return bool(len(numbers) and survives_double(matching(numbers, _FRACTION).drop_null()).false_count)


def _has_tiny_number(documents: pa.Array) -> bool:
    """The pattern is slow, so it gets only the documents with `e-` or `E-`, and a digit three bytes on."""
    octets, offsets = np.frombuffer(text_bytes(documents), np.uint8), text_offsets(documents)
    before_minus = np.flatnonzero(np.equal(octets[1:], ord("-"), out=_scratch(octets[1:]).view(np.bool_)))
    exponents = before_minus[octets[before_minus] | 32 == ord("e")]
    if not len(exponents := exponents[_IS_DIGIT[octets.take(exponents + 4, mode="clip")]]):
        return False
    rows = np.unique(offsets.searchsorted(exponents + offsets[0], "right") - 1)
    return bool(pc.match_substring_regex(documents.take(rows), _TINY).true_count)


def _long_numbers(documents: pa.Array) -> pa.Array | None:
    """Each run of 16 digits and points that may be a value, with its exponent. None if that is too long."""
    octets = np.frombuffer(text_bytes(documents), np.uint8)
    starts, ends = _digit_runs(octets)
    is_long_value = (ends - starts > DIGITS_IN_DOUBLE) & _BEFORE_NUMBER[octets[starts - 1]]
    starts, ends = starts[is_long_value], ends[is_long_value]
    if not len(starts):
        return pa.array([], pa.string())
    growing = np.flatnonzero(octets.take(ends, mode="clip") | 32 == ord("e"))
    for _ in range(_LONGEST_EXPONENT + 1):
        growing = growing[ends[growing] < len(octets)]
        growing = growing[_IN_EXPONENT[octets[ends[growing]]]]
        ends[growing] += 1
    if len(growing) or (ends[:-1] > starts[1:]).any():
        return None
    bounds = pa.py_buffer(np.column_stack([starts, ends]).astype(np.int32))
    with_gaps = pa.StringArray.from_buffers(2 * len(starts) - 1, bounds, text_bytes(documents))
    return with_gaps.take(np.arange(0, len(with_gaps), 2))


def _digit_runs(octets: NDArray[np.uint8]) -> tuple[Positions, Positions]:
    """Where runs of digits, points and slashes start and end. Some that are shorter than 15 are left out."""
    work = np.subtract(octets, ord("."), out=_scratch(octets))
    bits = np.pad(np.packbits(np.less_equal(work, ord("9") - ord("."), out=work.view(np.bool_))), 1)
    is_full = bits == 0xFF
    edges = np.flatnonzero(is_full[1:] != is_full[:-1])
    first, last = edges[::2], edges[1::2]
    return 8 * first - _TRAILING_ONES[bits[first]], 8 * last + _LEADING_ONES[bits[last + 1]]


def _scratch(like: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Arrow's allocator reuses memory, while NumPy's may ask the system for new pages each time."""
    return np.frombuffer(pa.allocate_buffer(len(like)), np.uint8)


def _doubles(array: pa.ChunkedArray) -> list[pa.Array]:
    if pa.types.is_struct(array.type):
        return [each for member in array.flatten() for each in _doubles(member)]
    if pa.types.is_list(array.type):
        return _doubles(pc.list_flatten(array))
    return array.chunks if pa.types.is_floating(array.type) else []
