"""The source comes to no harm, and a gap in its log is never passed over."""

import re
import secrets
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from sqlalchemy import make_url

from lakehouse.api.run import alert_after_run
from lakehouse.sources.sql.reader import SqlReader
from lakehouse_tests.clock import set_time
from lakehouse_tests.monitoring.webhook import open_webhook


def published(shop):
    return shop.slot() + shop.rows("select pubname from pg_publication")


def test_the_slot_moves_on_while_only_others_write(shop, postgres_server):
    shop.run()
    filler = "create table filler as select repeat('x', 500) from generate_series(1, 40000)"
    shop.execute(filler)
    with postgres_server.fresh_database() as other, type(shop.connection).connect(other) as connection:
        connection.execute(filler)
    ((end,),) = shop.rows("select pg_current_wal_lsn()")

    def metric(name):
        lines = shop.project.cli("metrics").stdout
        return float(re.search(rf'^lakehouse_log_{name}{{source="shop"}} (.*)', lines, re.M)[1])

    assert min(metric("retained_bytes"), metric("unread_bytes")) > 40e6
    shop.run()
    assert shop.slot(f"confirmed_flush_lsn >= '{end}'") == [(True,)]
    assert metric("retained_bytes") < 20e6
    shop.execute("insert into filler select * from filler", "insert into t values (3, 'c')")
    shop.run()
    assert shop.loaded(where="id = 3") == [(3, "c")]


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        ("select pg_drop_replication_slot('{slot}')", "is gone"),
        (
            "select pg_drop_replication_slot('{slot}');"
            "select pg_create_logical_replication_slot('{slot}', 'pgoutput')",
            "starts at",
        ),
        ("select pg_replication_slot_advance('{slot}', pg_current_wal_lsn())", "starts at"),
        ("drop publication {slot}; create publication {slot} for table t", "was dropped"),
    ],
)
def test_a_gap_is_named_and_closed_by_a_new_snapshot(shop, harm, named):
    shop.execute("insert into t values (3, 'c')")
    shop.capture(t={}, every={"table": "t", "load": "scd2"})
    shop.run()
    ((slot,),) = shop.slot()
    shop.execute("delete from t where id = 1", "update t set v = 'x' where id = 2")
    shop.execute(*harm.format(slot=slot).split(";"), "insert into t values (4, 'd')")
    assert re.search(f"gap: .*{named}", shop.run())
    assert "gap" in shop.project.cli("audit").output
    shop.execute("insert into t values (5, 'e')")
    assert "gap" not in shop.run()
    assert shop.loaded() == [(2, "x"), (3, "c"), (4, "d"), (5, "e")]
    assert shop.history("every")[:4] == [(1, "a", False), (2, "b", False), (2, "x", True), (3, "c", True)]
    assert shop.slot() == [(slot,)]


def test_a_slot_that_the_server_gave_up(shop):
    shop.run()
    shop.execute("alter system set max_slot_wal_keep_size = 0", "select pg_reload_conf()")
    try:
        while shop.slot("wal_status") != [("lost",)]:
            shop.execute("delete from t where id = 1", "select pg_switch_wal()", "checkpoint")
    finally:
        shop.execute("alter system reset max_slot_wal_keep_size", "select pg_reload_conf()")
    assert "given up the slot" in shop.run()
    assert shop.loaded() == [(2, "b")]


def test_a_table_that_left_the_publication_for_a_time(shop):
    shop.run()
    ((name,),) = shop.slot()
    for before, after in (
        ("drop table t", "add table t"),
        ("set (publish = 'insert')", "set (publish = 'insert, update, delete, truncate')"),
    ):
        shop.execute(
            f"alter publication {name} {before}",
            "update t set v = v || '+'",
            f"alter publication {name} {after}",
        )
        assert "shop.t: Took a new snapshot" in shop.run()
        assert shop.loaded() == shop.rows("select * from t order by id")


