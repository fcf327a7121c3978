"""Turns the pipeline's outcomes into Dagster's events.

A short signature of each reported state is saved in the instance, so that the mirror can tell what is new.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from functools import cache, cached_property, partial
from typing import Any

import dagster as dg

from lakehouse.config.project import Table
from lakehouse.hiding import without_values
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import fingerprint
from lakehouse.orchestration import compat
from lakehouse.orchestration.checks import check_target, evaluation, not_judged
from lakehouse.orchestration.events import (
    LAYERS,
    Passed,
    brief_materialization,
    failure_observation,
    materialization,
)
from lakehouse.orchestration.naming import asset_key
from lakehouse.pipeline.outcomes import Checked, Cleaned, Extracted, Failed, Layer, Loaded, Outcome
from lakehouse.transform.quality.built_in import result
from lakehouse.transform.quality.check_names import check_names

Event = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation
_LAST = "last"
_GATHERING_SECONDS = 1


class LoggedDuplicates:
    """The results of `duplicate_keys` and `repaired_rows` for days that are not being loaded now."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake

    @cached_property
    def _faults(self) -> dict[tuple[str, str, date | None], str | None]:
        return {
            (each.subject, each.name, each.day): each.fault
            for each in self._lake.run_log.current().duplicates
        }

    def has_failed(self, table: Table[Any], day: date) -> bool:
        return (str(table), "duplicate_keys", day) in self._faults

    def check(self, table: Table[Any], day: date, name: str = "duplicate_keys") -> Checked:
        fault = self._faults.get((str(table), name, day))
        found = result(name, not fault, fault or "The day's load has reported none")
        return Checked(table, Layer.WAREHOUSE, day, found)


