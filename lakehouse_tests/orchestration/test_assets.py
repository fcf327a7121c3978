import os
import subprocess
import sys

import dagster as dg
import pytest
from click.testing import CliRunner

from lakehouse.cli.main import main
from lakehouse.errors import SetupError, TransientError
from lakehouse.lake.lake import open_lake
from lakehouse.orchestration import source_assets
from lakehouse.orchestration.build import build_definitions
from lakehouse.pipeline.source_run import SourceRun
from lakehouse_tests.clock import set_time
from lakehouse_tests.orchestration.instance import (
    CLEAN,
    LOADED,
    RAW,
    check_results,
    day_status,
    materializations,
    materialize,
    mirror_tick,
)
from lakehouse_tests.project import D1, D2, D3


def from_the_command(project, *days):
    CliRunner().invoke(main, ["--project", str(project.folder), "run", "--from", days[0], "--to", days[-1]])
    mirror_tick(project)


each_caller = pytest.mark.parametrize("load", [materialize, from_the_command])
POSITIVE = {
    "type": "expect_column_values_to_be_between",
    "column": "amount",
    "min_value": 0,
    "name": "positive",
}


def test_definitions_need_no_credentials_and_no_drivers(billing):
    billing.settings(
        lake={"url": "s3://${BUCKET}"}, warehouse={"type": "postgres", "url": "${WAREHOUSE_URL}"}
    )
    billing.source(
        "shop", type="mongodb", url="${SHOP_URL}", database="d", tables={"заказы": {"checks": [POSITIVE]}}
    )
    heavy = "{'pandas', 'pymongo', 'psycopg', 'duckdb', 'boto3', 'great_expectations', 'dbt'}"
    code = f"""import sys, dagster
from lakehouse.definitions import defs
dagster.Definitions.validate_loadable(defs)
print(len(defs.resolve_all_asset_keys()), {heavy} & set(sys.modules))"""
    done = subprocess.run([sys.executable, "-c", code], cwd=billing.folder, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("6 set()\n", "")


@each_caller
@pytest.mark.parametrize("days", [[D2], [D1, D3]])
def test_each_day_has_its_own_counts_schema_and_version(billing, load, days):
    billing.day(D1, 1)
    billing.day(D2, 1, 2)
    load(billing, *days)
    first = {key: materializations(billing, key)[D2] for key in (RAW, CLEAN, LOADED)}
    for event in first.values():
        assert event.metadata["dagster/partition_row_count"].value == 2
        assert "amount" in [column.name for column in event.metadata["dagster/column_schema"].schema.columns]
    assert first[CLEAN].metadata["profile"].records[1].data == {
        "column": "amount",
        "nulls": 0,
        "distinct": "2",
    }

    def versions():
        return [materializations(billing, key)[D2].tags["dagster/data_version"] for key in first]

    before = versions()
    load(billing, *days)
    assert versions() == before
    billing.day(D2, 1, 3)
    load(billing, *days)
    assert not set(versions()) & set(before)


@each_caller
def test_a_blocked_day_fails_alone_and_no_downstream_run_can_load_it(billing, load):
    billing.options(checks=[POSITIVE])
    for day, amount in ((D1, 1), (D2, -2), (D3, 3)):
        billing.day(day, amount)
    load(billing, D1, D3)
    assert "Blocked: the check positive failed" in billing.rows("status")[1]["error"]
    results = check_results(billing, CLEAN, "positive")
    assert {day: result.passed for day, result in results.items()} == {D1: True, D2: False, D3: True}
    assert (results[D2].severity.value, results[D2].description) == ("ERROR", "1 of 1 rows are unexpected")
    assert materializations(billing, LOADED).keys() == {D1, D3}

    assets = build_definitions(billing.load()).assets
    assert not dg.materialize(assets, selection=[LOADED], partition_key=D2, raise_on_error=False).success
    assert billing.sql("SELECT amount FROM billing.invoices ORDER BY 1") == [(1,), (3,)]


def test_layers_can_be_materialized_one_at_a_time(billing):
    billing.day(D1, 7)
    assets = build_definitions(billing.load()).assets
    assert not dg.materialize(assets, selection=[CLEAN], partition_key=D1, raise_on_error=False).success
    for key in (RAW, CLEAN, LOADED):
        events = dg.materialize(assets, selection=[key], partition_key=D1).get_asset_materialization_events()
        assert [event.asset_key for event in events] == [key]
    assert billing.sql("SELECT amount FROM billing.invoices") == [(7,)]


def test_checks_on_the_whole_day_wait_until_it_is_sealed(billing, monkeypatch):
    billing.options(checks=[{"type": "expect_table_row_count_to_be_between", "min_value": 2}])
    billing.day(D1, 1)
    set_time(monkeypatch, f"{D1} 12:00")
    billing.run("--date", D1)
    set_time(monkeypatch, f"{D2} 12:00")
    assert "Blocked" in billing.run("--date", D1, status=1)


@each_caller
def test_built_in_checks(billing, load, monkeypatch):
    set_time(monkeypatch, "2024-01-09 12:00")
    billing.options(columns={"id": "decimal(2,0)"})
    for day in range(1, 6):
        billing.day(f"2024-01-0{day}", *[1] * 50)
    billing.day("2024-01-06", "n/a")
    billing.day("2024-01-07", *[1] * 101)
    load(billing, D1, "2024-01-07")

    def failing(name):
        return [day for day, result in check_results(billing, CLEAN, name).items() if not result.passed]

    assert failing("volume") == failing("schema_drift") == ["2024-01-06"]
    assert failing("rejected_rows") == ["2024-01-07"]
    assert check_results(billing, LOADED, "freshness")[None].description == "2024-01-08 is due and not loaded"
    assert "the check volume failed: 0 rows" in billing.run("--date", "2024-01-08")
    mirror_tick(billing)
    assert check_results(billing, LOADED, "freshness")[None].passed


def test_a_reference_check_counts_orphans(billing):
    billing.options(references={"amount": "prices.Value"}, others={"prices": {"path": "prices-{ds}.csv"}})
    billing.day(D1, 1, 2, 9, 9)
    billing.write(f"in/prices-{D1}.csv", "Value,name\n1,a\n2,b\n")
    assert "2 rows have no match in prices.Value, such as 9" in billing.run("--date", D1)


def test_a_reference_waits_for_a_table_whose_rows_come_on_a_later_day(billing):
    billing.options(references={"amount": "prices.value"}, others={"prices": {"path": "prices-{ds}.csv"}})
    billing.day(D1, 1)
    billing.day(D2, 1)
    billing.write(f"in/prices-{D2}.csv", "value,name\n1,a\n")
    assert materialize(billing, D1, D2).success
    results = check_results(billing, LOADED, "references_amount")
    assert {day: (each.passed, each.description) for day, each in results.items()} == {
        D1: (True, "Nothing to judge yet: billing.prices has no rows yet"),
        D2: (True, "0 rows have no match in prices.value"),
    }


@pytest.mark.parametrize("caller", ["command", "dagster"])
@pytest.mark.parametrize(
    ("error", "attempts", "status"), [(TransientError, 2, 0), (SetupError, 1, 1), (KeyError, 1, 1)]
)
def test_only_transient_faults_are_retried_and_none_leaks_a_secret(
    billing, monkeypatch, caller, error, attempts, status
):
    monkeypatch.setattr(source_assets, "RETRY_POLICY", dg.RetryPolicy(max_retries=3))
    monkeypatch.setenv("FOLDER", "CANARY123")
    billing.settings(lake={"url": "${FOLDER}"})
    real, calls = SourceRun.run, []

    def fail_once(run, days):
        calls.append(days)
        if len(calls) == 1:
            raise error("cannot reach CANARY" + "123")
        return real(run, days)

    monkeypatch.setattr(SourceRun, "run", fail_once)
    if caller == "command":
        output = billing.run("--date", D1, status=status)
    else:
        result = materialize(billing, D1)
        output = repr(result.all_events)
        assert result.success == (status == 0)
    assert len(calls) == attempts
    assert "cannot reach ${FOLDER}" in output or (caller, error) == ("dagster", KeyError)
    files = [*billing.folder.glob(".lakehouse/**/*.db*"), *billing.folder.glob("*/runs/**/*.json")]
    assert b"CANARY123" not in b"".join(path.read_bytes() for path in files) + output.encode()
    assert open_lake(billing.load()).run_log.current().counts == {"failure" if status else "success": 1}


@each_caller
def test_duplicate_keys_stay_failed_while_their_day_stays_loaded(billing, load):
    billing.options(key="amount")
    billing.day(D1, 7, 7)
    billing.day(D2, 8, 9)
    for _ in range(2):
        load(billing, D1, D2)
        results = check_results(billing, LOADED, "duplicate_keys")
        assert {day: each.passed for day, each in results.items()} == {D1: False, D2: True}


def test_executing_the_checks_alone_judges_every_day_and_loads_nothing(billing):
    billing.options(columns={"amount": "bigint"})
    billing.day(D1, 1)
    billing.day(D2, 1, "x")
    billing.run("--from", D1, "--to", D2)
    billing.day(D3, 3)
    assert materialize(billing, checks={dg.AssetCheckKey(CLEAN, "rejected_rows")}).success
    results = check_results(billing, CLEAN, "rejected_rows")
    assert {day: each.passed for day, each in results.items()} == {D1: True, D2: False}
    assert billing.sql("SELECT count(*) FROM billing.invoices") == [(2,)]


def test_the_warehouse_asset_alone_agrees_with_status(billing):
    billing.options(columns={"amount": "bigint"})
    billing.day(D1, 1)
    assert materialize(billing, D1).success
    assert materialize(billing, D1, selection=[LOADED]).success
    billing.day(D1, "x")
    assert materialize(billing, D1, selection=[RAW]).success
    for status, cause in (("out of date", "The day is out of date"), ("failed", "rejected")):
        [failure] = materialize(billing, D1, selection=[LOADED]).get_step_failure_events()
        assert (billing.rows("status")[0]["status"], cause in failure.step_failure_data.error.message) == (
            status,
            True,
        )
        mirror_tick(billing)
        assert day_status(billing, LOADED, D1)[0] == "FAILED"
        materialize(billing, D1, selection=[CLEAN])


def test_a_day_that_a_stopped_run_left_red_turns_green_when_it_is_in_order(billing, monkeypatch):
    billing.day(D1, 1)
    assert materialize(billing, D1).success
    with monkeypatch.context() as broken:
        broken.setattr(SourceRun, "run", lambda *_: 1 / 0)
        assert not materialize(billing, D1).success
    assert day_status(billing, LOADED, D1)[0] == "FAILED"
    from_the_command(billing, D1)
    assert {day_status(billing, key, D1) for key in (RAW, CLEAN, LOADED)} == {("MATERIALIZED", "SUCCESS")}


def test_the_graph_names_each_layer_and_a_healthy_day_passes_every_check(billing, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    billing.day(D1, 1)
    from_the_command(billing, D1)
    graph = build_definitions(billing.load()).resolve_asset_graph()
    assert all(key.path[0] in graph.get(key).kinds for key in (RAW, CLEAN, LOADED))
    passed = {
        check.name: [each.passed for each in check_results(billing, check.asset_key, check.name).values()]
        for check in graph.asset_check_keys
    }
    assert passed == {name: [True] for name in ("rejected_rows", "schema_drift", "volume", "freshness")}
    described = graph.get_check_spec(dg.AssetCheckKey(CLEAN, "rejected_rows")).description
    assert described == "Fails if any row of the day is rejected."


def test_maintenance_jobs_leave_the_data_alone(billing):
    billing.day(D1, 5)
    billing.run("--date", D1)
    abandoned = billing.write("lake/_uploads/abandoned", "x")
    running = billing.write("lake/_uploads/running", "x")
    os.utime(abandoned, (0, 0))
    definitions = build_definitions(billing.load())
    assert all(
        definitions.resolve_job_def(name).execute_in_process().success for name in ("vacuum", "cleanup")
    )
    assert (abandoned.exists(), running.exists()) == (False, True)
    assert (
        billing.sql("SELECT amount FROM billing.invoices")
        == billing.glob("clean/billing/invoices", "SELECT amount FROM files")
        == [(5,)]
    )


@each_caller
def test_without_atomic_a_table_loads_while_another_fails(billing, load):
    billing.options({"atomic": False}, {"copies": {"path": "{ds}.csv"}}, checks=[POSITIVE])
    billing.day(D1, -5)
    billing.day(D2, 7)
    load(billing, D1, D2)
    assert billing.sql("select amount from billing.copies order by 1") == [(-5,), (7,)]
    assert billing.sql("select amount from billing.invoices") == [(7,)]
    copies = dg.AssetKey([*LOADED.path[:-1], "copies"])
    assert (len(materializations(billing, copies)), len(materializations(billing, LOADED))) == (2, 1)
