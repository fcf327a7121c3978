"""lakehouse and dlt as assets, each materialized by Dagster's own command in an instance on SQLite."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from benchmarks import peers, with_dlt, with_lakehouse
from benchmarks.fingerprint import OwnColumns
from benchmarks.measure import Measurement, measure
from benchmarks.servers import Site
from benchmarks.workloads import Input, Workload

_EMPTY = """import dagster as dg

defs = dg.Definitions([dg.asset(name="empty")(lambda: None)], executor=dg.in_process_executor)
"""
_OWN_PROGRAMS = Path(sys.executable).parent


@dataclass(frozen=True, eq=False)
class InDagster:
    """A tool of the contest."""

    NAME: str
    OWN_COLUMNS: OwnColumns
    load: Callable[[Workload, Input, Site], Measurement]

    def obstacle(self, workload: Workload) -> None:
        return None


def start_up() -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.py").write_text(_EMPTY)
        return _materialize(_OWN_PROGRAMS, Path(folder), {}, "-m", "empty")


def _load_with_lakehouse(workload: Workload, rows: Input, site: Site) -> Measurement:
    with_lakehouse.write_project(workload, rows, site)
    chosen = ("-m", "lakehouse.definitions", "--partition", f"{rows.day:%F}")
    return _materialize(_OWN_PROGRAMS, site.folder, site.credentials, *chosen)


def _load_with_dlt(workload: Workload, rows: Input, site: Site) -> Measurement:
    job, variables = with_dlt.prepare(workload, rows, site)
    for name in ("dlt_assets.py", "dlt_pipeline.py"):
        shutil.copy(peers.HERE / name, site.folder)
    variables["BENCHMARK_JOB"] = job
    return _materialize(peers.installed() / "bin", site.folder, variables, "-m", "dlt_assets")


def _materialize(programs: Path, folder: Path, variables: dict[str, str], *chosen: str) -> Measurement:
    (home := folder / "dagster_home").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    dg.DagsterInstance.from_config(str(home)).dispose()  # Creates its tables, as only its first run would.
    command = [programs / "dagster", "asset", "materialize", "--select", "*", *chosen]
    return measure(command, folder, {**variables, "DAGSTER_HOME": str(home)})


TOOLS = {
    with_lakehouse: InDagster("lakehouse in Dagster", with_lakehouse.OWN_COLUMNS, _load_with_lakehouse),
    with_dlt: InDagster("dagster-dlt", with_dlt.OWN_COLUMNS, _load_with_dlt),
}
