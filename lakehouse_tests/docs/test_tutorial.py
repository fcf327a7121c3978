"""Follows docs/tutorial.md: saves its files, runs its commands, and compares what they print."""

import os
import re
import shlex
import socket
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest
from click.testing import CliRunner

from lakehouse.cli import ui
from lakehouse.cli.main import main
from lakehouse.config.loader import load_project
from lakehouse.orchestration.build import build_definitions
from lakehouse_tests.clock import set_time
from lakehouse_tests.docs.manual import DOCS, blocks

PAGE = DOCS / "tutorial.md"
DAY_SHOWN = date(2024, 3, 7)


def run(command):
    program, *arguments = shlex.split(command)
    if program == "cd":
        os.chdir(*arguments)
        return ""
    if program == "lakehouse":
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
        return result.output
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.check_output(command, shell=True, text=True, env=os.environ | {"PATH": path})


def as_shown(output, today):
    output = re.sub(
        r"\d{4}-\d\d-\d\d", lambda day: str(date.fromisoformat(day[0]) + (DAY_SHOWN - today)), output
    )
    return re.sub(r"(?m) +$", "", output)


def let_the_schedule_tick():
    """Does what the daemon would: runs what `shop_increments` asks for, and then the models."""
    definitions = build_definitions(load_project())
    assert definitions.resolve_schedule_def("shop_schedule").cron_schedule == "1 1 * * *"
    schedule = definitions.resolve_schedule_def("shop_increments")
    assert schedule.cron_schedule == "*/5 * * * *"
    with dg.instance_for_test() as instance:
        request = schedule(dg.build_schedule_context(instance, datetime.now(UTC)))
        load = definitions.resolve_job_def(schedule.job_name)
        load.execute_in_process(instance=instance, partition_key=request.partition_key)
        definitions.resolve_job_def("dbt_job").execute_in_process(instance=instance)


def follow(today):
    for block in blocks(PAGE):
        if block.file:
            Path(block.file).parent.mkdir(exist_ok=True)
            Path(block.file).write_text(block.text)
            continue
        for entry in re.split(r"(?m)^\$ ", block.text)[1:]:
            command, _, shown = entry.partition("\n")
            assert as_shown(run(command), today) == shown, f"{block}: {command}"
            if command == "python place_order.py":
                let_the_schedule_tick()


def test_the_tutorial_does_what_it_shows(tmp_path, monkeypatch):
    today = datetime.now(UTC).date()
    set_time(monkeypatch, f"{today}T23:59:59")  # Just after midnight, yesterday would still be open.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ui, "listen", lambda host, _: socket.create_server((host, 0)))
    monkeypatch.setattr(ui, "subprocess", SimpleNamespace(Popen=lambda *_, **__: None))
    monkeypatch.setattr(os, "execve", lambda *_: None)  # The real UI has tests of its own.
    try:
        follow(today)
    except AssertionError:
        if datetime.now(UTC).date() != today:
            pytest.skip("the day changed under the tutorial's database")
        raise
