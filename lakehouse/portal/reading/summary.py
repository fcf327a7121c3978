"""What the pages need to know of one table. It holds no value of any row, so it may be kept on disk."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from enum import IntEnum
from typing import Any, NamedTuple

from lakehouse.config.masks import MaskScope
from lakehouse.config.project import Table
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.schema import Column, Record, field_names, spell_path
from lakehouse.core.columns.types import JSON
from lakehouse.core.redaction import explain
from lakehouse.destinations.sql.relations import quote
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import UsageError
from lakehouse.hiding import without_values
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CheckResult
from lakehouse.lake.run_log import Days
from lakehouse.pipeline.cross_day_checks import CrossDayChecks
from lakehouse.pipeline.outcomes import Layer
from lakehouse.pipeline.state import DayState, day_states
from lakehouse.privacy.policy import PolicyFile
from lakehouse.transform.quality.built_in import newest_expected_day
from lakehouse.transform.quality.profile import describe_column
from lakehouse.transform.schema_registry import SchemaRegistry


class Mark(IntEnum):
    """How a day's state is shown. Among several, the highest stands for all."""

    NOT_CAPTURED = 1
    LOADED = 2
    OPEN = 3
    WARNINGS = 4
    NO_FILE_YET = 5
    UNREAD = 6
    WAITING = 7
    NO_FILE = 8
    MISSING = 9
    FAILED = 10

    @property
    def label(self) -> str:
        return _LABELS[self]

    @property
    def is_loaded(self) -> bool:
        return self in (Mark.LOADED, Mark.OPEN, Mark.WARNINGS)


_LABELS = {
    Mark.NOT_CAPTURED: "Nothing to load",
    Mark.LOADED: "Loaded",
    Mark.OPEN: "Loaded so far",
    Mark.WARNINGS: "Loaded with warnings",
    Mark.NO_FILE_YET: "No file yet",
    Mark.UNREAD: "Not read yet",
    Mark.WAITING: "Waiting to load",
    Mark.NO_FILE: "No file came",
    Mark.MISSING: "Overdue",
    Mark.FAILED: "Failed",
}


class Day(NamedTuple):
    mark: Mark
    rows: int = 0
    rejected: int = 0


class Fault(Record):
    """One error, and the days that it stands against."""

    error: str
    days: Days
    has_stopped: bool
    """It stopped a whole run, so it is not about the days' own data."""
    needs_repair: bool


class ColumnSummary(Record):
    name: str
    type: str
    field: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()


class FlatSummary(Record):
    """The table itself, or one of its child tables."""

    name: str
    parent: str | None
    rows: int | None
    """As the warehouse counts them."""
    columns: tuple[ColumnSummary, ...]


class TableSummary(Record):
    key: str = ""
    """A fingerprint of the options, the last run and the date that it was read under."""
    read_at: float = 0
    seconds: float = 0
    error: str | None = None
    """Why the table's state could not be read."""
    days: dict[date, Day] = {}
    faults: tuple[Fault, ...] = ()
    flats: tuple[FlatSummary, ...] = ()
    loaded_at: datetime | None = None
    newest: date | None = None
    """The last day that has rows."""
    freshness: CheckResult | None = None
    references: tuple[CheckResult, ...] = ()
    """Of the newest day."""
    awaits_remask: bool = False
    awaits_rebuild: bool = False

    def days_marked(self, *marks: Mark) -> list[date]:
        return [day for day, each in self.days.items() if each.mark in marks]


def summarize(table: Table[Any], lake: Lake, warehouse: Warehouse, key: str) -> TableSummary:
    """A table that cannot be read has an `error`, and the others are still shown."""
    began = time.monotonic()
    try:
        with warehouse:
            found = _read(table, lake, warehouse)
    except Exception as error:
        found = {"error": explain(error)}
    return TableSummary(key=key, read_at=time.time(), seconds=time.monotonic() - began, **found)


