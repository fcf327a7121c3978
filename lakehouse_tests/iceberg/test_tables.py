"""What other engines find in the tables, and which files a load touches."""

import random
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo, GreaterThan

from lakehouse_tests.iceberg.readers import catalog_of, clickhouse, data_files, scanned
from lakehouse_tests.warehouse.feeding import Site
from lakehouse_tests.warehouse.test_any_order import MODES
from lakehouse_tests.warehouse.test_contract import TYPED

pytestmark = pytest.mark.heavy


def test_clickhouse_reads_from_every_load_mode_what_duckdb_holds(site, tmp_path):
    def draw_row(key, number):
        at, items = f"2024-01-0{number}T0{draw.randint(0, 9)}:00:00Z", [{"n": n} for n in range(key % 3)]
        return {
            "id": key,
            "part": "a",
            "v": draw.randint(1, 2),
            "at": at,
            "gone": key == number,
            "items": items,
        }

    draw, tables = random.Random(1), {}
    for number, mode in enumerate(MODES):
        keyed = {"key": ["id", "part"], "cursor": "at", "deleted": "gone"} if "full" in mode else {}
        tables[f"t{number}"] = {**mode, **keyed}
    twin = Site(tmp_path / "twin", warehouse={"type": "duckdb"})
    for each in (site, twin):
        each.tables(**tables)
    for number in (3, 1, 2, 3):
        for name in tables:
            rows = [draw_row(key, number) for key in draw.choices(range(9), k=8)]
            for each in (site, twin):
                each.publish(number, rows, name)
        for each in (site, twin):
            each.load(number)

    ours, theirs = [], []
    for name, options in tables.items():
        dates = ["_valid_from", "_valid_to"] * (options["load"] == "scd2")
        for table, columns in [(name, "id, part, v"), (f"{name}__items", "_parent_id, _index, n")]:
            times = dates * (table == name)
            query = f"SELECT _row_id, {columns}%s FROM %s ORDER BY 1"
            ours.append(query % ("".join(f", epoch_us({x})" for x in times), f"s.{table}"))
            theirs.append(
                query % ("".join(f", toUnixTimestamp64Micro({x})" for x in times), f"{{s.{table}}}")
            )
    expected = [twin.sql(query) for query in ours]
    twin.close()
    assert all(expected)
    assert clickhouse(tmp_path, *theirs) == expected


def test_a_key_moves_to_another_day_and_is_then_deleted(site, tmp_path):
    site.table(key="id", deleted="gone").put(1, [{"id": 1, "n": 1}])
    site.put(2, [{"id": 1, "n": 2}])
    assert clickhouse(tmp_path, "SELECT id, n FROM {s.t}") == [[(1, 2)]]
    site.put(3, [{"id": 1, "gone": True}])
    assert clickhouse(tmp_path, "SELECT id, n FROM {s.t}") == [[]]


def test_columns_change_by_icebergs_rules_and_otherwise_by_a_rewrite(site, tmp_path):
    def batch(ids, amount, precision, **more):
        amounts = pa.array([Decimal(amount)] * len(ids), pa.decimal128(precision, 2))
        return pa.record_batch({"id": ids, "amount": amounts, **more})

    def table():
        return catalog_of(site).load_table("s.t")

    site.table(key="id").put(1, batch([1, 2], "1.50", 5, n=[1, 2]))
    first = table()
    site.put(2, batch([3], "123456789012345678901234567890.25", 38, note=["new"]))
    assert data_files(first).keys() < data_files(table()).keys()
    assert table().schema().find_field("amount").field_id == first.schema().find_field("amount").field_id
    assert clickhouse(tmp_path, "SELECT id, amount, note FROM {s.t} ORDER BY id") == [
        [(1, "1.5", None), (2, "1.5", None), (3, "123456789012345678901234567890.25", "new")]
    ]

    site.put(3, batch([2], "2.00", 5, n=[0.5]))
    assert table().schema().find_field("n").field_id > first.metadata.last_column_id
    assert not data_files(first).keys() & data_files(table()).keys()
    expected = [(1, 1.0, None), (2, 0.5, None), (3, None, "new")]
    assert clickhouse(tmp_path, "SELECT id, toFloat64(n), note FROM {s.t} ORDER BY id") == [expected]
    assert scanned(table(), "id", "n", "note") == expected


