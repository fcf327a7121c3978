"""Infers a table's columns from all its raw days together, whatever order they were loaded in."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import cycle
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.raw import RAW_SWEPT
from lakehouse.core.columns.schema import FlatTable
from lakehouse.core.streams import prefetch
from lakehouse.errors import DataError
from lakehouse.hiding import hiding_values
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import RawManifest
from lakehouse.pipeline.clean.clean_pass import slices
from lakehouse.transform.cleaner import Cleaner
from lakehouse.transform.quality import day_rules
from lakehouse.transform.schema_registry import SchemaRegistry


def infer_columns(table: Table[Any], lake: Lake, limits: Limits) -> list[str]:
    """Replaces the table's recorded columns, and says what has changed. A rebuild has to follow."""
    record = lake.record(table)
    before, raws = record.tables, [raw for raw in lake.raw_days(table).values() if raw.files]
    while raws:
        schema_registry = SchemaRegistry(table, _stated(before), limits)
        with hiding_values([table]):
            passing = _learn(table, lake, limits, raws, schema_registry, before)
        if len(passing) == len(raws):
            record.replace(schema_registry.flat_tables())
            break
        raws = passing  # A day that cannot be published has no say in the others' columns.
    return list(_differences(before, record.tables))


def _stated(tables: tuple[FlatTable, ...]) -> tuple[FlatTable, ...]:
    """What the days do not imply: the types that a database has changed its columns to."""
    if not (tables and tables[0].alterations):
        return ()
    retyped = [tuple(each for each in flat.columns if each.is_retyped) for flat in tables]
    return tuple(
        flat.model_copy(update={"columns": kept}) for flat, kept in zip(tables, retyped, strict=True)
    )


def _learn(
    table: Table[Any],
    lake: Lake,
    limits: Limits,
    raws: Sequence[RawManifest],
    schema_registry: SchemaRegistry,
    recorded: tuple[FlatTable, ...],
) -> list[RawManifest]:
    """Goes round the days until none changes a column. Returns those that pass with the final columns."""
    passes: dict[int, bool] = {}
    for at, raw in cycle(enumerate(raws)):
        if at in passes:
            break
        schema_registry.forget_inside_maps()
        before = schema_registry.flat_tables()
        cleaner, passes[at] = Cleaner(table, raw.ds, schema_registry, limits), False
        with suppress(DataError), closing(prefetch(lake.read(raw.files))) as batches:
            # Tombstones have the types of the time when they were written.
            for batch in (each for each in batches if RAW_SWEPT not in each.schema.names):
                for part in slices(batch, cleaner):
                    cleaner.clean(part)
            passes[at] = not day_rules.refusal(cleaner, recorded)
        if _columns(schema_registry.flat_tables()) != _columns(before):
            passes.clear()
    return [raw for at, raw in enumerate(raws) if passes[at]]


def _columns(tables: Iterable[FlatTable]) -> dict[str, tuple[str, str]]:
    return {
        f"{flat.name}.{column.name}": (str(column.type), column.spelling)
        for flat in tables
        for column in flat.columns
    }


def _differences(before: Iterable[FlatTable], after: Iterable[FlatTable]) -> Iterator[str]:
    old, new = _columns(before), _columns(after)
    for name, (was, _) in old.items():
        if name not in new:
            yield f"{name} is dropped"
        elif new[name][0] != was:
            yield f"{name} was {was} and is now {new[name][0]}"
    yield from (f"{name} is new" for name in new if name not in old)
