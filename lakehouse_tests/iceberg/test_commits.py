"""Commits that race, lose their reply or stop halfway, on each kind of catalog."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from lakehouse.destinations.iceberg.catalog import Catalog, SqlCatalog
from lakehouse.destinations.iceberg.commits import Committer
from lakehouse.errors import SetupError, TransientError
from lakehouse_tests.iceberg.readers import catalog_of, scanned
from lakehouse_tests.iceberg.rest import TOKEN
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.warehouse.feeding import Site, day, only_on
from lakehouse_tests.warehouse.test_concurrency import (
    assert_serial_result,
    load_in_processes,
    publish_overlapping_days,
)

pytestmark = pytest.mark.heavy
HIVE = pytest.param("hive", marks=pytest.mark.slow)


def order(key, version):
    return {"id": key, "n": version, "tags": [version, version]}


def families(catalog):
    """Each parent's version, with those of its children."""
    children = scanned(catalog.load_table("s.t__tags"), "_parent_id", "value")
    parents = scanned(catalog.load_table("s.t"), "id", "n", "_row_id")
    return [(key, n, [value for parent, value in children if parent == row]) for key, n, row in parents]


def whole(*versions):
    return [(key, n, [n, n]) for key, n in enumerate(versions, 1)]


def other_machine(site, name="other"):
    """It shares the lake and the catalog, and no lock."""
    folder, warehouse = site.files.folder, site.settings["warehouse"]
    catalog = warehouse.get("catalog", {"uri": f"sqlite:///{folder}/iceberg.db"})
    return Site(folder / name, lake={"url": f"{folder}/lake"}, warehouse=warehouse | {"catalog": catalog})


@only_on("bucket", "postgres", "rest", "glue", HIVE)
def test_each_catalog_takes_merges_new_columns_and_upkeep(site):
    site.table(key="id").put(1, [order(1, 1), order(2, 1)])
    site.put(2, [order(2, 2) | {"n": 2.5, "note": "new"}])
    site.warehouse.maintain([site.source])
    site.warehouse.wipe_deleted_rows(list(site.source.tables.values()))
    query = "SELECT id, n, note, sum(value) FROM s.t JOIN s.t__tags ON _parent_id = t._row_id GROUP BY ALL"
    assert sorted(site.sql(query)) == [(1, 1, None, 2), (2, 2.5, "new", 4)]
    assert site.loaded_days() == [1, 2]


@only_on("rest")
def test_a_rest_catalog_gets_the_tables_and_their_record_in_one_commit(site):
    site.table(key="id").put(1, [order(1, 1)])
    commits = []
    site.server.after_commit = commits.append
    site.put(2, [order(2, 2)])
    assert list(map(sorted, commits)) == [["_lakehouse.loads", "s.t", "s.t__tags"]]


@only_on("rest-by-table")
@pytest.mark.parametrize(
    ("number", "version"), [(2, 2), (1, 2), (2, 2.5)], ids=["merge", "revision", "wider"]
)
def test_no_commit_shows_a_parent_without_its_own_children(site, number, version):
    site.tables(t={"key": "id"}, t2={})  # Its name sorts between the parent's and the child's.
    site.publish(1, [{"n": 0}], "t2")
    site.put(1, [order(1, 1), order(2, 1)])
    site.publish(number, [{"n": 1}], "t2")
    seen = []
    site.server.after_commit = lambda _: seen.append(families(site.server.catalog))
    site.put(number, [order(1, 1), order(2, version)][number - 1 :])
    assert seen[-1] == whole(1, version)
    assert all(children == [n, n] for rows in seen for _, n, children in rows)
    assert (number, version) != (2, 2) or all(len(rows) == 2 for rows in seen)


@only_on("rest-by-table")
def test_the_next_run_finishes_a_load_that_was_killed_after_any_commit(site, monkeypatch):
    site.table(key="id").put(1, [order(1, 1), order(2, 1)])
    commit, left = Catalog.commit, [0]

    def mortal(*arguments):
        commit(*arguments)
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Catalog, "commit", mortal)
    for number in range(2, 9):
        left[0] = number - 1
        with pytest.raises(KeyboardInterrupt):
            site.put(number, [order(2, number)])
        if number == 3:  # Another engine compacts the table meanwhile.
            table = catalog_of(site).load_table("s.t")
            monkeypatch.setattr(Catalog, "commit", commit)
            table.overwrite(table.scan().to_arrow())
            monkeypatch.setattr(Catalog, "commit", mortal)
        assert not site.load(number)[0].changed
        assert families(catalog_of(site)) == whole(1, number)
    assert site.sql("SELECT count(*) FROM s.t__tags") == [(4,)]

    left[0] = 2
    with pytest.raises(KeyboardInterrupt):
        site.rebuild()
    assert families(catalog_of(site)) == []
    assert site.loaded_days() == list(range(1, 9))  # As a run asks, which then has nothing to load.
    assert families(catalog_of(site)) == whole(1, 8)


