"""A run skips the comparison of a small table only where it would find nothing."""

import random

import psycopg
import pytest

from lakehouse.pipeline.sweep import sweep
from lakehouse.pipeline.sweep.comparison import Comparison
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3


@pytest.fixture(autouse=True)
def compared(monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")
    calls, find = [], Comparison.find_differences
    monkeypatch.setattr(Comparison, "find_differences", lambda self: calls.append(1) or find(self))
    return calls


def test_a_table_is_compared_only_after_a_change(shop, compared):
    shop.put(1, "new", f"{D1} 10:00:00")
    shop.put(2, "new", f"{D2} 10:00:00")
    shop.run()
    shop.put(3, "new", f"{D3} 10:00:00")
    shop.run()
    assert not compared

    shop.put(1, "paid", f"{D3} 11:00:00")
    shop.run()
    shop.run()
    assert len(compared) == 1

    shop.execute("UPDATE orders SET state = 'lost' WHERE id = 2")
    assert "1 row changed without a newer cursor" in shop.run()
    assert shop.orders() == [(1, "paid"), (2, "lost"), (3, "new")]


def test_an_agreement_ends_with_the_rule_that_it_was_made_under(shop):
    shop.tables(orders={"key": "id", "cursor": "at", "deletes": "keep"})
    shop.put(1, "new", f"{D1} 10:00:00")
    shop.put(2, "new", f"{D1} 10:00:00")
    shop.run()
    shop.execute("DELETE FROM orders WHERE id = 2")
    shop.run()
    assert shop.orders() == [(1, "new"), (2, "new")]

    shop.tables(orders={"key": "id", "cursor": "at"})
    shop.run()
    assert shop.orders() == [(1, "new")]


def test_the_warehouse_follows_a_source_that_returns_to_former_states(shop):
    draw, rows = random.Random(5), {0: "kept"}
    shop.put(0, "kept", f"{D1} 10:00:00")
    for _ in range(10):
        order, state = draw.randint(1, 2), draw.choice(["new", "paid", None])
        if state:
            shop.put(order, state, f"{D1} 10:00:00")
            rows[order] = state
        else:
            shop.execute("DELETE FROM orders WHERE id = ?", order)
            rows.pop(order, None)
        shop.run()
        assert shop.orders() == sorted(rows.items())


def test_sums_of_checksums_stand_in_for_a_larger_table(shop, postgres_url, compared, monkeypatch):
    monkeypatch.setattr(sweep, "_LEAST_ROWS_FOR_CHECKSUMS", 2)
    shop.source("shop", type="sql", url=postgres_url, tables={"orders": {"key": "id", "cursor": "at"}})
    with psycopg.connect(postgres_url, autocommit=True) as source:
        source.execute("CREATE TABLE orders (id int, state text, at timestamptz)")
        source.execute(f"INSERT INTO orders VALUES (1, 'a', '{D1}'), (2, 'b', '{D1}')")
        shop.run()
        shop.run()
        assert len(compared) == 1

        source.execute("UPDATE orders SET id = 3 - id")
        shop.run()
    assert shop.orders() == [(1, "b"), (2, "a")]
