"""A backlog of Postgres's changes into DuckDB, beside the time that the server takes to decode them."""

import shutil
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import click
import duckdb
import psycopg

from benchmarks.measure import BenchmarkError, measure, medians
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers import postgres
from lakehouse_tests.servers.offline import isolate_environment

_TABLE = """
create table orders (
    id bigint primary key, customer int, quantity int, price numeric(12,2), weight float8,
    status text, note text, day date, at timestamptz
)"""
# Of each 1,000 changes, 700 are inserts, 200 updates and 100 deletions.
_TRANSACTION = """
insert into orders select n, n % 9973, n % 12, n % 100000 / 100.0, n / 3.0, 'new',
    'order ' || n || ' by ' || to_hex(n * 7919::bigint), date '2024-01-01' + n / 604800,
    timestamptz '2024-01-01' + n * interval '142857 us'
from generate_series({first}, {first} + 7 * {tenth} - 1) as n;
update orders set status = 'paid' where id >= {first} and id < {first} + 2 * {tenth};
delete from orders where id >= {first} + 6 * {tenth}
"""
_PEEK = """
pg_logical_slot_peek_binary_changes('spare', null, null, 'proto_version', '1', 'publication_names', 'shop')"""
_BARE_SCRIPT = Path(__file__).with_name("bare_log.py")


@click.command(context_settings={"show_default": True})
@click.option("--changes", default=1_000_000, help="How many in all.")
@click.option("--transaction", default=1000, help="How many in each transaction; a multiple of 10.")
@click.option("--runs", default=3)
def main(changes: int, transaction: int, runs: int) -> None:
    """Times `lakehouse run` on a backlog, a bare script, and the server decoding it for nobody."""
    isolate_environment()
    today, ours, bare, decoding = str(datetime.now(UTC).date()), [], [], []
    with (
        tempfile.TemporaryDirectory(prefix="lakehouse-bench-") as scratch,
        postgres.start() as server,
        server.fresh_database() as url,
        psycopg.connect(url, autocommit=True) as source,
    ):
        source.execute(_TABLE)
        before = ProjectFolder(Path(scratch, "before"), start_date=today)
        before.source(
            "shop", type="sql", url=url, capture="log", slot="shop", tables={"orders": {"key": "id"}}
        )
        before.run()
        source.execute("select pg_copy_logical_replication_slot('shop', 'spare')")
        for first in range(0, changes, transaction):
            source.execute(_TRANSACTION.format(first=first, tenth=transaction // 10))
        source.execute("vacuum analyze")
        source.execute("checkpoint")
        counted = "select count(*), sum(customer), sum(length(status)) from "
        expected = source.execute(f"{counted} orders").fetchall()
        for run in range(runs):
            started = time.perf_counter()
            source.execute(f"select count(*) from {_PEEK}")
            decoding.append(time.perf_counter() - started)
            copy = shutil.copytree(before.folder, Path(scratch, str(run)))
            ours.append(measure([Path(sys.executable).with_name("lakehouse"), "run"], copy, {}))
            (empty := Path(scratch, f"bare{run}")).mkdir()
            bare.append(measure([sys.executable, _BARE_SCRIPT, url, f"select data from {_PEEK}"], empty, {}))
            for folder in (copy, empty):
                with duckdb.connect(folder / "warehouse.duckdb", read_only=True) as warehouse:
                    loaded = warehouse.execute(f"{counted} shop.orders").fetchall()
                if loaded != expected or "snapshot" in (folder / "output.log").read_text():
                    raise BenchmarkError(
                        f"The log did not leave the source's rows: {loaded}, not {expected}."
                    )
            source.execute("select pg_drop_replication_slot('shop')")
            source.execute("select pg_copy_logical_replication_slot('spare', 'shop')")
    click.echo(f"decoding alone {median(decoding):5.2f} s")
    for name, result in (("lakehouse run", medians(ours)), ("a bare script", medians(bare))):
        click.echo(
            f"{name}  {result.seconds:5.2f} s, {result.seconds / median(decoding):.1f}x, "
            f"{changes / result.seconds:7,.0f} changes a second, {result.cpu_seconds:.1f} CPU-s and "
            f"{result.server_cpu_seconds:.1f} on the server, {result.peak_bytes / 2**20:.0f} MB"
        )


if __name__ == "__main__":
    main()
