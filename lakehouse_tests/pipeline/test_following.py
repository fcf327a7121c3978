"""`lakehouse run --follow`, as a process and on a thread, and the same in Dagster."""

import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from threading import Event, Thread

import dagster as dg
import duckdb
import psycopg
import pytest
from filelock import FileLock

from lakehouse.lake.lake import open_lake
from lakehouse.orchestration.build import build_definitions
from lakehouse.pipeline.following import follow
from lakehouse.pipeline.journal import Journal
from lakehouse.pipeline.ticks import Ticker
from lakehouse.sources.sql.reader import SqlReader
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, ProjectFolder
from lakehouse_tests.servers import kafka


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def ids(project, table):
    """Not through the command, which would take over the follower's output."""
    path = project.folder / "warehouse.duckdb"
    with FileLock(f"{path}.lock"), duckdb.connect(path) as warehouse:
        try:
            return [each for (each,) in warehouse.execute(f"SELECT id FROM {table} ORDER BY id").fetchall()]
        except duckdb.CatalogException:
            return []


@contextmanager
def following(folder):
    project, stop, said = folder.load(), Event(), []
    arguments = (list(project.select([]).values()), "python", Journal(said.append), stop)
    thread = Thread(target=lambda: said.append(f"well: {follow(*arguments)}"))
    thread.start()
    try:
        yield said
    finally:
        stop.set()
        thread.join()


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("lakehouse.pipeline.following.FIRST_RETRY_SECONDS", 0.1)


