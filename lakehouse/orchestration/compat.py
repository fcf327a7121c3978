"""Every use of a part of Dagster that is not public. Each has a test that fails when Dagster changes it."""

import inspect
import logging
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, wraps
from importlib import metadata
from threading import Event
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as CheckTarget,
)
from dagster._core.events import (
    AssetMaterializationPlannedData,
    AssetObservationData,
    StepMaterializationData,
)
from dagster._core.execution.backfill import (
    BULK_ACTION_TERMINAL_STATUSES,
    BulkActionsFilter,
    BulkActionStatus,
)
from dagster._core.instance.ref import InstanceRef
from dagster._core.log_manager import LOG_RECORD_EVENT_ATTR, DagsterLogHandler
from dagster._core.storage.dagster_run import NOT_FINISHED_STATUSES
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as EVENTS
from dagster._record import copy

__all__ = ["LOG_RECORD_EVENT_ATTR", "CheckTarget"]

DATA_VERSION = "dagster/data_version"
UNCAPTURED_OUTPUT = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
FAILURE_PREFIX = f"{dg.Failure.__module__}.Failure: "

_BUSY_SECONDS = 60
_KEPT_SHARDS = 4
_STATEMENT_MILLISECONDS = 600_000
_RECYCLE_SECONDS = 60  # Shorter than the idle time after which firewalls and poolers drop a connection.
_emit = DagsterLogHandler.emit
_ticks = {kind: kind.evaluate_tick for kind in (dg.SensorDefinition, dg.ScheduleDefinition)}


def read_values(instance: dg.DagsterInstance, names: Collection[str]) -> Mapping[str, str]:
    """From the instance's own key-value table, which is emptied with it."""
    return instance.daemon_cursor_storage.get_cursor_values(set(names)) if names else {}


def write_values(instance: dg.DagsterInstance, values: Mapping[str, str]) -> None:
    if values:
        instance.daemon_cursor_storage.set_cursor_values(values)


def postgres_url(instance: dg.DagsterInstance) -> str | None:
    """None for an instance that only one machine can use."""
    return getattr(instance.run_storage, "postgres_url", None)


def data_versions(
    instance: dg.DagsterInstance, key: dg.AssetKey, days: Sequence[str] | None = None
) -> dict[str, str]:
    """Of each partition's newest materialization, in one query."""
    tags = instance.event_log_storage.get_latest_tags_by_partition(
        key, dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION], days
    )
    return {partition: each[DATA_VERSION] for partition, each in tags.items()}


def planned_days(instance: dg.DagsterInstance, key: dg.AssetKey) -> Collection[str]:
    """The partitions that any run has set out to materialize."""
    return instance.get_latest_storage_id_by_partition(key, dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)


def report_in_run(instance: dg.DagsterInstance, run: dg.DagsterRun, event: Any) -> None:
    """As `report_runless_asset_event`, which takes only one result ever for a check's partition."""
    instance.report_dagster_event(_in_run(run, event), run.run_id)


def report_together(
    instance: dg.DagsterInstance, run: dg.DagsterRun, events: Sequence[dg.AssetMaterialization]
) -> None:
    """In one transaction. SQLite leaves them out of the run's own log, which would be a second copy."""
    storage: Any = instance.event_log_storage
    if type(storage).__name__ not in ("SqliteEventLogStorage", "PostgresEventLogStorage"):
        for event in events:
            report_in_run(instance, run, event)
        return
    entries = [
        dg.EventLogEntry(None, logging.INFO, "", run.run_id, time.time(), None, run.job_name, event)
        for event in (_in_run(run, each) for each in events)
    ]
    insert = EVENTS.insert().returning(EVENTS.c.id, sort_by_parameter_order=True)
    with storage.index_transaction() as index:
        numbers = index.scalars(insert, list(map(storage._event_to_row, entries))).all()
        storage._store_asset_event_tags(index, entries, numbers)
        newest = {event.asset_key: place for place, event in enumerate(events)}
        for _, place in sorted(newest.items()):  # In one order, so that two runs cannot deadlock.
            storage._store_asset_event(index, entries[place], numbers[place])


