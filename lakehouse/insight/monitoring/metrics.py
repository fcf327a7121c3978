"""Prometheus metrics, read from the lake and the warehouse. No run has to be alive to report them."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from threading import Lock
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lakehouse.config.project import Project
from lakehouse.core.process import has_died
from lakehouse.core.redaction import redact
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.insight.monitoring.alerting import count_undelivered
from lakehouse.insight.monitoring.logs import log_states
from lakehouse.lake.lake import open_lake
from lakehouse.pipeline.cross_day_checks import CrossDayChecks
from lakehouse.pipeline.state import day_states
from lakehouse.steps.ledger import Ending, Ledger

logger = logging.getLogger(__name__)

_DAY_STATES = ("loaded", "missing", "failed", "extracted", "out of date", "not loaded", "lost", "no file")
_SECONDS_TO_KEEP = 60


def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"lakehouse_{name}", meaning, labels=labels)


def _table_metrics(project: Project) -> Iterator[Metric]:
    by_table = ("source", "table")
    rows = gauge("rows", "Rows of all published days.", *by_table, "state")
    size = gauge("bytes", "Size of the current Parquet files.", *by_table, "layer")
    days = gauge("partitions", "Days from the start date to today.", *by_table, "state")
    fresh = gauge("fresh", "1 if the newest day that is due is loaded.", *by_table)
    loaded_at = gauge("last_load_timestamp_seconds", "When a load last changed the table.", *by_table)
    duration = gauge("last_load_duration_seconds", "How long that load's transaction took.", *by_table)
    lake = open_lake(project)
    for table in project.tables:
        labels = [table.source.name, table.name]
        with open_warehouse(project, lake) as warehouse:  # Runs can open a DuckDB file in between.
            states = list(day_states(table, lake, warehouse, with_values=False))
            loads = warehouse.loads(table).values()
            fresh.add_metric(labels, CrossDayChecks(lake, warehouse).freshness(table).outcome == "passed")
        cleans = [state.clean for state in states if state.clean]
        rows.add_metric([*labels, "read"], sum(clean.read for clean in cleans))
        rows.add_metric([*labels, "published"], sum(clean.rows for clean in cleans))
        rows.add_metric([*labels, "rejected"], sum(clean.rejected for clean in cleans))
        for layer, files in {
            "raw": [file for state in states if state.raw for file in state.raw.files],
            "clean": [file for clean in cleans for flat in clean.tables for file in flat.files],
            "rejected": [file for clean in cleans for file in clean.rejected_files],
        }.items():
            size.add_metric([*labels, layer], sum(file.bytes for file in files))
        _add_counts(days, labels, _DAY_STATES, (state.status for state in states))
        if last := max(loads, key=lambda load: load.finished_at, default=None):
            loaded_at.add_metric(labels, last.finished_at.timestamp())
            duration.add_metric(labels, (last.finished_at - last.started_at).total_seconds())
    yield from (rows, size, days, fresh, loaded_at, duration)


def _step_metrics(project: Project) -> Iterator[Metric]:
    days = gauge("step_partitions", "Days by how the step's last attempt ended.", "step", "state")
    duration = gauge("step_duration_seconds", "How long the step's last attempt took.", "step")
    ledger = Ledger(open_lake(project).store)
    for step in project.steps.values():
        attempts = ledger.attempts(step).values()
        _add_counts(days, [step.name], get_args(Ending), (attempt.ending for attempt in attempts))
        if last := max(attempts, key=lambda attempt: attempt.at, default=None):
            duration.add_metric([step.name], last.seconds)
    yield from (days, duration)


def _run_metrics(project: Project) -> Iterator[Metric]:
    runs = CounterMetricFamily("lakehouse_runs", "Finished runs in the run log.", labels=["status"])
    failed = gauge("last_run_failed", "1 if the op failed the last time it ran.", "op")
    duration = gauge("last_run_duration_seconds", "How long the op took the last time it ran.", "op")
    undelivered = gauge("undelivered_alerts", "Alerts that some destination has not accepted yet.")
    log = open_lake(project).run_log.current()
    for status in ("success", "failure", "canceled"):
        runs.add_metric([status], log.counts.get(status, 0))
    killed = {run.name for run in log.running.values() if has_died(run.process)}
    for name in sorted(log.last.keys() | killed):
        failed.add_metric([name], name in killed or log.last[name].status == "failure")
        if name in log.last:
            duration.add_metric([name], log.last[name].seconds)
    undelivered.add_metric([], count_undelivered(project))
    yield from (runs, failed, duration, undelivered)


def _log_metrics(project: Project) -> Iterator[Metric]:
    lag = gauge("log_lag_seconds", "How long ago the log was last read to its end.", "source")
    unread = gauge("log_unread_bytes", "How far the log's end is from the lake's position.", "source")
    retained = gauge("log_retained_bytes", "The log that the server keeps for this source.", "source")
    reachable = gauge("log_up", "1 if the database could be asked about its log.", "source")
    for state in log_states(project):
        for metric, value in (
            (lag, state.lag.total_seconds()),
            (unread, state.backlog.unread_bytes),
            (retained, state.backlog.retained_bytes),
            (reachable, state.error is None if state.is_captured else None),
        ):
            if value is not None:
                metric.add_metric([state.name], value)
    yield from (lag, unread, retained, reachable)


def _add_counts(
    metric: GaugeMetricFamily, labels: list[str], known: Iterable[str], found: Iterable[str]
) -> None:
    """Zeros included, so that a rule sees a count rise from nothing."""
    counts = Counter(dict.fromkeys(known, 0))
    counts.update(found)
    for state, count in counts.items():
        metric.add_metric([*labels, state.replace(" ", "_")], count)


class ProjectCollector(Collector):
    """Reads the metrics at most once a minute. A part that fails is 0 in `lakehouse_up`; the rest go on."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._lock = Lock()
        self._metrics: list[Metric] = []
        self._expires_at = float("-inf")
        self.is_complete = True

    def collect(self) -> list[Metric]:
        with self._lock:
            if time.monotonic() > self._expires_at:
                self._metrics = self._read()
                self._expires_at = time.monotonic() + _SECONDS_TO_KEEP
            return self._metrics

    def _read(self) -> list[Metric]:
        up = gauge("up", "1 if this part of the metrics could be read.", "part")
        metrics: list[Metric] = [up]
        parts = {"tables": _table_metrics, "steps": _step_metrics, "runs": _run_metrics, "logs": _log_metrics}
        for name, read in parts.items():
            try:
                metrics += list(read(self._project))
                up.add_metric([name], 1)
            except Exception as error:
                logger.error("The metrics of %s cannot be read: %s", name, redact(str(error)))
                up.add_metric([name], 0)
        self.is_complete = all(sample.value for sample in up.samples)
        return metrics
