"""A day of changes with only the work that cannot be left out: read, write both lake layers, and apply.

It takes each row for its key's only and newest version, so it ranks nothing and keeps nothing for a later
revision. It runs as a script beside `bare_load.py`.
"""

import gc
import json
import os
import sys
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
from bare_load import TYPES, Job, WithoutPandas, fan_out, from_csv, to_lake


def statements(job: Job) -> list[str]:
    """What applies the table `changes`. Postgres is fastest in place and in the order of its index."""
    table, key, is_postgres = f"{job['schema']}.{job['table']}", job["key"], job["engine"] == "postgres"
    rows = f"(select * from changes order by {key}) as new" if is_postgres else "changes as new"
    same_key = f"old.{key} = new.{key}"
    if job["mode"] == "scd2":
        closing = f"set _valid_to = new.updated_at from {rows} where {same_key} and old._valid_to is null"
        return [
            f"update {table} as old {closing}",
            f"insert into {table} select *, updated_at, null from {rows}",
        ]
    if not is_postgres:
        return [
            f"delete from {table} as old using {rows} where {same_key}",
            f"insert into {table} from changes",
        ]
    values = ", ".join(f"{name} = new.{name}" for name in job["columns"] if name != key)
    return [
        f"with done as (update {table} as old set {values} from {rows} where {same_key} returning old.{key}) "
        f"insert into {table} select * from changes as new "
        f"where not exists (select from done as old where {same_key})"
    ]


def to_duckdb(job: Job, batches: Iterator[pa.Table]) -> None:
    import duckdb

    with duckdb.connect(job["warehouse"]) as database:
        database.register("changes", pa.concat_tables(batches))
        database.execute("; ".join(["begin", *statements(job), "commit"]))


def to_postgres(job: Job, batches: Iterator[pa.Table]) -> None:
    import psycopg
    from pgpq import ArrowToPostgresBinaryEncoder

    schema = pa.schema({name: TYPES[kind] for name, kind in job["columns"].items()})
    encoder, columns = ArrowToPostgresBinaryEncoder(schema), map(" ".join, job["columns"].items())
    with psycopg.connect(job["warehouse"]) as connection:
        connection.execute("set jit = off; set work_mem = '256MB'; set temp_buffers = '256MB'")
        connection.execute(f"set random_page_cost = 1; create temp table changes ({', '.join(columns)})")
        with connection.cursor().copy("copy changes from stdin (format binary)") as copy:
            copy.write(encoder.write_header())
            for each in batches:
                for batch in each.to_batches():
                    copy.write(encoder.write_batch(batch))
            copy.write(encoder.finish())
        connection.execute("; ".join([f"analyze changes ({job['key']})", *statements(job)]))


def main(job: Job) -> None:
    apply = to_duckdb if job["engine"] == "duckdb" else to_postgres
    rows = ([raw, *clean, *clean] for raw, clean in from_csv(job))
    fan_out(rows, [partial(to_lake, job), partial(to_lake, job), partial(apply, job)])
    os._exit(0)


if __name__ == "__main__":
    gc.disable()
    sys.meta_path.insert(0, WithoutPandas())
    main(json.loads(sys.argv[1]))
