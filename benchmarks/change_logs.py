"""A backlog of MySQL's or MongoDB's changes into DuckDB, beside a bare client that only reads them."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click
import pymysql
import sqlalchemy as sa

from benchmarks import peers
from benchmarks.measure import BenchmarkError, measure, medians
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers import mongodb, mysql
from lakehouse_tests.servers.offline import isolate_environment

# Each transaction inserts 700 rows, updates 200 and deletes 100.
STEP, INSERTS, UPDATES, DELETES = 1000, 700, 200, 100
_COLUMNS = (
    "id bigint primary key, customer int, quantity int, price decimal(12,2), weight double, "
    "status varchar(20), note varchar(200), day date, at datetime(6)"
)


def _rows(first: int) -> Iterator[tuple[Any, ...]]:
    for n in range(first, first + INSERTS):
        at = datetime(2024, 1, 1) + timedelta(seconds=n / 7)
        yield n, n % 9973, n % 12, n % 10**5 / 100, n / 3, "new", f"order {n} by {n * 7919:x}", at.date(), at


@contextmanager
def _mysql(project: ProjectFolder, steps: int) -> Iterator[list[Any]]:
    with mysql.start() as server, server.fresh_database() as url:
        settings = sa.make_url(url).translate_connect_args(username="user")
        with pymysql.connect(**settings) as connection, connection.cursor() as cursor:
            cursor.execute(f"create table orders ({_COLUMNS})")
            project.source("shop", type="sql", url=url, capture="log", tables={"orders": {"key": "id"}})
            project.run()
            cursor.execute("show binary log status")
            start = cursor.fetchone()[:2]
            for first in range(0, steps * STEP, STEP):
                cursor.executemany(f"insert into orders values ({', '.join(['%s'] * 9)})", list(_rows(first)))
                cursor.execute(f"update orders set status = 'paid' where id >= {first} limit {UPDATES}")
                cursor.execute(f"delete from orders where id >= {first + INSERTS - DELETES}")
                connection.commit()
        yield [settings, *start]


@contextmanager
def _mongodb(project: ProjectFolder, steps: int) -> Iterator[list[Any]]:
    names = ["_id", "customer", "quantity", "price", "weight", "status", "note", "day", "at"]
    with mongodb.start() as server, server.fresh_database() as fresh:
        database = fresh.client[fresh.database]
        orders = database.create_collection("orders")
        place = {"type": "mongodb", "url": fresh.url, "database": fresh.database}
        project.source("shop", **place, capture="log", tables={"orders": {"key": "_id"}})
        project.run()
        start = database.command("ping")["operationTime"]
        for first in range(0, steps * STEP, STEP):
            orders.insert_many(
                dict(zip(names, row, strict=True)) | {"day": str(row[7])} for row in _rows(first)
            )
            orders.update_many({"_id": {"$gte": first, "$lt": first + UPDATES}}, {"$set": {"status": "paid"}})
            orders.delete_many({"_id": {"$gte": first + INSERTS - DELETES}})
        yield [fresh.url, fresh.database, [start.time, start.inc + 1], steps * STEP]


@click.command()
@click.argument("database", type=click.Choice(["mysql", "mongodb"]))
@click.option("--thousands", default=500, show_default=True, help="How many thousand changes.")
@click.option("--runs", default=3, show_default=True)
@click.option("--python", type=Path, help="One that has the bare clients. By default the peers' own.")
def main(database: str, thousands: int, runs: int, python: Path | None) -> None:
    """Times a backlog of changes, as `lakehouse run` loads it and as a bare client reads it."""
    isolate_environment()
    python = python or peers.installed() / "bin" / "python"
    with tempfile.TemporaryDirectory(prefix="lakehouse-bench-") as scratch:
        folder = Path(scratch)
        before = ProjectFolder(folder / "before", start_date=str(datetime.now(UTC).date()))
        with {"mysql": _mysql, "mongodb": _mongodb}[database](before, thousands) as arguments:
            client = [python, peers.HERE / "bare_log_client.py", database, json.dumps(arguments)]
            ours, bare = [], []
            for run in range(runs):
                copy = shutil.copytree(before.folder, folder / str(run))
                ours.append(measure([Path(sys.executable).with_name("lakehouse"), "run"], copy, {}))
                bare.append(measure(client, folder, {}))
                counted = "select count(*), count(*) filter (status = 'paid') from shop.orders"
                loaded = ProjectFolder(copy, start_date=str(datetime.now(UTC).date())).sql(counted)
                read = int((folder / "output.log").read_text().split()[-1])
                if (loaded, read) != (
                    [(thousands * (INSERTS - DELETES), thousands * UPDATES)],
                    thousands * STEP,
                ):
                    raise BenchmarkError(f"The table has {loaded}, and the bare client read {read}.")
    for name, result in (("lakehouse run", medians(ours)), ("bare client", medians(bare))):
        click.echo(
            f"{name:14} {result.seconds:5.1f} s, {thousands * STEP / result.seconds:7,.0f} changes a second, "
            f"{result.cpu_seconds:.1f} CPU-s and {result.server_cpu_seconds:.1f} on the server, "
            f"{result.peak_bytes / 2**20:.0f} MB"
        )


if __name__ == "__main__":
    main()
