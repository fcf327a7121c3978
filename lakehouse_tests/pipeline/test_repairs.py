"""Whatever an application does behind its cursor's back, a run leaves the warehouse equal to the source."""

import os
import random
from datetime import datetime, timedelta

import dagster as dg
import pytest

from lakehouse.insight.monitoring.findings import run_findings
from lakehouse.lake.lake import open_lake
from lakehouse.orchestration.source_assets import build_source_assets
from lakehouse.pipeline.sweep import checksums, due, sweep
from lakehouse.sources.sql.checksums import SqlChecksums
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.sources.sql.conftest import known_database, mysql, postgres, sqlite  # noqa: F401
from lakehouse_tests.verify.store import differences

pytestmark = pytest.mark.heavy

ROWS = 400
MODES = {
    "merged": {"key": "id"},
    "history": {"key": "id", "load": "scd2"},
    "by_text": {"key": "code"},
    "appended": {},
    "appended_by_key": {"key": "id", "load": "append"},
}
MISCHIEF = [
    f"insert into {{}} values (1001, 'late', 'late', '{D1} 05:00:00')",
    "insert into {} values (1002, 'future', 'future', '2072-01-01 00:00:00'), (-3, 'none', 'none', null)",
    "update {} set state = 'quiet' where id = 11",
    "update {} set state = null where id = 12",
    "delete from {} where id in (13, 300)",
]


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    set_time(monkeypatch, f"{D3} 14:00")
    monkeypatch.setattr(sweep, "_LEAST_ROWS_FOR_CHECKSUMS", 100)
    monkeypatch.setattr(checksums, "_BUCKET_ROWS", 4)


@pytest.fixture
def fetched(monkeypatch):
    """How many rows each of the sweeps' reads by checksum has fetched."""
    counts, read = [], SqlChecksums.read

    def counting(*arguments):
        batches = list(read(*arguments))
        counts.append(sum(map(len, batches)))
        yield from batches

    monkeypatch.setattr(SqlChecksums, "read", counting)
    return counts


def fill(database, tables, **shared):
    rows = ", ".join(
        f"({n}, 'c{n}', 'new', '{(D1, D2)[n % 2]} 10:{n % 60:02}:{n // 60:02}')" for n in range(ROWS)
    )
    for name in tables:
        database.execute(
            f"create table {name} (id int, code varchar(9), state varchar(9), at {database.zoneless} null)",
            f"insert into {name} values {rows}",
        )
    declare(database, tables, **shared)
    return database.project


def declare(database, tables, **shared):
    database.source(
        {"cursor_timezone": "UTC"}, **{name: {"cursor": "at", **shared, **tables[name]} for name in tables}
    )


def apply(database, tables, *statements):
    database.execute(*(each.format(name) for name in tables for each in statements))


def assert_equal(database, tables):
    for name, options in tables.items():
        with database.engine.connect() as connection:
            wanted = connection.exec_driver_sql(f"select id, code, state from {name}").all()
        current = "where _valid_to is null" if options.get("load") == "scd2" else ""
        held = database.project.sql(f"select id, code, state from src.{name} {current}")
        assert sorted(held, key=str) == sorted(map(tuple, wanted), key=str), name


def lake_files(project):
    found = (each for each in (project.folder / "lake").rglob("*") if each.is_file())
    return {
        str(each): each.stat().st_mtime_ns
        for each in found
        if not {"runs", "spellings"} & {*each.parts} and ".agreed" not in each.suffixes
    }


