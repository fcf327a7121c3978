"""`lakehouse sweep`"""

import sys
from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import format_option, project_options, selectors_argument
from lakehouse.cli.output import print_rows, printable
from lakehouse.core.redaction import redact
from lakehouse.errors import LakehouseError, UsageError
from lakehouse.pipeline.imports import spare_imports

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command()
@selectors_argument
@project_options
@click.option("--force", is_flag=True, help="Delete the missing rows even if they are most of the table.")
@format_option
def sweep(project: "Project", selectors: tuple[str, ...], force: bool, output_format: str) -> None:
    """Compare tables with their source now, and repair what their cursor has missed."""
    tables = [
        table for tables in project.select(selectors).values() for table in tables if table.config.is_swept
    ]
    if not tables:
        raise UsageError(
            "None of these tables is swept. Give one with a cursor `sweep: true`, or use `lakehouse resync`."
        )
    spare_imports(project, tables)
    from lakehouse.pipeline.outcomes import Failed, Swept
    from lakehouse.pipeline.recording import Recorder
    from lakehouse.pipeline.sweep import sweep as sweeping

    rows, failures = [], []
    for table in tables:
        try:
            with Recorder(f"sweep_{table}", [table], "command").recording() as run:
                for outcome in run.noting(sweeping.sweep(table, f"sweep-{run.id}", force=force)):
                    if isinstance(outcome, Swept):
                        rows.append((str(table), *outcome.counts.values()))
                    elif isinstance(outcome, Failed):
                        failures.append(str(outcome))
        except LakehouseError as error:
            failures.append(str(error))
    if rows or output_format != "table":
        print_rows(("table", *Swept(tables[0]).counts), rows, output_format)
    for failure in failures:
        click.echo(printable(redact(f"failed: {failure}")), err=True)
    sys.exit(1 if failures else 0)