def test_files_have_field_ids_and_bounds_that_lose_no_row(site):
    site.table(key="id").put(1, pa.record_batch(TYPED))
    table = catalog_of(site).load_table("s.t")
    [(path, file)] = data_files(table).items()
    ids = {each.name: int(each.metadata[b"PARQUET:field_id"]) for each in pq.read_schema(path[7:])}
    assert (table.metadata.format_version, ids) == (2, {x.name: x.field_id for x in table.schema().fields})
    assert {ids[name] for name in TYPED} <= file.lower_bounds.keys() & file.upper_bounds.keys()
    for name, values in TYPED.items():
        for key, value in enumerate(values.to_pylist()[:2], 1):
            assert scanned(table, "id", row_filter=EqualTo(name, value)) == [(key,)], name
        assert file.null_value_counts[ids[name]] == values.null_count
    assert not list(table.scan(GreaterThan("money", Decimal("10000.00"))).plan_files())


def test_a_value_too_long_for_parquets_bounds_is_still_found(site, monkeypatch):
    monkeypatch.setattr("lakehouse.destinations.iceberg.data_files._ROW_GROUP_BYTES", 1)
    monkeypatch.setattr("lakehouse.destinations.iceberg.engine._BATCH_ROWS", 1)
    site.table().sql("CREATE TABLE texts AS FROM (VALUES ('a'), (repeat('z', 9000))) AS given(text)")
    table = catalog_of(site).load_table("main.texts")
    assert pq.read_metadata(next(iter(data_files(table)))[7:]).num_row_groups == 2
    assert scanned(table, "text", row_filter=GreaterThan("text", "b")) == [("z" * 9000,)]


@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_a_load_rewrites_only_the_files_in_which_it_changes_a_row(site, mode):
    site.table(key="id", load=mode)
    for number in (1, 2, 3):
        site.put(number, [{"id": number * 10 + at, "tags": [number]} for at in range(3)])
    before = {name: data_files(catalog_of(site).load_table(name)) for name in ("s.t", "s.t__tags")}
    site.put(4, [{"id": 21, "tags": [4]}])
    gone = [
        len(files.keys() - data_files(catalog_of(site).load_table(name))) for name, files in before.items()
    ]
    assert gone == [1, mode == "merge"]
    assert site.column("SELECT value FROM s.t__tags") == [1] * 3 + [2] * (2 + (mode == "scd2")) + [3] * 3 + [
        4
    ]


def test_appended_days_are_partitioned_by_month_also_after_a_rebuild(site):
    site.table(load="append")
    for number in (30, 31, 32):
        site.put(number, [{"n": number}])
    site.rebuild()
    table = catalog_of(site).load_table("s.t")
    assert sorted((file.partition[0], file.record_count) for file in data_files(table).values()) == [
        (648, 2),
        (649, 1),
    ]
    assert scanned(table, "n", row_filter="_ds = '2024-02-01'") == [(32,)]


def test_a_large_day_is_split_at_the_tables_target_size(site):
    site.table(key="id").put(1, [{"id": -1}])
    with catalog_of(site).load_table("s.t").transaction() as change:
        change.set_properties({"write.target-file-size-bytes": "100000"})
    site.put(2, pa.record_batch({"id": range(70_000)}))
    site.put(3, pa.record_batch({"id": range(0, 70_000, 7)}))
    assert len(data_files(catalog_of(site).load_table("s.t"))) > len(site.loaded_days())
    assert site.sql("SELECT count(*), count(DISTINCT id), count(*) FILTER (_ds = '2024-01-03') FROM s.t") == [
        (70_001, 70_001, 10_000)
    ]


def test_a_reader_of_the_earlier_snapshot_finishes_after_a_revision_and_upkeep(site):
    site.table(load="append").put(1, [{"n": 1}, {"n": 2}])
    held = catalog_of(site).load_table("s.t")
    site.put(1, [{"n": 3}])
    site.warehouse.maintain([site.source])
    site.warehouse.drop_abandoned()
    assert (scanned(held, "n"), site.column("SELECT n FROM s.t")) == ([(1,), (2,)], [3])


def test_another_engines_commit_is_built_on(site):
    site.table(key="id").put(1, [{"id": 1, "n": 1}, {"id": 2, "n": 1}])
    table = catalog_of(site).load_table("s.t")
    table.overwrite(table.scan().to_arrow())  # As a compaction would.
    site.put(2, [{"id": 2, "n": 2}])
    assert scanned(table.refresh(), "id", "n") == [(1, 1), (2, 2)]
    assert site.column("SELECT max(_loaded_at) FROM s.t")[0] <= datetime.now(UTC)
