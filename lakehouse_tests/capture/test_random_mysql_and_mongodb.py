"""Whatever an application does to MySQL or MongoDB, their logs alone keep the warehouse equal to it."""

import os

import pytest

from lakehouse_tests.keeping_up.application import HIDDEN, HONEST, MIGRATIONS
from lakehouse_tests.keeping_up.play import KEYED, Play
from lakehouse_tests.keeping_up.stores import MongoStore, SqlStore

BEHAVIOURS = (*HONEST, *HIDDEN, *MIGRATIONS, "drop_table", "rebuild")
LONG_SEEDS = range(*map(int, os.environ.get("SEEDS", "100 110").split()))


class MongoWithImages(MongoStore):
    """Only the collection that is loaded as `scd2` has them."""

    def create(self, table, columns, key):
        self._database.create_collection(
            table, changeStreamPreAndPostImages={"enabled": table == "customers"}
        )


@pytest.mark.parametrize("engine", ["mysql", "mongodb"])
@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 3), *(pytest.param(each, 10, marks=pytest.mark.slow) for each in LONG_SEEDS)]
)
def test_the_warehouse_equals_the_source(request, tmp_path, monkeypatch, engine, seed, rounds):
    fixture = request.getfixturevalue("mongo" if engine == "mongodb" else "mysql_url")
    store = MongoWithImages(fixture) if engine == "mongodb" else SqlStore(fixture)
    Play(store, tmp_path, monkeypatch, seed, BEHAVIOURS, KEYED, {"capture": "log"}).rounds(rounds)
