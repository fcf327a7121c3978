"""A day's columns in the pandas types on which an expectation gives the right verdict.

No one type suits them all: pandas' own null breaks comparisons between columns, and a decimal never equals
the double that the YAML's 0.1 becomes.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.transform.values import EXACT_IN_DOUBLE

_OF_SEVERAL_COLUMNS = re.compile("column_pair|multicolumn|compound_columns|select_column")
_OF_TEXT = re.compile("regex|lengths")
_OF_MAGNITUDE = re.compile("to_be_between|z_scores")
_EXACT_POWERS_OF_TEN = 22
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype(), pa.null(): pd.ArrowDtype(pa.null())}


def as_compared(rows: pa.Table, expectation: str, long_decimals: Collection[str]) -> pa.Table:
    """The values as the expectation is to see them. `long_decimals` have more digits than a double keeps."""
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    for name, values in columns.items():
        if pa.types.is_decimal(values.type):
            stays = name in long_decimals and not _OF_MAGNITUDE.search(expectation)
            if not (stays or _sums_exactly(rows, expectation) or _OF_TEXT.search(expectation)):
                columns[name] = _as_doubles(values)
        elif values.type == pa.float64() and pc.any(is_nan := pc.is_nan(values)).as_py():
            columns[name] = pc.if_else(is_nan, None, values)
        elif expectation.endswith("in_type_list") and values.type in (pa.int64(), pa.bool_()):
            columns[name] = values.fill_null(pa.scalar(0).cast(values.type))
    return pa.table(columns)


def to_frame(rows: pa.Table, expectation: str) -> Any:
    """Of rows that have been through `as_compared`."""
    if expectation.endswith("in_type_list") or _OF_SEVERAL_COLUMNS.search(expectation):
        as_objects = any(map(_doubles_would_spoil, rows.columns))
        frame = rows.to_pandas(integer_object_nulls=as_objects, use_threads=False)
        return frame.map(_summable) if _sums_exactly(rows, expectation) and as_objects else frame
    return rows.to_pandas(types_mapper=_NULLABLE.get, use_threads=False)


def _sums_exactly(rows: pa.Table, expectation: str) -> bool:
    return "multicolumn_sum" in expectation and pa.float64() not in rows.schema.types


def _as_doubles(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The nearest doubles, which Arrow's own cast can miss. A quotient of two exact doubles is one."""
    held = values.type
    if held.scale <= _EXACT_POWERS_OF_TEN:
        with suppress(pa.ArrowInvalid):  # Either cast refuses a number that it would change.
            digits = values.combine_chunks().view(pa.decimal128(held.precision, 0)).cast(pa.int64())
            return pa.chunked_array([pc.divide(digits.cast(pa.float64()), float(10**held.scale))])
    return values.cast(pa.string()).cast(pa.float64())


def _doubles_would_spoil(values: pa.ChunkedArray) -> bool:
    """Integers with nulls among them otherwise become doubles."""
    if values.type != pa.int64():
        return bool(pa.types.is_decimal(values.type))
    return any(abs(end or 0) > EXACT_IN_DOUBLE for end in pc.min_max(values).as_py().values())


def _summable(value: Any) -> Any:
    return Decimal("NaN") if value is None else value