def _read(table: Table[Any], lake: Lake, warehouse: Warehouse) -> dict[str, Any]:
    cross_checks, due = CrossDayChecks(lake, warehouse), newest_expected_day(table)
    days, newest = {}, None
    faults: dict[tuple[str, bool, bool], set[date]] = defaultdict(set)
    for state in day_states(table, lake, warehouse, with_values=False):
        failure = state.failure if state.failed_layer is Layer.CLEAN else None
        rows, rejected = (state.clean.rows, state.clean.rejected) if state.clean else (0, 0)
        has_warnings = any(map(has_failed, _checks(table, state, cross_checks)))
        mark = _mark(table, state, due, has_warnings=has_warnings)
        days[state.day] = Day(mark, rows, failure.rows if failure else rejected)
        newest = state.day if rows else newest
        if state.error:
            error = without_values(state.error, table) if failure else state.error
            faults[error, state.has_stopped, not (state.has_stopped or state.failed_layer)].add(state.day)
    loads = warehouse.loads(table).values()
    references = cross_checks.references(table, newest) if loads and newest else ()
    policy, masks = PolicyFile(lake.store, table).read(), table.config.mask
    awaits_remask = bool(newest) and (policy.unfinished == "remask" or not policy.agrees_with(masks))
    stored_masks = {} if policy.unfinished == "remask" else policy.masks if awaits_remask else masks
    return {
        "days": days,
        "faults": [
            Fault(error=error, days=frozenset(failed), has_stopped=has_stopped, needs_repair=needs_repair)
            for (error, has_stopped, needs_repair), failed in faults.items()
        ],
        "flats": list(_flats(table, lake, warehouse, MaskScope.of_row(stored_masks, table.config.rename))),
        "loaded_at": max((load.finished_at for load in loads), default=None),
        "newest": newest,
        "freshness": cross_checks.freshness(table),
        "references": [each.without_values() for each in references],
        "awaits_remask": awaits_remask,
        "awaits_rebuild": not loads and bool(warehouse.held_days(table)),
    }


def _checks(table: Table[Any], state: DayState, cross_checks: CrossDayChecks) -> Iterator[CheckResult]:
    if state.raw and state.clean and state.is_cleaned:
        yield from state.clean.checks
        yield from cross_checks.day_checks(table, state.raw, state.clean)


def has_failed(result: CheckResult) -> bool:
    return result.outcome in ("failed", "could not run")


def _mark(table: Table[Any], state: DayState, due: date, *, has_warnings: bool) -> Mark:
    if state.error:
        return Mark.FAILED
    if state.raw is None:
        return Mark.MISSING if state.day <= due else Mark.UNREAD
    if state.status == "no file":
        if table.config.allow_empty:
            return Mark.NOT_CAPTURED
        return Mark.NO_FILE if state.day <= due or state.raw.state != "open" else Mark.NO_FILE_YET
    if state.status != "loaded":
        return Mark.WAITING
    if state.raw.state == "not_captured":
        return Mark.NOT_CAPTURED
    return Mark.WARNINGS if has_warnings else Mark.OPEN if state.raw.state == "open" else Mark.LOADED


def _flats(table: Table[Any], lake: Lake, warehouse: Warehouse, stored: MaskScope) -> Iterator[FlatSummary]:
    """`stored` has the masks that the rows have been through, which may not be those in the YAML yet."""
    config, registry = table.config, SchemaRegistry(table, lake.record(table).tables, Limits())
    wanted = MaskScope.of_row(config.mask, config.rename)
    roles = {"key": config.key, "cursor": [config.cursor] if config.cursor else []}
    tagged = {
        tag: {found.path for name in references if (found := registry.find(name))}
        for tag, references in roles.items()
    }

    def described(column: Column, sensitive: set[str]) -> ColumnSummary:
        field, names = spell_path(column.path), field_names(column.path)
        tags = [tag for tag, paths in tagged.items() if column.role == "data" and column.path in paths]
        if stored.kind_at(names):
            tags.append("masked")
        elif wanted.kind_at(names):
            tags.append("not masked yet")
        elif column.type == JSON and stored.at(names) is not None:
            tags.append("partly masked")
        tags += ["sensitive"] * (column.name in sensitive)
        said = (describe_column(column, config.descriptions) or "").removesuffix(f"(from {field})").strip()
        return ColumnSummary(
            name=column.name, type=str(column.type), field=field, description=said, tags=tuple(tags)
        )

    for flat in registry.tables.values():
        sensitive = registry.sensitive(flat)
        yield FlatSummary(
            name=flat.name,
            parent=flat.parent.name if flat.parent else None,
            rows=count_rows(warehouse, table.source.name, flat.name) if flat.fields else None,
            columns=tuple(described(column, sensitive) for column in flat.columns()),
        )


def count_rows(warehouse: Warehouse, schema: str, name: str) -> int | None:
    """None if the warehouse has no such table, or cannot be asked."""
    with suppress(UsageError):
        batches = list(warehouse.query(f"SELECT count(*) FROM {quote(schema)}.{quote(name)}"))
        return next(int(batch[0][0].as_py()) for batch in batches if len(batch))
    return None
