"""Turns a day's raw batches into batches of its flat tables, and of its rejected rows."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.config.sources.base import Shape
from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names, types
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.raw import (
    MESSAGE_COLUMNS,
    RAW_AS_OF,
    RAW_DELETED,
    RAW_FILE,
    RAW_PARTITION,
    Reading,
)
from lakehouse.core.columns.schema import Column, FieldPath, FlatTable, arrow_schema, kept_column
from lakehouse.core.columns.types import Kind
from lakehouse.errors import DataError
from lakehouse.transform import id_types, storable
from lakehouse.transform.casting import Cast
from lakehouse.transform.flatten import FlatRows
from lakehouse.transform.hashing import numeric_keys, row_hashes
from lakehouse.transform.row_validation import RowValidation, validate_rows
from lakehouse.transform.schema_registry import RegisteredTable, SchemaRegistry
from lakehouse.transform.typed_field import TypedField
from lakehouse.transform.unpacking import Unpacked, Unpacker, with_present_names
from lakehouse.transform.values import Mask, Positions, Values, matching, merged_text, only, present

_ROW_IDS_A_DAY = 10**12
_OBJECT_ID = "[0-9a-f]{24}"


@dataclass
class Rejects:
    """The rejected rows of one batch."""

    rows: Positions
    """Positions in the raw batch."""
    row_ids: Positions
    reasons: list[str]
    keys: dict[str, pa.Array]
    """The key's columns, null where a value is unreadable."""


@dataclass
class CleanBatch:
    """What one raw batch becomes: rows for each flat table, and rejected rows."""

    tables: dict[str, pa.RecordBatch]
    source_rows: dict[str, Positions]
    """For each row of each table, the position in the day of the source row that it is part of."""
    rejects: Rejects | None


