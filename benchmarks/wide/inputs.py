"""The rows of a plain CSV file, as other kinds of source give them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc

from benchmarks.wide.bench import Bench, Job, Load
from benchmarks.wide.tables import TABLE
from lakehouse_tests.servers import stores

_AVRO_TYPES = {
    pa.int64(): "long",
    pa.float64(): "double",
    pa.date32(): {"type": "int", "logicalType": "date"},
}
Change = Callable[[Bench, Load, Path], Load]
"""Takes the plain load, and its one file."""


def instead_of(plain: Job, change: Change) -> Job:
    def job(bench: Bench, folder: Path) -> Load:
        load = plain(bench, folder)
        return change(bench, load, next(folder.rglob("*.csv")))

    job.__name__ = change.__name__
    return job


def _rows(file: Path | str) -> Iterator[list[dict[str, Any]]]:
    times = pyarrow.csv.ConvertOptions(column_types={"updated_at": pa.timestamp("us")})
    return (batch.to_pylist() for batch in pyarrow.csv.open_csv(file, convert_options=times))


def orc(_: Bench, load: Load, file: Path) -> Load:
    pyarrow.orc.write_table(pyarrow.csv.read_csv(file), file.with_suffix(".orc"))
    file.unlink()
    return load


def avro(_: Bench, load: Load, file: Path) -> Load:
    import fastavro

    table = pyarrow.csv.read_csv(file)
    table = table.cast(
        pa.schema(
            (each.name, each.type if each.type in _AVRO_TYPES else pa.string()) for each in table.schema
        )
    )
    fields = [{"name": each.name, "type": _AVRO_TYPES.get(each.type, "string")} for each in table.schema]
    with file.with_suffix(".avro").open("wb") as written:
        rows = (row for batch in table.to_batches() for row in batch.to_pylist())
        fastavro.writer(written, {"type": "record", "name": TABLE, "fields": fields}, rows)
    file.unlink()
    return load


def _read_today(load: Load, source: dict[str, Any]) -> Load:
    return replace(load, source=source, start_date=datetime.now(UTC).date(), commands=["run"])


def singer(_: Bench, load: Load, file: Path) -> Load:
    """The tap only prints a file, so the time is all ours."""
    with file.with_suffix(".singer").open("wb") as messages:
        for rows in _rows(file):
            messages.writelines(
                orjson.dumps({"type": "RECORD", "stream": TABLE, "record": row}) + b"\n" for row in rows
            )
    tap = {"command": ["sh", "-c", 'cat "$0"', messages.name], "catalog_option": None}
    return _read_today(load, {"type": "singer", **tap, "tables": {TABLE: {"key": ["id"]}}})


def dlt_resource(file: str) -> Any:
    import dlt

    return dlt.resource(_rows(file), name=TABLE)


def dlt(_: Bench, load: Load, file: Path) -> Load:
    table = {
        "function": f"{__name__}:dlt_resource",
        "arguments": {"file": str(file)},
        "key": ["id"],
        "full": True,
    }
    return _read_today(load, {"type": "python", "tables": {TABLE: table}})


def on(store: Any) -> Change:
    """Needs the extra of the store's name."""

    def change(bench: Bench, load: Load, file: Path) -> Load:
        url, options, put = bench.keep_open(store())
        put(f"{file.parent.name}/{file.name}", file.read_bytes())
        return replace(load, source={**load.source, "url": url, "storage_options": options})

    change.__name__ = store.__name__
    return change


CHANGES = [avro, orc, singer, dlt, *map(on, (stores.azure, stores.gcs, stores.hdfs))]