def test_a_run_repairs_every_kind_of_difference(known_database, monkeypatch, fetched):  # noqa: F811
    database = known_database
    project = fill(database, MODES)
    assert "repaired" not in project.run()
    apply(database, MODES, *MISCHIEF)
    assert {problem for *_, problem in differences(project, "src.merged", "--source")} == {
        "2 rows at the source and not in the lake, such as -3, 1001",
        "1 row at the source and not in the lake, such as 1002",
        "1 row with other values at the source, such as 11",
        "1 row with other values at the source, such as 12",
        "1 key in the lake and no longer at the source, such as 13",
        "1 key in the lake and no longer at the source, such as 300",
    }
    said = "3 rows missed by the cursor, 2 rows changed without a newer cursor, 2 rows deleted at the source"
    assert project.run().count(said) == len(MODES)
    assert_equal(database, MODES)
    assert database.kind == "sqlite" or 0 < max(fetched) < ROWS / 8

    before = lake_files(project)
    assert "repaired" not in project.run()
    assert lake_files(project) == before

    set_time(monkeypatch, "2024-01-04 14:00")
    apply(database, MODES, f"insert into {{}} values (13, 'c13', 'new', '{D2} 10:13:00')")
    in_place = {name: options for name, options in MODES.items() if name != "appended_by_key"}
    apply(
        database,
        in_place,
        "update {} set state = 'restored', at = '2023-06-01 00:00:00' where id = 11",
        "update {} set state = 'present', at = '2024-01-04 09:00:00' where id = 1002",
    )
    project.run()
    assert_equal(database, MODES)
    periods = "select state, left(_valid_from::text, 16) from src.history where id = {} order by _row_id"
    assert project.sql(periods.format(11)) == [
        ("new", f"{D2} 10:11"),
        ("quiet", f"{D3} 14:00"),
        ("restored", "2024-01-04 14:00"),
    ]
    assert project.sql(periods.format(1002)) == [("future", f"{D3} 14:00"), ("present", "2024-01-04 09:00")]
    project.cli("verify", "--source")
    project.cli("rebuild")
    assert_equal(database, MODES)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LAKEHOUSE_TEST_HISTORIES", 2))))
def test_checksums_find_random_changes(postgres, monkeypatch, seed):  # noqa: F811
    """Rows lack checksums, repeat, come back and move, while buckets are small enough to agree."""
    draw, now = random.Random(seed), datetime(2024, 1, 3, 14)
    tables = {name: options for name, options in MODES.items() if name != "appended_by_key"}
    project = fill(postgres, tables, sweep=bool(seed % 2))
    project.run()
    declare(postgres, tables)
    for _ in range(6):
        now += timedelta(hours=draw.choice([1, 9, 24]))
        set_time(monkeypatch, str(now))
        for _ in range(8):
            number, state = draw.choice([-7, 1, 2, 3, 200, 201, 500]), draw.choice("ab")
            moments = [
                now - timedelta(hours=draw.choice([0, 0, 20, 900, -5, -30])),
                "9999-12-31",
                f"{D1} 10:00",
            ]
            at = draw.choice(["null", *(f"'{each}'" for each in moments)])
            remove, row = f"delete from {{}} where id = {number}", f"({number}, 'c{number}', '{state}', {at})"
            change = [
                [remove],
                [remove, f"insert into {{}} values {row}"],
                [f"update {{}} set state = '{state}' where id = {number}"],
                [f"update {{}} set at = {at} where id = {number}"],
            ]
            apply(postgres, tables, *draw.choice(change))
        apply(postgres, ["appended"], f"insert into {{}} select * from appended where id = {number} limit 1")
        project.run()
        assert_equal(postgres, tables)
    project.cli("verify", "--source")
    history = "select id, state, _valid_from, _valid_to from src.history order by _row_id"
    before = project.sql(history)
    project.cli("rebuild")
    assert_equal(postgres, tables)
    assert project.sql(history) == before


def test_later_reads_beat_a_repair_without_another_sweep(sqlite):  # noqa: F811
    tables = {name: MODES[name] for name in ("merged", "history")}
    project = fill(sqlite, tables)
    apply(sqlite, tables, "update {} set at = '9999-12-31 00:00:00' where id = 1")
    project.run()
    apply(sqlite, tables, "update {} set state = 'quiet' where id = 1", *MISCHIEF)
    project.run()
    apply(sqlite, tables, f"update {{}} set state = 'last', at = '{D3} 01:00:00' where id in (1, 11, 1002)")
    assert "repaired" not in project.run("--date", D3)
    assert_equal(sqlite, tables)


