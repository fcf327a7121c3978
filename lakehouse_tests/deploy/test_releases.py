"""Rolling back: older code meets what a newer release has written."""

import json

import pytest

from lakehouse.lake.manifest import FORMAT_VERSION
from lakehouse_tests.project import D1, D2, D3, ProjectFolder


def release(project, columns, **declared):
    query = f"SELECT {columns}, CAST(:ds AS timestamp) AS at"
    table = {"query": query, "cursor": "at", "key": ["id"], "columns": declared}
    project.source("shop", type="sql", url="${SOURCE_URL}", tables={"orders": table})


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_the_previous_release_runs_against_a_warehouse_that_gained_a_column(
    tmp_path, monkeypatch, postgres_url, engine
):
    monkeypatch.setenv("SOURCE_URL", postgres_url)
    warehouse = {"type": "postgres", "url": postgres_url} if engine == "postgres" else {}
    project = ProjectFolder(tmp_path, warehouse=warehouse)
    previous = "CAST(extract(day FROM CAST(:ds AS date)) AS int) AS id"
    release(project, previous)
    project.run("--date", D1)
    release(project, f"{previous}, 1.5 AS tip", tip="decimal(12,2)")
    project.run("--date", D2)

    release(project, previous)
    project.run("--date", D3)

    assert project.sql("SELECT id, tip FROM shop.orders ORDER BY id") == [(1, None), (2, "1.50"), (3, None)]


def test_a_lake_of_a_newer_format_is_refused_and_left_alone(tmp_path):
    project = ProjectFolder(tmp_path)
    project.source("shop", type="files", url="in", tables={"orders": {"path": "{ds}.csv"}})
    project.write(f"in/{D1}.csv", "id\n1\n")
    project.run("--date", D1)
    for path in tmp_path.glob("lake/**/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    project.write(f"in/{D2}.csv", "id\n2\n")

    def lake():
        """Apart from the audit trail, which records the attempt to rebuild."""
        files = [path for path in tmp_path.glob("lake/**/*.*") if "audit" not in path.parts]
        return {path: path.read_bytes() for path in files if path.is_file()}

    before = lake()

    for command in (["run", "--date", D2], ["status"], ["rebuild"]):
        output = " ".join(project.cli(*command, status=1).output.split())
        assert f"lake format {FORMAT_VERSION + 1}" in output
        assert "Upgrade lakehouse" in output
    assert lake() == before
