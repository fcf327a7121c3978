"""A log through the command: the manual's example, built and installed."""

import json
import shutil
import subprocess
import sys
from datetime import date

import jsonschema
import pyarrow.parquet as pq
import pytest
import yaml

from lakehouse.lake.folder_store import FolderStore
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.outcomes import Layer
from lakehouse.pipeline.source_run import SourceRun
from lakehouse.registry import SOURCES
from lakehouse_tests.clock import set_time
from lakehouse_tests.docs.manual import DOCS, blocks
from lakehouse_tests.orchestration.test_automation import Daemon
from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.warehouse.test_destinations import EXAMPLE, installed  # noqa: F401

KILLED = """
import os, sys
from lakehouse.cli.main import main
from lakehouse.lake.folder_store import FolderStore
from lakehouse.config import days
from datetime import datetime
days.now = lambda: datetime.fromisoformat("2024-01-01 12:00Z")
swap = FolderStore.swap
def dying(self, key, *rest):
    if sys.argv[2] in key:
        os._exit(9)
    return swap(self, key, *rest)
FolderStore.swap = dying
sys.path.append(sys.argv[3])
main(["--project", sys.argv[1], "run"])
"""


class Shop(ProjectFolder):
    def tables(self, **tables):
        self.source("shop", type="journal", path="shop.jsonl", tables=tables)

    def change(self, *tables, **row):
        with (self.folder / "shop.jsonl").open("a") as file:
            file.writelines(json.dumps({"table": each, "row": row}) + "\n" for each in tables or "ab")

    def ids(self):
        """Of the two tables that only append, in which a change that came twice would show."""
        a, b = (
            [each for (each,) in self.sql(f"SELECT id FROM shop.{name} ORDER BY _row_id")] for name in "ab"
        )
        assert a == b
        return a

    def unacknowledged(self):
        return (self.folder / "shop.jsonl").stat().st_size - int((self.folder / "shop.read").read_text())

    def lake_holds(self, text):
        files = (self.folder / "lake").rglob("*.parquet")
        return any(text in str(pq.ParquetFile(file).read().to_pylist()) for file in files)


@pytest.fixture
def shop(tmp_path, installed, monkeypatch):  # noqa: F811
    monkeypatch.syspath_prepend(installed)
    set_time(monkeypatch, f"{D1} 12:00")
    shop = Shop(tmp_path)
    shop.tables(a={}, b={})
    shop.change(id=1, name="Ann")
    return shop


def kill(shop, packages, before):
    """A run whose process ends just before it writes that key."""
    assert subprocess.run([sys.executable, "-c", KILLED, shop.folder, before, packages]).returncode == 9


def test_the_manual_shows_the_example_and_it_runs(shop):
    source, journal, _, code = list(blocks(DOCS / "extending.md"))[:4]
    assert code.text.strip() == (EXAMPLE / "lakehouse_journal.py").read_text().strip()
    shop.write("sources/shop.yaml", source.text)
    shop.write("shop.jsonl", journal.text.strip() + "\n")
    shop.cli("validate", "--connect")
    jsonschema.validate(yaml.safe_load(source.text), json.loads(shop.cli("schema", "source").stdout))
    shop.run()
    assert shop.sql("SELECT id, status FROM shop.orders") == [(1, "paid")]


