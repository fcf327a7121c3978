"""Loads into Iceberg tables in a folder, beside dlt's. `make bench-iceberg` runs it."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import click
import duckdb
import yaml
from pyiceberg.table import StaticTable

from benchmarks import peers, with_bare_script, with_dlt, with_lakehouse
from benchmarks.datasets import DAY, MELTS, ORDERS, new_keys_among
from benchmarks.fingerprint import SCHEMA, Fingerprint, fingerprints
from benchmarks.measure import BenchmarkError, Measurement, measure, medians
from benchmarks.workloads import Input, Testbed, Workload
from lakehouse_tests.servers.offline import isolate_environment

FLAT, NESTED = Workload(MELTS, "csv", "duckdb"), Workload(ORDERS, "jsonl", "duckdb")
SECTIONS = ("flat", "nested", "changes")
OWN_COLUMNS = {tool.NAME: tool.OWN_COLUMNS for tool in (with_lakehouse, with_dlt, with_bare_script)}


def load(tool: str, workload: Workload, rows: Input, folder: Path, limit: int | None = None) -> Measurement:
    if tool == "lakehouse":
        (folder / "sources").mkdir(exist_ok=True)
        (folder / "lakehouse.yaml").write_text(f"start_date: {DAY:%F}\nwarehouse: {{type: iceberg}}\n")
        (folder / f"sources/{SCHEMA}.yaml").write_text(yaml.safe_dump(with_lakehouse._source(workload, rows)))
        return measure([Path(sys.executable).with_name(tool), "run", "--date", f"{rows.day:%F}"], folder, {})
    job = {"source": workload.source, "location": rows.location, "table": workload.dataset.table}
    job |= {"key": workload.dataset.key, "schema": SCHEMA, "engine": "iceberg", "warehouse": f"{folder}/lake"}
    if tool == "floor":
        (folder / "lake").mkdir()
        known = {"columns": workload.dataset.columns, "item_columns": workload.dataset.item_columns}
        files = [f"{folder}/lake/{n}.parquet" for n in range(with_bare_script.MOST_FILES)]
        script = [sys.executable, "-P", str(peers.HERE / "bare_load.py")]
        return measure([*script, json.dumps(job | known | {"uploads": files})], folder, {})
    # A first day is only appended, which is far faster than dlt's upsert and finds no repeated key.
    job["strategy"] = "append" if rows.day == DAY else "upsert"
    command = [peers.VENV / "bin" / "python", "-P", peers.HERE / "dlt_pipeline.py", json.dumps(job)]
    settings = {"DLT_DATA_DIR": str(folder), **with_dlt._settings(workload)}
    # dlt answers a milder signal by finishing its load first.
    stopper = ["timeout", "--foreground", "--signal=KILL", str(limit)] if limit else []
    return measure([*stopper, *command], folder, settings)


def contents(tool: str, workload: Workload, folder: Path) -> list[Fingerprint]:
    """As PyIceberg finds the files, and DuckDB reads them."""
    views = folder / "views.duckdb"
    with duckdb.connect(views) as database:
        database.execute(f"create schema {SCHEMA}")
        for metadata in folder.glob(f"lake/**/{SCHEMA}/{workload.dataset.table}*/metadata"):
            newest = max(metadata.glob("*.metadata.json"))
            files = [x.file.file_path for x in StaticTable.from_metadata(str(newest)).scan().plan_files()]
            database.execute(f"create view {SCHEMA}.{metadata.parent.name} as from read_parquet({files})")
    found = fingerprints(workload.dataset, "duckdb", str(views), OWN_COLUMNS[tool])
    views.unlink()
    return found


@contextmanager
def restored(folder: Path) -> Iterator[None]:
    """A table's paths are absolute, so each run has the same folder. Data files are linked, not copied."""

    def copy(source: str, target: str) -> None:
        Path(target).hardlink_to(source) if source.endswith(".parquet") else shutil.copy2(source, target)

    saved = shutil.copytree(folder, f"{folder}-saved", copy_function=copy)
    subprocess.run(["sync"], check=True)
    yield
    shutil.rmtree(folder)
    Path(saved).rename(folder)


def contest(
    title: str, workload: Workload, rows: Input, folders: dict[str, Path], repeats: int, limit: int
) -> None:
    runs: dict[str, list[Measurement]] = {tool: [] for tool in folders}
    agreed = None
    for tool in list(folders) * repeats:
        with restored(folders[tool]):
            try:
                runs[tool].append(load(tool, workload, rows, folders[tool], limit))
            except BenchmarkError as error:
                if "exited with 137" not in str(error):
                    raise
                click.echo(f"{title}, {tool}: stopped after {limit} s")
                continue
            found = contents(tool, workload, folders[tool]) if len(runs[tool]) == 1 else agreed
        if tuple(each.rows for each in found) != rows.counts or found != (agreed := agreed or found):
            raise BenchmarkError(f"{tool} left {found}, not {rows.counts} rows as {agreed}")
    for tool, run in ((tool, medians(own)) for tool, own in runs.items() if own):
        click.echo(
            f"{title}, {tool}: {run.seconds:.2f} s, {run.cpu_seconds:.1f} CPU-s, "
            f"{run.peak_bytes / 1e9:.2f} GB"
        )


@click.command(context_settings={"show_default": True})
@click.option("--section", "sections", multiple=True, type=click.Choice(SECTIONS), default=SECTIONS)
@click.option(
    "--tool", "tools", multiple=True, type=click.Choice(list(OWN_COLUMNS)), default=list(OWN_COLUMNS)
)
@click.option("--scale", default=1.0, help="1 is 300,000 orders, 2 million melts, and changes to 10 million.")
@click.option("--repeats", default=3, help="Runs of each tool, for the median.")
@click.option("--limit", default=600, help="The seconds after which dlt is stopped.")
@click.option(
    "--inputs", type=click.Path(resolve_path=True, path_type=Path), help="Keeps inputs and first days."
)
def main(
    sections: list[str], tools: list[str], scale: float, repeats: int, limit: int, inputs: Path | None
) -> None:
    """Time whole processes, and confirm that the tools leave the same rows. Choices may be repeated."""
    isolate_environment()
    if "dlt" in tools:
        peers.installed()
    with ExitStack() as resources:
        scratch = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="lakehouse-bench-")))
        testbed = Testbed(resources, inputs or scratch, scale)
        for section in sections:
            able = [tool for tool in tools if (tool, section) != ("floor", "changes")]
            folders = {tool: (inputs or scratch) / f"iceberg-{section}-{scale:g}-{tool}" for tool in able}
            workload = NESTED if section == "nested" else FLAT
            standing, rows = (
                testbed.standing_and_changes()
                if section == "changes"
                else (None, testbed.input(workload.source))
            )
            for tool, folder in folders.items():
                if not folder.exists():
                    folder.mkdir(parents=True)
                    if standing:
                        first = load(tool, workload, standing, folder)
                        click.echo(
                            f"first day, {tool}: {first.seconds:.1f} s, {first.peak_bytes / 1e9:.2f} GB"
                        )
            if standing:
                rows = replace(rows, counts=(standing.counts[0] + new_keys_among(rows.counts[0]),))
            contest(section, workload, rows, folders, repeats, limit)


if __name__ == "__main__":
    main()
