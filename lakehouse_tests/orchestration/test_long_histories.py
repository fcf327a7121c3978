"""Many days at once leave few events in Dagster, and lose nothing that is amiss."""

from datetime import date, timedelta

import dagster as dg
import pytest

from lakehouse.orchestration import backfills, mirror
from lakehouse.orchestration.build import build_definitions
from lakehouse.orchestration.in_process import execute, open_instance
from lakehouse.orchestration.requests import RunRange
from lakehouse_tests.orchestration.instance import (
    CLEAN,
    LOADED,
    RAW,
    check_results,
    day_status,
    materializations,
    mirror_tick,
)

DAYS = [str(date(2024, 1, 1) + timedelta(offset)) for offset in range(6)]
PLAIN, REJECTING, BLOCKED, EARLY, *DETAILED = DAYS
POSITIVE = {
    "name": "positive",
    "type": "expect_column_values_to_be_between",
    "column": "amount",
    "min_value": 0,
}


def in_dagster(billing, status):
    project = billing.load()
    scope = RunRange(project.tables, list(map(date.fromisoformat, DAYS))).scope
    with open_instance(project) as instance:
        job = build_definitions(project).resolve_job_def("load_billing_job")
        assert execute(job, instance, **scope).success == (status == 0)
    assert mirror_tick(billing) == "Reported 0 events."


def mirrored(billing, status):
    billing.run("--from", DAYS[0], "--to", DAYS[-1], status=status)
    mirror_tick(billing)


@pytest.mark.parametrize("load", [in_dagster, mirrored])
def test_early_days_show_their_counts_their_declared_checks_and_their_faults(billing, monkeypatch, load):
    for module in (backfills, mirror):
        monkeypatch.setattr(module, "DETAILED_DAYS", len(DETAILED))
    billing.options(columns={"amount": "bigint"}, checks=[POSITIVE], max_rejected="50%")
    for day in DAYS:
        billing.day(day, 1, 2, {REJECTING: "x", BLOCKED: -1}.get(day, 3))
    load(billing, status=1)

    loaded, cleaned = materializations(billing, LOADED), materializations(billing, CLEAN)
    counts = {day: each.metadata["dagster/partition_row_count"].value for day, each in loaded.items()}
    assert counts == {day: 2 if day == REJECTING else 3 for day in DAYS if day != BLOCKED}
    assert list(materializations(billing, RAW)) == DAYS
    assert [day for day in cleaned if "dagster/column_schema" in cleaned[day].metadata] == [
        REJECTING,
        *DETAILED,
    ]
    assert day_status(billing, LOADED, BLOCKED) == ("FAILED", "FAILURE")
    declared = check_results(billing, CLEAN, "positive")
    assert {day: each.passed for day, each in declared.items()} == {day: day != BLOCKED for day in DAYS}
    rejected = check_results(billing, CLEAN, "rejected_rows")
    assert (rejected[REJECTING].passed, rejected.keys() - {BLOCKED}) == (False, {REJECTING, *DETAILED})
    with open_instance(billing.load()) as instance:
        [plain] = instance.fetch_materializations(dg.AssetRecordsFilter(CLEAN, [PLAIN]), 9).records
        assert declared[PLAIN].target_materialization_data.storage_id == plain.storage_id
        assert instance.get_latest_materialization_event(LOADED).asset_materialization.partition == DAYS[-1]
        assert instance.get_latest_planned_materialization_info(LOADED, EARLY) is None

    billing.day(BLOCKED, 1)
    load(billing, status=0)
    assert day_status(billing, LOADED, BLOCKED) == ("MATERIALIZED", "SUCCESS")
    assert mirror_tick(billing) == "Reported 0 events."
