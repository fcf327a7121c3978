"""One dlt load at its fastest known settings: Arrow where the source allows, and Parquet load files.

Runs in dlt's environment, so it imports nothing from this repository, and each driver only if it is used.
"""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import dlt

Job = dict[str, str]


def documents(job: Job) -> Iterator[list[dict[str, Any]]]:
    from pymongo import MongoClient

    with MongoClient(job["location"], tz_aware=True) as client:
        cursor = client[job["database"]][job["table"]].find(batch_size=10_000)
        while batch := list(islice(cursor, 10_000)):
            for document in batch:
                document["_id"] = str(document["_id"])
            yield batch


def json_lines(job: Job) -> Iterator[list[dict[str, Any]]]:
    import orjson

    with open(job["location"], "rb") as lines:
        while batch := list(map(orjson.loads, islice(lines, 10_000))):
            yield batch


def pages(job: Job) -> Iterator[list[dict[str, Any]]]:
    import orjson
    import requests

    cursor = "0"
    with requests.Session() as session:
        while cursor:
            page = orjson.loads(session.get(job["location"], params={"cursor": cursor}).content)
            yield page["data"]
            cursor = page["next"]


def csv_batches(job: Job) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow import csv

    types = {"tonnes": pa.decimal128(12, 3), "updated_at": pa.timestamp("us", "UTC")}
    yield from csv.open_csv(
        job["location"],
        read_options=csv.ReadOptions(block_size=16 << 20),
        convert_options=csv.ConvertOptions(column_types=types, strings_can_be_null=True),
    )


def with_version(batch: Any, key: str) -> Any:
    """scd2 needs a column that tells versions apart. Mixing key and cursor is cheaper than hashing a row."""
    import pyarrow as pa

    cursor = batch["updated_at"].cast("int64").to_numpy()
    return batch.append_column("version", pa.array(batch[key].to_numpy() * 0x1E3779B97F4A7C15 ^ cursor))


def resource(job: Job) -> Any:
    if job["source"] == "postgres":
        from dlt.sources.sql_database import sql_table

        return sql_table(job["location"], job["table"], backend="connectorx")
    rows = {"mongodb": documents, "jsonl": json_lines, "api": pages, "csv": csv_batches}[job["source"]](job)
    if job["strategy"] == "scd2":
        rows = (with_version(batch, job["key"]) for batch in rows)
    return dlt.resource(rows, name=job["table"])


def prepared(job: Job) -> tuple[Any, Any, str]:
    """The pipeline, its resource, and the format of its load files."""
    rows, disposition = resource(job), {"disposition": "merge", "strategy": job["strategy"]}
    if job["strategy"] == "scd2":
        # With a merge key, a key that the day lacks stays current.
        disposition["row_version_column_name"] = "version"
        rows.apply_hints(write_disposition=disposition, merge_key=job["key"])
    elif job["strategy"] != "append":
        rows.apply_hints(write_disposition=disposition, primary_key=job["key"])
    if cursor := job.get("cursor"):
        rows.apply_hints(incremental=dlt.sources.incremental(cursor, range_start="open"))
    if is_iceberg := job["engine"] == "iceberg":
        rows.apply_hints(table_format="iceberg")
    destination = getattr(dlt.destinations, "filesystem" if is_iceberg else job["engine"])(job["warehouse"])
    pipeline = dlt.pipeline("benchmark", destination=destination, dataset_name=job["schema"])
    # Its Parquet loader for Postgres fails on a file without rows.
    return pipeline, rows, "csv" if cursor and job["engine"] == "postgres" else "parquet"


def main(job: Job) -> None:
    pipeline, rows, file_format = prepared(job)
    pipeline.run(rows, loader_file_format=file_format)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
