"""A job and a schedule for each table whose `sweep` is a cron."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import dagster as dg

from lakehouse.config.project import Project, Table
from lakehouse.hiding import without_values
from lakehouse.orchestration.maintenance import build_op, schedule_op
from lakehouse.orchestration.naming import sweep_name
from lakehouse.pipeline.outcomes import Failed, Swept


def build_sweeps(project: Project) -> list[dg.ScheduleDefinition]:
    return [_schedule(table) for table in project.tables if isinstance(table.config.sweep, str)]


def _schedule(table: Table[Any]) -> dg.ScheduleDefinition:
    project, name = table.source.project, sweep_name(table)
    step = build_op(project, f"run_{name}", name, partial(_sweep, table))
    description = f"Compares {table} with its source, and repairs it."
    return schedule_op(project, name, description, step, table.config.sweep)


def _sweep(table: Table[Any], run_id: str) -> Iterator[Any]:
    """The mirror reports the days that it changes."""
    from lakehouse.pipeline.recording import Recorder
    from lakehouse.pipeline.sweep.sweep import sweep

    counts, failures = {}, []
    with Recorder(f"sweep_{table}", [table], "dagster", run_id).recording() as recorder:
        for outcome in recorder.noting(sweep(table, run_id)):
            if isinstance(outcome, Swept):
                counts = outcome.counts
            elif isinstance(outcome, Failed):
                failures.append(without_values(str(outcome), table))
    if failures:
        raise dg.Failure("\n".join(failures), allow_retries=False)
    yield dg.Output(None, metadata=counts)
