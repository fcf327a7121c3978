"""`lakehouse audit`"""

from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import format_option, project_options, selectors_argument
from lakehouse.cli.output import print_rows

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command()
@selectors_argument
@project_options
@format_option
def audit(project: "Project", selectors: tuple[str, ...], output_format: str) -> None:
    """Show who read, refreshed, restored, rebuilt, remasked or erased what."""
    from lakehouse.lake.lake import open_lake
    from lakehouse.privacy.audit import entries

    chosen = {str(table) for tables in project.select(selectors).values() for table in tables}
    children = tuple(f"{name}__" for name in chosen)
    rows = [
        (each.at.replace(microsecond=0), each.who, each.action, each.table, each.detail)
        for each in entries(open_lake(project).store)
        # Tables that the project no longer has are shown too, and child tables with their parents.
        if not selectors or each.table in chosen or each.table.startswith(children)
    ]
    print_rows(("at", "who", "action", "table", "detail"), rows, output_format)
