"""`lakehouse run --follow` from Postgres to DuckDB under steady changes: `python -m benchmarks.follow`."""

import itertools
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import click
import duckdb
import numpy as np
import psutil
import psycopg
import yaml
from filelock import FileLock

from benchmarks.measure import BenchmarkError
from lakehouse_tests.servers import postgres
from lakehouse_tests.servers.offline import isolate_environment

TRANSACTIONS_A_SECOND = 20
LOOK_SECONDS = 0.25
# The command itself, which also writes down how long each tick takes.
COMMAND = """
import time
from lakehouse.pipeline.journal import Journal
from lakehouse.cli.main import main
ticks = open("ticks", "w", buffering=1)
Journal.on_tick = lambda self, source, seconds: print(time.time(), seconds, file=ticks)
main(["run", "--follow"])
"""
TABLE = """
create table orders (
    id bigserial primary key, version bigint, customer int, status text, total numeric(12, 2),
    weight float8, is_gift boolean, note text, updated_at timestamptz
);
create index on orders (updated_at)
"""
INSERT = """
insert into orders (version, customer, status, total, weight, is_gift, note, updated_at)
select %s, random() * 1e5, 'new', random() * 1000, random(), n %% 7 = 0, md5(random()::text), now()
from generate_series(1, %s) n
"""
UPDATE = "update orders set version = %s, total = total + 1, updated_at = now() where id = any(%s)"
DIGEST = "select count(*), sum(id), sum(version), sum(total) from {}"


def write(url: str, rows: int, rate: int, seconds: int, with_deletes: bool) -> list[float]:
    """Six in ten changes insert, three update any row, one deletes. Returns when each version committed."""
    chance, size, committed = random.Random(1), rate // TRANSACTIONS_A_SECOND, []
    updates, deletes = size * 3 // 10, size // 10 * with_deletes
    began = time.time()
    with psycopg.connect(url) as source:
        for version in range(1, seconds * TRANSACTIONS_A_SECOND + 1):
            time.sleep(max(began + version / TRANSACTIONS_A_SECOND - time.time(), 0))
            chosen = chance.sample(range(1, rows + 1), updates + deletes)
            changed = source.execute(UPDATE, [version, chosen[:updates]]).rowcount
            changed += source.execute("delete from orders where id = any(%s)", [chosen[updates:]]).rowcount
            rows += source.execute(INSERT, [version, size - changed]).rowcount
            source.commit()
            committed.append(time.time())
    return committed


def look(folder: Path, query: str) -> tuple:
    """Waits its turn, as `lakehouse sql` does."""
    path = folder / "warehouse.duckdb"
    with FileLock(f"{path}.lock"), duckdb.connect(path, read_only=True) as warehouse:
        return warehouse.execute(query).fetchall()[0]


def report(folder: Path, committed: list[float], looks: list[tuple[float, int, int]], parts: int) -> None:
    times, versions, memory = map(np.array, zip(*looks, strict=True))
    at = np.array(committed)
    delays = times[np.searchsorted(versions, np.arange(1, len(at) + 1))] - at
    ticks = np.loadtxt(folder / "ticks")
    edges = np.linspace(at[0], at[-1], parts + 1)
    click.echo("| Seconds | Median tick | Longest tick | 99% within | Memory |\n|---|--:|--:|--:|--:|")
    for start, end in itertools.pairwise(edges):
        took = ticks[(start <= ticks[:, 0]) & (ticks[:, 0] < end), 1]
        click.echo(
            f"| {start - at[0]:.0f} to {end - at[0]:.0f} | {np.median(took):.2f} s | {took.max():.2f} s | "
            f"{np.quantile(delays[(start <= at) & (at < end)], 0.99):.1f} s | "
            f"{memory[(start <= times) & (times < end)].max() / 1e6:.0f} MB |"
        )
    files = sum(1 for _ in folder.glob("lake/*/shop/orders/*/*.parquet"))
    click.echo(
        f"Half were in the warehouse within {np.median(delays):.1f} s, 99% within "
        f"{np.quantile(delays, 0.99):.1f} s, and all within {delays.max():.1f} s. The lake has {files} files."
    )


@click.command(context_settings={"show_default": True})
@click.option("--seconds", default=600, help="How long the changes go on.")
@click.option("--rate", default=1000, help="Changes a second.")
@click.option("--rows", default=100_000, help="The table's rows at the start.")
@click.option("--by", type=click.Choice(["log", "cursor"]), default="log", help="A cursor gets no deletes.")
@click.option("--load", type=click.Choice(["merge", "scd2"]), default="merge")
@click.option("--parts", default=5, help="The lines of the report.")
def main(seconds: int, rate: int, rows: int, by: str, load: str, parts: int) -> None:
    """Time each change from its commit until a query of the warehouse sees it."""
    isolate_environment()
    with (
        postgres.start(durable=True) as server,
        server.fresh_database() as url,
        psycopg.connect(url, autocommit=True) as source,
        tempfile.TemporaryDirectory(prefix="lakehouse-bench-") as scratch,
        ThreadPoolExecutor(1) as writer,
    ):
        source.execute(TABLE)
        source.execute(INSERT, [0, rows])
        folder, table = Path(scratch), {"key": ["id"], "load": load}
        shop = {"type": "sql", "url": url, "tables": {"orders": table}}
        (shop if by == "log" else table).update(
            {"capture": "log"} if by == "log" else {"cursor": "updated_at"}
        )
        (folder / "sources").mkdir()
        (folder / "sources/shop.yaml").write_text(yaml.safe_dump(shop))
        (folder / "lakehouse.yaml").write_text(f"start_date: {datetime.now(UTC):%F}\n")
        subprocess.run([Path(sys.executable).with_name("lakehouse"), "run"], cwd=folder, check=True)
        with (folder / "output.log").open("w") as output:
            follower = psutil.Popen([sys.executable, "-c", COMMAND], cwd=folder, stderr=output)
        try:
            while follower.poll() is None and not (
                (ticks := folder / "ticks").exists() and ticks.stat().st_size
            ):
                time.sleep(0.1)
            writing = writer.submit(write, url, rows, rate, seconds, by == "log")
            looks, deadline = [(0.0, 0, 0)], time.time() + seconds + 60
            while looks[-1][1] < seconds * TRANSACTIONS_A_SECOND:
                if follower.poll() is not None or time.time() > deadline:
                    raise BenchmarkError(f"It fell behind or ended:\n{(folder / 'output.log').read_text()}")
                time.sleep(LOOK_SECONDS)
                (version,) = look(folder, "select max(version) from shop.orders")
                looks.append((time.time(), version, follower.memory_info().rss))
        finally:
            follower.send_signal(signal.SIGTERM)
            status = follower.wait()
        found = look(folder, DIGEST.format("shop.orders" + " where _valid_to is null" * (load == "scd2")))
        if status or found != source.execute(DIGEST.format("orders")).fetchone():
            raise BenchmarkError(f"It exited with {status}, and left {found}.")
        report(folder, writing.result(), looks, parts)


if __name__ == "__main__":
    main()
