"""Whatever the application does, the warehouse equals the source."""

import random
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from lakehouse.lake.log_record import LogRecord
from lakehouse.pipeline.extract import pending_rows
from lakehouse.sources.sql import postgres
from lakehouse.sources.sql.pgoutput import log
from lakehouse.sources.sql.pgoutput.log import PostgresLog
from lakehouse_tests.clock import set_time

LARGE = random.Random(1).randbytes(50_000).hex()


@pytest.fixture(params=["whole", pytest.param("in pieces", marks=pytest.mark.slow)])
def any_chunks(request, monkeypatch):
    """A batch for each message, and a commit for each few kB of the log."""
    if request.param != "whole":
        monkeypatch.setattr(postgres, "BATCH_BYTES", 1)
        monkeypatch.setattr(pending_rows, "BATCH_BYTES", 1)
        monkeypatch.setattr(log, "STEP_BYTES", 20_000)


def test_inserts_updates_and_deletions_in_every_keyed_mode(shop):
    shop.capture(t={}, first={"table": "t", "load": "scd0"}, every={"table": "t", "load": "scd2"})
    shop.run()
    shop.execute(
        "insert into t values (3, 'c')",
        "update t set v = 'x' where id = 1",
        "update t set v = 'y' where id = 1",
        "delete from t where id = 2",
        "begin; update t set v = 'never'; rollback",
    )
    for command in ("run", "run", "rebuild"):
        shop.project.cli(command)
        assert shop.loaded() == [(1, "y"), (3, "c")]
        assert shop.loaded("first") == [(1, "a"), (3, "c")]
        assert shop.history("every") == [
            (1, "a", False),
            (1, "x", False),
            (1, "y", True),
            (2, "b", False),
            (3, "c", True),
        ]
    shop.project.cli("verify")


def test_scd2_is_dated_by_the_commit_and_has_one_version_for_a_transaction(shop, any_chunks):
    shop.capture(t={}, every={"table": "t", "load": "scd2"})
    shop.run()
    shop.execute(
        "begin",
        "update t set v = 'p' where id = 1",
        "update t set v = 'q' where id = 1",
        "delete from t",
        "insert into t values (1, 'c'), (2, 'b')",
    )
    before = datetime.now(UTC).timestamp()
    shop.execute("commit")
    after = datetime.now(UTC).timestamp()
    shop.run()
    assert shop.loaded() == [(1, "c"), (2, "b")]
    assert shop.history("every") == [(1, "a", False), (1, "c", True), (2, "b", True)]
    ((began,),) = shop.loaded("every", "epoch(_valid_from)", "v = 'c'")
    assert before <= began <= after


@pytest.mark.parametrize("identity", ["default", pytest.param("full", marks=pytest.mark.slow)])
def test_a_large_value_survives_updates_of_other_columns(empty_shop, any_chunks, identity):
    shop = empty_shop
    shop.execute(
        "create table t (id int primary key, v text, body text, secret text, list text[])",
        f"alter table t replica identity {identity}",
        f"insert into t values (1, 'a', '{LARGE}', '{LARGE}', array['{LARGE}'])",
    )
    shop.capture(t={"mask": {"secret": "hash"}}, every={"table": "t", "load": "scd2"})
    shop.run()
    (masked,) = shop.loaded(columns="secret")
    shop.execute(
        "update t set v = 'b'",
        f"insert into t values (2, 'a', '{LARGE}2', '{LARGE}', null)",
        "update t set v = 'c'",
        "update t set id = id + 10",
        "update t set v = 'd'",
    )
    shop.run()
    assert shop.loaded(columns="id, v, body") == [(11, "d", LARGE), (12, "d", f"{LARGE}2")]
    assert shop.loaded(columns="secret") == [masked] * 2
    assert shop.loaded("t__list", "value") == [(LARGE,)]
    shop.execute("update t set body = null where id = 11", "update t set v = 'e'")
    for command in ("run", "rebuild"):
        assert "snapshot" not in shop.project.cli(command).output
        assert shop.loaded(columns="id, v, body") == [(11, "e", None), (12, "e", f"{LARGE}2")]
        assert [row[:3] for row in shop.history("every", "id, v, length(body)") if row[0] in (1, 11)] == [
            *((1, v, 100_000) for v in "abc"),
            *((11, v, 100_000) for v in "cd"),
            *((11, v, None) for v in "de"),
        ]


