"""Whatever an application does to its database, the warehouse equals it after each run."""

import os

import pytest

from lakehouse_tests.keeping_up.application import HONEST
from lakehouse_tests.keeping_up.play import Play
from lakehouse_tests.keeping_up.stores import MongoStore, SqlStore

ENGINES = ["postgres", "mysql", "mongodb"]
BY_TIME = ("orders", "customers", "visits")
LONG_SEEDS = range(*map(int, os.environ.get("SEEDS", "100 104").split()))


@pytest.fixture
def store(request, engine):
    if engine == "mongodb":
        return MongoStore(request.getfixturevalue("mongo"))
    return SqlStore(request.getfixturevalue(f"{engine}_url"))


@pytest.mark.parametrize(
    ("engine", "seed", "tables"),
    [
        ("postgres", 1, ("orders", "visits", "remarks")),
        ("mysql", 2, ("order_lines", "customers", "tickets")),
        ("mongodb", 3, ("orders", "payments", "products")),
    ],
)
def test_the_warehouse_equals_the_source(store, tmp_path, monkeypatch, seed, tables):
    Play(store, tmp_path, monkeypatch, seed, tables=tables).rounds(4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", LONG_SEEDS)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_cursor_that_is_always_set_needs_no_sweep(store, tmp_path, monkeypatch, seed):
    Play(store, tmp_path, monkeypatch, seed, HONEST, BY_TIME, table={"sweep": False}).rounds(8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", LONG_SEEDS)
@pytest.mark.parametrize("engine", ENGINES)
def test_the_warehouse_equals_the_source_for_long(store, tmp_path, monkeypatch, seed):
    Play(store, tmp_path, monkeypatch, seed).rounds(10)
