"""New columns, wider numbers, rebuilds and migrations, on every engine."""

from decimal import Decimal

import pytest

from lakehouse.destinations.sql.table_load import TableLoad
from lakehouse.errors import DataError, SetupError
from lakehouse_tests.warehouse.feeding import Site, only_on

SERVERS = ("postgres", "greenplum", "redshift")
GRANTS = "SELECT table_name FROM information_schema.table_privileges "
GRANTS += "WHERE grantee = 'PUBLIC' AND table_schema = 's'"


def numbers(site, query):
    return sorted(Decimal(str(value)) for value in site.column(query))


def test_columns_are_added_and_widened_under_views(site):
    site.table(key="id")
    site.publish(1, [{"id": 1, "n": 3}])
    site.put(2, [{"id": 2, "n": 4}])
    site.sql("CREATE VIEW s.inner_view AS SELECT id, n FROM s.t")
    site.sql(
        "CREATE VIEW s.outer_view AS SELECT a.id, b.n FROM s.inner_view AS a JOIN s.t AS b ON a.id = b.id"
    )
    site.put(3, [{"id": 2**64, "n": 3.75, "note": "new", "tags": ["a"]}, {"id": 2, "n": 5}])
    site.load(1)
    assert numbers(site, "SELECT n FROM s.outer_view") == [3, Decimal("3.75"), 5]
    assert numbers(site, "SELECT id FROM s.inner_view") == [1, 2, 2**64]
    assert site.sql("SELECT note, value FROM s.t JOIN s.t__tags ON _parent_id = t._row_id") == [("new", "a")]


def test_a_narrower_day_appends_to_a_wider_table(site):
    site.table().publish(1, [{"n": 9007199254740993}])
    site.put(2, [{"n": 0.5}])
    site.load(1)
    assert numbers(site, "SELECT n FROM s.t") == [Decimal("0.5"), 9007199254740993]


@only_on(*SERVERS)
def test_a_view_keeps_its_grants_and_comments_through_widening(site):
    site.table().put(1, [{"n": 1}])
    site.sql(
        "CREATE VIEW s.v AS SELECT n FROM s.t; GRANT SELECT ON s.v TO PUBLIC; COMMENT ON VIEW s.v IS 'it''s'"
    )
    site.put(2, [{"n": 0.5}])
    assert site.column(GRANTS) == ["v"]
    assert site.sql("SELECT obj_description(CAST('s.v' AS REGCLASS), 'pg_class')") == [("it's",)]


@pytest.mark.parametrize(
    ("changed", "message", "rows"),
    [
        ({"key": "code"}, "`key` was id and is now code", 1),
        ({"key": "id", "load": "scd2"}, "`load` was merge and is now scd2", 3),
        ({"key": "id", "columns": {"n": "text"}}, "t.n was bigint and is now text", 2),
    ],
)
def test_a_change_that_needs_a_rebuild_is_refused_until_then(site, changed, message, rows):
    site.table(key="id")
    site.put(1, [{"id": 1, "code": "a", "n": 1}, {"id": 2, "code": "a", "n": 2}])
    site.put(2, [{"id": 1, "code": "a", "n": 3}])
    site.sql("CREATE VIEW s.v AS SELECT id, n FROM s.t")
    site.table(**changed)
    site.lake.store.delete(["schemas/s/t.json"])
    for number in (1, 2):
        site.clean(number)
    assert site.loaded_days() == ([1, 2] if "columns" in changed else [])
    with pytest.raises(SetupError, match=f"{message}. Run `lakehouse rebuild s.t`"):
        site.load(2)

    site.rebuild()
    assert site.sql("SELECT COUNT(*) FROM s.v") == [(rows,)]
    assert site.loaded_days() == [1, 2]
    assert not site.load(2)[0].changed
    site.put(3, [{"id": 9, "code": "z", "n": 9}])
    assert site.sql("SELECT COUNT(*) FROM s.v") == [(rows + 1,)]


@only_on("duckdb", *SERVERS)
def test_a_rebuild_keeps_grants_and_what_migrations_added(site):
    site.table(key="id").put(1, [{"id": 1, "tags": ["a"]}])
    grant = "" if site.engine == "duckdb" else "GRANT SELECT ON s.t TO PUBLIC;"
    site.files.write(
        "migrations/1.sql", f"ALTER TABLE s.t ADD COLUMN region VARCHAR(9) DEFAULT 'north'; {grant}"
    )
    site.put(2, [{"id": 2}])
    site.sql("DELETE FROM s.t WHERE id = 1")
    site.rebuild()
    assert site.sql("SELECT id, region FROM s.t ORDER BY id") == [(1, "north"), (2, "north")]
    assert site.column("SELECT value FROM s.t__tags") == ["a"]
    assert not grant or site.column(GRANTS) == ["t"]


