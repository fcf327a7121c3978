"""`capture: log` on MySQL, through the command."""

import re
import secrets
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pymysql
import pytest
import sqlalchemy as sa

from benchmarks.measure import measure
from lakehouse.lake.lake import open_lake
from lakehouse.lake.log_record import LogRecord
from lakehouse.pipeline.capture.attachment import open_change_log
from lakehouse.sources.sql.binlog.log import Binlog
from lakehouse_tests.project import ProjectFolder


class Shop:
    """The application's connection, and a project that captures its tables."""

    def __init__(self, url, folder):
        self.url = sa.make_url(url)
        self.project = ProjectFolder(folder, start_date=str(datetime.now(UTC).date()))
        self.connection = self.connect()

    def connect(self):
        return pymysql.connect(**self.url.translate_connect_args(username="user"), autocommit=True)

    def do(self, *statements, on=None):
        cursor = (on or self.connection).cursor()
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall())

    def capture(self, *names, url=None, **tables):
        tables = {
            name: {"key": "id"} | options for name, options in ({each: {} for each in names} | tables).items()
        }
        written = (url or self.url).render_as_string(hide_password=False)
        self.project.source("src", type="sql", url=written, capture="log", tables=tables)

    def start(self, *names, **tables):
        """Tables of an id and a value, each with one row, and their first run."""
        for name in (*names, *tables):
            self.do(
                f"create table {name} (id int primary key, v text)", f"insert into {name} values (0, 'old')"
            )
        self.capture(*names, **tables)
        self.project.run()

    def loaded(self, table, columns="id, v"):
        return self.project.sql(f"select {columns} from src.{table} order by id")

    def history(self, table, key):
        query = f"select v, _valid_to is null from src.{table} where id = {key} order by _valid_from"
        return self.project.sql(query)

    def require_equal(self, *tables, columns="id, v"):
        for table in tables:
            assert self.loaded(table, columns) == self.do(f"select {columns} from {table} order by id"), table


@pytest.fixture
def shop(tmp_path, mysql_url):
    with closing((made := Shop(mysql_url, tmp_path)).connection):
        yield made


@pytest.fixture
def snapshots(monkeypatch):
    """The tables of which a snapshot is taken."""
    taken, plain = [], Binlog.snapshot

    def snapshot(self, tables, **options):
        taken.extend(table.name for table in tables)
        return plain(self, tables, **options)

    monkeypatch.setattr(Binlog, "snapshot", snapshot)
    return taken


def test_changes_arrive_in_the_order_of_the_log(shop, snapshots):
    shop.do(
        "create table parts (id int primary key, v text, zone int as (id) stored) "
        "partition by range (id) (partition a values less than (10), partition b values less than (99))",
        "insert into parts (id, v) values (1, 'moves')",
        "create table words (id varchar(9) primary key, v text)",
        "insert into words values ('abc', 'respelled')",
        *(
            f"create table {name} (id int primary key, v text, big mediumtext)"
            for name in ("t", "h", "emptied")
        ),
    )
    shop.capture("t", "parts", "words", "emptied", h={"load": "scd2"})
    shop.project.run()
    snapshots.clear()
    big = secrets.token_hex(50_000)
    for name in "th":
        shop.do(
            f"insert into {name} values (1, 'a', '{big}')",
            f"update {name} set v = 'b'",
            f"update {name} set v = 'c'",
            "begin",
            f"insert into {name} values (2, 'a', null)",
            f"update {name} set v = 'b' where id = 2",
            f"delete from {name} where id = 2",
            f"insert into {name} values (2, 'c', null)",
            "commit",
            *("begin", f"insert into {name} values (3, 'rolled back', null)", "rollback"),
        )
    shop.do(
        "update parts set id = 11",
        "update words set id = 'ABC'",
        *("insert into emptied (id) values (1)", "truncate emptied", "insert into emptied (id) values (2)"),
        *("create index on_v on t (v(5))", "analyze table t", "create table copy like t", "flush logs"),
    )
    with shop.connect() as slow:
        shop.do("begin", "insert into t values (4, 'slow', null)", on=slow)
        shop.do("insert into t values (5, 'quick', null)")
        shop.project.run()
        shop.require_equal("t", "parts", "words", "emptied")
        assert shop.loaded("t", "big")[0] == (big,)
        shop.do("commit", on=slow)
    shop.do("update h set big = null where id = 1")
    shop.project.run()
    for _ in ("as loaded", "as rebuilt"):
        shop.require_equal("t", "parts", "words", "emptied")
        assert shop.history("h", 2) == [("c", True)]
        versions = shop.project.sql("select v, big from src.h where id = 1 order by _valid_from")
        assert versions == [("a", big), ("b", big), ("c", big), ("c", None)]
        shop.project.cli("rebuild")
    assert snapshots == []


