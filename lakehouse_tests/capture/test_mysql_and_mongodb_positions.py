"""What the tests on Postgres show of a run that dies and of a move to the log, on the other two databases."""

from datetime import UTC, datetime

import pytest

from lakehouse.lake.log_record import LogRecord
from lakehouse_tests.capture import test_mysql_log
from lakehouse_tests.project import ProjectFolder


class Application:
    """It writes `t`, whose rows have an `id`, a value `v` and the cursor `at`."""

    def __init__(self, folder, source, put, delete):
        self.project = ProjectFolder(folder, start_date=f"{datetime.now(UTC):%F}")
        self._source, self.put, self.delete = source, put, delete

    def read_by(self, capture):
        table = {"key": "id" if self._source["type"] == "sql" else "_id", "cursor": "at", "load": "scd2"}
        self.project.source("src", **self._source, capture=capture, tables={"t": table})

    def history(self):
        return self.project.sql("select v, _valid_to is null from src.t order by v")


@pytest.fixture(params=["mysql", "mongodb"])
def application(request, tmp_path):
    if request.param == "mysql":
        shop = test_mysql_log.Shop(url := request.getfixturevalue("mysql_url"), tmp_path)
        with shop.connection:
            shop.do("create table t (id int primary key, v text, at timestamp(6))")
            yield Application(
                tmp_path,
                {"type": "sql", "url": url},
                lambda key, value: shop.do(f"replace into t values ({key}, '{value}', now(6))"),
                lambda key: shop.do(f"delete from t where id = {key}"),
            )
        return
    mongo = request.getfixturevalue("mongo")
    t = mongo.client[mongo.database].create_collection("t", changeStreamPreAndPostImages={"enabled": True})
    yield Application(
        tmp_path,
        {"type": "mongodb", "url": mongo.url, "database": mongo.database},
        lambda key, value: t.replace_one({"_id": key}, {"v": value, "at": datetime.now(UTC)}, upsert=True),
        lambda key: t.delete_one({"_id": key}),
    )


def test_each_change_comes_once_whenever_a_run_dies(application, monkeypatch):
    project, finish = application.project, LogRecord.finish

    def die(record, **fields):
        if not (fields or any(each.files for each in record.changes.values())):
            return finish(record)
        raise RuntimeError("killed")

    application.put(1, "a")
    application.read_by("log")
    project.run()
    for step, value in (("write", "b"), ("finish", "c")):
        application.put(1, value)
        with monkeypatch.context() as dying:
            dying.setattr(LogRecord, step, die)
            assert "killed" in project.run(status=1)
    assert "snapshot" not in project.run()
    assert application.history() == [("a", False), ("b", False), ("c", True)]
    assert project.glob("raw/src/t", "select count(*) from files") == [(3,)]


def test_from_a_cursor_to_the_log_and_back(application):
    project = application.project
    for key in (1, 2, 3):
        application.put(key, f"{key} first")
    application.read_by("query")
    project.run()
    application.put(1, "1 moving")
    application.read_by("log")
    project.run()
    application.put(1, "1 on the log")
    application.delete(2)
    project.run()
    application.put(3, "3 second")
    application.put(4, "4 first")
    application.read_by("query")
    project.cli("detach", "src")
    project.run()
    for _ in ("as loaded", "as rebuilt"):
        assert application.history() == [
            *[("1 first", False), ("1 moving", False), ("1 on the log", True), ("2 first", False)],
            *[("3 first", False), ("3 second", True), ("4 first", True)],
        ]
        project.cli("rebuild")
    project.cli("verify", "--source")
