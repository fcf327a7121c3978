"""A workload's floor: `bare_load.py` or `bare_changes.py`, run and checked like any other tool."""

import json
import sys
from pathlib import Path

from benchmarks.datasets import DAY, copy_file
from benchmarks.fingerprint import SCHEMA, OwnColumns
from benchmarks.measure import Measurement, measure
from benchmarks.servers import Site, connect
from benchmarks.workloads import Input, Workload

NAME = "floor"
OWN_COLUMNS = OwnColumns(row_id="_row_id", parent_id="_parent_id", index="_index", valid_to="_valid_to")
MOST_FILES = 100


def obstacle(workload: Workload) -> str | None:
    return None


def load(workload: Workload, rows: Input, site: Site) -> Measurement:
    with connect(workload.engine, site.warehouse) as connection:
        connection.execute(f"create schema if not exists {SCHEMA}")
    script = Path(__file__).with_name("bare_load.py")
    if rows.day != DAY:  # It imports the other script from its own folder.
        command = [sys.executable, script.with_name("bare_changes.py")]
    else:
        command = [sys.executable, "-P", script]
    return measure([*command, json.dumps(job(workload, rows, site))], site.folder, {})


def fill(workload: Workload, standing: Input, sample: Input, site: Site) -> None:
    """The table has only the source's columns and a period, laid out as suits the changes best."""
    dataset = workload.dataset
    table, columns = f"{SCHEMA}.{dataset.table}", ", ".join(dataset.columns)
    period = {"_valid_from": f"timestamptz default '{DAY}'", "_valid_to": "timestamptz"}
    defined = ", ".join(
        map(" ".join, (dataset.columns | (period if workload.mode == "scd2" else {})).items())
    )
    with connect(workload.engine, site.warehouse) as connection:
        connection.execute(f"create schema {SCHEMA}; create table {table} ({defined})")
        if workload.engine == "duckdb":
            connection.execute(f"copy {table} ({columns}) from '{standing.location}' (header)")
            return
        connection.execute(f"alter table {table} set (fillfactor = 90)")
        statement = f"copy {table} ({columns}) from stdin (format csv, header, freeze)"
        copy_file(connection, statement, Path(standing.location))
        connection.execute(f"create index on {table} ({dataset.key})")


def job(workload: Workload, rows: Input, site: Site) -> dict[str, object]:
    files = ({"Bucket": site.bucket.bucket, "Key": f"{rows.day:%F}/{n}.parquet"} for n in range(MOST_FILES))
    return {
        "source": workload.source,
        "location": rows.location,
        "database": rows.database,
        "table": workload.dataset.table,
        "key": workload.dataset.key,
        "mode": workload.mode,
        "columns": workload.dataset.columns,
        "item_columns": workload.dataset.item_columns,
        "engine": workload.engine,
        "warehouse": site.warehouse,
        "schema": SCHEMA,
        "uploads": [site.bucket.client.generate_presigned_url("put_object", file) for file in files],
    }
