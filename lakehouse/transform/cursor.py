"""Reads the cursor and key of raw rows before they are cleaned, to tell their day and version."""

from collections.abc import Iterable
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakehouse.config.project import Table
from lakehouse.core.columns import types
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_CHECKSUM, RAW_GONE, Reading
from lakehouse.transform.epochs import epoch_moments
from lakehouse.transform.hashing import describe_rows, digests
from lakehouse.transform.parsing import wall_clock
from lakehouse.transform.schema_registry import SchemaRegistry
from lakehouse.transform.typed_field import TypedField
from lakehouse.transform.unpacking import Unpacker
from lakehouse.transform.values import Values, map_values, matching, merged_text, plain_values

Identities = NDArray[np.bytes_]

OBJECT_ID = "[0-9a-f]{24}"
_NO_CONTENT = (RAW_AS_OF, RAW_CHECKSUM, RAW_GONE)


class FieldReader:
    """Reads top-level fields of raw batches by the names that the YAML uses."""

    def __init__(self, table: Table[Any], zone: ZoneInfo | None = None) -> None:
        self.table = table
        self._schema_registry = SchemaRegistry(table, (), Limits())
        self._unpacker = Unpacker(table, self._schema_registry)
        self._cursor = TypedField(
            table,
            Limits(),
            str(table.config.cursor),
            (),
            types.TIMESTAMPTZ,
            declared=True,
            zone=zone or table.cursor_zone,
        )

    def days_of(self, moments: pa.Array) -> pa.Array:
        return wall_clock(moments, self.table.source.project.zone).cast(pa.date32())

    def moments(self, batch: pa.RecordBatch, *, of_object_ids: bool = False) -> pa.Array:
        """Null where a row has no usable cursor."""
        (cursor,) = self._read(batch, [str(self.table.config.cursor)])
        moments = self._moments(cursor)
        return _or_of_object_ids(moments, merged_text(cursor)) if of_object_ids else moments

    def moments_of(self, typed: pa.Array) -> pa.Array:
        """Of cursors as their column holds them, which may be ObjectIds."""
        moments = self._moments([plain_values(typed, Reading.STRING)])
        return _or_of_object_ids(moments, typed) if pa.types.is_string(typed.type) else moments

    def _moments(self, cursor: list[Values]) -> pa.Array:
        moments = self._cursor.try_cast(cursor).array
        return pc.coalesce(moments, epoch_moments(merged_text(cursor))) if moments.null_count else moments

    def numbers(self, batch: pa.RecordBatch) -> pa.Array:
        """Null where a row's cursor is no whole number."""
        (cursor,) = self._read(batch, [str(self.table.config.cursor)])
        return matching(merged_text(cursor), r"-?(\d{1,18}|[1-8]\d{18})").cast(pa.int64())

    def versions(self, batch: pa.RecordBatch) -> Identities:
        """Equal for rows with the same key and cursor."""
        references = [*self.table.config.key, str(self.table.config.cursor)]
        texts = dict(zip(references, map(merged_text, self._read(batch, references)), strict=True))
        return _identities(texts, batch.num_rows)

    def _read(self, batch: pa.RecordBatch, references: list[str]) -> list[list[Values]]:
        top = self._unpacker.unpack(batch).tables[0]
        self._schema_registry.register([top])
        absent = [Values(pa.nulls(batch.num_rows, pa.string()), types.TEXT)]
        found = [self._schema_registry.find(reference, top_level=True) for reference in references]
        return [top.fields.get(each.path, absent) if each else absent for each in found]


def _or_of_object_ids(moments: pa.Array, text: pa.Array) -> pa.Array:
    if not moments.null_count:
        return moments
    seconds = map_values(matching(text, OBJECT_ID), lambda each: int(each[:8], 16), pa.timestamp("s", "UTC"))
    return pc.coalesce(moments, seconds.cast(moments.type))


def contents(batch: pa.RecordBatch) -> Identities:
    """Equal for rows that are the same in every field."""
    columns = zip(batch.schema.names, batch.columns, strict=True)
    return _identities({name: each for name, each in columns if name not in _NO_CONTENT}, batch.num_rows)


def concatenated(parts: Iterable[Identities]) -> Identities:
    """Unlike NumPy's, it also takes no parts at all."""
    return np.concatenate([np.empty(0, "S16"), *parts])


def _identities(columns: dict[str, pa.Array], length: int) -> Identities:
    return np.array(digests(describe_rows(columns, length)), "S16")
