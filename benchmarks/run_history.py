"""Measures what years of small days leave in Dagster's storage: loaded in Dagster, and mirrored."""

import logging
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta

import click
import psycopg
import yaml

from benchmarks.measure import BenchmarkError
from benchmarks.servers import Servers
from lakehouse.orchestration.build import build_definitions
from lakehouse.orchestration.in_process import execute, open_instance
from lakehouse.orchestration.instance import dagster_home
from lakehouse.orchestration.mirror import mirror
from lakehouse.orchestration.requests import run_ranges
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers.offline import isolate_environment

ROWS_A_DAY = 28
TABLES_SIZE = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"


@click.command(context_settings={"show_default": True})
@click.option("--days", default=3650, help="Days of history. The target, 30 MB, is for ten years.")
def main(days: int) -> None:
    isolate_environment()
    logging.disable(logging.WARNING)  # The runs' heartbeats outlive their databases.
    history = [date.today() - timedelta(ago) for ago in range(days, 0, -1)]
    with ExitStack() as resources:
        folder = _project(resources.enter_context(tempfile.TemporaryDirectory()), history)
        project, servers = folder.load(), Servers(resources)
        job = build_definitions(project).resolve_job_def("load_plant_job")
        for storage in ("SQLite", "Postgres"):
            with (
                _measured(f"Run in Dagster, on {storage}", folder, servers),
                open_instance(project) as instance,
            ):
                for run in run_ranges(dict.fromkeys(history, project.tables)):
                    if not execute(job, instance, **run.scope).success:
                        raise BenchmarkError("A run failed.")
            with _measured(f"Mirrored, on {storage}", folder, servers), open_instance(project) as instance:
                mirror(project, instance)
        if (loaded := folder.sql("SELECT count(*) FROM plant.melts")[0][0]) != days * ROWS_A_DAY:
            raise BenchmarkError(f"{loaded} rows were loaded, of {days * ROWS_A_DAY}")


def _project(path: str, history: list[date]) -> ProjectFolder:
    folder = ProjectFolder(path, start_date=str(history[0]))
    folder.source("plant", type="files", url="in", tables={"melts": {"path": "{ds}.csv", "key": "id"}})
    for number, day in enumerate(history):
        ids = range(number * ROWS_A_DAY, (number + 1) * ROWS_A_DAY)
        rows = "".join(f"{n},plant {n % 7},{n % 999}.25,{day} 12:00:00\n" for n in ids)
        folder.write(f"in/{day}.csv", f"id,plant,kg,at\n{rows}")
    return folder


@contextmanager
def _measured(work: str, folder: ProjectFolder, servers: Servers) -> Iterator[None]:
    """In a new instance. Only the first work has days to load."""
    shutil.rmtree(home := dagster_home(folder.load()))
    with ExitStack() as stack:
        if url := "Postgres" in work and stack.enter_context(servers.postgres.fresh_database()):
            storage = {"postgres": {"postgres_url": url.replace("postgresql:", "postgresql+psycopg2:")}}
            folder.write("dagster.yaml", yaml.safe_dump({"storage": storage}))
        started, spent = time.monotonic(), time.process_time()
        yield
        took = f"{time.monotonic() - started:.1f} s, {time.process_time() - spent:.1f} s of CPU"
        size = sum(each.stat().st_size for each in home.rglob("*") if each.is_file())
        if url:
            with psycopg.connect(url) as connection:
                size += connection.execute(TABLES_SIZE).fetchall()[0][0]
    click.echo(f"{work}: {size / 1e6:.1f} MB; {took}")


if __name__ == "__main__":
    main()
