"""The steps as daily assets of one op, which runs them in threads.

Separate ops would each need a process to run side by side, could not fail one day of many, and could not
run after a failure.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field

from lakehouse.config.project import Project, Step
from lakehouse.core.redaction import redact
from lakehouse.errors import UsageError
from lakehouse.lake.lake import open_lake
from lakehouse.orchestration.dbt.progress import Backlog
from lakehouse.orchestration.dead_runs import mark_process
from lakehouse.orchestration.failed_days import days_failure
from lakehouse.orchestration.faults import RETRY_POLICY, reported_safely
from lakehouse.orchestration.locks import shared_lock
from lakehouse.orchestration.naming import asset_job, asset_key, dagster_name, daily_partitions, prefixed_key
from lakehouse.pipeline.observer import Observer
from lakehouse.pipeline.outcomes import Failed, Layer

if TYPE_CHECKING:
    from lakehouse.steps.fan_out import ItemResult
    from lakehouse.steps.scheduler import Scheduler

STEPS = "steps"
# Unlike the sources' number, so that a backfill of both gives the steps runs of their own. Below a run that
# loads many days, Dagster would skip them.
DAYS_A_STEPS_RUN = 50


class StepsRunConfig(dg.Config):
    only_due: bool = Field(False, description="Leave out steps whose inputs are missing or have not changed.")
    retry: bool = Field(False, description="With only_due: a step that failed is due.")
    edits: bool = Field(False, description="With only_due: a step that has been edited is due.")


def step_key(step: Step) -> dg.AssetKey:
    return prefixed_key(step.project, STEPS, step.name)


def steps_job(project: Project, assets: dg.AssetsDefinition) -> Any:
    return asset_job(dagster_name(project, "steps_job"), assets)


@dataclass(frozen=True)
class StepGraph:
    """The project's steps and their dependencies, as asset keys."""

    project: Project
    models: dg.AssetsDefinition | None

    @cached_property
    def model_keys(self) -> dict[str, dg.AssetKey]:
        specs = self.models.specs if self.models else ()
        known = {str(spec.metadata["dagster_dbt/unique_id"]).split(".")[2]: spec.key for spec in specs}
        named = {name: step for step in self.project.steps.values() for name in step.models}
        for name in named.keys() - known.keys():
            raise UsageError(f"{named[name]} depends on dbt.{name}, which dbt does not build.")
        return {name: known[name] for name in named}

    def dependencies(self, step: Step) -> list[dg.AssetKey]:
        tables = [asset_key(Layer.WAREHOUSE, table) for table in step.tables]
        return [*tables, *(self.model_keys[name] for name in step.models), *map(step_key, step.parents)]

    def scheduler(self, instance: dg.DagsterInstance, *, retry: bool = False) -> "Scheduler":
        from lakehouse.destinations.sql.warehouse import open_warehouse
        from lakehouse.steps.scheduler import Model, Scheduler, has_failure_handlers

        lake, models = open_lake(self.project), {}
        is_handled = has_failure_handlers(self.project)
        if self.models and self.model_keys:
            backlog = Backlog(instance, self.project, self.models, open_warehouse(self.project, lake))
            for name, key in self.model_keys.items():
                built = instance.get_latest_materialization_event(key)
                models[name] = Model(
                    name,
                    tables=[table for table, below in backlog.below.items() if key in below],
                    built_at=datetime.fromtimestamp(built.timestamp, UTC) if built else None,
                    unseen_days=set(map(date.fromisoformat, backlog.unseen_days([key]))),
                    failed_at=_failed_build(key, instance) if is_handled else None,
                )
        return Scheduler(self.project, lake, models, retry=retry)


def _failed_build(model: dg.AssetKey, instance: dg.DagsterInstance) -> datetime | None:
    """When the model's last run began, if that run failed for good without building it."""
    for asset in instance.get_asset_records([model]):
        run_id, built = asset.asset_entry.last_run_id, asset.asset_entry.last_materialization
        record = instance.get_run_record_by_id(run_id) if run_id else None
        if record and record.dagster_run.is_failure and not (built and built.run_id == run_id):
            is_final = record.dagster_run.tags.get("dagster/will_retry") != "true"
            began = record.start_time or record.create_timestamp.timestamp()
            return datetime.fromtimestamp(began, UTC) if is_final else None
    return None


