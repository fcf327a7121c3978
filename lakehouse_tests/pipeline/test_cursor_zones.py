"""Cursors without a zone, written by a clock that is not the project's. No sweep comes to the rescue."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, ProjectFolder

FUNCTION = """
import json, pathlib

def events():
    return json.loads(pathlib.Path(__file__).with_name("events.json").read_text())
"""


class Sources(ProjectFolder):
    """The same keyless table of events in each kind of source."""

    def __init__(self, folder, postgres_url, mysql_url, mongo):
        super().__init__(folder)
        self.events, self.mongo = [], mongo
        self.urls = {"lite": f"sqlite:///{folder}/lite.db", "postgres": postgres_url, "mysql": mysql_url}
        self.write("events.py", FUNCTION)
        for name in self.urls:
            self.execute(
                name, f"create table events (id int, at {'datetime' if name == 'mysql' else 'timestamp'})"
            )

    def execute(self, name, statement):
        url = self.urls[name].replace("mysql:", "mysql+pymysql:")
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            connection.exec_driver_sql(statement)

    def configure(self, **options):
        tables = {"events": {"cursor": "at", "sweep": False}}
        for name, url in self.urls.items():
            self.source(name, type="sql", url=url, tables=tables, **options)
        tables = {"events": {"cursor": "at", "cursor_type": "text", "sweep": False}}
        self.source(
            "mongo",
            type="mongodb",
            url=self.mongo.url,
            database=self.mongo.database,
            tables=tables,
            **options,
        )
        tables = {"events": {"cursor": "at", "function": "events:events"}}
        self.source("function", type="python", tables=tables, **options)

    def insert(self, clocks):
        rows = [{"id": len(self.events) + n, "at": f"{at:%F %T}"} for n, at in enumerate(clocks)]
        self.events += rows
        self.write("events.json", json.dumps(self.events))
        self.mongo.client[self.mongo.database].events.insert_many([dict(row) for row in rows])
        for name in self.urls:
            self.execute(
                name, "insert into events values " + ", ".join(str(tuple(row.values())) for row in rows)
            )

    def loaded(self, columns="id"):
        names = [*self.urls, "mongo", "function"]
        return {name: self.sql(f"select {columns} from {name}.events order by id") for name in names}


@pytest.mark.parametrize(
    ("project_zone", "clock_zone", "stated"),
    [
        ("Asia/Tokyo", "UTC", [None, None, "UTC", None]),
        ("America/Los_Angeles", "Asia/Kolkata", [None, "Asia/Kolkata", "Asia/Kolkata", "Asia/Kolkata"]),
    ],
)
def test_every_row_loads_once(
    tmp_path, monkeypatch, postgres_url, mysql_url, mongo, project_zone, clock_zone, stated
):
    """A row comes each hour, and a run each night. `stated` is `cursor_timezone` in each of them."""
    project = Sources(tmp_path, postgres_url, mysql_url, mongo)
    project.settings(timezone=project_zone)
    now = datetime(2024, 1, 1, 1, 30, tzinfo=ZoneInfo(project_zone)).astimezone(UTC)
    project.insert([datetime(2072, 1, 1)])
    for zone in stated:
        project.insert([(now + timedelta(hours=hour)).astimezone(ZoneInfo(clock_zone)) for hour in range(24)])
        now += timedelta(days=1)
        set_time(monkeypatch, f"{now:%F %T}")
        project.configure(cursor_timezone=zone)
        project.run()
    for name, rows in project.loaded().items():
        assert rows == [(number,) for number in range(1, 97)], name


def test_a_stated_zone_gives_rows_their_day(tmp_path, monkeypatch, postgres_url, mysql_url, mongo):
    project = Sources(tmp_path, postgres_url, mysql_url, mongo)
    project.settings(timezone="Asia/Tokyo")
    project.configure(cursor_timezone="UTC")
    project.insert([datetime(2024, 1, 1, 14, 59, 59), datetime(2024, 1, 1, 15)])
    set_time(monkeypatch, f"{D1} 16:01")
    project.run()
    for name, rows in project.loaded("_ds").items():
        assert rows == [(D1,), (D2,)], name
    assert {row["state"] for row in project.rows("status") if row["ds"] == D1} == {"sealed"}


def test_what_seals_a_day(tmp_path, monkeypatch):
    cases = {
        "quiet": ("timestamp", f"{D1} 23:00:00", "open"),
        "empty": ("timestamp", "2023-01-01 00:00:00", "open"),
        "within_lookback": ("timestamp", f"{D2} 00:20:00", "open"),
        "postdated": ("timestamp", f"{D2} 18:00:00", "open"),
        "busy": ("timestamp", f"{D2} 00:55:00", "sealed"),
        "zoned": ("timestamptz", f"{D1} 23:00:00+00:00", "sealed"),
        "zoned_text": ("text", f"{D1}T23:00:00Z", "sealed"),
        "epoch": ("integer", 1704150000, "sealed"),
        "same_date": ("date", D1, "open"),
        "next_date": ("date", D2, "sealed"),
    }
    with closing(sqlite3.connect(tmp_path / "src.db")) as database, database:
        for name, (kind, value, _) in cases.items():
            database.execute(f"create table {name} (at {kind})")
            database.execute(f"insert into {name} values (?)", [value])
    tables = {name: {"cursor": "at", "sweep": False} for name in cases}
    tables["asked"] = {"cursor": "at", "query": "select * from quiet where at >= :start and at < :end"}
    tables["stated"] = {"cursor": "at", "table": "quiet", "cursor_timezone": "UTC"}
    tables["stated_date"] = {"cursor": "at", "table": "next_date", "cursor_timezone": "America/Lima"}
    expected = {name: case[2] for name, case in cases.items()}
    expected |= {"asked": "open", "stated": "sealed", "stated_date": "open"}
    project = ProjectFolder(tmp_path)
    project.source("src", type="sql", url="sqlite:///src.db", tables=tables)

    def states_at(moment):
        set_time(monkeypatch, moment)
        project.run()
        return {row["table"]: row["state"] for row in project.rows("status") if row["ds"] == D1}

    assert states_at(f"{D2} 01:01") == expected
    assert states_at(f"{D2} 13:01") == dict.fromkeys(expected, "sealed")
    assert project.sql("select _ds from src.stated_date") == [(D2,)]


def test_a_mistyped_zone_is_refused(tmp_path):
    project = ProjectFolder(tmp_path)
    project.source("src", type="sql", url="sqlite:///src.db", cursor_timezone="Asia/Tokio", tables=["a"])
    assert "Asia/Tokyo" in project.cli("validate", status=2).output
