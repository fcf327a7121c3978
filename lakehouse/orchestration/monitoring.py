"""The sensors that mirror the lake in Dagster, notice stale tables when nothing runs, and send alerts."""

import time
from collections.abc import Collection

import dagster as dg

from lakehouse.config.project import Project
from lakehouse.lake.manifest import fingerprint
from lakehouse.orchestration.checks import check_target, evaluation
from lakehouse.orchestration.deadline import call_with_timeout
from lakehouse.orchestration.faults import in_project
from lakehouse.orchestration.naming import asset_key, project_sensor
from lakehouse.pipeline.outcomes import Checked, Layer

_SECONDS_BETWEEN_REPEATS = 3600
_SECONDS_TO_MIRROR = 25


def monitoring_sensors(project: Project, ops: Collection[str] | None) -> list[dg.SensorDefinition]:
    """`ops` are those whose runs are the project's. None stands for all of the instance's."""

    @project_sensor(project, "mirror", 10)
    def mirror_lake(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Shows the days and checks of runs that were not started here, and fills a new instance."""
        from lakehouse.orchestration.mirror import mirror
        from lakehouse.orchestration.run_history import delete_erased_runs, log_finished_runs

        def exchange() -> int:
            delete_erased_runs(project, context.instance, ops)
            log_finished_runs(project, context.instance, ops)
            return mirror(project, context.instance, _SECONDS_TO_MIRROR)

        return dg.SkipReason(f"Reported {in_project(project, exchange):,} events.")

    @project_sensor(project, "freshness", project.settings.maintenance.freshness.total_seconds())
    def freshness(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Checks that each table's newest due day is loaded, whether or not anything runs."""
        from lakehouse.insight.monitoring.alerting import send_alerts
        from lakehouse.insight.monitoring.freshness import check_freshness, stale_findings
        from lakehouse.insight.monitoring.logs import log_findings

        if project.settings.alerts:
            call_with_timeout(
                project, "logs", lambda: send_alerts(project, log_findings(project)), seconds=10
            )
        if (results := call_with_timeout(project, "freshness", lambda: check_freshness(project))) is None:
            return dg.SensorResult(skip_reason="The warehouse is busy.")
        call_with_timeout(
            project, "stale", lambda: send_alerts(project, [*stale_findings(results)]), seconds=15
        )
        verdict = fingerprint(list(results.items()), time.time() // _SECONDS_BETWEEN_REPEATS)
        if verdict == context.cursor:
            return dg.SensorResult(skip_reason="No table's freshness has changed.")
        checks = [
            evaluation(
                Checked(table, Layer.WAREHOUSE, None, result),
                check_target(context.instance, asset_key(Layer.WAREHOUSE, table), None),
            )
            for table, result in results.items()
        ]
        return dg.SensorResult(asset_events=list(checks), cursor=verdict)

    @project_sensor(project, "alerts", 15)
    def alerts() -> dg.SkipReason:
        """Sends one alert for each new incident, and those that could not be delivered before."""
        from lakehouse.insight.monitoring.alerting import send_alerts

        if problems := in_project(project, lambda: send_alerts(project)):
            raise dg.Failure("\n".join(problems))
        return dg.SkipReason("Every alert has been delivered.")

    return [mirror_lake, freshness, *[alerts] * bool(project.settings.alerts)]
