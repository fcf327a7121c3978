"""Shows in Dagster what happened elsewhere: in the command, in Python, or under another instance.

The run log says which days to look at. What is reported is the difference between their state and what the
instance has, so a new or emptied instance fills in the same way.
"""

import json
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache, partial
from math import inf
from typing import Any

import dagster as dg

from lakehouse.config.days import ONE_DAY
from lakehouse.config.project import Project, Table
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import LakehouseError, is_retryable
from lakehouse.hiding import without_values
from lakehouse.lake.lake import Lake, open_lake
from lakehouse.lake.manifest import fingerprint
from lakehouse.lake.run_log import Run
from lakehouse.orchestration import compat
from lakehouse.orchestration.backfills import DETAILED_DAYS
from lakehouse.orchestration.deadline import call_with_timeout
from lakehouse.orchestration.events import LAYERS, Passed
from lakehouse.orchestration.locks import shared_lock
from lakehouse.orchestration.naming import asset_key, dagster_name, daily_partitions
from lakehouse.orchestration.reporting import (
    Event,
    LoggedDuplicates,
    Reporter,
    failure_signature,
    freshness_signature,
    layers_from,
    read_signatures,
    signature_key,
    state_signature,
)
from lakehouse.orchestration.requests import is_loading
from lakehouse.pipeline.cross_day_checks import CrossDayChecks
from lakehouse.pipeline.outcomes import Checked, Cleaned, Extracted, Failed, Layer, Loaded
from lakehouse.pipeline.state import DayState, day_states

_SECONDS_BETWEEN_FULL_SCANS = 3600  # For what no run did, such as a wiped partition or an edited option.
_MOST_ENTRIES = 200
_SECONDS_A_LOOK = 8  # A distant lake or warehouse may need many ticks for one table.
_SUCCESS, _FAILURE = dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE

_Days = list[str] | None
"""Those of a table that may have changed, or None for all."""


@dataclass
class _Shown:
    """What Dagster shows of a table, by layer and day."""

    signatures: dict[str, str]
    versions: dict[tuple[Layer, str], str] = field(default_factory=dict)
    red: set[tuple[Layer, str]] = field(default_factory=set)


@dataclass
class _Day:
    """What Dagster has not yet been told of one day."""

    state: DayState
    unreported: list[Passed] = field(default_factory=list)
    checks: list[Checked] = field(default_factory=list)
    new_failure: Layer | None = None


def mirror(project: Project, instance: dg.DagsterInstance, seconds: float = inf) -> int:
    """Returns how many events it reported. What does not fit into `seconds` is left for the next call."""
    deadline, reported = time.monotonic() + seconds, 0
    name, lake = f"lakehouse/{dagster_name(project, 'mirror')}", open_lake(project)
    compat.keep_connections(instance)
    run = cache(partial(_new_run, project, instance))

    def report(reporter: Reporter, status: dg.DagsterRunStatus, events: Iterable[Event]) -> None:
        nonlocal reported
        for event in events:
            reporter.store(run(status), event)
            reported += 1

    with shared_lock("mirror", project, instance):
        last = json.loads(compat.read_values(instance, [name]).get(name, "{}"))
        place, pending = _pending_tables(project, instance, lake, last)
        # A run of this instance reports its days itself.
        sources = {table.source for table in pending}
        busy = {source for source in sources if seconds < inf and is_loading(instance, source)}
        for table in [each for each in pending if each.source not in busy]:
            if _mirror_table(table, pending[table], instance, report, lake, deadline):
                del pending[table]
            if time.monotonic() > deadline:
                break
        place["pending"] = {str(table): days for table, days in pending.items()}
        place["assets"] = len(instance.get_asset_keys())
        compat.write_values(instance, {name: json.dumps(place)} if place != last else {})
    return reported


def stored_checks(table: Table[Any], days: Collection[date] | None, lake: Lake) -> Iterator[Checked]:
    """The checks of a table's published days, or of all of them, as they stand. It changes nothing."""
    with open_warehouse(table.source.project, lake) as warehouse:
        cross_checks, duplicates = CrossDayChecks(lake, warehouse), LoggedDuplicates(lake)
        for state in day_states(table, lake, warehouse, days):
            yield from _checks(table, state, list(Layer), cross_checks, duplicates)
        yield Checked(table, Layer.WAREHOUSE, None, cross_checks.freshness(table))


