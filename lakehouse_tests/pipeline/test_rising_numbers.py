"""A cursor that is a rising number, with sweeps off so that they hide nothing."""

import psycopg
import pytest

from lakehouse.sources.sql.reader import SqlReader
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder

BY_ID = {"cursor": "id", "sweep": False}


def found(project, table="orders"):
    return project.sql(f"SELECT id, _ds FROM shop.{table} ORDER BY id")


@pytest.mark.parametrize("key", [{"key": "id"}, {}])
def test_rows_go_under_the_day_that_found_them_beside_a_time_cursor(shop, monkeypatch, key):
    shop.tables(orders=BY_ID | key, timed={"table": "orders", "cursor": "at", "sweep": False})
    shop.put(1, "new", f"{D1} 10:00")
    set_time(monkeypatch, f"{D2} 12:00")
    assert "usable time" not in shop.run()
    shop.put(2, "new", f"{D2} 13:00")
    shop.run()
    shop.put(3, "new", f"{D2} 14:00")
    set_time(monkeypatch, f"{D3} 12:00")
    shop.run()
    shop.run("--from", D1, "--refresh")
    assert found(shop) == [(1, D2), (2, D2), (3, D3)]
    assert found(shop, "timed") == [(1, D1), (2, D2), (3, D2)]
    shop.cli("verify", "--source")


def test_an_id_that_commits_after_a_greater_one_is_loaded(tmp_path, postgres_url, monkeypatch):
    project = ProjectFolder(tmp_path)
    project.source("shop", type="sql", url=postgres_url, tables={"orders": BY_ID})
    insert = "INSERT INTO orders DEFAULT VALUES"
    with psycopg.connect(postgres_url, autocommit=True) as quick, psycopg.connect(postgres_url) as slow:
        quick.execute("CREATE TABLE orders (id bigserial PRIMARY KEY)")
        for before, after in ((f"{D1} 12:00", f"{D1} 12:01"), (f"{D1} 23:59", f"{D2} 09:00")):
            slow.execute(insert)
            quick.execute(insert)
            set_time(monkeypatch, before)
            project.run()
            slow.commit()
            set_time(monkeypatch, after)
            project.run()
            assert len(found(project)) == quick.execute("SELECT count(*) FROM orders").fetchone()[0]
    assert found(project) == [(number, D1) for number in (1, 2, 3, 4)]


def test_the_name_the_size_or_the_option_tells_a_number_from_a_time(shop, monkeypatch):
    shop.execute("CREATE TABLE events (id INTEGER, seq INTEGER, at INTEGER)")
    cursors = {"id": {"cursor": "id"}, "seq": {"cursor": "seq"}, "at": {"cursor": "at"}}
    cursors["stated"] = {"cursor": "at", "cursor_type": "number"}
    shop.tables(**{name: {"table": "events", "sweep": False} | each for name, each in cursors.items()})
    noon = 1_704_110_400
    for day, seq in ((D2, 999_999_999), (D3, 1_000_000_001)):
        shop.execute(
            "INSERT INTO events VALUES (?, ?, ?)", noon * 10**9 + seq, seq, noon + 86400 * (day == D3)
        )
        set_time(monkeypatch, f"{day} 18:00" if day == D3 else f"{day} 00:30")
        shop.run()
    days = {name: [day for _, day in found(shop, f'"{name}"')] for name in cursors}
    assert days == {"id": [D2, D3], "seq": [D2, D3], "at": [D1, D2], "stated": [D2, D3]}


def test_a_lake_that_filed_the_ids_under_its_first_day_goes_on_after_them(shop, monkeypatch):
    shop.tables(orders=BY_ID)
    shop.put(1, "new", D1)
    set_time(monkeypatch, f"{D2} 12:00")
    with monkeypatch.context() as patch:
        patch.setattr(SqlReader, "cursor_numbers", lambda *_: None)
        shop.run()
    shop.put(2, "new", D1)
    shop.run()
    shop.run("--date", D1, "--refresh")
    assert found(shop) == [(1, D1), (2, D2)]


@pytest.mark.parametrize("key", [{"key": "id"}, {}])
def test_by_default_the_table_equals_its_source_whatever_happens_to_old_ids(shop, monkeypatch, key):
    shop.tables(orders={"cursor": "id"} | key)
    for number in (2, 3, 5):
        shop.put(number, "new", D1)
    for day in (D1, D2):
        set_time(monkeypatch, f"{day} 12:00")
        shop.run()
    shop.put(4, "late", D1)
    shop.put(6, "new", D1)
    for day in (D2, D2, D3):
        set_time(monkeypatch, f"{day} 13:00")
        shop.run()
        assert shop.orders() == [(2, "new"), (3, "new"), (4, "late"), (5, "new"), (6, "new")]
    shop.execute("DELETE FROM orders WHERE id = 3")
    shop.put(2, "paid", D1)
    shop.run()
    shop.run("--from", D1, "--refresh")
    assert shop.orders() == [(2, "paid"), (4, "late"), (5, "new"), (6, "new")]
    shop.cli("verify", "--source")
