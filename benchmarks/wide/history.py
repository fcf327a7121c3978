"""Databases whose cost lies in their number of tables or days, and not in their rows."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg

from benchmarks.wide import tables
from benchmarks.wide.bench import Bench, Load
from benchmarks.wide.tables import TABLE

_MERGED = {"key": ["id"], "cursor": "updated_at"}


def many_tables(bench: Bench, folder: Path) -> Load:
    """With default settings, so every run sweeps them. Their rows are from before the first day."""
    first, count = datetime.now(UTC).date() - timedelta(1), 100
    rows = tables.write_csv(tables.sales(count, first - timedelta(30)), folder / "rows.csv")
    url = tables.fill_postgres(rows, bench.postgres_database())
    names = [f"{TABLE}_{number}" for number in range(bench.scaled(200))]
    with psycopg.connect(url) as database:
        for name in names:
            database.execute(f"create table {name} as table {TABLE}")
    source = {"type": "sql", "url": url, "tables": {name: dict(_MERGED) for name in names}}
    return Load(source, first, ["run"], len(names), dict.fromkeys(names, count))


def decade(bench: Bench, folder: Path) -> Load:
    days, count = bench.scaled(3_650), bench.scaled(100_000)
    first = datetime.now(UTC).date() - timedelta(days + 1)
    rows = tables.write_csv(tables.sales(count, first, days), folder / "rows.csv")
    url = tables.fill_postgres(rows, bench.postgres_database())
    return Load({"type": "sql", "url": url, "tables": {TABLE: _MERGED}}, first, ["run"], days, {TABLE: count})
