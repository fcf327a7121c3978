"""The benchmark's inputs, generated from a seed, and the columns that a correct load holds."""

import os
import random
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bson import ObjectId
from pymongo.collection import Collection

SEED = 29
DAY = datetime(2026, 3, 2, tzinfo=UTC)
NEXT_DAY = DAY + timedelta(days=1)
BATCH_ROWS = 50_000
NEW_SHARE_OF_CHANGES = 0.2
STATUSES = ("placed", "shipped", "cancelled")
GRADES = ("Cu-ETP", "Cu-OF", "Cu-DHP", "Cu-FRHC")


@dataclass(frozen=True)
class Dataset:
    """A table's name, size at scale 1, key, and SQL types by column; the same for its `items`, if any."""

    table: str
    rows: int
    key: str
    columns: dict[str, str]
    item_columns: dict[str, str] = field(default_factory=dict)
    checks: tuple[dict[str, Any], ...] = ()
    """Expectations that every row meets."""


ORDERS = Dataset(
    table="orders",
    rows=300_000,
    key="_id",
    columns={
        "_id": "text",
        "number": "bigint",
        "status": "text",
        "paid": "boolean",
        "total": "double precision",
        "updated_at": "timestamptz",
        "customer__name": "text",
        "customer__email": "text",
        "customer__address__city": "text",
        "customer__address__postcode": "text",
    },
    item_columns={"sku": "text", "quantity": "bigint", "price": "double precision"},
    checks=(
        {"type": "expect_column_values_to_be_unique", "column": "number"},
        {"type": "expect_column_values_to_be_between", "column": "total", "min_value": 0},
        {"type": "expect_column_values_to_be_in_set", "column": "status", "value_set": list(STATUSES)},
        {"type": "expect_column_values_to_match_regex", "column": "customer__email", "regex": "^[^@]+@"},
        {"type": "expect_column_values_to_not_be_null", "table": "items", "column": "sku"},
    ),
)

MELTS = Dataset(
    table="melts",
    rows=2_000_000,
    key="melt_id",
    columns={
        "melt_id": "bigint",
        "plant": "text",
        "furnace": "integer",
        "shift": "integer",
        "grade": "text",
        "tonnes": "decimal(12,3)",
        "purity": "double precision",
        "energy": "double precision",
        "approved": "boolean",
        "shift_date": "date",
        "updated_at": "timestamptz",
        "note": "text",
    },
    checks=(
        {"type": "expect_column_values_to_be_unique", "column": "melt_id"},
        {"type": "expect_column_values_to_be_between", "column": "tonnes", "min_value": 0},
        {"type": "expect_column_values_to_be_in_set", "column": "grade", "value_set": list(GRADES)},
        {"type": "expect_column_mean_to_be_between", "column": "purity", "min_value": 98},
        {"type": "expect_column_values_to_not_be_null", "column": "plant"},
    ),
)


def insert_orders(collection: Collection, count: int) -> int:
    """Fill a collection with nested orders, and return how many items they hold."""
    orders = _orders(count)
    items, inserting = 0, None
    with ThreadPoolExecutor(1) as inserter:
        while batch := list(islice(orders, BATCH_ROWS)):
            items += sum(len(order["items"]) for order in batch)
            if inserting:
                inserting.result()
            inserting = inserter.submit(collection.insert_many, batch)
        inserting.result()
    collection.create_index("updated_at")
    return items


def write_orders(path: Path, count: int) -> None:
    """Write the same orders as JSON Lines."""
    lines = (orjson.dumps(order, default=str, option=orjson.OPT_APPEND_NEWLINE) for order in _orders(count))
    _write(path, lines)


def count_items(orders: Path) -> int:
    with orders.open("rb") as lines:
        return sum(line.count(b'"sku"') for line in lines)


def write_melts(path: Path, count: int) -> None:
    _write(path, _as_csv(np.arange(count), DAY))


def write_melt_changes(path: Path, count: int, among: int) -> None:
    """Write the next day's melts: most are new versions of keys from all over the table, the rest new."""
    rng = np.random.default_rng(SEED)
    new = new_keys_among(count)
    ids = np.concatenate([rng.choice(among, count - new, replace=False), among + np.arange(new)])
    _write(path, _as_csv(rng.permutation(ids), NEXT_DAY))


