"""A whole run, from the command or from Python: sources, then dbt models, then steps, then alerts.

Dagster is imported only if the project has models, steps or assets to run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from lakehouse.config.project import Project, Table
from lakehouse.config.project_secrets import remember_secrets
from lakehouse.core.redaction import redacted_output
from lakehouse.errors import UsageError
from lakehouse.lake.run_log import Caller
from lakehouse.orchestration.dbt.project import find_dbt_project
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.observer import Observer
from lakehouse.pipeline.runner import load_source
from lakehouse.pipeline.sweep.resync import Resync


@dataclass(frozen=True)
class RunRequest:
    """The arguments of `lakehouse run` or `Lakehouse.run`, checked against each other."""

    project: Project
    selectors: Sequence[str]
    days: tuple[date, date] | None
    options: ExtractOptions
    with_dbt: bool = True
    full_refresh: bool = False
    models: str | None = None
    resync: Resync | None = None

    def __post_init__(self) -> None:
        if not self.project.sources:
            raise UsageError(
                "The project has no sources. Describe one in sources/NAME.yaml, or run `lakehouse add`."
            )
        if self.models and not (self.with_dbt and find_dbt_project(self.project)):
            raise UsageError("--models needs a dbt project with models, and goes without --no-dbt.")
        if self.options.replace and not self.options.refresh:
            raise UsageError("--replace goes with --refresh.")
        if self.options.refresh and not self.days:
            raise UsageError("--refresh needs the days to extract again: give --date, or --from and --to.")


def run_project(request: RunRequest, caller: Caller, observer: Observer) -> bool:
    """Returns whether everything succeeded."""
    project, selected = request.project, request.project.select(request.selectors)
    failed: set[Table[Any]] = set()
    remember_secrets(project)
    with redacted_output():
        for tables in selected.values():
            failed |= load_source(tables, request.days, request.options, caller, observer, request.resync)
        if not (request.with_dbt and (project.has_steps or find_dbt_project(project))):
            return not failed
        from lakehouse.orchestration.launch import run_downstream

        below = [table for tables in selected.values() for table in tables] if request.selectors else None
        built = run_downstream(
            project, below, failed, request.days, request.full_refresh, observer, request.models
        )
    return built and not failed


def alert_after_run(project: Project) -> list[str]:
    """Returns what kept alerts from being delivered."""
    if (config := project.settings.alerts) is None:
        return []
    from lakehouse.insight.monitoring.alerting import send_alerts
    from lakehouse.insight.monitoring.freshness import check_freshness, stale_findings
    from lakehouse.insight.monitoring.logs import log_findings

    findings = [*stale_findings(check_freshness(project))] if "stale" in config.on else []
    return send_alerts(project, findings + (log_findings(project) if "log" in config.on else []))