@pytest.mark.slow
def test_a_lake_from_a_backup_is_behind_the_slot(shop, tmp_path):
    shop.run()
    shutil.copytree(tmp_path / "lake", tmp_path / "backup")
    shop.execute("delete from t where id = 1")
    shop.run()
    shutil.rmtree(tmp_path / "lake")
    next(tmp_path.glob("*.duckdb")).unlink()
    shop.project.settings(start_date=str(shop.project.load().today()), lake={"url": "backup"})
    assert "gap" in shop.run()
    assert shop.loaded() == [(2, "b")]
    assert len(shop.slot()) == 1


@pytest.mark.parametrize(
    ("definition", "options", "advice"),
    [
        ("table u (id int, v text)", {}, "ALTER TABLE u REPLICA IDENTITY FULL;"),
        ("table u (id int primary key deferrable, v text)", {}, "ALTER TABLE u REPLICA IDENTITY FULL;"),
        ("table u (id int, v text primary key)", {}, "ALTER TABLE u REPLICA IDENTITY FULL;"),
        (
            "table u (id int, v text) partition by list (v); alter table u replica identity full;"
            "create table u_a partition of u default",
            {},
            "ALTER TABLE u_a REPLICA IDENTITY FULL;",
        ),
        ("unlogged table u (id int primary key, v text)", {}, "ALTER TABLE u SET LOGGED;"),
        ("view u as select * from t", {}, "`capture: query`"),
        ("table u (id int primary key, v text, w int generated always as (id) virtual)", {}, "`select`"),
        ("table u (id int primary key, v text); create table kid () inherits (u)", {}, "inherited_rows"),
        ("table u (id int primary key, v text)", {"key": ["nope"]}, "must be columns"),
    ],
)
def test_a_table_that_cannot_be_captured_is_refused_before_it_is_published(shop, definition, options, advice):
    shop.execute(f"create {definition}")
    shop.capture(t={}, u=options)
    assert advice in shop.project.cli("validate", "--connect", status=1).output
    assert advice in shop.run(status=1)
    assert published(shop) == []
    if advice.startswith("ALTER"):
        shop.execute(advice, "insert into u values (1, 'a'), (2, 'b')")
        shop.run()
        shop.execute("update u set id = 3 where id = 1", "delete from u where id = 2")
        shop.run()
        assert shop.loaded("u") == [(3, "a")]


def test_a_refused_table_does_not_stop_the_slot(shop):
    shop.run()
    shop.execute("create table u (id int)", "insert into t values (3, 'c')")
    shop.capture({"atomic": False}, u={}, t={})
    assert "no replica identity" in shop.run(status=1)
    assert len(shop.loaded()) == 3
    shop.execute("update u set id = 1")


def test_a_role_with_few_rights_is_told_each_statement(shop, postgres_server):
    role = f"reader_{secrets.token_hex(4)}"
    shop.execute(f"create role {role} login password 'p'", f"grant select on t to {role}")
    url = make_url(shop.url).set(username=role, password="p").render_as_string(hide_password=False)
    shop.capture({"url": url, "slot": role}, t={})
    statements = re.findall(r"(?i)run: (.*);", shop.project.cli("validate", "--connect", status=1).output)
    assert [each.split()[:2] for each in statements] == [["ALTER", "ROLE"], ["CREATE", "PUBLICATION"]]
    shop.execute(*statements)
    shop.project.cli("validate", "--connect")
    shop.run()
    shop.execute("update t set v = 'x'")
    shop.run()
    assert shop.loaded() == [(1, "x"), (2, "x")]
    assert f"DROP PUBLICATION {role};" in shop.project.cli("detach", "shop", status=1).output
    assert shop.slot() == []


def test_checking_and_a_failed_first_snapshot_leave_no_slot(shop, monkeypatch):
    shop.project.cli("validate", "--connect")
    assert published(shop) == []
    monkeypatch.setattr(SqlReader, "read", lambda *_: 1 / 0)
    shop.run(status=1)
    assert shop.slot() == []