def new_keys_among(changes: int) -> int:
    return round(changes * NEW_SHARE_OF_CHANGES)


def copy_melts(path: Path, postgres_url: str) -> None:
    columns = ", ".join(f"{name} {sql_type}" for name, sql_type in MELTS.columns.items())
    with psycopg.connect(postgres_url) as connection:
        connection.execute(f"create table melts ({columns})")
        # Unless they are frozen, whoever reads the rows first pays for marking them visible.
        copy_file(connection, "copy melts from stdin (format csv, header, freeze)", path)
        connection.execute("alter table melts add primary key (melt_id)")
        connection.execute("analyze melts")


def copy_file(connection: psycopg.Connection, statement: str, path: Path) -> None:
    with connection.cursor().copy(statement) as copy, path.open("rb") as file:
        while chunk := file.read(1 << 17):
            copy.write(chunk)


def _write(path: Path, chunks: Iterable[bytes | pa.Buffer]) -> None:
    """The file appears whole or not at all, since a later invocation may find it there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".unfinished")
    with unfinished.open("wb") as file:
        file.writelines(chunks)
    # A run waits for a file that is only just written, in case it is still arriving.
    os.utime(unfinished, (DAY.timestamp(), DAY.timestamp()))
    unfinished.replace(path)


def _as_csv(ids: np.ndarray, day: datetime) -> Iterator[pa.Buffer]:
    rng = np.random.default_rng(SEED + (day - DAY).days)
    for first in range(0, len(ids), BATCH_ROWS):
        positions = np.arange(first, min(first + BATCH_ROWS, len(ids)))
        batch = _melts(ids[positions], day, positions * (86_400_000_000 // len(ids)), rng)
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=first == 0))
        yield text.getvalue()


def _orders(count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(SEED)
    for number in range(count):
        customer = rng.randrange(50_000)
        items = [
            {
                "sku": f"SKU-{rng.randrange(5_000):04}",
                "quantity": rng.randint(1, 20),
                "price": rng.randint(100, 99_999) / 100,
            }
            for _ in range(rng.randint(1, 5))
        ]
        yield {
            "_id": ObjectId(int(DAY.timestamp()).to_bytes(4) + number.to_bytes(8)),
            "number": number,
            "status": rng.choice(STATUSES),
            "paid": rng.random() < 0.8,
            "total": round(sum(item["quantity"] * item["price"] for item in items), 2),
            "updated_at": DAY + timedelta(milliseconds=number * 86_400_000 // count),
            "customer": {
                "name": f"Customer {customer}",
                "email": f"customer{customer}@example.com",
                "address": {"city": f"City {customer % 400}", "postcode": f"P{customer % 9_000:04}"},
            },
            "items": items,
        }


def _melts(ids: np.ndarray, day: datetime, microseconds: np.ndarray, rng: np.random.Generator) -> pa.Table:
    size = len(ids)

    def pick(*choices: str) -> pa.Array:
        return pa.array(choices).take(rng.integers(len(choices), size=size))

    sample = pa.array(rng.integers(10**15, 10**16, size=size)).cast(pa.string())
    finding = pick(
        "is within tolerance, cleared for casting", "shows excess sulphur, held for a second assay"
    )
    note = pc.binary_join_element_wise("Sample", sample, finding, " ")
    return pa.table(
        {
            "melt_id": ids + 1,
            "plant": pick("North Smelter", "Lakeside Smelter", "South Smelter"),
            "furnace": rng.integers(1, 13, size=size),
            "shift": rng.integers(1, 4, size=size),
            "grade": pick(*GRADES),
            "tonnes": rng.integers(18_000, 32_000, size=size) / 1_000,
            "purity": rng.uniform(98.5, 99.9, size=size).round(6),
            "energy": rng.uniform(1_000, 9_000, size=size),  # A computed value has 16 or 17 digits.
            "approved": rng.random(size) < 0.9,
            "shift_date": pa.repeat(day.date(), size),
            "updated_at": pa.array(
                int(day.timestamp()) * 1_000_000 + microseconds, pa.timestamp("us", "UTC")
            ),
            "note": pc.if_else(rng.random(size) < 0.05, None, note),
        }
    )