def test_the_command_follows_a_log_through_restarts_of_either_side(tmp_path, postgres_server, postgres_url):
    project = ProjectFolder(tmp_path, start_date=f"{datetime.now(UTC):%F}")
    tables = {"t": {"key": "id"}, "history": {"table": "t", "key": "id", "load": "scd2"}}
    project.source("shop", type="sql", url=postgres_url, capture="log", poll="0.1s", tables=tables)
    command = [sys.executable, "-c", "from lakehouse.cli.main import main; main()", "run", "--follow"]

    def change(statement, *expected):
        with psycopg.connect(postgres_url) as source:
            source.execute(statement)
        wait_until(lambda: not expected or ids(project, "shop.t") == list(expected))

    change("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    for ending in (signal.SIGKILL, signal.SIGTERM):
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                if ending is signal.SIGKILL:
                    wait_until(lambda: ids(project, "shop.t") == [1])
                    change("INSERT INTO t VALUES (2)", 1, 2)
                    change("INSERT INTO t VALUES (3)")
                else:
                    change("DELETE FROM t WHERE id = 1", 2, 3)
                    assert project.sql("SELECT count(*) FROM shop.t") == [(2,)]
                    postgres_server.service.stop()
                    postgres_server.service.revive()
                    change("INSERT INTO t VALUES (4)", 2, 3, 4)
                    change("INSERT INTO t VALUES (5)", 2, 3, 4, 5)
            finally:
                process.send_signal(ending)
            said = process.communicate()[1]
    assert process.returncode == 0, said
    assert "shop.t: " in said
    assert ids(project, "shop.history") == [1, 2, 3, 4, 5]
    assert not open_lake(project.load()).run_log.current().running
    project.cli("verify")
    project.cli("detach", "shop")


@pytest.mark.server
def test_a_source_that_is_down_holds_back_no_other_and_catches_up(shop, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    shop.source("shop", type="sql", url="sqlite:///shop.db", poll="0.1s", tables={"orders": {"cursor": "id"}})
    with closing(kafka.Cluster(1)) as cluster:
        cluster.create("t")
        shop.source("k", type="kafka", url=cluster.url, timeout="1s", poll="0.1s", tables=["t"])
        with following(shop) as said:
            cluster.send("t", {"id": 1})
            wait_until(lambda: ids(shop, "k.t") == [1])
            cluster.set_up(False)
            wait_until(lambda: any("Cannot read the topic" in line for line in said))
            shop.put(1, "new", D1)
            wait_until(lambda: ids(shop, "shop.orders") == [1])
            cluster.set_up(True)
            cluster.send("t", {"id": 2})
            wait_until(lambda: ids(shop, "k.t") == [1, 2])
    assert said[-1] == "well: True"


def test_midnight_seals_a_day_and_a_failure_is_reported_until_it_is_mended(shop, monkeypatch):
    positive = {"type": "expect_column_values_to_be_between", "column": "id", "min_value": 0}
    tables = {"orders": {"cursor": "at", "sweep": False, "checks": [positive]}}
    options = {"url": "sqlite:///shop.db", "cursor_timezone": "UTC", "lookback": 0, "poll": "0.1s"}
    shop.source("shop", type="sql", **options, tables=tables)
    set_time(monkeypatch, f"{D1} 23:59")
    with following(shop) as said:
        shop.put(1, "new", f"{D1} 23:58")
        wait_until(lambda: ids(shop, "shop.orders") == [1])
        shop.put(2, "new", f"{D1} 10:00")
        set_time(monkeypatch, f"{D2} 00:01")
        shop.put(3, "new", f"{D2} 00:00")
        wait_until(lambda: ids(shop, "shop.orders") == [1, 2, 3])
        shop.put(-4, "new", f"{D2} 00:01")
        wait_until(lambda: open_lake(shop.load()).run_log.current().failures)
        shop.execute("UPDATE orders SET id = 4 WHERE id = -4")
        wait_until(lambda: ids(shop, "shop.orders") == [1, 2, 3, 4])
    assert any(line.startswith("failed: shop.orders") for line in said)
    assert shop.states() == {D1: ("sealed", "loaded"), D2: ("open", "loaded")}


@pytest.mark.parametrize("table", [{"cursor": "at"}, {"cursor": "at", "key": "id"}, {"cursor": "id"}])
def test_a_tick_reads_only_the_newest_rows_and_misses_none_that_commit_a_little_late(
    shop, monkeypatch, table
):
    monkeypatch.setattr("lakehouse.pipeline.extract.recent_rows.OVERLAP_NUMBERS", 3)
    set_time(monkeypatch, f"{D1} 12:00")
    shop.tables(orders=table | {"sweep": False})
    for number in range(1, 9):
        shop.put(number, "new", f"{D1} 0{number}:00")
    shop.put(20, "new", f"{D1} 11:00:05")
    shop.run()
    sizes, read = [], SqlReader.read
    counted = lambda *given: (sizes.append(len(batch)) or batch for batch in read(*given))  # noqa: E731
    monkeypatch.setattr(SqlReader, "read", counted)
    with closing(Ticker(shop.load().tables, "ticks")) as ticker:
        for number, second in ((21, "06"), (19, "01"), (None, None)):
            if number:
                shop.put(number, "new", f"{D1} 11:00:{second}")
            ticker.tick()
    assert [size for size in sizes if size] == [2, 3, 3]
    assert ids(shop, "shop.orders") == [*range(1, 9), 19, 20, 21]
    shop.run()
    assert ids(shop, "shop.orders") == [*range(1, 9), 19, 20, 21]


def test_it_takes_no_dates(shop):
    assert "takes no dates" in shop.run("--follow", "--date", D1, status=2)


def test_dagster_keeps_one_run_going_in_place_of_the_schedule(shop, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    shop.source("shop", type="sql", url="sqlite:///shop.db", follow=True, tables={"orders": {"cursor": "id"}})
    shop.put(1, "new", D1)
    definitions = build_definitions(shop.load())
    assert "shop_schedule" not in {each.name for each in definitions.schedules}

    def on_tick(*_):
        if ids(shop, "shop.orders") == [1]:
            busy.append(requests())
            shop.put(2, "new", D1)
        else:
            timers[0].function()

    def requests():
        with dg.build_sensor_context(instance, definitions=definitions) as context:
            return definitions.resolve_sensor_def("keep_following").evaluate_tick(context).run_requests

    from lakehouse.orchestration import following as job

    busy, timers, timer = [], [], job.Timer
    monkeypatch.setattr(job, "Timer", lambda *given: timers.append(timer(*given)) or timers[0])
    monkeypatch.setattr(Journal, "on_tick", on_tick)
    with dg.DagsterInstance.local_temp(
        str(shop.write("home/dagster.yaml", "telemetry: {enabled: false}").parent)
    ) as instance:
        assert len(requests()) == 1
        assert definitions.resolve_job_def("follow").execute_in_process(instance=instance).success
        assert (busy, len(requests())) == ([[]], 1)
    assert ids(shop, "shop.orders") == [1, 2]
