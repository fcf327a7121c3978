"""A backlog of Postgres's changes with only the work that cannot be left out.

It fetches and decodes them, writes both lake layers, and copies each key's last version into DuckDB. It is
told every type, expects no changed key, holds everything in memory, and never tells the server how far it
got. It runs as a script, so it imports nothing from this repository.
"""

import gc
import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def fetch(url: str, query: str) -> Any:
    from adbc_driver_manager import AdbcConnection, AdbcStatement
    from adbc_driver_postgresql import connect

    statement = AdbcStatement(AdbcConnection(connect(url)))
    statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(4 << 20)})
    statement.set_sql_query(query)
    return statement, statement.execute_query()[0]


def main(url: str, query: str) -> None:
    import pyarrow as pa

    threads = ThreadPoolExecutor(4)
    statement, stream = fetch(url, query)  # noqa: RUF059 - the stream needs it
    reader = pa.RecordBatchReader.from_stream(stream)
    upcoming = threads.submit(next, reader, None)  # The server decodes while the rest is imported.

    import duckdb
    import numpy as np
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    database = duckdb.connect("warehouse.duckdb")
    types = {"id": pa.int64(), "customer": pa.int32(), "quantity": pa.int32(), "price": pa.decimal128(12, 2)}
    types |= {"weight": pa.float64(), "status": pa.string(), "note": pa.string(), "day": pa.date32()}
    types["at"] = pa.timestamp("us", "UTC")

    def decoded(messages: pa.Array) -> pa.RecordBatch:
        _, offsets, data = messages.buffers()
        octets = np.frombuffer(data, np.uint8)
        lengths = np.ndarray((len(octets) - 3,), ">i4", data, strides=(1,))
        starts = np.frombuffer(offsets, np.int32, len(messages)).astype(np.int64)
        starts = starts[np.isin(octets[starts], list(b"IUD"))]
        columns, at = {"deleted": pa.array(octets[starts] == ord("D"))}, starts + 8
        for name, kind in types.items():
            is_text = octets[at] == ord("t")
            after = at + np.where(is_text, lengths[np.minimum(at + 1, len(lengths) - 1)] + 5, 1)
            cuts = np.stack([np.minimum(at + 5, after), after], axis=1).astype(np.int32)
            pieces = pa.Array.from_buffers(pa.string(), cuts.size - 1, [None, pa.py_buffer(cuts), data])
            columns[name] = pc.cast(pieces.take(pa.array(np.arange(0, cuts.size, 2), mask=~is_text)), kind)
            at = after
        return pa.record_batch(columns)

    def to_lake(layer: str) -> None:
        file = pa.BufferOutputStream()
        pq.write_table(rows, file, use_dictionary=["quantity", "status", "day"], write_statistics=False)
        hashlib.sha256(body := file.getvalue())
        Path(f"{layer}.parquet").write_bytes(body)

    decoding = []
    while (batch := upcoming.result()) is not None:
        upcoming = threads.submit(next, reader, None)
        decoding.append(threads.submit(decoded, batch[0]))
    rows = pa.Table.from_batches(each.result() for each in decoding)
    writing = [threads.submit(to_lake, layer) for layer in ("raw", "clean")]
    keys = rows["id"].to_numpy()
    order = np.argsort(keys, kind="stable")
    is_last = np.zeros(len(rows), bool)
    is_last[order[np.append(np.diff(keys[order]) != 0, True)]] = True
    winners = rows.drop_columns("deleted").filter(is_last & ~rows["deleted"].to_numpy())
    database.execute("create schema shop")
    database.from_arrow(winners).create("shop.orders")
    for each in writing:
        each.result()
    os._exit(0)


class WithoutPandas:
    """Arrow and DuckDB would import pandas, only to see whether a value is one of its own."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


if __name__ == "__main__":
    gc.disable()
    sys.meta_path.insert(0, WithoutPandas())
    main(*sys.argv[1:])
