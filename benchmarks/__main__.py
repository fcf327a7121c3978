"""Runs the chosen sections, and prints each figure beside its target."""

import os
import platform
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks import peers
from benchmarks.contest import TOOLS, Contest
from benchmarks.scoreboard import Scoreboard
from benchmarks.sections import Sections
from benchmarks.workloads import CHANGES, WORKLOADS, Testbed
from lakehouse_tests.servers.offline import isolate_environment

EACH_SOURCE_ONCE = [
    "mongodb-to-postgres",
    "jsonl-to-duckdb",
    "api-to-duckdb",
    "postgres-to-duckdb",
    "csv-to-postgres",
]
USUAL_WORKLOADS = {
    "loads": list(WORKLOADS),
    "dagster": list(WORKLOADS),
    "changes": list(CHANGES),
    "small": ["postgres-to-postgres", "csv-to-duckdb"],
    "again": EACH_SOURCE_ONCE,
    "checks": list(WORKLOADS),
    "tenfold": EACH_SOURCE_ONCE,
}
SECTIONS = ["commands", *USUAL_WORKLOADS, "backfill"]


@click.command(context_settings={"show_default": True})
@click.option("--section", "sections", multiple=True, type=click.Choice(SECTIONS), help="Only these.")
@click.option(
    "--workload",
    "names",
    multiple=True,
    type=click.Choice([*WORKLOADS, *CHANGES, "all"]),
    help="These, in place of each section's usual ones.",
)
@click.option("--tool", "tools", multiple=True, type=click.Choice(list(TOOLS)), help="Compare only these.")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="1 is 300,000 orders and 2,000,000 melts, for which the targets are set.",
)
@click.option("--repeats", type=click.IntRange(1), default=3, help="Runs of each tool, for the median.")
@click.option(
    "--inputs",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="A folder that keeps the generated files for the next time.",
)
@click.option("--prepare", is_flag=True, help="Only install the peers and generate the files of --inputs.")
def main(
    sections: tuple[str, ...],
    names: tuple[str, ...],
    tools: tuple[str, ...],
    scale: float,
    repeats: int,
    inputs: Path | None,
    prepare: bool,
) -> None:
    """Time whole processes of lakehouse and its peers on the same inputs. Choices may be repeated."""
    if prepare and not inputs:
        raise click.UsageError("--prepare needs --inputs.")
    isolate_environment()
    board = Scoreboard()
    with ExitStack() as resources:
        folder = inputs or Path(
            resources.enter_context(tempfile.TemporaryDirectory(prefix="lakehouse-bench-"))
        )
        testbed = Testbed(resources, folder, scale)
        if prepare:
            peers.installed()
            testbed.write_files(with_changes=True)
            testbed.resized(resources, scale * 10).write_files(with_changes=False)
            return
        resources.callback(board.show)  # An interrupted run keeps what it has.
        contest = Contest(testbed.servers, board, [TOOLS[name] for name in tools or TOOLS], repeats)
        runner = Sections(resources, testbed, contest)
        for section in SECTIONS:
            if sections and section not in sections:
                board.omit(f"the section {section}", "it was not chosen")
                continue
            started = time.monotonic()
            _run_section(runner, board, section, names)
            click.echo(f"The section {section} took {time.monotonic() - started:.0f} s.")

    click.echo(f"Scale {scale:g}; {os.cpu_count()} cores; Python {platform.python_version()}.")
    if board.failures:
        raise click.ClickException("\n".join(board.failures))
    click.echo("Each tool's first run left the expected number of rows, and the tools' checksums agreed.")


def _run_section(runner: Sections, board: Scoreboard, section: str, names: tuple[str, ...]) -> None:
    if section not in USUAL_WORKLOADS:
        with board.attempt(section):
            getattr(runner, section)()
        return
    workloads = CHANGES if section == "changes" else WORKLOADS
    chosen = workloads if "all" in names else names or USUAL_WORKLOADS[section]
    if others := [name for name in workloads if name not in chosen]:
        board.omit(f"{section} of {', '.join(others)}", "--workload did not ask for it")
    for name in (name for name in workloads if name in chosen):
        with board.attempt(f"{section} of {name}"):
            getattr(runner, section)(name, workloads[name])


if __name__ == "__main__":
    main()
