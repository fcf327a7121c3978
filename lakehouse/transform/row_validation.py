"""Decides which rows of a batch are rejected, before any of them can influence a column's type."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.project import Table
from lakehouse.core.columns import types
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.schema import FieldPath
from lakehouse.transform import parsing
from lakehouse.transform.casting import Cast
from lakehouse.transform.flatten import FlatRows
from lakehouse.transform.schema_registry import SchemaRegistry
from lakehouse.transform.typed_field import TypedField
from lakehouse.transform.unpacking import Unpacked
from lakehouse.transform.values import Mask, Values, matching, merged_text, present, to_mask

_QUOTED_CHARACTERS = 60


@dataclass
class RowValidation:
    """Which rows of a batch are rejected, and which are tombstones."""

    reasons: dict[int, str]
    """Why each rejected row is rejected, by position in the batch."""
    tombstones: Mask
    declared_casts: dict[FieldPath, Cast] = field(default_factory=dict)


def validate_rows(
    unpacked: Unpacked, deleted: Mask, table: Table[Any], schema_registry: SchemaRegistry, limits: Limits
) -> RowValidation:
    top = unpacked.tables[0]
    validation = RowValidation(dict(unpacked.errors), deleted)
    keys = [schema_registry.find(reference, top_level=True) for reference in table.config.key]
    cursor = schema_registry.find(table.config.cursor, top_level=True) if table.config.cursor else None
    validation.tombstones = deleted | marked_deleted(table, top, schema_registry, validation)

    for rows in unpacked.tables:
        for path, alternatives in rows.fields.items():
            typed = schema_registry.tables[rows.path].fields[path]
            # A tombstone needs only its key and cursor.
            matters = np.True_ if typed in (*keys, cursor) else ~validation.tombstones[rows.top_rows]
            # A stray key would fail the day, and with it every later message.
            if typed.declared or (table.source.config.has_offsets and typed.is_recorded and typed in keys):
                cast = typed.try_cast(alternatives)
                if typed.declared:
                    validation.declared_casts[path] = cast
                if cast.failures is not None:
                    _reject_values(validation, rows, cast.failures & matters, typed, f"is not a {typed.type}")
            for values in alternatives:
                if limit := _byte_limit(values, typed, limits, typed in keys):
                    too_long = to_mask(pc.greater(pc.binary_length(values.array), limit))
                    _reject_values(
                        validation, rows, too_long, typed, f"is longer than the warehouse's {limit:,} bytes"
                    )

    for reference, key in zip(table.config.key, keys, strict=True):
        for row in (~_has_value(top, key)).nonzero()[0].tolist():
            validation.reasons.setdefault(row, f"the key {key.name if key else reference} is null")
    if unpacked.is_swept:  # Its key has changed since, so the next sweep has to find the deletion again.
        unpacked.filtered = sorted({*unpacked.filtered, *validation.reasons})

    for row in unpacked.filtered:
        validation.reasons.pop(row, None)
    return validation


def _has_value(top: FlatRows, key: TypedField | None) -> Mask:
    if key is None or key.path not in top.fields:
        return np.zeros(len(top), bool)
    return np.logical_or.reduce([present(key.normalize(values).array) for values in top.fields[key.path]])


def _byte_limit(values: Values, typed: TypedField, limits: Limits, is_key: bool) -> int | None:
    if pa.types.is_binary(values.array.type):
        return limits.binary_bytes
    can_be_cut = not is_key and types.JSON not in (typed.type, values.tag)
    if not values.is_text or (can_be_cut and typed.table.config.long_text == "truncate"):
        return None
    return limits.text_bytes


def _reject_values(
    validation: RowValidation, rows: FlatRows, offenders: Mask, typed: TypedField, fault: str
) -> None:
    if offenders.any():
        text = merged_text(rows.fields[typed.path])
        for row, value in zip(
            rows.top_rows[offenders].tolist(), text.filter(offenders).to_pylist(), strict=True
        ):
            quoted = repr(value[:_QUOTED_CHARACTERS]) + ("…" if len(value) > _QUOTED_CHARACTERS else "")
            validation.reasons.setdefault(row, f"{typed.name}: {quoted} {fault}")


def marked_deleted(
    table: Table[Any], top: FlatRows, schema_registry: SchemaRegistry, validation: RowValidation | None = None
) -> Mask:
    """A marker is a yes or no in any usual spelling, a number other than zero, or the time of deletion."""
    marker = schema_registry.find(table.config.deleted, top_level=True) if table.config.deleted else None
    if not (marker and marker.path in top.fields):
        return np.zeros(len(top), bool)
    text = pc.utf8_trim_whitespace(merged_text(top.fields[marker.path]))
    answers = parsing.Parser(table.source.project.zone, lenient=True).parse(text, types.BOOLEAN)
    says_no = to_mask(pc.invert(answers)) | present(matching(text, r"[0.: -]*")) | ~present(text)
    says_yes = to_mask(answers) | present(matching(text, rf"{parsing.NUMBER}|\d+[-./]\d+[-./]\d+.*"))
    if validation:
        _reject_values(
            validation, top, ~says_yes & ~says_no, marker, "does not say whether the row is deleted"
        )
    return says_yes & ~says_no
