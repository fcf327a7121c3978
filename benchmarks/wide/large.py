"""Inputs that are run for their memory: checks on very many rows, and single values that are huge."""

import random
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.wide import documents
from benchmarks.wide.bench import Bench, Job, Load
from benchmarks.wide.tables import TABLE

_DAY = date(2026, 3, 2)
_CHECKED_ROWS = 20_000_000
_QUARTILES = {"quantiles": [0.25, 0.75], "value_ranges": [[0, None]] * 2}
_CHECKS: dict[str, list[dict[str, Any]]] = {
    "none": [],
    "unique": [
        {"type": "expect_column_values_to_be_unique", "column": "id"},
        {"type": "expect_column_values_to_be_unique", "column": "code"},
        {"type": "expect_compound_columns_to_be_unique", "column_list": ["amount", "code"]},
    ],
    "figures": [
        {"type": "expect_column_mean_to_be_between", "column": "amount", "min_value": 0},
        {"type": "expect_column_stdev_to_be_between", "column": "amount", "min_value": 0},
        {"type": "expect_column_median_to_be_between", "column": "amount", "min_value": 0},
        {
            "type": "expect_column_quantile_values_to_be_between",
            "column": "id",
            "quantile_ranges": _QUARTILES,
        },
        {"type": "expect_column_unique_value_count_to_be_between", "column": "code", "min_value": 1},
        {"type": "expect_column_values_to_be_increasing", "column": "id"},
    ],
}


def _job(name: str, extension: str, write: Callable[[Bench, Path], dict[str, int]], **options: Any) -> Job:
    """`write` returns what the warehouse must count."""

    def job(bench: Bench, folder: Path) -> Load:
        rows = write(bench, folder / f"{_DAY}.{extension}")
        source = {"type": "files", "url": str(folder), "settle": "0s"}
        table = {"path": f"{{ds}}.{extension}", "key": ["id"], **options}
        return Load(
            source | {"tables": {TABLE: table}}, _DAY, [f"run --date {_DAY}"], sum(rows.values()), rows
        )

    job.__name__ = name
    return job


def _parquet(query: str, path: Path) -> None:
    with duckdb.connect() as database:
        database.sql(query).write_parquet(str(path))


def _many_rows(bench: Bench, path: Path) -> dict[str, int]:
    count = bench.scaled(_CHECKED_ROWS)
    code = "printf('%016x%016x', hash(i), hash(i, 1))"
    _parquet(
        f"select i as id, {code} as code, hash(i) % 100000 / 64 as amount from range({count}) t(i)", path
    )
    return {TABLE: count}


def _long_list(bench: Bench, path: Path) -> dict[str, int]:
    count = bench.scaled(5_000_000)
    _parquet(f"select 1 as id, range({count}) as items", path)
    return {TABLE: 1, f"{TABLE}__items": count}


def _long_line(bench: Bench, path: Path) -> dict[str, int]:
    def shape(rng: random.Random, progress: float) -> documents.Document:
        parts = [documents.long_array(rng, progress) for _ in range(bench.scaled(54))]
        return {**parts[0], "items": [item for part in parts for item in part["items"]]}

    return {TABLE: 1, f"{TABLE}__items": documents.write(shape, 1, path)}


def _long_texts(bench: Bench, path: Path) -> dict[str, int]:
    count = bench.scaled(3_000)
    return {TABLE: count, f"{TABLE}__items": documents.write(documents.long_text, count, path)}


def many_long_texts(bench: Bench, folder: Path) -> Load:
    """Without the setting these rows are refused."""
    load = _job("texts", "jsonl", _long_texts)(bench, folder)
    return replace(load, settings={"warehouse": {"type": "duckdb", "memory_limit": "2.3GB"}})


CHECKED = {kind: _job(f"checks_{kind}", "parquet", _many_rows, checks=each) for kind, each in _CHECKS.items()}
HUGE = {
    "5m-item-list": _job("long_list", "parquet", _long_list),
    "54mb-line": _job("long_line", "jsonl", _long_line),
    "3000-1mb-texts": many_long_texts,
}
