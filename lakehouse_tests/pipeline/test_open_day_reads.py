"""A day that is read again fetches only its new rows, and ends as if it had been read whole."""

import random
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest
import sqlalchemy as sa
from bson import ObjectId

from lakehouse.lake.lake import open_lake
from lakehouse.pipeline.ticks import Ticker
from lakehouse.sources.mongodb.reader import MongoReader
from lakehouse.sources.sql.reader import Plan
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, ProjectFolder

FEWEST_ROWS = "lakehouse.pipeline.extract.unread_rows.FEWEST_ROWS"
CREATE = "create table t (id int, name varchar(9), v int, at timestamp null, day date)"
TABLES = {
    "merged": {"key": "id", "cursor": "at"},
    "history": {"key": "name", "cursor": "at", "load": "scd2"},
    "appended": {"cursor": "at"},
    "by_date": {"key": "id", "cursor": "day"},
    "appended_by_date": {"cursor": "day"},
    "by_number": {"cursor": "id"},
}


@pytest.fixture(params=["postgres", "mysql"])
def source(request, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    url = request.getfixturevalue(f"{request.param}_url")
    driver = {"postgres": "postgresql+psycopg", "mysql": "mysql+pymysql"}[request.param]
    engine = sa.create_engine(sa.make_url(url).set(drivername=driver), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(CREATE)
        yield url, connection.exec_driver_sql
    engine.dispose()


def project_of(folder, url, tables=TABLES):
    project = ProjectFolder(folder)
    tables = {name: each | {"table": "t", "sweep": "0 0 1 6 *"} for name, each in tables.items()}
    project.source("s", type="sql", url=url, cursor_timezone="UTC", tables=tables)
    return project


def insert(number, minute):
    return f"insert into t values ({number}, 'n{number}', 0, '{D1} 10:{minute:02}', '{D1}')"


def fetched_rows(monkeypatch):
    """The size of each batch of whole rows that comes from now on."""
    sizes, plain = [], Plan.batches

    def batches(plan, *given):
        for batch in plain(plan, *given):
            sizes.extend([len(batch)] * ("v" in batch.schema.names))
            yield batch

    monkeypatch.setattr(Plan, "batches", batches)
    return sizes


def test_runs_and_ticks_fetch_only_new_rows_wherever_their_cursors_lie(tmp_path, source, monkeypatch):
    url, execute = source
    monkeypatch.setattr(FEWEST_ROWS, 1)
    for number in range(2, 10):
        execute(insert(number, 30))
    project = project_of(tmp_path, url)
    project.run()
    sizes = fetched_rows(monkeypatch)
    execute(insert(1, 0))
    execute(insert(10, 59))
    project.run()
    project.run()
    assert sizes == [2] * len(TABLES)
    execute(insert(11, 59))
    sizes.clear()
    with closing(Ticker([each for each in project.load().tables if "date" in each.name], "ticks")) as ticker:
        ticker.tick()
        ticker.tick()
    assert sizes == [1, 1]
    for table in TABLES:
        assert project.sql(f"select id from s.{table} order by 1") == [
            (each,) for each in range(1, 11 + ("date" in table))
        ]


def test_a_new_column_costs_one_whole_read(tmp_path, postgres_url, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    monkeypatch.setattr(FEWEST_ROWS, 1)
    project = project_of(tmp_path, postgres_url, {"merged": TABLES["merged"]})
    with psycopg.connect(postgres_url, autocommit=True) as source:
        source.execute(f"{CREATE}; {insert(1, 0)}; {insert(2, 0)}")
        project.run()
        source.execute(f"{insert(3, 0)}; alter table t add w int")
        project.run()
        source.execute("update t set w = 5 where id = 1")
        sizes = fetched_rows(monkeypatch)
        project.run()
    assert sizes == [1]
    assert project.sql("select id, w from s.merged order by 1") == [(1, 5), (2, None), (3, None)]


@pytest.mark.slow
def test_it_agrees_with_reading_the_day_whole(tmp_path, source, monkeypatch):
    url, execute = source
    chance = random.Random(1)
    projects = {fewest: project_of(tmp_path / str(fewest), url) for fewest in (1, 10**9)}
    steps = [
        [*(insert(number, 5) for number in range(1, 6)), "insert into t values (6, 'n6', 0, null, null)"],
        [insert(7, 1), "update t set v = 1 where id = 1"],
        ["update t set v = 0 where id = 1"],  # Back to a state that raw has, under the same cursor.
        ["insert into t select * from t where id = 2", insert(8, 2)],
        ["delete from t where id = 3", insert(9, 2)],
        ["delete from t where id = 4", "insert into t select * from t where id = 5"],
        *(
            [
                f"update t set v = {chance.randrange(2)}{moved} where id = {chance.randint(5, 9)}"
                for moved in moves
            ]
            for moves in [("", f", at = '{D1} 11:00'"), ("", "")]
        ),
        ["alter table t add w int default 7", insert(10, 3).replace(")", ", 8)")],
    ]
    for step in [*steps, None]:
        for statement in step or ():
            execute(statement)
        if step is None:
            set_time(monkeypatch, f"{D2} 12:00")
        found = []
        for fewest, project in projects.items():
            monkeypatch.setattr(FEWEST_ROWS, fewest)
            project.run()
            lake, tables = open_lake(loaded := project.load()), loaded.tables
            rows = " union all ".join(f"select '{name}', id, v, \"at\" from s.{name}" for name in TABLES)
            stored = [sum(raw.rows for raw in lake.raw_days(table).values()) for table in tables]
            found.append((project.sql(f"from ({rows}) order by all"), stored))
        assert found[0] == found[1], step


def test_a_tick_goes_by_the_time_in_an_object_id(tmp_path, mongo, monkeypatch):
    def insert_at(time, count):
        second = int(datetime.fromisoformat(f"{D1} {time}").replace(tzinfo=UTC).timestamp())
        collection.insert_one({"_id": ObjectId(second.to_bytes(4) + count.to_bytes(8)), "n": count})

    set_time(monkeypatch, f"{D1} 12:00")
    collection, project = mongo.client[mongo.database].t, ProjectFolder(tmp_path)
    tables = {"t": {"key": "_id", "cursor": "_id", "sweep": False}}
    project.source("s", type="mongodb", url=mongo.url, database=mongo.database, tables=tables)
    for count, time in enumerate(["01:00", "02:00", "03:00", "11:00:05"]):
        insert_at(time, count)
    project.run()
    sizes, read = [], MongoReader.read
    counted = lambda *given: (sizes.append(len(batch)) or batch for batch in read(*given))  # noqa: E731
    monkeypatch.setattr(MongoReader, "read", counted)
    with closing(Ticker(project.load().tables, "ticks")) as ticker:
        for count, time in ((4, "11:00:06"), (5, "11:00:01")):
            insert_at(time, count)
            ticker.tick()
    assert [size for size in sizes if size] == [2, 3]
    assert project.sql("select n from s.t order by 1") == [(each,) for each in range(6)]