def test_a_changed_key_takes_its_children_along(empty_shop):
    shop = empty_shop
    shop.execute(
        "create table t (id int, part text, tags text[], primary key (id, part) )",
        "insert into t values (1, 'p', '{x,y}'), (5, 'p', '{z}')",
    )
    shop.capture({"capture": "log"}, t={"key": ["part", "id"]})
    shop.run()
    shop.execute("update t set id = 2 where id = 1", "update t set id = 1, part = 'q' where id = 5")
    shop.run()
    assert shop.project.sql(
        "select id, part, value from shop.t full join shop.t__tags on _parent_id = t._row_id order by all"
    ) == [(1, "q", "z"), (2, "p", "x"), (2, "p", "y")]


def test_a_truncation_in_the_middle_of_a_transaction(shop, monkeypatch, any_chunks):
    today = datetime.now(UTC)
    yesterday = today - timedelta(days=1)
    shop.project.settings(start_date=str(yesterday.date()))
    shop.capture(t={}, every={"table": "t", "load": "scd2"})
    with monkeypatch.context() as past:
        set_time(past, yesterday.isoformat())
        shop.run()
    shop.execute("insert into t values (3, 'c'); truncate t; insert into t values (4, 'd'), (2, 'b')")
    shop.run()
    shop.run("--date", yesterday.date(), "--refresh")
    assert shop.loaded() == [(2, "b"), (4, "d")]
    assert shop.history("every") == [(1, "a", False), (2, "b", True), (4, "d", True)]
    shop.execute("truncate t")
    for command in ("run", "rebuild"):
        shop.project.cli(command)
        assert shop.loaded() == []


def test_a_transaction_that_commits_late_is_not_passed_over(shop):
    shop.run()
    with shop.connect() as slow:
        slow.execute("begin; insert into t values (3, 'slow')")
        shop.execute("insert into t values (4, 'quick')")
        shop.run()
        assert shop.loaded(where="id > 2") == [(4, "quick")]
        slow.execute("set local synchronous_commit = off; commit")
    shop.run()
    assert shop.loaded(where="id > 2") == [(3, "slow"), (4, "quick")]


def test_writes_during_the_snapshot_and_a_transaction_open_across_its_start(shop):
    shop.execute("insert into t select n, 'old' from generate_series(3, 20000) as n")
    done = threading.Event()

    def write():
        with shop.connect() as across, shop.connect() as other:
            across.execute("begin; update t set v = 'across' where id = 1")
            while not (done.is_set() or other.execute("select from pg_replication_slots").fetchall()):
                time.sleep(0.01)
            across.execute("commit")
            for number in range(3, 20000):
                other.execute(f"update t set v = 'new', id = -id where id = {number}")
                if done.wait(0.002):
                    return

    (writer := threading.Thread(target=write)).start()
    try:
        shop.run()
    finally:
        done.set()
        writer.join()
    shop.run()
    assert shop.loaded() == shop.rows("select * from t order by id")
    assert (1, "across") in shop.loaded()
    # A change that the snapshot had seen would be in raw twice.
    assert shop.project.glob(
        "raw/shop/t", "select count(*) = count(distinct id) from files where id < 0"
    ) == [(True,)]


@pytest.mark.parametrize("step", [(LogRecord, "write"), (LogRecord, "finish"), (PostgresLog, "acknowledge")])
def test_each_change_comes_once_whenever_a_run_dies(shop, monkeypatch, step):
    shop.run()
    shop.execute("insert into t values (3, 'c')", "delete from t where id = 1")
    original = getattr(*step)

    def die(self, *arguments, **options):
        if step[1] == "finish" and not any(each.files for each in self.changes.values()):
            return original(self)
        raise RuntimeError("killed")

    with monkeypatch.context() as dying:
        dying.setattr(*step, die)
        assert "killed" in shop.run(status=1)
    shop.execute("insert into t values (4, 'd')")
    assert "snapshot" not in shop.run()
    assert shop.loaded() == [(2, "b"), (3, "c"), (4, "d")]
    assert shop.project.glob("raw/shop/t", "select id from files order by id") == [
        (n,) for n in (1, 1, 2, 3, 4)
    ]