def test_detach_leaves_nothing_behind(shop):
    shop.run()
    assert re.search(
        "the slot lakehouse_shop_.* and the publication", shop.project.cli("detach", "shop").output
    )
    assert published(shop) == []
    assert "nothing" in shop.project.cli("detach", "shop").output
    assert shop.loaded() == [(1, "a"), (2, "b")]
    shop.execute("delete from t where id = 1")
    assert "detached" in shop.run()
    assert shop.loaded() == [(2, "b")]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"key": []}, "needs a `key`"),
        ({"load": "append"}, "merge, scd0 or scd2"),
        ({"query": "select 1"}, "`query`"),
    ],
)
def test_options_that_a_log_cannot_serve(shop, options, fault):
    shop.capture(t=options)
    assert fault in shop.project.cli("validate", status=2).output


def test_alerts_for_lag_retained_bytes_and_a_gap(shop, monkeypatch):
    with open_webhook() as webhook:
        project = shop.project
        project.settings(start_date=str(project.load().today()), alerts={"urls": webhook.url, "on": "log"})
        shop.capture({"max_retained": "50MB"}, t={})
        shop.run()
        assert webhook.take() == {}

        shop.capture({"max_retained": "1MB"}, t={})
        shop.execute("insert into t select n, 'x' from generate_series(3, 20000) as n")
        with monkeypatch.context() as later:
            set_time(later, (datetime.now(UTC) + timedelta(days=2)).isoformat())
            alert_after_run(project.load())
        alerts = webhook.take()
        assert "48.0 hours" in alerts.pop("the log of shop (lag) needs attention")
        assert "lakehouse detach shop" in alerts.pop("the log of shop (disk) needs attention")
        assert alerts == {}

        shop.execute(f"select pg_drop_replication_slot('{shop.slot()[0][0]}')")
        shop.run()
        assert "is gone" in webhook.take()["the log of shop (gap) needs attention"]


def test_a_generated_column_that_the_log_lacks_can_be_dropped(shop):
    shop.execute("alter table t add w int generated always as (id) virtual")
    shop.capture(t={"drop": ["w"]})
    shop.run()
    shop.execute("update t set v = 'x' where id = 1")
    assert "snapshot" not in shop.run()
    assert shop.loaded(columns="columns('^[^_]')") == [(1, "x"), (2, "b")]


def test_a_table_that_loses_its_identity_is_no_longer_published(shop):
    shop.run()
    shop.execute("alter table t drop constraint t_pkey")
    assert "no replica identity" in shop.run(status=1)
    shop.execute("update t set v = 'x'", "alter table t add primary key (id)")
    shop.run()
    assert shop.loaded() == [(1, "x"), (2, "x")]


@pytest.mark.slow
def test_another_slot_names_the_one_that_is_left(shop):
    shop.run()
    shop.capture({"slot": f"other_{secrets.token_hex(4)}"}, t={})
    shop.execute("delete from t where id = 1")
    shop.execute(*re.search("run: (SELECT.*);", shop.run())[1].split(";"))
    assert shop.loaded() == [(2, "b")]
    assert len(published(shop)) == 2


@pytest.mark.slow
def test_runs_at_the_same_time_take_each_change_once(shop):
    shop.run()
    command = [Path(sys.executable).with_name("lakehouse"), "--project", shop.project.folder, "run"]
    runs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for _ in "abc"
    ]
    number = 2
    while any(each.poll() is None for each in runs):
        shop.execute(f"insert into t values ({(number := number + 1)}, 'n')", "select pg_sleep(0.01)")
    outputs = [each.communicate()[0] for each in runs]
    assert [each.returncode for each in runs] == [0, 0, 0], outputs
    assert "snapshot" not in "".join(outputs) + shop.run()
    assert shop.project.glob("raw/shop/t", "select count(*), max(id) from files") == [(number, number)]
    assert len(shop.loaded()) == number
