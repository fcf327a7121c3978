"""Columns that are added, renamed, dropped or retyped at the source."""

import pytest

from lakehouse_tests.clock import set_time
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