def test_deleted_rows_come_back_with_keep_and_other_repairs_go_on(sqlite):  # noqa: F811
    project = fill(sqlite, MODES)
    project.run()
    apply(sqlite, MODES, "delete from {} where id = 13")
    project.run()
    assert_equal(sqlite, MODES)
    declare(sqlite, MODES, deletes="keep")
    apply(sqlite, MODES, "delete from {} where id > 20", "update {} set state = 'quiet' where id = 11")
    assert {each["table"]: each["days"] for each in project.rows("run")}["src.merged"] == 1
    for name in MODES:
        current = "where _valid_to is null" if name == "history" else ""
        counts = "count(*), count(distinct id), count(*) filter (state = 'quiet')"
        assert project.sql(f"select {counts} from src.{name} {current}") == [(ROWS, ROWS, 1)], name
    project.cli("verify", "--source")


def test_a_mass_deletion_fails_its_table_alone_until_it_is_confirmed(sqlite):  # noqa: F811
    tables = {name: MODES[name] for name in ("merged", "appended", "by_text")}
    project = fill(sqlite, tables)
    project.run()
    apply(sqlite, ["merged", "appended"], "delete from {} where id >= 100")
    apply(sqlite, ["by_text"], "delete from {} where id >= 300")
    output = project.run(status=1)
    assert "300 of 400 keys are not at the source" in output
    assert "300 of 400 rows are not at the source" in output
    assert [project.sql(f"select count(*) from src.{name}")[0][0] for name in tables] == [400, 400, 300]
    project.cli("resync", "src.merged", status=1)
    project.cli("resync", "src", "--force")
    assert_equal(sqlite, tables)


def test_scd0_gets_missed_keys_and_keeps_the_rest(sqlite):  # noqa: F811
    project = fill(sqlite, {"first": {"key": "id", "load": "scd0"}})
    project.run()
    apply(sqlite, ["first"], *MISCHIEF)
    project.run()
    assert project.sql("select count(*), count(*) filter (state = 'new') from src.first") == [
        (ROWS + 3, ROWS)
    ]


def test_a_day_with_repairs_passes_its_checks_and_is_sealed_without_replaced_rows(sqlite, monkeypatch):  # noqa: F811
    unique = {"type": "expect_column_values_to_be_unique", "column": "id", "on_fail": "block"}
    tables = {"history": MODES["history"] | {"checks": [unique]}}
    project = fill(sqlite, tables)
    apply(sqlite, tables, f"insert into {{}} values (900, 'c', 'first', '{D3} 09:00:00')")
    project.run()
    apply(sqlite, tables, f"update {{}} set state = 'older', at = '{D1} 09:00:00' where id = 900")
    project.run()
    declare(sqlite, {"history": MODES["history"]})
    apply(sqlite, tables, f"insert into {{}} values (901, 'c', 'first', '{D3} 09:00:00')")
    project.run()
    apply(sqlite, tables, "update {} set state = 'second' where id = 901")
    declare(sqlite, tables)
    set_time(monkeypatch, "2024-01-04 14:00")
    assert "duplicate_keys" not in project.run()
    assert project.sql(
        "select id, state, _valid_to is null from src.history where id >= 900 order by all"
    ) == [
        (900, "first", False),
        (900, "older", True),
        (901, "second", True),
    ]


def test_a_bad_row_is_brought_once_and_rejected(sqlite):  # noqa: F811
    project = fill(sqlite, {"merged": {"key": "id"}})
    project.run()
    apply(sqlite, ["merged"], f"insert into {{}} values (null, 'c', 'keyless', '{D1} 09:00:00')")
    assert "1 row missed" in project.run()
    assert "repaired" not in project.run()
    assert len(project.rows("rejected", "src.merged")) == 1


def test_repairs_outlast_an_earlier_start_date_and_a_change_of_key(sqlite):  # noqa: F811
    tables = {name: MODES[name] for name in ("merged", "appended")}
    project = fill(sqlite, tables)
    project.settings(start_date=D3)
    project.run()
    apply(sqlite, tables, *MISCHIEF)
    project.run()
    project.settings(start_date=D1)
    assert "repaired" not in project.run()
    assert_equal(sqlite, tables)
    declare(sqlite, tables | {"merged": {"key": "code"}})
    project.cli("rebuild")
    project.run()
    assert_equal(sqlite, tables)
    assert not project.rows("rejected", "src.merged")


