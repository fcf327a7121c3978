"""Turns dicts, DataFrames and Arrow data into raw batches."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
import orjson
import pyarrow as pa

from lakehouse.core.broken_text import printable
from lakehouse.core.columns.raw import document_batch
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.errors import DataError
from lakehouse.sources.extended_json import OPTIONS, broken_fields, dumps_exactly, wrap_binary, wrap_moment
from lakehouse.sources.unreadable import Unreadable, mark_unreadable


def to_batches(returned: Any) -> Iterator[pa.RecordBatch]:
    texts: list[bytes] = []
    unreadable: dict[int, Unreadable] = {}
    size = 0
    for piece in _pieces(returned):
        is_row = not isinstance(piece, pa.RecordBatch)
        if texts and (size > BATCH_BYTES or not is_row):
            yield mark_unreadable(document_batch(texts), unreadable)
            texts, unreadable, size = [], {}, 0
        if not is_row:
            yield piece
            continue
        text, problem = to_json(piece)
        if problem:
            unreadable[len(texts)] = Unreadable(problem, printable(repr(piece)).encode())
        texts.append(text)
        size += len(text)
    if texts:
        yield mark_unreadable(document_batch(texts), unreadable)


def _pieces(value: Any) -> Iterator[Any]:
    """Single rows and Arrow batches, however they were nested in lists and generators."""
    pandas = sys.modules.get("pandas")
    if isinstance(value, Mapping | pa.RecordBatch) or _fields_of(value) is not None:
        yield value
    elif pandas and isinstance(value, pandas.DataFrame):
        counts_rows = not any(value.index.names) and (value.empty or value.index.dtype.kind in "iu")
        frame = value if counts_rows else value.reset_index()
        try:
            yield from _pieces(pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata())
        except (pa.ArrowException, OverflowError):  # A column of mixed types.
            yield from frame.astype(object).where(frame.notna(), None).to_dict("records")
    elif hasattr(value, "__arrow_c_stream__"):
        yield from pa.RecordBatchReader.from_stream(value)
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for item in value:
            if type(item) is dict:
                yield item
            else:
                yield from _pieces(item)
    else:
        raise DataError(f"Expected dicts, DataFrames or Arrow data, and got {type(value).__name__}.")


def to_json(row: Any) -> tuple[bytes, str | None]:
    """The row's text, and why it has to be rejected, if it has."""
    with suppress(TypeError):
        text = orjson.dumps(row, _wrap, OPTIONS)
        # Any null that is not plainly a None may have been a NaN.
        nulls = text.count(b"null")
        if not nulls or (type(row) is dict and nulls == sum(value is None for value in row.values())):
            return text, None
    try:
        text = dumps_exactly(row, _wrap)
    except (TypeError, ValueError, RecursionError) as error:
        return b"{}", f"the row cannot be written as JSON: {error}"
    fields = ", ".join(broken_fields(row))
    return text, f"{fields} is not valid Unicode" if fields else None


def _fields_of(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    return value.model_dump() if hasattr(type(value), "model_dump") else None


def _wrap(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    match value:
        case datetime() if value.tzinfo:
            return wrap_moment(value)
        case date() | time():
            return value.isoformat()
        case Decimal():
            return {"$numberDecimal": str(value)}
        case bytes() | bytearray() | memoryview():
            return wrap_binary(bytes(value))
        case Enum():
            return value.value
        case UUID() | timedelta() | np.datetime64() | str():
            return str.__str__(str(value))  # A subclass of str may return itself.
        case np.generic() | np.ndarray():
            return value.tolist()
        case int() | float():
            return int(value) if isinstance(value, int) else float(value)
        case Mapping():
            return dict(value)
        case set() | frozenset():
            return sorted(value, key=repr)
    if (fields := _fields_of(value)) is not None:
        return fields
    if isinstance(value, list | tuple):
        return list(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")
