"""Which day a row belongs to."""

import os
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

from lakehouse.errors import SetupError
from lakehouse.sources.cursors import moment_of
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3

BY_TIME = {"cursor": "at"}


@pytest.fixture
def worker_in_los_angeles():
    before = os.environ.get("TZ", "UTC")
    os.environ["TZ"] = "America/Los_Angeles"
    time.tzset()
    yield
    os.environ["TZ"] = before
    time.tzset()


def test_a_window_is_half_open_and_the_first_takes_what_no_other_does(database):
    database.events(
        (1, "1999-05-05 00:00:00"),
        (2, None),
        (3, "9999-12-31 00:00:00"),
        (4, f"{D1} 23:59:59.999999"),
        (5, f"{D2} 00:00:00"),
    )
    with database.reading(events=BY_TIME) as source:
        assert [source.ids(day) for day in (D1, D2, D3)] == [[1, 2, 3, 4], [5], []]
        assert "2 rows have no usable time" in source.warnings()
        assert "Only a sweep sees such rows" in source.warnings()


def test_a_tie_on_the_cursor_and_a_row_on_the_edge_land_once(sqlite, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    sqlite.events((1, f"{D1} 10:00:00"))
    sqlite.source(events={"cursor": "at", "key": "id"})
    sqlite.project.run()
    sqlite.events((2, f"{D1} 10:00:00"), (3, f"{D2} 00:00:00"), (4, None))
    set_time(monkeypatch, f"{D2} 12:00")
    assert "1 row has no usable time" in sqlite.project.run()
    assert sqlite.project.sql("select id, _ds from src.events order by id") == [
        (1, D1),
        (2, D1),
        (3, D2),
        (4, D1),
    ]


@pytest.mark.parametrize(("now", "options"), [(f"{D2} 00:10", []), (f"{D2} 12:00", ["--refresh"])])
def test_a_late_commit_comes_in_once(postgres, monkeypatch, now, options):
    set_time(monkeypatch, now)
    postgres.events((1, f"{D1} 10:00:00"))
    postgres.source(events={"cursor": "at", "key": "id"})
    with postgres.engine.begin() as slow:
        slow.execute(sa.text(f"insert into events values (7, '{D1} 23:59:50')"))
        postgres.project.run("--date", D1)
        assert postgres.project.sql("select id from src.events") == [(1,)]
    postgres.project.run("--from", D1, "--to", D2, *options)
    assert postgres.project.sql("select id, _ds from src.events order by id") == [(1, D1), (7, D1)]


def test_an_update_between_batches_neither_repeats_nor_loses_a_row(database):
    database.events(*((number, f"{D2} 10:00:00") for number in range(25)))
    with database.reading(events=BY_TIME) as source:
        batches = source.batches(D2)
        ids = next(batches)["id"].to_pylist()
        database.execute(f"update events set at = '{D2} 11:00:00' where id in (3, 20)")
        ids += [number for batch in batches for number in batch["id"].to_pylist()]
    assert sorted(ids) == list(range(25))


@pytest.mark.usefixtures("worker_in_los_angeles")
def test_zoneless_times_ignore_the_zones_of_the_database_and_the_worker(postgres):
    postgres.execute(f"alter database {postgres.engine.url.database} set timezone = 'Asia/Kolkata'")
    postgres.events((1, f"{D2} 00:30"), (2, f"{D2} 23:30"))
    query = "select * from events where at >= :start and at < :end"
    postgres.source(events=BY_TIME, queried={"query": query})
    postgres.project.run("--from", D1, "--to", D3)
    for table in ("events", "queried"):
        assert postgres.project.sql(f'select "at"::text, _ds from src.{table} order by 1') == [
            (f"{D2} 00:30:00", D2),
            (f"{D2} 23:30:00", D2),
        ]


@pytest.mark.usefixtures("worker_in_los_angeles")
@pytest.mark.parametrize(("day", "hours"), [("2024-03-10", 23), ("2024-11-03", 25)])
def test_a_day_on_which_the_clocks_change(known_database, day, hours):
    database = known_database
    database.project.settings(timezone="America/New_York")
    midnight = datetime.fromisoformat(day).replace(tzinfo=None if database.kind == "mysql" else UTC)
    moments = [str(midnight + timedelta(hours=hour)) for hour in range(60)]
    database.events(
        *enumerate(moments), cursor_type="timestamp" if database.kind == "mysql" else "timestamptz"
    )
    with database.reading(events=BY_TIME) as source:
        changed, after = source.ids(day), source.ids(str(midnight.date() + timedelta(days=1)))
    assert len(changed) == hours
    assert changed + after == list(range(changed[0], changed[0] + hours + 24))


@pytest.mark.parametrize("unit", [1, 1000, 10**6])
def test_an_epoch_cursor_in_any_unit(known_database, unit):
    midnight = 1704153600 * unit
    known_database.events((1, midnight - 1), (2, midnight), (3, 17), cursor_type="bigint")
    with known_database.reading(events=BY_TIME) as source:
        assert [source.ids(D1), source.ids(D2)] == [[1, 3], [2]]
        assert "1 row has no usable time" in source.warnings()


def test_a_date_cursor_is_its_own_day_in_any_zone(database):
    database.project.settings(timezone="Pacific/Auckland")
    database.events((1, D1), (2, D2), (3, D3), cursor_type="date")
    with database.reading(events=BY_TIME) as source:
        assert source.ids(D2) == [2]


SPELLINGS = [
    f"{D2} 10:00:00",
    f"{D2}T10:00:00.123",
    D2,
    f"{D1}T15:00:00Z",
    f"{D3}T01:00:00+14:00",
    1704153600,
    1704153600123,
]


@pytest.mark.parametrize("declared", ["datetime", "blob"])
def test_sqlite_spellings_of_one_day_in_tokyo(sqlite, declared):
    sqlite.project.settings(timezone="Asia/Tokyo")
    others = [(20, f"{D2}T15:00:00Z"), (21, "soon"), (22, "2024-01-02 25:61"), (23, "2024-01-02 вечер")]
    others += [(24, "2024-02-30 10:00:00"), (25, "2024-06-01 10:00:00z"), (26, "2024-06-01T10:00:00.5Z")]
    sqlite.events(*enumerate(SPELLINGS), *others, cursor_type=declared)
    with sqlite.reading(events=BY_TIME) as source:
        assert [source.ids(day) for day in (D1, D2, D3)] == [
            [21, 22, 23, 24, 25],
            list(range(len(SPELLINGS))),
            [20],
        ]
        assert "5 rows have no usable time" in source.warnings()


@pytest.mark.parametrize("zone", ["America/Havana", "Asia/Kathmandu"])
def test_sqlite_files_each_spelling_under_the_day_that_python_reads(sqlite, zone):
    """Havana's clocks jumped at the midnight of 10 March."""
    sqlite.project.settings(timezone=zone)
    clocks = ["00:00:00", "00:30:00.5", "05:00", "18:14:59.9999", "18:15:00", "23:59:59.999999"]
    offsets = ["", "Z", " UTC", "+00:00", "-05:00", "+0545", "+14:00", "-19:30"]
    texts = [f"2024-03-{day}{mark}{clock}{offset}" for day, mark in (("09", "T"), ("10", " "))
             for clock in clocks for offset in offsets]  # fmt: skip
    sqlite.events(*enumerate(texts))
    days = [str(moment_of(text, ZoneInfo(zone)).astimezone(ZoneInfo(zone)).date()) for text in texts]
    with sqlite.reading(events=BY_TIME) as source:
        assert {number: day for day in set(days) for number in source.ids(day)} == dict(enumerate(days))
        assert sum(len(source.ids(day)) for day in {*days, D1}) == len(texts)


def test_sqlite_spellings_of_a_cursor_load_as_times(sqlite):
    sqlite.project.settings(timezone="Asia/Tokyo")
    sqlite.events(*enumerate(SPELLINGS), cursor_type="datetime")
    sqlite.execute("create table notes (at text)", f"insert into notes values ('{D2}T10:00:00Z')")
    sqlite.source(events={"cursor": "at", "key": "id"}, notes=BY_TIME)
    sqlite.project.run("--date", D2)
    clocks = ["10:00:00", "10:00:00.123", "00:00:00", "00:00:00", "20:00:00", "09:00:00", "09:00:00.123"]
    loaded = sqlite.project.sql("""select timezone('Asia/Tokyo', "at")::text from src.events order by id""")
    assert loaded == [(f"{D2} {clock}",) for clock in clocks]
    assert sqlite.project.sql('select epoch("at") from src.notes') == [(1704189600,)]


def test_a_text_cursor_is_refused_with_the_remedy(postgres):
    postgres.events(cursor_type="text")
    with postgres.reading(events=BY_TIME) as source, pytest.raises(SetupError, match="cast it in a `query`"):
        source.check()


def test_a_query_gets_the_day_and_keeps_its_own_colons_and_percents(database):
    database.events((1, f"{D1} 10:00:00"), (2, f"{D2} 10:00:00"))
    query = "select id, ' :start 100%' as note from events where at >= :start and at < :end -- :ds"
    with database.reading(
        dated={"query": query}, plain={"query": "select * from events;", **BY_TIME}
    ) as source:
        assert source.rows(D2, "dated") == [{"id": 2, "note": " :start 100%"}]
        assert source.ids(D2, "plain") == [2]


def test_a_full_query_with_a_day_can_be_read_for_the_past(postgres):
    postgres.events((1, f"{D1} 10:00:00"), (2, f"{D2} 10:00:00"))
    query = "select id from events where at::date <= :ds::date"
    postgres.source(stock={"query": query, "load": "snapshot"})
    postgres.project.run("--from", D1, "--to", D2)
    assert postgres.project.sql("select _ds, id from src.stock order by 1, 2") == [(D1, 1), (D2, 1), (D2, 2)]
