"""Assembles a project's Dagster definitions. It needs no network and no credentials."""

import dagster as dg

from lakehouse.config.project import Project
from lakehouse.orchestration.dbt.progress import build_dbt_sensor
from lakehouse.orchestration.dbt.project import find_dbt_project
from lakehouse.orchestration.dead_runs import build_dead_runs_sensor
from lakehouse.orchestration.following import build_following
from lakehouse.orchestration.maintenance import build_maintenance
from lakehouse.orchestration.monitoring import monitoring_sensors
from lakehouse.orchestration.naming import asset_job, job_name
from lakehouse.orchestration.schedules import build_schedules
from lakehouse.orchestration.sensors import build_sensor
from lakehouse.orchestration.shared_storage import check_shared_storage
from lakehouse.orchestration.source_assets import build_source_assets
from lakehouse.orchestration.steps.definitions import step_definitions
from lakehouse.orchestration.sweeps import build_sweeps
from lakehouse.pipeline.observer import Observer


def build_definitions(project: Project, *, is_embedded: bool = False) -> dg.Definitions:
    """Embedded definitions share an instance with others, so their sensors see only this project's runs."""
    check_shared_storage(project)
    assets, jobs, sensors = [], [], [build_dead_runs_sensor(project), *build_following(project)]
    schedules = build_maintenance(project) + build_sweeps(project)
    for source in project.sources.values():
        assets.append(build_source_assets(source))
        jobs.append(job := asset_job(job_name(source), assets[-1]))
        if not source.config.follow:  # The follower runs whatever is due.
            schedules += build_schedules(source, job)
            sensors += filter(None, [build_sensor(source, job)])
    models = None
    if dbt := find_dbt_project(project):
        from lakehouse.orchestration.dbt.assets import build_dbt_assets

        assets.append(models := build_dbt_assets(dbt, Observer()))
        sensors.append(build_dbt_sensor(project, models))
    definitions = dg.Definitions.merge(
        dg.Definitions(assets=assets, jobs=jobs, schedules=schedules, sensors=sensors),
        step_definitions(project, models),
    )
    names = _op_and_job_names(definitions) if is_embedded else None
    # Also for assets that are materialized outside their jobs.
    executor = None if is_embedded else dg.in_process_executor
    monitoring = dg.Definitions(sensors=monitoring_sensors(project, names), executor=executor)
    return dg.Definitions.merge(definitions, monitoring)


def _op_and_job_names(definitions: dg.Definitions) -> set[str]:
    assets = [each for each in definitions.assets or () if isinstance(each, dg.AssetsDefinition)]
    automation = [*(definitions.schedules or ()), *(definitions.sensors or ())]
    jobs = [
        *(definitions.jobs or ()),
        *(each.job for each in automation if isinstance(each, dg.ScheduleDefinition)),
        *(
            job
            for each in automation
            if isinstance(each, dg.SensorDefinition) and each.has_jobs
            for job in each.jobs
        ),
    ]
    ops = [node.name for job in jobs if isinstance(job, dg.JobDefinition) for node in job.graph.nodes]
    return {*(each.node_def.name for each in assets if each.is_executable), *ops, *(job.name for job in jobs)}
