"""`lakehouse catalog`"""

import uuid
from typing import TYPE_CHECKING, Any

import click

from lakehouse.cli.options import format_option, project_options, selectors_argument
from lakehouse.cli.output import print_rows, printable
from lakehouse.errors import UsageError

if TYPE_CHECKING:
    from lakehouse.config.project import Project, Step, Table


@click.command()
@selectors_argument
@project_options
@format_option
def catalog(project: "Project", selectors: tuple[str, ...], output_format: str) -> None:
    """Register the lake's tables and days in the Hive metastore or Glue."""
    if not project.settings.catalog:
        raise UsageError("lakehouse.yaml has no `catalog:`. Add one, with `type: hive` or `type: glue`.")

    from lakehouse.pipeline.cataloguing import update_catalog
    from lakehouse.pipeline.outcomes import Warned

    subjects: list[Table[Any] | Step] = [
        table for tables in project.select(selectors).values() for table in tables
    ]
    subjects += [] if selectors else [step for step in project.steps.values() if step.config.publishes]
    rows, warnings = [], []
    for outcome in update_catalog(project, subjects, f"catalog-{uuid.uuid4()}"):
        if isinstance(outcome, Warned):
            warnings.append(f"{outcome.subject}: {outcome.message}")
        else:
            warnings += [f"{outcome.table}: {note}" for note in outcome.notes]
            rows.append((outcome.table, outcome.days, outcome.days_added, outcome.has_new_columns))
    print_rows(("table", "days", "days_added", "columns_changed"), rows, output_format)
    for warning in warnings:
        click.echo(printable(f"warning: {warning}"), err=True)
