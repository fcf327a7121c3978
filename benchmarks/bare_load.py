"""A first load with only the work that cannot be left out: read, write both lake layers, and copy in.

It is told every type, checks nothing, looks for no repeated key, and keeps no record of its work.
It runs as a script, so it imports nothing from this repository, and each driver only if it is used.
"""

import gc
import hashlib
import http.client
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from importlib import import_module
from itertools import chain, count
from pathlib import Path
from queue import Queue
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Job = dict[str, Any]
Tables = list[pa.Table]

BLOCK_BYTES = 4 << 20
FILE_BYTES = 64 << 20
FIRST_ROW_IDS = count(step=1 << 32)
TYPES = {
    "text": pa.string(),
    "bigint": pa.int64(),
    "integer": pa.int32(),
    "boolean": pa.bool_(),
    "double precision": pa.float64(),
    "decimal(12,3)": pa.decimal128(12, 3),
    "date": pa.date32(),
    "timestamptz": pa.timestamp("us", "UTC"),
}


def fields(columns: dict[str, str]) -> list[pa.Field]:
    """Nests `a__b` as `b` in `a`."""
    found = []
    for head in dict.fromkeys(name.partition("__")[0] for name in columns):
        inner = {
            name.partition("__")[2]: kind for name, kind in columns.items() if name.startswith(f"{head}__")
        }
        found.append(pa.field(head, pa.struct(fields(inner)) if inner else TYPES[columns[head]]))
    return found


def from_csv(job: Job) -> Iterator[tuple[pa.Table, Tables]]:
    from pyarrow import csv

    schema = pa.schema(fields(job["columns"]))
    as_text = csv.ConvertOptions(
        column_types=dict.fromkeys(schema.names, pa.string()), strings_can_be_null=True
    )
    for batch in csv.open_csv(
        job["location"], csv.ReadOptions(block_size=BLOCK_BYTES), convert_options=as_text
    ):
        yield pa.table(batch), [pa.table(batch).cast(schema)]


def from_postgres(job: Job) -> Iterator[tuple[pa.Table, Tables]]:
    from adbc_driver_manager import AdbcConnection, AdbcStatement
    from adbc_driver_postgresql import connect

    statement = AdbcStatement(AdbcConnection(connect(job["location"])))
    statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(BLOCK_BYTES)})
    statement.set_sql_query(f"select * from {job['table']}")
    schema = pa.schema(fields(job["columns"]))
    for batch in pa.RecordBatchReader.from_stream(statement.execute_query()[0]):
        rows = pa.table([getattr(column, "storage", column) for column in batch.columns], schema.names)
        yield (typed := rows.cast(schema)), [typed]


def from_jsonl(job: Job) -> Iterator[tuple[pa.Table, Tables]]:
    with open(job["location"], "rb") as file:
        while block := file.read(BLOCK_BYTES) + file.readline():
            yield _lines(block), _flat(_parsed(block, _document_fields(job)))


def from_api(job: Job) -> Iterator[tuple[pa.Table, Tables]]:
    """Raw keeps a page as one value, which is less than splitting it into documents."""
    connection = http.client.HTTPConnection(urlsplit(job["location"]).netloc)
    cursor, pages = "0", []
    while cursor:
        connection.request("GET", f"/?cursor={cursor}")
        pages.append(connection.getresponse().read())
        cursor = json.loads(pages[-1][: pages[-1].index(b",")] + b"}")["next"]
        if not cursor or sum(map(len, pages)) > BLOCK_BYTES:
            block, pages = b"\n".join([*pages, b""]), []
            parsed = _parsed(block, [pa.field("data", pa.list_(pa.struct(_document_fields(job))))])
            yield _lines(block), _flat(pa.Table.from_struct_array(pc.list_flatten(parsed["data"])))


def from_mongodb(job: Job) -> Iterator[tuple[pa.Table, Tables]]:
    """No library turns BSON into exact JSON without Python objects, so each core gets a process."""
    from multiprocessing import get_context

    from pymongo import MongoClient

    with get_context("fork").Pool() as pool, MongoClient(job["location"]) as client:
        batches = client[job["database"]][job["table"]].find_raw_batches(batch_size=10_000)
        for block in pool.imap(_as_json_lines, batches):
            yield _lines(block), _flat(_parsed(block, _document_fields(job)))


def _as_json_lines(batch: bytes) -> bytes:
    """One document at a time stays in the processor's cache."""
    import bson
    import orjson

    option = orjson.OPT_APPEND_NEWLINE | orjson.OPT_NAIVE_UTC
    return b"".join([orjson.dumps(document, str, option) for document in bson.decode_iter(batch)])


def _document_fields(job: Job) -> list[pa.Field]:
    return [*fields(job["columns"]), pa.field("items", pa.list_(pa.struct(fields(job["item_columns"]))))]


def _lines(block: bytes) -> pa.Table:
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    offsets = pa.py_buffer(np.concatenate([[0], ends]).astype(np.int32))
    return pa.table({"document": pa.StringArray.from_buffers(len(ends), offsets, pa.py_buffer(block))})


def _parsed(block: bytes, known: list[pa.Field]) -> pa.Table:
    from pyarrow import json

    options = json.ParseOptions(explicit_schema=pa.schema(known), unexpected_field_behavior="ignore")
    return json.read_json(pa.BufferReader(block), json.ReadOptions(False, len(block) + 1), options)


