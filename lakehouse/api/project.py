"""The Python API: the object that `lakehouse.open` returns."""

import dataclasses
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, get_args

import pyarrow as pa

from lakehouse.config.project import Project
from lakehouse.core.interpreter import tuned_for_bulk_work
from lakehouse.core.redaction import redact
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import LakehouseError, RunError, UsageError
from lakehouse.insight.reading.from_lake import read_lake
from lakehouse.insight.reading.from_warehouse import read_warehouse
from lakehouse.insight.reading.request import Filter, Request
from lakehouse.lake.day_range import DayRange, DaysWanted
from lakehouse.lake.lake import open_lake
from lakehouse.lake.query import query_lake
from lakehouse.privacy.reads import record_read, recorded_query

if TYPE_CHECKING:
    import dagster
    import pandas as pd

Layer = Literal["raw", "clean", "rejected", "derived", "warehouse"]

_FAILURES_NAMED = 10
# Left to itself, pandas makes floats of integers that have a null among them, which rounds large ones.
_NULLABLE = {
    **{pa.type_for_alias(f"int{bits}"): f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{pa.type_for_alias(f"uint{bits}"): f"UInt{bits}" for bits in (8, 16, 32, 64)},
    pa.bool_(): "boolean",
}


class Selection(TypedDict, total=False):
    """The keyword arguments of `Lakehouse.batches`, which `read` and `read_pandas` take too."""

    layer: Layer
    days: DaysWanted
    columns: Iterable[str] | None
    filter: Filter


@dataclass(frozen=True)
class RunResult:
    """What `Lakehouse.run` returns."""

    summary: pa.Table
    """A row for each table, as `lakehouse run` prints it."""
    warnings: list[str]
    failures: list[str]
    models: list[str]
    """The dbt models that were built."""


class Lakehouse:
    """A project. It holds no connection between calls, so an idle notebook never keeps a load waiting."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def __repr__(self) -> str:
        return f"lakehouse.open({str(self._project.folder)!r}, {self._project.environment!r})"

    def run(
        self,
        *selectors: str,
        days: DaysWanted = None,
        refresh: bool = False,
        replace: bool = False,
        dbt: bool = True,
        full_refresh: bool = False,
        models: str | None = None,
    ) -> RunResult:
        """Loads, as `lakehouse run` does.

        Args:
            selectors: Each is `SOURCE` or `SOURCE.TABLE`. By default, all.
            days: One day, or the first and the last. By default, every day that is due.
            refresh: Extracts the `days` again even if they are sealed.
            replace: With `refresh`, drops the row versions that the source no longer has.
            dbt: False stops at the warehouse, before dbt models and steps.
            full_refresh: Has dbt build its incremental models anew.
            models: Builds only these dbt models, in dbt's syntax: `orders+ tag:daily`.

        Raises:
            lakehouse.errors.RunError: If anything failed. The rest has loaded, and `error.result` tells.

        Example:
            project.run("shop.orders", days=("2024-01-01", "2024-01-31")).summary
        """
        from lakehouse.api.run import RunRequest, alert_after_run, run_project
        from lakehouse.api.summary import SUMMARY_COLUMNS, Summary
        from lakehouse.pipeline.extract.extractor import ExtractOptions

        project, wanted, summary = self._project, DayRange.of(days), Summary()
        tables = [table for tables in project.select(selectors).values() for table in tables]
        ends = [None if end in (date.min, date.max) else end for end in (wanted.first, wanted.last)]
        span = None if days is None else project.day_range(tables, *ends)
        request = RunRequest(
            project, selectors, span, ExtractOptions(refresh, replace), dbt, full_refresh, models
        )
        with self._working(), tuned_for_bulk_work():
            try:
                succeeded = run_project(request, "python", summary)
            finally:
                problems = alert_after_run(project)
        types = pa.schema((name, pa.string() if name == "table" else pa.int64()) for name in SUMMARY_COLUMNS)
        result = RunResult(
            pa.Table.from_pylist(
                [dict(zip(SUMMARY_COLUMNS, row, strict=True)) for row in summary.rows], types
            ),
            [*chain(*summary.warnings), *problems],
            [*chain(*summary.failures)],
            summary.models,
        )
        if not succeeded:
            raise RunError("\n".join(result.failures[:_FAILURES_NAMED]) or "The run failed.", result)
        return result

    def status(self, *selectors: str) -> pa.Table:
        """A row for each table and day, as `lakehouse status --format csv` prints them.

        Args:
            selectors: Each is `SOURCE` or `SOURCE.TABLE`. By default, all.

        Example:
            [row for row in project.status("shop").to_pylist() if row["status"] == "failed"]
        """
        from lakehouse.api.status import status_table

        with self._working():
            return status_table(self._project, selectors)

    def definitions(self, prefix: str | None = None) -> "dagster.Definitions":
        """The project's assets, checks, jobs, schedules and sensors, to merge with your own.

        Args:
            prefix: Goes before every asset key and name, so that several projects fit in one code location.

        Example:
            defs = dagster.Definitions.merge(my_defs, project.definitions(prefix="erp"))
        """
        from lakehouse.orchestration.build import build_definitions

        if prefix is not None and not re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII):
            raise UsageError(f"The prefix '{prefix}' is not a name of letters, digits and underscores.")
        with self._working():
            return build_definitions(dataclasses.replace(self._project, prefix=prefix), is_embedded=True)

    def tables(self) -> list[str]:
        """The names of the sources' tables, then of the child tables that the lake has seen.

        Example:
            project.tables()  # ["shop.orders", "shop.orders__items"]
        """
        tables = self._project.tables
        with self._working():
            lake = open_lake(self._project)
            flat = [
                f"{table.source.name}.{each.name}" for table in tables for each in lake.record(table).tables
            ]
        return list(dict.fromkeys([*map(str, tables), *flat]))

    def read(self, table: str, **selection: Unpack[Selection]) -> pa.Table:
        """Reads a table into memory, as Arrow. The arguments are those of `batches`.

        Example:
            project.read("shop.orders", days="2024-01-31", filter=[("total", ">", 100)])
        """
        return pa.Table.from_batches(self.batches(table, **selection))

    def read_pandas(self, table: str, **selection: Unpack[Selection]) -> "pd.DataFrame":
        """As `read`, into a DataFrame. No value is rounded: decimals stay `Decimal`, and integers integers.

        Example:
            project.read_pandas("marts.sales", layer="warehouse")
        """
        from pandas.api.types import pandas_dtype

        types = {kind: pandas_dtype(name) for kind, name in _NULLABLE.items()}
        return self.read(table, **selection).to_pandas(types_mapper=types.get)

    def batches(
        self,
        table: str,
        *,
        layer: Layer = "clean",
        days: DaysWanted = None,
        columns: Iterable[str] | None = None,
        filter: Filter = (),
    ) -> Iterator[pa.RecordBatch]:
        """Streams a table of any size. There is always a batch, though it may be empty.

        Args:
            table: `SOURCE.TABLE`, or a child table. In the warehouse, any `SCHEMA.TABLE`.
            layer: Where to read it.
            days: One day, or the first and the last, with None for an open end. By default, all.
            columns: By default, all.
            filter: A list of `(column, operator, value)` that must all hold.

        Example:
            sum(len(batch) for batch in project.batches("shop.orders", columns=["order_id"]))
        """
        if layer not in get_args(Layer):
            raise UsageError(f"There is no layer '{layer}'. There are: {', '.join(get_args(Layer))}.")
        return self._stream(self._read(layer, Request.of(table, days, columns, filter)))

    def sql(self, query: str, *, lake: bool = False) -> pa.Table:
        """Runs a query, as `lakehouse sql` does.

        Args:
            query: SQL in the warehouse's dialect, or in DuckDB's for the lake.
            lake: Queries the lake's Parquet instead of the warehouse.

        Example:
            project.sql("select count(*) from shop.orders")
        """
        return pa.Table.from_batches(self._stream(self._query(query, lake)))

    def _read(self, layer: Layer, request: Request) -> Generator[pa.RecordBatch, None, None]:
        lake = open_lake(self._project)
        with ExitStack() as opened:
            if layer == "warehouse":
                batches = read_warehouse(opened.enter_context(open_warehouse(self._project, lake)), request)
            else:
                batches = read_lake(self._project, lake, layer, request)
            first = next(batches)
            record_read(lake, [request.table], f"Python, {layer}")
            yield from chain([first], batches)

    def _query(self, query: str, in_lake: bool) -> Generator[pa.RecordBatch, None, None]:
        lake = open_lake(self._project)
        if in_lake:
            yield from recorded_query(
                lake, query, query_lake(self._project, lake, query), "Python, sql of the lake"
            )
        else:
            with open_warehouse(self._project, lake) as warehouse:
                yield from recorded_query(lake, query, warehouse.query(query), "Python, sql")

    def _stream(self, batches: Generator[pa.RecordBatch, None, None]) -> Iterator[pa.RecordBatch]:
        with closing(batches):
            while True:
                with self._working():
                    batch = next(batches, None)
                if batch is None:
                    return
                yield batch

    @contextmanager
    def _working(self) -> Iterator[None]:
        """With the project's variables, and errors that hide them: a notebook saves its tracebacks."""
        try:
            with self._project.variables.exported():
                yield
        except LakehouseError as error:
            error.args = (redact(str(error)),)
            raise error from None
