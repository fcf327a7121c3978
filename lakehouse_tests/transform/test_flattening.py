import json

import pyarrow as pa
import pytest

from lakehouse.core.columns.names import fold
from lakehouse.core.columns.raw import document_batch
from lakehouse.core.columns.schema import ELEMENT
from lakehouse.errors import DataError
from lakehouse.transform import documents as decoding
from lakehouse_tests.cleaning import Days, documents, untyped


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("InvoiceID", "invoice_id"),
        (" Total (USD) ", "total_usd"),
        ("HTTPServer", "http_server"),
        ("_id", "_id"),
    ],
)
def test_names_are_lower_snake_case(written, name):
    assert fold(written) == name


def test_letters_of_any_script_are_kept(tmp_path):
    row = {"имя": "a", "год": 1, "名前": "b", "größe": 2, "नाम": "c"}
    assert Days(tmp_path).clean(documents(row)).rows() == [row]


def test_colliding_fields_keep_distinct_columns(tmp_path):
    days = Days(tmp_path).clean(documents({"userId": 1, "user_id": 2, "a": {"b": 3}, "a__b": 4}))
    (first,) = days.rows()
    (second,) = days.clean(documents({"a__b": 4, "a": {"b": 3}, "user_id": 2})).rows()
    assert sorted(first.values()) == [1, 2, 3, 4]
    assert first["user_id"] == 2
    assert second == {name: None if value == 1 else value for name, value in first.items()}


def test_long_and_reserved_names_stay_distinct_and_legal(tmp_path):
    row = {"я" * 40 + "1": 1, "я" * 40 + "2": 2, "_row_id": 3, "xmin": 4, "": 5, "?": 6, ELEMENT: 7}
    (flat,) = Days(tmp_path).clean(documents(row)).rows()
    assert sorted(flat.values()) == [1, 2, 3, 4, 5, 6, 7]
    assert all(0 < len(name.encode()) <= 63 and name not in ("_row_id", "xmin") for name in flat)


def test_a_header_in_another_case_is_the_same_column(tmp_path):
    days = (
        Days(tmp_path, key="InvoiceID")
        .clean(untyped(InvoiceID=["1"]))
        .clean(untyped(**{" INVOICEID": ["2"]}))
    )
    assert days.rows() == [{"invoice_id": 2}]


def test_arrays_become_child_tables_to_any_depth(tmp_path):
    days = Days(tmp_path).clean(
        documents({"id": 1}, {"id": 2, "a": {"items": [{"t": []}, {"t": ["x", "y"]}]}})
    )
    items, tags = days.all_rows("t__a__items"), days.all_rows("t__a__items__t")
    assert [(row["_parent_id"], row["_index"]) for row in items] == [
        (days.column("_row_id")[1], n) for n in (0, 1)
    ]
    assert [(row["_parent_id"], row["_index"], row["value"]) for row in tags] == [
        (items[1]["_row_id"], 0, "x"),
        (items[1]["_row_id"], 1, "y"),
    ]


def test_nested_parquet_flattens_like_documents(tmp_path):
    rows = [{"c": {"city": "Perm"}, "n": [[1], [2, 3]]}, {"c": None, "n": None}]
    days = Days(tmp_path).clean(pa.RecordBatch.from_pylist(rows))
    assert days.column("c__city") == ["Perm", None]
    assert days.column("value", "t__n__value") == [1, 2, 3]


def test_json_fields_and_maps_stay_whole(tmp_path):
    days = Days(tmp_path, json=["meta"]).clean(
        documents('{"meta":{"a":[0.12345678901234567890]},"by":{"17":1,"42":2}}')
    )
    assert days.rows() == [{"meta": '{"a":[0.12345678901234567890]}', "by": '{"17":1,"42":2}'}]
    assert days.clean(documents({"meta": "x", "by": {"total": 1}})).rows() == [
        {"meta": '"x"', "by": '{"total":1}'}
    ]


def test_a_map_seen_late_in_the_day_is_a_map_for_all_of_it(tmp_path):
    days = Days(tmp_path).clean(documents({"by": {"all": 0}}), documents({"by": {"17": 1}}))
    assert days.rows() == [{"by": '{"all":0}'}, {"by": '{"17":1}'}]


