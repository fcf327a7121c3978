"""A lake that has lost something stops every command that writes, and can be recovered."""

import json
import shutil
from datetime import date

import pyarrow as pa
import pytest

from lakehouse.errors import SetupError
from lakehouse.lake.lake import open_lake
from lakehouse.orchestration.maintenance import cleanup
from lakehouse.pipeline.planning import planned_work
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, ProjectFolder
from lakehouse_tests.recovery.site import DATABASE, FILES
from lakehouse_tests.stored import archives
from lakehouse_tests.stored.test_archives import STORED, chosen_rows

pytestmark = pytest.mark.heavy

MANIFEST = "_manifest.json"


@pytest.fixture
def fill(monkeypatch):
    def two_days(site):
        for day, number in ((D1, 1), (D2, 3)):
            set_time(monkeypatch, f"{day} 12:00")
            site.put(number, "new", f"{day} 09:00:00")
            site.put(number + 1, "new", f"{day} 10:00:00")
            site.catch_up()
        return site.tables()

    return two_days


def forget_first_day(site):
    site.execute("DELETE FROM t WHERE id < 3")
    for name in (f"dated/{D1}.csv", f"nested/{D1}.jsonl", "drop/1-new.csv"):
        (site.folder / "in" / name).unlink()


def assert_each_table_stops(site, problem):
    project = site.load()
    for tables in project.select([]).values():
        for table in tables:
            with pytest.raises(SetupError, match=f"{problem}.*rebuild {table} --recover"):
                planned_work([table], None, open_lake(project))


def test_a_lost_manifest_is_made_again_for_every_kind_of_table(site, fill):
    loaded = fill(site.use(*DATABASE, *FILES))
    site.lose("raw", D1, MANIFEST)
    assert_each_table_stops(site, f"{D1}: the day's raw _manifest.json is missing")
    (site.folder / f"in/dated/{D1}.csv").unlink()
    (site.folder / "in/drop/1-new.csv").unlink()  # The folder's other file must not arrive twice.
    site.cli("rebuild", "--recover")
    site.catch_up()
    assert site.tables() == loaded
    assert (
        loaded["dated"] == loaded["drop"] == [(1, "new", D1), (2, "new", D1), (3, "new", D2), (4, "new", D2)]
    )


@pytest.mark.parametrize("layer", ["raw", "clean"])
def test_a_damaged_manifest_names_the_way_to_recover(site, fill, layer):
    loaded = fill(site.use("merge"))
    (manifest,) = site.folder.glob(f"lake/{layer}/*/merge/ds={D1}/{MANIFEST}")
    manifest.write_text("")
    assert "delete that file and run `lakehouse rebuild --recover`" in site.cli("rebuild", status=1).output
    manifest.unlink()
    site.cli("rebuild", "--recover")
    assert site.tables() == loaded


def test_every_command_stops_and_changes_nothing(any_site, fill):
    site = any_site.use("merge", sweep="0 3 * * *")
    loaded = fill(site)
    forget_first_day(site)
    site.lose("raw", D1, MANIFEST)
    left = site.files()
    for command in (
        ["run"],
        ["run", "--date", D1],
        ["run", "--date", D1, "--refresh", "--replace"],
        ["rebuild"],
        ["sweep", "--force"],
        ["forget", "db.merge", "--where", "id=3", "--yes"],
        ["restore", "db.merge", "--date", D1, "--revision", 1],
    ):
        assert "lakehouse rebuild db.merge --recover" in site.cli(*command, status=1).output
    list(cleanup(site.load()))
    assert (site.files(), site.tables()) == (left, loaded)
    assert "the day is in clean and not in raw" in site.problems()
    assert [row["status"] for row in site.rows("status")] == ["lost", "loaded"]

    site.cli("rebuild", "--recover")
    site.run()
    assert site.tables() == loaded
    site.cli("verify")
    assert "recover" in site.cli("audit").output


@pytest.mark.parametrize(
    ("part", "problem"), [("/", "is in clean and not in raw"), (".parquet", "is missing")]
)
def test_lost_raw_files_are_made_from_clean_unless_that_cannot_be_done(site, fill, part, problem):
    loaded = fill(site.use("scd2", "append", "snapshot", "dated", "drop", "nested"))
    forget_first_day(site)
    site.lose("raw", D1, part)
    assert_each_table_stops(site, problem)
    site.cli("rebuild", "db", "files.dated", "files.drop", "--recover")
    assert "rebuild files.nested --accept-loss" in site.cli("rebuild", "--recover", status=1).output
    assert site.tables() == loaded
    site.cli("rebuild", "files.nested", "--accept-loss")
    site.cli("verify")
    assert site.tables() == loaded | {"nested": [(3, "new", D2), (4, "new", D2)]}
    site.catch_up()
    assert site.tables()["drop"] == loaded["drop"]