def test_a_snapshot_among_writes_and_across_an_open_transaction(shop):
    shop.do("create table h (id int primary key, v int)", "insert into h values (1, 0)")
    shop.do("create table t (id int primary key, v int)")
    shop.capture("t", h={"load": "scd2"})
    done = threading.Event()

    def write():
        with shop.connect() as busy:
            for number in iter(lambda: done.is_set() or next(numbers), True):
                shop.do(
                    "begin",
                    f"insert into t values ({number}, 0)",
                    "update h set v = v + 1",
                    "commit",
                    on=busy,
                )

    numbers = iter(range(2, 10**9))
    with shop.connect() as slow:
        shop.do("begin", "insert into t values (1, 1)", on=slow)
        (writer := threading.Thread(target=write)).start()
        try:
            shop.project.run()
        finally:
            done.set()
            writer.join()
        assert shop.project.sql("select count(*) from src.t") == shop.project.sql("select max(v) from src.h")
        shop.do("commit", on=slow)
    shop.project.run()
    shop.require_equal("t")
    counted = [value for value, _ in shop.history("h", 1)]
    assert counted == list(range(counted[0], shop.do("select v from h")[0][0] + 1))


def test_a_snapshot_waits_for_a_commit_that_is_logged_and_not_yet_visible(shop):
    shop.do("create table t (id int primary key, v text)")
    shop.capture("t")
    shop.project.cli("validate", "--connect")
    end = shop.do("show binary log status")
    shop.do("set global sync_binlog = 1, global binlog_group_commit_sync_delay = 1000000")
    try:
        with shop.connect() as other, _log(shop) as log:
            (
                writer := threading.Thread(
                    target=shop.do, args=["insert into t values (1, 'x')"], kwargs={"on": other}
                )
            ).start()
            while shop.do("show binary log status") == end:
                time.sleep(0.001)
            (table,) = log.source.tables.values()
            with log.snapshot([table], is_first=True):
                (rows,) = log.reader.read(table, log.source.window(log.source.start_date))
            writer.join()
    finally:
        shop.do("set global sync_binlog = 0, global binlog_group_commit_sync_delay = 0")
    assert rows["id"].to_pylist() == [1]


