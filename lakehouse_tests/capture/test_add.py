"""`add` suggests the log where the server is ready, and tables that it cannot read are queried beside it."""

import secrets
from datetime import UTC, datetime

from sqlalchemy import make_url

from lakehouse_tests.capture import test_mysql_log
from lakehouse_tests.project import ProjectFolder


def test_the_suggestion_works_once_it_is_uncommented(empty_shop):
    shop = empty_shop
    shop.execute(
        "create table t (id int primary key, v text)",
        "create table keyless (id int, v text)",
        "create unlogged table scratch (id int primary key, v text)",
        *(f"insert into {name} values (1, 'a'), (2, 'b')" for name in ("t", "keyless", "scratch")),
    )
    assert "uncomment `capture: log`" in shop.project.cli("add", shop.url, "--name", "shop").output
    assert shop.slot() == []
    shop.run()
    file = shop.project.folder / "sources/shop.yaml"
    assert file.read_text().count("# capture: query") == 2
    file.write_text(file.read_text().replace("# capture:", "capture:"))
    for number in (1, 2):
        for name in ("t", "keyless", "scratch"):
            shop.execute(f"update {name} set v = 'x' where id = {number}")
        shop.run()
        for name in ("t", "keyless", "scratch"):
            assert shop.loaded(name) == shop.rows(f"select * from {name} order by id")
    assert shop.rows("select tablename from pg_publication_tables") == [("t",)]


def test_a_role_that_may_not_read_the_log_gets_no_suggestion(empty_shop):
    shop, role = empty_shop, f"reader_{secrets.token_hex(4)}"
    shop.execute(
        "create table t (id int primary key)",
        f"create role {role} login password 'not-a-secret'",
        f"grant select on t to {role}",
    )
    url = make_url(shop.url).set(username=role, password="not-a-secret").render_as_string(hide_password=False)
    assert "capture" not in shop.project.cli("add", url, "--name", "shop").output
    assert "capture" not in (shop.project.folder / "sources/shop.yaml").read_text()


def take_suggestion(project, url, *, queried):
    assert "uncomment `capture: log`" in project.cli("add", url, "--name", "src").output
    file = project.folder / "sources/src.yaml"
    assert file.read_text().count("# capture: query") == queried
    file.write_text(file.read_text().replace("# capture:", "capture:"))
    project.run()


def test_the_suggestion_on_mysql(tmp_path, mysql_url):
    shop = test_mysql_log.Shop(mysql_url, tmp_path)
    with shop.connection:
        shop.do("create table t (id int primary key, v text)", "create table keyless (id int, v text)")
        shop.do(*(f"insert into {name} values (1, 'a'), (2, 'b')" for name in ("t", "keyless")))
        shop.do("set global binlog_row_metadata = 'MINIMAL'")
        try:
            assert "capture" not in shop.project.cli("add", mysql_url, "--name", "unready").output
        finally:
            shop.do("set global binlog_row_metadata = 'FULL'")
        (tmp_path / "sources/unready.yaml").unlink()
        take_suggestion(shop.project, mysql_url, queried=1)
        for name in ("t", "keyless"):
            shop.do(f"delete from {name} where id = 1", f"update {name} set v = 'x'")
        shop.project.run()
        shop.require_equal("t", "keyless")
    assert shop.project.sql("select _as_of is not null from src.t") == [(True,)]


def test_the_suggestion_on_mongodb(tmp_path, mongo):
    project = ProjectFolder(tmp_path, start_date=f"{datetime.now(UTC):%F}")
    database = mongo.client[mongo.database]
    database.t.insert_many([{"_id": 1, "v": "a"}, {"_id": 2, "v": "b"}])
    database.create_collection("seen", viewOn="t")
    server, _, options = mongo.url.partition("?")
    take_suggestion(project, f"{server.rstrip('/')}/{mongo.database}?{options}&authSource=admin", queried=0)
    database.t.delete_one({"_id": 1})
    database.t.update_one({"_id": 2}, {"$set": {"v": "x"}})
    project.run()
    assert project.sql("select _id, v, _as_of is not null from src.t") == [(2, "x", True)]
