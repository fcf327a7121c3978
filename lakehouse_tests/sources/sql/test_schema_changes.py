"""Columns that are added, renamed, dropped or retyped at the source."""

import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.monitoring.webhook import open_webhook
from lakehouse_tests.project import D1, D2, D3

CHANGED = "The source's columns have changed"


class People:
    """The table `people`, loaded in several ways at once."""

    def __init__(self, database, monkeypatch):
        self.database, self.project, self.execute = database, database.project, database.execute
        self._monkeypatch = monkeypatch
        self.execute(
            f"create table people (id integer, district text, secret text, at {database.zoneless})",
            *(f"insert into people values ({n}, 'd{n}', 's{n}', '{D1} 0{n}:00:00')" for n in (1, 2, 3)),
        )

    def tables(self, **tables):
        options = {name: {"table": "people", **each} for name, each in tables.items()}
        self.database.source({"cursor_timezone": "UTC"}, **options)

    def run(self, day, status=0):
        set_time(self._monkeypatch, f"{day}T12:00")
        self._runs = getattr(self, "_runs", 0) + 1
        set_time(self._monkeypatch, f"{day}T12:{self._runs:02}")
        return self.project.run(status=status)

    def select(self, table, columns, where="TRUE"):
        return self.project.sql(f"SELECT {columns} FROM src.{table} WHERE {where} ORDER BY id, _row_id")

    def periods(self, table):
        return self.select(table, "id, CAST(_valid_from AS DATE), CAST(_valid_to AS DATE)")

    def assert_rebuild_changes_nothing(self, *tables):
        def contents():
            rows = [self.project.rows("sql", f"SELECT * FROM src.{each} ORDER BY _row_id") for each in tables]
            return [[row | {"_load_id": 0, "_loaded_at": 0} for row in each] for each in rows]

        before = contents()
        self.project.cli("verify")
        self.project.cli("rebuild")
        assert contents() == before


@pytest.fixture
def people(sqlite, monkeypatch):
    return People(sqlite, monkeypatch)


def test_a_table_that_is_copied_whole_gets_no_history_from_a_change(known_database, monkeypatch):
    people = People(known_database, monkeypatch)
    people.tables(t={"key": "id", "load": "scd2"})
    assert CHANGED not in people.run(D1)
    people.execute(
        "alter table people add column tier varchar(9) not null default 'basic'",
        "alter table people add column note text",
        "alter table people rename column district to region",
        "alter table people drop column secret",
        f"update people set at = '{D2} 01:00:00' where id = 1",
    )
    output = people.run(D2)
    assert (
        "`region` has taken the place of `district`; `tier` is new; `note` is new; `secret` is dropped"
        in output
    )
    assert people.periods("t") == [(1, D1, D2), (1, D2, None), (2, D1, None), (3, D1, None)]
    assert people.select("t", "district, secret, region, tier", "id < 3") == [
        ("d1", "s1", None, None),
        (None, None, "d1", "basic"),
        (None, None, "d2", "basic"),
    ]
    people.execute("update people set note = 'x' where id = 2")
    assert CHANGED not in people.run(D3)
    assert people.periods("t")[2:] == [(2, D1, D3), (2, D3, None), (3, D1, None)]
    people.assert_rebuild_changes_nothing("t")


def test_a_retyped_column_follows(postgres, monkeypatch):
    people = People(postgres, monkeypatch)
    people.execute(
        f"alter table people add born timestamptz default '{D1} 10:00Z', add n integer default 7, "
        "add price numeric(6,3) default 1.234, add flag boolean default true, add tags int[] default '{1}'"
    )
    people.tables(t={"key": "id", "load": "scd2"}, u={})
    people.run(D1)
    people.execute(
        "alter table people alter born type date, alter n type text, alter price type numeric(6,1), "
        "alter flag drop default, alter flag type int using flag::int, alter tags type text[]"
    )
    output = people.run(D2)
    assert "`born` was timestamptz and is now date" in output
    assert "drift" not in output
    for table in "tu":
        assert people.select(table, "born, n, price, flag") == [(D1, "7", "1.2", 1)] * 3
        assert people.project.sql(f"SELECT value FROM src.{table}__tags") == [("1",)] * 3
    assert people.periods("t") == [(n, D1, None) for n in (1, 2, 3)]
    people.assert_rebuild_changes_nothing("t", "u")
    people.project.cli("rebuild", "--retype")
    assert people.select("t", "born, n, price, flag") == [(D1, "7", "1.2", 1)] * 3