def test_partitions_are_rows_of_their_parent(empty_shop):
    shop = empty_shop
    shop.execute(
        "create table t (id int, v text, primary key (id, v)) partition by list (v)",
        "create table t_a partition of t for values in ('a')",
        "create table t_b (v text not null, id int not null)",
        "alter table t attach partition t_b for values in ('b')",
        "insert into t values (1, 'a'), (2, 'a'), (3, 'b')",
    )
    shop.capture(t={})
    shop.run()
    shop.execute(
        "update t set v = 'b' where id = 1",
        "create table t_c partition of t for values in ('c')",
        "insert into t values (4, 'c')",
    )
    assert "snapshot" not in shop.run()
    assert shop.loaded() == [(1, "b"), (2, "a"), (3, "b"), (4, "c")]
    for statement in (
        "truncate t_a",
        "alter table t detach partition t_b",
        "alter table t attach partition t_b for values in ('b')",
    ):
        shop.execute(statement)
        assert "shop.t: Took a new snapshot" in shop.run()
        assert shop.loaded() == shop.rows("select id, v from t order by id")


def test_columns_that_change_without_a_word_in_the_log(shop):
    shop.execute("create type mood as enum ('calm')")
    shop.run()
    shop.execute(
        "alter table t add column note text", "vacuum full t", "update t set note = 'n' where id = 1"
    )
    assert shop.loaded(columns="id") == [(1,), (2,)]
    shop.run()
    assert shop.loaded(columns="id, note") == [(1, "n"), (2, None)]
    shop.execute("update t set v = 'x' where id = 2", "alter table t add tier mood not null default 'calm'")
    shop.run()
    assert shop.loaded(columns="id, v, tier") == [(1, "a", "calm"), (2, "x", "calm")]
    for statement in (
        "alter type mood rename value 'calm' to 'still'",
        "alter table t alter v type text using upper(v)",
    ):
        shop.execute(statement)
        shop.run()
        assert shop.loaded(columns="id, v, tier") == shop.rows("select id, v, tier::text from t order by id")


def test_a_table_that_joins_later_gets_its_own_snapshot(shop):
    shop.execute("create table u (id int primary key, v text)", "insert into u values (7, 'old')")
    shop.run()
    shop.execute("insert into t values (3, 'c')", "insert into u values (8, 'new')")
    shop.capture(t={}, u={})
    shop.run()
    shop.execute("delete from u where id = 7")
    shop.run()
    assert shop.loaded("u") == [(8, "new")]
    assert shop.project.glob("raw/shop/t", "select id from files order by id") == [(1,), (2,), (3,)]
    assert len(shop.slot()) == 1

    shop.capture(t={})
    shop.run()
    assert shop.rows("select tablename from pg_publication_tables") == [("t",)]
    shop.execute("update u set id = 9")
    shop.capture(t={}, u={})
    shop.run()
    assert shop.loaded("u") == [(9, "new")]


def test_a_dropped_table_keeps_its_rows_and_fails_alone(shop):
    shop.execute("create table u (id int primary key, v text)", "insert into u values (7, 'old')")
    shop.capture(u={}, t={})
    shop.run()
    shop.execute("drop table u", "insert into t values (3, 'c')")
    assert "no table 'u'" in shop.run(status=1)
    assert (len(shop.loaded()), shop.loaded("u")) == (3, [(7, "old")])
    shop.execute("create table u (id int primary key, v text)", "insert into t values (4, 'd')")
    assert "lakehouse resync shop.u" in shop.run(status=1)
    assert (len(shop.loaded()), shop.loaded("u")) == (4, [(7, "old")])
    shop.execute("insert into u values (8, 'new')")
    shop.run()
    assert shop.loaded("u") == [(8, "new")]


def test_a_change_is_filed_under_the_day_of_its_commit(shop, monkeypatch):
    today = datetime.now(UTC)
    shop.run()
    shop.execute("insert into t values (3, 'c')")
    set_time(monkeypatch, (today + timedelta(days=2)).isoformat())
    shop.run()
    # By the server's clock, this one belongs to a day that is sealed by now.
    shop.execute("insert into t values (4, 'd')")
    shop.run()
    days = [str((today + timedelta(days=each)).date()) for each in (0, 2)]
    assert shop.loaded(columns="_ds", where="id > 2") == [(day,) for day in days]


