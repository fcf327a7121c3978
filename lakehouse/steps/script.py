"""Runs a shell, Python or R script. Values travel in the environment and by Pipes, never in the command."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

from lakehouse.config.project import Step
from lakehouse.core.redaction import redact
from lakehouse.core.watchdog import killed_with_us
from lakehouse.errors import DataError, SetupError
from lakehouse.steps.pipes import as_text, open_pipes, read_messages
from lakehouse.steps.variables import Variables

_INTERPRETERS = {
    "shell": ["bash", "-e"],
    "python": [sys.executable, "-u"],
    "r": ["Rscript"],
    "sql": [sys.executable, "-u", "-P", "-m", "lakehouse.steps.spark_sql"],
}
_LINES_LOGGED = 200  # Each is an event in Dagster's database.
_LAST_LINES = 10
_LONGEST_LINE = 10_000
_LONGEST_READ = 1_000_000
_SECONDS_TO_STOP = 5


def run_script(
    step: Step, variables: Variables, run_id: str, log: Callable[[str], None], stopping: Event
) -> dict[str, Any]:
    """Returns the metadata that the script reported."""
    project, environment = step.project, _environment(step, variables)
    program, *options = _INTERPRETERS[step.config.kind]
    if not (interpreter := shutil.which(program, path=environment["PATH"])):
        raise SetupError(f"{step.config.script} needs `{program}`, which is not on the PATH. Install it.")
    last_lines: deque[str] = deque(maxlen=_LAST_LINES)
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            [interpreter, *options, project.path(step.config.file)],
            cwd=project.folder,
            env=environment | open_pipes(Path(folder), step, variables, run_id),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        reader = Thread(target=_relay, args=(process.stdout, log, last_lines), daemon=True)
        reader.start()
        with killed_with_us(-process.pid):
            try:
                problem = _wait(process, step.config.timeout.total_seconds(), stopping)
            finally:
                _stop_group(process)
                reader.join(_SECONDS_TO_STOP)
        if not problem:
            return read_messages(Path(folder), log)
        with suppress(DataError):
            read_messages(Path(folder), log)
    raise DataError("\n".join([f"{step.config.file} {problem}", *last_lines]))


def _environment(step: Step, variables: Variables) -> dict[str, str]:
    """With the project and this Python's programs at hand, so that a script can call `lakehouse sql`."""
    return {
        **os.environ,
        **{f"LAKEHOUSE_{name.upper()}": as_text(value) for name, value in variables.items()},
        "LAKEHOUSE_PROJECT": str(step.project.folder),
        "LAKEHOUSE_ENV": step.project.environment or "",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
    }


def _relay(output: Any, log: Callable[[str], None], last_lines: deque[str]) -> None:
    with output:
        for number, line in enumerate(_lines(output)):
            last_lines.append(line)
            if number <= _LINES_LOGGED:
                log(last_lines[-1] if number < _LINES_LOGGED else "The rest of the output is not logged.")


def _lines(output: Any) -> Iterator[str]:
    """A long line is cut after its secrets are hidden, or half of one could stay."""
    while line := output.readline(_LONGEST_READ):
        yield line.rstrip() if len(line) <= _LONGEST_LINE else f"{redact(line)[:_LONGEST_LINE]}…"
        while line and not line.endswith("\n"):
            line = output.readline(_LONGEST_READ)


def _wait(process: subprocess.Popen[str], seconds: float, stopping: Event) -> str | None:
    deadline = time.monotonic() + seconds
    while not stopping.is_set():
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(0.2)
            return f"ended with status {status}." if status else None
        if time.monotonic() > deadline:
            return f"was stopped after {seconds:g} s. Raise the step's `timeout` if it needs longer."
    return "was interrupted."


def _stop_group(process: subprocess.Popen[str]) -> None:
    """Ends the script together with whatever it started."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(_SECONDS_TO_STOP)
