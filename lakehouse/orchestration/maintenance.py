"""Scheduled jobs of one op, and the two that keep up the warehouse and the lake: vacuum and cleanup."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import dagster as dg

from lakehouse.config import days
from lakehouse.config.project import Project
from lakehouse.core.interpreter import tuned_for_bulk_work
from lakehouse.lake.lake import open_lake
from lakehouse.orchestration.dead_runs import mark_process
from lakehouse.orchestration.faults import RETRY_POLICY, reported_safely
from lakehouse.orchestration.naming import dagster_name

_ABANDONED_AFTER = timedelta(days=2)  # Longer than any run holds a file back from publishing.


def build_maintenance(project: Project) -> list[dg.ScheduleDefinition]:
    crons = project.settings.maintenance
    return [_upkeep(project, vacuum, crons.vacuum), _upkeep(project, cleanup, crons.cleanup)]


def vacuum(project: Project) -> Iterator[Any]:
    """Runs VACUUM and ANALYZE on the sources' warehouse tables, or compacts them if they are Iceberg's."""
    from lakehouse.destinations.sql.warehouse import open_warehouse

    with open_warehouse(project, open_lake(project)) as warehouse:
        warehouse.maintain(project.sources.values())
    yield dg.Output(None)


def cleanup(project: Project) -> Iterator[Any]:
    """Removes the stages, uploads and temporary files that crashed runs left."""
    from lakehouse.destinations.sql.warehouse import open_warehouse

    lake = open_lake(project)
    uploads = lake.store.discard_uploads(days.now() - _ABANDONED_AFTER)
    with open_warehouse(project, lake) as warehouse:
        warehouse.drop_abandoned()
    yield dg.Output(None, metadata={"uploads removed": uploads})


def _upkeep(project: Project, work: Callable[[Project], Iterator[Any]], cron: str) -> dg.ScheduleDefinition:
    name = work.__name__
    step = build_op(project, dagster_name(project, f"run_{name}"), name, lambda _: work(project))
    return schedule_op(project, dagster_name(project, name), work.__doc__, step, cron)


def build_op(
    project: Project, name: str, subject: str, work: Callable[[str], Iterator[Any]]
) -> dg.OpDefinition:
    """`work` gets the run's id."""

    @dg.op(name=name, out=dg.Out(dg.Nothing), retry_policy=RETRY_POLICY)
    def step(context: dg.OpExecutionContext) -> Iterator[Any]:
        mark_process(context)
        with tuned_for_bulk_work():
            yield from reported_safely(work(context.run.run_id), project, subject)

    return step


def schedule_op(
    project: Project, name: str, description: str | None, step: dg.OpDefinition, cron: str | None
) -> dg.ScheduleDefinition:
    graph = dg.GraphDefinition(name, node_defs=[step])
    return dg.ScheduleDefinition(
        job=graph.to_job(description=description, executor_def=dg.in_process_executor),
        cron_schedule=cron,
        execution_timezone=project.settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
