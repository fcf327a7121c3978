"""A real Hive metastore, queried by Spark with its default settings for Parquet."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import lakehouse
from lakehouse_tests.catalog.servers import SMALL_SPARK, hive_metastore, spark_with_hive
from lakehouse_tests.catalog.store import Shop
from lakehouse_tests.docs.manual import DOCS, blocks
from lakehouse_tests.project import D1, D2, D3, ProjectFolder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def metastore():
    with hive_metastore() as url:
        yield url


@pytest.fixture(scope="module")
def spark(metastore, tmp_path_factory):
    with spark_with_hive(metastore, tmp_path_factory.mktemp("spark")) as session:
        yield session


def select(spark, columns, table, rest="ORDER BY 1"):
    spark.catalog.refreshTable(table)
    return [tuple(row) for row in spark.sql(f"SELECT {columns} FROM {table} {rest}").collect()]


def test_spark_reads_across_a_schema_change_and_a_revised_day(tmp_path, metastore, spark):
    shop = Shop(tmp_path, catalog={"type": "hive", "url": metastore})
    shop.three_days()
    assert "warning" not in shop.run("--date", D1)
    assert select(spark, "id, total, typeof(weight), ds", "clean_shop.orders") == [(1, 10, "bigint", D1)]

    assert "warning" not in shop.run("--from", D2, "--to", D3)
    assert select(spark, "id, total, weight, typeof(weight), note, ds", "clean_shop.orders", "ORDER BY 1")[
        :3
    ] == [
        (1, 10, 3, "double", None, D1),
        (2, 20.25, 1.5e-300, "double", "it's", D2),
        (3, 5, None, "double", None, D2),
    ]
    assert select(spark, "sku, ds", "clean_shop.orders__items") == [("a", D1), ("b", D1), ("c", D2)]

    shop.day(D2, {"id": 2, "total": 99})
    shop.run("--date", D2)
    assert select(spark, "id, total", "clean_shop.orders", f"WHERE ds = '{D2}'") == [(2, 99)]
    assert select(spark, "sku", "clean_shop.orders__items") == [("a",), ("b",)]
    assert select(spark, "get_json_object(document, '$.total')", "raw_shop.orders") == [
        ("10",),
        ("40",),
        ("99",),
    ]
    assert "ok      the catalog" in shop.cli("validate", "--connect").output
    assert [row["days_added"] for row in shop.rows("catalog") if not row["columns_changed"]] == [0, 0, 0]


def test_every_type_is_readable_and_decimals_widen(tmp_path, metastore, spark):
    project = ProjectFolder(tmp_path, catalog={"type": "hive", "url": metastore, "prefix": "types_"})
    project.source("plant", type="files", url="in", tables={"melts": {"path": "{ds}.parquet"}})
    moment = datetime(2024, 1, 1, 10, 30)
    values = {
        "Is Good": [True],
        "мощность": pa.array([7], pa.int32()),
        "day": [date(2024, 1, 1)],
        "clock": [time(0, 0, 2)],
        "local": [moment],
        "instant": [moment.replace(tzinfo=UTC)],
        "blob": [b"\xff"],
        "furnace": [{"line": 2}],
    }
    (tmp_path / "in").mkdir()
    for day, cost in ((D1, 3), (D2, Decimal("1.5")), (D3, Decimal("12345.125"))):
        pq.write_table(pa.table({**values, "cost": [cost]}), tmp_path / f"in/{day}.parquet")
        output = project.run("--date", day)

    assert "the column 'cost' is decimal(8,3) now" in " ".join(output.split())
    assert select(spark, "cost", "types_clean_plant.melts") == [
        (Decimal("1.5"),),
        (3,),
        (Decimal("12345.125"),),
    ]
    shared = "`мощность`, day, clock, string(local), string(instant), hex(blob)"
    expected = [(True, 2, 7, date(2024, 1, 1), 2_000_000, str(moment), str(moment), "FF")] * 3
    assert select(spark, f"is_good, furnace__line, {shared}", "types_clean_plant.melts") == expected
    assert select(spark, f"`is good`, furnace.line, {shared}", "types_raw_plant.melts") == expected


def test_a_type_change_that_hive_refuses_makes_the_table_anew_and_keeps_the_files(tmp_path, metastore, spark):
    shop = Shop(tmp_path, catalog={"type": "hive", "url": metastore, "prefix": "retyped_"})
    shop.day(D1, {"code": "7"})
    shop.run("--date", D1)
    shop.options(columns={"code": "bigint"})
    shop.cli("rebuild")

    assert select(spark, "code, ds", "retyped_clean_shop.orders") == [(7, D1)]
    spark.sql("DROP TABLE retyped_clean_shop.orders")
    assert shop.glob("clean/shop/orders", "SELECT code FROM files") == [(7,)]


def add_step(shop, file, text, **options):
    name, extension = file.split(".")
    step = {
        "sql" if extension == "sql" else "script": f"steps/{file}",
        "depends_on": "shop.orders",
        "spark": {"master": "local[1]", "conf": SMALL_SPARK},
    }
    shop.write(f"steps/{file}", text)
    shop.write(f"steps/{name}.yaml", yaml.safe_dump(step | options))


SCRIPT = """
from pathlib import Path
from lakehouse.steps.spark import spark_step

