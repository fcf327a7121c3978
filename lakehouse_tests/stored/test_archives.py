"""What an earlier version stored is opened in another folder, and extended."""

import json
import tarfile

import pytest

from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.stored import archives, history
from lakehouse_tests.stored.history import D4, noon_of

pytestmark = pytest.mark.heavy

ARCHIVES = sorted(archives.FOLDER.glob("*.tar.xz"))
each_archive = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)

# For each query, the rows that are stored, and the rows after the fourth day.
ROWS = {
    "id, name FROM shop.customers": ([(1, "uno"), (5, "five")], [(1, "uno"), (5, "five"), (6, "six")]),
    "count(DISTINCT email) FROM shop.customers WHERE email NOT LIKE '%@%'": ([(2,)], [(2,)]),
    "price, _valid_to IS NULL FROM shop.prices": (
        [("10.00", False), ("12.00", True)],
        [("10.00", False), ("12.00", False), ("15.00", True)],
    ),
    "channel FROM shop.signups": ([("web",)], [("web",)]),
    "code FROM shop.countries": ([("de",), ("fr",)], [("fr",)]),
    "id, total, to__floor, to__floor__text FROM feeds.orders": (
        [(1, "9.50", None, "ground"), (2, "25.00", 2, None), (4, "7.00", 4, None)],
        [(1, "9.50", 1, None), (2, "25.00", 2, None), (4, "8.00", None, "top"), (5, "1.00", 5, None)],
    ),
    "id, sku FROM feeds.orders__items i LEFT JOIN feeds.orders o ON i._parent_id = o._row_id": (
        [(1, "a"), (2, "c"), (4, "e")],
        [(1, "a"), (1, "b"), (2, "c"), (4, "g"), (5, "f")],
    ),
    "_ds, event FROM feeds.events": (
        [(D1, "opened"), (D3, "closed")],
        [(D1, "opened"), (D3, "closed"), (D4, "moved")],
    ),
    "line FROM feeds.log": ([(1,), (2,)], [(1,), (2,), (4,)]),
    "_ds, count FROM feeds.stock": ([(D1, 5), (D2, 4)], [(D1, 5), (D2, 4), (D4, 3)]),
    "id, role FROM feeds.staff": ([(1, "manager")], [(3, "clerk")]),
    "day, items FROM counts": ([(D1, 1), (D2, 1), (D3, 1)], [(D1, 1), (D2, 1), (D3, 1), (D4, 1)]),
}
STORED, EXTENDED = ({query: rows[at] for query, rows in ROWS.items()} for at in (0, 1))


@pytest.fixture
def project(archive, tmp_path, request, monkeypatch):
    project = ProjectFolder(tmp_path)
    archives.unpack(archive, tmp_path)
    (tmp_path / "data").mkdir()  # The sources' files and database are not in the archive.
    if (dump := tmp_path / archives.DUMP).exists():
        url = request.getfixturevalue("postgres_url")
        archives.run_postgres_tool("psql", url, "--quiet", "--set=ON_ERROR_STOP=1", "--file", dump)
        monkeypatch.setenv(archives.URL_VARIABLE, url)
    return project


def chosen_rows(project):
    return {query: sorted(project.sql(f"SELECT {query}")) for query in ROWS}


def whole_tables(project):
    names = project.sql(
        "SELECT table_schema || '.' || table_name FROM information_schema.tables "
        "WHERE table_schema IN ('shop', 'feeds')"
    )
    return {
        name: [
            row | {"_load_id": None, "_loaded_at": None}
            for row in project.rows("sql", f"SELECT * FROM {name} ORDER BY _row_id")
        ]
        for (name,) in names
    }


def lake_files(project, pattern="*.*"):
    """All but the run log and the record of reads, to which every run and query adds."""
    lake = project.folder / "lake"
    return {
        path: path.read_bytes()
        for path in lake.rglob(pattern)
        if {lake / "runs", lake / "audit/reads"}.isdisjoint(path.parents)
    }


def loads(project):
    return project.sql("SELECT count(*) FROM _lakehouse.loads")


@each_archive
def test_it_is_read_and_rebuilt_without_the_sources(project):
    files, tables, load_count = lake_files(project), whole_tables(project), loads(project)
    with noon_of(D3):
        days = project.rows("status")
        assert {day["status"] for day in days} == {"loaded", "no file"}
        assert {day["ds"] for day in days if day["state"] == "open"} == {D3}
        assert chosen_rows(project) == STORED
        assert [json.loads(row["_record"])["id"] for row in project.rows("rejected", "feeds.orders")] == [3]
        assert [row["revision"] for row in project.rows("restore", "feeds.orders", "--date", D1)] == [1]
        assert {row["action"] for row in project.audited()} == {"forget"}

        project.run("--from", D1, "--to", D2)
        project.cli("verify")
        assert (lake_files(project), loads(project)) == (files, load_count)

        project.cli("rebuild")
        assert whole_tables(project) == tables
        project.cli("verify")


@each_archive
def test_it_is_extended(project):
    files, load_count = lake_files(project, "*.parquet"), loads(project)
    for happen in history.STORED_DAYS.values():
        happen(project)
    with noon_of(D3):
        project.run()
    assert (lake_files(project, "*.parquet"), loads(project)) == (files, load_count)

    history.fourth_day(project)
    with noon_of(D4):
        project.run()
        assert chosen_rows(project) == EXTENDED
        assert {day["status"] for day in project.rows("status")} == {"loaded", "no file"}
        project.cli("verify")

        project.cli("restore", "feeds.orders", "--date", D1, "--revision", 1)
        (project.folder / f"data/orders/{D1}.jsonl").unlink()
        project.run("feeds.orders", "--date", D1)
    assert project.sql("SELECT total FROM feeds.orders WHERE id = 2") == [("20.00",)]


@each_archive
def test_it_names_no_folder_of_the_machine_and_no_masked_value(archive):
    with tarfile.open(archive) as packed:
        content = b"".join(packed.extractfile(each).read() for each in packed if each.isfile())
    assert b"shop.db" in content
    for text in (archives.SCRATCH_PREFIX, "site-packages", "lakehouse_tests", "@example.com"):
        assert text.encode() not in content


def test_there_is_an_archive_for_each_engine():
    assert {path.name.rpartition("-")[2] for path in ARCHIVES} == {"duckdb.tar.xz", "postgres.tar.xz"}
