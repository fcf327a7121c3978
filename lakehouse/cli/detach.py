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
    removed = attachment.detach(tables[0].source)
    click.echo(
        f"Removed {' and '.join(removed)}." if removed else "There was nothing on the server to remove."
    )
    if tables[0].config.is_captured:
        click.echo("While the source has `capture: log`, its next run attaches again, with a new snapshot.")