CURSOR = {"key": "id", "cursor": "at"}


def test_old_rows_are_filled_in_every_mode(known_database, monkeypatch):
    people = People(known_database, monkeypatch)
    people.tables(merged=CURSOR, history=CURSOR | {"load": "scd2"}, appended={"cursor": "at"})
    people.run(D1)
    people.execute(f"update people set district = 'moved', at = '{D2} 01:00:00' where id = 1")
    people.execute(f"update people set at = '{D2} 01:00:00' where id = 2")
    people.run(D2)
    people.execute(
        "alter table people add column tier varchar(9) not null default 'basic'",
        "alter table people add column note text",
        "alter table people rename column district to region",
        "alter table people drop column secret",
        f"update people set tier = 'gold', at = '{D3} 01:00:00' where id = 3",
    )
    output = people.run(D3)
    assert (output.count(CHANGED), any(each in output for each in ("cursor", "duplicate"))) == (3, False), (
        output
    )
    columns = "district, secret, region, tier"
    expected = [(None, None, "moved", "basic"), (None, None, "d2", "basic"), (None, None, "d3", "gold")]
    assert people.select("merged", columns) == people.select("appended", columns) == expected
    assert people.select("history", columns, "_valid_to IS NULL") == expected
    assert people.periods("history") == [
        (1, D1, D2),
        (1, D2, None),
        (2, D1, None),
        (3, D1, D3),
        (3, D3, None),
    ]
    people.execute("update people set note = 'quiet' where id = 2")
    assert CHANGED not in people.run(D3)
    assert people.select("history", "note", "id = 2") == [(None,), ("quiet",)]
    people.assert_rebuild_changes_nothing("merged", "history", "appended")


def test_a_table_is_filled_though_no_sweep_is_due(people):
    people.tables(t=CURSOR | {"sweep": "0 0 1 6 *"}, off=CURSOR | {"sweep": False})
    people.run(D2)
    people.execute("alter table people add column tier text default 'basic'")
    assert "`lakehouse resync src.off`" in people.run(D3)
    assert (people.select("t", "tier"), people.select("off", "tier")) == ([("basic",)] * 3, [(None,)] * 3)
    people.project.cli("resync", "src.off")
    assert people.select("off", "tier") == [("basic",)] * 3


def test_a_dropped_column_leaves_rows_that_are_not_read_again(people):
    people.tables(first=CURSOR | {"load": "scd0"}, off=CURSOR | {"sweep": False})
    people.run(D2)
    people.execute("alter table people drop column secret")
    people.run(D3)
    assert people.select("first", "secret") == people.select("off", "secret") == [(None,)] * 3
    people.assert_rebuild_changes_nothing("first", "off")


def test_deletes_keep_keeps_a_dropped_columns_values(people):
    modes = {"merged": CURSOR, "history": CURSOR | {"load": "scd2"}, "appended": {"cursor": "at"}}
    people.execute(f"update people set at = '{D2} 01:00:00' where id = 1")
    people.tables(**{name: options | {"deletes": "keep"} for name, options in modes.items()})
    people.run(D2)
    for day, change in ((D2, "drop column secret"), (D3, "add column tier text default 'basic'")):
        people.execute(f"alter table people {change}")
        people.run(day)
    for name in modes:
        assert people.select(name, "secret, tier") == [(f"s{n}", "basic") for n in (1, 2, 3)]
    people.assert_rebuild_changes_nothing(*modes)


