"""Whatever an application does to its database, the warehouse equals it after each run."""

import os

import pytest

from lakehouse_tests.keeping_up.application import HIDDEN, HONEST
from lakehouse_tests.keeping_up.play import COMMANDS, INCIDENTS, Play
from lakehouse_tests.keeping_up.stores import MongoStore, SqlStore

ENGINES = ["postgres", "mysql", "mongodb"]
LONG_SEEDS = range(*map(int, os.environ.get("SEEDS", "100 110").split()))
WORKING = tuple(os.environ.get("B", " ".join((*HONEST, *HIDDEN, *INCIDENTS, *COMMANDS))).split())
TABLES = ("orders", "order_lines", "products", "remarks", "customers", "visits")


@pytest.fixture
def store(request, engine):
    if engine == "mongodb":
        return MongoStore(request.getfixturevalue("mongo"))
    return SqlStore(request.getfixturevalue(f"{engine}_url"))


@pytest.mark.parametrize(("engine", "seed"), [("postgres", 1), ("mysql", 2), ("mongodb", 3)])
def test_the_warehouse_equals_the_source(store, tmp_path, monkeypatch, seed):
    Play(store, tmp_path, monkeypatch, seed, WORKING, TABLES).rounds(4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", LONG_SEEDS)
@pytest.mark.parametrize("engine", ENGINES)
def test_the_warehouse_equals_the_source_for_long(store, tmp_path, monkeypatch, seed):
    Play(store, tmp_path, monkeypatch, seed, WORKING, TABLES).rounds(10)
