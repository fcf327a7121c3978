"""`lakehouse dbt`"""

import sys
from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import project_options

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, required=True, metavar="ARGS...")
@project_options
def dbt(project: "Project", arguments: tuple[str, ...]) -> None:
    """Run dbt with this project's profile and sources, as in `lakehouse dbt build --select orders+`."""
    from lakehouse.orchestration.dbt.by_hand import run_dbt

    sys.exit(run_dbt(project, list(arguments)))
