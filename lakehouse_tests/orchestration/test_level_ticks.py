"""A sensor's tick reads no more of the lake after a long history than after a short one."""

import time
from collections import Counter
from datetime import date, timedelta

import dagster as dg
import pytest
import yaml

from lakehouse.lake.folder_store import FolderStore
from lakehouse.orchestration import mirror
from lakehouse.orchestration.build import build_definitions
from lakehouse.orchestration.in_process import open_instance
from lakehouse_tests.monitoring.webhook import open_webhook
from lakehouse_tests.orchestration.conftest import Billing
from lakehouse_tests.orchestration.instance import LOADED, materializations, mirror_tick
from lakehouse_tests.project import D1, D2, D3

SENSORS = ("mirror", "billing_arrivals", "steps_after_loads", "freshness", "alerts")


@pytest.fixture(autouse=True)
def without_the_hourly_scan(monkeypatch):
    monkeypatch.setattr(mirror, "_SECONDS_BETWEEN_FULL_SCANS", 10**12)


def reads_of_ticks(folder, length, webhook, monkeypatch):
    """By sensor, the files read and listed in the ticks that follow one more day's load."""
    *history, newest = (str(date.today() - timedelta(ago)) for ago in range(length + 1, 0, -1))
    folder.mkdir()
    billing, reads = Billing(folder), Counter()
    billing.settings(start_date=history[0], alerts={"urls": webhook.url})
    for day in history:
        billing.day(day, 1)
    billing.run("--from", history[0], "--to", history[-1])

    def tick(name):
        definitions = build_definitions(billing.load())
        time.sleep(0.1)  # A file that has only just been written is not taken from the cache.
        with open_instance(billing.load()) as instance:
            context = dg.build_sensor_context(instance, definitions=definitions)
            return definitions.resolve_sensor_def(name).evaluate_tick(context)

    def counted(name, kind, read):
        def count(store, key):
            found = read(store, key)
            reads[name, kind] += len(found) if kind == "listed" else 1
            return found

        return count

    with open_instance(billing.load()) as instance:
        mirror.mirror(billing.load(), instance)
    tick("billing_arrivals")
    billing.day(newest, 2)
    billing.run("--date", newest)
    billing.write("step.sh", "true")
    billing.write("steps/s.yaml", yaml.safe_dump({"script": "step.sh", "depends_on": "billing.invoices"}))
    for name in SENSORS:
        with monkeypatch.context() as patch:
            patch.setattr(FolderStore, "get", counted(name, "read", FolderStore.get))
            patch.setattr(FolderStore, "listing", counted(name, "listed", FolderStore.listing))
            tick(name)
    with open_instance(billing.load()) as instance:
        assert instance.get_latest_materialization_event(LOADED).asset_materialization.partition == newest
    return reads


@pytest.mark.parametrize("length", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_ticks_are_level(tmp_path, monkeypatch, length):
    with open_webhook() as webhook:
        short, long = [reads_of_ticks(tmp_path / str(n), n, webhook, monkeypatch) for n in (20, length)]
    assert all(short[name, "read"] for name in SENSORS)
    # The sensor of files compares their listing with one of raw.
    assert (long - short).keys() <= {("billing_arrivals", "listed")}


def test_the_mirror_sees_the_earlier_days_that_a_load_changes(billing, monkeypatch):
    billing.day(D1, 1)
    billing.day(D2, 2)
    billing.run("--from", D1, "--to", D2)
    mirror_tick(billing)
    billing.day(D3, "1.5")
    billing.run("--date", D3)
    mirror_tick(billing)
    assert materializations(billing, LOADED).keys() == {D1, D2, D3}

    monkeypatch.setattr(mirror, "_SECONDS_BETWEEN_FULL_SCANS", 1)
    assert mirror_tick(billing) == "Reported 0 events."
