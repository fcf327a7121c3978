"""`lakehouse detach`"""

from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import project_options
from lakehouse.errors import UsageError

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command()
@click.argument("name", metavar="SOURCE")
@project_options
def detach(project: "Project", name: str) -> None:
    """Remove from a database whatever `capture: log` has created on it."""
    from lakehouse.pipeline.capture import attachment

    if "." in name:
        raise UsageError("A source's tables share their log. Name the source alone.")
    (tables,) = project.select([name]).values()
    source = tables[0].source
    removed = attachment.detach(source) if source.config.has_change_log else []
    click.echo(
        f"Removed {' and '.join(removed)}." if removed else "There was nothing on the server to remove."
    )
    if any(table.config.is_captured for table in tables):
        click.echo("While the source has `capture: log`, its next run attaches again, with a new snapshot.")
