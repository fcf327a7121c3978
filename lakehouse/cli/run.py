"""`lakehouse run`"""

import signal
import sys
from datetime import date, datetime
from threading import Event, Lock
from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import day_option, day_range, format_option, project_options, selectors_argument
from lakehouse.core.interpreter import keeping_imports
from lakehouse.pipeline.imports import spare_imports

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command()
@selectors_argument
@project_options
@day_option("--date", "day", help="This day only.")
@day_option("--from", "first", help="The first day of a range.")
@day_option("--to", "last", help="Its last day; by default today.")
@click.option("--refresh", is_flag=True, help="Extract the days again even if they are sealed.")
@click.option(
    "--replace", is_flag=True, help="With --refresh: drop row versions that the source no longer has."
)
@click.option("--no-dbt", is_flag=True, help="Stop at the warehouse: no dbt models and no steps.")
@click.option(
    "--models", "--select", metavar="SELECTION", help="Build only these dbt models, as dbt selects them."
)
@click.option("--full-refresh", is_flag=True, help="Have dbt build its incremental models anew.")
@click.option(
    "--follow", is_flag=True, help="Go on loading changes as they come, until stopped. Runs no dbt."
)
@format_option
def run(
    project: "Project",
    selectors: tuple[str, ...],
    day: date | None,
    first: date | None,
    last: date | None,
    refresh: bool,
    replace: bool,
    no_dbt: bool,
    models: str | None,
    full_refresh: bool,
    follow: bool,
    output_format: str,
) -> None:
    """Load every day that is missing, open, out of date or has new files, then run dbt."""
    tables = [table for tables in project.select(selectors).values() for table in tables]
    spare_imports(project, tables)
    from lakehouse.api.run import RunRequest
    from lakehouse.cli.progress import run_and_report
    from lakehouse.pipeline.extract.extractor import ExtractOptions

    click.get_current_context().with_resource(keeping_imports())
    days = day_range(project, tables, day, first, last)
    request = RunRequest(
        project, selectors, days, ExtractOptions(refresh, replace), not no_dbt, full_refresh, models
    )
    if follow:
        if days or full_refresh:
            raise click.UsageError(
                "--follow loads whatever is due, so it takes no dates and no --full-refresh."
            )
        sys.exit(0 if _follow(project, selectors) else 1)
    run_and_report(request, output_format)


def _follow(project: "Project", selectors: tuple[str, ...]) -> bool:
    from lakehouse.api.run import alert_after_run
    from lakehouse.cli.output import printable
    from lakehouse.config.project_secrets import remember_secrets
    from lakehouse.core.redaction import explain, redacted_output
    from lakehouse.pipeline.following import follow
    from lakehouse.pipeline.journal import Journal

    def ask_to_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal ends it at once.
        stop.set()

    def write(line: str) -> None:
        click.echo(f"{datetime.now(project.zone):%F %T} {printable(line)}", stderr)

    def alert() -> None:
        with alerting:
            try:
                problems = alert_after_run(project)
            except Exception as error:  # The lake or the warehouse may be what is down.
                problems = [explain(error)]
        for problem in problems:
            journal.say(f"warning: {problem}")

    stop, alerting, stderr, journal = Event(), Lock(), sys.stderr, Journal(write)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, ask_to_stop)
    sources = project.select(selectors)
    write(f"Following {', '.join(sources)}. Ctrl-C stops it.")
    remember_secrets(project)
    with redacted_output():
        is_well = follow(list(sources.values()), "command", journal, stop, alert)
    journal.flush()
    return is_well
