"""What a run, `status` and a sensor read of the lake does not grow with its days."""

import os
from datetime import date, timedelta

import pytest

from lakehouse.lake import folder_store
from lakehouse.lake.folder_store import FolderStore
from lakehouse.lake.lake import open_lake
from lakehouse.pipeline.arrivals import find_arrivals
from lakehouse.pipeline.sweep.sweep import sweep_due
from lakehouse.sources.reader import open_reader
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1


def day(number):
    return date.fromisoformat(D1) + timedelta(number)


@pytest.fixture
def grow(shop, monkeypatch):
    monkeypatch.setattr(folder_store, "_FINE_TICK", 0)

    def to(days):
        set_time(monkeypatch, f"{day(days)} 12:00")
        shop.execute("DELETE FROM orders")
        for number in range(days):
            shop.put(number, "new", f"{day(number)} 10:00:00")
        shop.run()
        shop.run()

    return to


def reads(shop, monkeypatch):
    def tick():
        source = (project := shop.load()).sources["shop"]
        assert not find_arrivals(source, open_lake(project), open_reader(source), with_unfinished=True).work

    counts = []
    for action in (shop.run, lambda: shop.cli("status"), tick):
        keys = []
        with monkeypatch.context() as patch:
            for name in ("get", "open", "listing"):
                patch.setattr(FolderStore, name, noting(getattr(FolderStore, name), keys))
            action()
        counts.append(len(keys))
    return counts


def noting(read, keys):
    return lambda store, key: keys.append(key) or read(store, key)


def test_reads_stay_level(shop, grow, monkeypatch):
    grow(20)
    early = reads(shop, monkeypatch)
    grow(60)
    assert reads(shop, monkeypatch) == early
    assert shop.orders() == [(number, "new") for number in range(60)]


def test_a_sweep_that_is_not_due_lists_no_days(shop, grow, monkeypatch):
    shop.tables(orders={"key": "id", "cursor": "at", "sweep": "0 3 * * *"})
    grow(3)
    shop.cli("sweep", "shop.orders")
    folders = []
    monkeypatch.setattr(FolderStore, "listing", noting(FolderStore.listing, folders))
    assert not list(sweep_due(shop.load().tables, "later"))
    assert folders == []


def test_a_manifest_with_a_damaged_column_is_named(shop, grow):
    grow(3)
    manifest = shop.folder / f"lake/clean/shop/orders/ds={day(1)}/_manifest.json"
    manifest.write_text(manifest.read_text().replace('"bigint"', '"bigin"'))
    said = shop.run(status=1)
    assert f"ds={day(1)}/_manifest.json in the lake is damaged: Value error, unknown type 'bigin'" in said


def test_an_old_day_that_is_damaged_still_stops_the_run(shop, grow):
    grow(20)
    manifest = shop.folder / f"lake/raw/shop/orders/ds={day(2)}/_manifest.json"
    status, whole = manifest.stat(), manifest.read_bytes()
    manifest.write_bytes(b" " * len(whole))
    os.utime(manifest, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "is damaged" in shop.run(status=1)

    manifest.write_bytes(whole)
    next(manifest.parent.glob("*.parquet")).unlink()
    assert "is missing" in shop.run(status=1)


def test_days_that_load_together_are_all_counted(shop, monkeypatch):
    set_time(monkeypatch, f"{day(12)} 12:00")
    for number in range(12):
        shop.put(number, "new", f"{day(number)} 10:00:00")
    [summary] = shop.rows("run")
    assert (summary["days"], summary["read"], summary["loaded"]) == (13, 12, 12)
    assert {status for _, status in shop.states().values()} == {"loaded"}
    assert shop.sql("SELECT count(*), sum(row_count)::int FROM _lakehouse.loads") == [(13, 12)]
    shop.cli("verify")
