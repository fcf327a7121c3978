"""Brings the catalog up to date with some tables, after making their days readable as one table.

Spark cannot read a file's integers as doubles, and each engine has such gaps of its own. So once a column has
widened, the earlier clean days are written again from raw.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import date
from threading import Lock
from typing import Any

from lakehouse.config.project import Project, Step, Table
from lakehouse.core.redaction import redact
from lakehouse.destinations.catalog.catalog import Catalog, Registered
from lakehouse.destinations.sql.warehouse import Warehouse, open_warehouse
from lakehouse.errors import DataError, LakehouseError
from lakehouse.lake.lake import Lake, open_lake
from lakehouse.lake.stored import StoredTable, stored_output, stored_tables
from lakehouse.pipeline.clean.day_cleaning import DayCleaning
from lakehouse.pipeline.outcomes import Warned

_ONE_STEP_AT_A_TIME = Lock()  # Steps run in threads, and two may widen the same table.


def update_catalog(
    project: Project, subjects: Iterable[Table[Any] | Step], load_id: str
) -> Iterator[Registered | Warned]:
    assert project.settings.catalog
    lake = open_lake(project)
    with Catalog(project.settings.catalog, lake) as catalog:
        catalog.metastore.check()
        for subject in subjects:
            for layer in catalog.layers:
                tables = _stored(lake, subject, layer)
                narrow = set().union(*(each.days_of_other_types for each in tables if layer == "clean"))
                if narrow and isinstance(subject, Table):
                    yield from _widen(subject, lake, sorted(narrow), load_id)
                    tables = _stored(lake, subject, layer)
                yield from filter(None, map(catalog.register, tables))


def catalog_warnings(
    project: Project, subjects: Iterable[Table[Any] | Step], load_id: str
) -> Iterator[Warned]:
    """Updates the catalog as a part of other work, which a catalog that is down must not fail."""
    try:
        for outcome in update_catalog(project, subjects, load_id):
            if isinstance(outcome, Warned):
                yield outcome
            elif outcome.has_new_columns:
                yield from (Warned(outcome.table, note) for note in outcome.notes)
    except (LakehouseError, OSError) as error:
        yield Warned("catalog", redact(f"not up to date until the next run or `lakehouse catalog`: {error}"))


def register_inputs(step: Step, load_id: str) -> None:
    """Raises unless the catalog has every day of the tables that the step depends on."""
    inputs: list[Table[Any] | Step] = [
        *step.tables,
        *(each for each in step.parents if each.config.publishes),
    ]
    if step.project.settings.catalog and inputs:
        with _ONE_STEP_AT_A_TIME:
            list(update_catalog(step.project, inputs, load_id))


def _stored(lake: Lake, subject: Table[Any] | Step, layer: str) -> list[StoredTable]:
    if isinstance(subject, Step):
        return stored_output(lake, subject, lambda _: False) if layer == "derived" else []
    return [] if layer == "derived" else stored_tables(lake, subject, layer, lambda _: False)


def _widen(table: Table[Any], lake: Lake, days: list[date], load_id: str) -> Iterator[Warned]:
    warehouse = open_warehouse(table.source.project, lake)
    for day in days:
        try:
            with warehouse:
                _write_again(table, lake, warehouse, day, load_id)
        except DataError as error:
            message = f"{day} keeps its narrower types, which some engines cannot read: {error}"
            yield Warned(str(table), redact(message))


def _write_again(table: Table[Any], lake: Lake, warehouse: Warehouse, day: date, load_id: str) -> None:
    with closing(DayCleaning(lake, table, day, warehouse.limits)) as cleaning:
        published, raw = lake.clean(table, day).manifest, lake.raw(table, day)
        # The same rows as before: a newer revision may have failed its checks, or not have met them yet.
        for revision in filter(None, (raw.manifest, *raw.kept_revisions().values())):
            if published and published.raw_version in (revision.version, *revision.former_versions):
                cleaning.publish(revision, force=True)
                break
        else:
            raise DataError("Raw no longer has the revision that it was made from.")
    # A day that the warehouse lacks is waiting for the source's other tables.
    if warehouse.loaded_versions(table).get(day) == published.version:
        warehouse.load([table], day, load_id)
