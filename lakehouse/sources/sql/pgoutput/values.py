"""Turns values as the log prints them into the raw columns that a snapshot gives."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from lakehouse.sources.sql.columns import ColumnBuilder, SourceColumn
from lakehouse.sources.sql.database import Database

Member = tuple[pa.Field, pa.Array]

# Arrow reads these from their text as the driver reads them from the wire, or else it refuses.
_CAST = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    **dict.fromkeys(("text", "character varying", "character", "bpchar"), pa.string()),
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}


class LoggedValues:
    """Converts one column. What is not plain goes back to the server, and is read as a snapshot is."""

    def __init__(self, column: SourceColumn, database: Database, sql_type: str, *, casts_as_printed: bool):
        """`casts_as_printed`: whether a cast to text gives what the log has. It does not for `inet`, say."""
        self.column = column
        self._database, self._sql_type = database, sql_type
        self._builder = ColumnBuilder(column)
        is_array = column.base_type.endswith("[]")
        self._casts_as_printed = casts_as_printed and column.base_type != "money" and not is_array
        self.raw_names = [column.name, *[f"{column.name}_nested"] * is_array]

    def convert(self, text: pa.Array) -> Iterator[Member]:
        name, base = self.column.name, self.column.base_type
        if self.column.as_text or base not in (*_CAST, "boolean", "bytea", "time without time zone"):
            yield from [self._builder.from_text(text)] if self._casts_as_printed else self._by_server(text)
            return
        values = None
        with suppress(pa.ArrowInvalid):
            values = _parsed(text, base)
        yield from self._by_server(text) if values is None else [(pa.field(name, values.type), values)]

    def _by_server(self, text: pa.Array) -> Iterator[Member]:
        encoded = text.dictionary_encode(null_encoding="encode")
        listed = (
            f"convert_from(decode('{orjson.dumps(encoded.dictionary.to_pylist()).hex()}', 'hex'), 'UTF8')"
        )
        quoted = self.column.name.replace('"', '""')
        query = (
            f'select cast(printed as {self._sql_type}) as "{quoted}" '
            f"from json_array_elements_text(cast({listed} as json)) as given(printed)"
        )
        source = sa.text(query.replace(":", r"\:")).columns().subquery("logged")
        self._database.begin()  # It sets how times are spelled.
        # The last batch has every column that an odd value called for.
        *earlier, last = self._database.batches(source, [self.column], sa.true())
        for field, array in zip(last.schema, last.columns, strict=True):
            parts = [
                each[field.name].cast(field.type)
                if field.name in each.schema.names
                else pa.nulls(len(each), field.type)
                for each in earlier
            ]
            yield field, pa.concat_arrays([*parts, array]).take(encoded.indices)


def _parsed(text: pa.Array, base: str) -> pa.Array:
    if base == "boolean":
        return pc.equal(text, "t")
    if base == "bytea":
        digits = pc.binary_slice(text.cast(pa.binary()), 2, 2**31 - 1)
        _, offsets, data = digits.buffers()
        halves = np.frombuffer(offsets, np.int32, len(digits) + 1) // 2
        decoded = bytes.fromhex(str(memoryview(data)[: 2 * halves[-1]], "ascii"))
        buffers = [None, pa.py_buffer(halves), pa.py_buffer(decoded)]
        return pc.if_else(text.is_null(), None, pa.Array.from_buffers(pa.binary(), len(text), buffers))
    if base == "time without time zone":
        return (
            pc.binary_join_element_wise("1970-01-01 ", text, "").cast(pa.timestamp("us")).cast("time64[us]")
        )
    values = text.cast(_CAST[base])
    if base == "timestamp with time zone" and values.null_count < len(values):
        first, last = (pc.year(each).as_py() for each in pc.min_max(values).values())
        if first < MINYEAR or last > MAXYEAR:
            raise pa.ArrowInvalid("In UTC, its year is out of range.")
    return values
