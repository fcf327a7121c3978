"""Each use of a part of Dagster that is not public still does what it is there for."""

import logging
import re
from pathlib import Path
from queue import Queue
from types import SimpleNamespace

import dagster as dg
import pytest
import sqlalchemy as sa
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._daemon.daemon import BackfillDaemon
from dagster_dbt import DbtCliResource

from lakehouse.orchestration import compat
from lakehouse.orchestration.backfills import Instance
from lakehouse.orchestration.checks import check_target

KEY, DAYS = dg.AssetKey("a"), dg.StaticPartitionsDefinition(["x", "y"])


@pytest.fixture(params=["sqlite", "postgres"])
def instance(request, tmp_path):
    overrides = {}
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_url").replace("postgresql://", "postgresql+psycopg2://")
        overrides = {"storage": {"postgres": {"postgres_url": url}}}
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides=overrides) as instance:
        assert bool(compat.postgres_url(instance)) == (request.param == "postgres")
        yield instance


def report(instance, partition, version):
    tags = {compat.DATA_VERSION: version}
    instance.report_runless_asset_event(dg.AssetMaterialization(KEY, partition=partition, tags=tags))


def test_the_storage(instance):
    def count(*_):
        connections.append(1)

    compat.write_values(instance, {"one": "1"})
    assert compat.read_values(instance, ["one", "two"]) == {"one": "1"}

    compat.keep_connections(instance)
    report(instance, "x", "old")
    connections = []
    sa.event.listen(sa.Pool, "connect", count)
    report(instance, "x", "new")
    report(instance, "y", "other")
    sa.event.remove(sa.Pool, "connect", count)
    assert connections == []
    assert compat.data_versions(instance, KEY) == {"x": "new", "y": "other"}

    target = check_target(instance, KEY, None)
    for passed in (True, False):
        run = instance.create_run_for_job(dg.GraphDefinition("empty").to_job())
        result = dg.AssetCheckEvaluation(KEY, "c", passed, target_materialization_data=target, partition="y")
        for event in (result, dg.AssetObservation(KEY), dg.AssetMaterialization(KEY)):
            compat.report_in_run(instance, run, event)
        assert len(instance.all_logs(run.run_id)) == 3
    stored = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(KEY, "c")).evaluation
    assert (stored.passed, stored.target_materialization_data) == (False, target)

    failed = instance.create_run_for_job(
        dg.GraphDefinition("empty").to_job(), status=dg.DagsterRunStatus.FAILURE
    )
    compat.report_planned(instance, failed, KEY, "x")
    statuses = instance.get_status_by_partition(KEY, ["x", "y"], DAYS)
    assert [each.name for each in statuses.values()] == ["FAILED", "MATERIALIZED"]


def test_the_storage_that_a_dagster_yaml_may_name_keeps_its_connections(tmp_path, postgres_url):
    named = {"module": "lakehouse.orchestration.postgres_storage", "class": "PostgresStorage"}
    config = {"postgres_url": postgres_url.replace("postgresql://", "postgresql+psycopg2://")}
    overrides = {"storage": {"custom": named | {"config": config}}}
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides) as instance:
        report(instance, "x", "one")
        assert compat.data_versions(instance, KEY) == {"x": "one"}
        assert instance.event_log_storage._engine.pool.checkedin() == 1


def test_materializations_are_stored_together(instance):
    run = instance.create_run_for_job(dg.GraphDefinition("empty").to_job())
    days = [("x", "old"), ("y", "other"), ("x", "new")]
    events = [
        dg.AssetMaterialization(KEY, partition=day, tags={compat.DATA_VERSION: tag}) for day, tag in days
    ]
    compat.report_planned(instance, run, KEY, "y")
    compat.report_together(instance, run, events)

    assert compat.data_versions(instance, KEY) == {"x": "new", "y": "other"}
    assert list(compat.planned_days(instance, KEY)) == ["y"]
    records = instance.fetch_materializations(KEY, limit=9, ascending=True).records
    assert [(each.run_id, each.asset_materialization) for each in records] == [
        (run.run_id, each) for each in events
    ]
    assert instance.get_asset_records([KEY])[0].asset_entry.last_materialization_record == records[-1]


def test_a_runs_page_hears_of_events_that_a_kept_connection_writes(tmp_path):
    home = str(tmp_path)
    with dg.DagsterInstance.local_temp(home) as instance, dg.DagsterInstance.local_temp(home) as webserver:
        compat.keep_connections(instance)
        run, heard = instance.create_run_for_job(dg.GraphDefinition("empty").to_job()), Queue()
        instance.report_engine_event("first", run)
        webserver.watch_event_logs(run.run_id, None, lambda entry, _: heard.put(entry.message))
        instance.report_engine_event("second", run)
        assert [heard.get(timeout=90), heard.get(timeout=90)] == ["first", "second"]
    assert not list(tmp_path.rglob("*-wal"))


