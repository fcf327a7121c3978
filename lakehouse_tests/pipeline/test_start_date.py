"""`start_date` moves back from D3 to D1."""

import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.sources.api.conftest import Api, serving

D4 = "2024-01-04"
ROWS = [(0, "2020-05-05"), (1, D1), (2, D2), (3, D3), (4, D4)]
IN_THEIR_DAYS = [(0, D1), (1, D1), (2, D2), (3, D3), (4, D4)]
FUNCTIONS = f"""
def everything():
    return [dict(id=number, seen=seen) for number, seen in {ROWS}]

def by_window(window):
    day = str(window.day)
    return [row for row in everything() if row["seen"] == day or (window.is_first and row["seen"] < day)]

def by_day(ds):
    return [row for row in everything() if row["seen"] == str(ds)]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D4}T12:00")
    return ProjectFolder(tmp_path, start_date=D3)


def execute(project, *statements):
    with closing(sqlite3.connect(project.folder / "shop.db", isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement)


def database(project, **tables):
    values = ", ".join(map(str, ROWS))
    execute(project, "CREATE TABLE t (id int, seen timestamp)", f"INSERT INTO t VALUES {values}")
    tables = {name: {"table": "t", "cursor": "seen", **options} for name, options in tables.items()}
    project.source("db", type="sql", url=f"sqlite:///{project.folder}/shop.db", tables=tables)


def days(project, table):
    return project.sql(f"SELECT id, _ds FROM {table} ORDER BY ALL")


@pytest.mark.parametrize("today", [D3, D4], ids=["open", "sealed"])
def test_every_kind_of_table_ends_with_each_row_once_in_its_day(project, monkeypatch, mongo, today):
    # A sweep would bring in tomorrow's row today, and an `scd2` version keeps the day that first had it.
    database(
        project, appended={}, merged={"key": "id"}, history={"key": "id", "load": "scd2", "sweep": False}
    )
    documents = [{"id": number, "seen": datetime.fromisoformat(seen)} for number, seen in ROWS]
    mongo.client[mongo.database].t.insert_many(documents)
    project.source(
        "m", type="mongodb", url=mongo.url, database=mongo.database, tables={"t": {"cursor": "seen"}}
    )
    project.write("moving.py", FUNCTIONS)
    functions = {name: {"function": f"moving:{name}"} for name in ("everything", "by_window", "by_day")}
    functions["everything"]["cursor"] = "seen"
    project.source("py", type="python", tables=functions)
    project.write("in/log.csv", "id,seen\n" + "".join(f"{number},{seen}\n" for number, seen in ROWS))
    project.write("in/2024-01.csv", "id\n7\n")
    for number, seen in ROWS:
        project.write(f"in/inv-{seen}.csv", f"id\n{number}\n")
    paths = {"log": "log.csv", "month": "{this_month:%Y-%m}.csv", "dated": "inv-{ds}.csv", "drop": "2*.csv"}
    files = {name: {"path": path} for name, path in paths.items()}
    files["log"]["cursor"] = "seen"
    project.source("f", type="files", url="in", settle=0, tables=files)
    with serving(api := Api(project)):
        records = [{"id": number, "seen": seen} for number, seen in ROWS]
        api.answer = lambda call: records if call.path.endswith("/items") else [{"id": int(call.path[-1])}]
        api.source({"items": {"cursor": "seen"}, "notes": {"parent": "items", "path": "/{parent.id}"}})
        set_time(monkeypatch, f"{today}T12:00")
        project.run()
        set_time(monkeypatch, f"{D4}T13:00")
        project.settings(start_date=D1)
        project.run()
        project.cli("verify", "--source")
    tables = "db.appended db.merged db.history m.t py.everything py.by_window f.log src.items src.notes"
    assert {table: days(project, table) for table in tables.split()} == dict.fromkeys(
        tables.split(), IN_THEIR_DAYS
    )
    assert days(project, "py.by_day") == days(project, "f.dated") == IN_THEIR_DAYS[1:]
    assert (days(project, "f.month"), days(project, "f.drop")) == ([(7, D1)], [(7, today)])


def test_purged_rows_are_kept_and_neither_a_crash_nor_a_run_of_one_day_doubles_any(project, monkeypatch):
    database(project, t={})
    project.run()
    execute(project, "DELETE FROM t WHERE id < 2")
    project.settings(start_date=D1)
    with monkeypatch.context() as crashing:
        crashing.setattr("lakehouse.pipeline.repair.rebuild.build_on_raw", lambda *_, **__: 1 / 0)
        project.run("--date", D2, status=1)
    assert [number for number, _ in days(project, "db.t")] == [0, 1, 2, 3, 4]
    project.settings(start_date=D3)
    assert "Set start_date back" in " ".join(project.run(status=1).split())
    project.settings(start_date=D1)
    project.run("--date", D2)
    assert days(project, "db.t") == IN_THEIR_DAYS
    assert "loaded twice" in project.cli("restore", "db.t", "--date", D3, "--revision", 1, status=2).output


def test_a_day_that_no_longer_passes_leaves_the_warehouse_as_it_is(project):
    database(project, t={"checks": [{"type": "expect_table_row_count_to_be_between", "min_value": 2}]})
    project.run("--date", D3)
    project.settings(start_date=D1)
    assert "the warehouse is left as it is" in " ".join(project.run(status=1).split())
    assert days(project, "db.t") == [(0, D3), (1, D3), (2, D3), (3, D3)]
    project.write(
        "sources/db.yaml", (project.folder / "sources/db.yaml").read_text().replace("value: 2", "value: 1")
    )
    project.run()
    assert days(project, "db.t") == IN_THEIR_DAYS
