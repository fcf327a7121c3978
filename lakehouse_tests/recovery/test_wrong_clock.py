"""A run with a wrong clock does no lasting harm."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3
from lakehouse_tests.recovery.site import DATABASE, FILES, Site

pytestmark = pytest.mark.heavy

D4, D5 = "2024-01-04", "2024-01-05"
HISTORIES = ("snapshot", "history", "oldest")


def play(site, monkeypatch, *moments):
    """Before each run, the source gets a row and changes one, at the real time."""
    for number, (real, shown) in enumerate(moments, 1):
        site.put(number, "new", f"{real}:00")
        site.put(0, f"v{number}", f"{real}:01")
        set_time(monkeypatch, shown or real)
        site.catch_up()


def undisturbed(site, monkeypatch, *moments):
    twin = Site(site.folder.parent / f"{site.folder.name}-twin", start_date=site.load().settings.start_date)
    play(
        twin.use(*(name.partition(".")[2] for name in site.names)),
        monkeypatch,
        *((real, None) for real, _ in moments),
    )
    return twin.tables()


def test_tables_follow_the_source_after_a_run_three_days_ahead(site, monkeypatch):
    site.use(*(name for name in (*DATABASE, *FILES) if name not in HISTORIES))
    moments = [(f"{D1} 09:00", None), (f"{D1} 10:00", f"{D4} 10:00"), (f"{D1} 11:00", None)]

    expected = undisturbed(site, monkeypatch, *moments)
    play(site, monkeypatch, *moments)
    assert site.tables() == expected
    assert expected["whole"] == [(0, "v3", D1), (1, "new", D1), (2, "new", D1), (3, "new", D1)]
    site.put(9, "new", f"{D2} 09:00:00")
    set_time(monkeypatch, f"{D5} 09:00")
    site.catch_up()
    assert all((9,) in rows for rows in site.tables("id").values())


def test_a_day_that_a_wrong_clock_ran_early_is_read_when_it_comes(site, monkeypatch):
    site.use(*(name for name in (*DATABASE, *FILES) if name not in HISTORIES))
    moments = [(f"{D1} 09:00", f"{D2} 09:00"), (f"{D1} 10:00", None), (f"{D2} 09:00", None)]
    expected = undisturbed(site, monkeypatch, *moments)
    play(site, monkeypatch, *moments)
    assert site.tables() == expected


def test_today_is_captured_again_after_a_run_with_the_clock_behind(site, monkeypatch):
    moments = [(f"{D3} 09:00", None), (f"{D3} 10:00", f"{D1} 10:00"), (f"{D3} 11:00", None)]
    play(site.use("whole"), monkeypatch, *moments)
    # An unchanged row keeps the first day that had it.
    assert site.tables() == {"whole": [(0, "v3", D3), (1, "new", D1), (2, "new", D1), (3, "new", D3)]}


def test_a_run_for_one_day_repairs_the_others_and_says_so(site, monkeypatch):
    play(site.use("whole"), monkeypatch, (f"{D1} 09:00", f"{D4} 09:00"))
    set_time(monkeypatch, f"{D1} 10:00")
    assert "with its clock at 2024-01-04 09:00" in site.problems()[0]
    assert "with its clock at 2024-01-04 09:00" in site.rows("status")[0]["error"]
    site.execute("DELETE FROM t WHERE id = 1")
    assert "open again" in site.run("--date", D1)
    assert site.tables() == {"whole": [(0, "v1", D1)]}
    site.cli("verify")


def test_history_is_repaired_only_at_the_user_s_word(site, monkeypatch):
    moments = [(f"{D1} 09:00", None), (f"{D2} 09:00", f"{D5} 09:00"), (f"{D2} 10:00", None)]
    expected = undisturbed(site.use(*HISTORIES), monkeypatch, *moments)
    play(site, monkeypatch, *moments[:2])
    set_time(monkeypatch, moments[2][0])
    assert "lakehouse rebuild db.snapshot --trust-clock" in site.run(status=1)
    site.cli("rebuild", "--trust-clock")
    site.put(3, "new", f"{D2} 10:00:00")
    site.put(0, "v3", f"{D2} 10:00:01")
    site.catch_up()
    assert site.tables() == expected
    site.cli("verify")


def test_a_clock_that_is_behind_stops_the_run(site, monkeypatch):
    play(site.use("append", "whole"), monkeypatch, *((f"{day} 09:00", None) for day in (D1, D2, D3)))
    lake, loaded = site.files(), site.tables()
    site.execute("DELETE FROM t")
    set_time(monkeypatch, f"{D1} 10:00")
    for arguments in ((), ("--date", D1)):
        assert "If this clock is behind, set it" in site.run(*arguments, status=1)
    assert (site.files(), site.tables()) == (lake, loaded)


def test_the_store_s_clock_settles_the_doubt(any_site, monkeypatch):
    now = datetime.now(UTC).replace(tzinfo=None)
    real, ahead = (f"{moment:%Y-%m-%d %H:%M}" for moment in (now, now + timedelta(days=3)))
    site = any_site.use("snapshot", "append")
    site.start_on(now.date() - timedelta(days=1))
    play(site, monkeypatch, (real, ahead), (real, None))
    rows = [(0, "v2", real[:10]), (1, "new", real[:10]), (2, "new", real[:10])]
    assert site.tables() == {"snapshot": rows, "append": rows}


def test_days_sealed_early_are_found_after_the_date_has_caught_up(site, monkeypatch):
    now = datetime.now(UTC).replace(tzinfo=None)
    then, ahead, today = (f"{now - timedelta(days=ago):%Y-%m-%d %H:%M}" for ago in (5, 2, 0))
    site.use("snapshot", "append", "drop").start_on(then[:10])
    play(site, monkeypatch, (then, ahead))
    for path in site.folder.glob("lake/raw/*/*/*/*"):
        os.utime(path, (moment := (now - timedelta(days=5)).replace(tzinfo=UTC).timestamp(), moment))
    site.put(2, "new", f"{then}:02")
    set_time(monkeypatch, today)
    site.catch_up()
    first = [(0, "v1", then[:10]), (1, "new", then[:10])]
    assert site.tables() == {
        "snapshot": sorted([*first, (0, "v1", today[:10]), (1, "new", today[:10]), (2, "new", today[:10])]),
        "append": [*first, (2, "new", then[:10])],
        "drop": [*first, (2, "new", today[:10])],
    }


@pytest.mark.parametrize("first", [D1, "2090-01-01"])
def test_a_clock_that_only_differs_from_the_files_times_is_not_wrong(site, monkeypatch, first):
    site.use("snapshot").start_on(first)
    second = f"{first[:-1]}2"
    play(site, monkeypatch, (f"{first} 09:00", None), (f"{second} 09:10", None), (f"{second} 09:05", None))
    assert site.tables("DISTINCT CAST(_ds AS TEXT)") == {"snapshot": [(first,), (second,)]}
    assert site.audited() == []


def test_a_sweep_s_tombstones_do_not_hide_a_key_that_comes_back(site, monkeypatch):
    play(site.use("scd2", sweep="0 3 * * *"), monkeypatch, (f"{D1} 08:00", None), (f"{D1} 09:00", None))
    site.execute("DELETE FROM t WHERE id > 0")
    set_time(monkeypatch, f"{D4} 10:00")
    site.cli("sweep")
    site.put(1, "back", f"{D1} 10:30:00")
    set_time(monkeypatch, f"{D1} 11:00")
    site.catch_up()
    assert site.sql("SELECT id, state FROM db.scd2 WHERE _valid_to IS NULL ORDER BY id") == [
        (0, "v2"),
        (1, "back"),
    ]
    assert site.sql(f"SELECT count(*) FROM db.scd2 WHERE _valid_to > '{D2}'") == [(0,)]