class Cleaner:
    """One pass over a day. The schema registry outlives it, so a second pass starts from the final types."""

    def __init__(
        self,
        table: Table[Any],
        day: date,
        schema_registry: SchemaRegistry,
        limits: Limits,
        rejected_by_checks: dict[str, Positions] | None = None,
    ) -> None:
        """`rejected_by_checks` has, by reason, the sorted positions in the day of the rows to reject."""
        self._rejected_by_checks = rejected_by_checks or {}
        self.table = table
        self.day = day
        self.schema_registry = schema_registry
        self._limits = limits
        self._unpacker = Unpacker(table, schema_registry)
        self.positions: Counter[FieldPath] = Counter()
        """How many rows of each flat table have been given an id."""
        self.filtered = 0
        self.reasons: Counter[str] = Counter()
        """How many rows were rejected for each kind of reason."""
        self.first_reason = ""
        self.changes: Counter[str] = Counter()
        """How many values each warning is about."""
        self.filled: set[FieldPath] = set()
        """The fields that had a value."""

    @property
    def read(self) -> int:
        return self.positions[()]

    @property
    def rejected(self) -> int:
        return self.reasons.total()

    @property
    def key(self) -> list[TypedField]:
        found = [self.schema_registry.find(reference, top_level=True) for reference in self.table.config.key]
        return [each for each in found if each and each.type] + id_types.type_fields(self.schema_registry)

    @property
    def key_length(self) -> int:
        """How many columns `key` has once all are known."""
        return len(self.table.config.key) + len(id_types.type_fields(self.schema_registry))

    @property
    def cursor(self) -> TypedField | None:
        reference = self.table.config.cursor or self.schema_registry.former_cursor
        found = self.schema_registry.find(reference, top_level=True) if reference else None
        return found if found and found.type else None

    def clean(self, batch: pa.RecordBatch) -> CleanBatch:
        if alterations := self.schema_registry.alterations:
            batch = with_present_names(batch, alterations.read_as)
            if self.table.config.deletes != "keep":
                left_out = [name for name in batch.schema.names if not alterations.read_as.get(name, name)]
                batch = batch.drop_columns(left_out)
        unpacked = self._unpacker.unpack(batch)
        self.schema_registry.register(unpacked.tables)
        id_types.note_types(self.schema_registry, unpacked)
        id_types.add_type_fields(self.schema_registry, unpacked)
        self.schema_registry.has_tombstones |= unpacked.is_swept and not unpacked.filtered
        self.schema_registry.has_as_of |= self.table.load.needs_key and RAW_AS_OF in batch.schema.names
        self.schema_registry.has_tombstones |= self.table.load.needs_key and RAW_DELETED in batch.schema.names
        deleted = np.full(batch.num_rows, unpacked.is_swept) | unpacked.deleted
        validation = validate_rows(unpacked, deleted, self.table, self.schema_registry, self._limits)
        first = self.read
        for reason, positions in self._rejected_by_checks.items():
            start, end = positions.searchsorted([first, first + batch.num_rows])
            for position in positions[start:end].tolist():
                validation.reasons.setdefault(position - first, reason)
        accepted = np.ones(batch.num_rows, bool)
        accepted[[*validation.reasons, *unpacked.filtered]] = False
        self.filtered += len(unpacked.filtered)

        row_ids = {rows.path: self._next_row_ids(rows) for rows in unpacked.tables}
        arrays: dict[str, dict[str, pa.Array]] = {}
        source_rows = {}
        for rows in unpacked.tables:
            keep = accepted[rows.top_rows]
            if rows.parent and not keep.any():
                continue
            table = self.schema_registry.tables[rows.path]
            table.exists = True
            source_rows[table.name] = first + rows.top_rows[keep]
            columns = arrays[table.name] = self._typed_columns(table, rows, keep, validation)
            columns[names.ROW_ID] = pa.array(row_ids[rows.path][keep])
            columns[names.DS] = pa.repeat(self.day, int(keep.sum()))
            if rows.parent is not None:  # One without rows is false.
                columns[names.PARENT_ID] = pa.array(row_ids[rows.parent.path][rows.parent_rows[keep]])
                columns[names.INDEX] = pa.array(rows.indexes()[keep])

        flat_tables = self.schema_registry.flat_tables()
        top = arrays[self.table.name]
        top[names.SOURCE] = pa.repeat(self.table.source.name, int(accepted.sum()))
        top[names.DELETED] = pa.array(validation.tombstones[accepted])
        if RAW_AS_OF in batch.schema.names:
            top[names.AS_OF] = batch.column(RAW_AS_OF).cast(types.TIMESTAMPTZ.arrow()).filter(accepted)
        if RAW_PARTITION in batch.schema.names:
            top |= {name: batch[column].filter(accepted) for name, (column, _) in MESSAGE_COLUMNS.items()}
        if RAW_FILE in batch.schema.names:
            top[names.FILE] = batch.column(RAW_FILE).cast(pa.string()).filter(accepted)
        if self.table.load is LoadMode.SCD2:
            cursor = self.cursor.name if self.cursor else None
            top[names.ROW_HASH] = row_hashes(flat_tables, arrays, cursor, batch.schema)
        batches = {
            flat.name: _assemble(self.columns(flat), arrays[flat.name])
            for flat in flat_tables
            if flat.name in arrays
        }
        return CleanBatch(batches, source_rows, self._rejects(unpacked, row_ids[()], validation))

    def columns(self, flat: FlatTable) -> tuple[Column, ...]:
        """The columns of the table's clean files."""
        system = {names.ROW_ID: types.BIGINT, names.DS: types.DATE}
        if flat.parent:
            system |= {names.PARENT_ID: types.BIGINT, names.INDEX: types.BIGINT}
        else:
            system[names.SOURCE] = types.TEXT
            if self.table.source.config.shape is Shape.FILES:
                system[names.FILE] = types.TEXT
            if self.table.source.config.has_offsets:
                system |= {name: held for name, (_, held) in MESSAGE_COLUMNS.items()}
            if self.table.load is LoadMode.SCD2:
                system[names.ROW_HASH] = types.TEXT
            if self.schema_registry.has_tombstones:
                system[names.DELETED] = types.BOOLEAN
            if self.schema_registry.has_as_of:
                system[names.AS_OF] = types.TIMESTAMPTZ
        return (
            *flat.columns,
            *(kept_column(name=name, type=held, role="system") for name, held in system.items()),
        )

    def _next_row_ids(self, rows: FlatRows) -> Positions:
        first = (self.day - date(1970, 1, 1)).days * _ROW_IDS_A_DAY + self.positions[rows.path]
        self.positions[rows.path] += len(rows)
        return np.arange(first, first + len(rows))

    def _typed_columns(
        self, table: RegisteredTable, rows: FlatRows, keep: Mask, validation: RowValidation
    ) -> dict[str, pa.Array]:
        columns = {}
        with_numeric_key = [
            self.schema_registry.find(reference) for reference in self.table.config.numeric_keys
        ]
        fields = rows.kept_fields(keep)
        for path, alternatives in fields.items():
            typed = table.fields[path]
            known = validation.declared_casts.get(path) if fields is rows.fields else None
            if (cast := known or typed.absorb(alternatives)) is None:
                continue
            label = f"{table.name}.{typed.name}"
            if cast.array.null_count < len(cast.array):
                self.filled.add(path)
            columns[typed.name] = self._storable(cast.array, typed.type, label)
            if (drifted := self._drifted(typed, cast, alternatives, label)) is not None:
                as_written = only(merged_text(alternatives), drifted)
                columns[table.companion(typed, "text")] = self._storable(as_written, types.TEXT, label)
            if typed.merging and not typed.is_loosely_typed:
                raise DataError(merging_keys(typed, self.table))
            if typed in with_numeric_key:
                columns[table.companion(typed, "numeric_key")] = numeric_keys(cast.array)
        if not rows.parent:
            self._check_order(fields, columns)
        return columns

    def _drifted(self, typed: TypedField, cast: Cast, alternatives: list[Values], label: str) -> Mask | None:
        """Counts the cast failures, and returns the rows whose value is to be kept as written."""
        if typed.is_retyped and typed not in self.key and all(map(typed.is_former, alternatives)):
            return cast.failures
        if (
            typed.type == types.TEXT
            and not (typed.declared or typed.is_retyped)
            and len(typed.bson_types) < 2
        ):
            for values in alternatives:
                if values.tag not in (types.TEXT, Reading.STRING, Reading.UNTYPED):
                    self._count(
                        f"drift in {label}: values of another type are stored as text",
                        int(present(values.array).sum()),
                    )
        masks = []
        if cast.failures is not None:
            # A value that the source itself types as a time, such as `infinity`, counts as a null cursor.
            is_time = all(getattr(each.tag, "is_moment", False) for each in alternatives if not each.is_empty)
            if not typed.declared and (typed in self.key or (typed is self.cursor and not is_time)):
                raise self._cast_error(typed, merged_text(alternatives).filter(cast.failures))
            drift = f"drift in {label}: values that are not {typed.type} are kept in {typed.name}__text"
            if not typed.declared and any(each.tag != typed.type for each in alternatives):
                drift += f"; `lakehouse rebuild {self.table} --retype` finds a type that holds them"
            self._count(drift, cast.failures.sum())
            masks.append(cast.failures)
        if cast.shortened is not None:
            self._count(
                f"{label}: times are cut to microseconds, and kept whole in {typed.name}__text",
                cast.shortened.sum(),
            )
            masks.append(cast.shortened)
        return np.logical_or.reduce(masks) if masks else None

    def _storable(self, array: pa.Array, held: types.ColumnType | None, label: str) -> pa.Array:
        if held not in (types.TEXT, types.JSON):
            return array
        array, changed = (
            storable.without_nul(array) if held == types.TEXT else storable.without_escaped_nul(array)
        )
        self._count(f"{label}: NUL characters are replaced by U+FFFD", changed)
        if held == types.TEXT and self._limits.text_bytes:
            array, changed = storable.cut_to(array, self._limits.text_bytes)
            self._count(f"{label}: text is cut to {self._limits.text_bytes:,} bytes", changed)
        return array

    def _count(self, warning: str, values: int | np.integer[Any]) -> None:
        if values:
            self.changes[warning] += int(values)

    def _check_order(self, fields: dict[FieldPath, list[Values]], columns: dict[str, pa.Array]) -> None:
        """Text does not sort by time, so the wrong version would win. ObjectIds do."""
        cursor = self.cursor
        if not (cursor and cursor.type and cursor.path in fields):
            return
        if not (cursor.type.is_moment or cursor.type.is_number):
            text = columns[cursor.name].cast(pa.string())
            others = text.filter(present(text) & ~present(matching(text, _OBJECT_ID)))
            if len(others) and not (cursor.declared and cursor.type.kind is Kind.TEXT):
                odd = others.filter(~present(matching(others, r"\d{4}-\d\d-\d\d.*")))
                raise DataError(
                    f"The cursor {cursor.name} has values that are not all times or all numbers, such as "
                    f"{(odd or others)[0].as_py()[:60]!r}. Declare it under `columns:` "
                    "(for example as timestamptz), and rows that do not fit will be rejected."
                )

    def _cast_error(self, typed: TypedField, failures: pa.Array) -> DataError:
        return DataError(
            f"The {'cursor' if typed is self.cursor else 'key'} {typed.name} is {typed.type}, and "
            f"{failures[0].as_py()[:60]!r} is not. Declare `{typed.name}: {typed.type}` under "
            "`columns:` to convert such values or reject their rows, or run "
            f"`lakehouse rebuild {self.table} --retype` for a type that fits all days."
        )

    def _rejects(self, unpacked: Unpacked, row_ids: Positions, validation: RowValidation) -> Rejects | None:
        if not validation.reasons:
            return None
        rows = np.array(sorted(validation.reasons))
        self.reasons.update(map(_kind_of_reason, validation.reasons.values()))
        self.first_reason = self.first_reason or validation.reasons[int(rows[0])]
        top = unpacked.tables[0]
        chosen = np.isin(top.top_rows, rows)
        # A `transform` may compute the key, so a row that it did not finish has none that can be trusted.
        is_known = ~np.isin(rows, list(unpacked.errors) if self.table.config.transform else [])
        keys = {}
        for typed in self.key:
            alternatives = top.fields.get(typed.path) or [Values(pa.nulls(len(top), pa.string()), types.TEXT)]
            readable = only(
                typed.try_cast([values.filter(chosen) for values in alternatives]).array, is_known
            )
            keys[typed.name] = storable.without_nul(readable)[0] if typed.type == types.TEXT else readable
        return Rejects(rows, row_ids[rows], [validation.reasons[row] for row in rows.tolist()], keys)


def merging_keys(key: TypedField, table: Table[Any]) -> str:
    """Says why different keys could become one, and what to do."""
    apart = (
        "have the source or a `transform` tell them apart"
        if key.type == types.TEXT
        else f"declare `{key.name}: text` and run `lakehouse rebuild {table}`"
    )
    return (
        f"The key {key.name} has {key.merging}, so as {key.type} two keys could become one. If such "
        f"spellings mean the same, declare `{key.name}: {key.type}` under `columns:`. Otherwise {apart}."
    )


def _assemble(columns: tuple[Column, ...], arrays: dict[str, pa.Array]) -> pa.RecordBatch:
    schema = arrow_schema(columns)
    length = len(arrays[names.ROW_ID])
    filled = [
        arrays[field.name] if field.name in arrays else pa.nulls(length, field.type) for field in schema
    ]
    return pa.record_batch(filled, schema=schema)


def _kind_of_reason(reason: str) -> str:
    """The reason without the value or position that makes it particular to one row."""
    return re.sub(r"""(?s) ['"].*['"]…?| at character \d+|(?<=line) \d+""", "", reason)[:100]
