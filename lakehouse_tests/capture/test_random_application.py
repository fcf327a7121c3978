"""With the log and no sweeps, the warehouse equals a source that a random application changes."""

import pytest

from lakehouse_tests.keeping_up.application import HIDDEN, HONEST, MIGRATIONS
from lakehouse_tests.keeping_up.play import KEYED, Play
from lakehouse_tests.keeping_up.stores import SqlStore

BEHAVIOURS = (*HONEST, *HIDDEN, *MIGRATIONS, "drop_table", "create_table", "rebuild", "resync", "verify")


@pytest.mark.parametrize("seed", [1, *(pytest.param(each, marks=pytest.mark.slow) for each in range(2, 12))])
def test_postgres(postgres_url, tmp_path, monkeypatch, seed):
    play = Play(SqlStore(postgres_url), tmp_path, monkeypatch, seed, BEHAVIOURS, KEYED, {"capture": "log"})
    play.rounds(4 if seed == 1 else 8)
