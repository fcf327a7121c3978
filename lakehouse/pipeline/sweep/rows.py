"""Reduces raw rows to what a sweep compares, in the same way for the lake and for the source."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.project import Table
from lakehouse.core.columns import names, types
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_BYTES, RAW_DELETED, RAW_GONE, Reading
from lakehouse.core.columns.schema import FieldPath, spell_path
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.lake.lake import Lake
from lakehouse.pipeline.sweep.scratch import Scratch
from lakehouse.transform import id_types, storable
from lakehouse.transform.casting import cast_to
from lakehouse.transform.flatten import FlatRows, flatten
from lakehouse.transform.hashing import canonical_text, describe_rows
from lakehouse.transform.parsing import Parser
from lakehouse.transform.row_validation import marked_deleted
from lakehouse.transform.schema_registry import SchemaRegistry
from lakehouse.transform.shape_rules import ShapeRules
from lakehouse.transform.typed_field import TypedField
from lakehouse.transform.unpacking import Unpacked, Unpacker, documents_of
from lakehouse.transform.values import Values, merged, only, present, to_mask

CURSOR = "cursor"
MOMENT = types.TIMESTAMPTZ.arrow()


class RowReducer:
    """Gives each raw row its key as `k0`, `k1`…, its `cursor`, and a `digest` of its values.

    Keys and cursors are typed as clean would have them. A tombstone has no digest.
    """

    def __init__(self, table: Table[Any], lake: Lake, scratch: Scratch) -> None:
        self._table, self._scratch = table, scratch
        self._limits = open_warehouse(table.source.project, lake).limits
        record = lake.record(table)
        self._schema_registry = SchemaRegistry(table, record.tables, self._limits)
        altered = record.alterations.columns if record.alterations and record.needs_fill else ()
        self._unaltered = (
            set(record.source_columns or ()) - set(altered) if altered and not table.config.key else None
        )
        self._unpacker = Unpacker(table, self._schema_registry)
        key = [*table.config.key, *(each.name for each in id_types.type_fields(self._schema_registry))]
        self.key = [f"k{index}" for index in range(len(key))]
        self._references = dict(zip(self.key, key, strict=True)) | {CURSOR: table.config.cursor}
        self.fields = {name: field for name in self._references if (field := self._find(name)) and field.type}
        """The key and the cursor, as far as they have had a value in the lake."""
        self.schema = pa.schema(
            [
                *((name, _arrow_type(self.fields.get(name))) for name in self._references),
                *((names.ROW_ID, pa.int64()), (names.DS, pa.date32()), (names.AS_OF, MOMENT)),
                *((names.DELETED, pa.bool_()), ("is_gone", pa.bool_())),
                *(("digest", pa.uint64()), ("unaltered", pa.uint64()), ("checksum", pa.int64())),
            ]
        )
        self.only_columns: Collection[str] | None = None
        """If set, the digest leaves out the other columns."""
        self.unreadable = 0
        """How many of the rows so far could have any key."""

    @property
    def is_sensitive(self) -> bool:
        hidden = self._schema_registry.hidden(self._schema_registry.top)
        return any(field.name in hidden for name, field in self.fields.items() if name != CURSOR)

    @property
    def deciding_columns(self) -> tuple[str, ...] | None:
        """The source's columns that the key, the cursor and `deleted` come from. None if any may."""
        config = self._table.config
        marker = self._schema_registry.find(config.deleted, top_level=True) if config.deleted else None
        if config.transform or not all(name in self.fields for name in self.key):
            return None
        return tuple(dict.fromkeys(each.path[0] for each in (*self.fields.values(), marker) if each))

    @property
    def former_names(self) -> list[str]:
        """Of columns that the source has renamed, which older rows still have."""
        alterations = self._schema_registry.alterations
        return list(alterations.read_as) if alterations else []

    @property
    def has_key(self) -> str:
        return " AND ".join(f"{name} IS NOT NULL" for name in self.key)

    def same_key(self, left: str, right: str) -> str:
        return " AND ".join(f"{left}.{name} = {right}.{name}" for name in self.key) or "FALSE"

    def by_path(self, batch: pa.RecordBatch) -> dict[FieldPath, pa.Array]:
        """The key and cursor of scratch rows, under their paths in the source."""
        return {field.path: batch[name].cast(_arrow_type(field)) for name, field in self.fields.items()}

    def reduce(self, raw: pa.RecordBatch, given: dict[str, Any], *, with_values: bool) -> pa.RecordBatch:
        """Leaves out the rows that cleaning would. `given` has the columns that a row does not tell."""
        unpacked = self._unpacker.unpack(raw)
        top = unpacked.tables[0]
        self._schema_registry.register([top])
        id_types.add_type_fields(self._schema_registry, unpacked)
        columns = {name: self._typed(top, name) for name in self._references}
        if unpacked.errors and self.key:
            is_sure = np.ones(len(raw), bool)
            # A transform that failed on a row might have given it any key.
            is_sure[list(unpacked.errors)] = not self._table.config.transform
            columns[self.key[0]] = only(columns[self.key[0]], is_sure)
            has_key = np.logical_and.reduce([present(columns[name]) for name in self.key])
            self.unreadable += int((~has_key[list(unpacked.errors)]).sum())
        is_tombstone = np.full(len(raw), unpacked.is_swept)
        if RAW_DELETED in raw.schema.names:
            is_tombstone |= to_mask(raw[RAW_DELETED])
        columns[names.DELETED] = is_tombstone | marked_deleted(self._table, top, self._schema_registry)
        columns["is_gone"] = (
            present(raw[RAW_GONE]) if RAW_GONE in raw.schema.names else np.zeros(len(raw), bool)
        )
        if RAW_AS_OF in raw.schema.names:
            columns[names.AS_OF] = raw[RAW_AS_OF].cast(MOMENT)
        if with_values and not unpacked.is_swept:
            columns["digest"] = only(self._digests(raw, unpacked, self.only_columns), ~is_tombstone)
            if self._unaltered:  # Without a key, only these show which row a filled one stands for.
                columns["unaltered"] = self._digests(raw, unpacked, self._unaltered)
        columns |= given
        batch = pa.record_batch(
            [
                columns[each.name] if each.name in columns else pa.nulls(len(raw), each.type)
                for each in self.schema
            ],
            schema=self.schema,
        )
        if not unpacked.filtered:
            return batch
        is_kept = np.ones(len(raw), bool)
        is_kept[unpacked.filtered] = False
        return batch.filter(is_kept)

    def _find(self, name: str) -> TypedField | None:
        reference = self._references[name]
        return self._schema_registry.find(reference, top_level=True) if reference else None

    def _typed(self, top: FlatRows, name: str) -> pa.Array:
        field = self.fields.get(name) or self._find(name)
        if field is None or field.path not in top.fields:
            return pa.nulls(len(top), self.schema.field(name).type)
        if name not in self.fields:
            return self._text(top.fields[field.path])
        array = field.try_cast(top.fields[field.path]).array
        if field.type != types.TEXT:
            return array
        array = storable.without_nul(array)[0]
        # Or else the tombstone of `'a'` would delete `'a '` too.
        return pc.utf8_rtrim(array, " ") if self._limits.ignores_trailing_blanks else array

    def _digests(self, raw: pa.RecordBatch, unpacked: Unpacked, chosen: Collection[str] | None) -> pa.Array:
        """Of the row before any `transform`, which may read the clock, and without what `drop` leaves out."""
        config, data = self._table.config, self._unpacker.data(raw)
        if config.transform or (documents_of(data) is not None and not config.drop):
            rules = ShapeRules(config.model_copy(update={"drop": ()}), ())
            top, *children = flatten(data.to_struct_array(), rules, types.TEXT)
        else:
            top, *children = unpacked.tables
        if chosen is not None:
            top = replace(top, fields={at: each for at, each in top.fields.items() if at[0] in chosen})
            children = [child for child in children if child.path[0] in chosen]
        parts = self._texts(top) | ({RAW_BYTES: raw[RAW_BYTES]} if RAW_BYTES in raw.schema.names else {})
        for child in children:
            places = {"": pa.array(child.indexes())}
            offsets = np.searchsorted(child.top_rows, np.arange(len(top) + 1)).astype(np.int32)
            if child.parent and child.parent.parent:
                firsts = np.searchsorted(child.parent.top_rows, child.top_rows)
                places[" "] = pa.array(child.parent_rows - firsts)
            elements = describe_rows(self._texts(child) | places, len(child))
            lists = pa.ListArray.from_arrays(offsets, elements, mask=pa.array(np.diff(offsets) == 0))
            parts[f"[{spell_path(child.path)}]"] = pc.binary_join(lists, ",")
        with self._scratch.incoming(pa.record_batch({"text": describe_rows(parts, len(top))})):
            hashed = self._scratch.database.sql("SELECT md5_number_lower(text) FROM incoming")
            return hashed.to_arrow_table()[0].combine_chunks()

    def _texts(self, rows: FlatRows) -> dict[str, pa.Array]:
        return {spell_path(path): self._text(alternatives) for path, alternatives in rows.fields.items()}

    def _text(self, alternatives: Iterable[Values]) -> pa.Array:
        """One odd value turns a batch's whole column into text, which must not make the others differ."""
        texts = []
        for values in alternatives:
            text, tag = _spelled(values.array), values.tag
            if values.is_text and tag is Reading.NUMBER:
                text = pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])|\.)0*$", r"\1")
            elif values.is_text and isinstance(tag, types.ColumnType) and tag not in (types.TEXT, types.JSON):
                typed = cast_to(values, tag, Parser(self._table.source.project.zone)).array
                text = pc.coalesce(_spelled(typed), text)
            texts.append(text)
        return merged(texts)


def _spelled(array: pa.Array) -> pa.Array:
    """Writing a time out takes far longer than its number of microseconds."""
    if not pa.types.is_timestamp(array.type):
        return canonical_text(array)
    text = canonical_text(array.view(pa.int64()))
    # A column that gains a zone may keep its numbers, which the lake would go on reading in the project's.
    return text if array.type.tz else pc.binary_join_element_wise(text, "L", "")


def _arrow_type(field: TypedField | None) -> pa.DataType:
    return field.type.arrow() if field and field.type else pa.string()
