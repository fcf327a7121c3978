"""One job that follows the sources with `follow: true`, and the sensor that keeps a run of it going."""

from collections.abc import Iterator
from threading import Event, Timer
from typing import Any

import dagster as dg

from lakehouse.config.project import Project
from lakehouse.hiding import without_values
from lakehouse.orchestration.dead_runs import fail_dead_runs
from lakehouse.orchestration.maintenance import build_op
from lakehouse.orchestration.naming import dagster_name, project_sensor
from lakehouse.orchestration.requests import is_running

RUN_SECONDS = 3600.0  # The next run takes up the project's files as they are by then.


def build_following(project: Project) -> list[dg.SensorDefinition]:
    sources = [list(each.tables.values()) for each in project.sources.values() if each.config.follow]
    if not sources:
        return []

    def work(_: str) -> Iterator[Any]:
        """The mirror reports the days that it loads."""
        from lakehouse.pipeline.following import follow
        from lakehouse.pipeline.journal import Journal

        log, stop = dg.get_dagster_logger(), Event()
        timer = Timer(RUN_SECONDS, stop.set)
        timer.start()
        journal = Journal(lambda line: log.info(without_values(line)), counts_seconds=300)
        # Its entries in the run log are not this run's, so they are ended like those of any process.
        try:
            is_well = follow(sources, "python", journal, stop)
        finally:
            timer.cancel()
            journal.flush()
        if not is_well:
            raise dg.Failure("A source is failing. The next run tries it again.", allow_retries=False)
        yield dg.Output(None)

    name = dagster_name(project, "follow")
    step = build_op(project, dagster_name(project, "run_follow"), "follow", work)
    job = dg.GraphDefinition(name, node_defs=[step]).to_job(
        description="Loads changes as they come.",
        executor_def=dg.in_process_executor,
        tags={"dagster/max_retries": "0"},
    )

    @project_sensor(project, "keep_following", 5, job)
    def keep_following(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Starts the job that follows sources whenever it is not running."""
        fail_dead_runs(context.instance)
        return dg.SkipReason("It is running.") if is_running(context.instance, name, ()) else dg.RunRequest()

    return [keep_following]
