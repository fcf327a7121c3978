"""Large batches are converted in other processes."""

from contextlib import closing
from datetime import datetime

import bson
import psutil
import pytest

from lakehouse.errors import TransientError
from lakehouse.sources.mongodb import converter
from lakehouse.sources.mongodb.converter import convert
from lakehouse.sources.mongodb.documents import ids_in

pytestmark = pytest.mark.skipif(converter.CORES == 1, reason="One core has no use for a second process.")

DOCUMENTS = [{"_id": bson.ObjectId(), "at": datetime(2024, 1, 2)}, {"_id": "ab"}, {"n": float("nan")}]
DATA = b"".join(map(bson.encode, DOCUMENTS)).replace(b"\x00ab\x00", b"\x00a\xff\x00")


@pytest.fixture
def started(monkeypatch):
    """The converter, and its process."""
    monkeypatch.setattr(converter, "LARGE_BYTES", 1)
    before = psutil.Process().children()
    with closing(converter.Converter()) as own:
        own.convert(DATA)
        [process] = [each for each in psutil.Process().children() if each not in before]
        yield own, process


def test_it_gives_the_same_rows_and_ends_when_closed(started):
    own, process = started

    converted = own.convert(DATA)
    own.close()

    assert converted == convert(DATA)
    assert converted.batch["_raw_error"].is_valid().to_pylist() == [False, True, False]
    assert ids_in(converted.ids)[0] == DOCUMENTS[0]["_id"]
    assert not process.is_running()


def test_its_death_is_a_passing_fault(started):
    own, process = started
    process.kill()

    with pytest.raises(TransientError, match="converts BSON"):
        own.convert(DATA)
    assert own.convert(DATA) == convert(DATA)


def test_several_processes_keep_the_order_of_the_batches(started):
    own, _ = started
    batches = [bson.encode({"_id": number}) * (3000 if number % 3 else 1) for number in range(12)]

    assert [ids_in(each.ids)[0] for each in own.convert_all(batches)] == list(range(12))