def test_what_one_connection_logs_in_its_own_way(shop, snapshots):
    names = ("compressed", "minimal", "branch")
    shop.do(
        "create table partial (id int primary key, v json)",
        """insert into partial values (1, '{"a": "xx", "b": "%s"}')""" % ("y" * 99),
    )
    for name in names:
        shop.do(f"create table {name} (id int primary key, v text)", f"insert into {name} values (0, 'old')")
    shop.capture("partial", *names)
    shop.project.run()
    snapshots.clear()
    for setting, statement in {
        "binlog_transaction_compression = on": "update compressed set v = repeat('new', 999), id = 1",
        "binlog_row_value_options = partial_json": "update partial set v = json_set(v, '$.a', 'z')",
        "binlog_row_image = minimal": "update minimal set id = 1",
    }.items():
        with shop.connect() as other:
            shop.do(f"set {setting}", statement, on=other)
    for number in (1, 2, 3):
        ending = "xa commit '3' one phase" if number == 3 else f"xa prepare '{number}'"
        shop.do(
            f"xa start '{number}'",
            f"insert into branch values ({number}, 'xa')",
            f"xa end '{number}'",
            ending,
        )
    try:
        assert "only parts of its rows" in shop.project.run()
        shop.require_equal(*names)
    finally:
        shop.do("xa commit '1'", "xa rollback '2'")
    shop.project.run()
    assert shop.loaded("branch", "id") == [(0,), (1,), (3,)]
    assert shop.loaded("partial", "v->>'a'") == [("z",)]
    assert sorted(snapshots) == ["minimal", "partial"]


def test_a_write_that_is_logged_as_a_statement(shop, snapshots):
    shop.start("t")
    shop.do("create view alias as select * from t", "set binlog_format = statement")
    elsewhere = f"{shop.url.database}_too"
    shop.do(
        f"create database {elsewhere}",
        f"use {elsewhere}",
        "create table t (id int)",
        "insert into t values (1)",
    )
    shop.do("truncate t", f"use {shop.url.database}")
    shop.project.run()
    assert (snapshots, shop.loaded("t")) == (["t"], [(0, "old")])
    shop.do("update alias set v = 'new'")
    assert "has a statement" in shop.project.run()
    shop.require_equal("t")
    shop.capture("t", "alias")
    assert "alias only shows other tables' rows" in shop.project.cli("validate", "--connect", status=1).output


def test_a_column_is_not_stored_under_the_name_that_it_had_before_its_mask(shop):
    shop.start(t={"mask": {"v": "redact"}}, h={"load": "scd2"})
    for name in "th":
        shop.do(f"insert into {name} values (1, 'private')", f"update {name} set v = 'later'")
        shop.do(f"alter table {name} rename column v to w")
    shop.capture(t={"mask": {"w": "redact"}}, h={"load": "scd2"})
    shop.project.cli("rebuild", "src.t", "--remask")
    shop.project.run()
    assert "private" not in str(shop.project.glob("raw/src/t"))
    assert "private" in str(shop.project.sql("select * from src.h"))


def test_columns_change_between_two_rows(shop):
    shop.start("t", "swapped", h={"load": "scd2"})
    for name in "th":
        shop.do(
            f"insert into {name} values (1, 'before')",
            f"alter table {name} add column tier varchar(9) not null default 'basic' after id",
            f"insert into {name} values (2, 'gold', 'after')",
            f"update {name} set v = 'later' where id = 1",
        )
    shop.do(
        *("create table new like swapped", "insert into new values (5, 'copy')"),
        *("rename table swapped to old, new to swapped", "insert into swapped values (6, 'since')"),
    )
    shop.project.run()
    shop.require_equal("t", columns="id, tier, v")
    shop.require_equal("swapped")
    assert shop.history("h", 1) == [("before", False), ("later", True)]


def test_cascades_that_innodb_does_not_log(shop, snapshots):
    shop.do(
        "create table top (id int primary key, v text)",
        "create table middle (id int primary key, v int, "
        "foreign key (v) references top (id) on delete cascade on update cascade)",
        "create table t (id int primary key, v int, "
        "foreign key (v) references middle (id) on delete set null)",
        *(f"insert into {name} values (1, 1), (2, 2)" for name in ("top", "middle", "t")),
    )
    shop.capture("middle", "t")
    shop.project.run()
    snapshots.clear()
    shop.do("update top set v = 'harmless'", "insert into top values (3, '')")
    shop.project.run()
    assert snapshots == []
    for statement in ("delete from top where id = 1", "update top set id = 9 where id = 2"):
        shop.do(statement)
        assert "may have cascaded" in shop.project.run()
        shop.require_equal("middle", "t")


