"""Rows that go in during the extraction give the tables that loading from the lake gives."""

import json
import threading

import pytest

from lakehouse.destinations.sql import early_load
from lakehouse.destinations.sql.early_load import EarlyLoad
from lakehouse.pipeline.clean import clean_pass
from lakehouse.pipeline.clean.day_cleaning import DayCleaning
from lakehouse_tests.project import D1, D2, ProjectFolder

ROWS = [{"id": n % 7, "at": n % 5, "items": [{"n": n}] * (n % 3)} for n in range(12)]


@pytest.fixture(params=["duckdb", "postgres"])
def project(request, tmp_path, monkeypatch):
    """`early` says for each day that began to load early whether it also committed so."""
    url = {"url": request.getfixturevalue("postgres_url")} if request.param == "postgres" else {}
    project = ProjectFolder(tmp_path, warehouse={"type": request.param, **url})
    project.early, finish = [], EarlyLoad.finish

    def noting(self):
        results = finish(self)
        project.early.append(results is not None)
        return results

    monkeypatch.setattr(EarlyLoad, "finish", noting)
    monkeypatch.setattr(early_load, "LARGE_DAY_BYTES", 1)
    monkeypatch.setattr(early_load, "_LOCK_SECONDS", 600)
    monkeypatch.setattr(early_load, "_LONGEST_PAUSE_SECONDS", 600)
    monkeypatch.setattr(clean_pass, "_FIRST_ROWS", 4)
    return project


def describe(project, **tables):
    tables = {name: {"path": "{ds}.jsonl", **options} for name, options in tables.items()}
    project.source("s", type="files", url="in", tables=tables)


def put(project, day, rows):
    project.write(f"in/{day}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def contents(project, table="t"):
    return [
        project.sql(f"SELECT _row_id, id FROM s.{table} ORDER BY 1"),
        project.sql(f"SELECT _row_id, _parent_id, n FROM s.{table}__items ORDER BY 1"),
    ]


def test_each_mode_gives_what_a_rebuild_gives(project):
    keyed = {"key": "id", "cursor": "at"}
    tables = {
        "t": {},
        "merged": keyed,
        "oldest": {**keyed, "load": "scd0"},
        "dated": {**keyed, "load": "scd2"},
    }
    describe(project, **tables)
    put(project, D1, ROWS)
    put(project, D2, ROWS[3:])

    project.run("--from", D1, "--to", D2)

    assert project.early == [True, True]
    loaded = [contents(project, name) for name in tables]
    assert [len(parents) for parents, _ in loaded[:3]] == [21, 7, 7]
    project.cli("verify")
    project.cli("rebuild")
    assert [contents(project, name) for name in tables] == loaded


@pytest.mark.parametrize("waiting_bytes", [1, 400, 10**6])
def test_rows_that_wait_for_another_tables_statement_all_arrive(project, monkeypatch, waiting_bytes):
    monkeypatch.setattr(early_load, "_WAITING_BYTES", waiting_bytes)
    monkeypatch.setattr(clean_pass, "_CELLS_AT_ONCE", 12)
    describe(project, t={"key": "id"})
    put(project, D1, [{"id": n, "items": [{"n": n}] * 2, "tags": [n]} for n in range(30)])
    project.run("--date", D1)
    parents, items = contents(project)
    assert project.early == [True]
    assert [(parent, n) for _, parent, n in items] == [row for row in parents for _ in range(2)]
    assert project.sql("SELECT COUNT(DISTINCT value), MAX(value) FROM s.t__tags") == [(30, 29)]


def test_a_child_table_may_begin_late(project):
    describe(project, t={})
    put(project, D1, [{"id": n, "at": 1} for n in range(6)] + ROWS[1:3])
    project.run("--date", D1)
    assert (project.early, list(map(len, contents(project)))) == ([True], [8, 3])


def test_a_type_that_changes_late_is_loaded_from_the_lake(project):
    describe(project, t={})
    put(project, D1, [*ROWS, {"id": "last"}])
    project.run("--date", D1)
    assert project.early == [False]
    assert [row[1] for row in contents(project)[0]] == [*(str(row["id"]) for row in ROWS), "last"]


def test_rows_that_a_check_rejects_do_not_stay(project):
    check = {
        "type": "expect_column_values_to_be_between",
        "column": "id",
        "min_value": 1,
        "on_fail": "reject",
    }
    describe(project, t={"checks": [check]})
    put(project, D1, ROWS)
    project.run("--date", D1)
    assert (project.early, project.sql("SELECT COUNT(*), MIN(id) FROM s.t")) == ([False], [(10, 1)])


def test_nothing_of_a_day_stays_when_another_table_fails(project):
    describe(project, t={}, keyed={"key": "id"})
    put(project, D1, ROWS)
    project.run("--date", D1)
    before = contents(project)
    put(project, D2, [{**row, "id": None} for row in ROWS])

    project.run("--date", D2, status=1)

    assert contents(project) == before


def test_a_source_that_pauses_lets_others_use_the_warehouse(project, monkeypatch):
    describe(project, t={})
    put(project, D1, ROWS)
    released, load, publish = threading.Event(), EarlyLoad._load, DayCleaning.publish

    def load_and_tell(self):
        try:
            return load(self)
        finally:
            released.set()

    def publish_late(self, raw):
        assert released.wait(60)
        return publish(self, raw)

    monkeypatch.setattr(early_load, "_LONGEST_PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(EarlyLoad, "_load", load_and_tell)
    monkeypatch.setattr(DayCleaning, "publish", publish_late)

    project.run("--date", D1)

    assert (project.early, len(contents(project)[0])) == ([False], 12)
