"""A table of the lake across its days: the committed files, and one schema that holds them all."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse.config.project import Project, Step, Table
from lakehouse.core.columns.names import SEPARATOR, fold
from lakehouse.core.columns.schema import arrow_schema
from lakehouse.core.columns.types import ColumnType
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import UsageError
from lakehouse.lake.derived import DERIVED, STEPS, derived_days
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest, DataFile

Days = dict[date, tuple[DataFile, ...]]
Wanted = Callable[[date], bool]


@dataclass(frozen=True)
class StoredTable:
    """One flat table in one layer of the lake."""

    layer: str
    source: str
    name: str
    days: Days
    """The days that have files, oldest first."""
    schema: pa.Schema
    day_schemas: dict[date, list[pa.Schema]]
    """What the files themselves hold, for the days that were looked at."""

    @property
    def days_of_other_types(self) -> set[date]:
        return {
            day
            for day, schemas in self.day_schemas.items()
            if any(field.type != self.schema.field(field.name).type for each in schemas for field in each)
        }


def stored_tables(
    lake: Lake, table: Table[Any], layer: str, wanted: Wanted = lambda _: True
) -> list[StoredTable]:
    """A table and its children. Of the days that are not `wanted`, as few files as possible are opened."""
    source = table.source.name
    if layer == "raw":
        raw = {day: (each.files, each.columns) for day, each in lake.raw_days(table).items()}
        return _from_footers(lake, layer, source, table.name, raw, wanted)
    manifests = lake.clean_days(table)
    if layer == "rejected":
        rejected = {day: (each.rejected_files, each.key) for day, each in manifests.items()}
        return _from_footers(lake, layer, source, table.name, rejected, wanted)
    return _from_manifests(source, manifests.values())


def stored_output(lake: Lake, step: Step, wanted: Wanted = lambda _: True) -> list[StoredTable]:
    """The table that a step publishes, once it has."""
    days = {day: (each.files, each.columns) for day, each in derived_days(lake, step).items()}
    return _from_footers(lake, DERIVED, STEPS, step.name, days, wanted)


def find_stored(project: Project, lake: Lake, name: str, layer: str, wanted: Wanted) -> StoredTable:
    """By `SOURCE.TABLE`, which may be a child table, or `steps.NAME`."""
    source_name, _, table_name = map(fold, name.partition("."))
    if layer == DERIVED:
        step = project.steps.get(table_name) if source_name == STEPS else None
        found = stored_output(lake, step, wanted) if step else []
        known = [str(each) for each in project.steps.values() if each.config.publishes]
    else:
        tables = project.select([source_name]).get(source_name, [])
        parents = [each for each in tables if (table_name + SEPARATOR).startswith(each.name + SEPARATOR)]
        found = [each for table in parents for each in stored_tables(lake, table, layer, wanted)]
        known = [*map(str, tables), *(f"{each.source}.{each.name}" for each in found)]
    for each in found:
        if each.name == table_name:
            return each
    advice = "Nothing has been written to it yet." if name in known else did_you_mean(name, known)
    raise UsageError(f"The {layer} layer has no table '{name}'. {advice}")


def _from_manifests(source: str, manifests: Iterable[CleanManifest]) -> list[StoredTable]:
    days: dict[str, Days] = {}
    schemas: dict[str, dict[date, list[pa.Schema]]] = {}
    types: dict[str, dict[str, ColumnType]] = {}
    for manifest in sorted(manifests, key=lambda each: str(each.committed_at)):
        for flat in manifest.tables:
            held = types.setdefault(flat.name, {})
            for column in flat.columns:
                # Tidying commits an old day again, so the newest manifest need not have the widest type.
                if column.name not in held or not column.type.widens_to(held[column.name]):
                    held[column.name] = column.type
            if flat.files:
                days.setdefault(flat.name, {})[manifest.ds] = flat.files
                schemas.setdefault(flat.name, {})[manifest.ds] = [arrow_schema(flat.columns)]
    return [
        StoredTable(
            "clean",
            source,
            name,
            dict(sorted(days.get(name, {}).items())),
            pa.schema({column: kind.arrow() for column, kind in held.items()}),
            schemas.get(name, {}),
        )
        for name, held in types.items()
    ]


def _from_footers(
    lake: Lake,
    layer: str,
    source: str,
    name: str,
    described: Mapping[date, tuple[tuple[DataFile, ...], object]],
    wanted: Wanted,
) -> list[StoredTable]:
    """Days whose manifests describe their columns alike are taken to be like the newest of them."""
    days = {day: described[day][0] for day in sorted(described) if described[day][0]}
    examples = set({str(described[day][1]): day for day in days}.values())
    filesystem = lake.store.filesystem()
    schemas = {
        day: [pq.read_schema(file.key, filesystem=filesystem) for file in files]
        for day, files in days.items()
        if day in examples or wanted(day)
    }
    united = _united(schema for each in schemas.values() for schema in each)
    return [StoredTable(layer, source, name, days, united, schemas)] if described else []


def _united(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """By column name. A column whose type differs between files is read as text."""
    held: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        held[field.name] = field.type if held.get(field.name, field.type) == field.type else pa.string()
    return pa.schema(held)
