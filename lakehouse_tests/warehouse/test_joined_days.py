"""A rebuild or a backfill loads several small days at once, and gives what loading them one by one gave."""

import random

import pytest

from lakehouse.destinations.sql import joined_days, table_load
from lakehouse_tests.warehouse.feeding import day, only_on

DAYS = 8


def draw_row(draw):
    return {
        "id": draw.randint(1, 4),
        "at": f"2024-01-0{draw.randint(1, DAYS)}T00:00:00",
        "v": draw.randint(1, 2),
        "gone": draw.random() < 0.15,
        "items": [{"n": n} for n in range(draw.randint(1, 2))],
    }


@only_on("duckdb", "postgres")
@pytest.mark.parametrize(
    "options",
    [
        {"load": "append"},
        {"load": "merge", "key": ["id"], "cursor": "at", "deleted": "gone"},
        {"load": "scd0", "key": ["id"], "cursor": "at"},
        {"load": "scd2", "key": ["id"], "cursor": "at"},
        {"load": "scd2", "key": ["id"], "deleted": "gone"},
        {"load": "merge", "key": ["id"], "full": True},
        {"load": "replace", "full": True},
    ],
    ids=lambda options: "-".join([options["load"], *list(options)[2:]]),
)
def test_joined_days_give_the_rows_that_single_days_did(site, options, monkeypatch):
    def contents():
        dates = ", _valid_from, _valid_to" if options["load"] == "scd2" else ""
        items = site.sql("SELECT _row_id, _parent_id FROM s.t__items ORDER BY 1")
        return site.sql(f"SELECT _row_id, id, v{dates} FROM s.t ORDER BY 1"), items, site.loaded_days()

    draw, lengths = random.Random(str(options)), []
    site.table(**options)
    for number in range(1, DAYS + 1):
        site.put(number, [draw_row(draw) for _ in range(4)])
    one_by_one = contents()
    monkeypatch.setattr(joined_days, "MOST_ROWS", 36)
    monkeypatch.setattr(table_load, "joined", lambda run: lengths.append(len(run)) or joined_days.joined(run))

    site.rebuild()

    assert contents() == one_by_one
    assert "full" in options or 1 < len(lengths) < DAYS
    assert [result.changed for number in (1, DAYS) for result in site.load(number)] == [False, False]

    site.sql("DROP TABLE s.t")
    site.load(1, DAYS)  # The days between them go into a table that has earlier and later ones.
    tables, between = list(site.source.tables.values()), [day(number) for number in range(2, DAYS)]

    assert list(site.warehouse.load_together(tables, between, "together")) == between
    assert contents() == one_by_one
    assert site.warehouse.load_together(tables, between, "again") == {}
