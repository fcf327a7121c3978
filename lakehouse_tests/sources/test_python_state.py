"""Python functions that take `state`, through the command."""

import json

import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder

CODE = """
import datetime, json, pathlib

def feed(state, name="feed"):
    for row in json.loads((pathlib.Path(__file__).parent / f"{name}.json").read_text())[state.get("at", 0):]:
        state["at"] = state.get("at", 0) + 1
        if row == "fail":
            raise ValueError("the service is down")
        yield row

def daily(ds, state="open"):
    yield {"day": ds, "state": state}

def by_argument(ds, state):
    yield {"day": ds, "state": state}

def stuck(state):
    yield {"id": 1}

def timed(state):
    state["since"] = datetime.datetime(2024, 1, 1)
    yield {"id": 1}

def both(state, ds):
    yield {"id": 1}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D2} 12:00")
    project = ProjectFolder(tmp_path)
    project.write("app.py", CODE)
    return project


def feed(project, *rows, name="feed"):
    project.write(f"{name}.json", json.dumps([{"id": row} if isinstance(row, int) else row for row in rows]))


def test_each_row_comes_once_under_the_day_that_found_it_beside_tables_read_by_day(project, monkeypatch):
    tables = {
        "events": {"function": "app:feed"},
        "others": {"function": "app:feed", "arguments": {"name": "others"}, "key": "id"},
        "daily": {"function": "app:daily"},
        "given": {"function": "app:by_argument", "arguments": {"state": "CA"}},
    }
    project.source("app", type="python", tables=tables)
    feed(project, 1, 2)
    feed(project, {"id": 7, "v": "a"}, name="others")
    project.cli("validate", "--connect")
    project.run()
    project.run()
    set_time(monkeypatch, f"{D3} 12:00")
    feed(project, 1, 2, 3)
    feed(project, {"id": 7, "v": "a"}, {"id": 7, "v": "c"}, {"id": 7, "v": "b"}, name="others")
    project.run()
    project.cli("rebuild")
    project.cli("verify", "--source")
    assert project.sql("SELECT id, _ds FROM app.events ORDER BY id") == [(1, D2), (2, D2), (3, D3)]
    assert project.sql("SELECT id, v FROM app.others") == [(7, "b")]
    assert project.sql("SELECT day, state FROM app.daily ORDER BY 1") == [(d, "open") for d in (D1, D2, D3)]
    assert project.sql("SELECT DISTINCT state FROM app.given") == [("CA",)]


def test_a_failure_commits_neither_rows_nor_state(project):
    project.source("app", type="python", tables={"events": {"function": "app:feed"}})
    feed(project, 1)
    project.run()
    feed(project, 1, 2, "fail")
    assert "the service is down" in project.run(status=1)
    feed(project, 1, 2, 3)
    project.run()
    assert project.sql("SELECT id FROM app.events ORDER BY _row_id") == [(1,), (2,), (3,)]


def test_a_lost_state_is_refused_and_recovered_from_raw(project):
    project.source("app", type="python", tables={"events": {"function": "app:feed"}})
    feed(project, 1)
    project.run()
    (project.folder / "lake/logs/app.events/position.json").unlink()
    feed(project, 1, 2)
    assert "changes would repeat" in project.run(status=1)
    project.cli("rebuild", "--recover")
    project.run()
    assert project.sql("SELECT id FROM app.events ORDER BY _row_id") == [(1,), (2,)]


def test_rows_may_repeat_in_a_table_with_a_key(project):
    project.source("app", type="python", tables={"events": {"function": "app:stuck", "key": "id"}})
    project.run()
    project.run()
    assert project.sql("SELECT id FROM app.events") == [(1,)]


@pytest.mark.parametrize(
    ("function", "said"),
    [("stuck", "they would repeat"), ("timed", ".isoformat()"), ("both", "can take the place of")],
)
def test_misuse_is_named(project, function, said):
    project.source("app", type="python", tables={"events": {"function": f"app:{function}"}})
    assert said in " ".join(project.run(status=1).split())