def _in_run(run: dg.DagsterRun, event: Any) -> dg.DagsterEvent:
    kind, data = dg.DagsterEventType.ASSET_CHECK_EVALUATION, event
    if isinstance(event, dg.AssetMaterialization):
        kind, data = dg.DagsterEventType.ASSET_MATERIALIZATION, StepMaterializationData(event)
    elif isinstance(event, dg.AssetObservation):
        kind, data = dg.DagsterEventType.ASSET_OBSERVATION, AssetObservationData(event)
    return dg.DagsterEvent(kind.value, run.job_name, event_specific_data=data)


def report_planned(
    instance: dg.DagsterInstance, run: dg.DagsterRun, key: dg.AssetKey, day: str | None
) -> None:
    kind, data = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED, AssetMaterializationPlannedData(key, day)
    instance.report_dagster_event(
        dg.DagsterEvent(kind.value, run.job_name, event_specific_data=data), run.run_id
    )


class CustomInstance(dg.DagsterInstance):
    """With what Dagster asks of an `instance_class`."""

    config_schema: Any = staticmethod(dict)
    config_defaults = staticmethod(InstanceRef.config_defaults)


def narrow_planned_days(
    instance: dg.DagsterInstance, step_tag: str, narrow: Callable[[Mapping[str, str]], dict[str, str]]
) -> None:
    """A new run gets an event for each day of each asset and check. For steps with the tag, `narrow` changes
    the run's tags from which those days are taken."""
    runs: Any = instance.run_domain
    log = runs._log_asset_planned_events

    def log_fewer(run: dg.DagsterRun, plan: Any, graph: Any) -> None:
        tagged = [step for step in plan.steps if step_tag in (step.tags or {})]
        if tagged and (changes := narrow(run.tags)):
            narrowed = copy(run, tags={**run.tags, **changes}, partitions_subset=None)
            log(narrowed, plan._replace(steps=tagged), graph)
            plan = plan._replace(steps=[step for step in plan.steps if step not in tagged])
        log(run, plan, graph)

    runs._log_asset_planned_events = log_fewer


def replace_backfill_pause(pause: Callable[[dg.DagsterInstance, Event], Any]) -> None:
    """In the daemon's process, backfills are looked at whenever the `wait` of what `pause` makes returns."""
    from dagster._daemon.daemon import BackfillDaemon

    loop = inspect.unwrap(BackfillDaemon.core_loop)

    @wraps(loop)
    def core_loop(self: Any, workspace: Any, shutdown: Event) -> Any:
        return loop(self, workspace, pause(workspace.instance, shutdown))

    BackfillDaemon.core_loop = core_loop  # type: ignore[method-assign, assignment]


def backfill_progress(instance: dg.DagsterInstance) -> tuple[dict[str, Any], set[str]]:
    """The status of each unfinished backfill and, if there is one, the ids of the unfinished runs."""
    unfinished = [each for each in BulkActionStatus if each not in BULK_ACTION_TERMINAL_STATUSES]
    backfills = instance.get_backfills(BulkActionsFilter(statuses=unfinished))
    runs = instance.get_run_ids(dg.RunsFilter(statuses=NOT_FINISHED_STATUSES)) if backfills else ()
    return {each.backfill_id: each.status for each in backfills}, set(runs)


def delete_output(instance: dg.DagsterInstance, run_id: str) -> None:
    """A run's captured stdout and stderr, which `delete_run` leaves."""
    instance.compute_log_manager.delete_logs(prefix=[run_id, "compute_logs"])


def with_keys(
    assets: dg.AssetsDefinition, new: Mapping[dg.AssetKey, dg.AssetKey], prefix: str
) -> dg.AssetsDefinition:
    """Renames its own assets and those that it depends on, and puts the prefix on its op."""
    assets = assets.with_attributes(asset_key_replacements=new)
    if not (assets.is_executable and isinstance(op := assets.node_def, dg.OpDefinition)):
        return assets
    renamed = {"node_def": op.with_replaced_properties(name=f"{prefix}_{op.name}")}
    return dg.AssetsDefinition.dagster_internal_init(**assets.get_attributes_dict() | renamed)


