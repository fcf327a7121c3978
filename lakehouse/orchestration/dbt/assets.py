"""The project's dbt models as assets, below the warehouse tables that they read."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, dbt_assets
from filelock import FileLock

from lakehouse.config.project import Project
from lakehouse.core.watchdog import killed_with_us
from lakehouse.errors import DataError
from lakehouse.lake.lake import open_lake
from lakehouse.orchestration import compat
from lakehouse.orchestration.dbt.progress import Backlog
from lakehouse.orchestration.dbt.project import PROFILE, DbtProject, dbt_executable, table_of_source
from lakehouse.orchestration.dead_runs import mark_process
from lakehouse.orchestration.faults import RETRY_POLICY, reported_safely
from lakehouse.orchestration.naming import asset_key, dagster_name, prefixed_key
from lakehouse.pipeline.observer import Observer
from lakehouse.pipeline.outcomes import Layer

_ERROR_EVENTS = ("RunResultFailure", "RunResultError", "MainEncounteredError")


class DbtRunConfig(dg.Config):
    full_refresh: bool = False


class _Translator(DagsterDbtTranslator):
    def __init__(self, project: Project) -> None:
        super().__init__(
            DagsterDbtTranslatorSettings(
                enable_duplicate_source_asset_keys=True, enable_source_metadata=False
            )
        )
        self._project = project

    def get_asset_key(self, dbt_resource_props: Mapping[str, Any]) -> dg.AssetKey:
        node = dbt_resource_props
        if node["resource_type"] == "source" and (table := table_of_source(self._project, node)):
            return asset_key(Layer.WAREHOUSE, table)
        if node["resource_type"] == "model" and "dagster" not in node.get("meta", {}):
            return prefixed_key(self._project, node["schema"], node["name"])
        key = super().get_asset_key(node)
        # Somebody else's table keeps the key that its own asset has.
        return key if node["resource_type"] == "source" else prefixed_key(self._project, *key.path)

    def get_group_name(self, dbt_resource_props: Mapping[str, Any]) -> str | None:
        return dagster_name(self._project, super().get_group_name(dbt_resource_props) or "dbt")


def build_dbt_assets(dbt: DbtProject, observer: Observer) -> dg.AssetsDefinition:
    @dbt_assets(
        name=dagster_name(dbt.project, "dbt"),
        manifest=dbt.manifest(),
        dagster_dbt_translator=_Translator(dbt.project),
        retry_policy=RETRY_POLICY,
    )
    def models(context: dg.AssetExecutionContext, config: DbtRunConfig) -> Iterator[Any]:
        mark_process(context)
        yield from reported_safely(_build(dbt, context, config, observer), dbt.project, "dbt", observer)

    return models


def _build(
    dbt: DbtProject, context: dg.AssetExecutionContext, config: DbtRunConfig, observer: Observer
) -> Iterator[Any]:
    from lakehouse.destinations.sql.warehouse import open_warehouse
    from lakehouse.orchestration.dbt.erasure import rebuild_marked

    warehouse, errors, held = open_warehouse(dbt.project, open_lake(dbt.project)), [], []
    # The backlog is read under the lock, or a build that waits would miss what the one before it has seen.
    with FileLock(dbt.build_folder / "building"):
        rebuild_marked(dbt, observer)
        backlog = Backlog(context.instance, dbt.project, context.assets_def, warehouse)
        days = dbt.day_variables(backlog.unseen_days(context.selected_asset_keys))
        with dbt.connected(warehouse) as folder:
            resource = compat.dbt_resource()(
                project_dir=str(dbt.folder),
                profiles_dir=str(folder),
                profile=PROFILE,
                dbt_executable=dbt_executable(),
            )
            invocation = resource.cli(
                ["build", "--no-use-colors", *days, *["--full-refresh"] * config.full_refresh],
                context=context,
                target_path=folder,
                raise_on_error=False,
            )
            with killed_with_us(invocation.process.pid):
                for event in invocation.stream_raw_events():
                    if event.raw_event["info"].get("name") in _ERROR_EVENTS:
                        errors.append(event.raw_event["info"]["msg"].strip())
                    for result in event.to_default_asset_events(
                        invocation.manifest, invocation.dagster_dbt_translator, context, folder
                    ):
                        if isinstance(result, dg.Output):
                            model = context.asset_key_for_output(result.output_name)
                            observer.on_model(model.to_user_string())
                            result = result.with_metadata({**result.metadata, **backlog.note_for(model)})
                        if warehouse.keeps_models_at_once:
                            yield result
                        else:  # A model that is reported has seen its days, so it must be committed first.
                            held.append(result)
                failure = (
                    None if invocation.is_successful() else "\n".join(errors) or str(invocation.get_error())
                )
        yield from held
        if failure is not None:
            raise DataError(failure)
