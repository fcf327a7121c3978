"""A revision is kept only while it holds a row that a later one lacks."""

import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1

AT = f"{D1} 10:00:00"


@pytest.fixture
def events(shop, monkeypatch):
    """An open day without a key, read in the order of `id`."""
    set_time(monkeypatch, f"{D1}T12:00")
    monkeypatch.setattr("lakehouse.pipeline.clean.revisions._PROBE_ROWS", 2)
    shop.tables(orders={"cursor": "at", "query": "select * from orders order by id"})
    return shop


def load(shop, *ids, status=0):
    shop.execute("DELETE FROM orders")
    for each in ids:
        shop.execute("INSERT INTO orders VALUES (?, 'new', ?)", each, AT)
    shop.run("--date", D1, status=status)
    return [row["revision"] for row in shop.rows("restore", "shop.orders", "--date", D1)]


def test_rows_that_are_only_added_leave_no_revision(events):
    for ids in ([5], [5, 6, 7], [5, 6, 7, 8, 8], [1, 5, 6, 7, 7, 8, 8]):
        assert load(events, *ids) == []
    assert list(events.folder.glob("lake/revisions/*/*/*/*")) == []
    events.cli("verify")


@pytest.mark.parametrize(
    "later", [[1, 2, 3, 4, 5, 6], [0, 1, 2, 3, 3, 4, 6, 7], [2, 3, 3, 4, 5, 6], [1, 2, 3, 3, 4]]
)
def test_a_revision_stays_until_its_rows_are_back(events, later):
    load(events, 1, 2, 3, 3, 4, 5)
    assert load(events, *later) == [1]
    assert load(events, 0, 1, 2, 3, 3, 4, 5, 6, 7) == []


def test_the_last_good_revision_stays_while_the_day_fails(events):
    check = {"type": "expect_column_values_to_be_between", "column": "id", "min_value": 0}
    events.tables(orders={"cursor": "at", "checks": [check]})
    load(events, 1)
    assert load(events, 1, -1, status=1) == [1]
    events.cli("rebuild", status=1)
    assert events.orders() == [(1, "new")]
    assert load(events, 1, 2) == [2]
