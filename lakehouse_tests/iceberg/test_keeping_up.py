"""Sweeps, changes of schema and change capture, from Postgres into Iceberg."""

import psycopg
import pytest

from lakehouse.config import days
from lakehouse_tests.iceberg.readers import clickhouse
from lakehouse_tests.project import ProjectFolder

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("reading", [{}, {"capture": "log"}], ids=["sweep", "log"])
def test_the_tables_come_to_equal_the_source(tmp_path, postgres_url, reading):
    project = ProjectFolder(tmp_path, start_date=days.now().date(), warehouse={"type": "iceberg"})
    tables = {mode: {"table": "t", "key": "id", "cursor": "at", "load": mode} for mode in ("merge", "scd2")}
    if reading:  # A log gives each table of the source to one of ours.
        tables["scd2"]["table"] = "u"
    project.source("s", type="sql", url=postgres_url, tables=tables, **reading)
    changes = [
        "CREATE TABLE {} (id int PRIMARY KEY, n int, at timestamptz DEFAULT now())",
        "INSERT INTO {} SELECT id, 1 FROM generate_series(1, 20) AS id",
        "DELETE FROM {0} WHERE id = 2; UPDATE {0} SET n = 2 WHERE id = 3",
        "ALTER TABLE {0} ALTER n TYPE text; INSERT INTO {0} VALUES (2, 'back', '2001-01-01')",
    ]
    with psycopg.connect(postgres_url, autocommit=True) as source:
        try:
            for number, change in enumerate(changes):
                source.execute(f"{change.format('t')}; {change.format('u')}")
                if number:
                    project.run()
                    expected = source.execute("SELECT id, n FROM t ORDER BY id").fetchall()
                    queries = ["{s.merge}", "{s.scd2} WHERE _valid_to IS NULL"]
                    found = clickhouse(tmp_path, *(f"SELECT id, n FROM {x} ORDER BY id" for x in queries))
                    assert found == [expected, expected]
            project.cli("verify")
        finally:
            source.execute(
                "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots "
                "WHERE database = current_database()"
            )