def test_a_renamed_key_and_cursor_keep_their_history(people):
    people.tables(t=CURSOR | {"load": "scd2"})
    people.run(D1)
    people.execute(f"update people set district = 'moved', at = '{D2} 01:00:00' where id = 1")
    people.run(D2)
    before = people.periods("t")
    people.execute(
        *(f"alter table people rename {each}" for each in ("id to no", "at to seen", "secret to Secret"))
    )
    assert "no column 'at'" in people.run(D3, status=1)
    people.tables(t={"key": "no", "cursor": "seen", "load": "scd2"})
    people.run(D3)
    query = "SELECT no, CAST(_valid_from AS DATE), CAST(_valid_to AS DATE) FROM src.t ORDER BY 1, 2"
    assert people.project.sql(query) == before
    [row, *_] = people.project.rows("sql", "SELECT * FROM src.t WHERE _valid_to IS NOT NULL")
    assert {name: row[name] for name in row if name[0] != "_"} == {
        "no": 1,
        "district": "d1",
        "secret": "s1",
        "seen": f"{D1}T01:00:00",
    }
    people.assert_rebuild_changes_nothing("t")


def test_a_retyped_key_and_cursor_follow(postgres, monkeypatch):
    people = People(postgres, monkeypatch)
    people.tables(t=CURSOR, history=CURSOR | {"load": "scd2"})
    people.run(D2)
    people.execute("alter table people alter id type text, alter at type date")
    people.execute(f"insert into people values ('x', 'dx', 'sx', '{D3}')")
    people.run(D3)
    for name in ("t", "history"):
        assert people.select(name, 'id, "at"') == [("1", D1), ("2", D1), ("3", D1), ("x", D3)]
    people.assert_rebuild_changes_nothing("t", "history")


@pytest.mark.parametrize(
    ("change", "accepted"),
    [("add column tier text", {"columns": {"tier": "text"}}), ("drop column secret", {"drop": "secret"})],
)
def test_a_frozen_schema_stops_until_the_change_is_accepted(people, change, accepted):
    frozen = CURSOR | {"schema": "freeze"}
    people.tables(t=frozen, u=frozen)
    people.run(D2)
    people.execute(f"alter table people {change}")
    assert people.run(D3, status=1).count("`lakehouse resync src.u`")
    assert people.select("u", "secret") == [("s1",), ("s2",), ("s3",)]
    people.project.cli("resync", "src.u")
    people.tables(t=frozen | accepted, u=frozen)
    people.run(D3)


@pytest.mark.parametrize(
    "changes",
    [
        ["rename secret to hidden"],
        ["rename secret to hidden", "add secret text"],
        ["rename secret to x", "rename district to secret", "rename x to district"],
        ["drop district", "rename secret to district", "add secret text"],
    ],
)
def test_a_renamed_masked_column_does_not_leak(people, changes):
    people.execute("update people set secret = 'planted'")
    people.tables(t=CURSOR | {"mask": {"secret": "hash"}})
    people.run(D2)
    people.execute(*(f"alter table people {change}" for change in changes))
    assert "`secret` may have come under another name" in people.run(D3, status=1)
    people.project.cli("resync", "src", status=1)
    assert people.project.glob("raw/src/t", "SELECT 1 FROM files WHERE files::TEXT LIKE '%planted%'") == []


def test_other_changes_pass_beside_a_masked_column(people):
    people.tables(t=CURSOR | {"mask": {"secret": "hash"}})
    people.run(D2)
    people.execute(
        "alter table people rename district to region", "alter table people add tier text default 'b'"
    )
    people.run(D3)
    people.execute("alter table people drop secret")
    people.run(D3)
    assert people.select("t", "region, tier, secret") == [(f"d{n}", "b", None) for n in (1, 2, 3)]


