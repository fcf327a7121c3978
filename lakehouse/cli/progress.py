"""Shows a run's progress as it goes, and its summary at the end."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from lakehouse.api.run import RunRequest, alert_after_run, run_project
from lakehouse.api.summary import SUMMARY_COLUMNS, Summary
from lakehouse.cli.output import print_rows, printable
from lakehouse.config.project import Table
from lakehouse.pipeline.outcomes import Cleaned, Outcome

_LINES_A_TABLE = 10


class RunReport(Summary):
    """A `Summary` that also prints itself."""

    def __init__(self) -> None:
        super().__init__()
        # Our own lines hide secrets already, so they go past the filter on what the project's code prints.
        self._stderr = sys.stderr

    @contextmanager
    def stage(self, title: str, steps: int | None = None) -> Iterator[None]:
        self.say(title)
        yield

    def say(self, line: str) -> None:
        click.echo(printable(line), self._stderr)

    def print_summary(self, output_format: str = "table") -> None:
        if (rows := self.rows) or output_format != "table":
            print_rows(SUMMARY_COLUMNS, rows, output_format)
        for table, repairs in self.repairs.items():
            if not any(f"{table} " in line and repairs in line for lines in self.warnings for line in lines):
                self.say(f"{table}: repaired {repairs}.")
        if self.models:
            self.say(f"dbt built {len(self.models)} model{'s' * (len(self.models) > 1)}.")
        for kind, groups in (("warning", self.warnings), ("failed", self.failures)):
            for lines in groups:
                for line in lines[:_LINES_A_TABLE]:
                    self.say(f"{kind}: {line}")
                if len(lines) > _LINES_A_TABLE:
                    self.say(f"  and {len(lines) - _LINES_A_TABLE:,} more; the Dagster UI has them all")


class TerminalReport(RunReport):
    """Also draws a progress bar."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        super().__init__()
        console = Console(file=self._stderr)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[rows]:,} rows read"),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", rows=0)
        self._rows = 0

    @contextmanager
    def stage(self, title: str, steps: int | None = None) -> Iterator[None]:
        self.say(title)
        self._rows = 0
        self._bar.reset(self._task, description=title.partition(":")[0], total=steps, rows=0)
        with self._bar:
            yield

    def say(self, line: str) -> None:
        if self._bar.live.is_started:
            self._bar.console.out(printable(line), highlight=False)
        else:
            super().say(line)

    def on_rows(self, table: Table[Any], rows: int) -> None:
        self._rows += rows
        self._bar.update(self._task, rows=self._rows)

    def on_outcome(self, outcome: Outcome) -> None:
        super().on_outcome(outcome)
        if isinstance(outcome, Cleaned):
            self._bar.advance(self._task)

    def on_model(self, name: str) -> None:
        super().on_model(name)
        self._bar.advance(self._task)


def new_report() -> RunReport:
    return TerminalReport() if sys.stderr.isatty() else RunReport()


def run_and_report(request: RunRequest, output_format: str) -> None:
    """Ends the process, with status 1 if anything failed."""
    report = new_report()
    try:
        succeeded = run_project(request, "command", report)
    finally:
        report.print_summary(output_format)
        for problem in alert_after_run(request.project):
            report.say(f"warning: {problem}")
    sys.exit(0 if succeeded else 1)
