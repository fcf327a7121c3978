from collections import Counter
from datetime import UTC, datetime

import dagster as dg

from lakehouse.orchestration.build import build_definitions
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1


def test_an_increment_reports_only_the_tables_that_changed(billing, monkeypatch):
    set_time(monkeypatch, f"{D1} 09:15")
    billing.options(source={"every": "15m"}, others={"staff": {"path": "staff.csv"}})
    billing.day("staff", 5)
    billing.day(D1, 1)
    definitions = build_definitions(billing.load())

    def tick(instance):
        moment = datetime.fromisoformat(f"{D1} 09:15").replace(tzinfo=UTC)
        request = definitions.resolve_schedule_def("billing_increments")(
            dg.build_schedule_context(instance, moment)
        )
        job = definitions.resolve_job_def("load_billing_job").get_subset(
            asset_selection=set(request.asset_selection), asset_check_selection=set(request.asset_check_keys)
        )
        result = job.execute_in_process(
            request.run_config, instance, partition_key=request.partition_key, raise_on_error=False
        )
        tables = Counter(each.asset_key.path[-1] for each in result.get_asset_materialization_events())
        checked = {each.asset_key.path[-1] for each in result.get_asset_check_evaluations()}
        return result.success, tables, checked

    with dg.instance_for_test() as instance:
        everything = (True, {"invoices": 3, "staff": 3}, {"invoices", "staff"})
        assert tick(instance) == everything
        assert tick(instance) == (True, {}, set())
        billing.day(D1, 2)
        assert tick(instance) == (True, {"invoices": 3}, {"invoices"})

        billing.day(D1, "7,x,y")
        assert not tick(instance)[0]
        billing.day(D1, 2)
        assert tick(instance) == everything
        assert tick(instance) == (True, {}, set())
