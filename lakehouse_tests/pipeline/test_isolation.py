"""One table's failure: whom it holds back, and that the run says so."""

import shutil

import pytest

from lakehouse.errors import TransientError
from lakehouse.lake.lake import open_lake
from lakehouse.sources.sql.reader import SqlReader
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3

POSITIVE = {"type": "expect_column_values_to_be_between", "column": "price", "min_value": 0}


def configure(shop, atomic=True, **products):
    tables = {"products": {"key": "sku", **products}, "orders": {"key": "id", "cursor": "at"}}
    shop.source("shop", type="sql", url="sqlite:///shop.db", atomic=atomic, tables=tables)


@pytest.fixture
def shop(shop, monkeypatch):
    """Both tables are loaded, and order 2 is not yet."""
    shop.execute("CREATE TABLE products (sku TEXT, price INTEGER)")
    shop.execute("INSERT INTO products VALUES ('a', 5)")
    shop.put(1, "new", f"{D1} 10:00:00")
    configure(shop)
    set_time(monkeypatch, f"{D2} 15:00")
    shop.run()
    shop.put(2, "new", f"{D2} 14:00:00")
    return shop


def prices(shop):
    return shop.sql("SELECT sku, price FROM shop.products")


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("DELETE FROM products", "No rows came"), ("DROP TABLE products", "no table 'products'")],
)
def test_an_emptied_or_dropped_table_keeps_its_rows_and_fails_alone(shop, monkeypatch, statement, cause):
    shop.execute(statement)
    output = shop.run(status=1)
    assert f"failed: shop.products {D2}" in output
    assert cause in output
    assert "held back" not in output
    assert (prices(shop), shop.orders()) == ([("a", 5)], [(1, "new"), (2, "new")])
    assert shop.rows("status", "shop.products")[-1]["status"] == "failed"

    set_time(monkeypatch, f"{D3} 15:00")
    shop.execute("CREATE TABLE IF NOT EXISTS products (sku TEXT, price INTEGER)")
    shop.execute("INSERT INTO products VALUES ('b', 6)")
    shop.run()
    assert prices(shop) == [("b", 6)]
    shop.cli("verify")


def test_a_day_on_which_a_table_was_missing_is_recorded_as_not_captured(shop, monkeypatch):
    shop.execute("ALTER TABLE products RENAME TO away")
    set_time(monkeypatch, f"{D3} 15:00")
    shop.run(status=1)
    shop.execute("ALTER TABLE away RENAME TO products")
    set_time(monkeypatch, "2024-01-04 15:00")
    shop.run()
    assert [row["state"] for row in shop.rows("status", "shop.products")] == [
        "sealed",
        "not_captured",
        "open",
    ]
    assert open_lake(shop.load()).run_log.current().failures == ()


def test_an_open_day_without_a_key_loses_its_last_row_only_if_the_table_has_others(shop):
    shop.tables(log={"table": "orders", "cursor": "at", "sweep": False})
    shop.run()
    shop.execute("DELETE FROM orders")
    assert "`allow_empty: true`" in shop.run(status=1)
    assert shop.sql("SELECT id FROM shop.log ORDER BY id") == [(1,), (2,)]
    shop.put(1, "new", f"{D1} 10:00:00")
    shop.run()
    assert shop.sql("SELECT id FROM shop.log") == [(1,)]


def fail_a_check(shop, atomic):
    shop.execute("UPDATE products SET price = -1")
    configure(shop, atomic, checks=[POSITIVE])


def name_a_missing_column(shop, atomic):
    configure(shop, atomic, select=["cost"])


def change_the_key(shop, atomic):
    configure(shop, atomic, key="price")


def lose_raw(shop, atomic):
    shutil.rmtree(shop.folder / "lake/raw/shop/products")
    configure(shop, atomic)


FAULTS = [fail_a_check, name_a_missing_column, change_the_key, lose_raw]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_names_what_is_held_back_and_the_option_that_frees_it(shop, fault):
    fault(shop, atomic=True)
    (warning,) = [each for each in shop.attempt().warnings if "held back" in each]
    assert "another table: orders." in warning
    assert "`atomic: false`" in warning
    assert shop.orders() == [(1, "new")]

    fault_file = shop.folder / "sources/shop.yaml"
    fault_file.write_text(fault_file.read_text().replace("atomic: true", "atomic: false"))
    output = shop.run(status=1)
    assert f"failed: shop.products {D2}" in output
    assert "held back" not in output
    assert (prices(shop), shop.orders()) == ([("a", 5)], [(1, "new"), (2, "new")])


def test_a_fault_of_the_whole_source_holds_nothing_back(shop):
    (shop.folder / "shop.db").unlink()
    assert "held back" not in shop.run(status=1)


def test_a_table_that_keeps_timing_out_holds_back_no_day_of_another(shop, monkeypatch):
    read = SqlReader.read

    def timing_out(reader, table, window):
        if table.name == "products":
            raise TransientError("Timed out.")
        return read(reader, table, window)

    configure(shop, atomic=False)
    monkeypatch.setattr(SqlReader, "read", timing_out)
    set_time(monkeypatch, "2024-01-05 15:00")
    shop.put(3, "new", "2024-01-03 10:00:00")
    shop.put(4, "new", "2024-01-05 10:00:00")
    assert "Timed out." in shop.run(status=1)
    assert [order for order, _ in shop.orders()] == [1, 2, 3, 4]


def test_a_referenced_table_loads_first(shop):
    shop.execute("INSERT INTO products VALUES ('b', 2)")
    shop.execute("UPDATE products SET price = 1 WHERE sku = 'a'")
    configure(shop, atomic=False, references={"price": "orders.id"})
    assert not [each for each in shop.attempt().warnings if "references" in each]


def test_a_file_that_was_empty_for_a_day_does_not_fail_for_ever(shop, monkeypatch):
    shop.source("office", type="files", url=".", tables={"staff": {"path": "staff.csv"}})
    for day, text, status in ((D2, "id\n1\n", 0), (D3, "id\n", 1), ("2024-01-04", "id\n2\n", 0)):
        set_time(monkeypatch, f"{day} 15:00")
        shop.write("staff.csv", text)
        shop.run("office", status=status)
    assert shop.sql("SELECT id FROM office.staff") == [(2,)]
