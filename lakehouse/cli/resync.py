"""`lakehouse resync`"""

from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import format_option, project_options
from lakehouse.errors import UsageError

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command()
@click.argument("selectors", nargs=-1, required=True, metavar="SOURCE[.TABLE]...")
@project_options
@click.option("--force", is_flag=True, help="Delete the missing rows even if they are most of the table.")
@click.option("--no-dbt", is_flag=True, help="Stop at the warehouse: no dbt models and no steps.")
@format_option
def resync(
    project: "Project", selectors: tuple[str, ...], force: bool, no_dbt: bool, output_format: str
) -> None:
    """Read tables whole, and make the warehouse equal to them. Raw and history are kept."""
    from lakehouse.api.run import RunRequest
    from lakehouse.cli.progress import run_and_report
    from lakehouse.pipeline.extract.extractor import ExtractOptions
    from lakehouse.pipeline.sweep.resync import Resync, can_resync

    for table in (each for tables in project.select(selectors).values() for each in tables):
        if not can_resync(table):
            raise UsageError(
                f"{table} cannot be read whole, as a database's table can. `lakehouse run {table} --refresh` "
                "with dates reads days of files again, and `lakehouse rebuild` loads raw again."
            )
    run_and_report(
        RunRequest(project, selectors, None, ExtractOptions(), not no_dbt, resync=Resync(force)),
        output_format,
    )
