"""`lakehouse sql`, `status` and `rejected`"""

from collections.abc import Iterable, Iterator
from datetime import date
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from lakehouse.cli.options import day_option, format_option, one_table, project_options, selectors_argument
from lakehouse.cli.output import Row, print_batches, print_rows

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command()
@click.argument("query")
@project_options
@format_option
@click.option(
    "--lake", "in_lake", is_flag=True, help="Query the Parquet: SOURCE.TABLE is clean, raw.SOURCE.TABLE raw."
)
def sql(project: "Project", query: str, output_format: str, in_lake: bool) -> None:
    """Query the warehouse, or the lake."""
    from lakehouse.lake.lake import open_lake
    from lakehouse.privacy.reads import recorded_query

    lake = open_lake(project)
    if in_lake:
        from lakehouse.lake.query import query_lake

        print_batches(
            recorded_query(lake, query, query_lake(project, lake, query), "sql --lake"), output_format
        )
    else:
        from lakehouse.destinations.sql.warehouse import open_warehouse

        with open_warehouse(project, lake) as warehouse:
            print_batches(recorded_query(lake, query, warehouse.query(query), "sql"), output_format)


@click.command()
@selectors_argument
@project_options
@format_option
def status(project: "Project", selectors: tuple[str, ...], output_format: str) -> None:
    """Show each table's days, with their states and counts."""
    from lakehouse.api.status import STATUS_COLUMNS, status_rows

    rows = status_rows(project, selectors)
    if output_format == "table":
        print_rows(("table", "days", *STATUS_COLUMNS[3:8], "error"), _as_ranges(rows), output_format)
    else:
        print_rows(STATUS_COLUMNS, rows, output_format)


def _as_ranges(rows: Iterable[Row]) -> Iterator[Row]:
    """Runs of days in the same state become one line."""
    for (source, table, state, progress, error), alike in groupby(
        rows, lambda row: (*row[:2], *row[3:5], row[9])
    ):
        days = list(alike)
        first, last = days[0][2], days[-1][2]
        counts = [[row[index] for row in days if row[index] is not None] for index in (5, 6, 7)]
        sums = [sum(each) if each else None for each in counts]
        yield (
            f"{source}.{table}",
            first if first == last else f"{first} to {last}",
            state,
            progress,
            *sums,
            error,
        )


@click.command()
@click.argument("selector", metavar="SOURCE.TABLE")
@project_options
@format_option
@day_option("--date", "day", help="Only this day.")
def rejected(project: "Project", selector: str, day: date | None, output_format: str) -> None:
    """Show a table's rejected rows, each with its reason."""
    from lakehouse.lake.lake import open_lake
    from lakehouse.privacy.reads import record_read
    from lakehouse.transform.quality.rejected import SHOWN_COLUMNS

    table, lake = one_table(project, selector), open_lake(project)
    files = {ds: manifest.rejected_files for ds, manifest in lake.clean_summaries(table).items()}
    files |= {ds: failure.files for ds, failure in lake.failed_days(table).items() if failure.files}
    chosen = [file for ds in sorted(files) if day in (None, ds) for file in files[ds]]
    record_read(lake, [table], "rejected")
    rows: Iterator[dict[str, Any]] = (
        row for batch in lake.read(chosen, SHOWN_COLUMNS) for row in batch.to_pylist()
    )
    print_rows(SHOWN_COLUMNS, ([row[name] for name in SHOWN_COLUMNS] for row in rows), output_format)
