"""Which days of which tables need work."""

from collections.abc import Sequence
from contextlib import closing
from datetime import date
from typing import Any

from lakehouse.config.days import days_between
from lakehouse.config.project import Project, Table
from lakehouse.config.table import Capture
from lakehouse.destinations.sql.warehouse import Warehouse, open_warehouse
from lakehouse.lake.lake import Lake
from lakehouse.pipeline.extract.choosing import choose_extractor
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.extract.refreshes import Refreshes
from lakehouse.pipeline.outcomes import Layer
from lakehouse.pipeline.repair.erasures import has_unfinished_erasure
from lakehouse.pipeline.repair.losses import refuse_losses
from lakehouse.pipeline.repair.wrong_clock import MistimedDays
from lakehouse.pipeline.state import surveyed_states
from lakehouse.pipeline.survey import Survey
from lakehouse.pipeline.work import Work
from lakehouse.sources.reader import open_reader


def pending_work(tables: Sequence[Table[Any]], lake: Lake, warehouse: Warehouse) -> Work:
    """The days of one source's tables that are missing, open, out of date, or have new files."""
    work: dict[date, list[Table[Any]]] = {}
    source = tables[0].source
    refreshes = Refreshes(source, lake.store)
    for table in tables:
        lake.record(table)  # Refuses a table that was written under other settings.
    with warehouse:
        recorded = warehouse.recorded(tables)
    with closing(open_reader(source)) as reader:
        for table, (held, loaded) in recorded.items():
            survey = Survey(table, lake, loaded or held)
            refuse_losses(survey)
            (mistimed := MistimedDays(survey)).refuse_if_doubtful()
            states = list(surveyed_states(survey, loaded, warehouse.limits, (), with_values=False))
            raws = {state.day: state.raw for state in states if state.raw}
            cleans = {state.day: state.clean for state in states if state.clean}
            days = choose_extractor(table, lake, reader, ExtractOptions()).due_days(raws)
            days |= {state.day for state in states if state.raw and state.progress != "loaded"}
            days |= lake.untidy_days(raws, survey.raw_files) | lake.untidy_days(cleans, survey.clean_files)
            days |= refreshes.unfinished_days(table) | _missed_captures(table, lake)
            if mistimed.days or mistimed.unloaded:
                days |= (mistimed.days.keys() & raws.keys()) | {source.project.today()}
            if raws and has_unfinished_erasure(table, lake):
                days.add(min(raws))  # Any run of the table finishes it.
            for day in days:
                work.setdefault(day, []).append(table)
    return work


def _missed_captures(table: Table[Any], lake: Lake) -> set[date]:
    """Days on which a table that is copied whole could not be read. Recording them ends their alerts."""
    failures = lake.run_log.current().failures if table.config.capture is Capture.FULL_TABLE else ()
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
