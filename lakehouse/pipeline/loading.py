"""Clean to warehouse: loads the days that a run has published."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import date
from functools import partial
from typing import Any

from lakehouse.config.days import ONE_DAY
from lakehouse.config.project import Table
from lakehouse.core.redaction import redact
from lakehouse.destinations.counts import RowCounts
from lakehouse.destinations.sql.early_load import EarlyLoad
from lakehouse.destinations.sql.joined_days import MOST_ROWS
from lakehouse.destinations.sql.warehouse import LoadResult, Warehouse
from lakehouse.errors import DataError
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest
from lakehouse.lake.races import despite_races
from lakehouse.pipeline.clean.stored_keys import days_without_id_types
from lakehouse.pipeline.cross_day_checks import CrossDayChecks
from lakehouse.pipeline.held_back import held_back, unnamed
from lakehouse.pipeline.outcomes import Checked, Failed, Layer, Loaded, Outcome, SchemaChanged, Warned
from lakehouse.transform.quality.built_in import duplicate_keys

_SECONDS_BETWEEN_LOADS = 3
_LEAST_DAYS_TOGETHER = 8
_REKEYED = "`_id` has a second BSON type, so the table was rebuilt with the type in its key."

Published = Mapping[Table[Any], CleanManifest]


class Loader:
    """Loads published days into the warehouse.

    Small days load in bursts, so that a DuckDB file is neither kept locked nor reopened all the time.
    """

    def __init__(
        self,
        tables: Sequence[Table[Any]],
        lake: Lake,
        warehouse: Warehouse,
        cross_checks: CrossDayChecks,
        load_id: str,
    ) -> None:
        self._tables = tables
        self._lake = lake
        self._warehouse = warehouse
        self._cross_checks = cross_checks
        self._load_id = load_id
        self._ready: dict[date, tuple[Sequence[Table[Any]], Published]] = {}
        self._rebuilt: dict[Table[Any], RowCounts] = {}
        self._loaded_early: dict[date, list[LoadResult]] = {}
        self._loaded_at = time.monotonic()

    def add(self, day: date, published: Published, without: Collection[Table[Any]]) -> None:
        """The day may be loaded. `published` saves reading the manifests that this run has just written."""
        if tables := [table for table in self._tables if table not in without]:
            self._ready[day] = (tables, published)

    @contextmanager
    def early(self, day: date, may_load: Callable[[], bool]) -> Iterator[EarlyLoad]:
        """Surrounds a day's publishing, so that its rows can go to the warehouse as they are cleaned."""
        with closing(EarlyLoad(self._warehouse, self._tables, day, self._load_id)) as early:
            yield early
            is_whole = day in self._ready and len(self._ready[day][0]) == len(self._tables)
            if early.has_begun and is_whole and may_load() and (results := early.finish()):
                self._loaded_early[day] = results

    @property
    def is_due(self) -> bool:
        return bool(self._loaded_early) or time.monotonic() - self._loaded_at > _SECONDS_BETWEEN_LOADS

    def load(self, *, is_last: bool = False) -> list[Outcome]:
        ready, self._ready = self._ready, {}
        self._rebuilt = {}
        rekeyed = [table for table in self._tables if ready and days_without_id_types(self._lake, table)]
        records = dict(zip(self._tables, self._lake.store.map(self._lake.record, self._tables), strict=True))
        due = {table for tables, _ in ready.values() for table in tables if records[table].needs_rebuild}
        outcomes = [
            each for table in self._tables if table in {*rekeyed, *due} for each in self._rebuild(table)
        ]
        outcomes += [Warned(str(table), _REKEYED) for table in rekeyed]
        with self._warehouse:
            for span in _small_spans(ready):
                if len(span) >= _LEAST_DAYS_TOGETHER:
                    self._loaded_early |= self._warehouse.load_together(
                        ready[span[0]][0], span, self._load_id
                    )
                outcomes += [each for day in span for each in self._load_day(day, *ready[day])]
            for table, result in self._cross_checks.freshnesses(self._tables if is_last else ()).items():
                outcomes.append(Checked(table, Layer.WAREHOUSE, None, result))
        for table in self._tables if is_last else ():
            if records[table].unreported and (change := despite_races(partial(self._take_change, table))):
                outcomes.append(SchemaChanged(str(table), change))
        self._loaded_at = time.monotonic()
        return outcomes

    def _take_change(self, table: Table[Any]) -> str:
        return self._lake.record(table).take_unreported()

    def _rebuild(self, table: Table[Any]) -> Iterator[Outcome]:
        """A run reports each day's result once, so the counts wait for `_load_day`."""
        from lakehouse.pipeline.repair.rebuild import build_on_raw

        for outcome in build_on_raw([table], {}, self._lake, self._warehouse, self._load_id, force=True):
            if isinstance(outcome, Loaded):
                self._rebuilt.setdefault(table, outcome.counts)
            elif isinstance(outcome, Failed):
                yield outcome

    def _load_day(self, day: date, tables: Sequence[Table[Any]], published: Published) -> Iterator[Outcome]:
        try:
            results = self._loaded_early.pop(day, None) or self._warehouse.load(tables, day, self._load_id)
        except DataError as error:
            source = tables[0].source
            yield Failed(source.name if source.config.atomic else str(tables[0]), day, redact(str(error)))
            yield from held_back(unnamed(error, tables))
            return
        for table, result in zip(tables, results, strict=True):
            manifest = published.get(table)
            if manifest is None or manifest.version != result.version:
                manifest = self._lake.clean(table, day).manifest
            assert manifest is not None
            if table in self._rebuilt:
                yield Loaded(table, manifest, True, self._rebuilt[table])
                self._rebuilt[table] = RowCounts()
            else:
                yield Loaded(table, manifest, result.changed, result.counts)
            if result.changed:
                yield Checked(
                    table,
                    Layer.WAREHOUSE,
                    day,
                    duplicate_keys(table, day, result.counts.conflicts[day], self._lake),
                )
            for check in self._cross_checks.references(table, day):
                yield Checked(table, Layer.WAREHOUSE, day, check)


def _small_spans(ready: Mapping[date, tuple[Sequence[Table[Any]], Published]]) -> Iterator[list[date]]:
    """Cuts the days into consecutive ones that have the same tables, and few rows in all."""
    span: list[date] = []
    rows = 0
    for day, (tables, published) in ready.items():
        own = (
            sum(flat.rows for each in published.values() for flat in each.tables)
            if published
            else MOST_ROWS + 1
        )
        if span and (day != span[-1] + ONE_DAY or tables != ready[span[0]][0] or rows + own > MOST_ROWS):
            yield span
            span, rows = [], 0
        span.append(day)
        rows += own
    if span:
        yield span