@pytest.mark.parametrize("loss", ["purged", "reset"])
def test_a_lost_position_is_named_and_closed(shop, loss):
    shop.start("t")
    file, offset, *_ = shop.do("show binary log status")[0]
    shop.do("delete from t", "insert into t values (1, 'unlogged')", "flush logs")
    if loss == "purged":
        shop.do(f"purge binary logs to '{shop.do('show binary log status')[0][0]}'")
    else:
        time.sleep(1)
        shop.do(f"reset binary logs and gtids to {int(file.rpartition('.')[2])}")
        shop.do(f"create table filler as select repeat('x', {offset}) as v")
    assert f"{file} at byte {offset}" in " ".join(shop.project.run().split())
    assert shop.loaded("t") == [(1, "unlogged")]


def test_the_position_moves_past_other_tables_and_a_table_joins(shop, snapshots):
    shop.start("t")
    shop.do(
        "create table other (id int primary key, v longtext)",
        "insert into other values (1, repeat('x', 2e7))",
    )
    shop.do("flush logs")
    assert 2e7 < _unread_bytes(shop) < 2.1e7
    shop.project.run()
    assert _unread_bytes(shop) == 0
    shop.do(f"purge binary logs to '{shop.do('show binary log status')[0][0]}'")
    shop.do("update other set v = 'short'", "insert into t values (1, 'new')")
    shop.capture("t", "other")
    shop.project.run()
    shop.require_equal("t", "other")
    assert snapshots == ["t", "other"]


def test_validate_names_each_statement_and_they_suffice(shop):
    user = f"u{secrets.token_hex(4)}"
    shop.do("create table t (id int primary key, v text)", "insert into t values (1, 'x')")
    shop.do(
        f"create user {user} identified by 'a long password'",
        f"grant select on {shop.url.database}.* to {user}",
    )
    shop.capture("t", url=shop.url.set(username=user, password="a long password"))
    shop.do("set global binlog_row_metadata = minimal, global binlog_row_image = minimal")
    try:
        said = " ".join(shop.project.cli("validate", "--connect", status=1).output.split())
        assert "binlog_row_metadata" in shop.project.run(status=1)
        statements = list(dict.fromkeys(re.findall(r"Run: ([^;]*);", said)))
        assert statements == [
            "set persist binlog_row_image = 'FULL'",
            "set persist binlog_row_metadata = 'FULL'",
            f"grant replication client, process, replication slave on *.* to `{user}`@`%`",
        ]
        shop.do(*statements)
    finally:
        shop.do("reset persist", "set global binlog_row_metadata = full, global binlog_row_image = full")
    shop.project.cli("validate", "--connect")
    shop.project.run()
    shop.do("update t set v = 'y'")
    shop.project.run()
    shop.require_equal("t")


@pytest.mark.slow
def test_large_transactions_take_little_memory(shop):
    shop.do(
        "create table t (id int primary key, v text)",
        "create table other (v longtext)",
        "set cte_max_recursion_depth = 2000000",
        "insert into t with recursive n (id) as (select 1 union all select id + 1 from n where id < 2e6) "
        "select id, repeat('a', 200) from n",
    )
    shop.capture("t")
    shop.project.run()
    shop.do(*["insert into other values (repeat('x', 5e7))"] * 21)
    shop.do("update t set v = repeat('b', 200)", "begin", "delete from t where id < 1e5", "rollback")
    assert (
        measure([Path(sys.executable).with_name("lakehouse"), "run"], shop.project.folder, {}).peak_bytes
        < 2**30
    )
    assert shop.project.sql("select left(v, 1), count(*) from src.t group by all") == [("b", 2_000_000)]


def _log(shop):
    source = shop.project.load().sources["src"]
    return open_change_log(source, LogRecord(open_lake(source.project).store, source))


def _unread_bytes(shop):
    with _log(shop) as log:
        return log.backlog(log.last_position).unread_bytes