@only_on("rest", "rest-by-table")
def test_a_commit_whose_reply_is_lost_counts_once(site):
    site.server.after_commit = lambda _: 504
    site.table(load="append").put(1, [order(1, 1)])
    site.put(2, [order(2, 2)])
    assert (families(catalog_of(site)), site.loaded_days()) == (whole(1, 2), [1, 2])


def test_files_stay_while_a_commits_outcome_is_unknown(site, monkeypatch):
    site.table(load="append").put(1, [order(1, 1)])
    commit, late = SqlCatalog.commit, []

    def delayed(*arguments):
        late.append(arguments)
        raise TransientError("timed out")

    with monkeypatch.context() as patch, pytest.raises(TransientError):  # noqa: PT012
        patch.setattr(SqlCatalog, "commit", delayed)
        site.put(2, [order(2, 2)])
    commit(*late[0])
    assert not site.load(2)[0].changed
    assert families(catalog_of(site)) == whole(1, 2)


@only_on("sqlite", "rest-by-table")
@pytest.mark.parametrize(("source", "commits"), [("s", 2), ("z", 1)])
def test_a_load_starts_again_only_if_its_own_source_has_overtaken_it(site, monkeypatch, source, commits):
    site.table(key="id", full=True).put(1, [order(1, 1)])
    site.publish(2, [order(1, 2), order(2, 2)])
    commit, calls = Committer.commit, []

    def overtaken(committer, drafts, *arguments, **options):
        calls.append(committer.catalog)
        if len(calls) == 1:
            with closing(other_machine(site).tables(source, t={"key": "id", "full": True})) as rival:
                rival.put(3, [order(1, 1)])
        commit(committer, drafts, *arguments, **options)

    monkeypatch.setattr(Committer, "commit", overtaken)
    site.load(2)
    assert calls.count(calls[0]) == commits
    assert families(catalog_of(site)) == (whole(1) if source == "s" else whole(2, 2))
    assert site.sql("SELECT source, ds FROM _lakehouse.loads ORDER BY ds") == [
        ("s", day(1)),
        ("s", day(2)),
        (source, day(3)),
    ]


@only_on(
    "postgres", *(pytest.param(x, marks=pytest.mark.slow) for x in ("sqlite", "rest", "rest-by-table")), HIVE
)
def test_machines_that_load_at_once_give_the_serial_result(site):
    publish_overlapping_days(site, 3)

    def load(number):
        with closing(other_machine(site, f"machine{number}").table(key="id")) as machine:
            machine.load(number)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(load, [3, 1, 2]))
    assert_serial_result(site, 3)


@pytest.mark.slow
def test_eight_processes_give_the_serial_result(site):
    publish_overlapping_days(site, 8)
    assert load_in_processes(site, [(number, (number + 2) % 8 + 1) for number in range(1, 9)]) == [0] * 8
    assert_serial_result(site, 8)


def test_a_copy_of_the_project_leaves_the_originals_tables_alone(site, tmp_path_factory):
    site.table().put(1, [{"n": 1}])
    folder = shutil.copytree(site.files.folder, tmp_path_factory.mktemp("copy") / "a [b] #1 100%")
    with closing(Site(folder, **site.settings).table()) as copy:
        with pytest.raises(SetupError, match="cannot be moved"):
            copy.put(2, [{"n": 2}])
        (folder / "iceberg.db").unlink()
        copy.table().load(1, 2)
        assert (copy.column("SELECT n FROM s.t"), site.column("SELECT n FROM s.t")) == ([1, 2], [1])


@only_on("rest")
def test_a_refused_token_is_a_setup_fault_and_is_not_shown(site):
    catalog = site.server.properties | {"token": TOKEN[:-1]}
    project = ProjectFolder(site.files.folder, warehouse={"type": "iceberg", "catalog": catalog})
    output = project.cli("sql", "SELECT 1", status=1).output
    assert "Bearer *** is not known" in output
