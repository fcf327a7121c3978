"""Rows that would not fit in memory are refused by a stated limit, and those just within it load."""

import json

import openpyxl
import pytest

from lakehouse.destinations.sql.engines import duckdb_memory
from lakehouse.sources.files.formats import sheets
from lakehouse.transform import documents, flatten, inference
from lakehouse_tests.project import D1, D2, ProjectFolder


@pytest.fixture
def project(tmp_path):
    project = ProjectFolder(tmp_path)
    configure(project)
    return project


def configure(project, extension="jsonl", **options):
    project.source("s", type="files", url="in", tables={"t": {"path": f"{{ds}}.{extension}", **options}})


def put(project, day, rows):
    project.write(f"in/{day}.jsonl", "\n".join(map(json.dumps, rows)))


def test_items_are_counted_for_each_row_over_all_its_arrays(project, monkeypatch):
    monkeypatch.setattr(flatten, "MAX_ITEMS", 6)
    monkeypatch.setattr(inference, "_PROFILED_AT_ONCE", 2)
    put(project, D1, [{"a": [1, 2, 3.25], "b": [[1, 2]]}] * 3)
    put(project, D2, [{"a": [1]}, {"a": [1, 2, 3], "b": [[1, 2, 3]]}])
    project.run("--date", D1)
    assert project.sql("SELECT CAST(sum(value) AS DOUBLE) FROM s.t__a") == [(18.75,)]
    assert "more than 6 items" in project.run("--date", D2, status=1)
    configure(project, json=["b"])
    project.run("--date", D2)
    assert project.sql("SELECT count(*) FROM s.t") == [(5,)]


def test_braces_in_text_are_not_objects(project, monkeypatch):
    monkeypatch.setattr(documents, "MAX_OBJECTS", 3)
    put(project, D1, [{"text": '{{"{{\\', "a": [{"n": 1}, {"n": 2}]}])
    put(project, D2, [{"text": "\\", "a": [{"n": 1}, {"n": 2}, {"n": 3}]}])
    project.run("--date", D1)
    assert project.sql("SELECT text FROM s.t") == [('{{"{{\\',)]
    assert "more than 3 objects" in project.run("--date", D2, status=1)


def test_duckdb_refuses_very_long_rows_until_it_is_given_a_memory_limit(project, monkeypatch):
    monkeypatch.setattr(duckdb_memory, "_MOST_VECTOR_MEGABYTES", 1)
    put(project, D1, [{"text": "x" * 500}] * 9000)
    put(project, D2, [{"text": "x" * 10**6}] * 3)
    project.run("--date", D1)
    assert "Set `warehouse.memory_limit`" in project.run("--date", D2, status=1)
    assert project.sql("SELECT count(*) FROM s.t") == [(9000,)]
    project.settings(warehouse={"type": "duckdb", "memory_limit": "200MB"})
    project.run("--date", D2)
    assert project.sql("SELECT count(*) FROM s.t") == [(9003,)]


def test_a_commit_of_long_rows_that_runs_out_of_memory_is_repeated_and_doubles_nothing(project, monkeypatch):
    monkeypatch.setattr(duckdb_memory, "_FIRST_MEGABYTES", 16)
    monkeypatch.setattr(duckdb_memory, "_SPARE_MEGABYTES", 12)
    doubled, double = [], duckdb_memory.MemoryLimit.double
    monkeypatch.setattr(duckdb_memory.MemoryLimit, "double", lambda self: doubled.append(1) or double(self))
    for day, count in ((D1, 24), (D2, 24)):
        put(project, day, [{"text": f"x{n:03}" * 250_000} for n in range(count)])
        doubled.clear()
        project.run("--date", day)
    assert doubled
    assert project.sql("SELECT count(*), min(length(text)) FROM s.t") == [(48, 10**6)]


def test_a_large_sheet_is_refused_until_max_unpacked_allows_it(project, monkeypatch):
    monkeypatch.setattr(sheets, "_MOST_SHEET_BYTES", 2000)
    workbook = openpyxl.Workbook()
    for row in [("id", "name"), *((n, f"name {n}") for n in range(50))]:
        workbook.active.append(row)
    (project.folder / "in").mkdir(exist_ok=True)
    workbook.save(project.folder / f"in/{D1}.xlsx")
    configure(project, "xlsx")
    assert "raise `max_unpacked`" in project.run("--date", D1, status=1)
    configure(project, "xlsx", max_unpacked="1MB")
    project.run("--date", D1)
    assert project.sql("SELECT count(*) FROM s.t") == [(50,)]
