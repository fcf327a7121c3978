import pytest

from lakehouse.insight.verify import table as verifying
from lakehouse_tests.project import D1, D2, D3
from lakehouse_tests.verify.store import differences, order

pytestmark = pytest.mark.heavy

KEYED = {"key": "id", "cursor": "at"}
FULL = {"full": True, "past_days": True}
# The options, and a day and an order of which the mode shows a row.
MODES = {
    "append": ({}, D1, 1),
    "snapshot": ({"load": "snapshot", **FULL}, D2, 1),
    "replace": ({"load": "replace", **FULL}, D3, 5),
    "merge": (KEYED, D1, 3),
    "scd0": ({"load": "scd0", **KEYED}, D1, 1),
    "scd2": ({"load": "scd2", **KEYED}, D2, 1),
    "merge with tombstones": ({"deleted": "gift", **KEYED}, D2, 1),
    "full merge": ({**KEYED, **FULL}, D3, 5),
    "full scd2": ({"load": "scd2", "key": "id", **FULL}, D1, 3),
}


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_passes_untouched_and_not_once_a_row_is_deleted(any_store, mode):
    options, day, number = MODES[mode]
    any_store.fill(**options)
    assert "No differences in 1 table, 3 days and 8 rows" in any_store.cli("verify").output

    any_store.cli("sql", f"DELETE FROM shop.orders WHERE id = {number} AND _ds = DATE '{day}'")
    found = differences(any_store)
    if any_store.load().sources["shop"].tables["orders"].keeps_unchanged_rows:  # Children go by their key.
        found, day = [each for each in found if each[0] == "shop.orders"], None
    assert found == [("shop.orders", day, "warehouse", "1 row missing")]


def test_changes_by_hand_are_named_by_table_and_day_and_a_rebuild_mends_them(any_store):
    any_store.fill(**KEYED, load="scd2")
    for statement in [
        # As many rows as before on D1, so counting would not notice.
        f"UPDATE shop.orders__items__tags SET _row_id = -_row_id WHERE _ds = DATE '{D1}' AND _index = 0",
        f"INSERT INTO shop.orders__items SELECT * FROM shop.orders__items WHERE _ds = DATE '{D2}'",
        "UPDATE shop.orders SET total = 1.51 WHERE id = 5",
        "UPDATE shop.orders SET _valid_to = NULL WHERE id = 1",
        "INSERT INTO shop.orders (id) VALUES (99)",
    ]:
        any_store.cli("sql", statement)

    assert [(table, day, problem) for table, day, _, problem in differences(any_store)] == [
        ("shop.orders", D1, "1 row altered"),
        ("shop.orders__items__tags", D1, "4 rows missing"),
        ("shop.orders__items__tags", D1, "4 rows that no load put there"),
        ("shop.orders__items", D2, "3 rows that no load put there"),
        ("shop.orders", D3, "1 row altered"),
        ("shop.orders", None, "1 row that no load put there"),
    ]
    assert [day for _, day, *_ in differences(any_store, "--from", D2, "--to", D3)] == [D2, D3]
    any_store.cli("rebuild")
    any_store.cli("verify")


@pytest.mark.parametrize("options", [{}, KEYED], ids=["append", "merge"])
def test_json_is_compared_by_value(any_store, options):
    any_store.table(json=["notes"], **options)
    notes = {"long name": [1e22, -0.0, 1.50, 10**30], "é": {"z": None, "a": "1"}}
    any_store.holds(order(1, D1, notes=notes), order(2, D2, notes={"n": 1}), order(3, D2))
    assert not any_store.load_days(D1, D2)
    any_store.cli("verify")
    any_store.cli("sql", """UPDATE shop.orders SET notes = '{"n":"1"}' WHERE id = 2""")
    assert differences(any_store) == [("shop.orders", D2, "warehouse", "1 row altered")]


def test_a_superseded_version_put_back_in_place_of_the_newest_is_caught(store):
    store.fill(**KEYED)
    ((older,),) = store.glob("clean/shop/orders", "SELECT min(_row_id) FROM files WHERE id = 1")
    store.cli("sql", f"UPDATE shop.orders SET _row_id = {older}, _ds = '{D1}', state = 'new' WHERE id = 1")
    assert differences(store) == [
        ("shop.orders", D1, "warehouse", "1 row that no load put there"),
        ("shop.orders", D2, "warehouse", "1 row missing"),
    ]
    store.cli("verify", "--date", D3)


def test_a_dropped_column_or_table_is_a_difference(any_store):
    any_store.fill()
    any_store.cli("sql", "ALTER TABLE shop.orders__items DROP COLUMN sku")
    ((table, _, _, problem),) = differences(any_store)
    assert table == "shop.orders__items"
    assert "sku" in problem

    any_store.cli("sql", "DROP TABLE shop.orders__items__tags")
    assert differences(any_store) == [
        ("shop.orders", day, "warehouse", "the day is published and not loaded") for day in (D1, D2, D3)
    ]
    assert f"lakehouse run shop.orders --from {D1} --to {D3}" in any_store.cli("verify", status=1).output


def test_widened_types_odd_values_and_the_users_own_additions_are_no_difference(any_store):
    any_store.write("migrations/1.sql", "ALTER TABLE shop.orders ADD COLUMN note TEXT DEFAULT 'mine'")
    any_store.table(**KEYED, columns={"due": "timestamptz", "opens": "time", "photo": "binary"})
    photo = {"$binary": {"base64": "AP8n", "subType": "00"}}
    any_store.holds(
        order(
            1, D1, grid=[[1], [2]], size=3, due="0001-01-01T00:00:00Z", opens="23:59:59.999999", photo=photo
        ),
        order(2, D2, size=0.1, due="9999-12-31T23:59:59.999999Z", **{'odd "name': "it's \x00 語"}),
    )
    assert not any_store.load_days(D1, D2)
    assert any_store.sql("SELECT count(note) FROM shop.orders") == [(2,)]
    assert "shop.orders: 1 past day not extracted yet" in any_store.cli("verify").output
    any_store.cli("sql", "DELETE FROM shop.orders__grid")
    assert differences(any_store) == [("shop.orders__grid", D1, "warehouse", "2 rows missing")]


def test_a_load_during_the_comparison_is_no_difference(store, monkeypatch):
    store.fill(**KEYED)
    compare, waiting = verifying.compare_warehouse, [order(3, D3, "paid")]

    def compare_after_a_load(*arguments, **options):
        if waiting:
            store.holds(waiting.pop())
            assert not store.load_days(D3, refresh=True)
        return compare(*arguments, **options)

    monkeypatch.setattr(verifying, "compare_warehouse", compare_after_a_load)
    store.cli("verify")
    assert store.sql("SELECT state FROM shop.orders WHERE id = 3") == [("paid",)]
