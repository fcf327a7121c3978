"""Regroups JSON documents by top-level field, so that each field's values can be parsed by themselves."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.limits import MAX_COLUMNS
from lakehouse.core.exact_json import decode_objects
from lakehouse.transform.values import Positions, text_bytes

TOGETHER = 500
"""So many documents' Python objects stay in the processor's cache."""


@dataclass(frozen=True)
class FieldText:
    """One field's values as they are written, each with a comma after it, and the rows that have them."""

    rows: Positions
    values: pa.Array

    def as_documents(self) -> pa.Array:
        """For each value, an object that has it as its only field, without a name."""
        values = pc.binary_slice(self.values.view(pa.binary()), 0, -1).view(pa.string())
        return pc.binary_join_element_wise('{"":', values, "}", "")

    def as_one_document(self) -> bytes:
        """An object whose only field lists the values."""
        return b'{"":[%b]}' % text_bytes(self.values)[:-1]


def split_by_field(documents: pa.Array) -> tuple[dict[str, FieldText], list[int]] | None:
    """The fields in the order they are met, and the rows that could not be split. None for too many."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    unsplit: list[int] = []
    text, sizes, fields, lengths = bytearray(), [], [], [np.zeros(1, np.int32)]
    for start in range(0, len(documents), TOGETHER):
        objects = _members(documents[start : start + TOGETHER].view(pa.binary()).to_pylist(), start, unsplit)
        values = list(chain.from_iterable(map(dict.values, objects)))
        text += b",".join([*values, b""])
        sizes.append(np.fromiter(map(len, objects), np.int32))
        lengths.append(np.fromiter(map(len, values), np.int32, len(values)) + 1)
        fields.append(np.fromiter(map(numbers.__getitem__, chain.from_iterable(objects)), np.int32))
        if len(numbers) > MAX_COLUMNS:
            return None
    field_numbers = np.concatenate(fields).astype(np.int16)  # NumPy sorts these in linear time.
    order = np.argsort(field_numbers, kind="stable")
    offsets = pa.py_buffer(np.cumsum(np.concatenate(lengths), dtype=np.int32))
    grouped = pa.StringArray.from_buffers(len(order), offsets, pa.py_buffer(text)).take(order)
    rows = np.repeat(np.arange(len(documents)), np.concatenate(sizes))[order]
    bounds = pairwise([0, *np.bincount(field_numbers).cumsum().tolist()])
    return {
        name: FieldText(rows[first:end], grouped[first:end])
        for name, (first, end) in zip(numbers, bounds, strict=True)
    }, unsplit


def _members(texts: list[bytes], first_row: int, unsplit: list[int]) -> list[dict[str, Any]]:
    try:
        return decode_objects(texts)
    except (msgspec.DecodeError, RecursionError):
        if len(texts) == 1:
            unsplit.append(first_row)
            return [{}]
    half = len(texts) // 2
    return _members(texts[:half], first_row, unsplit) + _members(texts[half:], first_row + half, unsplit)
