"""A workload's floor: `bare_load.py`, run and checked like any other tool."""

import json
import sys
from pathlib import Path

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
    return measure([sys.executable, "-P", script, json.dumps(job(workload, rows, site))], site.folder, {})


def job(workload: Workload, rows: Input, site: Site) -> dict[str, object]:
    files = ({"Bucket": site.bucket.bucket, "Key": f"{rows.day:%F}/{n}.parquet"} for n in range(MOST_FILES))
    return {
        "source": workload.source,
        "location": rows.location,
        "database": rows.database,
        "table": workload.dataset.table,
        "columns": workload.dataset.columns,
        "item_columns": workload.dataset.item_columns,
        "engine": workload.engine,
        "warehouse": site.warehouse,
        "schema": SCHEMA,
        "uploads": [site.bucket.client.generate_presigned_url("put_object", file) for file in files],
    }
