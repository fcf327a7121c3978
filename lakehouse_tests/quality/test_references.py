"""`references:` names the rows without a match, in every warehouse."""

import pytest

from lakehouse_tests.project import D1, ProjectFolder


@pytest.mark.parametrize("engine", ["duckdb", "iceberg", "postgres"])
def test_rows_without_a_match_are_counted_and_shown(tmp_path, engine, request):
    project = ProjectFolder(tmp_path)
    url = {"url": request.getfixturevalue("postgres_url")} if engine == "postgres" else {}
    project.settings(warehouse={"type": engine, **url})
    references = {"sku": "known.sku", "at": "known.at"}
    tables = {
        "known": {"path": "known-{ds}.csv"},
        "sold": {"path": "sold-{ds}.csv", "references": references},
    }
    project.source("s", type="files", url="in", tables=tables)
    project.write(f"in/known-{D1}.csv", "sku,at\na,2024-01-01T10:00:00Z\n")
    project.write(f"in/sold-{D1}.csv", "sku,at\na,2024-01-01T10:00:00Z\nc,\nb,2024-01-01T11:00:00Z\n")
    output = " ".join(project.run("--date", D1).split())
    assert "2 rows have no match in known.sku, such as b, c" in output
    assert "1 rows have no match in known.at, such as 2024-01-01 11:00:00+00:00" in output