def _new_run(project: Project, instance: dg.DagsterInstance, status: dg.DagsterRunStatus) -> dg.DagsterRun:
    """It executes nothing, and only holds the events of one call: those of failed days, or the others."""
    job = dg.GraphDefinition(dagster_name(project, "mirror")).to_job()
    run = instance.create_run_for_job(job, status=status)
    ending = "failed" if status is _FAILURE else "ran"
    instance.report_engine_event(f"These days {ending} elsewhere, such as in `lakehouse run`.", run)
    return run


def _pending_tables(
    project: Project, instance: dg.DagsterInstance, lake: Lake, last: dict[str, Any]
) -> tuple[dict[str, Any], dict[Table[Any], _Days]]:
    log = lake.run_log
    current, tables = log.current(), project.tables
    place = {
        "sequence": current.sequence,
        "scan": fingerprint(time.time() // _SECONDS_BETWEEN_FULL_SCANS, tables, lake.store.url()),
    }
    unread = range(last.get("sequence", 0) + 1, current.sequence + 1)
    is_continued = last.get("sequence", inf) <= current.sequence and len(unread) <= _MOST_ENTRIES
    # Also this instance's runs, which may have repaired days beyond their own.
    runs = log.entries(unread) if is_continued else ()
    named = [(name, _touched_days(run, name, project.today())) for run in runs for name in run.tables]
    # A run of one day is looked at when it starts and ends. A follower's would otherwise fill the instance.
    named += [(name, None) for run in current.running.values() if len(run.days) != 1 for name in run.tables]
    if (
        is_continued
        and last.get("scan") == place["scan"]
        and len(instance.get_asset_keys()) >= last["assets"]
    ):
        named += last["pending"].items()
    else:  # After the others, so that what has just run does not wait for a long history to fill.
        named += [(str(table), None) for table in tables]
    pending: dict[str, _Days] = {}
    for name, days in named:
        known = pending.get(name, [])
        pending[name] = None if days is None or known is None else sorted({*known, *days})
    by_name = {str(table): table for table in tables}
    return place, {by_name[name]: days for name, days in pending.items() if name in by_name}


def _touched_days(run: Run, table: str, today: date) -> _Days:
    """Other commands, and loads that were stopped, may not list all that they have done."""
    if not run.is_load or run.error or run.status == "canceled":
        return None
    passed = run.passed.get(table, {}).values()
    failed = [failure.days.get(table, ()) for failure in run.failures]
    return [str(day) for day in {today, today - ONE_DAY}.union(run.days, *passed, *failed)]


def _mirror_table(
    table: Table[Any],
    chosen: _Days,
    instance: dg.DagsterInstance,
    report: Callable[..., None],
    lake: Lake,
    deadline: float,
) -> bool:
    """Returns whether the instance is now up to date."""
    shown = _read_shown(table, chosen, instance)

    def look(seconds: float) -> tuple[list[_Day], date, Checked | None] | LakehouseError:
        try:
            return _unreported(table, chosen, lake, shown, time.monotonic() + seconds)
        except LakehouseError as error:  # It must not hold back the other tables. Their runs report it.
            return error

    if deadline == inf:
        found: Any = look(inf)
    else:
        found = call_with_timeout(
            table.source.project, f"mirror {table}", partial(look, _SECONDS_A_LOOK), seconds=25
        )
    if found is None or isinstance(found, LakehouseError):
        return found is not None and not is_retryable(found)
    days, detailed_from, freshness = found
    reporter = Reporter(instance, [table], lake, detailed_from)
    try:
        for day in days:
            for outcome in (*day.unreported, *day.checks):
                report(reporter, _SUCCESS, reporter.events(outcome))
            if layer := day.new_failure:
                failed = Failed(str(table), day.state.day, day.state.error or "")
                report(reporter, _FAILURE, reporter.failure_events(table, failed, layer))
            if time.monotonic() > deadline:
                return False
        if freshness:
            signature = freshness_signature(freshness)
            # Its result shows only while it points at the table's newest materialization.
            if days or shown.signatures.get(signature_key(None, Layer.WAREHOUSE), signature) != signature:
                report(reporter, _SUCCESS, reporter.events(freshness))
    finally:
        reporter.save()
    return freshness is not None


def _read_shown(table: Table[Any], chosen: _Days, instance: dg.DagsterInstance) -> _Shown:
    shown = _Shown(read_signatures(instance, [table])[table])
    partitions = daily_partitions(table.source.project, table.source.start_date)
    days = chosen or partitions.get_partition_keys()
    for layer in Layer:
        versions = compat.data_versions(instance, key := asset_key(layer, table), chosen)
        shown.versions |= {(layer, day): version for day, version in versions.items()}
        statuses = instance.get_status_by_partition(key, days, partitions)
        shown.red |= {
            (layer, day) for day, each in (statuses or {}).items() if each and each.name == "FAILED"
        }
    return shown


def _unreported(
    table: Table[Any], chosen: _Days, lake: Lake, shown: _Shown, deadline: float
) -> tuple[list[_Day], date, Checked | None]:
    """The days, the first that is reported in detail, and the table's freshness if no day is left over.

    Oldest first, so that an asset's latest event is of its latest day.
    """
    days: list[_Day] = []
    with open_warehouse(table.source.project, lake) as warehouse:
        cross_checks, duplicates = CrossDayChecks(lake, warehouse), LoggedDuplicates(lake)
        wanted = None if chosen is None else set(map(date.fromisoformat, chosen))
        states = day_states(table, lake, warehouse, wanted, with_values=False)
        compared = (_compare(table, state, shown, duplicates) for state in states)
        news = [day for day in compared if day.unreported or day.new_failure]
        detailed_from = min((day.state.day for day in news[-DETAILED_DAYS:]), default=date.min)
        for day in news:
            if days and time.monotonic() > deadline:
                return days, detailed_from, None
            if day.state.clean and (whole := lake.clean(table, day.state.day).manifest):
                day = _compare(table, replace(day.state, clean=whole), shown, duplicates)
            layers = [LAYERS[type(each)] for each in day.unreported]
            layers += [Layer.CLEAN] if day.new_failure is Layer.CLEAN else []
            day.checks = list(_checks(table, day.state, layers, cross_checks, duplicates))
            days.append(day)
        return days, detailed_from, Checked(table, Layer.WAREHOUSE, None, cross_checks.freshness(table))


def _compare(table: Table[Any], state: DayState, shown: _Shown, duplicates: LoggedDuplicates) -> _Day:
    day, key = _Day(state), state.day.isoformat()
    passed: list[Passed] = [Extracted(table, state.raw)] if state.raw else []
    passed += [Cleaned(table, state.clean)] if state.clean else []
    passed += [Loaded(table, state.clean, changed=True)] if state.clean and state.is_loaded else []
    failed_layer = Layer.RAW if state.is_lost else state.failed_layer
    failing = layers_from(failed_layer) if failed_layer else []
    for outcome in passed:
        layer, signature = LAYERS[type(outcome)], state_signature(outcome)
        signature += "d" * (layer is Layer.WAREHOUSE and duplicates.has_failed(table, state.day))
        # An open day needs its signature, or its sealing would be missed.
        assumed = "s" if signature == "o" else signature
        is_shown_wrongly = (
            shown.signatures.get(signature_key(state.day, layer), assumed) != signature
            or ((layer, key) in shown.red and not state.has_stopped)
            or (layer is Layer.CLEAN and day.unreported)  # Sealing a day lets its `volume` be judged.
        )
        # Reporting a layer turns it green, which a failed or out-of-date one must not be.
        is_healthy = layer not in failing and (layer is Layer.RAW or state.is_cleaned)
        if shown.versions.get((layer, key)) != outcome.manifest.version or (is_healthy and is_shown_wrongly):
            day.unreported.append(outcome)
    if failed_layer:
        signature = failure_signature(without_values(state.error or "", table))
        last = shown.signatures.get(signature_key(state.day, failed_layer))
        if day.unreported or (failed_layer, key) not in shown.red or last != signature:
            day.new_failure = failed_layer
    return day


def _checks(
    table: Table[Any],
    state: DayState,
    layers: list[Layer],
    cross_checks: CrossDayChecks,
    duplicates: LoggedDuplicates,
) -> Iterator[Checked]:
    if Layer.CLEAN in layers and state.failed_layer is Layer.CLEAN and state.failure:
        yield from (Checked(table, Layer.CLEAN, state.day, each) for each in state.failure.checks)
    elif Layer.CLEAN in layers and state.raw and state.clean:
        results = (*state.clean.checks, *cross_checks.day_checks(table, state.raw, state.clean))
        yield from (Checked(table, Layer.CLEAN, state.day, each) for each in results)
    if Layer.WAREHOUSE in layers and state.is_loaded:
        yield duplicates.check(table, state.day)
        if table.config.is_swept:
            yield duplicates.check(table, state.day, "repaired_rows")
        yield from (
            Checked(table, Layer.WAREHOUSE, state.day, each)
            for each in cross_checks.references(table, state.day)
        )
