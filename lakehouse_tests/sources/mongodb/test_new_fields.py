"""A migration of a collection's documents."""

from datetime import datetime

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D2, D3


def test_a_new_field_is_told_once_and_filled_though_no_sweep_is_due(shop, monkeypatch):
    set_time(monkeypatch, f"{D2}T12:00")
    shop.db.t.insert_many([{"_id": n, "district": "d", "at": datetime(2024, 1, 1)} for n in (1, 2)])
    shop.source(t={"key": "_id", "cursor": "at", "sweep": "0 0 1 6 *"})
    assert "new fields" not in shop.project.run()
    shop.db.t.update_many({}, {"$rename": {"district": "region"}})
    shop.db.t.update_one({"_id": 2}, {"$set": {"at": datetime(2024, 1, 3)}})
    set_time(monkeypatch, f"{D3}T12:00")
    assert shop.project.run().count("The source has new fields: `region`.") == 1
    assert shop.project.sql("select district, region from src.t") == [(None, "d")] * 2
    assert "new fields" not in shop.project.run()
