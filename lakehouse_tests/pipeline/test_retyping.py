"""`lakehouse rebuild --retype` gives the schema that all days imply."""

import json

import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder

COLUMNS = (
    "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = 's' "
    "ORDER BY 1, 2"
)
MANY_IDS = {str(100_000 + each): each for each in range(300)}
FILES = {
    "places": ("csv", "id,zip,seen,Price $\n1,10001,2024-01-05,3\n", "id,zip,seen,Price €\n2,00501,soon,4\n"),
    "times": ("csv", "id,at,flag\n1,2024-01-05,true\n", "id,at,flag\n2,2024-01-05 10:00:00,7\n"),
    "scores": (
        "jsonl",
        '{"id": 1, "by": {"a": [1]}, "n": 1}',
        json.dumps({"id": 2, "by": MANY_IDS, "n": "x"}),
    ),
}


@pytest.fixture(autouse=True)
def today(monkeypatch):
    set_time(monkeypatch, f"{D3}T12:00")


def project_with(folder, files, settings=None, **options):
    project = ProjectFolder(folder, **settings or {})
    for name, (extension, *days) in files.items():
        for day, content in zip((D1, D2), days, strict=True):
            project.write(f"in/{name}/{day}.{extension}", content)
    tables = {name: {"path": f"{name}/{{ds}}.{each[0]}", **options} for name, each in files.items()}
    project.source("s", type="files", url="in", tables=tables)
    return project


def test_either_order_ends_with_the_same_tables(tmp_path):
    results = []
    for order in ((D1, D2), (D2, D1)):
        project = project_with(tmp_path / order[0], FILES)
        output = "".join(project.run("--date", day) for day in order)
        assert "`lakehouse rebuild s.times --retype`" in output
        loaded = project.sql(COLUMNS)
        project.cli("rebuild", "--retype")
        rows = [
            project.rows("sql", f"SELECT * EXCLUDE (_load_id, _loaded_at) FROM s.{name} ORDER BY id")
            for name in FILES
        ]
        results.append((loaded, project.sql(COLUMNS), rows))
        project.cli("verify")
    forwards, backwards = results
    assert forwards[0] != backwards[0]
    assert forwards[1:] == backwards[1:]
    assert project.sql("SELECT zip, seen FROM s.places ORDER BY id") == [
        ("10001", "2024-01-05"),
        ("00501", "soon"),
    ]
    assert ("times", "at", "TIMESTAMP") in forwards[1]
    assert [name for _, name, _ in forwards[1] if name.endswith("__text")] == []


def test_a_key_that_stopped_a_day_is_retyped_and_declared_types_stay(tmp_path):
    files = {"t": ("csv", "id,n\n1,007\n", "id,n\nA1,8\n")}
    project = project_with(tmp_path, files, key="id", columns={"n": "bigint"})
    assert "`lakehouse rebuild s.t --retype`" in project.run("--from", D1, "--to", D2, status=1)
    assert "t.id was bigint and is now text" in project.cli("rebuild", "--retype").output
    assert project.sql("SELECT id, n FROM s.t ORDER BY id") == [("1", 7), ("A1", 8)]


def test_a_day_that_still_fails_has_no_say(tmp_path):
    project = project_with(tmp_path, {"t": ("csv", "id,n\n1,2\n", "id,n,more\n2,x,y\n")}, schema="freeze")
    project.run("--from", D1, "--to", D2, status=1)
    assert "The schema is frozen" in project.cli("rebuild", "--retype", status=1).output
    assert project.sql("SELECT id, n FROM s.t") == [(1, 2)]


def test_a_column_that_a_view_reads_stays_empty(tmp_path, postgres_url):
    files = {"t": ("csv", "id,zip\n1,10001\n", "id,zip\n2,00501\n")}
    project = project_with(tmp_path, files, {"warehouse": {"type": "postgres", "url": postgres_url}})
    project.run("--from", D1, "--to", D2)
    project.write("migrations/1.sql", "CREATE VIEW s.v AS SELECT * FROM s.t")
    assert "keeps the empty columns zip__text" in project.cli("rebuild", "--retype").output
    assert project.sql("SELECT zip, zip__text FROM s.v ORDER BY id") == [("10001", None), ("00501", None)]
