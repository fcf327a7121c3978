"""Postgres's statements are partly written as text, in which a name must stay a name."""

import psycopg
from psycopg import sql

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder

TABLE, CURSOR = "a%s :b'\\\"{c}", 'at %(x)s :y "'
COLUMNS = {"n%": "numeric(4,1)", "it's\\": "int[]", '"; --': "date", "%%:z": "money"}


def test_names_that_mean_something_in_sql(tmp_path, postgres_url, monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")
    project = ProjectFolder(tmp_path)
    project.source(
        "s", type="sql", url=postgres_url, tables={"t": {"table": TABLE, "key": "id", "cursor": CURSOR}}
    )
    table, cursor, *names = (sql.Identifier(each).as_string() for each in (TABLE, CURSOR, *COLUMNS))
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, COLUMNS.values(), strict=True))
    with psycopg.connect(postgres_url, autocommit=True) as source:
        source.execute(f"create table {table} (id int, {cursor} timestamptz, {columns})")
        for number, day in enumerate((D1, D2), 1):
            source.execute(f"insert into {table} values ({number}, '{day}', {number}.5, '{{7}}', '{day}', 3)")
        project.run()
        source.execute(f"update {table} set {names[0]} = 9 where id = 1")
        project.run()

    assert [row[2:4] for row in project.sql("SELECT * FROM s.t ORDER BY id")] == [("9.0", D1), ("2.5", D2)]
