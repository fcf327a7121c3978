"""Checks that look beyond one day's rows: its neighbours, other tables, and the calendar. They only warn."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

from lakehouse.config.checks import reference_check_name
from lakehouse.config.days import ONE_DAY, days_between
from lakehouse.config.project import Table
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.names import DS
from lakehouse.destinations.sql.records import LoadedDay
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import UsageError
from lakehouse.hiding import shown
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CheckResult, CleanManifest, RawManifest
from lakehouse.transform.quality import built_in
from lakehouse.transform.schema_registry import SchemaRegistry

_SAMPLES = 5


class CrossDayChecks:
    """Runs the checks of row counts, references and freshness, and caches what they read of other days."""

    def __init__(self, lake: Lake, warehouse: Warehouse) -> None:
        self._lake = lake
        self._warehouse = warehouse
        self._sealed_rows: dict[tuple[Table[Any], date], int | None] = {}
        self._filled: set[Table[Any]] = set()

    def day_checks(self, table: Table[Any], raw: RawManifest, clean: CleanManifest) -> Iterator[CheckResult]:
        self._sealed_rows[table, raw.ds] = raw.rows if raw.state == "sealed" else None
        # The first day also holds all earlier rows, so it is neither judged against others nor a yardstick.
        first = max(table.source.start_date + ONE_DAY, raw.ds - built_in.RECENT_DAYS * ONE_DAY)
        recent = [self._rows(table, day) for day in days_between(first, raw.ds - ONE_DAY)]
        return built_in.day_checks(raw, clean, [rows for rows in recent if rows is not None])

    def references(self, table: Table[Any], day: date) -> Iterator[CheckResult]:
        for reference, target in table.config.references.items():
            name = reference_check_name(reference)
            try:
                yield self._orphans(name, table, reference, target, day)
            except UsageError as error:
                yield CheckResult(name=name, outcome="could not run", observed=shown(str(error), [table]))

    def freshness(self, table: Table[Any]) -> CheckResult:
        return self.freshnesses([table])[table]

    def freshnesses(self, tables: Sequence[Table[Any]]) -> dict[Table[Any], CheckResult]:
        """For tables of one source."""
        since = min(map(built_in.newest_expected_day, tables), default=None)
        found = self._warehouse.recorded(tables, since) if tables else {}
        results = self._lake.store.map(lambda table: self._freshness(table, found[table].loaded), found)
        return dict(zip(found, results, strict=True))

    def _freshness(self, table: Table[Any], loaded: Mapping[date, LoadedDay]) -> CheckResult:
        complete, expected = set(), built_in.newest_expected_day(table)
        last = table.source.project.today() if table.config.capture.is_by_arrival else expected
        for day in days_between(expected, last):
            if day in loaded and (clean := self._lake.clean(table, day).manifest) and clean.captured:
                raw = self._lake.raw(table, day).manifest
                is_whole = (
                    raw and raw.version == clean.raw_version and (raw.state == "sealed" or table.is_full)
                )
                complete |= {day} if is_whole and loaded[day].version == clean.version else set()
        return built_in.freshness(table, complete)

    def _rows(self, table: Table[Any], day: date) -> int | None:
        if (table, day) not in self._sealed_rows:
            raw = self._lake.raw(table, day).manifest
            self._sealed_rows[table, day] = raw.rows if raw and raw.state == "sealed" else None
        return self._sealed_rows[table, day]

    def _orphans(self, name: str, table: Table[Any], reference: str, target: str, day: date) -> CheckResult:
        other, other_reference = table.referenced(target)
        own, others = self._locate(table, reference), self._locate(other, other_reference)
        if own is None or others is None or not self._has_loaded_rows(other):
            return CheckResult(
                name=name, outcome="waiting", observed=f"{other if own else table} has no rows yet"
            )
        (relation, column, is_sensitive), (other_relation, other_column, matches_sensitive) = own, others
        of_day = "<=" if table.keeps_unchanged_rows else "="
        rows = self._warehouse.few_rows(
            f"SELECT t.{column}, count(*) OVER () AS orphans FROM {relation} t "
            f"WHERE t.{DS} {of_day} DATE '{day}' AND t.{column} IS NOT NULL AND NOT EXISTS "
            f"(SELECT 1 FROM {other_relation} o WHERE o.{other_column} = t.{column}) "
            f"ORDER BY 1 LIMIT {_SAMPLES}"
        )
        samples = (
            [] if is_sensitive or matches_sensitive else list(dict.fromkeys(str(value) for value, _ in rows))
        )
        return built_in.result(
            name, not rows, f"{rows[0][1] if rows else 0:,} rows have no match in {target}", samples
        )

    def _has_loaded_rows(self, table: Table[Any]) -> bool:
        """The lake may know its columns from a day that is not loaded yet."""
        if table not in self._filled:
            days = [day for day, load in self._warehouse.held_days(table).items() if load.captured]
            if any((clean := self._lake.clean(table, day).manifest) and clean.rows for day in days):
                self._filled.add(table)
        return table in self._filled

    def _locate(self, table: Table[Any], reference: str) -> tuple[str, str, bool] | None:
        """The quoted relation and column, and whether it is sensitive. Flat names hold no quotes."""
        schema_registry = SchemaRegistry(table, self._lake.record(table).tables, Limits())
        if not schema_registry.top.fields:
            return None
        for flat in schema_registry.tables.values():
            if (field := schema_registry.find(reference)) and field in flat.fields.values():
                return (
                    f'"{table.source.name}"."{flat.name}"',
                    f'"{field.name}"',
                    field.name in schema_registry.hidden(flat),
                )
        raise UsageError(f"{table} has no column '{reference}'")
