"""Many small objects are fetched by a quicker client, and by the usual one where that fails."""

import pytest

from lakehouse.errors import TransientError
from lakehouse.sources.files.locations import s3 as buckets
from lakehouse.sources.files.locations.location import open_location

NAMES = ["a.csv", "b c+d%20.csv", "é&=.csv", "f.csv"]


@pytest.fixture
def filled(landing, s3, monkeypatch):
    monkeypatch.setattr(buckets, "_FEW_OBJECTS", 1)
    landing.server = {"url": s3.url, "endpoint": s3.endpoint}
    landing.table("*.csv")
    for number, name in enumerate(NAMES):
        s3.client.put_object(Bucket=s3.bucket, Key=name, Body=f"id\n{number}\n".encode())
    return landing


def test_all_but_the_first_come_by_the_quick_client(filled, monkeypatch):
    slowly, fetch = [], buckets.Bucket._stream
    monkeypatch.setattr(buckets.Bucket, "_stream", lambda *given: slowly.append(1) or fetch(*given))
    filled.take()
    assert (filled.select(), len(slowly)) == ([0, 1, 2, 3], 1)


def test_keys_that_the_quick_client_is_refused_with_cost_no_file(filled, monkeypatch):
    monkeypatch.setattr(buckets, "current_keys", lambda _: ("a", "b", None))
    filled.take()
    assert filled.select() == [0, 1, 2, 3]


def test_an_object_that_changed_since_the_listing_is_not_taken(filled, s3):
    bucket = open_location(filled.load().sources["s"])
    first, second, *_ = bucket.find(["*.csv"])
    bucket.open(first).close()
    s3.client.put_object(Bucket=s3.bucket, Key=second.name, Body=b"id\n9\n")
    with pytest.raises(TransientError, match="changed or vanished"):
        bucket.open(second)