def test_the_logs_order_decides_in_every_keyed_mode(shop, monkeypatch):
    modes = ("merge", "scd0", "scd2")
    shop.tables(
        **{
            mode: {"key": "id", "load": mode, "deleted": "gone", "mask": {"email": "redact"}}
            for mode in modes
        }
    )
    for id, status, at in [(1, "new", D3), (1, "paid", D2), (2, "new", D1), (3, "new", D1)]:
        shop.change(*modes, id=id, status=status, at=at, email="ann@example.com")
    assert "warning" not in shop.run()
    shop.change(*modes, id=2, gone=True)
    shop.change(*modes, id=3, gone=True)
    shop.run("shop.merge")
    set_time(monkeypatch, f"{D3} 12:00")
    shop.change(*modes, id=1, status="sent", at=D1, email="ann@example.com")
    shop.change(*modes, id=3, status="back", at=D1, email="ann@example.com")
    shop.run("--date", D3)
    shop.run()
    assert shop.unacknowledged() == 0
    assert not shop.lake_holds("ann@")

    def check():
        rows = "SELECT id, status, _ds FROM shop.{} ORDER BY id, _row_id"
        assert shop.sql(rows.format("merge")) == [(1, "sent", D3), (3, "back", D3)]
        assert shop.sql(rows.format("scd0")) == [(1, "new", D1), (3, "new", D1)]
        history = shop.sql("SELECT id, status, _valid_to IS NULL FROM shop.scd2 ORDER BY id, _row_id")
        assert [status for _, status, _ in history] == ["new", "paid", "sent", "new", "new", "back"]
        assert [status for _, status, is_current in history if is_current] == ["sent", "back"]
        assert "not compared with its source" in shop.cli("verify", "--source").output

    check()
    (shop.folder / "shop.jsonl").unlink()
    shop.cli("rebuild")
    check()
    assert D2 not in shop.cli("status").output


@pytest.mark.parametrize("before", ["position.json", "raw/shop/a", "raw/shop/b"])
def test_a_killed_run_loses_and_repeats_nothing(shop, installed, monkeypatch, before):  # noqa: F811
    shop.run()
    shop.change(id=2)
    kill(shop, installed, before)
    assert shop.unacknowledged() > 0
    shop.change(id=3)
    set_time(monkeypatch, f"{D3} 12:00")
    shop.run()
    assert (shop.ids(), shop.unacknowledged()) == ([1, 2, 3], 0)
    assert [each.name for each in (shop.folder / "lake/logs/shop").iterdir()] == ["position.json"]
    shop.cli("verify")


def test_a_position_that_was_not_acknowledged_is_by_the_next_run(shop):
    (shop.folder / "shop.read").mkdir()
    shop.run(status=1)
    (shop.folder / "shop.read").rmdir()
    shop.run()
    assert (shop.ids(), shop.unacknowledged()) == ([1], 0)


@pytest.mark.parametrize("before", ["position.json", "raw/shop/a", "raw/shop/b"])
def test_a_run_that_is_overtaken_repeats_nothing(shop, monkeypatch, before):
    swap, source = FolderStore.swap, shop.load().sources["shop"]

    def overtaken(store, key, *rest):
        if before in key:
            monkeypatch.setattr(FolderStore, "swap", swap)
            shop.change(id=2)
            layers = {table: {Layer.RAW} for table in source.tables.values()}
            list(SourceRun(source, layers, ExtractOptions(), "rival").run([date.fromisoformat(D1)]))
        return swap(store, key, *rest)

    monkeypatch.setattr(FolderStore, "swap", overtaken)
    shop.run()
    assert (shop.ids(), shop.unacknowledged()) == ([1, 2], 0)
    shop.cli("verify")


@pytest.mark.parametrize("before", ["position.json", "raw/shop/a"])
def test_forget_reaches_the_rows_of_a_killed_run(shop, installed, before):  # noqa: F811
    shop.run()
    shop.change("a", id=1, name="Ann")
    shop.change("a", id=2, name="Bob")
    kill(shop, installed, before)
    for table in "ab":
        shop.cli("forget", f"shop.{table}", "--where", "name=Ann", "--yes")
    assert not shop.lake_holds("Ann")
    shop.run()
    assert (shop.sql("SELECT name FROM shop.a"), shop.lake_holds("Ann")) == ([("Bob",)], False)


@pytest.mark.parametrize("is_older", [False, True])
def test_a_lost_position_stops_runs_until_it_is_recovered(shop, monkeypatch, is_older):
    record = shop.folder / "lake/logs/shop/position.json"
    shop.run()
    older = record.read_bytes()
    shop.change(id=2)
    shop.run()
    set_time(monkeypatch, f"{D2} 12:00")
    shop.run()
    record.write_bytes(older) if is_older else record.unlink()
    shop.change(id=3)
    assert "changes would repeat" in shop.run("--date", D2, status=1)
    shop.cli("verify", status=1)
    shop.cli("rebuild", "--recover")
    shop.run()
    assert shop.ids() == [1, 2, 3]


