import csv
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
import yaml

from lakehouse.errors import UsageError
from lakehouse.lake.lake import open_lake
from lakehouse.privacy.sensitive_results import unnamed_sensitive
from lakehouse_tests.project import D1, D2
from lakehouse_tests.sources.files import servers

pytestmark = pytest.mark.heavy

DAY = "select id, amount from billing.invoices where _ds = :ds order by id"
VALUES = """select '=1+1' as "=name", '-5' as signed, '' as blank, cast(null as text) as missing,
  'a,"b"' || chr(10) || 'ü' as awkward, '<r>x</r>' as markup, 9007199254740993 as big,
  cast(0.00000012 as decimal(18, 8)) as tiny, cast(12.5 as decimal(9, 2)) + 1 as total,
  cast('NaN' as float8) as nan, true as flag, :ds as day, date '1850-01-01' as old,
  timestamptz '2024-01-01 10:00:00+02' as moment"""


def export(project, name, query, to, **options):
    step = {"depends_on": "billing.invoices", **options.pop("step", {})}
    project.write(
        f"steps/{name}.yaml", yaml.safe_dump({**step, "export": {"query": query, "to": to, **options}})
    )


def text(project, name):
    return (project.folder / name).read_text().replace('"', "")


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_each_format_keeps_its_values_and_runs_no_formula(project, engine, request):
    if engine == "postgres":
        project.settings(warehouse={"type": engine, "url": request.getfixturevalue("postgres_url")})
    project.day(D1, 1)
    for extension in ("csv", "jsonl", "parquet", "xlsx"):
        export(project, extension, VALUES, f"out/{{ds:%Y}}/a.{extension}")
    export(project, "none", f"select id, amount from ({DAY}) as t where false", "out/none.csv", delimiter=";")
    project.run("--date", D1)

    folder, awkward = project.folder / "out/2024", 'a,"b"\nü'
    with (folder / "a.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    assert list(row.items())[:2] == [("'=name", "'=1+1"), ("signed", "-5")]
    assert (row["awkward"], row["tiny"], row["total"], row["day"]) == (awkward, "0.00000012", "13.50", D1)
    assert text(project, "out/none.csv") == "id;amount\n"

    row = json.loads((folder / "a.jsonl").read_text(), parse_float=Decimal)
    shared = {"=name": "=1+1", "missing": None, "awkward": awkward, "flag": True, "total": Decimal("13.5")}
    exact = shared | {"blank": "", "big": 9007199254740993, "tiny": Decimal("0.00000012")}
    assert row.items() >= (exact | {"nan": "nan", "moment": "2024-01-01T08:00:00Z"}).items()

    [row] = pq.read_table(folder / "a.parquet").to_pylist()
    assert (
        row.items()
        >= (exact | {"moment": datetime(2024, 1, 1, 8, tzinfo=UTC), "old": date(1850, 1, 1)}).items()
    )

    names, cells = openpyxl.load_workbook(folder / "a.xlsx").active.rows
    assert "f" not in {cell.data_type for cell in (*names, *cells)}
    row = {name.value: cell.value for name, cell in zip(names, cells, strict=True)}
    as_text = {"big": "9007199254740993", "old": "1850-01-01", "markup": "<r>x</r>"}
    assert row.items() >= (shared | as_text | {"moment": datetime(2024, 1, 1, 8)}).items()


def test_duckdbs_own_values_are_written_as_they_are_meant_or_refused(project):
    project.day(D1, 1)
    query = """select interval '1 month 2 days 1.5 seconds' as span, timetz '10:00:00+02' as "a""t",
      '101'::bit as bits, timestamp_ns '2024-01-01 00:00:00.000000001' as fine, date '9999-12-31' as last"""
    export(project, "csv", query, "out.csv")
    export(project, "jsonl", query, "out.jsonl")
    refused = {"day": "date 'infinity'", "moment": "timestamptz '-infinity'", "clock": "time '24:00'"}
    for name, value in refused.items():
        export(project, name, f"select {value} as {name}", f"{name}.csv")

    output = project.run("--date", D1, status=1)
    row = {"span": "P1M2DT1.5S", 'a"t': "10:00:00+02", "bits": "101", "last": "9999-12-31"}
    assert json.loads((project.folder / "out.jsonl").read_text()) == row | {
        "fine": "2024-01-01T00:00:00.000000001"
    }
    with (project.folder / "out.csv").open() as file:
        assert list(csv.DictReader(file)) == [row | {"fine": "2024-01-01 00:00:00.000000001"}]
    for name in refused:
        assert f"`{name}` holds infinity" in output
        assert not (project.folder / f"{name}.csv").exists()


def test_a_file_is_replaced_whole_or_not_at_all_and_the_latest_day_writes_a_shared_one(project):
    project.day(D1, 1)
    project.day(D2, 2)
    export(project, "daily", DAY, "out/{ds}.csv")
    export(project, "latest", DAY, "out/latest.csv")
    project.run("--date", D2)
    project.run("--date", D1)
    assert text(project, f"out/{D1}.csv") == "id,amount\n0,1\n"
    assert text(project, "out/latest.csv") == "id,amount\n0,2\n"

    project.day(D1, 7, 8)
    late_failure = "select case when range > 400000 then error('too far') else 1 end as n from range(500000)"
    export(project, "daily", late_failure, "out/{ds}.csv")
    assert "too far" in project.run("--date", D1, status=1)
    assert text(project, f"out/{D1}.csv") == "id,amount\n0,1\n"
    export(project, "daily", DAY, "out/{ds}.csv")
    project.run("--date", D1)
    assert text(project, f"out/{D1}.csv") == "id,amount\n0,7\n1,8\n"
    assert sorted(each.name for each in (project.folder / "out").iterdir()) == [
        f"{D1}.csv",
        f"{D2}.csv",
        "latest.csv",
    ]


def test_files_go_to_s3_and_sftp(project, s3, tmp_path_factory):
    remote = tmp_path_factory.mktemp("remote")
    with servers.sftp(remote) as server:
        export(project, "bucket", DAY, f"{s3.url}/out/{{ds}}.csv", endpoint=s3.endpoint)
        address = f"sftp://{servers.USER}@{servers.HOST}:{server.server_address[1]}/out/a/{{ds}}.csv"
        export(
            project, "server", DAY, address, password=servers.PASSWORD, host_key=server.host_key.fingerprint
        )
        for amount in (1, 2):
            project.day(D1, amount)
            project.run("--date", D1)
    expected = b'"id","amount"\n0,2\n'
    assert [each.read_bytes() for each in (remote / "out/a").iterdir()] == [expected]
    assert s3.client.get_object(Bucket=s3.bucket, Key=f"out/{D1}.csv")["Body"].read() == expected


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mysql"])
def test_a_table_gets_each_days_rows_once_and_keeps_those_of_others(project, engine, request, monkeypatch):
    url = (
        f"sqlite:///{project.folder}/to.db"
        if engine == "sqlite"
        else request.getfixturevalue(f"{engine}_url")
    )
    monkeypatch.setenv("TARGET", url)
    database = sa.create_engine(url.replace("mysql:", "mysql+pymysql:"), poolclass=sa.NullPool)

    def run(statement):
        with database.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return [tuple(map(float, row)) for row in result] if result.returns_rows else None

    run("create table sales (id integer, amount decimal(9, 1))")
    run("insert into sales values (9, 9)")
    project.day(D1, 1.5, 2.5)
    project.day(D2, 3.5)
    export(project, "daily", DAY, "${TARGET}", table="sales")
    export(project, "whole", "select sum(amount) as total from billing.invoices", "${TARGET}", table="totals")
    export(
        project, "typed", VALUES.replace("'NaN'", "1").replace("=name", "a b%"), "${TARGET}", table="typed"
    )
    project.run("--from", D1, "--to", D2)
    project.day(D1, 4.5)
    project.run("--date", D1)
    rows = [(0, 3.5), (0, 4.5), (9, 9)]
    assert run("select id, amount from sales order by 1, 2") == rows
    assert run("select total from totals") == [(8,)]
    assert run("select big - 9007199254740990, total from typed") == [(3, 13.5)] * 2

    project.day(D1, "1.123456789012345678" if engine == "sqlite" else 1.25)
    assert "`amount` has more digits than its column" in project.run("--date", D1, status=1)
    assert run("select id, amount from sales order by 1, 2") == rows


def test_sensitive_columns_leave_only_when_named(project):
    project.options(sensitive=["amount"])
    project.day(D1, 4711)
    export(project, "star", "select * from billing.invoices where amount > 0", "star.csv")
    export(project, "named", DAY, "named.csv")
    project.run("--date", D1)
    assert "amount" not in text(project, "star.csv")
    assert text(project, "named.csv") == "id,amount\n0,4711\n"

    loaded = project.load()

    def left_out(query):
        query = query.replace("T", "billing.invoices")
        return unnamed_sensitive(loaded, open_lake(loaded), query, ["id", "amount", "amount_1"])

    for query in (
        "select * from T a join T b using (id)",
        "select * from T where id in (select amount from T)",
        "select i.* from T i where exists (select * from T)",
    ):
        assert left_out(query) == ["amount", "amount_1"], query
    for query in (
        "with a as (select id, amount from T) select * from a",
        "select count(*), sum(id) as amount from T",
        "select id, amount, count(*) from marts.made_by_dbt",
        "with a as (select id, amount from marts.made_by_dbt) select * from a",
    ):
        assert left_out(query) == [], query
    for query in (
        "select * from marts.made_by_dbt",
        "from marts.made_by_dbt",
        "from query_table('T')",
        "select to_json(i) from T i",
        "select invoices from T",
        "select * from T as i (a, b)",
        "select columns('a.*') || '' from T",
        "select #2 from T",
        "summarize T",
        "select row(i.*) from T i",
        "select 1, 2 union all select * from T",
        "select * rename (amount as a) from T",
    ):
        with pytest.raises(UsageError, match="`sensitive` columns"):
            left_out(query)


def test_a_sensitive_column_that_a_view_has_renamed_does_not_leave_unnamed(project):
    project.options(sensitive=["amount"])
    project.day(D1, 4711)
    project.run("--date", D1)
    project.cli("sql", "create view billing.renamed as select id, amount as owed from billing.invoices")
    export(project, "view", "select * from billing.renamed", "view.csv")
    assert "Name the columns to export, of: id, owed." in project.run("--date", D1, status=1)
    assert not (project.folder / "view.csv").exists()
    export(project, "view", "select id from billing.renamed", "view.csv")
    project.run("--date", D1)
    assert text(project, "view.csv") == "id\n0\n"


def test_bad_exports_say_what_is_wrong(project):
    project.day(D1, 1)
    export(project, "a", DAY, "out/a.pdf")
    export(project, "b", DAY, "out/{dss}.csv")
    export(project, "c", DAY, "postgresql://localhost/db")
    faults = project.cli("validate", status=2).output
    assert all(each in faults for each in ("end `to` in .csv", "unknown placeholder {dss}", "give `table`"))

    export(project, "a", "select 1; select 2", "a.csv")
    export(project, "b", "select repeat('x', 40000) as long", "b.xlsx")
    export(project, "c", "select 1 as n", "lakehouse.yaml/c.csv")
    export(project, "d", "select id, amount as id from billing.invoices", "d.csv")
    output = project.run("--date", D1, status=1)
    for cause in (
        "holds 2 statements",
        "`long` has more in row 1",
        "cannot be written",
        "two columns named `id`",
    ):
        assert cause in output
    assert not [*project.folder.glob("?.*"), *project.folder.glob(".*.tmp")]
