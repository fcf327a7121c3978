"""Finds the steps that are due on each day: their inputs are ready, and changed since they last ran."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from graphlib import TopologicalSorter
from typing import Any

from lakehouse.config.days import days_between
from lakehouse.config.project import Project, Step, Table
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import fingerprint
from lakehouse.steps.ledger import Ledger


@dataclass(frozen=True)
class Model:
    """The state of a dbt model that a step depends on."""

    name: str
    tables: Collection[Table[Any]]
    built_at: datetime | None
    unseen_days: Collection[date]
    failed_at: datetime | None = None
    """When its last build began, if that failed."""


_FAILED = "blocked"


def has_failure_handlers(project: Project) -> bool:
    """Whether a step runs after failures. If none does, steps downstream of a failure simply wait."""
    return any(step.config.run_on != "success" for step in project.steps.values())


class Scheduler:
    """Finds due steps, from one reading of the record of loads. A later load makes its steps due again."""

    def __init__(
        self,
        project: Project,
        lake: Lake,
        models: Mapping[str, Model],
        *,
        retry: bool = False,
    ) -> None:
        self.project = project
        self.ledger = Ledger(lake.store)
        self._lake = lake
        self._retry = retry
        self._models = {step: [models[name] for name in step.models] for step in project.steps.values()}
        self._tables = {
            step: sorted({*step.tables, *(table for model in used for table in model.tables)}, key=str)
            for step, used in self._models.items()
        }
        with open_warehouse(project, lake) as warehouse:
            self._loads = {table: warehouse.loads(table) for table in set().union(*self._tables.values())}
        self.code = cache(_code)
        failures = lake.run_log.current().failures if has_failure_handlers(project) else ()
        # A day that fails in one table is loaded by none of its source.
        self._failed_at = {
            (table if failure.layer is None else table.partition(".")[0], day): failure.at
            for failure in failures
            for table, days in failure.days.items()
            for day in days
        }
        self._final_days = cache(self._read_final_days)
        self._blocked_days = {
            source: {day for table in source.tables.values() for day in lake.failed_days(table)}
            for source in {table.source for table in self._loads if has_failure_handlers(project)}
        }

    def plan(
        self, days: Iterable[date] | None = None, below: Collection[Table[Any]] | None = None
    ) -> dict[date, list[Step]]:
        """For each day, the steps that are due and those that will be once these have run."""
        steps: list[Step] = []
        parents = {step: step.parents for step in self.project.steps.values()}
        for step in TopologicalSorter(parents).static_order():
            if (
                below is None
                or any(each in below for each in self._tables[step])
                or {*step.parents} & {*steps}
            ):
                steps.append(step)
        plan: dict[date, list[Step]] = {}
        for day in days or days_between(self.project.first_day, self.project.today()):
            due: list[Step] = []
            for step in steps:
                follows = any(parent in due for parent in step.parents)
                if self._is_ready(step, day, due) and (follows or self.is_due(step, day, edits=bool(days))):
                    due.append(step)
            plan |= {day: due} if due else {}
        return plan

    def is_due(self, step: Step, day: date, *, edits: bool = False) -> bool:
        """Editing a step runs none of its past days again, unless `edits` asks for that."""
        last = self.ledger.attempts(step).get(day)
        is_outdated = (
            last is None
            or any(last.inputs.get(name, stamp) != stamp for name, stamp in self.inputs(step, day).items())
            or (self._retry and last.has_failed)
            or (edits and last.code != self.code(step))
        )
        return is_outdated and self._is_ready(step, day)

    def inputs(self, step: Step, day: date) -> dict[str, str]:
        """A fingerprint of each table, model and step that the step depends on."""
        stamps: dict[object, object] = {}
        for table in self._tables[step]:
            load = self._loads[table].get(day)
            stamps[table] = load and (load.version, load.finished_at.timestamp())
        stamps |= dict.fromkeys(self._failed_tables(step, day), _FAILED)
        for model in self._models[step]:
            stamps[f"dbt.{model.name}"] = self._has_failed(model, day) and _FAILED
        for parent in step.parents:
            attempt = self.ledger.attempts(parent).get(day)
            stamps[parent] = attempt and attempt.model_dump_json(exclude={"done_items"})
        return {str(above): _short(stamp) for above, stamp in stamps.items()}

    def has_failed_input(self, step: Step, day: date) -> bool:
        models = self._models[step]
        return bool(self._failed_tables(step, day)) or any(self._has_failed(each, day) for each in models)

    def _failed_tables(self, step: Step, day: date) -> list[Table[Any]]:
        return [
            table
            for table in self._tables[step]
            if step.config.open_days or not table.source.is_open(day)
            if self._is_blocked(table, day) or self._has_failed_to_load(table, day, step)
        ]

    def _is_blocked(self, table: Table[Any], day: date) -> bool:
        """Whether the day's data failed, in this table or in one that loads together with it."""
        return day in self._blocked_days.get(table.source, ()) and day not in self._loads[table]

    def _has_failed_to_load(self, table: Table[Any], day: date, step: Step) -> bool:
        """A failure while the day was open says nothing of the run that closes it."""
        source = table.source
        failed_at = self._failed_at.get((str(table), day)) or self._failed_at.get((source.name, day))
        load = self._loads[table].get(day)
        if failed_at is None or (load and (load.finished_at > failed_at or day in self._final_days(table))):
            return False
        return step.config.open_days or failed_at >= source.window(day).end + source.config.lookback

    def _read_final_days(self, table: Table[Any]) -> set[date]:
        """Those that have closed and are loaded as they stand, so that no failure has cost them a row."""
        raws, loads = self._lake.raw_days(table), self._loads[table]
        return {
            day
            for day, clean in self._lake.clean_summaries(table).items()
            if day in raws and raws[day].state != "open" and raws[day].version == clean.raw_version
            if day in loads and loads[day].version == clean.version
        }

    def _has_failed(self, model: Model, day: date) -> bool:
        """Whether the model failed in a build that began after the day was loaded."""
        if model.failed_at is None or self._is_built(model, day):
            return False
        return all(load.finished_at < model.failed_at for load in self._loads_of(model, day))

    def _is_ready(self, step: Step, day: date, about_to_run: Collection[Step] = ()) -> bool:
        tables = self._tables[step]
        if day < (step.config.start_date or date.min):
            return False
        if not all(parent in about_to_run or day in self.ledger.attempts(parent) for parent in step.parents):
            return False
        if failed := self._failed_tables(step, day):
            return all(table in failed or self._is_loaded(table, day, step) for table in tables)
        if not (step.parents or any(day in self._loads[table] for table in tables)):
            # With nothing to wait for, a step runs when its day has ended.
            return not tables and day < self.project.today() and self._are_models_ready(step, day)
        return all(self._is_loaded(table, day, step) for table in tables) and self._are_models_ready(
            step, day
        )

    def _is_loaded(self, table: Table[Any], day: date, step: Step) -> bool:
        loads = self._loads[table]
        if table.config.capture.is_by_arrival or day < table.source.start_date:
            # Such a table need not have this day at all.
            return bool(loads) and (step.config.open_days or not table.source.is_open(day))
        return day in loads and (step.config.open_days or self._is_sealed(table, day, step))

    def _is_sealed(self, table: Table[Any], day: date, step: Step) -> bool:
        last = self.ledger.attempts(step).get(day)
        has_seen_it = last and last.inputs.get(str(table)) != _short(_FAILED)
        if last and has_seen_it and last.at > self._loads[table][day].finished_at:
            return True  # Spares reading the manifests of every past day.
        raw, clean = self._lake.raw(table, day).manifest, self._lake.clean(table, day).manifest
        return bool(raw and clean and raw.state == "sealed" and clean.raw_version == raw.version)

    def _are_models_ready(self, step: Step, day: date) -> bool:
        return all(self._is_built(model, day) or self._has_failed(model, day) for model in self._models[step])

    def _is_built(self, model: Model, day: date) -> bool:
        if model.built_at is None or day in model.unseen_days:
            return False
        # A load commits a moment before Dagster hears of it.
        return all(load.finished_at <= model.built_at for load in self._loads_of(model, day))

    def _loads_of(self, model: Model, day: date) -> list[Any]:
        return [self._loads[table][day] for table in model.tables if day in self._loads[table]]


def _short(stamp: object) -> str:
    return fingerprint(stamp)[:12]


def _code(step: Step) -> str:
    config = step.config
    written = {name: getattr(value, "written", value) for name, value in config.variables.items()}
    code = step.project.path(config.file).read_bytes() if config.file else config.export
    return fingerprint(code, written, config.computed, config.when, *filter(None, [config.for_each]))
