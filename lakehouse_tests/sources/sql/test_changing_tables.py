"""A table that changes while it is read, or between two reads of one day."""

import sqlalchemy as sa

from lakehouse_tests.project import D1, D2


def test_rows_with_one_cursor_come_once_though_some_change_between_batches(known_database):
    database = known_database
    text = "longtext" if database.kind == "mysql" else "text"
    body = "hex(zeroblob(400000))" if database.kind == "sqlite" else "repeat('x', 800000)"
    database.execute(
        f"create table big (id integer, at {database.zoneless}, body {text})",
        *(f"insert into big values ({number}, '{D2} 10:00:00', {body})" for number in range(25)),
    )
    with database.reading(big={"cursor": "at"}) as source:
        batches = source.batches(D2)
        first = next(batches)["id"].to_pylist()
        database.execute(f"update big set at = '{D2} 11:00:00' where id in ({first[0]}, 24)")
        rest = [number for batch in batches for number in batch["id"].to_pylist()]
    assert 24 in rest
    assert sorted(first + rest) == list(range(25))


def test_a_refresh_that_finds_a_late_commit_edits_no_raw_file(postgres):
    postgres.events((1, f"{D1} 10:00:00"))
    postgres.source(events={"cursor": "at", "key": "id"})
    with postgres.engine.begin() as slow:
        slow.execute(sa.text(f"insert into events values (7, '{D1} 23:59:50')"))
        postgres.project.run("--date", D1)
    before = {path: path.read_bytes() for path in postgres.project.folder.glob("lake/raw/**/*.parquet")}
    postgres.project.run("--date", D1, "--refresh")
    assert postgres.project.glob("raw/src/events", "select id from files order by id") == [(1,), (7,)]
    assert all(path.read_bytes() == content for path, content in before.items() if path.exists())
    assert before
