"""Runs a tap. Its settings go by files that only this user can read, and never in the command."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Generator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from threading import Timer
from typing import IO, Any

from lakehouse.config.project import Source
from lakehouse.config.sources.singer import SingerSource
from lakehouse.core import exact_json
from lakehouse.core.columns.raw import MAX_RECORD_BYTES
from lakehouse.core.redaction import redact
from lakehouse.core.watchdog import killed_with_us
from lakehouse.errors import DataError, SetupError
from lakehouse.sources.values import with_variables

_LAST_BYTES = 2**16
_LAST_LINES = 5


def run_tap(
    source: Source[SingerSource], files: Mapping[str, Any], *options: str
) -> Generator[bytes, None, None]:
    """Yields the lines that it prints, and raises unless it ends well. `files` has JSON values by option."""
    config = source.config
    with TemporaryDirectory() as folder, TemporaryFile() as log:
        command = [_program(source), *config.command[1:], *options]
        for option, value in {"--config": with_variables(config.config), **files}.items():
            (path := Path(folder, f"{option.lstrip('-')}.json")).write_bytes(exact_json.encode(value))
            command += [option, str(path)]
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        with (
            subprocess.Popen(command, cwd=source.project.folder, start_new_session=True, **pipes) as tap,
            killed_with_us(-tap.pid),
        ):
            assert tap.stdout
            timer = Timer(config.timeout.total_seconds(), _stop, [tap])
            timer.start()
            try:
                for line in iter(partial(tap.stdout.readline, MAX_RECORD_BYTES), b""):
                    if len(line) == MAX_RECORD_BYTES:
                        raise DataError(f"The tap printed a line of more than {MAX_RECORD_BYTES >> 20} MB.")
                    yield line
                status = tap.wait()
            finally:
                is_late = timer.finished.is_set()
                timer.cancel()
                _stop(tap)
        if status:
            ending = "was stopped by its `timeout`" if is_late else f"ended with status {status}"
            # What follows `raised this:` is cut from messages that must quote no row.
            raise DataError(redact(f"{config.command[0]} {ending}, and raised this: {_last_lines(log)}"))


def _program(source: Source[SingerSource]) -> str:
    name = source.config.command[0]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    if not (found := shutil.which(source.project.path(name) if "/" in name else name, path=path)):
        raise SetupError(
            f"{source.name} needs `{name}`, which is not there. Install it, as with: pipx install {name}"
        )
    return str(found)


def _stop(tap: subprocess.Popen[Any]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(tap.pid, signal.SIGKILL)


def _last_lines(log: IO[bytes]) -> str:
    log.seek(max(log.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
    return "\n".join(log.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:])
