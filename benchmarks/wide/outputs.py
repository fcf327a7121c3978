"""Loads that are followed by an export in each format, many items, Spark SQL, dbt, or audited reads."""

import json
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import yaml
from python_calamine import CalamineWorkbook

from benchmarks.wide.bench import SOURCE, Bench, Job, Load
from benchmarks.wide.tables import TABLE
from lakehouse_tests.catalog.servers import SMALL_SPARK, hive_metastore

_ITEMS = 200
_READS = 10_000


def _step(**options: Any) -> dict[str, str]:
    return {"steps/after.yaml": yaml.safe_dump({"depends_on": f"{SOURCE}.{TABLE}", **options})}


def _with_step(load: Job, name: str, options: Mapping[str, Any], count_written: Any, wanted: Any) -> Job:
    def job(bench: Bench, folder: Path) -> Load:
        plain = load(bench, folder)
        return replace(
            plain, files=_step(**options), confirm=lambda project: count_written(project) == wanted(plain)
        )

    job.__name__ = name
    return job


def exporting(load: Job, extension: str) -> Job:
    to = {"to": "sqlite:///out.db", "table": TABLE} if extension == "db" else {"to": f"out.{extension}"}

    def count(project: Path) -> int:
        file = project / f"out.{extension}"
        if extension == "xlsx":
            return CalamineWorkbook.from_path(file).get_sheet_by_index(0).height - 1
        if extension == "db":
            with closing(sqlite3.connect(file)) as database:
                return database.execute(f"select count(*) from {TABLE}").fetchone()[0]
        return duckdb.sql(f"select count(*) from '{file}'").fetchall()[0][0]

    export = {"query": f"select * from {SOURCE}.{TABLE} where _ds = :ds", **to}
    return _with_step(load, f"export_{extension}", {"export": export}, count, lambda plain: plain.amount)


def fanning_out(load: Job) -> Job:
    """Each item exports a row."""
    options = {
        "for_each": {"sql": f"select id from {SOURCE}.{TABLE} where id < {_ITEMS}"},
        "export": {"query": f"select * from {SOURCE}.{TABLE} where id = :id", "to": "out/{id}.csv"},
    }
    return _with_step(
        load,
        "for_each",
        options,
        lambda project: len([*project.glob("out/*")]),
        lambda plain: min(plain.amount, _ITEMS),
    )


def with_spark_sql(load: Job) -> Job:
    """Needs the extras `spark` and `hive`, and Java."""

    def spark_sql(bench: Bench, folder: Path) -> Load:
        plain, out = load(bench, folder), folder / "cities"
        statement = (
            f"insert overwrite directory '{out}' using parquet "
            f"select city, count(*) as sales from clean_{SOURCE}.{TABLE} where _ds = :ds group by city"
        )
        total = f"select sum(sales) from '{out}/*.parquet'"
        return replace(
            plain,
            files={"steps/after.sql": statement, **_step(sql="steps/after.sql", spark={"conf": SMALL_SPARK})},
            settings={"catalog": {"type": "hive", "url": bench.keep_open(hive_metastore())}},
            confirm=lambda _: duckdb.sql(total).fetchall() == [(plain.amount,)],
        )

    return spark_sql


def with_dbt(load: Job, *, by_hand: bool) -> Job:
    """One model of a project in a folder of its own, built by `run --models` or by `lakehouse dbt`."""

    def job(bench: Bench, folder: Path) -> Load:
        plain = load(bench, folder)
        [run] = plain.commands
        model = (
            "{{ config(materialized='table') }} "
            f"select city, count(*) as sales from {{{{ source('{SOURCE}', '{TABLE}') }}}} group by city"
        )

        def is_built(project: Path) -> bool:
            with duckdb.connect(project / "warehouse.duckdb", read_only=True) as warehouse:
                return warehouse.sql("select sum(sales) from marts.cities").fetchall() == [(plain.amount,)]

        return replace(
            plain,
            commands=[f"{run} --no-dbt", "dbt build --select cities"]
            if by_hand
            else [f"{run} --models cities"],
            files={"analytics/dbt_project.yml": "name: analytics", "analytics/models/cities.sql": model},
            settings={"dbt_project": "analytics"},
            confirm=is_built,
        )

    job.__name__ = "dbt_by_hand" if by_hand else "dbt_models"
    return job


def audited(load: Job) -> Job:
    """One more read by `sql`, and the listing of a trail that has many."""

    def audit(bench: Bench, folder: Path) -> Load:
        plain, reads = load(bench, folder), bench.scaled(_READS)
        entry = {"at": "2026-03-02T00:00Z", "who": "a@b", "action": "read", "table": TABLE, "detail": "sql"}
        return replace(
            plain,
            commands=[*plain.commands, f"sql 'select count(*) from {SOURCE}.{TABLE}'", "audit --format csv"],
            files={f"lake/audit/reads/{number}.json": json.dumps(entry) for number in range(reads)},
            settings={"lake": {}},
            confirm=lambda project: (project / "output.log").read_text().count(TABLE) == reads + 1,
        )

    return audit
