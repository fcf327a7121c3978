"""Checks leave a day that only grows the cost of its new rows, and give the results of the whole day."""

# ruff: noqa: F811

import random

from lakehouse.lake.lake import Lake
from lakehouse_tests.clock import set_time
from lakehouse_tests.pipeline.test_growing_days import change, cleaned, feed  # noqa: F401
from lakehouse_tests.project import D2
from lakehouse_tests.quality.test_large_days import check, when

UNIQUE = check("column_values_to_be_unique", "id")


def rows(*ids):
    return [{"id": each, "amount": 1} for each in ids]


def test_new_rows_alone_are_cleaned_and_the_results_are_those_of_a_rebuild(feed, cleaned):
    checks = [
        check("column_values_to_be_between", "amount", max_value=20, on_fail="reject"),
        check("column_values_to_be_in_set", "n", value_set=[0], table="items"),
        check("column_values_to_be_between", "id", max_value=2, **when("amount == 1")),
        check("column_values_to_be_of_type", "id", type_="Int64"),
        check("column_values_to_be_increasing", "at"),
        check("compound_columns_to_be_unique", ["id", "at"]),
        check("column_mean_to_be_between", "amount", min_value=0),
        UNIQUE,
    ]
    feed.start("append", "merge", checks=checks, max_rejected=1)
    chance = random.Random(3)
    feed.add(change(chance) | {"amount": 1, "gone": False, "items": [{"n": 0}]})
    for _ in range(5):
        feed.add(*[change(chance) for _ in range(4)])
    assert max(cleaned) == 4
    tables, grown = feed.everything(), [feed.clean(name) for name in ("append", "merge")]

    feed.cli("rebuild")
    assert feed.everything() == tables
    for before in grown:
        after = feed.clean(before.table)
        assert [each.outcome for each in after.checks].count("failed") >= 5
        assert (before.checks, before.reasons) == (after.checks, after.reasons)
        assert sorted(before.warnings) == sorted(after.warnings)


def test_rising_ids_are_unique_without_a_look_at_earlier_rows_and_a_repeat_blocks(feed, monkeypatch):
    read_back, read = [], Lake.read

    def noting(lake, files, columns=None):
        read_back.append(columns)
        return read(lake, files, columns)

    monkeypatch.setattr(Lake, "read", noting)
    feed.start("append", checks=[UNIQUE | {"on_fail": "block"}])
    feed.add(*rows(1, 3))
    feed.add(*rows(5, 4))
    assert ["id"] not in read_back
    feed.add(*rows(2))
    assert ["id"] in read_back
    assert feed.clean("append").checks[0].observed == "0 of 5 rows are unexpected"
    assert "2 of 6 rows are unexpected, such as 5, 5" in feed.add(*rows(5), status=1)
    assert feed.sql("SELECT count(*) FROM app.append") == [(5,)]


def test_a_repeat_rejects_the_earlier_row_too_and_sealing_runs_what_waited(feed, monkeypatch):
    waiting = check("column_values_to_be_between", "id", max_value=3, mostly=0.9)
    feed.start("append", checks=[UNIQUE | {"on_fail": "reject"}, waiting], max_rejected=1)
    for ids in ((1, 2), (3,), (2, 4), (2, 5)):
        feed.add(*rows(*ids))
    assert feed.sql("SELECT id FROM app.append ORDER BY id") == [(1,), (3,), (4,), (5,)]
    assert feed.clean("append").checks[1].outcome == "waiting"
    set_time(monkeypatch, f"{D2} 12:00")
    feed.add()
    assert feed.clean("append").checks[1].observed == "2 of 4 rows are unexpected"