def test_a_lake_that_lacks_the_loaded_days_is_refused_until_the_user_means_it(site, fill, monkeypatch):
    site.use("merge", "replace", "dated", "drop", "growing")
    loaded = fill(site)
    forget_first_day(site)
    site.go_back_to({})
    set_time(monkeypatch, "2024-01-03 12:00")
    assert_each_table_stops(site, "the warehouse was loaded from a day that this lake lacks")
    for command in (["run", "--date", "2024-01-03"], ["rebuild"], ["rebuild", "--recover"]):
        assert "Nothing was changed" in site.cli(*command, status=1).output
    assert (site.files(), site.tables()) == ({}, loaded)

    site.cli("rebuild", "--accept-loss")
    site.catch_up()
    kept = {"merge": [3, 4], "replace": [3, 4], "dated": [3, 4], "drop": [2, 3, 4], "growing": [1, 2, 3, 4]}
    assert {name: [number for (number,) in rows] for name, rows in site.tables("id").items()} == kept
    site.cli("verify")


def test_a_new_warehouse_or_a_dropped_table_is_no_loss(site, fill):
    loaded = fill(site.use("merge"))
    (site.folder / "warehouse.duckdb").unlink()
    site.catch_up()
    assert site.tables() == loaded
    site.cli("sql", "DROP TABLE db.merge")
    shutil.rmtree(site.folder / "lake")
    site.catch_up()
    assert site.tables() == loaded


def test_an_older_backup_does_not_take_the_warehouse_back(any_site, fill):
    site = any_site.use("merge", "dated")
    fill(site)
    backup = site.files()
    site.put(5, "new", f"{D2} 11:00:00")
    site.catch_up()
    loaded = site.tables()
    site.go_back_to(backup)
    assert_each_table_stops(site, f"{D2}: the warehouse was loaded from a newer or another copy")
    assert any("newer or another copy" in problem for problem in site.problems())
    site.cli("rebuild", "--recover", status=1)
    assert site.tables() == loaded
    site.cli("rebuild", "--accept-loss")
    site.catch_up()
    assert site.tables() == loaded


def test_a_lake_that_an_earlier_release_wrote_is_recovered(tmp_path):
    project = ProjectFolder(tmp_path)
    archives.unpack(min(archives.FOLDER.glob("*duckdb*.tar.xz")), tmp_path)
    (tmp_path / "data").mkdir()
    lost = {path: json.loads(path.read_text()) for path in tmp_path.glob(f"lake/raw/*/*/*/{MANIFEST}")}
    for path in lost:
        path.unlink()
    shutil.rmtree(tmp_path / "lake/schemas")
    project.cli("rebuild", "--recover")
    assert len(lost) > 20
    assert all(json.loads(path.read_text())["files"] == lost[path]["files"] for path in lost)
    assert chosen_rows(project) == STORED


def test_a_lost_clean_manifest_is_made_again_and_never_drops_its_day(site, fill):
    loaded = fill(site.use("append"))
    site.lose("clean", D1, MANIFEST)
    site.catch_up()
    site.cli("verify")
    site.lose("clean", D1, MANIFEST)
    site.use(
        "append", checks=[{"type": "expect_column_values_to_be_between", "column": "id", "min_value": 2}]
    )
    assert f"{D1} is in the warehouse and not in clean" in site.cli("rebuild", status=1).output
    assert site.tables() == loaded


def test_a_lost_schema_record_is_made_again(site, fill):
    fill(site.use("merge", "nested"))

    def records():
        return {path: json.loads(content)["tables"] for path, content in site.files("schemas").items()}

    before = records()
    site.lose("schemas")
    assert_each_table_stops(site, "record of its columns")
    assert "record of its columns" in site.problems()[0]
    assert "record of its columns" in site.rows("status")[-1]["error"]
    site.cli("rebuild", "--recover")
    assert records() == before


def test_a_lost_record_of_erasures_does_not_let_the_person_back(site, fill):
    fill(site.use("whole"))
    site.cli("forget", "db.whole", "--where", "id=1", "--yes")
    site.lose("governance", "whole")
    assert "erased could come back" in site.run(status=1)
    assert "repeat each `forget`" in site.cli("rebuild", "--recover", status=1).output
    assert site.tables("id") == {"whole": [(2,), (3,), (4,)]}
    site.cli("rebuild", "--accept-loss")
    site.catch_up()


def test_what_a_crash_left_before_a_first_commit_needs_no_help(any_site, fill):
    site = any_site.use("append")
    project = site.load()
    with open_lake(project).raw(project.sources["db"].tables["append"], date.fromisoformat(D1)) as raw:
        raw.writer().write(pa.record_batch({"id": [7], "state": ["gone from the source"]}))
        raw.publish_files()
    assert [row[0] for row in fill(site)["append"]] == [1, 2, 3, 4]
    site.cli("verify")
    # It may have been a day whose manifest was lost before it was cleaned, so its rows are kept.
    listed = json.loads(site.cli("restore", "db.append", "--date", D1, "--format", "json").stdout)
    assert [(row["revision"], row["rows"]) for row in listed] == [(0, 1)]
    site.cli("forget", "db.append", "--where", "id=7", "--yes")
    assert not any(b"gone from the source" in data for data in site.files().values())
