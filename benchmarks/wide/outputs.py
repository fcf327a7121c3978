"""Loads that are followed by a step: an export in each format, or many items."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
from python_calamine import CalamineWorkbook

from benchmarks.wide.bench import SOURCE, Bench, Job, Load
from benchmarks.wide.tables import TABLE

_ITEMS = 200


def _with_step(load: Job, name: str, options: Mapping[str, Any], count_written: Any, wanted: Any) -> Job:
    def job(bench: Bench, folder: Path) -> Load:
        plain = load(bench, folder)
        step = {"depends_on": f"{SOURCE}.{TABLE}", **options}
        return replace(plain, step=step, confirm=lambda project: count_written(project) == wanted(plain))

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
