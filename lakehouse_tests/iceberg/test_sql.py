"""Users' own SQL, and the commands."""

import json
import shutil
from datetime import date
from decimal import Decimal
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakehouse
from lakehouse.errors import SetupError, TransientError, UsageError
from lakehouse_tests.iceberg.readers import catalog_of, data_files, scanned
from lakehouse_tests.project import D1, D2, ProjectFolder


def test_a_table_made_by_sql_is_an_iceberg_table(site):
    site.table().put(1, [{"n": 1}, {"n": 2}])
    site.sql(
        "CREATE SCHEMA mine; CREATE TABLE mine.Totals AS SELECT sum(n) AS total, "
        "list(n ORDER BY n) AS every, {'day': min(_ds), 'by': MAP {'a': 1::TINYINT}} AS more, "
        "'a'::ENUM('a') AS grade FROM s.t"
    )
    row = (Decimal(3), [1, 2], {"day": date(2024, 1, 1), "by": [("a", 1)]}, "a")
    assert scanned(catalog_of(site).load_table("mine.totals"), "total", "every", "more", "grade") == [row]
    site.sql("INSERT INTO mine.totals FROM mine.totals")
    assert site.sql("FROM mine.totals") == [row, row]
    site.sql("ALTER TABLE mine.totals RENAME TO sums; CREATE VIEW mine.v AS SELECT total FROM mine.sums")
    assert (site.column("FROM mine.v"), catalog_of(site).list_tables("mine")) == ([3, 3], [("mine", "sums")])
    site.sql("DROP SCHEMA mine CASCADE")
    assert not list(site.files.folder.glob("lake/iceberg/mine/**/*.*"))
    assert (site.sql("FROM _lakehouse.objects"), catalog_of(site).namespace_exists("mine")) == ([], False)


def test_other_programs_tables_are_read_and_left_alone(site, tmp_path):
    site.table().put(1, [{"n": 1}])
    catalog, rows = catalog_of(site), pa.table({"n": [1, 2]})
    catalog.create_namespace("Sales", {"location": f"{tmp_path}/theirs"})
    catalog.create_table("Sales.Orders", rows.schema).append(rows)
    site.sql("CREATE TABLE both_of AS FROM sales.orders JOIN s.t USING (n)")
    assert (site.column("SELECT n FROM both_of"), site.column("FROM sales.orders")) == ([1], [1, 2])

    pq.write_table(rows, tmp_path / "without_ids.parquet")
    catalog.load_table("Sales.Orders").add_files([f"{tmp_path}/without_ids.parquet"])
    with pytest.raises(UsageError, match="other than Parquet with field ids"):
        site.sql("FROM sales.orders")


def test_lost_files_are_reported_with_a_remedy_that_works(site):
    site.table(key="id").put(1, [{"id": 1}])
    for remedy in (site.rebuild, lambda: site.sql("DROP TABLE s.t")):
        shutil.rmtree(site.files.folder / "lake/iceberg/s/t/data")
        with mock.patch("time.sleep"), pytest.raises(TransientError, match="`lakehouse rebuild` or drop it"):
            site.put(2, [{"id": len(site.loaded_days()) + 1}])
        remedy()
        site.load(1, 2)
        assert site.sql("SELECT count(*) FROM s.t") == [(2,)]
    shutil.rmtree(site.files.folder / "lake/iceberg")
    with pytest.raises(SetupError, match="Restore it, or delete iceberg.db"):
        site.table(key="id").load(1)