def test_the_schedule_does_the_sweeps_that_are_due(sqlite, monkeypatch):  # noqa: F811
    tables = {name: MODES[name] for name in ("merged", "appended")}
    project = fill(sqlite, tables)
    project.run()
    apply(sqlite, tables, *MISCHIEF)
    set_time(monkeypatch, "2024-01-04 02:00")
    assets = build_source_assets(project.load().sources["src"])
    config = {"ops": {assets.op.name: {"config": {"closing": True}}}}
    result = dg.materialize([assets], partition_key=D3, run_config=config)
    assert_equal(sqlite, tables)
    checks = [each for each in result.get_asset_check_evaluations() if each.check_name == "repaired_rows"]
    assert sum("2 rows deleted" in each.description and not each.passed for each in checks) == len(tables)


def test_when_sweeps_are_due(postgres, monkeypatch):  # noqa: F811
    monkeypatch.setattr(due, "SMALL_ROWS", 100)
    monkeypatch.setattr(due, "_MOST_ROWS_READ_DAILY", 200)
    tables = {
        "daily": {},
        "weekly": {"mask": {"code": "hash"}},
        "cron": {"sweep": "0 20 * * *"},
        "off": {"sweep": False},
    }
    project = fill(postgres, tables, key="id")
    project.run()
    apply(postgres, tables, "delete from {} where id = 1")

    def swept_after(moment, *arguments):
        set_time(monkeypatch, moment)
        project.run(*arguments)
        return [name for name in tables if not project.sql(f"select 1 from src.{name} where id = 1")]

    assert swept_after(f"{D3} 19:00") == []
    assert swept_after(f"{D3} 20:00") == ["cron"]
    assert swept_after("2024-01-04 02:00", "--date", "2024-01-04") == ["cron"]
    assert swept_after("2024-01-04 02:00") == ["daily", "cron"]
    assert swept_after("2024-01-10 02:00") == ["daily", "weekly", "cron"]
    project.cli("resync", "src.off")
    assert project.sql("select count(*) from src.off") == [(ROWS - 1,)]


def test_rows_without_a_checksum_and_purged_ones_are_fetched_only_once(postgres, fetched):  # noqa: F811
    tables = {name: MODES[name] for name in ("merged", "by_text", "appended")}
    project = fill(postgres, tables, sweep=False)
    project.run()
    apply(
        postgres,
        tables,
        "update {} set state = 'quiet' where id = 11",
        "delete from {} where id > 100 and mod(id, 2) = 0",
    )
    declare(postgres, tables, deletes="keep")
    assert project.run().count("repaired 1 row changed") == len(tables)
    project.run()  # The repair of `appended` has rewritten a file.
    fetched.clear()
    project.cli("sweep")  # A run would see that nothing has changed, and not compare at all.
    assert fetched == [0, 0, 0]

    apply(postgres, tables, f"insert into {{}} values (102, 'c102', 'new', '{D1} 10:42:01')")
    assert "repaired" not in project.run()
    declare(postgres, tables, deletes="remove")
    assert project.run().count("repaired 148 rows deleted") == len(tables)
    assert_equal(postgres, tables)


def test_one_distant_key_does_not_make_a_sweep_fetch_the_table(postgres, fetched):  # noqa: F811
    tables = {"merged": MODES["merged"]}
    project = fill(postgres, tables)
    project.run()
    apply(postgres, tables, f"insert into {{}} values (2000000000, 'far', 'far', '{D1}')", *MISCHIEF)
    project.run()
    assert_equal(postgres, tables)
    assert 0 < max(fetched) < ROWS / 8


