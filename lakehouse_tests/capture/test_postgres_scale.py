"""Large transactions, values and logs, in a process of its own so that its memory can be measured."""

import sys
from pathlib import Path

import pytest

from benchmarks.measure import measure

pytestmark = pytest.mark.slow


def run(shop):
    """Returns the peak memory in GB."""
    measured = measure([Path(sys.executable).with_name("lakehouse"), "run"], shop.project.folder, {})
    assert "snapshot" not in (shop.project.folder / "output.log").read_text()
    return measured.peak_bytes / 1e9


def test_a_transaction_of_two_million_rows_and_one_that_is_rolled_back(shop):
    shop.execute("insert into t select n, md5(n::text) from generate_series(3, 2000000) as n")
    assert run(shop) < 1
    shop.execute(
        "update t set v = 'new ' || v", "begin; update t set v = 'never' where id < 500000; rollback"
    )
    assert run(shop) < 1
    assert shop.loaded(columns="count(*), count(*) filter (v like 'new %')") == [(2_000_000, 2_000_000)]


def test_large_values_that_an_update_leaves_out_need_not_fit_in_memory(shop):
    shop.execute(
        "alter table t add body text, alter body set storage external",
        "insert into t select n, 'a', repeat(md5(n::text), 1000) from generate_series(3, 40000) as n",
    )
    run(shop)
    shop.execute("update t set v = 'x'")
    assert run(shop) < 1
    assert shop.loaded(columns="count(*)", where="v = 'x' and body = repeat(md5(id::text), 1000)") == [
        (39_998,)
    ]


def test_a_gigabyte_of_other_writes_and_then_one_of_ours(shop):
    run(shop)
    shop.execute(
        "select pg_logical_emit_message(false, 'other', repeat('x', 1000000)) from generate_series(1, 1100)",
        "insert into t values (3, 'c')",
    )
    run(shop)
    assert shop.loaded(where="id = 3") == [(3, "c")]
    assert shop.slot("pg_current_wal_lsn() - restart_lsn < 20e6") == [(True,)]
