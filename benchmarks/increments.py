"""The tenth and the hundredth `lakehouse run` of an open day that is read from Postgres by a cursor."""

import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import click
import psycopg

from benchmarks.follow import DIGEST, INSERT, TABLE, UPDATE
from benchmarks.measure import BenchmarkError, measure
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers import postgres
from lakehouse_tests.servers.offline import isolate_environment


@click.command(context_settings={"show_default": True})
@click.option(
    "--rows", default=10_000, help="What each increment adds. With a key, it updates a tenth as many."
)
def main(rows: int) -> None:
    """The increments before each of the two are loaded in one run."""
    isolate_environment()
    with postgres.start() as server:
        for load in ("merge", "append"):
            with (
                server.fresh_database() as url,
                psycopg.connect(url, autocommit=True) as source,
                tempfile.TemporaryDirectory(prefix="lakehouse-bench-") as scratch,
            ):
                source.execute(TABLE)
                project = ProjectFolder(Path(scratch), start_date=f"{datetime.now(UTC):%F}")
                # A table of under 100,000 rows would be swept in each run.
                table = {"cursor": "updated_at", "sweep": "0 0 1 1 *", "key": ["id"] * (load == "merge")}
                project.source("shop", type="sql", url=url, tables={"orders": table | {"load": load}})
                for number, skipped in ((10, 9), (100, 89)):
                    source.execute(INSERT, [0, skipped * rows])
                    source.execute("vacuum analyze")
                    project.run()
                    source.execute(INSERT, [number, rows])
                    source.execute(UPDATE, [number, list(range(1, rows * (load == "merge"), 10))])
                    took = measure([Path(sys.executable).with_name("lakehouse"), "run"], project.folder, {})
                    (found,) = project.sql(DIGEST.format("shop.orders"))
                    (expected,) = source.execute(DIGEST.format("orders"))
                    if list(map(int, found[:3])) != list(expected[:3]):
                        raise BenchmarkError(f"It left {found}, not {expected}.")
                    click.echo(
                        f"{load:6} increment {number:3}: {took.seconds:4.1f} s, "
                        f"{took.cpu_seconds:4.1f} CPU-s and {took.server_cpu_seconds:.1f} on the server, "
                        f"{took.peak_bytes / 2**20:.0f} MB"
                    )


if __name__ == "__main__":
    main()
