"""When each source runs: once a day can be sealed or by its own cron, and through the day with `every`."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any

import dagster as dg

from lakehouse.config.days import LAST_OFFSET, ONE_DAY, interval_as_cron
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.base import Shape
from lakehouse.config.table import Capture
from lakehouse.lake.lake import open_lake
from lakehouse.orchestration.deadline import call_with_timeout
from lakehouse.orchestration.naming import asset_key, source_name, step_name
from lakehouse.orchestration.requests import is_loading, run_ranges
from lakehouse.pipeline.outcomes import Layer


def build_schedules(source: Source[Any], job: Any) -> Iterator[dg.ScheduleDefinition]:
    config, name = source.config, source_name(source)
    shared: dict[str, Any] = {
        "job": job,
        "execution_timezone": source.project.settings.timezone,
        "default_status": dg.DefaultScheduleStatus.RUNNING,
    }

    @dg.schedule(config.schedule or _sealing_times(source), name=f"{name}_schedule", **shared)
    def catch_up(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest]:
        """Loads every day that is due, so days missed while the daemon was down are caught up."""
        try:
            work = call_with_timeout(source.project, f"{name}_schedule", lambda: _due_work(source))
            problem = "It took too long to find out."
        except dg.Failure as failure:
            work, problem = None, str(failure)
        if work is None:
            # Dagster would not repeat a failed tick, and a full table cannot be captured later.
            context.log.warning(f"Older days that may be due are left to the next run. {problem}")
            work = _default_work(source)
        return [
            run_range.request(run_range.days[0].isoformat(), closing=True) for run_range in run_ranges(work)
        ]

    yield catch_up
    if config.every is None:
        return

    @dg.schedule(interval_as_cron(config.every), name=f"{name}_increments", **shared)
    def increments(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Adds what is new to today, and loads it when `load_every` comes round."""
        moment = context.scheduled_execution_time
        is_between_loads = (
            config.load_every and timedelta(hours=moment.hour, minutes=moment.minute) % config.load_every
        )
        if moment.date() < source.start_date:
            return dg.SkipReason("Today is before the start date.")
        if (is_between_loads or not config.load_every) and is_loading(context.instance, source):
            return dg.SkipReason("The previous run has not finished.")
        layers = [Layer.RAW] if is_between_loads else list(Layer)
        return dg.RunRequest(
            partition_key=moment.date().isoformat(),
            asset_selection=[asset_key(layer, table) for table in source.tables.values() for layer in layers],
            asset_check_keys=[],
            run_config={"ops": {step_name(source): {"config": {"only_changes": True}}}},
        )

    yield increments


def _sealing_times(source: Source[Any]) -> str | list[str]:
    """When yesterday can be sealed. Steps wait for that, so a day that may stay open gets a second turn."""

    def daily(after_midnight: timedelta) -> str:
        hour, minute = divmod((after_midnight // timedelta(minutes=1) + 1) % (24 * 60), 60)
        return f"{minute} {hour} * * *"

    project, lookback = source.project, source.config.lookback
    cut = [table for table in source.tables.values() if table.config.cursor and not table.is_full]
    is_unsure = source.config.shape is Shape.WINDOW and not all(table.stated_cursor_zone for table in cut)
    if not (project.has_steps and is_unsure):
        return daily(lookback)
    year = project.today().year
    offset = max(project.zone.utcoffset(datetime(year, month, 1)) or timedelta() for month in (1, 7))
    return [daily(lookback), daily(lookback + offset - LAST_OFFSET)]


def _default_work(source: Source[Any]) -> dict[date, list[Table[Any]]]:
    today = source.project.today()
    days = [today - ONE_DAY, today] if source.config.schedule else [today - ONE_DAY]
    return {day: list(source.tables.values()) for day in days if day >= source.start_date}


def _due_work(source: Source[Any]) -> dict[date, list[Table[Any]]]:
    from lakehouse.destinations.sql.warehouse import open_warehouse
    from lakehouse.pipeline.isolation import plan_tables
    from lakehouse.pipeline.planning import pending_work

    lake, tables = open_lake(source.project), list(source.tables.values())
    warehouse = open_warehouse(source.project, lake)
    pending, refused = plan_tables(tables, lambda chosen: pending_work(chosen, lake, warehouse))
    today = source.project.today()
    due = {day: set(pending[day]) for day in pending if day < today or source.config.schedule}
    for day in _default_work(source) if refused else ():  # Their run fails, and says why.
        due.setdefault(day, set()).update(source.tables[each.subject.partition(".")[2]] for each in refused)
    if today - ONE_DAY >= source.start_date:
        for table in tables:
            is_read_now = table.config.capture in (Capture.FULL_TABLE, Capture.LOG)
            if is_read_now and lake.raw(table, today - ONE_DAY).manifest is None:
                due.setdefault(today - ONE_DAY, set()).add(table)
    return {day: [table for table in tables if table in due[day]] for day in due}
