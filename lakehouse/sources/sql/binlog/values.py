"""Turns a column's stored values into what a `select` gives for them, a column at a time."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.sources.sql.binlog.json_text import json_text
from lakehouse.sources.sql.binlog.numbers import big_endian, decimals, moments
from lakehouse.sources.sql.binlog.rows import Cells, Numbers
from lakehouse.sources.sql.binlog.table_map import BINARY_COLLATION, INTEGERS, LoggedColumn

ToUtf8 = Callable[[pa.Array, int], pa.Array]
"""Converts bytes from the character set of a collation."""


def values_of(column: LoggedColumn, cells: Cells, to_utf8: ToUtf8) -> pa.Array:
    """Integers and doubles as such, and all else as the bytes of its text."""
    if not column.prefix:
        return pc.if_else(pa.array(cells.is_null), None, _fixed(column, cells, to_utf8))
    values = cells.binary()
    if column.type == "json":
        return pa.array(
            [None if each is None else json_text(each) for each in values.to_pylist()], pa.binary()
        )
    if column.collation != BINARY_COLLATION:
        return to_utf8(values, column.collation)
    if column.type == "char":  # Its trailing zeros are not logged.
        padded = pc.binary_join_element_wise(values, bytes(column.size), b"")
        return pc.binary_slice(padded, 0, column.size)
    return values


def _fixed(column: LoggedColumn, cells: Cells, to_utf8: ToUtf8) -> pa.Array:
    stored = cells.matrix(column.size)
    match column.type:
        case "float" | "double":
            return pa.array(stored.view(f"<f{column.size}").ravel()).cast(pa.float64())
        case "decimal":
            return decimals(stored, column.precision, column.scale)
        case "bit":
            return pa.array(big_endian(stored).view(np.uint64)).cast(pa.string())
        case "time":
            fraction_bits = 8 * (column.size - 3)
            signed = big_endian(stored) - (1 << 8 * column.size - 1)
            whole, fraction = np.divmod(np.abs(signed), 1 << fraction_bits)
            micros = fraction * 10 ** (6 - fraction_bits // 4)
            return moments("time", np.sign(signed) * (whole << 24 | micros), column.scale)
        case "datetime" | "timestamp":
            size = 5 if column.type == "datetime" else 4
            whole = big_endian(stored[:, :size])
            micros = big_endian(stored[:, size:]) * 100 ** (3 - column.size + size)
            if column.type == "datetime":
                return moments("datetime", (whole & 2**39 - 1) << 24 | micros, column.scale)
            return moments("timestamp", _calendar(whole) << 24 | micros, column.scale)
    number = big_endian(stored[:, ::-1])
    if column.type in INTEGERS:
        unused = 64 - 8 * column.size
        return pa.array(number.view(np.uint64) if column.is_unsigned else number << unused >> unused)
    if column.type == "year":
        return pa.array(np.where(number, number + 1900, 0))
    if column.type == "date":
        return moments("date", (((number >> 9) * 13 + (number >> 5 & 15)) << 5 | number & 31) << 41, 0)
    labels = to_utf8(pa.array(column.labels, pa.binary()), column.collation).to_pylist()
    distinct, places = np.unique(np.where(cells.is_null, 0, number), return_inverse=True)
    if column.type == "enum":
        texts = [labels[each - 1] if each else b"" for each in distinct.tolist()]
    else:
        texts = [
            b",".join(x for bit, x in enumerate(labels) if each >> bit & 1) for each in distinct.tolist()
        ]
    return pa.array(texts, pa.binary()).take(places)


def _calendar(seconds: Numbers) -> Numbers:
    """Seconds since 1970, as the fields of a `datetime`. 0 is the zero date."""
    months, days = (seconds.view("datetime64[s]").astype(f"datetime64[{unit}]") for unit in "MD")
    year, month = np.divmod(months.view(np.int64), 12)
    day = ((year + 1970) * 13 + month + 1) << 5 | (days - months).view(np.int64) + 1
    time = seconds // 3600 % 24 << 12 | seconds // 60 % 60 << 6 | seconds % 60
    return np.where(seconds, day << 17 | time, 0)
