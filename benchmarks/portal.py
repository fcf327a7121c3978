"""Times the portal's pages on 200 tables with a year of days: `python -m benchmarks.portal DIR`.

Loading 73,000 days would take most of an hour, so one table is loaded and its lake and warehouse are copied.
"""

import os
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import click
import duckdb
import pyarrow as pa
import requests
from playwright.sync_api import sync_playwright

from lakehouse.lake.lake import open_lake
from lakehouse.lake.manifest import CleanManifest
from lakehouse.lake.run_log import Run
from lakehouse_tests.portal.site import CHROMIUM, QUIET, served
from lakehouse_tests.project import ProjectFolder

SOURCES, TABLES, DAYS, COLUMNS = 10, 20, 365, 20
FIRST = ("src_0", "tab_0")


def prepare(folder: Path) -> None:
    today = datetime.now(UTC).date()
    days = [today - timedelta(days=back) for back in range(DAYS)][::-1]
    project = ProjectFolder(folder, start_date=str(days[0]))
    header, row = (",".join(f"{start}{n}" for n in range(COLUMNS)) + "\n" for start in ("field_", ""))
    for day in days:
        project.write(f"in/{day}.csv", header + row * (5000 if day == days[0] else 30 + day.weekday()))
    options = {"type": "files", "url": "in", "settle": "0s"}
    project.source(FIRST[0], **options, tables={FIRST[1]: {"path": "{ds}.csv"}})
    project.run()
    with duckdb.connect(folder / "warehouse.duckdb") as warehouse:
        for source in (f"src_{n}" for n in range(SOURCES)):
            tables = {f"tab_{n}": {"path": "{ds}.csv"} for n in range(TABLES)}
            project.source(source, **options, tables=tables)
            for table in tables:
                if (source, table) != FIRST:
                    copy_table(folder / "lake", warehouse, source, table)
    loaded = project.load()
    log = open_lake(loaded).run_log
    for day in days:
        for number, source in enumerate(loaded.sources.values()):
            names, began = tuple(map(str, source.tables.values())), datetime(*day.timetuple()[:3], tzinfo=UTC)
            run = Run(id=f"{day} {number}", name=f"load_{source.name}", caller="command", started_at=began)
            changed = dict.fromkeys(names, frozenset([day]))
            passed = dict.fromkeys(names, dict.fromkeys(("raw", "clean", "warehouse"), frozenset([day])))
            ending = {"status": "success", "finished_at": began + timedelta(seconds=20 + day.day % 7)}
            log.append(run := run.model_copy(update={"tables": names}))
            log.append(run.model_copy(update=ending | {"changed": changed, "passed": passed}))


def copy_table(lake: Path, warehouse: duckdb.DuckDBPyConnection, source: str, table: str) -> None:
    def renamed(text: str) -> str:
        return text.replace(FIRST[0], source).replace(FIRST[1], table)

    versions = {}
    for path in [*lake.glob("*/src_0/tab_0/*/*"), *lake.glob("*/src_0/tab_0.json")]:
        copy = lake / renamed(str(path.relative_to(lake)))
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix != ".json":
            os.link(path, copy)
            continue
        copy.write_text(text := renamed(path.read_text()))
        if copy.is_relative_to(lake / "clean"):
            manifest = CleanManifest.model_validate_json(text)
            versions[manifest.ds] = manifest.version
    warehouse.register("versions", pa.table({"ds": list(versions), "new": list(versions.values())}))
    names = f"'{source}' AS source, '{table}' AS table_name"
    first = f"source = '{FIRST[0]}' AND table_name = '{FIRST[1]}'"
    warehouse.execute(f"""
        CREATE SCHEMA IF NOT EXISTS {source};
        CREATE TABLE {source}.{table} AS FROM {".".join(FIRST)};
        INSERT INTO _lakehouse.loads SELECT l.* REPLACE ({names}, new AS version)
            FROM _lakehouse.loads l JOIN versions USING (ds) WHERE {first};
        INSERT INTO _lakehouse.layouts SELECT {names}, replace(layout, '{FIRST[1]}', '{table}')
            FROM _lakehouse.layouts WHERE {first}""")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    """Makes the project in DIR unless it is there, and times each page in Chromium."""
    if not folder.exists():
        prepare(folder)
    today = datetime.now(UTC).date()
    shutil.rmtree(folder / ".lakehouse/portal", ignore_errors=True)
    table = "tables/src_9.tab_19"
    paths = ["", "catalogue", "catalogue?q=field_7", table, f"{table}/{today}", f"days/{today}", "runs"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()

        def seconds(url: str) -> float:
            began = time.perf_counter()
            assert page.goto(url).ok
            return time.perf_counter() - began

        for start in ("first start", "restart"):
            with served(folder) as port:
                home, began, meanwhile = f"http://127.0.0.1:{port}/", time.perf_counter(), []
                while not meanwhile or "data-live role" in requests.get(home).text:
                    meanwhile.append(seconds(home))
                    time.sleep(2)
                waited = time.perf_counter() - began
                click.echo(
                    f"{start}: complete within {waited:.0f} s; slowest page till then {max(meanwhile):.2f} s"
                )
                assert "Everything that is due is loaded" in requests.get(home).text
                for path in paths if start == "restart" else ():
                    times = [seconds(home + path) for _ in range(5)]
                    click.echo(f"/{path}: median {median(times):.2f} s, slowest {max(times):.2f} s")


if __name__ == "__main__":
    main()
