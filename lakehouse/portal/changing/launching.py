"""Starts the command in a process of its own, and shows its output as it comes."""

import os
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from tempfile import TemporaryFile
from threading import Lock
from typing import IO

from flask import Blueprint, redirect, request
from flask.typing import ResponseReturnValue

from lakehouse.config import days
from lakehouse.config.variables import own_environment
from lakehouse.core.process import COMMAND
from lakehouse.core.redaction import redact
from lakehouse.errors import UsageError
from lakehouse.portal.reading.values import read_values
from lakehouse.portal.serving import Held, held, hold, link, portal, project, render, viewer
from lakehouse.portal.wording import spans

pages = Blueprint("launching", __name__)

_ACTIONS = {
    "run": ("Run", ["run"]),
    "refresh": ("Read again", ["run", "--refresh"]),
    "replace": ("Read anew", ["run", "--refresh", "--replace"]),
    "rebuild": ("Rebuild", ["rebuild"]),
    "remask": ("Remask", ["rebuild", "--remask"]),
}
_NEED_CONFIRMING = ("replace", "remask")
_MOST_AT_ONCE = 4
_BYTES_SHOWN = 2**16
_starting = Lock()


@dataclass
class Launch(Held):
    title: str
    selector: str
    arguments: list[str]
    process: subprocess.Popen[bytes]
    output: IO[bytes]
    """A file without a name, since it may quote rows that are erased later."""
    started_at: datetime
    was_stopped: bool = False

    @property
    def is_in_use(self) -> bool:
        return self.process.poll() is None

    def text(self) -> str:
        start = max(os.fstat(self.output.fileno()).st_size - _BYTES_SHOWN, 0)
        return redact(os.pread(self.output.fileno(), _BYTES_SHOWN, start).decode(errors="replace"))


def launch(fields: Mapping[str, str], *, may_join: bool = True) -> ResponseReturnValue:
    """`may_join`: if the same run is under way, that one is shown."""
    title, arguments = _command(fields)
    with _starting:
        running = {token: each for token, each in _launches().items() if each.is_in_use}
        token = next(
            (token for token, each in running.items() if may_join and each.arguments == arguments), None
        )
        if token is None:
            if may_join and len(running) >= _MOST_AT_ONCE:
                raise UsageError(f"{len(running)} runs from the portal are under way. Wait for one to end.")
            place = [
                "--project",
                str(project().folder),
                *(["--env", env] if (env := project().environment) else []),
            ]
            variables = own_environment() | {"PYTHONUNBUFFERED": "1", "COLUMNS": "120"}
            variables |= {"LAKEHOUSE_ACTOR": viewer().name} if viewer().name else {}
            output = TemporaryFile()  # noqa: SIM115 - closed when the launch is dropped
            command = [*COMMAND, *place, *arguments]
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=variables,
                cwd=project().folder,
            )
            token = hold(Launch(title, fields.get("selector", ""), arguments, process, output, days.now()))
    return redirect(link(f"start/{token}"), 303)


def _command(fields: Mapping[str, str]) -> tuple[str, list[str]]:
    action, selector = fields.get("action") or "run", fields.get("selector", "")
    if action not in _ACTIONS:
        raise UsageError("That is not something that the portal starts.")
    if action in _NEED_CONFIRMING and "confirmed" not in fields:
        raise UsageError("This needs to be confirmed first.")
    verb, arguments = _ACTIONS[action]
    tables = [
        table for chosen in project().select([selector] if selector else []).values() for table in chosen
    ]
    try:
        first, last = (
            date.fromisoformat(fields[end]) if fields.get(end) else None for end in ("first", "last")
        )
    except ValueError:
        raise UsageError("Write days as 2024-01-31.") from None
    title = f"{verb} {selector or 'everything'}"
    if (first or last) and arguments[0] == "run":
        first, last = project().day_range(tables, first, last)
        arguments = [*arguments, "--from", str(first), "--to", str(last)]
        title += f" for {spans(days.days_between(first, last))}"
    elif "--refresh" in arguments:
        raise UsageError("Choose the days to read again.")
    return title, [*arguments, *(["--", selector] if selector else [])]


def _launches() -> dict[str, Launch]:
    return {token: each for token, (_, each) in portal().held.copy().items() if isinstance(each, Launch)}


@pages.route("/start", methods=["GET", "POST"])
def start() -> ResponseReturnValue:
    if request.method == "POST":
        return launch(request.form)
    return render("start.html", "Start a run", "runs", launches=dict(reversed(_launches().items())))


@pages.route("/start/<token>", methods=["GET", "POST"])
def watch(token: str) -> ResponseReturnValue:
    found = held(token, Launch)
    if request.method == "POST":
        # An interrupted run waits for its source to answer. Killing it loses nothing that is committed.
        found.process.send_signal(signal.SIGKILL if found.was_stopped else signal.SIGINT)
        found.was_stopped |= found.is_in_use
        return redirect(link(f"start/{token}"), 303)
    status = found.process.poll()  # Before the output, which is then complete.
    output = read_values(viewer(), project(), found.selector or "(all)", found.text)
    return render("watch.html", found.title, "runs", launch=found, status=status, output=output)
