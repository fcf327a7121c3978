"""`follow: true` under the real daemon, on a Postgres log."""

from datetime import UTC, datetime

import psutil
import psycopg
import pytest

from lakehouse.lake.lake import open_lake
from lakehouse_tests.orchestration.daemon import dagster_daemon
from lakehouse_tests.project import ProjectFolder

SHOWN = """{ assetNodeOrError(assetKey: {path: ["warehouse", "shop", "t"]}) {
  ... on AssetNode { partitionStats { numMaterialized numFailed } } } }"""
TERMINATE = "mutation ($id: String!) { terminateRun(runId: $id) { __typename } }"


@pytest.mark.slow
def test_a_log_is_followed_through_a_kill_a_crash_and_a_termination(tmp_path, postgres_server, postgres_url):
    project = ProjectFolder(tmp_path, start_date=f"{datetime.now(UTC):%F}")
    tables = {"t": {"key": "id"}, "history": {"table": "t", "key": "id", "load": "scd2"}}
    project.source("shop", type="sql", url=postgres_url, capture="log", follow=True, tables=tables)

    def change(statement):
        with psycopg.connect(postgres_url) as source:
            source.execute(statement)
            return source.execute("SELECT id, n FROM t ORDER BY id").fetchall()

    def arrives(rows):
        dagster.wait_until(lambda: project.sql("SELECT id, n FROM shop.t ORDER BY id") == rows)

    def statuses():
        return [run["status"] for run in reversed(dagster.runs()) if run["jobName"] == "follow"]

    def running():
        return list(open_lake(project.load()).run_log.current().running.values())

    rows = change("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
    with postgres_server.fresh_database() as instance_url:
        with dagster_daemon(project.folder, instance_url) as dagster:
            arrives(rows)
            arrives(change("INSERT INTO t VALUES (2, 0); UPDATE t SET n = 1 WHERE id = 1"))
            healthy = {"partitionStats": {"numMaterialized": 1, "numFailed": 0}}
            dagster.wait_until(lambda: dagster.graphql(SHOWN)["assetNodeOrError"] == healthy)

            psutil.Process(int(dagster.wait_until(running)[0].process.split()[1])).kill()
            arrives(change("INSERT INTO t VALUES (3, 0); DELETE FROM t WHERE id = 2"))
            assert statuses() == ["FAILURE", "STARTED"]

        rows = change("UPDATE t SET n = 2 WHERE id = 1")
        with dagster_daemon(project.folder, instance_url) as dagster:
            arrives(rows)
            dagster.graphql(TERMINATE, id=dagster.runs()[0]["id"])
            dagster.wait_until(lambda: "CANCELED" in statuses())
            arrives(change("INSERT INTO t VALUES (4, 0)"))
            assert statuses() == ["FAILURE", "FAILURE", "CANCELED", "STARTED"]
            dagster.wait_until(lambda: dagster.graphql(SHOWN)["assetNodeOrError"] == healthy)
            assert len(running()) <= 1
            assert not open_lake(project.load()).run_log.current().failures
            logged = dagster.graphql(
                """query ($id: ID!) { logsForRun(runId: $id) {
                ... on EventConnection { events { ... on LogMessageEvent { message } } } } }""",
                id=dagster.runs()[0]["id"],
            )
            assert "shop.t: " in str(logged)

    versions = project.sql("SELECT id, n FROM shop.history ORDER BY id, _valid_from")
    assert versions == [(1, 0), (1, 1), (1, 2), (2, 0), (3, 0), (4, 0)]
    project.run()
    project.cli("verify")
    project.cli("detach", "shop")
