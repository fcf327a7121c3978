"""A workload as a dlt pipeline."""

import json
import os
from pathlib import Path

from benchmarks import peers
from benchmarks.datasets import DAY, copy_file
from benchmarks.fingerprint import SCHEMA, OwnColumns
from benchmarks.measure import Measurement, measure
from benchmarks.servers import Site, connect
from benchmarks.workloads import Input, Workload

NAME = "dlt"
OWN_COLUMNS = OwnColumns(
    row_id="_dlt_id", parent_id="_dlt_parent_id", index="_dlt_list_idx", valid_to="_dlt_valid_to"
)


def obstacle(workload: Workload) -> str | None:
    return None


def load(workload: Workload, rows: Input, site: Site, cursor: str = "") -> Measurement:
    job, settings = prepare(workload, rows, site, cursor)
    # -P keeps this folder's modules from shadowing the packages that dlt looks for.
    command = [peers.installed() / "bin" / "python", "-P", peers.HERE / "dlt_pipeline.py", job]
    return measure(command, site.folder, settings)


def prepare(workload: Workload, rows: Input, site: Site, cursor: str = "") -> tuple[str, dict[str, str]]:
    """The job for `dlt_pipeline.py`, and dlt's environment variables."""
    if workload.engine == "postgres":
        _tune(site.warehouse)
    job = {
        "source": workload.source,
        "location": rows.location,
        "database": rows.database,
        "table": workload.dataset.table,
        "key": workload.dataset.key,
        "cursor": cursor,
        "strategy": _strategy(workload, rows),
        "engine": workload.engine,
        "warehouse": site.warehouse,
        "schema": SCHEMA,
    }
    return json.dumps(job), ({"DLT_DATA_DIR": str(site.folder), **_settings(workload)})


def catch_up(workload: Workload, rows: Input, site: Site) -> Measurement:
    """Takes only the rows whose cursor is newer than those of its last run."""
    return load(workload, rows, site, "updated_at")


def fill(workload: Workload, standing: Input, sample: Input, site: Site) -> None:
    """dlt makes the table from the sample. It keeps nothing else about rows, so a plain COPY can fill it."""
    load(workload, sample, site)
    table, columns = f"{SCHEMA}.{workload.dataset.table}", ", ".join(workload.dataset.columns)
    defaults = {"_dlt_valid_from": f"'{DAY}'", "version": "cast(random() * 9e18 as bigint)"}
    defaults = defaults if workload.mode == "scd2" else {}
    with connect(workload.engine, site.warehouse) as connection:
        connection.execute(f"truncate {table}")
        for name, value in defaults.items():
            connection.execute(f"alter table {table} alter {name} set default {value}")
        if workload.engine == "duckdb":
            connection.execute(f"copy {table} ({columns}) from '{standing.location}' (header)")
        else:
            statement = f"copy {table} ({columns}) from stdin (format csv, header, freeze)"
            copy_file(connection, statement, Path(standing.location))
        for name in defaults:
            connection.execute(f"alter table {table} alter {name} drop default")


def _strategy(workload: Workload, rows: Input) -> str:
    """A flat table's first day is faster by upsert, and all else by delete-insert."""
    if workload.mode == "scd2":
        return "scd2"
    return "upsert" if rows.day == DAY and not workload.dataset.item_columns else "delete-insert"


def _tune(url: str) -> None:
    """dlt's scd2 has a NOT IN over the whole table, which takes hours unless that fits in memory."""
    with connect("postgres", url) as connection:
        for setting in ("work_mem = '1GB'", "jit = off", "statement_timeout = '5min'"):
            connection.execute(f"alter database {connection.info.dbname} set {setting}")


def _settings(workload: Workload) -> dict[str, str]:
    settings = {"RUNTIME__DLTHUB_TELEMETRY": "false"}
    if workload.dataset.item_columns:
        # Workers share the work file by file, so the extract must be split.
        settings |= {
            "NORMALIZE__WORKERS": str(os.cpu_count()),
            "SOURCES__DATA_WRITER__FILE_MAX_ITEMS": "25000",
            "DATA_WRITER__BUFFER_MAX_ITEMS": "25000",
            "DATA_WRITER__DISABLE_COMPRESSION": "true",
        }
    elif workload.engine == "postgres":  # Files are copied in side by side.
        settings["SOURCES__DATA_WRITER__FILE_MAX_ITEMS"] = "500000"
    return settings