def _flat(documents: pa.Table) -> Tables:
    row_ids = pa.array(np.arange(len(documents)) + next(FIRST_ROW_IDS))
    arrays, parents = documents["items"].combine_chunks(), documents.drop_columns("items")
    while any(map(pa.types.is_struct, parents.schema.types)):
        parents = parents.flatten()
    parents = parents.rename_columns([name.replace(".", "__") for name in parents.column_names])
    owners = pc.list_parent_indices(arrays)
    indexes = pa.array(np.arange(len(owners)) - arrays.offsets.to_numpy()[owners.to_numpy()])
    items = pa.Table.from_struct_array(arrays.flatten()).append_column("_parent_id", row_ids.take(owners))
    return [parents.append_column("_row_id", row_ids), items.append_column("_index", indexes)]


def to_lake(job: Job, batches: Iterator[pa.Table]) -> None:
    """Snappy Parquet, hashed, and sent to addresses that were signed in advance, or written to paths."""
    for first in batches:
        few, file = _with_few_values(first), pa.BufferOutputStream()
        with pq.ParquetWriter(file, first.schema, use_dictionary=few, write_statistics=False) as writer:
            for batch in chain([first], batches):
                writer.write_table(batch)
                if file.tell() > FILE_BYTES:
                    break
        body, address = memoryview(file.getvalue()), urlsplit(job["uploads"].pop())
        hashlib.sha256(body)
        if not address.netloc:
            Path(address.path).write_bytes(body)
            continue
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("PUT", f"{address.path}?{address.query}", body)
        if (reply := connection.getresponse()).status != 200:
            raise OSError(reply.read())


def _with_few_values(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if pc.count_distinct(rows[name][:2000]).as_py() < 500]


def to_iceberg(folder: str, table: str, batches: Iterator[pa.Table]) -> None:
    """One zstd file with statistics. PyIceberg is imported while that is written."""
    first, path = next(batches), f"{folder}/{table}.parquet"
    options = {"use_dictionary": _with_few_values(first), "store_decimal_as_integer": True}
    module = ThreadPoolExecutor(1).submit(import_module, "pyiceberg.catalog.sql")
    with pq.ParquetWriter(path, first.schema, compression="zstd", **options) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)
    catalog = module.result().SqlCatalog("floor", uri=f"sqlite:///{path}.db", warehouse=folder)
    catalog.create_namespace(table.partition(".")[0])
    with catalog.create_table_transaction(table, first.schema) as creation:
        creation.add_files([path], check_duplicate_files=False)


def to_duckdb(database: Any, table: str, batches: Iterator[pa.Table]) -> None:
    first = next(batches)
    stream = chain.from_iterable(each.to_batches() for each in chain([first], batches))
    database.cursor().from_arrow(pa.RecordBatchReader.from_batches(first.schema, stream)).create(table)


def to_postgres(url: str, table: str, batches: Iterator[pa.Table]) -> None:
    import psycopg
    from pgpq import ArrowToPostgresBinaryEncoder

    first = next(batches)
    encoder, names = ArrowToPostgresBinaryEncoder(first.schema), {kind: name for name, kind in TYPES.items()}
    with psycopg.connect(url) as connection:
        connection.execute(
            f"create table {table} ({', '.join(f'{x.name} {names[x.type]}' for x in first.schema)})"
        )
        with connection.cursor().copy(f"copy {table} from stdin (format binary, freeze)") as copy:
            copy.write(encoder.write_header())
            for each in chain([first], batches):
                for batch in each.to_batches():
                    copy.write(encoder.write_batch(batch))
            copy.write(encoder.finish())


def fan_out(rows: Iterable[list[pa.Table]], consumers: list[Callable[[Iterator[pa.Table]], None]]) -> None:
    """Each consumer has a thread, and gets its own one of each list's tables."""

    queues: list[Queue[pa.Table | None]] = [Queue(4) for _ in consumers]

    def produce() -> None:
        for tables in chain(rows, [[None] * len(queues)]):
            for queue, table in zip(queues, tables, strict=True):
                queue.put(table)

    threads = ThreadPoolExecutor(len(consumers) + 1)
    tasks = [threads.submit(each, _until_none(queue)) for each, queue in zip(consumers, queues, strict=True)]
    for task in as_completed([*tasks, threads.submit(produce)]):
        if error := task.exception():
            traceback.print_exception(error)
            os._exit(1)  # The other threads would wait for ever.


def _until_none(queue: Queue[pa.Table | None]) -> Iterator[pa.Table]:
    while (table := queue.get()) is not None:
        yield table


def main(job: Job) -> None:
    names = [
        f"{job['schema']}.{job['table']}{suffix}"
        for suffix in ("", "__items")[: 1 + bool(job["item_columns"])]
    ]
    if job["engine"] == "duckdb":
        import duckdb

        database = duckdb.connect(job["warehouse"])
        copies = [partial(to_duckdb, database, name) for name in names]
    else:
        copy = to_iceberg if job["engine"] == "iceberg" else to_postgres
        copies = [partial(copy, job["warehouse"], name) for name in names]
    rows = ([raw, *clean, *clean] for raw, clean in READERS[job["source"]](job))
    fan_out(rows, [*[partial(to_lake, job)] * (1 + len(names)), *copies])
    os._exit(0)


class WithoutPandas:
    """Arrow and DuckDB would import pandas, only to see whether a value is one of its own."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


READERS = {
    "csv": from_csv,
    "postgres": from_postgres,
    "jsonl": from_jsonl,
    "api": from_api,
    "mongodb": from_mongodb,
}

if __name__ == "__main__":
    gc.disable()
    sys.meta_path.insert(0, WithoutPandas())
    main(json.loads(sys.argv[1]))
