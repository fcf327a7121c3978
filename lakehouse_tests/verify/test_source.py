import os

import pytest

from lakehouse_tests.pipeline.conftest import Shop
from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.verify.store import differences, materialize, order

pytestmark = pytest.mark.heavy

TODAY = "2024-01-04"


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    for number, day in enumerate([D1, D1, D2, D2], start=1):
        shop.put(number, "new", f"{day} 10:00:00")
    return shop


def load(shop, *days, **options):
    assert not materialize(shop, "shop.orders", *days, **options)


def test_late_rows_and_hard_deletes_are_found_and_moved_rows_are_not(shop):
    load(shop, D1, D2)
    shop.put(1, "paid", f"{TODAY} 09:00:00")
    shop.put(2, "paid", f"{D3} 09:00:00")
    shop.put(8, "new", f"{TODAY} 09:00:00")
    shop.cli("verify", "--source")

    shop.put(7, "new", f"{D1} 23:59:50")
    shop.put(3, "paid", f"{D2} 11:00:00")
    shop.execute("DELETE FROM orders WHERE id = 4")
    shop.cli("verify")
    assert differences(shop, "--source") == [
        ("shop.orders", D1, "source", "1 row at the source and not in the lake, such as 7"),
        ("shop.orders", D2, "source", "1 row at the source and not in the lake, such as 3"),
        ("shop.orders", D2, "source", "1 key in the lake and no longer at the source, such as 4"),
    ]
    assert len(differences(shop, "--source", "--date", D1)) == 1

    shop.tables(orders={"key": "id", "cursor": "at", "sweep": "0 3 * * *"})
    load(shop, D1, D2, refresh=True)
    shop.cli("sweep")
    shop.cli("verify", "--source")
    shop.put(4, "new", f"{D2} 10:00:00")
    assert [problem for *_, problem in differences(shop, "--source")] == [
        "1 key deleted by a sweep and at the source again, such as 4"
    ]


def test_a_day_that_was_skipped_is_found(shop):
    load(shop, D1, D3)
    assert differences(shop, "--source") == [
        ("shop.orders", D2, "source", "2 rows at the source and not in the lake, such as 3, 4")
    ]


def test_a_keyless_table_is_compared_day_by_day(shop):
    shop.tables(orders={"cursor": "at"})
    load(shop, D1, D2)
    shop.cli("verify", "--source")
    shop.put(7, "new", f"{D2} 23:59:50")
    assert differences(shop, "--source") == [
        ("shop.orders", D2, "source", "1 row at the source and not in the lake")
    ]


def test_a_table_of_the_present_is_compared_with_its_newest_capture_without_showing_sensitive_keys(shop):
    shop.tables(orders={"key": "id", "sensitive": ["id"]})
    load(shop, TODAY)
    shop.cli("verify", "--source")
    shop.execute("UPDATE orders SET id = 9 WHERE id = 1")
    assert [(day, problem) for _, day, _, problem in differences(shop, "--source")] == [
        (TODAY, "1 row at the source and not in the lake"),
        (TODAY, "1 key in the lake and no longer at the source"),
    ]


def test_rejected_rows_are_accounted_for(store):
    store.table(key="id", cursor="at", columns={"total": "double"})
    store.holds(order(1, D1), order(2, D1, total="much"), order(None, D1))
    assert not store.load_days(D1)
    assert len(store.rows("rejected", "shop.orders")) == 2
    store.cli("verify", "--source")


def test_a_source_that_cannot_be_read_does_not_pass(shop):
    load(shop, D1)
    shop.execute("DROP TABLE orders")
    ((_, _, layer, problem),) = differences(shop, "--source")
    assert layer == "source"
    assert "not compared" in problem


def test_a_file_that_came_late_is_found(tmp_path):
    project = ProjectFolder(tmp_path)
    project.source("shop", type="files", url="in", tables={"orders": {"path": "{ds}/*.csv"}})
    os.utime(project.write(f"in/{D1}/a.csv", "id\n1\n"), (0, 0))
    load(project, D1, D2)
    project.cli("verify", "--source")
    os.utime(project.write(f"in/{D2}/b.csv", "id\n2\n"), (0, 0))
    assert differences(project, "--source") == [("shop.orders", D2, "source", "files are new or changed")]