def test_checksums_notice_a_change_in_any_type(postgres):  # noqa: F811
    changes = {
        "smallint": ("1", "-1"),
        "bigint": ("0", "-1"),
        "numeric": ("5", "-5"),
        "numeric(9,2)": ("0", "'NaN'"),
        "real": ("1", "1.0000002"),
        "double precision": ("null", "0"),
        "boolean": ("false", "null"),
        "date": ("'2020-01-01'", "'infinity'"),
        "time": ("'10:00'", "'10:00:00.000001'"),
        "timestamptz": ("'2020-01-01Z'", "'-infinity'"),
        "uuid": ("md5('a')::uuid", "md5('b')::uuid"),
        "text": ("''", "null"),
        "text collate blind": ("'a'", "'A'"),
        "json": ("'{}'", "'[]'"),
        "bytea": (r"'\x00'", r"'\x0000'"),
        "int[]": ("'{1,2}'", "'{2,1}'"),
        "text[]": ("'{a}'", "'{a,null}'"),
        "interval": ("'1 day'", "'24 hours'"),
    }
    columns = ", ".join(f"c{at} {kind} default {old}" for at, (kind, (old, _)) in enumerate(changes.items()))
    postgres.execute(
        "create collation blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
        f"create table t (id int, at timestamptz default '{D1}', {columns})",
        f"insert into t (id) select generate_series(0, {ROWS})",
    )
    postgres.source(t={"key": "id", "cursor": "at"})
    postgres.project.run()
    postgres.execute(
        *(f"update t set c{at} = {new} where id = {at * 20}" for at, (_, new) in enumerate(changes.values()))
    )
    assert f"repaired {len(changes)} rows changed" in postgres.project.run()
    postgres.project.cli("verify", "--source")


def test_repairs_are_masked_and_bring_no_erased_person_back(postgres):  # noqa: F811
    tables = {"masked": {"key": "id", "mask": {"code": "hash"}}, "plain": {"key": "id"}}
    project = fill(postgres, tables)
    project.run()
    project.cli("forget", "src.plain", "--where", "id=11", "--yes")
    apply(postgres, tables, *MISCHIEF, "update {} set code = 'secret' where id = 20")
    assert "3 rows changed" in project.run()
    assert "secret" not in str(project.glob("raw/src/masked"))
    assert project.glob("raw/src/plain", "select count(*) from files where id = 11") == [(0,)]
    assert "repaired" not in project.run()


def test_mongodb_repairs_children_and_keeps_what_a_ttl_index_expires(tmp_path, mongo):
    project, database = ProjectFolder(tmp_path), mongo.client[mongo.database]
    tables = {"orders": {"key": "_id", "cursor": "at"}, "sessions": {"key": "_id", "cursor": "at"}}
    project.source("shop", type="mongodb", url=mongo.url, database=mongo.database, tables=tables)
    database.sessions.create_index("at", expireAfterSeconds=2**31 - 1)
    for name in tables:
        database[name].insert_many(
            {"_id": n, "at": datetime(2024, 1, 2), "items": [{"n": n}]} for n in range(4)
        )
    project.run()
    for name in tables:
        database[name].delete_one({"_id": 0})
        database[name].update_one({"_id": 1}, {"$push": {"items": {"n": 9}}})
        database[name].insert_one({"_id": 7, "at": datetime(2072, 1, 1), "items": [{"n": 7}]})
    project.run()
    assert project.sql("select n from shop.orders__items order by 1") == [(1,), (2,), (3,), (7,), (9,)]
    assert project.sql("select _id from shop.sessions order by 1") == [(0,), (1,), (2,), (3,), (7,)]
    project.cli("verify", "--source")


def test_a_repair_is_a_failed_check_and_an_alert(sqlite):  # noqa: F811
    project = fill(sqlite, {"merged": {"key": "id"}})
    project.run()
    apply(sqlite, ["merged"], *MISCHIEF[:1])
    project.run()
    lake = open_lake(project.load())
    [run] = lake.run_log.entries([lake.run_log.current().sequence])
    *_, finding = (each for each in run_findings(project.load(), run) if "repaired_rows" in each.subject)
    assert (finding.kind, finding.subject) == ("warning", "src.merged (repaired_rows)")
    assert "1 row missed by the cursor" in finding.cause
