"""The state of each day of a table: for planning, `status`, the portal, metrics and Dagster alike."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from lakehouse.config.days import ONE_DAY, days_between
from lakehouse.config.project import Table
from lakehouse.config.sources.base import Shape
from lakehouse.config.table import Capture
from lakehouse.core.columns.limits import Limits
from lakehouse.destinations.sql.records import LoadedDay
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.hiding import shown
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest, FailureManifest, RawManifest
from lakehouse.lake.run_log import Failure
from lakehouse.pipeline.clean.day_cleaning import is_current, settings_version
from lakehouse.pipeline.outcomes import Layer
from lakehouse.pipeline.repair.losses import find_losses, remedy
from lakehouse.pipeline.repair.wrong_clock import MistimedDays
from lakehouse.pipeline.survey import Survey

_MOST_DAYS_READ_SINGLY = 10


@dataclass(frozen=True)
class DayState:
    """How far one day of a table has got through raw, clean and the warehouse, and its error if any."""

    day: date
    raw: RawManifest | None
    clean: CleanManifest | None
    failure: FailureManifest | None
    is_cleaned: bool
    is_loaded: bool
    is_lost: bool = False
    failed_layer: Layer | None = None
    """Where the day's own data failed."""
    error: str | None = None
    """Why it failed or is lost, or why its last run stopped. Today also has the faults of the whole table."""
    has_stopped: bool = False
    """The error is not the day's own: it stopped a whole run."""
    lacks_file: bool = False
    """The source was asked for the day's file, and had none."""

    @property
    def status(self) -> str:
        """For people: as `progress`, but a day that went through without its file is not called loaded."""
        return "no file" if self.lacks_file and self.progress == "loaded" else self.progress

    @property
    def progress(self) -> str:
        if self.is_lost:
            return "lost"
        if self.failed_layer:
            return "failed"
        if self.raw is None:
            return "missing"
        if not self.is_cleaned:
            return "out of date" if self.clean else "extracted"
        return "loaded" if self.is_loaded else "not loaded"


def day_states(
    table: Table[Any],
    lake: Lake,
    warehouse: Warehouse,
    days: Collection[date] | None = None,
    *,
    with_values: bool = True,
) -> Iterator[DayState]:
    """These days, or every day from the start to today, without asking the source.

    Only `with_values` are the clean manifests sure to have their previews, samples, reasons and warnings.
    """
    lake.record(table)  # Refuses a table that was written under other settings.
    few = days if days and len(days) <= _MOST_DAYS_READ_SINGLY else None
    held, loaded = warehouse.recorded([table], min(few) if few else None)[table]
    survey = Survey(table, lake, loaded or held, few)
    today, losses = table.source.project.today(), find_losses(survey)
    problems = {loss.day or today: f"{loss.problem}; {remedy(table)}" for loss in reversed(losses)}
    if (mistimed := MistimedDays(survey, may_probe=False)).days:
        problems.setdefault(today, f"{mistimed.problem}; {mistimed.remedy}")
    lost = {loss.day for loss in losses if loss.day}
    logged = lake.run_log.current().failures
    for state in surveyed_states(survey, loaded, warehouse.limits, lost, logged, with_values=with_values):
        if days is None or state.day in days:
            problem = problems.get(state.day)
            yield replace(state, error=problem, has_stopped=False) if problem else state


def surveyed_states(
    survey: Survey,
    loaded: Mapping[date, LoadedDay],
    limits: Limits,
    lost: Collection[date],
    run_failures: Iterable[Failure],
    *,
    with_values: bool,
) -> Iterator[DayState]:
    table, lake = survey.table, survey.lake
    raws, settings, today = survey.raws, settings_version(table, limits), table.source.project.today()
    first = table.source.start_date
    if survey.days is None:
        days, failures = list(days_between(first, today)), lake.failed_days(table, survey.failed_files)
        cleans = lake.clean_days(table) if with_values else lake.clean_summaries(table, survey.clean_files)
    else:
        days = sorted(day for day in survey.days if first <= day <= today)
        failures = {day: found for day in days if (found := lake.failure(table, day).manifest)}
        cleans = {day: cleaned for day in days if (cleaned := lake.clean(table, day).manifest)}
    logged = {(day, each.layer): each.error for each in run_failures for day in each.days.get(str(table), ())}
    has_every_day = not table.config.capture.is_by_arrival
    for day in days:
        raw, clean = raws.get(day), cleans.get(day)
        if raw or day == today or has_every_day or day in lost:
            is_cleaned = raw is not None and is_current(clean, raw, settings)
            is_loaded = clean is not None and day in loaded and loaded[day].version == clean.version
            state = DayState(day, raw, clean, failures.get(day), is_cleaned, is_loaded, day in lost)
            if raw and not (raw.inputs or raw.rows) and _expects_file(table, day):
                state = replace(state, lacks_file=True)
            yield _with_error(table, state, logged) if logged or state.failure else state


def _expects_file(table: Table[Any], day: date) -> bool:
    """A month's file belongs to the first day that gives its path, and a drop folder is promised none."""
    source, capture = table.source, table.config.capture
    if capture is Capture.DATED_FILES:
        path, earlier = (source.window(each).fill(table.config.path) for each in (day, day - ONE_DAY))
        return day == source.start_date or path != earlier
    is_one_file = source.config.shape is Shape.FILES and capture is Capture.FULL_TABLE
    return is_one_file and day == source.project.today()


def _with_error(table: Table[Any], state: DayState, logged: dict[tuple[date, str | None], str]) -> DayState:
    """A failure to clean is in the day's own manifest. The others leave nothing but their run's entry."""
    if error := logged.get((state.day, Layer.RAW)):
        return replace(state, failed_layer=Layer.RAW, error=error)
    if state.raw and state.failure and not state.is_cleaned:
        return replace(state, failed_layer=Layer.CLEAN, error=shown(state.failure.error, [table]))
    if state.is_cleaned and not state.is_loaded and (error := logged.get((state.day, Layer.WAREHOUSE))):
        return replace(state, failed_layer=Layer.WAREHOUSE, error=error)
    is_final = state.progress == "loaded" and state.raw and state.raw.state != "open"
    error = None if is_final else logged.get((state.day, None))
    return replace(state, error=error, has_stopped=True) if error else state
