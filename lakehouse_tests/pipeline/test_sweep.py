from datetime import datetime

import dagster as dg
import psycopg
import pytest

from lakehouse.lake.lake import open_lake
from lakehouse.orchestration.sweeps import build_sweeps
from lakehouse.pipeline.sweep.comparison import Comparison
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.verify.store import Store, materialize, order

SWEPT = {"key": "id", "cursor": "at", "sweep": "0 3 * * *"}


@pytest.fixture(autouse=True)
def on_the_third_day(monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")


@pytest.fixture
def shop(shop):
    shop.tables(orders=SWEPT)
    for number in (1, 2, 3):
        shop.put(number, "new", f"{D2} 10:00:00")
    load(shop, D2)
    return shop


def load(project, *days, **options):
    assert not materialize(project, "shop.orders", *days, **options)


def ids(project, column="id"):
    return [number for (number,) in project.sql(f"SELECT {column} FROM shop.orders ORDER BY 1")]


def sweep(project, *arguments):
    (row,) = project.rows("sweep", *arguments)
    return row["deleted"], row["restored"]


def test_a_deleted_key_stays_deleted_whatever_runs_afterwards(shop, monkeypatch):
    shop.execute("DELETE FROM orders WHERE id = 2")
    load(shop, D3)
    assert ids(shop) == [1, 2, 3]
    assert sweep(shop) == (1, 0)
    assert sweep(shop) == (0, 0)
    assert ids(shop) == [1, 3]
    assert shop.glob("raw/shop/orders", "SELECT id FROM files WHERE _raw_swept_at IS NOT NULL") == [(2,)]

    shop.put(2, "older", f"{D1} 10:00:00")
    load(shop, D1)
    shop.execute("DELETE FROM orders WHERE id = 2")
    assert ids(shop) == [1, 3]

    shop.put(4, "new", f"{D3} 11:00:00")
    load(shop, D3)
    set_time(monkeypatch, "2024-01-04 12:00")
    for options in ({}, {"refresh": True}, {"refresh": True, "replace": True}):
        load(shop, D3, **options)
        assert ids(shop) == [1, 3, 4]
    assert shop.states()[D3] == ("sealed", "loaded")

    (shop.folder / "shop.db").unlink()
    (shop.folder / "warehouse.duckdb").unlink()
    shop.cli("rebuild")
    assert ids(shop) == [1, 3, 4]
    shop.cli("verify")


def test_a_key_that_came_and_went_today_stays_deleted_when_the_day_is_sealed(shop, monkeypatch):
    shop.put(4, "new", f"{D3} 11:00:00")
    load(shop, D3)
    shop.execute("DELETE FROM orders WHERE id = 4")
    assert sweep(shop) == (1, 0)
    set_time(monkeypatch, "2024-01-04 12:00")
    load(shop, D3)
    assert ids(shop) == [1, 2, 3]


def test_a_key_that_comes_back_lives_again(shop):
    shop.execute("DELETE FROM orders WHERE id > 1")
    assert sweep(shop) == (2, 0)
    shop.put(2, "newer", f"{D3} 08:00:00")
    load(shop, D3)
    assert shop.orders() == [(1, "new"), (2, "newer")]

    shop.put(3, "new", f"{D2} 10:00:00")  # As from a backup: no day would ever bring it again.
    assert sweep(shop) == (0, 1)
    shop.cli("rebuild")
    assert shop.orders() == [(1, "new"), (2, "newer"), (3, "new")]


def test_a_sweep_that_would_delete_everything_needs_force(shop):
    shop.execute("DELETE FROM orders")
    assert "3 of 3 keys are not at the source" in shop.cli("sweep", status=1).output
    assert ids(shop) == [1, 2, 3]
    assert not shop.raw_files(D3)
    assert sweep(shop, "--force") == (3, 0)
    assert ids(shop) == []


@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_rows_that_arrive_during_a_sweep_are_kept(shop, monkeypatch, mode):
    shop.tables(orders={**SWEPT, "load": mode})
    shop.cli("rebuild")
    shop.execute("DELETE FROM orders WHERE id > 1")
    spare = Comparison.spare

    def read_between_inserts(comparison, batches):
        shop.put(3, "new", f"{D2} 10:00:00")
        spare(comparison, batches)
        shop.put(2, "again", f"{D3} 11:59:00")
        shop.put(4, "new", f"{D3} 11:59:00")
        load(shop, D3)

    monkeypatch.setattr(Comparison, "spare", read_between_inserts)
    assert sweep(shop) == (0, 0)
    current = "WHERE _valid_to IS NULL" if mode == "scd2" else ""
    assert shop.sql(f"SELECT id FROM shop.orders {current} ORDER BY id") == [(1,), (2,), (3,), (4,)]


def test_scd2_closes_the_version_on_postgres(tmp_path, postgres_url):
    store = Store(tmp_path, timezone="Asia/Kolkata", warehouse={"type": "postgres", "url": postgres_url})
    store.table(**SWEPT, load="scd2")
    store.holds(order(1, D1), order(2, D1))
    load(store, D1)
    store.holds(order(1, D2))
    assert sweep(store) == (1, 0)
    assert store.sql("SELECT id, _valid_to FROM shop.orders ORDER BY id") == [
        (1, None),
        (2, f"{D3}T11:00:00+00:00"),
    ]
    store.cli("verify", "--source")


def test_turning_sweeps_on_keeps_the_table_and_keeping_deletes_brings_no_empty_rows(tmp_path):
    store = Store(tmp_path)
    store.table(key="id", cursor="at")
    store.holds(order(1, D1), order(2, D2))
    load(store, D1, D2)
    assert "None of these tables is swept" in store.cli("sweep", status=2).output
    store.table(**SWEPT)
    store.holds(order(1, D1))
    assert sweep(store) == (1, 0)
    assert ids(store) == [1]
    assert store.sql("SELECT count(*) FROM shop.orders__items") == [(1,)]

    store.table(key="id", cursor="at", deletes="keep")
    store.cli("rebuild")
    assert store.sql("SELECT id, state FROM shop.orders ORDER BY id") == [(1, "new"), (2, "new")]


def test_a_row_that_cannot_be_read_is_not_taken_for_a_deletion(tmp_path):
    store = Store(tmp_path)
    store.write(
        "shaping.py", "def halve(row):\n    return row | {'id': row['id'] // 2, 'total': row['total'] / 2}\n"
    )
    store.table(**SWEPT, transform="shaping:halve")
    store.holds(order(2, D1), order(4, D1), order(6, D1))
    load(store, D1)
    store.holds(order(2, D1), order(4, D1))
    assert sweep(store) == (1, 0)
    assert ids(store) == [1, 2]

    store.holds(order(2, D1), order(4, D1, total=None))
    assert "keys cannot be read" in store.cli("sweep", status=1).output
    assert ids(store) == [1, 2]


def test_masked_and_erased_keys_are_neither_swept_nor_differences(tmp_path):
    store = Store(tmp_path)
    store.table(**SWEPT, mask={"id": "hash"})
    store.holds(*(order(f"{name}@example.com", D1, name) for name in ("ann", "bob", "eve")))
    load(store, D1)
    store.cli("forget", "shop.orders", "--where", "state=eve", "--yes")
    store.cli("verify", "--source")

    store.holds(*(order(f"{name}@example.com", D1, name) for name in ("ann", "eve")))
    assert sweep(store) == (1, 0)
    assert ids(store, "state") == ["ann"]
    assert "example.com" not in str(store.glob("raw/shop/orders"))

    store.cli("forget", "shop.orders", "--where", "state=bob", "--yes")
    assert store.glob("raw/shop/orders", "SELECT count(*) FROM files") == [(1,)]
    store.cli("verify", "--source")


def test_postgres_keys_keep_their_exact_values(tmp_path, postgres_url):
    project = ProjectFolder(tmp_path)
    project.source("shop", type="sql", url=postgres_url, tables={"orders": {**SWEPT, "key": ["id", "lot"]}})
    with psycopg.connect(postgres_url, autocommit=True) as database:
        database.execute(
            "CREATE TABLE orders AS SELECT md5('a')::uuid AS id, 9007199254740992.5::numeric + n AS lot, n, "
            f"timestamptz '{D2} 10:00:00.123456Z' AS at FROM generate_series(0, 2) AS n"
        )
        load(project, D2)
        database.execute("DELETE FROM orders WHERE n = 1")
    assert sweep(project) == (1, 0)
    assert ids(project, "n") == [0, 2]
    assert project.glob("raw/shop/orders", 'SELECT count(DISTINCT (id, lot, "at")) FROM files') == [(3,)]


def test_mongodb_with_a_nested_composite_key(tmp_path, mongo):
    project, orders = ProjectFolder(tmp_path), mongo.client[mongo.database].orders
    options = {**SWEPT, "key": ["_id", "shop.code"], "cursor": "meta.at"}
    project.source("shop", type="mongodb", url=mongo.url, database=mongo.database, tables={"orders": options})
    orders.insert_many(
        {"n": n, "shop": {"code": "007"}, "meta": {"at": datetime(2024, 1, 2)}} for n in range(3)
    )
    load(project, D2)
    orders.delete_one({"n": 1})
    orders.update_one({"n": 2}, {"$set": {"meta.at": None}})
    assert sweep(project) == (1, 0)
    load(project, D3)
    project.cli("rebuild")
    assert ids(project, "n") == [0, 2]


def test_the_scheduled_job_sweeps_and_records_what_it_loaded(shop):
    (schedule,) = build_sweeps(shop.load())
    dg.Definitions.validate_loadable(dg.Definitions(schedules=[schedule]))
    assert schedule.cron_schedule == "0 3 * * *"
    shop.execute("DELETE FROM orders WHERE id = 2")
    result = schedule.job.execute_in_process()
    assert ids(shop) == [1, 3]
    log = open_lake(shop.load()).run_log
    [run] = log.entries([log.current().sequence])
    assert (run.id, list(map(str, run.changed[run.tables[0]]))) == (result.run_id, [D3])

    shop.execute("DELETE FROM orders")
    assert not schedule.job.execute_in_process(raise_on_error=False).success
