"""A table moves to the log and back, and keeps its lake and its history."""

from datetime import UTC, datetime, timedelta

import pytest

from lakehouse_tests.clock import set_time

NOW = datetime.now(UTC).replace(microsecond=0)
D1, D2 = (f"{NOW - timedelta(days=each):%F}" for each in (4, 3))


@pytest.fixture
def shop(empty_shop):
    empty_shop.project.settings(start_date=D1)
    empty_shop.execute(
        "create table t (id int primary key, v text, at timestamptz)",
        f"insert into t values (1, 'a', '{D1} 10:00Z'), (2, 'b', '{D1} 10:00Z'), (3, 'c', '2072-01-01')",
    )
    return empty_shop


def read_by(shop, capture, **options):
    shop.capture({"capture": capture}, t=options, every={"table": "t", "load": "scd2"} | options)


def assert_equal(shop):
    rows = shop.rows("select id, v from t order by id")
    assert shop.loaded() == shop.loaded("every", where="_valid_to is null") == rows


def test_from_a_cursor_to_the_log_and_back(shop, monkeypatch):
    read_by(shop, "query", cursor="at")
    with monkeypatch.context() as past:
        set_time(past, f"{D2} 09:00")
        shop.run()
    shop.execute(f"update t set v = 'a2', at = '{D2} 10:00Z' where id = 1")
    shop.run()
    dates = shop.loaded("every", "id, v, _valid_from", "id < 3")

    shop.execute("delete from t where id = 2", "update t set v = 'c2' where id = 3")
    read_by(shop, "log", cursor="at")
    shop.run()
    assert_equal(shop)
    shop.execute(
        "update t set v = 'c3', at = '2001-01-01' where id = 3", "insert into t values (4, 'd', now())"
    )
    shop.run()
    assert_equal(shop)

    read_by(shop, "query", cursor="at")
    shop.execute("update t set v = 'd2', at = now() where id = 4", "update t set v = 'c4' where id = 3")
    assert "lakehouse detach shop" in shop.run()
    assert_equal(shop)

    # The slot has been there all along, but a cursor has read later rows since.
    read_by(shop, "log", cursor="at")
    shop.execute("delete from t where id = 4")
    for command in ("run", "rebuild", "verify"):
        shop.project.cli(command)
        assert_equal(shop)
        assert shop.loaded("every", "id, v, _valid_from", "id < 3") == dates
        versions = [v for _, v, _ in shop.history("every")]
        assert versions == ["a", "a2", "b", "c", "c2", "c3", "c4", "d", "d2"]

    read_by(shop, "query", cursor="at")
    shop.project.cli("detach", "shop")
    assert "detach" not in shop.run()
    assert shop.slot() == []


@pytest.mark.slow
def test_the_cursor_is_left_out_on_the_way_and_still_dates_its_versions(shop):
    read_by(shop, "query", cursor="at")
    shop.run()
    dates = shop.loaded("every", "id, v, _valid_from", "id < 3")
    for number, options in enumerate([("log", {}), ("query", {}), ("log", {}), ("query", {"cursor": "at"})]):
        read_by(shop, options[0], **options[1])
        shop.execute(f"update t set v = 'c{number}' where id = 3")
        shop.run()
        assert_equal(shop)
        assert shop.loaded("every", "id, v, _valid_from", "id < 3") == dates


@pytest.mark.parametrize(("before", "after"), [("query", "log"), ("log", "query")])
@pytest.mark.slow
def test_a_table_without_a_cursor(shop, monkeypatch, before, after):
    read_by(shop, before)
    for day, statement in ((D1, "delete from t where id = 2"), (D2, "update t set v = 'a2' where id = 1")):
        with monkeypatch.context() as past:
            set_time(past, f"{day} 09:00")
            shop.run()
        shop.execute(statement)
    periods = shop.loaded("every", "id, v, _valid_from, _valid_to", "id > 1")
    read_by(shop, after)
    for command in ("run", "rebuild", "verify"):
        shop.project.cli(command)
        assert_equal(shop)
        assert shop.loaded("every", "id, v, _valid_from, _valid_to", "id > 1") == periods
        assert shop.history("every")[:2] == [(1, "a", False), (1, "a2", True)]
