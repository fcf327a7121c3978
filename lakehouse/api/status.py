"""The rows of `lakehouse status`."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Project
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.lake.lake import open_lake
from lakehouse.pipeline.state import DayState, day_states

_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("source", "table")),
        ("ds", pa.date32()),
        *((name, pa.string()) for name in ("state", "status")),
        *((name, pa.int64()) for name in ("read", "published", "rejected", "revision")),
        ("error", pa.string()),
    ]
)
STATUS_COLUMNS = tuple(_SCHEMA.names)


def status_rows(project: Project, selectors: Sequence[str]) -> list[tuple[Any, ...]]:
    lake = open_lake(project)
    with open_warehouse(project, lake) as warehouse:
        return [
            (table.source.name, table.name, *_describe(state))
            for tables in project.select(selectors).values()
            for table in tables
            for state in day_states(table, lake, warehouse, with_values=False)
        ]


def status_table(project: Project, selectors: Sequence[str]) -> pa.Table:
    rows = [dict(zip(STATUS_COLUMNS, row, strict=True)) for row in status_rows(project, selectors)]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _describe(state: DayState) -> tuple[Any, ...]:
    raw, clean = state.raw, state.clean
    counts = (clean.read, clean.rows, clean.rejected) if clean else (raw and raw.rows, None, None)
    return (state.day, raw and raw.state, state.status, *counts, raw and raw.revision, state.error)
