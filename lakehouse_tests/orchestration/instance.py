"""Runs a project's assets, and reads what its Dagster instance shows of `billing.invoices`."""

import dagster as dg

from lakehouse.orchestration.build import build_definitions
from lakehouse.orchestration.in_process import open_instance

RAW, CLEAN, LOADED = (dg.AssetKey([layer, "billing", "invoices"]) for layer in ("raw", "clean", "warehouse"))


def materialize(project, *days, selection=None, checks=None):
    """As from the UI."""
    tags = {
        f"dagster/asset_partition_range_{end}": day for end, day in zip(("start", "end"), days, strict=False)
    }
    scope = {"partition_key": days[0]} if len(days) == 1 else {"tags": tags}
    job = build_definitions(project.load()).resolve_implicit_global_asset_job_def()
    if selection or checks:
        job = job.get_subset(asset_selection=set(selection or ()), asset_check_selection=checks)
    with open_instance(project.load()) as instance:
        return job.execute_in_process(instance=instance, raise_on_error=False, **scope)


def mirror_tick(project):
    definitions = build_definitions(project.load())
    with open_instance(project.load()) as instance, dg.build_sensor_context(instance) as context:
        return definitions.resolve_sensor_def("mirror").evaluate_tick(context).skip_message


def materializations(project, key):
    with open_instance(project.load()) as instance:
        records = instance.fetch_materializations(key, limit=100, ascending=True).records
    return {record.partition_key: record.asset_materialization for record in records}


def day_status(project, key, day):
    """The day's colour, and the status of the run that its panel names."""
    days = build_definitions(project.load()).resolve_asset_graph().get(key).partitions_def
    with open_instance(project.load()) as instance:
        status = (instance.get_status_by_partition(key, [day], days) or {}).get(day)
        planned = instance.get_latest_planned_materialization_info(key, day)
        return status and status.name, planned and instance.get_run_by_id(planned.run_id).status.name


def check_results(project, key, name):
    with open_instance(project.load()) as instance:
        history = instance.event_log_storage.get_asset_check_execution_history(
            dg.AssetCheckKey(key, name), 100
        )
    evaluations = [record.evaluation for record in reversed(history) if record.status.value != "PLANNED"]
    return {evaluation.partition: evaluation for evaluation in evaluations}
