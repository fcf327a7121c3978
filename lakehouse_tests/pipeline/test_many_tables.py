"""A source's tables do not wait for each other's requests to a bucket."""

from threading import Barrier

import pytest

from lakehouse.lake.s3_store import S3Store
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, ProjectFolder

NAMES = ["first", "second", "third"]


@pytest.fixture
def project(tmp_path, s3, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    project = ProjectFolder(tmp_path, lake={"url": s3.url, "endpoint": s3.endpoint})
    project.source(
        "s", type="files", url="in", tables={name: {"path": f"{name}/{{ds}}.csv"} for name in NAMES}
    )
    for number, name in enumerate(NAMES):
        project.write(f"in/{name}/{D1}.csv", f"n\n{number}\n")
    return project


def test_the_tables_are_planned_and_checked_side_by_side(project, monkeypatch):
    everyone, listing, met = Barrier(len(NAMES), timeout=30), S3Store.listing, []

    def once_all_have_asked(store, folder):
        if folder.startswith("failed/"):
            everyone.wait()
            met.append(folder)
        return listing(store, folder)

    monkeypatch.setattr(S3Store, "listing", once_all_have_asked)
    project.run()
    assert sorted(met) == [f"failed/s/{name}{day}" for name in NAMES for day in ("", f"/ds={D1}")]
    assert [project.sql(f"SELECT n FROM s.{name}") for name in NAMES] == [[(0,)], [(1,)], [(2,)]]


@pytest.mark.parametrize("days", [(), ("--date", D1)])
def test_one_tables_lost_file_still_stops_them_all(project, s3, days):
    project.run()
    listed = s3.client.list_objects_v2(Bucket=s3.bucket, Prefix=f"raw/s/third/ds={D1}/part")
    s3.client.delete_object(Bucket=s3.bucket, Key=(lost := listed["Contents"][0]["Key"]))
    project.write(f"in/first/{D1}.csv", "n\n7\n")
    assert f"{lost} is missing" in project.run(*days, status=1)
    assert project.sql("SELECT n FROM s.first") == [(0,)]


def test_a_transform_may_use_a_connection_that_its_module_opened(project):
    project.write(
        "lookups.py",
        "import sqlite3\n"
        "rates = sqlite3.connect(':memory:')\n"
        "def rated(row):\n"
        "    return row | {'rate': rates.execute('SELECT 5').fetchone()[0]}\n",
    )
    tables = {name: {"path": f"{name}/{{ds}}.csv", "transform": "lookups:rated"} for name in NAMES}
    project.source("s", type="files", url="in", tables=tables)
    project.run()
    assert project.sql("SELECT rate FROM s.third") == [(5,)]


@pytest.mark.parametrize("days", [(), ("--date", D1)])
def test_a_sources_module_is_imported_on_the_thread_that_runs_it(project, days):
    project.write(
        "feeds.py",
        "import signal\n"
        "signal.signal(signal.SIGUSR2, signal.SIG_DFL)\n"
        "def counted(state):\n"
        "    state['n'] = state.get('n', 0) + 1\n"
        "    yield {'n': state['n']}\n",
    )
    tables = {name: {"function": "feeds:counted", "load": "append"} for name in NAMES}
    project.source("s", type="python", tables=tables)
    project.run(*days)
    assert project.sql("SELECT n FROM s.third") == [(1,)]
