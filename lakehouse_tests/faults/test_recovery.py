"""What a crash or another version of lakehouse may leave, made by hand."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from lakehouse.lake.folder_store import FolderStore, FolderUpload
from lakehouse.orchestration.dead_runs import fail_dead_runs, process_tags
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3, ProjectFolder


@pytest.fixture
def project(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D2}T12:00")
    project = ProjectFolder(tmp_path)
    project.source("crm", type="files", url="in", tables={"people": {"path": "{ds}.csv", "key": ["id"]}})
    project.write(f"in/{D1}.csv", "id,name\n1,ann\n2,bob\n")
    project.run("--date", D1)
    return project


def test_a_missing_table_of_records_costs_no_load(project):
    project.cli("sql", "DROP TABLE _lakehouse.numeric_keys")
    project.cli("verify")
    project.write(f"in/{D2}.csv", "id,name\n3,cy\n")
    [summary] = project.rows("run")
    assert summary["days"] == 1
    assert project.sql("SELECT count(*) FROM _lakehouse.numeric_keys") == [(0,)]


def test_rebuild_writes_nothing_to_a_lake_of_a_newer_format(project):
    project.write(f"lake/clean/crm/people/ds={D1}/_manifest.json", json.dumps({"format_version": 99}))
    assert "Upgrade lakehouse" in project.cli("rebuild", status=1).output
    assert project.audited() == []


def test_a_new_day_that_slipped_past_an_erasure_is_erased_by_the_next_run(project, monkeypatch):
    """The run reads the file, `forget` comes and goes, and the run commits raw and is killed."""
    project.write(f"in/{D2}.csv", "id,name\n1,ann\n3,cy\n")
    forget = ["--project", project.folder, "forget", "crm.people", "--where", "name=ann", "--yes"]
    upload, swap = FolderStore.upload, FolderStore.swap

    def overtaken(store, key):
        if key.startswith("raw/") and key.endswith(".parquet"):
            subprocess.run([Path(sys.executable).with_name("lakehouse"), *forget], check=True)
        return upload(store, key)

    def killed(store, key, *arguments):
        tag = swap(store, key, *arguments)
        if key.startswith("raw/"):
            raise RuntimeError("killed")
        return tag

    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "upload", overtaken)
        patch.setattr(FolderStore, "swap", killed)
        project.run("--date", D2, status=1)
    assert project.glob("raw/crm/people", "SELECT count(*) FROM files WHERE name = 'ann'") == [(1,)]
    assert "has finished an erasure" in project.run()
    assert project.glob("raw/crm/people", "SELECT name FROM files ORDER BY 1") == [("bob",), ("cy",)]
    assert project.sql("SELECT name FROM crm.people ORDER BY 1") == [("bob",), ("cy",)]
    project.cli("verify")


def test_an_erasure_that_removes_anothers_draft_of_a_record_fails_neither(project, monkeypatch):
    forget = ["forget", "crm.people", "--yes", "--where"]
    publish, rivals = FolderUpload.publish, ["name=bob"]

    def overtaken(upload):
        if upload._key.startswith("audit/") and rivals:
            upload.park()
            os.utime(upload._draft, (0, 0))
            project.cli(*forget, rivals.pop())
        publish(upload)

    monkeypatch.setattr(FolderUpload, "publish", overtaken)
    project.cli(*forget, "name=ann")
    assert (rivals, project.sql("SELECT name FROM crm.people")) == ([], [])
    project.cli("verify")


def test_no_load_draws_in_a_day_that_is_half_refreshed(tmp_path, monkeypatch):
    """The second day loses a key, so the merge looks for it in the first, whose refresh was killed."""
    set_time(monkeypatch, f"{D3}T12:00")
    project = ProjectFolder(tmp_path)
    tables = {name: {"path": f"{name}/{{ds}}.csv", "key": ["id"]} for name in ("people", "pets")}
    project.source("crm", type="files", url="in", tables=tables)

    def deliver(name, day, rows):
        project.write(f"in/{name}/{day}.csv", f"id,name\n{rows}\n")

    def names():
        return {
            name for (name,) in project.sql("SELECT name FROM crm.people UNION SELECT name FROM crm.pets")
        }

    for name in tables:
        deliver(name, D2, "1,old\n2,old")
        deliver(name, D1, "2,old\n3,old")
    project.run()
    deliver("people", D1, "2,old\n3,new")
    swap = FolderStore.swap

    def killed(store, key, *arguments):
        if key.startswith("raw/crm/pets"):
            raise RuntimeError("killed")
        return swap(store, key, *arguments)

    deliver("pets", D1, "2,old\n3,new")
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "swap", killed)
        project.run("--refresh", "--date", D1, status=1)
    deliver("people", D2, "1,old")
    assert "half refreshed" in project.run("--date", D2, status=1)
    assert names() == {"old"}
    project.run()
    assert project.sql("SELECT a.name, b.name FROM crm.people a JOIN crm.pets b USING (id) WHERE id = 3") == [
        ("new", "new")
    ]


def test_a_run_killed_before_it_started_is_failed():
    [(tag, identity)] = process_tags().items()
    host, process, started = identity.split()
    with dg.instance_for_test() as instance:
        for name, tagged in (("live", identity), ("dead", f"{host} {process} {int(started) - 100}")):
            instance.add_run(dg.DagsterRun(job_name=name, tags={tag: tagged}))
        assert fail_dead_runs(instance) == 1
        statuses = {run.job_name: run.status.name for run in instance.get_runs()}
    assert statuses == {"live": "NOT_STARTED", "dead": "FAILURE"}
