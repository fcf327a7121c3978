"""Times a sweep of a large Postgres table with a few differences, and counts the bytes that it moves."""

import sys
import tempfile
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

import click
import psutil
import psycopg

from benchmarks.datasets import copy_melts, write_melts
from benchmarks.measure import BenchmarkError, measure
from benchmarks.servers import Servers
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers.offline import isolate_environment

DIFFERENCES = 100
START = date.today() - timedelta(days=2)  # So that the rows' day is sealed.
KEYS = {"text": ["plant", "melt_id"], "integer": ["melt_id"]}
TOTALS = "select count(*), sum(melt_id), count(*) filter (where note = 'changed') from {}melts"


@click.command(context_settings={"show_default": True})
@click.option("--rows", default=10_000_000, help="The size of the table.")
@click.option("--key", "keys", type=click.Choice(list(KEYS)), multiple=True, default=list(KEYS))
@click.option("--quick", is_flag=True, help="Leave out the whole read, and the load without checksums.")
def main(rows: int, keys: tuple[str, ...], quick: bool) -> None:
    isolate_environment()
    with ExitStack() as resources:
        servers = Servers(resources)
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="lakehouse-bench-")))
        url = resources.enter_context(servers.postgres.fresh_database())
        write_melts(folder / "melts.csv", rows)
        copy_melts(folder / "melts.csv", url)
        (folder / "melts.csv").unlink()
        for turn, key in enumerate(keys):
            project = ProjectFolder(folder / key, start_date=START)
            tables = {"melts": {"key": KEYS[key], "cursor": "updated_at"}}
            project.source("plant", type="sql", url=url, tables=tables)
            servers.settle()
            first = _measured(project, "run")
            _change(url, rows, turn)
            servers.settle()
            swept = _measured(project, "sweep")
            with psycopg.connect(url) as connection:
                wanted = connection.execute(TOTALS.format("")).fetchall()
            if [tuple(map(int, each)) for each in project.sql(TOTALS.format("plant."))] != wanted:
                raise BenchmarkError("The sweep has left the warehouse unequal to the source.")
            click.echo(
                f"{key} key: {swept[0] / first[0]:.0%} of the time, {swept[1] / first[1]:.2%} of the bytes"
            )
        if quick:
            return
        _change(url, rows, len(keys))
        click.echo("Read whole:")
        _measured(project, "resync", "plant")
        project = ProjectFolder(folder / "unswept", start_date=START)
        project.source("plant", type="sql", url=url, tables={"melts": tables["melts"] | {"sweep": False}})
        servers.settle()
        click.echo("With `sweep: false`, so without checksums:")
        _measured(project, "run")


def _measured(project: ProjectFolder, *command: str) -> tuple[float, int]:
    """Seconds, and the bytes that crossed the loopback interface."""

    def moved() -> int:
        return sum(each.bytes_recv for name, each in psutil.net_io_counters(True).items() if name[:2] == "lo")

    before = moved()
    took = measure([Path(sys.executable).with_name("lakehouse"), *command], project.folder, {})
    size = moved() - before
    click.echo(
        f"  {command[0]}: {took.seconds:.1f} s, {took.cpu_seconds:.1f} CPU-seconds and the server's "
        f"{took.server_cpu_seconds:.1f}, {took.peak_bytes / 1e9:.2f} GB of memory, {size / 1e6:,.1f} MB moved"
    )
    return took.seconds, size


def _change(url: str, rows: int, turn: int) -> None:
    """Deletes, quiet updates and backdated inserts, spread over the whole table."""
    ids = [at * (rows // DIFFERENCES) + turn for at in range(DIFFERENCES)]
    with psycopg.connect(url) as connection:
        connection.execute("delete from melts where melt_id = any(%s)", [ids[0::3]])
        connection.execute("update melts set note = 'changed' where melt_id = any(%s)", [ids[1::3]])
        connection.execute(
            "insert into melts (melt_id, plant, updated_at) "
            "select melt_id + %s, plant, updated_at from melts where melt_id = any(%s)",
            [rows, ids[2::3]],
        )


if __name__ == "__main__":
    main()
