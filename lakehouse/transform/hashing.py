"""Hashes that stay the same across runs, machines and type widening."""

import hashlib
from binascii import hexlify
from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.names import PARENT_ID, ROW_ID
from lakehouse.core.columns.raw import RAW_DELETED, RAW_SNAPSHOT
from lakehouse.core.columns.row_hash import BLANK, LOGGED, TYPE_WIDTH, VALUE_WIDTH
from lakehouse.core.columns.schema import FieldPath, FlatTable
from lakehouse.core.columns.types import TEXT
from lakehouse.transform.values import map_values, plain_values, stated_type


def canonical_text(array: pa.Array) -> pa.Array:
    """3, 3.0 and 3.00 are all `3`, so widening a column changes no hash."""
    text = plain_values(array, TEXT).text()
    if pa.types.is_decimal(array.type) and array.type.scale:
        # Arrow writes small decimals with an exponent that depends on the scale.
        if pc.match_substring(text, "E").true_count:
            text = map_values(array, lambda value: f"{value:f}")
        return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return text


def describe_rows(columns: dict[str, pa.Array], length: int) -> pa.Array:
    """One text for each row, equal only where the rows are. Null columns leave no trace."""
    parts = [pa.repeat("", length)]
    for name in sorted(columns):
        if columns[name].null_count < length:
            text = canonical_text(columns[name])
            lengths = pc.binary_length(text).dictionary_encode()  # There are few, and each is spelled once.
            labels = pc.binary_join_element_wise(name, lengths.dictionary.cast(pa.string()), "", ":")
            parts += [labels.take(lengths.indices), text]
    return pc.binary_join_element_wise(*parts, "", null_handling="replace")


def digests(text: pa.Array) -> list[bytes]:
    values = text.cast(pa.binary()).to_numpy(zero_copy_only=False).tolist()
    return [hashlib.md5(value, usedforsecurity=False).digest() for value in values]


def _in_hex(digests: list[bytes]) -> pa.Array:
    offsets = pa.py_buffer(np.arange(len(digests) + 1, dtype=np.int32) * 32)
    return pa.StringArray.from_buffers(len(digests), offsets, pa.py_buffer(hexlify(b"".join(digests))))


def numeric_keys(array: pa.Array) -> pa.Array:
    """The first eight bytes of each value's MD5, as a signed big-endian integer."""
    hashed = b"".join(digests(canonical_text(array).fill_null("")))
    numbers = np.frombuffer(hashed, ">i8")[::2].astype(np.int64)
    return pa.array(numbers, mask=array.is_null().to_numpy(zero_copy_only=False))


def row_hashes(
    tables: tuple[FlatTable, ...],
    arrays: dict[str, dict[str, pa.Array]],
    cursor: str | None,
    raw: pa.Schema | None = None,
) -> pa.Array:
    """A hash of each top-level row with all its children, leaving the cursor out.

    With `raw`, the rows' schema in raw, it has the parts that `row_hash.py` describes.
    """
    altered = tables[0].alterations.columns if tables[0].alterations and raw else ()
    describe = partial(_describe_with_children, tables, arrays, cursor, altered)
    parts = [_in_hex(digests(describe(tables[0], None)))]
    for name in altered:
        stated = _short_hash(
            f"of {stated_type(raw.field(name))}" if raw and name in raw.names else "", TYPE_WIDTH
        )
        values = describe(tables[0], name).dictionary_encode()  # A new column is mostly its default.
        hashed = pa.array(
            (_short_hash(each, VALUE_WIDTH) for each in values.dictionary.to_pylist()), pa.string()
        )
        is_logged = raw and RAW_DELETED in raw.names and RAW_SNAPSHOT not in raw.names and name in raw.names
        parts += [stated + (LOGGED if is_logged else BLANK), hashed.take(values.indices)]
    return pc.ascii_rtrim(pc.binary_join_element_wise(*parts, ""), BLANK) if altered else parts[0]


def _describe_with_children(
    tables: tuple[FlatTable, ...],
    arrays: dict[str, dict[str, pa.Array]],
    cursor: str | None,
    altered: Collection[str],
    table: FlatTable,
    part: str | None,
) -> pa.Array:
    """No closure of `row_hashes`: one that calls itself is a cycle, and would keep every batch in memory."""

    def part_of(path: FieldPath) -> str | None:
        return path[0] if path[0] in altered else None

    held = arrays[table.name]
    ignored = {column.path for column in table.columns if table.parent is None and column.name == cursor}
    content = {
        column.name: held[column.name]
        for column in table.columns
        if column.role != "numeric_key" and column.path not in ignored and column.name in held
        if part_of(column.path) == part
    }
    row_ids = held[ROW_ID].to_numpy()
    for child in tables:
        if child.parent == table.name and child.name in arrays and part_of(child.path) == part:
            parent_ids = arrays[child.name][PARENT_ID].to_numpy()
            offsets = np.append(np.searchsorted(parent_ids, row_ids), len(parent_ids)).astype(np.int32)
            described = _describe_with_children(tables, arrays, cursor, altered, child, part)
            elements = pc.binary_join_element_wise("(", described, ")", "")
            no_children = pa.array(np.diff(offsets) == 0)
            content[f"[{child.name}]"] = pc.binary_join(
                pa.ListArray.from_arrays(offsets, elements, mask=no_children), ""
            )
    return describe_rows(content, len(row_ids))


def _short_hash(text: str, width: int) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:width] if text else BLANK * width
