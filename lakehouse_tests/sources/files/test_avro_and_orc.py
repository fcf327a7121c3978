import io
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.orc
import pytest

from lakehouse_tests.project import D3

ROW = {
    "id": 2**60 + 1,
    "price": Decimal("12345678901234567.891"),
    "day": date(2024, 1, 2),
    "at": datetime(2024, 1, 2, 3, 4, 5, 678901, UTC),
    "blob": b"\x00\xff",
    "note": None,
    "tags": [{"name": "ü"}],
}
TAG = {"type": "record", "name": "tag", "fields": [{"name": "name", "type": "string"}]}
AVRO_TYPES = {
    "id": "long",
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 3},
    "day": {"type": "int", "logicalType": "date"},
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "blob": "bytes",
    "note": ["null", "string"],
    "tags": {"type": "array", "items": TAG},
}


def avro(rows):
    fields = [{"name": name, "type": kind} for name, kind in AVRO_TYPES.items()]
    fastavro.writer(
        file := io.BytesIO(), {"type": "record", "name": "row", "fields": fields}, rows, "deflate"
    )
    return file.getvalue()


def orc(rows, like=ROW | {"note": ""}):
    pyarrow.orc.write_table(
        pa.Table.from_pylist(rows, pa.Table.from_pylist([like]).schema), file := io.BytesIO()
    )
    return file.getvalue()


@pytest.mark.parametrize("write", [avro, orc])
def test_values_are_exact_and_a_broken_file_changes_nothing(landing, write):
    landing.table(f"{{ds}}/*.{write.__name__}")
    name, content = f"{D3}/a.{write.__name__}", write([ROW, ROW | {"id": 1, "note": "x", "tags": []}])
    landing.put(name, content)
    landing.put(f"{D3}/empty.{write.__name__}", write([]))
    landing.take()
    alike = (str(ROW["price"]), "2024-01-02", "2024-01-02T03:04:05.678901+00:00", "\\x00ff")
    expected = [(1, *alike, "x"), (ROW["id"], *alike, None)]
    assert landing.select('id, price, day, "at", blob, note') == expected
    assert landing.sql("select name from s.t__tags") == [("ü",)]

    for broken in (content[:-20], content[:40], b"id,price\n1,2\n"):
        landing.put(name, broken)
        assert "damaged or incomplete" in landing.failures()
    assert landing.select() == [1, ROW["id"]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"until": datetime(9999, 12, 31)}, "after 2261"),
        (
            dict.fromkeys(
                ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"], 0
            ),
            "transactional Hive table",
        ),
    ],
)
def test_orc_that_would_load_wrongly_is_refused(landing, row, cause):
    landing.table("a.orc")
    landing.put("a.orc", orc([row], row))
    assert cause in landing.failures()
