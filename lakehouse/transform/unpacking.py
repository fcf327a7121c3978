"""A raw batch to flat rows, through the table's own `transform` function if it has one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.project import Table
from lakehouse.core.columns import types
from lakehouse.core.columns.names import fold
from lakehouse.core.columns.raw import (
    BOOKKEEPING,
    RAW_DELETED,
    RAW_ERROR,
    RAW_GONE,
    RAW_RESPELLED,
    RAW_SWEPT,
    Reading,
    Tag,
    tag_of,
)
from lakehouse.core.redaction import redact
from lakehouse.core.user_code import load_function
from lakehouse.errors import DataError
from lakehouse.transform.documents import Errors, parse_documents
from lakehouse.transform.flatten import FlatRows, flatten
from lakehouse.transform.python_to_arrow import ArrowBuilder
from lakehouse.transform.schema_registry import SchemaRegistry
from lakehouse.transform.values import Mask, Values, present, to_mask

_STRINGS_IN: dict[Tag | None, Tag] = {
    Reading.DOCUMENT: Reading.STRING,
    Reading.UNTYPED_DOCUMENT: Reading.UNTYPED,
}


@dataclass
class Unpacked:
    """A raw batch as flat, untyped rows, with the reasons why some could not be read."""

    tables: list[FlatRows]
    errors: Errors
    filtered: list[int] = field(default_factory=list)
    """Rows that the `transform` left out, deleted rows, and tombstones that do not apply."""
    is_swept: bool = False
    """Every row is a sweep's tombstone."""
    deleted: Mask | bool = False
    """The rows that a log gave as deletions."""


class Unpacker:
    """Decodes, transforms and flattens the raw batches of one table."""

    def __init__(self, table: Table[Any], schema_registry: SchemaRegistry) -> None:
        self._rules = schema_registry.rules
        self._decoder = schema_registry.decoder
        self._read_as = schema_registry.alterations.read_as if schema_registry.alterations else {}
        self._keeps_deleted = table.config.deletes == "keep"
        self._has_versions = table.load.needs_key
        own_names = {new: old for old, new in table.config.rename.items()}
        named = (own_names.get(each, each).partition(".")[0] for each in table.config.key)
        self._logged_key = set(map(fold, named)) if table.config.is_captured else set()
        reference = table.config.transform
        self._transform = load_function(reference, table.source.project.folder) if reference else None

    def data(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return with_present_names(without_bookkeeping(batch), self._read_as)

    def unpack(self, batch: pa.RecordBatch) -> Unpacked:
        data = self.data(batch)
        if RAW_SWEPT in batch.schema.names:  # Made from clean rows, so they have been transformed already.
            applies = self._has_versions and (RAW_RESPELLED in batch.schema.names or not self._keeps_deleted)
            ignored = [] if applies else list(range(batch.num_rows))
            return Unpacked(flatten(data.to_struct_array(), self._rules, types.TEXT), {}, ignored, True)
        documents = documents_of(data)
        tags = [tag_of(each) for each in data.schema]
        string_tag = _STRINGS_IN[tags[0]] if documents is not None else types.TEXT
        unreadable = source_errors(batch)
        errors: Errors = {}
        filtered: list[int] = []
        is_log = self._has_versions and RAW_DELETED in batch.schema.names
        deleted = np.array(to_mask(batch[RAW_DELETED])) if is_log else np.zeros(batch.num_rows, bool)
        kept = deleted.nonzero()[0].tolist() if self._keeps_deleted else []
        if self._transform:
            records, errors = (data.to_pylist(), {}) if documents is None else parse_documents(documents)
            filtered = self._apply_transform(records, errors, unreadable, deleted, is_log)
            _, rows = ArrowBuilder(self._rules).to_arrow("", records, ())
            if documents is None:
                string_tag = Reading.UNTYPED if Reading.UNTYPED in tags else Reading.STRING
        elif documents is not None:
            rows, errors = self._decoder.decode(documents)
        else:
            if len(set(data.schema.names)) < data.num_columns:
                repeated = next(name for name in data.schema.names if data.schema.names.count(name) > 1)
                raise DataError(
                    f"The source has two columns named '{repeated}'. Give one of them another name."
                )
            rows = data.to_struct_array() if data.num_columns else pa.nulls(batch.num_rows)
        tables = flatten(rows, self._rules, string_tag)
        if self._transform:
            _restore_time_tags(tables[0], data)
        if RAW_GONE in batch.schema.names and not self._keeps_deleted:
            filtered = sorted({*filtered, *present(batch[RAW_GONE]).nonzero()[0].tolist()})
        return Unpacked(tables, errors | unreadable, sorted({*filtered, *kept}), deleted=deleted)

    def _apply_transform(
        self, records: list[dict[str, Any]], errors: Errors, unreadable: Errors, deleted: Mask, is_log: bool
    ) -> list[int]:
        """Replaces each record by the function's result. An exception rejects that row alone.

        In a database's log a deletion has only its key, and a row that is left out becomes one.
        """
        assert self._transform is not None
        filtered, logged = [], self._logged_key if is_log else set()
        for row, record in enumerate(records):
            if row in errors or row in unreadable:
                continue
            key = {name: record[name] for name in record if fold(name) in logged} if logged else {}
            try:
                result = None if key and deleted[row] else self._transform(dict(record))
                records[row] = key if result is None else dict(result)
            except Exception as error:
                if not deleted[row]:
                    errors[row] = redact(f"the transform raised {type(error).__name__}: {error}")
                continue
            if result is None and key:
                deleted[row] = True
            elif result is None:
                filtered.append(row)
            elif any(records[row].get(name) != value for name, value in key.items()):
                errors[row] = "the transform changed the key, by which the log names a deleted row"
        return filtered


def _restore_time_tags(top: FlatRows, data: pa.RecordBatch) -> None:
    """Times are text in a batch that has one such as `infinity`. Those that a `transform` kept stay times."""
    for column, given in zip(data.schema, data.columns, strict=True):
        if isinstance(tag := tag_of(column), types.ColumnType) and tag.is_moment:
            alternatives = top.fields.get((column.name,), [])
            for index, values in enumerate(alternatives):
                if values.is_text and not pc.equal(values.array, given).false_count:
                    alternatives[index] = Values(values.array, tag)


def with_present_names(batch: pa.RecordBatch, read_as: Mapping[str, str | None]) -> pa.RecordBatch:
    """Renames the columns that the source has renamed since the rows were stored."""
    for old, new in read_as.items():
        if new and old in (names := batch.schema.names) and new not in names:
            at = names.index(old)
            batch = batch.set_column(at, batch.field(at).with_name(new), batch.column(at))
    return batch


def without_bookkeeping(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select([index for index, name in enumerate(batch.schema.names) if name not in BOOKKEEPING])


def documents_of(data: pa.RecordBatch) -> pa.Array | None:
    return data.column(0) if data.num_columns == 1 and tag_of(data.field(0)) in _STRINGS_IN else None


def source_errors(batch: pa.RecordBatch) -> Errors:
    if RAW_ERROR not in batch.schema.names:
        return {}
    errors = batch.column(RAW_ERROR)
    return dict(zip(present(errors).nonzero()[0].tolist(), errors.drop_null().to_pylist(), strict=True))
