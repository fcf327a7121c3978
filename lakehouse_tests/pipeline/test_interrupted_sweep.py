import pytest

from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.pipeline.sweep import due, repairs
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3


@pytest.mark.parametrize("options", [{"key": "id"}, {}], ids=["merged", "appended"])
@pytest.mark.parametrize(
    ("owner", "name"), [(repairs, "revise_day"), (due.SweepRecord, "save"), (Warehouse, "load")]
)
def test_the_next_run_finishes_a_sweep_that_crashed(shop, monkeypatch, options, owner, name):
    monkeypatch.setattr(due, "SMALL_ROWS", 0)  # As a large table is, it is due only once a day.
    shop.tables(orders={"cursor": "at", **options})
    for number, day in enumerate((D1, D1, D2, D2)):
        shop.put(number, "new", f"{day} 10:00:00")
    set_time(monkeypatch, f"{D2} 12:00")
    shop.run()
    set_time(monkeypatch, f"{D3} 12:00")
    shop.run("--from", D1)
    shop.execute("DELETE FROM orders WHERE id = 0")
    shop.execute("UPDATE orders SET state = 'paid' WHERE id = 2")
    real = getattr(owner, name)

    def crash(*arguments, **keywords):
        is_repaired = shop.glob("raw/shop/orders", "SELECT count(*) FROM files WHERE state = 'paid'") != [
            (0,)
        ]
        if owner is Warehouse and not is_repaired:
            return real(*arguments, **keywords)
        if owner is not Warehouse:
            real(*arguments, **keywords)
        raise RuntimeError("crashed")

    with monkeypatch.context() as crashing:
        crashing.setattr(owner, name, crash)
        assert "crashed" in shop.run(status=1)
    shop.run()
    assert shop.orders() == [(1, "new"), (2, "paid"), (3, "new")]
    shop.cli("verify", "--source")