class Reporter:
    """Makes the events for tables of one source. The caller stores each before it asks for the next.

    A day before `detailed_from` gets its counts, the checks that its table declares, and whatever is amiss.
    """

    def __init__(
        self,
        instance: dg.DagsterInstance,
        tables: Collection[Table[Any]],
        lake: Lake,
        detailed_from: date = date.min,
    ) -> None:
        self._detailed_from = detailed_from
        self._planned = cache(partial(compat.planned_days, instance))
        self._instance = instance
        self._tables = tables
        self._lake = lake
        self._duplicates = LoggedDuplicates(lake)
        self._target = cache(self._stored_target)
        self._gathered: list[tuple[dg.DagsterRun, dg.AssetMaterialization]] = []
        self._flushed_at = time.monotonic()
        self._passed: dict[tuple[Table[Any], date], Layer] = {}
        self._judged: set[tuple[dg.AssetCheckKey, date | None]] = set()
        self._reported: dict[Table[Any], dict[str, str]] = defaultdict(dict)

    def events(self, outcome: Outcome) -> Iterator[Event]:
        if isinstance(outcome, Extracted | Cleaned | Loaded):
            self._passed[outcome.table, outcome.manifest.ds] = LAYERS[type(outcome)]
            is_amiss = isinstance(outcome, Cleaned) and (
                outcome.manifest.rejected or outcome.manifest.warnings
            )
            is_brief = outcome.manifest.ds < self._detailed_from and not is_amiss
            yield brief_materialization(outcome) if is_brief else materialization(outcome, self._lake)
            self._remember(
                outcome.table, outcome.manifest.ds, LAYERS[type(outcome)], state_signature(outcome)
            )
            if isinstance(outcome, Loaded) and not outcome.changed:
                yield from self.events(self._duplicates.check(outcome.table, outcome.manifest.ds))
            if isinstance(outcome, Loaded) and outcome.table.config.is_swept and not outcome.changed:
                yield from self.events(
                    self._duplicates.check(outcome.table, outcome.manifest.ds, "repaired_rows")
                )
            elif isinstance(outcome, Loaded) and outcome.table.config.is_swept:
                passed = result("repaired_rows", True, "The day's load has reported none")
                yield from self.events(Checked(outcome.table, Layer.WAREHOUSE, outcome.manifest.ds, passed))
        elif isinstance(outcome, Checked):
            if outcome.result.name == "duplicate_keys":
                if not outcome.table.load.needs_key:
                    return
                self._remember(
                    outcome.table, outcome.day, Layer.WAREHOUSE, "d" * (outcome.result.outcome == "failed")
                )
            elif outcome.day is None:
                self._remember(outcome.table, None, Layer.WAREHOUSE, freshness_signature(outcome))
            key = asset_key(outcome.layer, outcome.table)
            self._judged.add((dg.AssetCheckKey(key, outcome.result.name), outcome.day))
            if not (outcome.day and outcome.day < self._detailed_from and _is_routine(outcome)):
                yield evaluation(outcome, self._target(key, outcome.day))
        elif isinstance(outcome, Failed):
            for table in self._tables:
                if outcome.subject in (str(table), table.source.name):
                    yield from self.failure_events(table, outcome, self._failed_layer(table, outcome.day))

    def is_early(self, event: Event) -> bool:
        return bool(event.partition) and str(event.partition) < self._detailed_from.isoformat()

    def store(self, run: dg.DagsterRun, event: Event) -> None:
        """In a run that has not planned it. Early days' materializations are gathered for a second."""
        # The UI shows a day as failed while the last run that planned it is a failed one.
        if isinstance(event, dg.AssetObservation):
            self.flush()
            compat.report_planned(self._instance, run, event.asset_key, event.partition)
        elif isinstance(event, dg.AssetMaterialization) and event.partition in self._planned(event.asset_key):
            compat.report_planned(self._instance, run, event.asset_key, event.partition)
        if isinstance(event, dg.AssetMaterialization) and self.is_early(event):
            self._gathered.append((run, event))
            if time.monotonic() > self._flushed_at + _GATHERING_SECONDS:
                self.flush()
        else:
            self.flush()
            compat.report_in_run(self._instance, run, event)

    def flush(self) -> None:
        gathered, self._gathered, self._flushed_at = self._gathered, [], time.monotonic()
        if gathered:
            compat.report_together(self._instance, gathered[0][0], [event for _, event in gathered])

    def without_repeats(self, outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
        """Leaves out the tables that have ended just as they did the last time that this was called."""
        held = []
        results: dict[Table[Any], list[object]] = defaultdict(list)
        try:
            for outcome in outcomes:
                held.append(outcome)
                if isinstance(outcome, Extracted | Cleaned | Loaded):
                    results[outcome.table].append((outcome.manifest.ds, outcome.manifest.version))
                    results[outcome.table].append(state_signature(outcome))
                elif isinstance(outcome, Checked) and outcome.result.name != "duplicate_keys":
                    results[outcome.table].append(outcome.result.outcome)
        except Exception:
            yield from held
            raise
        has_failed = any(isinstance(each, Failed) for each in held)
        known = read_signatures(self._instance, self._tables)
        for table in self._tables:
            self._reported[table][_LAST] = "" if has_failed else fingerprint(results[table])[:12]
        same = [each for each in self._tables if known[each].get(_LAST) == self._reported[each][_LAST] != ""]
        yield from (each for each in held if getattr(each, "table", None) not in same)

    def failure_events(self, table: Table[Any], failed: Failed, layer: Layer) -> Iterator[Event]:
        """On that layer's asset and on those below it, since a user may look at any of them."""
        cause = without_values(failed.message, table)
        observed = failure_observation(table, layer, failed, self._lake)
        for below in layers_from(layer):
            key = asset_key(below, table)
            yield dg.AssetObservation(key, partition=observed.partition, metadata=observed.metadata)
            for check in (dg.AssetCheckKey(key, name) for name in check_names(table).get(below, ())):
                if (check, failed.day) not in self._judged:
                    yield not_judged(check, failed.day, cause, self._target(key, failed.day))
            self._remember(table, failed.day, below, failure_signature(cause))

    def held_back(self, failures: Collection[Failed]) -> Iterator[Event]:
        """Failure events for the healthy tables that did not load because another one failed."""
        for failed in failures:
            for table in self._tables:
                if self._passed.get((table, failed.day)) is Layer.CLEAN and "." in failed.subject:
                    del self._passed[table, failed.day]
                    cause = f"It loads together with {failed.subject}, which failed."
                    yield from self.failure_events(
                        table, Failed(str(table), failed.day, cause), Layer.WAREHOUSE
                    )

    def _stored_target(self, key: dg.AssetKey, day: date | None) -> compat.CheckTarget | None:
        self.flush()
        return check_target(self._instance, key, day)

    def _remember(self, table: Table[Any], day: date | None, layer: Layer, signature: str) -> None:
        self._reported[table][signature_key(day, layer)] = signature

    def save(self) -> None:
        self.flush()
        known = read_signatures(self._instance, self._reported)
        changed = {table: known[table] | reported for table, reported in self._reported.items()}
        values = {
            _key(table): json.dumps(signatures)
            for table, signatures in changed.items()
            if signatures != known[table]
        }
        compat.write_values(self._instance, values)

    def _failed_layer(self, table: Table[Any], day: date) -> Layer:
        if passed := self._passed.get((table, day)):
            return Layer.CLEAN if passed is Layer.RAW else Layer.WAREHOUSE
        return Layer.CLEAN if self._lake.failure(table, day).manifest else Layer.RAW


def _is_routine(checked: Checked) -> bool:
    """A built-in check that has found no fault. Others may block, so automation reads their results."""
    declared = [check.name for check in checked.table.checks]
    return checked.result.outcome in ("passed", "waiting") and checked.result.name not in declared


def layers_from(first: Layer) -> list[Layer]:
    return list(Layer)[list(Layer).index(first) :]


def state_signature(outcome: Passed) -> str:
    """Covers what can change while the data version stays the same: sealing, and the checks' results."""
    if isinstance(outcome, Extracted):
        return outcome.manifest.state[0]
    checks = [check.outcome for check in outcome.manifest.checks] if isinstance(outcome, Cleaned) else []
    return fingerprint(checks)[:6] if checks else ""


def freshness_signature(checked: Checked) -> str:
    return fingerprint(checked.result)[:6]


def failure_signature(cause: str) -> str:
    return f"failed {fingerprint(cause[:500])[:6]}"


def signature_key(day: date | None, layer: Layer) -> str:
    return f"{day or ''}{layer[0]}"


def read_signatures(
    instance: dg.DagsterInstance, tables: Collection[Table[Any]]
) -> dict[Table[Any], dict[str, str]]:
    stored = compat.read_values(instance, [_key(table) for table in tables])
    return {table: json.loads(stored.get(_key(table), "{}")) for table in tables}


def _key(table: Table[Any]) -> str:
    return f"lakehouse/reported/{asset_key(Layer.RAW, table).to_user_string()}"