def test_lost_changes_are_recovered_or_given_up_only_when_asked(shop):
    shop.run()
    shutil.rmtree(shop.folder / "lake/raw")
    shop.run(status=1)
    shop.cli("rebuild", "--recover")
    shop.change(id=2)
    shop.run()
    assert shop.ids() == [1, 2]

    for each in ("raw", "clean"):
        shutil.rmtree(shop.folder / "lake" / each)
    next(shop.folder.glob("*.duckdb")).unlink()
    assert "raw lacks changes" in shop.run(status=1)
    shop.cli("rebuild", "--recover", status=1)
    shop.cli("rebuild", "--accept-loss")
    shop.change(id=3)
    shop.run()
    assert shop.ids() == [3]


def test_a_clean_day_that_is_behind_does_not_pass_for_the_lost_raw_one(shop):
    shop.run()
    shop.change(id=2)
    shop.run("shop.a")
    shutil.rmtree(shop.folder / "lake/raw/shop/b")
    assert "--accept-loss" in shop.cli("rebuild", "--recover", status=1).output


def test_a_lake_in_a_bucket(shop, s3):
    shop.settings(lake={"url": f"{s3.url}/lake", "endpoint": s3.endpoint})
    shop.run()
    shop.change(id=2)
    shop.run()
    assert (shop.ids(), shop.unacknowledged()) == ([1, 2], 0)


def test_changes_that_a_wrong_clock_filed_keep_their_order(shop, monkeypatch):
    shop.run()
    set_time(monkeypatch, f"{D3} 12:00")
    shop.change(id=2)
    shop.run()
    set_time(monkeypatch, f"{D1} 13:00")
    shop.change(id=3)
    assert "lakehouse run shop" in shop.run("shop.a", status=1)
    shop.run()
    assert shop.ids() == [1, 2, 3]
    set_time(monkeypatch, f"{D3} 12:00")
    shop.change(id=4)
    shop.run()
    assert shop.ids() == [1, 2, 3, 4]


def test_the_closing_run_files_under_yesterday_unless_today_has_changes(shop, monkeypatch):
    set_time(monkeypatch, f"{D2} 01:01")
    (shop.folder / "sources/shop.yaml").rename(shop.folder / "sources/billing.yaml")  # Daemon's source.
    daemon = Daemon(shop)
    assert daemon.schedule("billing_schedule", f"{D2} 01:01") == [D1]
    set_time(monkeypatch, f"{D3} 00:30")
    shop.change(id=2)
    shop.run()
    shop.change(id=3)
    set_time(monkeypatch, f"{D3} 01:01")
    assert daemon.schedule("billing_schedule", f"{D3} 01:01") == [D2]
    shop.run()
    assert shop.sql("SELECT id, _ds FROM billing.b ORDER BY id") == [(1, D1), (2, D3), (3, D3)]


def test_bad_input_stops_the_log_where_it_is(shop, monkeypatch):
    journal = shop.folder / "shop.jsonl"
    whole = journal.read_text()
    journal.write_text(whole + '{"table": "a", "ro')
    shop.run()
    journal.write_text(whole + "{broken\n")
    assert f"byte {len(whole)}" in shop.run(status=1)
    journal.write_text(whole)
    assert "read only once" in shop.run("--date", D1, "--refresh")

    shop.tables(a={}, b={}, c={})
    assert "a source file of their own" in shop.run(status=1)
    for options in ({"cursor": "at"}, {"load": "snapshot"}):
        shop.tables(a=options)
        assert "log" in shop.cli("validate", status=2).output
    shop.source("shop", type="jornal", tables=["a"])
    assert "python, journal" in shop.cli("validate", status=2).output

    shop.tables(a={}, b={})
    for item, problem in [(({"a": [{"id": 9}]}, len(whole)), "no new position"), (({"x": []}, 0), "`x`")]:
        monkeypatch.setattr(SOURCES.find("journal"), "read", lambda *_, item=item: [item])
        assert problem in shop.run(status=1)
    assert shop.ids() == [1]