def test_a_step_that_replaces_one_day_leaves_the_other_days_files(site):
    def step(day, n):
        statements = ["CREATE TABLE IF NOT EXISTS daily (day INT, n INT)", "DELETE FROM daily WHERE day = $1"]
        site.warehouse.run_statements(
            [(statements[0], []), (statements[1], [day]), ("INSERT INTO daily VALUES ($1, $2)", [day, n])]
        )
        return data_files(catalog_of(site).load_table("main.daily")).keys()

    site.table()
    first, second, revised = step(1, 1), step(2, 2), step(2, 3)
    assert (second & revised, len(revised)) == (first, 2)
    site.sql("UPDATE daily SET n = day, day = n + 1 WHERE day = 1")
    assert sorted(site.sql("FROM daily")) == [(2, 1), (2, 3)]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("CREATE INDEX i ON a (n)", "cannot keep the index i"),
        ("CREATE TABLE b (n INT PRIMARY KEY)", "cannot keep a constraint on b"),
        ("ALTER TABLE a ADD COLUMN m INT DEFAULT 1", "cannot keep a default for m"),
        ("CREATE MACRO m() AS 1", "cannot keep the macro m"),
        (
            "CREATE TABLE b AS SELECT INTERVAL 1 DAY AS pause",
            "main.b.pause: Iceberg has no type for INTERVAL",
        ),
        ("DROP VIEW s.t", "s.t is a table"),
        ("SELECT error('halfway')", "halfway"),
    ],
)
def test_sql_that_iceberg_cannot_keep_changes_nothing(site, statement, message):
    site.table().sql("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS n; CREATE TABLE a AS FROM s.t")
    with pytest.raises(UsageError, match=message):
        site.sql(f"INSERT INTO a VALUES (2); {statement}")
    assert site.column("FROM a UNION ALL FROM s.t") == [1, 1]


def test_a_view_whose_table_is_gone_fails_alone(site):
    site.table().sql("CREATE TABLE a AS SELECT 1 AS n; CREATE VIEW v AS FROM a; DROP TABLE a")
    assert site.has_table("main.v")
    with pytest.raises(UsageError, match="The view main.v is broken"):
        site.sql("FROM v")
    site.sql("CREATE TABLE a AS SELECT 2 AS n")
    assert site.column("FROM v") == [2]


def test_the_commands_and_the_python_reader(tmp_path):
    project = ProjectFolder(tmp_path, warehouse={"type": "iceberg"})
    table = {"path": "{ds}.jsonl", "key": "id", "load": "scd2", "json": "extra"}
    project.source("s", type="files", url="in", tables={"t": table})
    for day, state in [(D1, "new"), (D2, "paid")]:
        project.write(
            f"in/{day}.jsonl", json.dumps({"id": 1, "state": state, "extra": {"a": 1}, "tags": [1]})
        )
    project.cli("validate")
    project.run("--from", D1, "--to", D2)
    project.cli("verify", "--from", D1, "--to", D2)
    assert [each["status"] for each in project.rows("status")][:2] == ["loaded"] * 2
    assert project.sql("SELECT state, extra->>'a' FROM s.t WHERE _valid_to IS NULL") == [("paid", "1")]
    read = lakehouse.open(tmp_path).read("s.t", layer="warehouse", columns=["state"], days=(D1, D1))
    assert read["state"].to_pylist() == ["new"]

    project.cli("sql", "UPDATE s.t SET state = 'lost' WHERE state = 'new'")
    assert "1 row altered" in project.cli("verify", "--from", D1, "--to", D2, status=1).output
    project.cli("rebuild", "s.t")
    project.cli("verify", "--from", D1, "--to", D2)


def test_validate_refuses_what_iceberg_has_no_use_for(tmp_path):
    project = ProjectFolder(tmp_path, warehouse={"type": "iceberg"})
    table = {"path": "a.csv", "distkey": "a", "sortkey": "a", "distributed_by": "a", "long_text": "truncate"}
    project.source("s", type="files", url="in", grants="analysts", tables={"t": table})
    output = project.cli("validate", status=2).output
    assert all(f"{name}: Iceberg" in output for name in [*table.keys() - {"path"}, "grants"]), output

    project.settings(warehouse={"type": "iceberg", "catalog": {"type": "nessie"}})
    assert "one of sql, rest, glue, hive" in project.cli("validate", status=2).output