def test_erased_rows_stay_out_when_their_column_is_renamed_or_dropped(people):
    people.tables(t={"cursor": "at"})
    people.run(D2)
    people.project.cli("forget", "src.t", "--where", "secret=s1", "--yes")
    people.execute("alter table people rename secret to hidden")
    people.run(D3)
    people.execute("alter table people drop hidden")
    assert "`lakehouse forget`" in people.run(D3, status=1)
    assert people.select("t", "id, hidden") == [(2, "s2"), (3, "s3")]


def test_a_change_from_before_columns_were_recorded_is_noticed(people):
    people.tables(t=CURSOR)
    people.run(D2)
    record = people.project.folder / "lake/schemas/src/t.json"
    record.write_text(record.read_text().replace("source_columns", "unknown"))
    people.execute("alter table people add column tier text default 'basic'")
    assert f"{CHANGED}: `tier` is new." in people.run(D3)
    assert people.select("t", "tier") == [("basic",)] * 3


def test_each_change_is_one_alert(people):
    with open_webhook() as webhook:
        people.project.settings(alerts={"urls": webhook.url, "on": ["drift", "warning"]})
        people.tables(t=CURSOR)
        people.run(D2)
        for name in ("tier", "rank"):
            people.execute(f"alter table people add column {name} text default 'a'")
            people.run(D2)
            [(title, body)] = webhook.take().items()
            assert (title, f"`{name}` is new" in body) == ("src.t has drifted", True)
        people.run(D3)
        assert webhook.take() == {}


def test_rows_without_a_key_are_not_doubled_by_their_filling(people):
    people.execute(f"update people set at = '{D1} 01:00:00'", "insert into people select * from people")
    people.tables(t={"cursor": "at", "deletes": "keep"})
    people.run(D2)
    people.execute("delete from people where rowid in (1, 2, 5)", "alter table people add tier default 'a'")
    people.run(D3)
    expected = [(1, "a"), (1, None), (2, None), (2, None), (3, "a"), (3, "a")]
    assert people.project.sql("SELECT id, tier FROM src.t ORDER BY ALL") == expected


def test_a_renamed_key_stops_until_it_is_named_and_can_then_be_masked(people):
    people.tables(t={"key": "secret", "cursor": "at"})
    people.run(D2)
    people.execute("alter table people rename secret to login")
    assert "If it is now `login`, write that" in people.run(D3, status=1)
    people.tables(t={"key": "login", "cursor": "at"})
    people.run(D3)
    assert people.select("t", "login") == [("s1",), ("s2",), ("s3",)]
    people.tables(t={"key": "login", "cursor": "at", "mask": {"login": "hash"}})
    people.project.cli("rebuild", "--remask")
    assert len({*people.select("t", "login")} - {("s1",), ("s2",), ("s3",)}) == 3


def test_amended_history_is_the_same_in_any_order_of_loading(people):
    people.tables(t={"key": "id", "load": "scd2"})
    people.run(D1)
    people.execute("delete from people where id = 1")
    people.run(D2)
    people.execute(
        f"insert into people values (1, 'd1', 's1', '{D1} 01:00:00')", "alter table people add tier default 1"
    )
    people.run(D3)
    (people.project.folder / "warehouse.duckdb").unlink()
    for day in (D3, D1, D2):
        people.project.run("--date", day)
    assert people.periods("t") == [(1, D1, D2), (1, D3, None), (2, D1, None), (3, D1, None)]
    assert people.select("t", "tier") == [(None,), (1,), (1,), (1,)]


def test_history_gains_an_array_and_then_has_a_day_without_rows(postgres, monkeypatch):
    people = People(postgres, monkeypatch)
    people.tables(t=CURSOR | {"load": "scd2"})
    people.run(D1)
    people.execute("alter table people add tags int[] default '{4,5}'")
    people.run(D3)
    assert people.project.sql("SELECT count(*), sum(value)::INT FROM src.t__tags") == [(6, 27)]
    assert people.periods("t") == [(n, D1, None) for n in (1, 2, 3)]