def test_only_the_tagged_step_plans_fewer_days(tmp_path):
    options = {"partitions_def": DAYS, "backfill_policy": dg.BackfillPolicy.single_run()}
    assets = [
        dg.asset(name=name, op_tags=tags, **options)(lambda: None)
        for name, tags in (("a", {"ours": "yes"}), ("b", {}))
    ]
    start, end = (f"dagster/asset_partition_range_{each}" for each in ("start", "end"))
    with dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        compat.narrow_planned_days(instance, "ours", lambda tags: {start: tags[end]})
        job = dg.Definitions(assets).resolve_implicit_global_asset_job_def()
        run = instance.create_run_for_job(job, tags={start: "x", end: "y"})
        planned = [sorted(compat.planned_days(instance, each.key)) for each in assets]
        assert (planned, instance.get_run_by_id(run.run_id).tags[start]) == ([["y"], ["x", "y"]], "x")


def test_the_backfill_daemon_waits_only_until_it_has_something_to_do(tmp_path, monkeypatch):
    def wait(_):
        waits.append(len(looks))
        if len(waits) == 3:
            selection = {"asset_selection": [KEY], "serialized_asset_backfill_data": "{}"}
            instance.add_backfill(
                PartitionBackfill("b", BulkActionStatus.REQUESTED, False, {}, 1.0, **selection)
            )
        if len(waits) == 5:
            instance.create_run_for_job(dg.GraphDefinition("empty").to_job())
        return False

    waits, looks = [], []
    monkeypatch.setattr(BackfillDaemon, "core_loop", BackfillDaemon.core_loop)
    monkeypatch.setattr(
        "dagster._daemon.backfill.execute_backfill_iteration", lambda *_, **__: [looks.append(1)]
    )
    named = {"instance_class": {"module": Instance.__module__, "class": "Instance"}}
    with dg.DagsterInstance.local_temp(str(tmp_path), named) as instance, BackfillDaemon({}) as daemon:
        loop = daemon.core_loop(SimpleNamespace(instance=instance), SimpleNamespace(wait=wait))
        while len(looks) < 3:
            next(loop)
    assert waits == [1, 1, 1, 2, 2]


def test_captured_output(tmp_path):
    @dg.asset
    def a():
        raise dg.Failure("no")

    def printed():
        return list(tmp_path.glob("storage/*/compute_logs/*"))

    with dg.DagsterInstance.local_temp(str(tmp_path), {"compute_logs": compat.UNCAPTURED_OUTPUT}) as instance:
        dg.materialize([a], instance=instance, raise_on_error=False)
    assert not printed()
    with dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        result = dg.materialize([a], instance=instance, raise_on_error=False)
        assert printed()
        compat.delete_output(instance, result.run_id)
    assert not printed()
    assert (
        result.get_step_failure_events()[0].step_failure_data.error.message == f"{compat.FAILURE_PREFIX}no\n"
    )


def test_events_and_ticks_can_be_edited(monkeypatch):
    @dg.asset(deps=["b"])
    def a(context):
        context.log.info("said")

    @dg.sensor()
    def sensor():
        return dg.SkipReason("skipped")

    @dg.schedule("0 0 * * *", job_name="j")
    def schedule():
        return dg.SkipReason("skipped")

    def edit(record: logging.LogRecord, op):
        seen.append((op, "said" in record.msg, hasattr(record, compat.LOG_RECORD_EVENT_ATTR)))

    for owner, name in (
        (compat.DagsterLogHandler, "emit"),
        *((kind, "evaluate_tick") for kind in compat._ticks),
    ):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    seen = []
    compat.edit_log_records(edit)
    compat.wrap_ticks(lambda evaluate: evaluate().skip_message.upper())
    renamed = compat.with_keys(a, {KEY: dg.AssetKey("c"), dg.AssetKey("b"): dg.AssetKey("d")}, "p")
    dg.materialize([renamed])

    assert renamed.asset_deps == {dg.AssetKey("c"): {dg.AssetKey("d")}}
    assert {("p_a", True, False), ("p_a", False, True)} <= set(seen)
    ticks = (
        sensor.evaluate_tick(dg.build_sensor_context()),
        schedule.evaluate_tick(dg.build_schedule_context()),
    )
    assert ticks == ("SKIPPED", "SKIPPED")


def test_the_dbt_resource_overrides_what_its_base_class_calls():
    source = Path(__import__(DbtCliResource.__module__, fromlist=[""]).__file__).read_text()
    overridden = [
        name
        for name in ("_cli_version", "_initialize_dbt_core_adapter")
        if name in vars(compat.dbt_resource())
    ]
    assert [name for name in overridden if f"self.{name}" in source] == [
        "_cli_version",
        "_initialize_dbt_core_adapter",
    ]


def test_no_other_file_reaches_into_dagsters_storage():
    others = [path for path in Path(compat.__file__).parent.rglob("*.py") if path.name != "compat.py"]
    private = re.compile(r"dagster\._|\.(event_log|run|daemon_cursor|schedule)_storage\b|compute_log_manager")
    assert [path.name for path in others if private.search(path.read_text())] == []
