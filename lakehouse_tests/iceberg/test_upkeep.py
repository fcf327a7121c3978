"""Compaction, the expiry of snapshots, orphan files, and erasure."""

import json
import os
import time
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import read_manifest_list

from lakehouse.destinations.iceberg.commits import Committer
from lakehouse_tests.iceberg.readers import catalog_of, data_files, scanned
from lakehouse_tests.iceberg.test_commits import other_machine
from lakehouse_tests.project import D1, D2, ProjectFolder
from lakehouse_tests.warehouse.feeding import Site

pytestmark = pytest.mark.heavy


def stored(site, table="s/t"):
    return {f"file://{path}" for path in site.files.folder.glob(f"lake/iceberg/{table}/data/*")}


def age_files(site):
    for path in site.files.folder.glob("lake/iceberg/**/*.*"):
        os.utime(path, (time.time() - 86_400,) * 2)


def test_upkeep_joins_small_files_and_deletes_those_of_expired_snapshots(site):
    site.table(load="append")
    for number in (1, 2, 3):
        site.put(number, [{"n": number}])
    orphan = site.files.write("lake/iceberg/s/t/data/killed.parquet", "half")
    site.warehouse.maintain([site.source])
    table = catalog_of(site).load_table("s.t")
    assert (len(data_files(table)), table.current_snapshot().summary.operation.value) == (1, "replace")
    assert (site.warehouse.drop_abandoned(), orphan.exists()) == (0, True)

    age_files(site)
    assert (site.warehouse.drop_abandoned(), orphan.exists(), len(stored(site))) == (1, False, 4)

    site.change_settings(warehouse={"type": "iceberg", "keep_snapshots": 0})
    assert site.table(load="append").warehouse.drop_abandoned()
    assert stored(site) == data_files(table.refresh()).keys()
    assert (scanned(table, "n"), site.loaded_days()) == ([(1,), (2,), (3,)], [1, 2, 3])


def test_loads_alone_keep_snapshots_and_small_files_few(site, monkeypatch):
    monkeypatch.setattr("lakehouse.destinations.iceberg.snapshots._LATEST_KEPT", 2)
    monkeypatch.setattr("lakehouse.destinations.iceberg.engine._MOST_SMALL_FILES", 5)
    site.table(load="append")
    for number in range(1, 13):
        site.put(number, [{"n": number}])
    for name, most in [("s.t", 5), ("_lakehouse.loads", 8)]:
        table = catalog_of(site).load_table(name)
        assert len(table.snapshots()) <= 5
        assert len(data_files(table)) <= most

    age_files(site)
    before = stored(site)
    monkeypatch.setattr("lakehouse.destinations.iceberg.upkeep.HOUR_MS", 1)
    site.put(13, [{"n": 13}])
    assert before - stored(site)
    assert site.column("SELECT n FROM s.t") == site.loaded_days() == list(range(1, 14))


def test_upkeep_spares_another_catalogs_table_in_the_same_folder(site):
    site.table().put(1, [{"n": 1}])
    lake = {"url": f"{site.files.folder}/lake"}
    with closing(Site(site.files.folder / "laptop", lake=lake, **site.settings).table()) as laptop:
        laptop.load(1)
        age_files(site)
        assert laptop.warehouse.drop_abandoned() == site.warehouse.drop_abandoned() == 0
        assert laptop.column("SELECT n FROM s.t") == site.table().column("SELECT n FROM s.t") == [1]


def test_a_load_whose_files_a_wipe_has_deleted_starts_again(site, monkeypatch):
    site.table().put(1, [{"n": 1}])
    commit = Committer.commit

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        with closing(other_machine(site).table()) as rival:
            rival.warehouse.wipe_deleted_rows(list(rival.source.tables.values()))
        commit(*arguments, **options)

    monkeypatch.setattr(Committer, "commit", overtaken)
    site.put(2, [{"n": 2}])
    assert site.column("SELECT n FROM s.t") == [1, 2]


def test_after_forget_no_snapshot_or_file_holds_the_person(tmp_path):
    project = ProjectFolder(tmp_path, warehouse={"type": "iceberg"}, privacy_key="a key of some length")
    project.source("s", type="files", url="in", tables={"t": {"path": "{ds}.jsonl", "key": "name"}})
    for day in (D1, D2):
        rows = [{"name": name, "pets": [f"{name}'s cat"]} for name in ("Ann", "Zebedee")]
        project.write(f"in/{day}.jsonl", "\n".join(map(json.dumps, rows)))
    project.run("--from", D1, "--to", D2)
    site = Site(tmp_path / "unused", warehouse={"type": "iceberg"})
    site.files = project
    table = catalog_of(site).load_table("s.t")
    table.manage_snapshots().create_tag(table.snapshots()[0].snapshot_id, "audit").commit()
    [copied] = data_files(table)
    project.write("lake/iceberg/s/t/data/killed.parquet", Path(copied[7:]).read_bytes())

    def holders():
        texts = {x: pq.read_table(x).to_pylist() for x in tmp_path.glob("lake/iceberg/**/*.parquet")}
        for path in tmp_path.glob("lake/iceberg/**/*-snap.avro"):
            for manifest in read_manifest_list(table.io.new_input(str(path))):
                entries = manifest.fetch_manifest_entry(table.io, discard_deleted=False)
                texts[Path(manifest.manifest_path)] = [dict(x.data_file.upper_bounds) for x in entries]
        return {path.suffix for path, text in texts.items() if "Zebedee" in str(text)}

    assert holders() == {".parquet", ".avro"}
    project.cli("forget", "s.t", "--where", "name=Zebedee", "--yes")
    assert holders() == set()
    assert (len(table.refresh().snapshots()), scanned(table, "name")) == (1, [("Ann",)])
    assert len(list(tmp_path.glob("lake/iceberg/s/t/metadata/*.avro"))) == 2


@pytest.mark.slow
def test_forget_reaches_the_former_snapshots_of_dbts_tables(tmp_path):
    project = ProjectFolder(tmp_path, warehouse={"type": "iceberg"}, privacy_key="a key of some length")
    project.source("s", type="files", url="in", tables={"t": {"path": "{ds}.jsonl", "key": "name"}})
    project.write(f"in/{D1}.jsonl", '{"name": "Ann"}\n{"name": "Zebedee"}')
    project.write("dbt_project/dbt_project.yml", "name: tests\nprofile: lakehouse")
    model = "{{ config(materialized='incremental') }} select name from {{ source('s', 't') }}"
    project.write("dbt_project/models/people.sql", model)
    project.run("--date", D1)
    assert sorted(project.sql("FROM marts.people")) == [("Ann",), ("Zebedee",)]

    project.cli("forget", "s.t", "--where", "name=Zebedee", "--yes")

    files = tmp_path.glob("lake/iceberg/marts/people/data/*")
    assert [row for path in files for row in pq.read_table(path).to_pylist()] == [{"name": "Ann"}]
    assert not list(tmp_path.glob(".lakehouse/**/*.duckdb"))
