"""What keeps state from being local to one machine."""

import os
import time

import dagster as dg
import pytest

from lakehouse.errors import UsageError
from lakehouse.orchestration import heartbeat
from lakehouse.orchestration.build import build_definitions
from lakehouse.orchestration.dead_runs import fail_dead_runs, watch_run
from lakehouse_tests.deploy.installation import PRODUCTION
from lakehouse_tests.project import ProjectFolder

Status = dg.DagsterRunStatus


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"warehouse": PRODUCTION["warehouse"]}, "lake.url"),
        ({"lake": PRODUCTION["lake"]}, "warehouse.type"),
        (PRODUCTION | {"warehouse": {"type": "iceberg"}}, "warehouse.catalog"),
        (PRODUCTION | {"lake": {"url": "/srv/lake"}}, "lake.url"),
    ],
)
def test_a_deployment_refuses_data_on_its_own_disk(tmp_path, settings, remedy):
    os.environ["LAKEHOUSE_REQUIRE_SHARED_STORAGE"] = "1"

    with pytest.raises(UsageError, match=remedy):
        build_definitions(ProjectFolder(tmp_path, **settings).load())


@pytest.fixture
def instance(tmp_path, postgres_url):
    url = postgres_url.replace("postgresql://", "postgresql+psycopg2://")
    with dg.DagsterInstance.local_temp(str(tmp_path), {"storage": {"postgres": {"postgres_url": url}}}) as it:
        yield it


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "outcome"), [(Status.STARTED, Status.FAILURE), (Status.CANCELING, Status.CANCELED)]
)
def test_a_run_elsewhere_lives_as_long_as_its_heartbeat(instance, monkeypatch, status, outcome):
    run = instance.add_run(dg.DagsterRun("job", status=status))
    os.environ.update(HOSTNAME="worker", LAKEHOUSE_DEAD_AFTER_SECONDS="1.5")
    watch_run(instance, run.run_id)
    os.environ["HOSTNAME"] = "code"

    time.sleep(1.7)
    assert fail_dead_runs(instance) == 0

    monkeypatch.setattr(heartbeat, "_beat", lambda *_: None)
    time.sleep(1.7)
    assert fail_dead_runs(instance) == 1
    assert instance.get_run_by_id(run.run_id).status is outcome
