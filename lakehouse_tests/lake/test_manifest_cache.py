"""A look at a table's days asks only for the manifests that have changed."""

from datetime import date

import pytest

from lakehouse.errors import SetupError
from lakehouse.lake.lake import open_lake
from lakehouse.lake.s3_store import S3Store
from lakehouse_tests.project import D1, D2, D3
from lakehouse_tests.verify.store import Store, order

SECRET = "ann@example.com"


@pytest.fixture
def shop(tmp_path, s3):
    shop = Store(tmp_path, lake={"url": s3.url, "endpoint": s3.endpoint})
    shop.table(columns={"total": "decimal(12,2)"})
    drifted = order(4, D3) | {"id": SECRET}
    shop.holds(order(1, D1, SECRET), order(2, D2), order(3, D2, total=SECRET), drifted)
    assert not shop.load_days(D1, D2, D3)
    return shop


def look(shop):
    project = shop.load()
    lake, table = open_lake(project), project.sources["shop"].tables["orders"]
    return lake.raw_days(table), {day: each.version for day, each in lake.clean_summaries(table).items()}


def test_only_changed_manifests_are_fetched(shop, s3, monkeypatch):
    before = look(shop)
    shop.holds(order(2, D2, "paid"))
    shop.load_days(D2, refresh=True)
    s3.client.delete_object(Bucket=s3.bucket, Key=f"raw/shop/orders/ds={D3}/_manifest.json")
    fetched, get = [], S3Store.get
    monkeypatch.setattr(S3Store, "get", lambda store, key: fetched.append(key) or get(store, key))

    raws, versions = look(shop)

    assert fetched == [f"{layer}/shop/orders/ds={D2}/_manifest.json" for layer in ("raw", "clean")]
    assert [(str(day), raw.revision) for day, raw in raws.items()] == [(D1, 1), (D2, 2)]
    assert [day for day in versions if versions[day] != before[1][day]] == [date.fromisoformat(D2)]
    for copy in shop.folder.glob(".lakehouse/manifests/*"):
        copy.write_text("cut off")
    assert look(shop) == (raws, versions)


def test_the_copies_hold_no_value_and_hide_no_damage(shop, s3):
    look(shop)
    key = f"clean/shop/orders/ds={D1}/_manifest.json"
    assert SECRET.encode() in s3.client.get_object(Bucket=s3.bucket, Key=key)["Body"].read()
    copies = [copy.read_text() for copy in shop.folder.glob(".lakehouse/manifests/*")]
    assert [SECRET in copy for copy in copies] == [False, False]

    s3.client.put_object(Bucket=s3.bucket, Key=key, Body=b"{}")
    with pytest.raises(SetupError, match="damaged"):
        look(shop)
