"""Applies a table's masks to the rows that raw already holds."""

from collections.abc import Iterator
from typing import Any

from lakehouse.config.masks import MaskKind, MaskScope
from lakehouse.config.project import Table
from lakehouse.core.columns.schema import Column, FieldPath, FlatTable, field_names
from lakehouse.core.columns.types import JSON, TEXT
from lakehouse.lake.lake import Lake
from lakehouse.privacy.masking import Masker
from lakehouse.privacy.rewriting import delete_originals, stored_originals, stored_revisions
from lakehouse.transform.unpacking import with_present_names


def remask_raw(table: Table[Any], lake: Lake) -> list[str]:
    """Returns warnings."""
    if not table.config.mask:
        return []
    masker = Masker(table, lake.store)
    delete_originals(table, lake, stored_originals(table, lake))
    read_as = alterations.read_as if (alterations := lake.record(table).alterations) else {}
    for revision in stored_revisions(table, lake):
        inputs = [each.model_copy(update={"original": None}) for each in revision.manifest.inputs]
        revision.rewrite(
            revision.files, lambda batch, _: masker.apply(with_present_names(batch, read_as)), inputs
        )
    record = lake.record(table)
    record.save(tuple(_retyped(record.tables, MaskScope.of_row(table.config.mask, table.config.rename))))
    return masker.warnings()


def _retyped(tables: tuple[FlatTable, ...], row: MaskScope) -> Iterator[FlatTable]:
    """Masked columns become text: in one of numbers or dates, every masked value would fail its cast."""

    def mask_at(path: FieldPath) -> MaskKind | None:
        return row.kind_at(field_names(path))

    def retyped(column: Column) -> Column:
        if column.role == "data" and column.type != JSON and mask_at(column.path):
            return Column(name=column.name, type=TEXT, path=column.path)
        return column

    for flat in tables:
        if mask_at(flat.path[:-1]) != "drop":
            columns = tuple(retyped(each) for each in flat.columns if mask_at(each.path) != "drop")
            yield flat.model_copy(update={"columns": columns})
