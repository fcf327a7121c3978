"""`lakehouse forget`"""

from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import format_option, one_table, project_options
from lakehouse.cli.output import print_rows, printable
from lakehouse.errors import UsageError

if TYPE_CHECKING:
    from lakehouse.config.project import Project
    from lakehouse.destinations.sql.warehouse import Warehouse
    from lakehouse.lake.lake import Lake
    from lakehouse.privacy.erasing import Erasure


@click.command()
@click.argument("selector", metavar="SOURCE.TABLE")
@project_options
@click.option(
    "--where",
    "conditions",
    multiple=True,
    required=True,
    metavar="COLUMN=VALUE",
    help="Several must all hold.",
)
@click.option("--yes", is_flag=True, help="Erase. Without it, only shows what would go.")
@format_option
def forget(
    project: "Project", selector: str, conditions: tuple[str, ...], yes: bool, output_format: str
) -> None:
    """Erase the matching rows, and every version of their keys, from the lake and the warehouse."""
    table, where = one_table(project, selector), _parse(conditions)

    from lakehouse.api.erasure import erasing
    from lakehouse.cli.progress import new_report
    from lakehouse.destinations.sql.warehouse import open_warehouse
    from lakehouse.lake.lake import open_lake
    from lakehouse.lake.races import despite_races
    from lakehouse.orchestration.dbt.erasure import rebuild_marked
    from lakehouse.orchestration.dbt.project import find_dbt_project
    from lakehouse.pipeline.outcomes import Failed
    from lakehouse.pipeline.repair.forgetting import Forgetting

    lake = open_lake(project)
    warehouse = open_warehouse(project, lake)
    forgetting = despite_races(lambda: Forgetting(table, where, lake, is_trial=not yes))
    if forgetting.erasure.findings or output_format != "table":
        _show(forgetting.erasure, output_format)
    if not forgetting.has_work:
        _say(f"No row of {table} matches, so nothing is erased.")
        if yes and (dbt := find_dbt_project(project)):  # An earlier erasure may have stopped short of this.
            rebuild_marked(dbt, new_report())
        return
    what = (
        f"{forgetting.erasure.rows:,} raw rows, with all that clean, rejected and the warehouse have of them"
    )
    if originals := forgetting.erasure.originals:
        what += f", and {len(originals):,} files under originals/, whole"
    if yes:
        with erasing("forget", [table], lake, new_report()) as run:
            for outcome in forgetting.carry_out(warehouse, f"forget-{run.id}"):
                if isinstance(outcome, Failed):
                    _say(f"warning: {outcome}")
    _say(f"Erased {what}." if yes else f"Nothing has changed. --yes erases {what}.")
    print_out_of_reach(project, lake, warehouse)


def print_out_of_reach(project: "Project", lake: "Lake", warehouse: "Warehouse") -> None:
    """Lists the places that may still hold the values after an erasure."""
    places = [
        "the source itself, other tables that hold the same values, and your backups",
        "what your own steps and assets have written, or told Dagster in runs that succeeded",
        "reports, alerts and terminal output from earlier",
        *(["what Spark steps published, until they run again"] if lake.store.sizes("derived") else []),
        *(["older versions of objects, if the bucket is versioned"] if "://" in lake.store.url() else []),
        warehouse.what_wiping_leaves,
    ]
    _say("\n  - ".join(["Out of reach:", *places]))


def _parse(conditions: tuple[str, ...]) -> dict[str, str]:
    where = {column.strip(): value for column, _, value in (each.partition("=") for each in conditions)}
    if not all(column and value for column, value in where.items()):
        raise UsageError("Write --where COLUMN=VALUE, with neither of them empty.")
    if len(where) < len(conditions):
        raise UsageError("--where names a column twice, and a row has only one value. Erase one at a time.")
    return where


def _show(erasure: "Erasure", output_format: str) -> None:
    rows = [
        (
            each.revision.manifest.ds,
            each.revision.manifest.revision,
            each.revision.is_current,
            len(each.rows.erased),
            len(each.rows.mentions),
        )
        for each in erasure.findings
    ]
    print_rows(("ds", "revision", "is_current", "rows", "unparsable_rows"), rows, output_format)


def _say(line: str) -> None:
    click.echo(printable(line), err=True)
