"""A full `merge` table writes only the rows that have changed."""

import json

import pyarrow as pa
import pytest

from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.warehouse.feeding import day, only_on

ROWS = [{"id": n, "v": "a", "items": [{"tags": [n, 1]}, {"tags": []}]} for n in range(50)]


def rows_written(site):
    site.sql("SELECT pg_stat_force_next_flush()")
    query = "SELECT CAST(SUM(n_tup_ins + n_tup_upd + n_tup_del) AS BIGINT) FROM pg_stat_user_tables"
    return site.column(f"{query} WHERE schemaname = 's' OR relname LIKE 'marks%'")[0]


@only_on("postgres")
@pytest.mark.parametrize("number", [1, 2], ids=["revision", "next day"])
def test_one_changed_row_is_all_that_is_written(site, number):
    site.table(key="id", full=True).put(1, ROWS)
    before = rows_written(site)
    site.put(number, ROWS[::-1])
    assert rows_written(site) == before

    result = site.put(
        number, [{"id": 7, "v": "a", "items": [{"tags": [7, 2]}, {"tags": []}]}, *ROWS[:7], *ROWS[8:]]
    )

    assert rows_written(site) - before == 2 * (1 + 2 + 2)
    assert (result.counts.loaded["t"], result.counts.removed["t"]) == (1, 1)
    tags = site.sql(
        "SELECT t.id, tag.value FROM s.t JOIN s.t__items AS item ON item._parent_id = t._row_id "
        "JOIN s.t__items__tags AS tag ON tag._parent_id = item._row_id ORDER BY t.id, tag._index"
    )
    assert tags == [(n, tag) for n in range(50) for tag in (n, 2 if n == 7 else 1)]


def test_values_that_are_equal_and_not_the_same_have_changed(site):
    def put(number, number_values, texts):
        site.put(number, pa.record_batch({"id": range(5), "x": number_values, "text": texts}))

    site.table(key="id", full=True)
    put(1, [0.0, 0.5, None, 0.5, None], ["a", "a", "a", "", None])
    put(2, [-0.0, 0.5, 0.5, 0.5, None], ["a", "a ", "a", None, None])
    assert site.sql("SELECT id, _ds FROM s.t ORDER BY id") == [*((n, day(2)) for n in range(4)), (4, day(1))]


@only_on("duckdb", "postgres")
def test_json_and_a_lost_field_count_and_the_user_s_own_column_does_not(site):
    site.table(key="id", full=True, columns={"j": "json"})
    site.put(1, [{"id": 1, "j": [1]}, {"id": 2, "j": [1], "v": 1}, {"id": 3, "j": [1]}])
    site.sql("ALTER TABLE s.t ADD COLUMN own BIGINT DEFAULT 5")
    site.put(2, [{"id": 1, "j": [1.0]}, {"id": 2, "j": [1]}, {"id": 3, "j": [1]}])
    assert site.sql("SELECT _ds, v FROM s.t ORDER BY id") == [(day(2), None), (day(2), None), (day(1), None)]


def test_verify_accepts_rows_that_stayed_and_sees_a_child_under_another_parent(tmp_path):
    def run(date, rows):
        project.write(f"in/{date}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        project.run("--date", date, "--refresh")

    project = ProjectFolder(tmp_path)
    project.source(
        "s", type="files", url="in", tables={"t": {"path": "{ds}.jsonl", "key": "id", "full": True}}
    )
    run(D1, ROWS[1:])
    run(D1, ROWS)
    run(D3, ROWS[:-1])
    run(D2, [ROWS[0] | {"v": "b"}, *ROWS[1:]])
    project.cli("verify")

    project.sql(
        "UPDATE s.t__items SET _parent_id = (SELECT SUM(_row_id) FROM s.t WHERE id IN (3, 4)) - _parent_id "
        "WHERE _parent_id IN (SELECT _row_id FROM s.t WHERE id IN (3, 4))"
    )
    assert "2 rows altered" in project.cli("verify", status=1).output
