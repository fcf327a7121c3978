"""A day that only gains rows is cleaned and loaded by its new rows, and ends as if it had come at once."""

import json
import random
from datetime import date

import pytest

from lakehouse.lake import compaction
from lakehouse.lake.lake import open_lake
from lakehouse.pipeline.clean import appending
from lakehouse.transform.cleaner import Cleaner
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, ProjectFolder

CODE = """
import json, pathlib

def feed(state):
    rows = json.loads((pathlib.Path(__file__).parent / "feed.json").read_text())
    yield rows[state.get("at", 0):]
    state["at"] = len(rows)
"""
KEYED = {"key": "id", "deleted": "gone"}
TABLES = {
    "append": {},
    "merge": KEYED,
    "scd0": KEYED | {"load": "scd0"},
    "scd2": KEYED | {"load": "scd2"},
    "dated": KEYED | {"load": "scd2", "cursor": "at"},
    "ranked": KEYED | {"cursor": "at"},
}


class Feed(ProjectFolder):
    def start(self, *names, **more):
        self.fed = []
        self.write("app.py", CODE)
        shared = {"function": "app:feed", "columns": {"amount": "bigint"}, "max_rejected": 0.5, **more}
        self.source("app", type="python", tables={name: shared | TABLES[name] for name in names})

    def add(self, *rows, status=0):
        self.fed += rows
        self.write("feed.json", json.dumps(self.fed))
        return self.run(status=status)

    def everything(self):
        names = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'app'"
        return {
            name: sorted(
                json.dumps({key: row[key] for key in sorted(row) if not key.startswith("_load")})
                for row in self.rows("sql", f'SELECT * FROM app."{name}"')
            )
            for (name,) in self.sql(names)
        }

    def clean(self, name):
        project = self.load()
        return open_lake(project).clean(project.sources["app"].tables[name], date.fromisoformat(D1)).manifest


@pytest.fixture
def feed(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    monkeypatch.setattr(appending, "FEWEST_ROWS", 1)
    monkeypatch.setattr(compaction, "FEWEST_FILES", 3)
    return Feed(tmp_path)


@pytest.fixture
def cleaned(monkeypatch):
    """The size of each batch that is cleaned."""
    sizes, clean = [], Cleaner.clean
    monkeypatch.setattr(Cleaner, "clean", lambda self, batch: sizes.append(len(batch)) or clean(self, batch))
    return sizes


def change(chance):
    is_gone = chance.random() < 0.25
    return {
        "id": chance.randrange(5),
        "amount": None if is_gone else chance.choice([1, 1, 2, 30, "bad"]),
        "at": f"{D1}T{chance.randrange(10):02}:00:00Z",
        "gone": is_gone,
        "items": [{"n": n} for n in range(chance.randrange(3))],
    }


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_every_mode_ends_as_a_rebuild_does(feed, cleaned, engine, request):
    if engine == "postgres":
        feed.settings(warehouse={"type": "postgres", "url": request.getfixturevalue("postgres_url")})
    feed.start(*TABLES)
    chance = random.Random(engine)
    feed.add(*[change(chance) | {"amount": 1, "gone": False, "items": [{"n": 1}]} for _ in range(4)])
    for _ in range(8):
        feed.add(*[change(chance) for _ in range(4)])
    assert sum(cleaned) == len(feed.fed) * len(TABLES)
    grown, before = feed.everything(), feed.clean("append")
    assert len(before.files) < 6
    assert len(list(feed.folder.glob("lake/raw/app/append/*/*.parquet"))) < 6
    assert not (feed.folder / "lake/revisions").exists()
    feed.cli("verify")

    feed.cli("rebuild")
    after = feed.clean("append")
    assert len(after.files) == 1
    assert after.rejected
    assert feed.everything() == grown
    for name in ("read", "rows", "rejected", "reasons", "warnings"):
        assert getattr(before, name) == getattr(after, name)
    for name, profile in after.profile.items():
        assert (before.profile[name].nulls, before.profile[name].range) == (profile.nulls, profile.range)


def test_only_the_new_rows_are_written_to_the_warehouse(feed):
    feed.start("append", "merge")
    feed.add({"id": 1, "gone": False}, {"id": 2, "gone": False})
    feed.add({"id": 2, "gone": False}, {"id": 3, "gone": False})
    by_load = "SELECT list(id ORDER BY id) FROM app.{} GROUP BY _load_id ORDER BY 1"
    assert feed.sql(by_load.format("append")) == [([1, 2],), ([2, 3],)]
    assert feed.sql(by_load.format("merge")) == [([1],), ([2, 3],)]


def test_a_new_column_or_a_wider_type_has_the_day_cleaned_whole(feed):
    feed.start("append")
    feed.add({"id": 1, "price": 1})
    feed.add({"id": 2, "price": 1.5})
    feed.add({"id": 3, "note": "new"})
    feed.add({"id": 4})
    found = feed.sql("SELECT id, price::double, note FROM app.append ORDER BY _row_id")
    assert found == [(1, 1, None), (2, 1.5, None), (3, None, "new"), (4, None, None)]
    feed.cli("verify")


def test_rejected_rows_count_for_the_whole_day(feed):
    feed.start("append")
    feed.add(*[{"amount": 1}] * 8, *[{"amount": "bad"}] * 8)
    assert "12 of 20 rows are rejected" in feed.add(*[{"amount": "bad"}] * 4, status=1)
    feed.add(*[{"amount": 2}] * 4)
    assert feed.sql("SELECT count(*) FROM app.append") == [(12,)]


def test_an_erasure_between_two_loads_is_not_taken_for_growth(feed, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_MASK_KEY", "k" * 32)
    feed.start("merge")
    for number in range(3):
        feed.add({"id": number, "gone": False})
    feed.cli("forget", "app.merge", "--where", "id=0", "--yes")
    feed.add({"id": 3, "gone": False}, {"id": 4, "gone": False})
    assert feed.sql("SELECT id FROM app.merge ORDER BY id") == [(1,), (2,), (3,), (4,)]
    feed.cli("verify")
