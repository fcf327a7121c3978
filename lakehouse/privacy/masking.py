"""Applies a table's masks to raw batches. Applying them again changes nothing."""

import json
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.masks import MaskScope
from lakehouse.config.project import Table
from lakehouse.core.columns import types
from lakehouse.core.columns.raw import BOOKKEEPING, RAW_CHECKSUM, RAW_ERROR, Reading, tag_of, tagged_field
from lakehouse.lake.store import Store
from lakehouse.privacy.json_masking import UNPARSABLE, JsonMasker, plain_number
from lakehouse.privacy.key import REDACTED, open_key
from lakehouse.privacy.unreadable import blank
from lakehouse.transform.hashing import canonical_text
from lakehouse.transform.python_to_arrow import to_json
from lakehouse.transform.unpacking import documents_of, source_errors, without_bookkeeping
from lakehouse.transform.values import map_values, only

Member = tuple[pa.Field, pa.Array]

_DOCUMENTS_AT_ONCE = 200
_KEPT = set(BOOKKEEPING) - {RAW_CHECKSUM}  # A checksum would confirm a guess at a masked value.


class Masker:
    """Masks the batches of one table, and notes which masks have matched a field."""

    def __init__(self, table: Table[Any], store: Store) -> None:
        self._masks = table.config.mask
        key = open_key(table.source.project, store) if "hash" in self._masks.values() else None
        self._json = JsonMasker(key)
        self._row = MaskScope.of_row(self._masks, table.config.rename)
        self._has_seen_rows = False

    @property
    def matched(self) -> set[str]:
        return self._row.matched

    def warnings(self, matched_before: Container[str] = ()) -> list[str]:
        return [
            f"the mask on '{reference}' matches no field of the rows read. If the field has another name, "
            "its values are stored in the clear: correct `mask`, then run `lakehouse rebuild --remask`."
            for reference in self._masks
            if self._has_seen_rows and reference not in self.matched and reference not in matched_before
        ]

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        reasons = source_errors(batch)
        self._has_seen_rows |= len(batch) > len(reasons)
        data = without_bookkeeping(batch)
        if (documents := documents_of(data)) is not None:
            members = [(data.field(0), self._documents(documents, reasons))]
        else:
            members = self._members(zip(data.schema, data.columns, strict=True), self._row)
        members += [(field, batch[field.name]) for field in batch.schema if field.name in _KEPT]
        # Documents may turn out unreadable in any batch, and each change of schema would start a new file.
        if (documents is not None or not members) and RAW_ERROR not in batch.schema.names:
            members.append((pa.field(RAW_ERROR, pa.string()), pa.nulls(len(batch), pa.string())))
        fields, arrays = zip(*members, strict=True)
        return blank(pa.record_batch(list(arrays), schema=pa.schema(fields)), reasons)

    def _documents(self, documents: pa.Array, reasons: dict[int, str]) -> pa.Array:
        """Adds to `reasons` the rows that turn out not to be documents."""
        masked: list[bytes | None] = []
        for start in range(0, len(documents), _DOCUMENTS_AT_ONCE):
            texts = documents.slice(start, _DOCUMENTS_AT_ONCE).cast(pa.binary()).to_pylist()
            if None not in texts:
                with suppress(*UNPARSABLE):
                    masked += self._json.documents(texts, self._row)
                    continue
            for row, text in enumerate(texts, start):
                try:
                    masked.append(None if text is None else self._json.document(text, self._row))
                except UNPARSABLE as error:
                    masked.append(None)
                    reasons.setdefault(row, _explain(error))
        return pa.array(masked, pa.string())

    def _members(self, members: Iterable[Member], scope: MaskScope) -> list[Member]:
        masked = (
            (field, array) if (inner := scope[field.name]) is None else self._column(field, array, inner)
            for field, array in members
        )
        return [member for member in masked if member]

    def _column(self, field: pa.Field, array: pa.Array, scope: MaskScope) -> Member | None:
        """None if nothing is left of it."""
        if scope.kind == "drop":
            return None
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        is_json = isinstance(array.type, pa.JsonType) or tag_of(field) == types.JSON
        if pa.types.is_map(array.type) or pa.types.is_union(array.type):
            array, is_json = to_json(array.to_pylist(maps_as_pydicts="strict")), True
        if is_json:
            masked = map_values(array, lambda text: self._json.json_value(text, scope))
            return tagged_field(field.name, types.JSON), masked
        if pa.types.is_struct(array.type):
            return self._objects(field.name, array, scope)
        if pa.types.is_nested(array.type):
            return self._arrays(field.name, array, scope)
        return self._plain(field.with_type(array.type), array, scope)

    def _objects(self, name: str, array: pa.StructArray, scope: MaskScope) -> Member | None:
        if not (members := self._members(zip(array.type, array.flatten(), strict=True), scope)):
            return None
        fields, arrays = zip(*members, strict=True)
        # Under a null object, a required member is null too.
        optional = [field.with_nullable(True) for field in fields]
        masked = pa.StructArray.from_arrays(arrays, fields=optional, mask=array.is_null())
        return pa.field(name, masked.type), masked

    def _arrays(self, name: str, array: pa.Array, scope: MaskScope) -> Member | None:
        element = array.type.value_field
        scope = scope if pa.types.is_nested(element.type) else scope.of_plain_element()
        if (member := self._column(element, array.flatten(), scope)) is None:
            return None
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        masked = pa.ListArray.from_arrays(offsets, member[1], pa.list_(member[0]), mask=array.is_null())
        return pa.field(name, masked.type), masked

    def _plain(self, field: pa.Field, array: pa.Array, scope: MaskScope) -> Member:
        tag = tag_of(field)
        if scope.kind == "redact":
            masked = only(pa.repeat(REDACTED, len(array)), array.is_valid())
        elif scope.kind or field.type in (pa.string(), pa.large_string()):
            is_number = tag is Reading.NUMBER or getattr(tag, "is_number", False)
            encoded = canonical_text(array).dictionary_encode()
            texts = encoded.dictionary.to_pylist()
            distinct = [self._json.text(plain_number(each) if is_number else each, scope) for each in texts]
            masked = pa.array(distinct, pa.string()).take(encoded.indices)
        else:
            return field, array
        # Only untyped columns are recognized again when a file respells their header.
        keeps_tag = tag is Reading.UNTYPED or not scope.kind
        return pa.field(field.name, pa.string(), metadata=field.metadata if keeps_tag else None), masked


def _explain(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg} at character {error.pos + 1}"
    return "not a usable JSON document"