def test_a_rebuild_that_fails_leaves_the_old_table(site):
    site.table(key="id").put(1, [{"id": 1}])
    site.lake.store.put(site.publish(2, [{"id": 2}]).files[0].key, b"cut short")
    with pytest.raises(DataError):
        site.rebuild()
    assert (site.column("SELECT id FROM s.t"), site.loaded_days()) == ([1], [1])


@only_on(*SERVERS)
def test_readers_see_the_old_table_until_a_rebuild_commits(site, monkeypatch, tmp_path):
    site.table(key="id").put(1, [{"id": 1}])
    site.publish(2, [{"id": 2}])
    reader, seen, take_over = Site(tmp_path / "reader", **site.settings).table(), [], TableLoad._take_over

    def watched(*arguments):
        take_over(*arguments)
        seen.extend(reader.column("SELECT id FROM s.t"))

    monkeypatch.setattr(TableLoad, "_take_over", watched)
    site.rebuild()
    assert (seen, reader.column("SELECT id FROM s.t")) == ([1], [1, 2])
    reader.close()


def test_migrations_run_once_in_order_and_may_not_be_edited(site):
    site.files.write("migrations/2_table.sql", "CREATE VIEW one AS SELECT 1 AS n; -- a view")
    site.files.write(
        "migrations/10_view.sql", "CREATE VIEW two AS SELECT n + 1 AS n, '100%; commit' AS s FROM one"
    )
    site.table().put(1, [{"n": 1}])
    site.table().put(2, [{"n": 1}])
    assert site.column("SELECT n FROM two") == [2]
    assert site.column("SELECT name FROM _lakehouse.migrations") == ["10_view.sql", "2_table.sql"]

    site.files.write("migrations/2_table.sql", "CREATE VIEW one AS SELECT 5 AS n")
    with pytest.raises(SetupError, match="2_table.sql was edited"):
        site.put(3, [{"n": 1}])
    assert site.loaded_days() == [1, 2]


@pytest.mark.parametrize(
    ("fault", "message"), [("SELECT * FROM nowhere", "nowhere"), ("COMMIT", "Remove its BEGIN")]
)
def test_a_failed_migration_is_undone_and_stops_the_load(site, fault, message):
    site.files.write("migrations/1.sql", f"CREATE VIEW half AS SELECT 1 AS n; {fault};")
    with pytest.raises(SetupError, match=f"(?s)migrations/1.sql.*{message}"):
        site.table().put(1, [{"n": 1}])
    assert (
        site.column("SELECT table_name FROM information_schema.tables WHERE table_name IN ('half', 't')")
        == []
    )


def test_a_migration_waits_for_a_table_that_a_new_warehouse_lacks(site):
    site.files.write("migrations/1.sql", "CREATE VIEW doubled AS SELECT n * 2 AS n FROM s.t")
    site.table().put(1, [])
    site.put(2, [{"n": 4}])
    assert site.column("SELECT n FROM doubled") == [8]


@only_on("duckdb", "postgres")
def test_a_unique_index_on_the_key_is_never_broken(site):
    site.files.write("migrations/1.sql", "CREATE UNIQUE INDEX one_each ON s.t (id)")
    site.table(key="id")
    for number in (1, 2, 2):
        site.put(number, [{"id": 1, "n": number}, {"id": 1, "n": len(site.loaded_days())}])
    site.rebuild()
    assert site.sql("SELECT id, n FROM s.t") == [(1, 2)]


@only_on("duckdb")
def test_duckdb_widens_beside_an_index_and_names_one_that_is_in_the_way(site):
    site.files.write("migrations/1.sql", "CREATE INDEX by_id ON s.t (id)")
    site.table(key="id").put(1, [{"id": 1, "n": 1}])
    site.put(2, [{"id": 1, "n": 0.5}])
    site.table(key="id", columns={"n": "decimal(9,3)"})
    site.publish(1, [{"id": 1, "n": 1}])
    site.publish(2, [{"id": 1, "n": 0.5}])
    site.rebuild()
    assert numbers(site, "SELECT n FROM s.t") == [Decimal("0.5")]
    assert site.column("SELECT index_name FROM duckdb_indexes()") == ["by_id"]
    with pytest.raises(SetupError, match="under the index by_id"):
        site.put(3, [{"id": 2**64, "n": 1}])
    site.files.write("migrations/2.sql", "DROP INDEX s.by_id")
    site.load(3)
    assert numbers(site, "SELECT id FROM s.t") == [1, 2**64]
