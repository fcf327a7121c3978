"""Runs each case once on a small and on a large input, beside its plain input, and prints their rates."""

import os
import platform
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.measure import BenchmarkError
from benchmarks.wide.bench import Bench
from benchmarks.wide.cases import CASES, Case
from lakehouse_tests.servers.offline import isolate_environment

_FIGURES = ("Seconds", "CPU s", "GB", "A second", "Plain input", "Its s", "Its CPU s", "A second", "Time")
_BESIDE_ANOTHER = ("Other version's s", "Its CPU s", "Speed-up", "In CPU")


@click.command(context_settings={"show_default": True})
@click.option(
    "--case", "names", multiple=True, type=click.Choice(list(CASES)), help="Only these; repeatable."
)
@click.option(
    "--scale",
    "scales",
    multiple=True,
    type=click.FloatRange(0, min_open=True),
    default=(0.005, 1),
    help="Of rows, files or days; repeatable.",
)
@click.option("--lake", type=click.Choice(["folder", "minio"]), default="folder")
@click.option(
    "--latency", type=click.FloatRange(0), default=0, help="Milliseconds added to each round trip to MinIO."
)
@click.option(
    "--keep",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    metavar="FOLDER",
    help="Leave each project in this new folder twice, as loaded and as NAME.empty, with its commands.txt.",
)
@click.option("--against", metavar="VERSION", help="Also run each case with this commit, or this checkout.")
def main(
    names: tuple[str, ...],
    scales: tuple[float, ...],
    lake: str,
    latency: float,
    keep: Path | None,
    against: str | None,
) -> None:
    """Time whole `lakehouse` processes on unusual inputs, and on plain ones of their kind."""
    if keep and keep.exists() and any(keep.iterdir()):
        raise click.UsageError(f"--keep needs a new folder, and {keep} is not empty.")
    if keep and len(scales) > 1:
        raise click.UsageError("--keep needs one --scale.")
    isolate_environment()
    if failures := [each for scale in scales for each in _run(names, scale, lake, latency, keep, against)]:
        raise click.ClickException("\n".join(failures))
    click.echo("Every case left the expected rows.")


def _run(
    names: tuple[str, ...], scale: float, lake: str, latency: float, keep: Path | None, against: str | None
) -> list[str]:
    """Returns the failures."""
    figures = (*_FIGURES, *(_BESIDE_ANOTHER if against else ()))
    table = Table("Case", *(Column(name, justify="right") for name in figures), box=box.MARKDOWN)
    failures = []
    with ExitStack() as resources:
        folder = keep or Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="lakehouse-bench-")))
        bench = Bench(resources, folder, scale, lake, latency / 1000, keeps=keep is not None)
        code = bench.checkout(against) if against else None
        for name in (name for name in CASES if name in (names or CASES)):
            try:
                cells = _compare(CASES[name], bench) + (_beside(CASES[name], bench, code) if code else [])
            except BenchmarkError as error:
                failures.append(f"{name} at scale {scale:g}: {error}")
                continue
            click.echo(f"{name} took {cells[0]} s", err=True)
            table.add_row(name, *cells)

        Console(width=200).print(table)
        click.echo("Time is for the same amount, as a multiple of the plain input's. Both include start-up.")
        click.echo(
            f"Scale {scale:g}; {lake} lake; {os.cpu_count()} cores; Python {platform.python_version()}."
        )
        if keep and bench.has_servers:
            click.echo("The projects' servers run until Ctrl-C.", err=True)
            with suppress(KeyboardInterrupt):
                signal.pause()
    return failures


def _compare(case: Case, bench: Bench) -> list[str]:
    plain, own = bench.result(case.plain), bench.result(case.job)
    return [
        f"{own.seconds:.1f}",
        f"{own.cpu_seconds:.1f}",
        f"{own.peak_bytes / 1e9:.2f}",
        f"{own.rate:,.0f} {case.unit}",
        case.plain.__name__.replace("_", " "),
        f"{plain.seconds:.1f}",
        f"{plain.cpu_seconds:.1f}",
        f"{plain.rate:,.0f}",
        f"{plain.rate / own.rate:.2f}x",
    ]


def _beside(case: Case, bench: Bench, code: Path) -> list[str]:
    own, other = bench.result(case.job), bench.result(case.job, code)
    times, ratios = (
        (other.seconds, other.cpu_seconds),
        (other.seconds / own.seconds, other.cpu_seconds / own.cpu_seconds),
    )
    return [*(f"{each:.1f}" for each in times), *(f"{each:.1f}x" for each in ratios)]


if __name__ == "__main__":
    main()
