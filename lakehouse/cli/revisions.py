"""`lakehouse rebuild` and `lakehouse restore`"""

import sys
from datetime import date
from typing import TYPE_CHECKING

import click

from lakehouse.cli.forget import print_out_of_reach
from lakehouse.cli.options import day_option, format_option, one_table, project_options, selectors_argument
from lakehouse.cli.output import print_rows

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command()
@selectors_argument
@project_options
@click.option(
    "--remask", is_flag=True, help="First apply `mask:` to the stored raw rows. There is no way back."
)
@click.option(
    "--retype", is_flag=True, help="First infer the columns and their types from all days together."
)
@click.option("--recover", is_flag=True, help="First make what the lake has lost again, from what is left.")
@click.option("--accept-loss", is_flag=True, help="As --recover, and drop the rows that cannot be recovered.")
@click.option("--trust-clock", is_flag=True, help="First repair what a run wrote while its clock was ahead.")
@format_option
def rebuild(
    project: "Project", selectors: tuple[str, ...], remask: bool, output_format: str, **repairs: bool
) -> None:
    """Rebuild the clean layer and the warehouse tables from raw, without asking the sources."""
    from lakehouse.api.erasure import erasing
    from lakehouse.cli.progress import new_report
    from lakehouse.destinations.sql.warehouse import open_warehouse
    from lakehouse.lake.lake import open_lake
    from lakehouse.pipeline.outcomes import Layer
    from lakehouse.pipeline.recording import Recorder
    from lakehouse.pipeline.repair import rebuild as rebuilding

    report, lake = new_report(), open_lake(project)
    warehouse = open_warehouse(project, lake)
    try:
        for name, tables in project.select(selectors).items():
            recording = (
                erasing("remask", tables, lake, report)
                if remask
                else Recorder(f"rebuild_{name}", tables, "command", first_layer=Layer.CLEAN).recording()
            )
            with recording as run, report.stage(f"{name}: rebuilding"):
                for outcome in run.noting(
                    rebuilding.rebuild(tables, lake, warehouse, f"rebuild-{run.id}", remask=remask, **repairs)
                ):
                    report.on_outcome(outcome)
    finally:
        report.print_summary(output_format)
    if remask:
        print_out_of_reach(project, lake, warehouse)
    sys.exit(1 if report.failures else 0)


@click.command()
@click.argument("selector", metavar="SOURCE.TABLE")
@project_options
@day_option("--date", "day", required=True)
@click.option("--revision", type=int, help="Without it, the kept revisions are listed.")
@format_option
def restore(project: "Project", selector: str, day: date, revision: int | None, output_format: str) -> None:
    """Bring back a raw day as it was before a refresh."""
    from lakehouse.lake.lake import open_lake
    from lakehouse.pipeline.recording import Recorder
    from lakehouse.pipeline.repair import restore as restoring

    table, lake = one_table(project, selector), open_lake(project)
    if revision is None:
        kept = lake.raw(table, day).kept_revisions().values()
        rows = [(each.revision, each.committed_at, each.state, each.rows) for each in kept]
        print_rows(("revision", "extracted_at", "state", "rows"), rows, output_format)
        return
    with Recorder(f"restore_{table}", [table], "command", days={day}).recording():
        restored = restoring.restore(table, day, revision, lake)
    click.echo(f"Restored as revision {restored.revision}. `lakehouse run {table}` loads it.")
