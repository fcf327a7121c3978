"""`lakehouse verify`"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from datetime import date
from itertools import groupby
from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import day_option, day_range, format_option, project_options, selectors_argument
from lakehouse.cli.output import Row, print_rows

if TYPE_CHECKING:
    from lakehouse.config.project import Project
    from lakehouse.insight.verify.evidence import Difference

_COLUMNS = ("table", "ds", "layer", "difference", "remedy")


@click.command()
@selectors_argument
@project_options
@day_option("--date", "day", help="Verify only this day.")
@day_option("--from", "first", help="The first day to verify.")
@day_option("--to", "last", help="The last day to verify.")
@click.option(
    "--source", "with_source", is_flag=True, help="Also look in the sources for late and deleted rows."
)
@format_option
def verify(
    project: "Project",
    selectors: tuple[str, ...],
    day: date | None,
    first: date | None,
    last: date | None,
    with_source: bool,
    output_format: str,
) -> None:
    """Check the lake's files against their manifests, and the warehouse's rows against the lake."""
    from lakehouse.config.table import Capture
    from lakehouse.destinations.sql.warehouse import open_warehouse
    from lakehouse.insight.verify.evidence import counted
    from lakehouse.insight.verify.table import verify_table
    from lakehouse.lake.lake import open_lake

    tables = [table for tables in project.select(selectors).values() for table in tables]
    days = day_range(project, tables, day, first, last) if tables else None
    lake = open_lake(project)
    warehouse = open_warehouse(project, lake)
    verdicts = [verify_table(table, days, lake, warehouse, with_source=with_source) for table in tables]
    found = [
        each
        for verdict in verdicts
        for each in sorted(verdict.differences, key=lambda each: each.day or date.max)
    ]
    if output_format != "table":
        print_rows(_COLUMNS, map(astuple, found), output_format)
    elif found:
        print_rows(_COLUMNS, _as_ranges(found), output_format)
    outcome = counted(len(found), "difference") if found else "No differences"
    day_count = counted(sum(verdict.days for verdict in verdicts), "day")
    row_count = counted(sum(verdict.rows for verdict in verdicts), "row")
    click.echo(f"{outcome} in {counted(len(tables), 'table')}, {day_count} and {row_count}.", err=True)
    if not warehouse.speaks_sql:
        click.echo(
            "The warehouse's rows were not read, since that needs SQL. Its receipts were checked.", err=True
        )
    for table, verdict in zip(tables, verdicts, strict=True):
        if with_source and table.config.capture is Capture.LOG and not table.config.is_captured:
            click.echo(f"{table}: not compared with its source, since a log is read only once.", err=True)
        if verdict.unextracted_days:
            click.echo(
                f"{table}: {counted(verdict.unextracted_days, 'past day')} not extracted yet.", err=True
            )
    sys.exit(1 if found else 0)


def _as_ranges(differences: Iterable["Difference"]) -> Iterator[Row]:
    """The same difference on consecutive days becomes one line."""

    def likeness(numbered: tuple[int, "Difference"]) -> object:
        position, each = numbered
        return each.table, each.place, each.problem, each.day and each.day.toordinal() - position

    for _, alike in groupby(enumerate(differences), likeness):
        first, *others = [each for _, each in alike]
        if others:
            span = f"--from {first.day} --to {others[-1].day}"
            remedy = first.remedy.replace(f"--date {first.day}", span)
            yield first.table, f"{first.day} to {others[-1].day}", first.place, first.problem, remedy
        else:
            yield astuple(first)