def test_rename_drop_and_transform(tmp_path):
    days = Days(
        tmp_path, rename={"Cust.Nm": "customer"}, drop=["secret"], transform="halving:halve", key="customer"
    )
    days.project.write(
        "halving.py", "def halve(row):\n    return {**row, 'half': 1 / row['n']} if row['n'] >= 0 else None\n"
    )
    days.clean(documents(*({"cust": {"nm": "a"}, "secret": {"x": [1]}, "n": n} for n in (2, 0, -1))))
    assert days.rows() == [{"customer": "a", "n": 2, "half": 0.5}]
    assert (days.manifest.read, days.manifest.rejected, days.manifest.filtered) == (3, 1, 1)
    assert days.manifest.has_unreadable_keys
    assert "ZeroDivisionError" in days.rejected()[0]["_reason"]
    assert [table.name for table in days.manifest.tables] == ["t"]


def test_numeric_keys_match_across_tables(tmp_path):
    days = Days(tmp_path, numeric_keys=["sku", "items.sku"]).clean(
        documents({"sku": "a", "items": [{"sku": "a"}, {}]})
    )
    assert days.column("sku__key") == [0x0CC175B9C0F1B6A8]
    assert days.column("sku__key", "t__items") == [0x0CC175B9C0F1B6A8, None]


def test_the_row_hash_follows_content_and_children_only(tmp_path):
    days = Days(tmp_path, key="id", cursor="at", load="scd2")
    base = {"id": 1, "at": 1, "n": 3, "tags": ["a", "b"]}
    (first,) = days.clean(documents(base)).column("_row_hash")
    others = [{"at": 2}, {"tags": ["b", "a"]}, {"tags": ["ab"]}, {"tags": []}, {"n": 3.5}, {"new": 1}]
    hashes = days.clean(documents(*(base | other for other in others))).column("_row_hash")
    assert hashes[0] == first
    assert len(set(hashes)) == len(others)


def test_too_many_fields_are_refused(tmp_path):
    with pytest.raises(DataError, match="more than 1,500 fields"):
        Days(tmp_path).clean(documents({f"field{n}": 1 for n in range(1501)}))


def test_the_fast_parser_and_the_exact_one_agree(tmp_path):
    rows = [
        {"n": n, "f": n / 7, "o": {"s": f"é{n}"} if n % 3 else None, "l": [{"x": None}] * (n % 4)}
        for n in range(900)
    ]
    fast = Days(tmp_path / "fast").clean(documents(*rows))
    exact = Days(tmp_path / "exact").clean(
        *(documents(*rows[start : start + 100]) for start in range(0, 900, 100))
    )
    assert fast.all_rows() == exact.all_rows()
    assert fast.all_rows("t__l") == exact.all_rows("t__l")
    assert fast.column("f") == [row["f"] for row in rows]


def test_regular_documents_with_wrapped_keys_take_the_fast_parser(tmp_path, monkeypatch):
    slowly_parsed, parse = [], decoding.parse_documents
    monkeypatch.setattr(
        decoding, "parse_documents", lambda texts: slowly_parsed.extend(texts) or parse(texts)
    )
    rows = [{"_id": {"$oid": f"{n:024x}"}, "at": {"$date": "2024-01-01T00:00:00Z"}} for n in range(5000)]
    assert Days(tmp_path, key="_id", cursor="at").clean(documents(*rows)).manifest.rows == 5000
    assert len(slowly_parsed) < 500


def test_only_the_irregular_fields_and_broken_lines_take_the_slow_parser(tmp_path, monkeypatch):
    slowly_parsed, parse = [], decoding._parse_together
    monkeypatch.setattr(decoding, "_LARGE_FIELD_BYTES", 1000)
    monkeypatch.setattr(
        decoding,
        "_parse_together",
        lambda texts, has_long_numbers: slowly_parsed.extend(texts) or parse(texts, has_long_numbers),
    )
    rows = [{"plain": -n, "mixed": n if n % 2 else "x", "kept": {"a": n, "gone": 1}} for n in range(5000)]
    texts = [*map(json.dumps, rows), '{"plain": 1, "late": true}', '{"plain": ']

    day = Days(tmp_path, drop=["kept.gone"]).clean(document_batch(texts))

    assert day.column("plain") == [*range(0, -5000, -1), 1]
    assert day.column("mixed")[:2] + day.column("late")[-2:] == ["x", "1", None, True]
    assert (day.column("kept__a")[-2:], day.manifest.rejected) == ([4999, None], 1)
    assert sum(text.count(b"-") for text in slowly_parsed) < 500


def test_sparse_documents_keep_each_value_in_its_row(tmp_path):
    rows = [{f"field_{chr(97 + n)}": [n, {"x": n}, [n]][n % 3]} for n in range(12)]
    days = Days(tmp_path).clean(documents(*rows))
    assert days.column("field_d") == [n if n == 3 else None for n in range(12)]
    assert days.column("field_h__x") == [n if n == 7 else None for n in range(12)]
    assert days.column("_parent_id", "t__field_f") == [days.column("_row_id")[5]]