def edit_log_records(edit: Callable[[logging.LogRecord, str | None], None]) -> None:
    """From now on, `edit` gets every event of this process with its step, before it is stored or printed."""

    def emit(self: DagsterLogHandler, record: logging.LogRecord) -> None:
        edit(record, self.metadata["step_key"])
        _emit(self, record)

    DagsterLogHandler.emit = emit  # type: ignore[method-assign]


def wrap_ticks(around: Callable[[Callable[[], Any]], Any]) -> None:
    """From now on, `around` makes every tick of a sensor or schedule in this process."""

    def wrapped(evaluate: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(evaluate)(lambda *arguments, **named: around(lambda: evaluate(*arguments, **named)))

    for kind, evaluate in _ticks.items():
        kind.evaluate_tick = wrapped(evaluate)  # type: ignore[method-assign]


@cache
def dbt_resource() -> Any:
    """The class is made here, since dagster-dbt takes seconds to import."""
    from dagster_dbt import DbtCliResource
    from packaging.version import Version

    class Dbt(DbtCliResource):
        @cached_property
        def _cli_version(self) -> Version:
            """The base class runs `dbt --version`, which takes seconds and asks the internet for updates."""
            return Version(metadata.version("dbt-core"))

        def _initialize_dbt_core_adapter(self, args: Sequence[str]) -> Any:
            """It serves only column metadata, and would open a DuckDB file that dbt itself needs."""
            return None

    return Dbt


def keep_connections(holder: Any) -> None:
    """Dagster connects to its database anew for each statement, which costs more than a small day's load.

    `holder` is an instance, or its storage.
    """
    storage = holder.event_log_storage
    if vars(storage).get("keeps_connections"):
        return
    storage.keeps_connections = True
    if type(storage).__name__ == "PostgresEventLogStorage":
        for each in (storage, holder.run_storage):
            if type(each).__name__.startswith("Postgres"):
                each.optimize_for_webserver(_STATEMENT_MILLISECONDS, _RECYCLE_SECONDS, max_overflow=-1)
                each._engine.pool._pre_ping = True  # A connection may have outlived a restart of the server.
        storage.has_table = cache(storage.has_table)
    elif type(storage).__name__ == "SqliteEventLogStorage":
        _keep_sqlite_connections(storage)
        storage.has_table = cache(storage.has_table)


def _keep_sqlite_connections(storage: Any) -> None:
    connect_anew, store, dispose = storage._connect, storage.store_event, storage.dispose
    engines: dict[str, sa.Engine] = {}

    def close() -> None:
        """The last connection to a shard removes its write-ahead log, which is megabytes long."""
        for shard in list(engines):
            if kept := engines.pop(shard, None):
                kept.dispose()

    def new_engine(shard: str) -> sa.Engine:
        if len(engines) >= _KEPT_SHARDS:
            close()
        with connect_anew(shard):  # It creates the shard's tables.
            kept = sa.create_engine(
                storage.conn_string_for_shard(shard), connect_args={"timeout": _BUSY_SECONDS}
            )
        # A power cut may then lose the last events but cannot damage the log. The lake is the record.
        sa.event.listen(
            kept, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = NORMAL")
        )
        engines[shard] = kept
        return kept

    @contextmanager
    def connect(shard: str) -> Iterator[sa.Connection]:
        with (engines.get(shard) or new_engine(shard)).begin() as connection:
            yield connection

    def store_visibly(event: dg.EventLogEntry) -> None:
        """A run's page waits for a change to the shard's file, and the event is only in its log so far."""
        store(event)
        os.utime(storage.path_for_shard(event.run_id))

    def dispose_all() -> None:
        close()
        dispose()

    storage._connect, storage.store_event, storage.dispose = connect, store_visibly, dispose_all
