"""Which days of which tables need work."""

from collections.abc import Sequence
from contextlib import closing
from datetime import date
from typing import Any

from lakehouse.config.days import days_between
from lakehouse.config.project import Project, Table
from lakehouse.config.sources.base import Shape
from lakehouse.config.table import Capture
from lakehouse.destinations.sql.warehouse import Warehouse, open_warehouse
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import RawManifest
from lakehouse.lake.run_log import Failure
from lakehouse.pipeline.extract.choosing import choose_extractor
from lakehouse.pipeline.extract.extractor import ExtractOptions, Extractor
from lakehouse.pipeline.extract.refreshes import Refreshes
from lakehouse.pipeline.imports import import_user_code
from lakehouse.pipeline.outcomes import Layer
from lakehouse.pipeline.repair.erasures import has_unfinished_erasure
from lakehouse.pipeline.repair.losses import refuse_losses
from lakehouse.pipeline.repair.wrong_clock import MistimedDays
from lakehouse.pipeline.state import DayState, surveyed_states
from lakehouse.pipeline.survey import Survey
from lakehouse.pipeline.work import Work
from lakehouse.sources.reader import open_reader

# Of longer histories, many tables' manifests at once would fill the memory. Those of files list each file.
_LONG_HISTORY_DAYS, _LONG_FILE_HISTORY_DAYS = 1000, 100


def pending_work(tables: Sequence[Table[Any]], lake: Lake, warehouse: Warehouse) -> Work:
    """The days of one source's tables that are missing, open, out of date, or have new files."""
    source = tables[0].source
    refreshes = Refreshes(source, lake.store)
    with warehouse:
        recorded = warehouse.recorded(tables)
    failures = lake.run_log.current().failures
    import_user_code(tables)

    def look(table: Table[Any]) -> tuple[Survey, Extractor, dict[date, RawManifest], set[date]]:
        """The part that asks only the lake, and so can be done for several tables at once."""
        held, loaded = recorded[table]
        refuse_losses(survey := Survey(table, lake, loaded or held))
        states = list(surveyed_states(survey, loaded, warehouse.limits, (), failures, with_values=False))
        raws = {state.day: state.raw for state in states if state.raw}
        days = _unfinished_days(survey, states, raws) | refreshes.unfinished_days(table)
        return survey, choose_extractor(table, lake, reader, ExtractOptions()), raws, days

    work: dict[date, list[Table[Any]]] = {}
    long = _LONG_FILE_HISTORY_DAYS if source.config.shape is Shape.FILES else _LONG_HISTORY_DAYS
    is_long = (source.project.today() - source.start_date).days > long
    with closing(open_reader(source)) as reader:
        for survey, extractor, raws, days in lake.store.map(look, tables, lambda _: is_long):
            (mistimed := MistimedDays(survey)).refuse_if_doubtful()
            days |= extractor.due_days(raws) | _missed_captures(survey.table, failures)
            if mistimed.days or mistimed.unloaded:
                days |= (mistimed.days.keys() & raws.keys()) | {source.project.today()}
            for day in days:
                work.setdefault(day, []).append(survey.table)
    return work


def _unfinished_days(survey: Survey, states: Sequence[DayState], raws: dict[date, RawManifest]) -> set[date]:
    """Those that were extracted, and that a failure, a crash or a change of options has left work on."""
    lake = survey.lake
    cleans = {state.day: state.clean for state in states if state.clean}
    days = {state.day for state in states if state.raw and state.progress != "loaded"}
    days |= lake.untidy_days(raws, survey.raw_files) | lake.untidy_days(cleans, survey.clean_files)
    if raws and has_unfinished_erasure(survey.table, lake):
        days.add(min(raws))  # Any run of the table finishes it.
    return days


def _missed_captures(table: Table[Any], failures: Sequence[Failure]) -> set[date]:
    """Days on which a table that is copied whole could not be read. Recording them ends their alerts."""
    failures = failures if table.config.capture is Capture.FULL_TABLE else ()
    days = {day for each in failures if each.layer == Layer.RAW for day in each.days.get(str(table), ())}
    return {day for day in days if table.source.start_date <= day < table.source.project.today()}


def planned_work(tables: Sequence[Table[Any]], days: tuple[date, date] | None, lake: Lake) -> Work:
    """The days of a range, or else all that are pending."""
    if days is None:
        return pending_work(tables, lake, open_warehouse(tables[0].source.project, lake))
    first, last = days
    return dict.fromkeys(days_between(max(first, tables[0].source.start_date), last), tables)


def never_loaded(project: Project, lake: Lake, warehouse: Warehouse) -> set[Table[Any]]:
    """Tables that the warehouse does not have yet, so that no dbt model can read them."""
    with warehouse:
        return {
            table
            for source in project.sources.values()
            for table, loads in warehouse.recorded(list(source.tables.values())).items()
            if not (any(flat.columns for flat in lake.record(table).tables) and loads.loaded)
        }
