"""Runs dbt, the steps and the Python assets in this process, as runs of the project's Dagster instance."""

import io
import uuid
from collections.abc import Collection
from contextlib import redirect_stdout, suppress
from datetime import date
from typing import Any

import dagster as dg

from lakehouse.config.days import now
from lakehouse.config.project import Project, Table
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import LakehouseError, UsageError
from lakehouse.lake.lake import open_lake
from lakehouse.lake.run_log import Run
from lakehouse.orchestration.dbt.progress import dbt_job, models_below
from lakehouse.orchestration.dbt.project import DbtProject, find_dbt_project
from lakehouse.orchestration.in_process import execute, open_instance, resolved
from lakehouse.orchestration.run_history import delete_erased_runs, log_finished_runs
from lakehouse.orchestration.steps.launch import run_steps
from lakehouse.pipeline.observer import Observer
from lakehouse.pipeline.planning import never_loaded
from lakehouse.pipeline.recording import ended, stored_error


def run_downstream(
    project: Project,
    below: Collection[Table[Any]] | None,
    failed: set[Table[Any]],
    days: tuple[date, date] | None,
    full_refresh: bool,
    observer: Observer,
    chosen_models: str | None = None,
) -> bool:
    """Runs what lies below some tables (None: everything). Returns whether all of it succeeded."""
    succeeded = True
    with open_instance(project) as instance:
        with suppress(LakehouseError):
            delete_erased_runs(project, instance)
        try:
            if dbt := find_dbt_project(project):
                lake = open_lake(project)
                unready = failed | never_loaded(project, lake, open_warehouse(project, lake))
                with observer.stage("dbt: building the models"):
                    succeeded = _run_dbt(dbt, below, unready, instance, observer, full_refresh, chosen_models)
            if project.has_steps:
                with observer.stage("steps: running those that are due"):
                    succeeded &= run_steps(project, instance, observer, below, days)
        finally:
            with suppress(LakehouseError):  # They are logged once the lake can be reached.
                log_finished_runs(project, instance)
    return succeeded


def _run_dbt(
    dbt: DbtProject,
    below: Collection[Table[Any]] | None,
    unready: Collection[Table[Any]],
    instance: dg.DagsterInstance,
    observer: Observer,
    full_refresh: bool,
    chosen: str | None,
) -> bool:
    from lakehouse.orchestration.dbt.assets import build_dbt_assets

    started_at = now()
    try:
        models = build_dbt_assets(dbt, observer)
    except LakehouseError as error:  # Models that do not parse start no Dagster run that would be logged.
        run = Run(id=str(uuid.uuid4()), name="dbt", caller="command", started_at=started_at)
        open_lake(dbt.project).run_log.append(ended(run, "failure", stored_error(error)))
        raise
    wanted = set(models.keys) if below is None else models_below(models, below)
    if chosen:
        wanted = _selected(models, chosen)
    held_back = wanted & models_below(models, unready)
    succeeded = True
    if selection := sorted(wanted - held_back):
        with redirect_stdout(io.StringIO()):  # dagster-dbt echoes dbt's log.
            config = {"ops": {models.op.name: {"config": {"full_refresh": full_refresh}}}}
            job = resolved(dbt_job(dbt.project, models), models)
            succeeded = execute(job, instance, config, asset_selection=selection).success
    if held_back:
        names = ", ".join(sorted(key.path[-1] for key in held_back))
        observer.say(f"dbt skipped models whose tables are not loaded: {names}")
    return succeeded


def _selected(models: dg.AssetsDefinition, selection: str) -> set[dg.AssetKey]:
    """A mistyped name among several must not pass for one that has nothing to do."""
    from dagster_dbt import build_dbt_asset_selection
    from dbt_common.exceptions import DbtBaseException

    keys: set[dg.AssetKey] = set()
    for part in selection.split():
        try:
            with redirect_stdout(io.StringIO()):
                found = build_dbt_asset_selection([models], part).resolve([models])
        except DbtBaseException as error:
            raise UsageError(f"dbt cannot read the selection {part}: {error}") from None
        if not found:
            raise UsageError(f"No dbt model matches {part}. `lakehouse dbt ls` lists them.")
        keys |= found
    return keys
