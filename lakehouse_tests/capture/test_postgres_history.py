"""After random transactions, `scd2` has exactly the states that the table had between them."""

from collections import defaultdict
from random import Random

import pytest

from lakehouse.pipeline.extract import pending_rows
from lakehouse.sources.sql import postgres

COLUMNS = "id, part, v, md5(body), md5(bytes)"


def statement(random):
    number, part = random.randrange(6), random.choice("pq")
    row = f"id = {number} and part = '{part}'"
    body, blob = (random.choice([random.randbytes(3000).hex(), "00", None]) for _ in range(2))
    body, blob = f"'{body}'" if body else "null", f"'\\x{blob}'" if blob else "null"
    other = random.randrange(6)
    return random.choice(
        [
            *[f"insert into t values ({number}, '{part}', 0, {body}, {blob}) on conflict do nothing"] * 6,
            *[f"update t set v = v + 1 where id <= {number}"] * 4,
            f"update t set body = {body} where {row}",
            f"update t set bytes = {blob} where {row}",
            *[f"update t set id = {other} where {row} and ({other}, part) not in (select id, part from t)"]
            * 3,
            f"delete from t where {row}",
            "savepoint s; delete from t; rollback to s",
            "truncate t" if random.random() < 0.3 else "select",
        ]
    )


def play(shop, random, runs):
    shop.execute(
        "create table t (id int, part text, v int, body text, bytes bytea, primary key (part, id))",
        "alter table t alter body set storage external, alter bytes set storage external",
    )
    shop.capture(t={"key": ["part", "id"], "load": "scd2"})
    shop.run()
    expected, before = defaultdict(list), set()
    for _ in range(runs):
        for _ in range(25):
            shop.execute(
                "; ".join(["begin", *(statement(random) for _ in range(random.randint(1, 4))), "commit"])
            )
            now = set(shop.rows(f"select {COLUMNS} from t"))
            for row in now - before:
                expected[row[:2]].append(row)
            before = now
        assert "snapshot" not in shop.run()
        history = shop.project.sql(
            "select id, part, v, md5(body) as a, md5(bytes) as b, _valid_to is null as is_current "
            "from shop.t order by id, part, _valid_from"
        )
        assert [row[:-1] for row in history] == [row for key in sorted(expected) for row in expected[key]]
        assert {row[:-1] for row in history if row[-1]} == before


@pytest.mark.parametrize("seed", [1, *(pytest.param(each, marks=pytest.mark.slow) for each in range(2, 8))])
def test_every_committed_version(empty_shop, monkeypatch, seed):
    if seed % 2 == 0:
        monkeypatch.setattr(postgres, "BATCH_BYTES", 3000)
        monkeypatch.setattr(pending_rows, "BATCH_BYTES", 1)
    play(empty_shop, Random(seed), 3)


@pytest.mark.slow
def test_with_the_lake_in_a_bucket_and_the_warehouse_in_postgres(empty_shop, s3, postgres_server):
    with postgres_server.fresh_database() as url:
        empty_shop.project.settings(
            start_date=str(empty_shop.project.load().today()),
            lake={"url": s3.url, "endpoint": s3.endpoint},
            warehouse={"type": "postgres", "url": url},
        )
        play(empty_shop, Random(9), 3)