def build_step_assets(graph: StepGraph, observer: Observer) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=dagster_name(graph.project, STEPS),
        specs=[_spec(graph, step) for step in graph.project.steps.values()],
        partitions_def=daily_partitions(graph.project, graph.project.first_day),
        backfill_policy=dg.BackfillPolicy.multi_run(DAYS_A_STEPS_RUN),
        retry_policy=RETRY_POLICY,
        pool=dagster_name(graph.project, "project_steps"),
        can_subset=True,
    )
    def assets(context: dg.AssetExecutionContext, config: StepsRunConfig) -> Iterator[Any]:
        mark_process(context)
        yield from reported_safely(
            _materialize(graph, context, config, observer), graph.project, STEPS, observer
        )

    return assets


def _spec(graph: StepGraph, step: Step) -> dg.AssetSpec:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        # A source may start later than the project.
        same_day = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    tables = {asset_key(Layer.WAREHOUSE, table) for table in step.tables}
    return dg.AssetSpec(
        step_key(step),
        deps=[
            dg.AssetDep(key, partition_mapping=same_day if key in tables else None)
            for key in dict.fromkeys(graph.dependencies(step))
        ],
        description=step.config.description
        or (f"Runs `{step.config.file}`." if step.config.file else "Exports a query."),
        group_name=dagster_name(graph.project, STEPS),
        kinds={"pyspark" if step.config.spark else step.config.kind},
        owners=step.config.owners,
        skippable=True,
    )


def _materialize(
    graph: StepGraph, context: dg.AssetExecutionContext, config: StepsRunConfig, observer: Observer
) -> Iterator[Any]:
    from lakehouse.pipeline.cataloguing import catalog_warnings, register_inputs
    from lakehouse.steps.day_run import DayRun

    project, days, failures = graph.project, context.partition_keys, []
    steps = [step for step in project.steps.values() if step_key(step) in context.selected_asset_keys]
    register = partial(register_inputs, load_id=context.run.run_id)
    # `lakehouse run` and the daemon may both find a step due. The second to get here sees that it has run.
    with shared_lock(STEPS, project, context.instance):
        scheduler = graph.scheduler(context.instance, retry=config.retry)
        for day in map(date.fromisoformat, days):
            run = DayRun(scheduler, day, context.run.run_id, context.log.info, register)
            for result in run.run(steps, only_due=config.only_due, edits=config.edits):
                key, note = step_key(result.step), {"skipped": result.message} if result.message else {}
                metadata = result.metadata | note | {"seconds": round(result.seconds, 3)}
                yield from (_item_result(key, day, each) for each in result.items)
                if result.ending == "failed":
                    failures.append(Failed(str(result.step), day, result.message))
                    observer.on_outcome(failures[-1])
                    context.log.error(str(failures[-1]))
                elif result.ending == "held back":
                    context.log.warning(f"{result.step} {day} did not run: {result.message}.")
                elif len(days) == 1:
                    yield dg.MaterializeResult(asset_key=key, metadata=metadata)
                else:
                    yield dg.AssetMaterialization(key, partition=day.isoformat(), metadata=metadata)
    if project.settings.catalog and (publishing := [step for step in steps if step.config.publishes]):
        for warning in catalog_warnings(project, publishing, context.run.run_id):
            observer.on_outcome(warning)
            context.log.warning(f"{warning.subject}: {warning.message}")
    if failures:
        raise days_failure(failures)


def _item_result(key: dg.AssetKey, day: date, result: "ItemResult") -> dg.AssetObservation:
    """Keys such as `dagster/row_count` would be taken for the whole asset's."""
    reported = {name.removeprefix("dagster/"): value for name, value in result.metadata.items()}
    metadata = reported | {
        "item": redact(result.item.label),
        "result": f"failed: {result.error}" if result.error else "succeeded",
        "seconds": round(result.seconds, 3),
    }
    return dg.AssetObservation(key, partition=day.isoformat(), metadata=metadata)
