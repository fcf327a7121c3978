"""When the default schedule comes by to seal yesterday."""

import pytest

from lakehouse.orchestration.build import build_definitions
from lakehouse_tests.project import ProjectFolder


@pytest.mark.parametrize(("zone", "times"), [(None, ["1 1 * * *", "1 22 * * *"]), ("UTC", "1 1 * * *")])
def test_steps_do_not_wait_a_day_for_a_cursor_without_a_zone(tmp_path, zone, times):
    project = ProjectFolder(tmp_path, timezone="Asia/Tokyo")
    tables = {"orders": {"cursor": "at"}}
    project.source("shop", type="sql", url="sqlite:///shop.db", cursor_timezone=zone, tables=tables)
    project.write("steps/total.sql", "select 1")
    project.write("steps/total.yaml", "depends_on: [shop.orders]\nsql: steps/total.sql\n")
    assert build_definitions(project.load()).resolve_schedule_def("shop_schedule").cron_schedule == times