with spark_step() as step:
    orders = step.read("shop.orders", days=(None, step.day))
    assert step.read("shop.orders__items", days="2020-01-01").count() == 0
    totals = orders.selectExpr("sum(total) AS total", "sum(weight) AS weight", "max(at) AS at")
    step.publish(totals.where("total > 0"))
    step.pipes.report_asset_materialization({"own": step.read("shop.orders").count()})
    step.pipes.report_asset_check("plausible", passed=not Path("implausible").exists())
"""


def test_a_spark_step_publishes_a_day_only_when_it_ends_well(tmp_path, metastore, spark):
    shop = Shop(tmp_path)
    shop.three_days()
    shop.run("--date", D1)
    shop.run("--date", D2)
    add_step(shop, "to_date.py", SCRIPT)
    shop.run("--date", D2)

    published = lakehouse.open(tmp_path).read("steps.to_date", layer="derived").to_pylist()
    at = datetime(2024, 1, 2, 10, tzinfo=UTC)
    assert published == [{"total": 35.25, "weight": 3, "at": at, "ds": date(2024, 1, 2)}]
    assert shop.sql("SELECT ds FROM derived.steps.to_date", "--lake") == [(D2,)]
    folder = tmp_path / f"lake/derived/steps/to_date/ds={D2}"
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".parquet"]

    shop.settings(catalog={"type": "hive", "url": metastore, "prefix": "step_", "layers": ["derived"]})
    shop.write("implausible", "")
    shop.day(D2, {"id": 2, "total": 99})
    assert "failed check: plausible" in shop.run("--date", D2, status=1)
    assert lakehouse.open(tmp_path).read("steps.to_date", layer="derived").to_pylist() == published

    (tmp_path / "implausible").unlink()
    shop.run("--date", D2)
    assert select(spark, "total, ds", "step_derived_steps.to_date") == [(109, D2)]
    assert [path for path in (tmp_path / "lake/_spark").rglob("*") if path.is_file()] == []

    shop.day(D2, {"id": 2, "total": -99})
    shop.run("--date", D2)
    assert select(spark, "total", "step_derived_steps.to_date") == []


HIVE_SQL = """
create table if not exists default.totals (total double, note string) partitioned by (ds string)
stored as parquet;
-- a comment; with a semicolon
insert overwrite default.totals partition (ds)
select sum(total), concat(:note, ';it\\'s'), cast(:ds as string) from sql_clean_shop.orders where _ds = :ds;
"""


def test_a_sql_step_runs_on_spark_against_the_catalog(tmp_path, metastore, spark):
    shop = Shop(tmp_path, catalog={"type": "hive", "url": metastore, "prefix": "sql_"})
    shop.three_days()
    add_step(shop, "totals.sql", HIVE_SQL, variables={"note": "x' --"})
    shop.run("--from", D1, "--to", D2)
    expected = [(10, "x' --;it's", D1), (25.25, "x' --;it's", D2)]
    assert select(spark, "total, note, ds", "default.totals") == expected

    shop.write("steps/totals.sql", "select 1; select raise_error('as it runs')")
    output = shop.run("--date", D2, status=1)
    assert "Statement 2 failed" in output
    assert "as it runs" in output
    assert not [*tmp_path.glob("metastore_db"), *tmp_path.glob("spark-warehouse")]


def test_a_spark_sql_step_fails_rather_than_read_another_lakes_table(tmp_path_factory, metastore, spark):
    catalog = {"type": "hive", "url": metastore, "prefix": "taken_"}
    other, shop = (Shop(tmp_path_factory.mktemp("shop"), catalog=catalog) for _ in range(2))
    other.day(D1, {"id": 1, "total": 99})
    other.run("--date", D1)
    shop.three_days()
    sql = "create table default.copied using parquet as select total from taken_clean_shop.orders"
    add_step(shop, "copy.sql", sql)

    assert "Set `catalog.prefix`" in " ".join(shop.run("--date", D1, status=1).split())
    assert not spark.catalog.tableExists("default.copied")


def test_a_spark_sql_step_sees_what_its_parent_published_in_the_same_run(tmp_path, metastore, spark):
    catalog = {"type": "hive", "url": metastore, "prefix": "chain_", "layers": ["derived"]}
    shop = Shop(tmp_path, catalog=catalog)
    shop.three_days()
    shop.run("--from", D1, "--to", D2)
    add_step(shop, "to_date.py", SCRIPT)
    sql = "create table default.seen using parquet as select total from chain_derived_steps.to_date"
    add_step(shop, "copy.sql", sql, depends_on="to_date")
    shop.run("--date", D2)

    assert select(spark, "total", "default.seen") == [(35.25,)]


def test_the_manuals_spark_sql_step_runs(tmp_path, metastore, spark):
    shop = Shop(tmp_path, catalog={"type": "hive", "url": metastore})
    shop.three_days()
    for block in (each for each in blocks(DOCS / "steps.md") if "hive_totals" in (each.file or "")):
        shop.write(block.file, block.text.replace("thrift://metastore:9083", metastore))
    spark.sql("drop table if exists default.totals")
    for another_lakes in ("raw_shop", "clean_shop"):
        spark.sql(f"drop database if exists {another_lakes} cascade")
    shop.run("--date", D2)
    assert select(spark, "total, ds", "default.totals") == [(25.25, D2)]
    spark.sql("drop table default.totals")
