"""A workload as a lakehouse project, with its lake on MinIO."""

import shutil
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import yaml

from benchmarks.datasets import DAY
from benchmarks.fingerprint import SCHEMA, OwnColumns
from benchmarks.measure import Measurement, measure
from benchmarks.servers import Site
from benchmarks.workloads import Input, Workload

NAME = "lakehouse"
OWN_COLUMNS = OwnColumns(row_id="_row_id", parent_id="_parent_id", index="_index", valid_to="_valid_to")


def obstacle(workload: Workload) -> str | None:
    return None


def load(workload: Workload, rows: Input, site: Site) -> Measurement:
    write_project(workload, rows, site)
    return command(site, "run", "--date", f"{rows.day:%F}")


def catch_up(workload: Workload, rows: Input, site: Site) -> Measurement:
    """A plain run in a project that began two days ago. Its first day takes a database's earlier rows."""
    start = datetime.now(UTC).date() - timedelta(2)
    if workload.source == "csv":
        inbox = site.folder / "inbox" / str(start)
        if not inbox.exists():
            shutil.copytree(Path(rows.location).parent, inbox)
        rows = replace(rows, location=str(inbox / Path(rows.location).name))
    write_project(workload, rows, site, start)
    return command(site, "run")


def fill(workload: Workload, standing: Input, sample: Input, site: Site) -> None:
    """The lake is part of the state, so nothing less than a real load will do."""
    load(workload, standing, site)


def command(site: Site, *arguments: str) -> Measurement:
    return measure([Path(sys.executable).with_name("lakehouse"), *arguments], site.folder, site.credentials)


def write_project(workload: Workload, rows: Input, site: Site, start: date | None = None) -> None:
    project = {
        "start_date": start or DAY.date(),
        "lake": {"url": site.bucket.url, "endpoint": site.bucket.endpoint},
        # DuckDB's default file is the one that the site names.
        "warehouse": {"type": "postgres", "url": site.warehouse} if workload.engine == "postgres" else {},
    }
    (site.folder / "sources").mkdir(exist_ok=True)
    (site.folder / "lakehouse.yaml").write_text(yaml.safe_dump(project))
    (site.folder / "sources" / f"{SCHEMA}.yaml").write_text(yaml.safe_dump(_source(workload, rows)))


def _source(workload: Workload, rows: Input) -> dict[str, Any]:
    dataset = workload.dataset
    table: dict[str, Any] = {"key": [dataset.key], "cursor": "updated_at", "load": workload.mode}
    match workload.source:
        case "mongodb":
            source = {"type": "mongodb", "url": rows.location, "database": rows.database}
        case "postgres":
            source = {"type": "sql", "url": rows.location}
        case "api":
            source = {"type": "api", "url": rows.location}
            paging = {"type": "cursor", "next": "next"}
            table |= {"params": {"day": "{ds}"}, "records": "data", "paginate": paging}
        case "csv" | "jsonl":
            source = {"type": "files", "url": str(Path(rows.location).parents[1])}
            table["path"] = f"{{ds}}/*.{workload.source}"
    if workload.source == "csv":
        table["columns"] = {"tonnes": dataset.columns["tonnes"]}
    if workload.has_checks:
        table["checks"] = list(dataset.checks)
    return {**source, "tables": {dataset.table: table}}
