"""What is particular to a large day's rows that skip the ranking. The random histories check the rest."""

import pytest

from lakehouse.destinations.sql.modes import succession
from lakehouse_tests.warehouse.feeding import only_on


@pytest.fixture(autouse=True)
def every_day_is_large(monkeypatch):
    monkeypatch.setattr(succession, "FEWEST_ROWS", 0)


@only_on("postgres")
def test_postgres_overwrites_a_row_on_its_page_with_what_an_insert_would_give(site):
    site.table(key="id").put(1, [{"id": n, "v": "old", "w": 1} for n in range(1000)])
    site.sql("ALTER TABLE s.t ADD COLUMN own INT DEFAULT 5; UPDATE s.t SET own = 6 WHERE id = 0")

    result = site.put(2, [{"id": n, "v": "new"} for n in (0, 500, 2000)])

    site.sql("SELECT pg_stat_force_next_flush()")
    assert site.sql("SELECT n_tup_hot_upd, n_tup_del FROM pg_stat_user_tables WHERE relname = 't'") == [
        (3, 0)
    ]
    assert site.sql("SELECT id, w, own, _load_id FROM s.t WHERE v = 'new' ORDER BY id") == [
        (n, None, 5, "load-2") for n in (0, 500, 2000)
    ]
    assert (result.counts.loaded["t"], result.counts.removed["t"]) == (3, 2)


@only_on("duckdb", "postgres")
def test_rows_may_swap_values_under_a_unique_index(site):
    site.table(key="id").put(1, [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}])
    site.sql("CREATE UNIQUE INDEX by_v ON s.t (v)")

    result = site.put(2, [{"id": 1, "v": "b"}, {"id": 2, "v": "a"}, {"id": 3, "v": "c"}, {"id": 3, "v": "d"}])

    assert site.sql("SELECT id, v FROM s.t ORDER BY id") == [(1, "b"), (2, "a"), (3, "d")]
    assert (result.counts.loaded["t"], result.counts.removed["t"], result.counts.superseded) == (3, 2, 1)
