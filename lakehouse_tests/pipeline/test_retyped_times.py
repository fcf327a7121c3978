import psycopg
import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D3, ProjectFolder

MODES = {"merged": {"key": "id"}, "history": {"key": "id", "load": "scd2"}, "appended": {}}


@pytest.mark.parametrize(("before", "after"), [("timestamp", "timestamptz"), ("timestamptz", "timestamp")])
def test_times_keep_the_sources_meaning_when_a_column_gains_or_loses_its_zone(
    tmp_path, monkeypatch, postgres_url, before, after
):
    set_time(monkeypatch, f"{D3} 14:00")
    project = ProjectFolder(tmp_path, timezone="Europe/Berlin")
    tables = {name: {"cursor": "at", **options} for name, options in MODES.items()}
    project.source("app", type="sql", url=postgres_url, tables=tables)
    with psycopg.connect(postgres_url, autocommit=True) as database:
        for name in MODES:
            database.execute(f"create table {name} (id int, due {before}, at timestamptz)")
            database.execute(f"insert into {name} values (1, '2020-06-17 12:00', '{D1} 10:00Z')")
        project.run()
        for name in MODES:
            database.execute(f"alter table {name} alter due type {after}")
    project.run()
    expected = [("2020-06-17T12:00:00" + "+00:00" * (after == "timestamptz"),)]
    assert {name: project.sql(f"select due from app.{name}") for name in MODES} == dict.fromkeys(
        MODES, expected
    )
