"""BSON survives as Extended JSON."""

import math
import uuid
from datetime import datetime

import bson
from bson import json_util
from bson.raw_bson import RawBSONDocument
from hypothesis import given
from hypothesis import strategies as st

from lakehouse.sources.mongodb.converter import convert
from lakehouse.sources.mongodb.documents import CODEC

YEAR_20000 = bson.DatetimeMS(568971820800000)
UUID = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
READ_BACK = json_util.JSONOptions(datetime_conversion=CODEC.datetime_conversion)


def round_trip(*documents):
    batch, _ = convert(b"".join(map(bson.encode, documents)))
    return [json_util.loads(text, json_options=READ_BACK) for text in batch["document"].to_pylist()]


def test_every_type_is_read_back_by_the_driver_as_it_was():
    document = {
        "id": bson.ObjectId(),
        "whole_double": 1.0,
        "large_double": 1e22,
        "negative_zero": -0.0,
        "long": bson.Int64(-(2**63)),
        "infinities": [math.inf, -math.inf, None],
        "decimal": bson.Decimal128("1.10E+6000"),
        "dates": [datetime(2024, 1, 1, 1, 2, 3, 4000), datetime(1, 1, 1), datetime(1969, 12, 31), YEAR_20000],
        "binaries": [b"\x00\xff", bson.Binary.from_uuid(UUID), bson.Binary(b"0123456789abcdef", 3)],
        "regex": bson.Regex("^a", "i"),
        "stamp": bson.Timestamp(1, 2),
        "code": [bson.Code("f()"), bson.Code("g()", {"x": math.inf})],
        "reference": bson.DBRef("orders", 1, "shop"),
        "bounds": [bson.MinKey(), bson.MaxKey()],
        "text": 'a\x00"\\語',
    }
    assert bson.encode(round_trip(document)[0]) == bson.encode(document)


@given(st.lists(st.dictionaries(st.text("ab\x01"), st.floats() | st.none() | st.integers(-9, 9), max_size=4)))
def test_no_double_is_changed_or_turned_to_null(documents):
    assert repr(round_trip(*documents)) == repr(documents)


def test_odd_values_do_not_stop_the_rest(shop):
    broken = bson.encode({"_id": 3, "note": {"text": "a?b"}}).replace(b"a?b", b"a\xffb")
    shop.db.odd.insert_many(
        [
            {"_id": 1, "day": YEAR_20000},
            {"_id": 2, "day": datetime(2024, 1, 1), "uid": bson.Binary.from_uuid(UUID)},
            RawBSONDocument(broken),
        ]
    )
    shop.source(odd={"key": "_id"})
    shop.project.run("--date", shop.project.load().today())
    far, plain = shop.project.sql("select day__text, epoch(day), uid from src.odd order by _id")
    assert far[0]
    assert plain == (None, 1704067200, str(UUID))
    (rejected,) = shop.project.rows("rejected", "src.odd")
    assert "note.text of _id 3 is not valid UTF-8" in rejected["_reason"]
    assert shop.project.glob("raw/src/odd", "select max(_raw_bytes) from files") == [(broken,)]


def test_big_integers_beside_fractions_and_nul_bytes(shop):
    values = [9007199254740993, None, 0.5]
    shop.db.t.insert_many([{"_id": number, "v": value, "s": "a\x00b"} for number, value in enumerate(values)])
    shop.source(t={})
    shop.project.run("--date", shop.project.load().today())
    assert shop.project.sql("select v from src.t order by _id") == [
        ("9007199254740993.0",),
        (None,),
        ("0.5",),
    ]
    assert shop.project.glob("raw/src/t", "select distinct document->>'s' from files") == [("a\x00b",)]