def test_a_day_stops_before_the_next_days_commits(shop, monkeypatch):
    today = datetime.now(UTC)
    earlier = today - timedelta(days=2)
    shop.project.settings(start_date=str(earlier.date()))
    with monkeypatch.context() as past:
        set_time(past, earlier.isoformat())
        shop.run()
    shop.execute("insert into t values (3, 'c')")
    shop.run("--to", (today - timedelta(days=1)).date())
    assert shop.loaded(where="id = 3") == []
    shop.run()
    assert shop.loaded(columns="_ds", where="id = 3") == [(str(today.date()),)]


def test_a_renamed_column_that_is_masked_reaches_no_file(shop):
    shop.execute("create table u (id int primary key, email text)", "insert into u values (1, 'a@x.org')")
    shop.capture(t={}, u={"mask": {"email": "hash"}})
    shop.run()
    shop.execute("alter table u rename email to mail", "insert into u values (2, 'b@x.org')")
    shop.run(status=1)
    assert "@" not in str(shop.project.glob("raw/shop/u"))
    shop.capture(t={}, u={"mask": {"email": "hash", "mail": "hash"}})
    shop.run()
    assert shop.loaded("u", "id, mail like '%@%'") == [(1, False), (2, False)]


def test_a_transform_sees_no_deletion_and_a_row_that_it_leaves_out_goes(shop):
    shop.project.write(
        "rules.py",
        "def shown(row):\n"
        "    return None if row['v'].startswith('x') else row | {'v': row['v'].upper()}\n"
        "def negated(row):\n"
        "    return row | {'id': -row['id']}\n",
    )
    shop.execute("insert into t values (3, 'c'), (4, 'x')")
    shop.capture(t={"transform": "rules:shown"}, other={"table": "t", "transform": "rules:negated"})
    shop.run("shop.t")
    shop.execute("delete from t where id = 1", "update t set v = 'x' where id = 2")
    shop.run("shop.t")
    assert shop.loaded() == [(3, "C")]
    assert "the transform changed the key" in shop.run()
    assert shop.loaded("other", "id") == []


def test_deleted_rows_can_be_kept(shop):
    shop.capture(t={"deletes": "keep"})
    shop.run()
    shop.execute("delete from t where id = 1", "truncate t", "insert into t values (3, 'c')")
    shop.run()
    assert shop.loaded() == [(1, "a"), (2, "b"), (3, "c")]
    shop.execute("insert into t values (1, 'a')")
    shop.capture(t={})
    shop.run()
    assert shop.loaded() == [(1, "a"), (3, "c")]


def test_verify_and_resync_find_what_the_log_never_had(shop):
    shop.run()
    shop.project.cli("verify", "--source")
    shop.execute(
        "update t set v = 'x' where id = 1", "delete from t where id = 2", "insert into t values (3, 'c')"
    )
    found = shop.project.cli("verify", "--source", status=1).output
    assert "2 rows new or changed" in found
    assert "1 key in the lake and no longer" in found
    shop.project.cli("resync", "shop")
    shop.project.cli("verify", "--source")
    assert shop.project.glob("raw/shop/t", "select count(*) from files") == [(5,)]


def test_a_column_that_came_and_went_between_two_runs(shop):
    shop.run()
    shop.execute("alter table t add secret text", "update t set secret = 's'", "alter table t drop secret")
    shop.execute(
        "alter table t rename v to w", "update t set w = 'x' where id = 1", "alter table t rename w to v"
    )
    shop.run()
    assert shop.loaded(columns="columns('^[^_]')") == [(1, "x"), (2, "b")]


def test_columns_that_are_not_selected_cost_no_snapshot(shop):
    shop.capture(t={"select": ["v"]})
    shop.run()
    shop.execute("alter table t add other int default 1", "update t set v = 'x', other = 2 where id = 1")
    assert "snapshot" not in shop.run()
    assert shop.loaded(columns="columns('^[^_]')") == [(1, "x"), (2, "b")]


def test_an_erased_row_stays_out_of_changes_and_snapshots(shop):
    shop.run()
    shop.execute("update t set v = 'private' where id = 1")
    shop.run()
    shop.project.cli("forget", "shop.t", "--where", "id=1", "--yes")
    shop.execute("update t set v = v || '!'")
    for command in (["run"], ["resync", "shop"], ["rebuild"]):
        shop.project.cli(*command)
        assert shop.loaded() == [(2, "b!")]
        assert shop.project.glob("raw/shop/t", "select distinct id from files") == [(2,)]
