"""Runs a job's commands in a project of its own, and confirms what they leave in the warehouse."""

import compileall
import resource
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import duckdb
import yaml

from benchmarks.measure import BenchmarkError, measure
from lakehouse_tests.faults.relay import Relay, Watch
from lakehouse_tests.servers import minio, mysql, postgres

SOURCE = "shop"
_LAKEHOUSE = Path(sys.executable).with_name("lakehouse")


@dataclass(frozen=True)
class Load:
    """A source, and the `lakehouse run` commands that load it into an empty project."""

    source: Mapping[str, Any]
    start_date: date
    commands: Sequence[str]
    amount: float
    """How much there is to load, in the unit of the case."""
    rows: Mapping[str, int]
    """What the warehouse must then count, for each table with an optional `where` clause."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The project's other files, such as steps and dbt models."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    confirm: Callable[[Path], bool] = lambda _: True
    """Whether the step has left what it should in the project's folder."""


@dataclass(frozen=True)
class Command:
    """A command on the project that a load left."""

    after: "Job"
    line: str
    rows: Mapping[str, int] | None = None
    """What the warehouse must then count, if that is no longer what the load left."""


Job = Callable[["Bench", Path], Load | Command]
"""Writes its input into the folder. Its name is that of its project's folder."""


@dataclass(frozen=True)
class Result:
    load: Load
    seconds: float
    cpu_seconds: float
    peak_bytes: int

    @property
    def rate(self) -> float:
        return self.load.amount / self.seconds


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


class Bench:
    """Starts each server, and runs each job, when it is first needed."""

    def __init__(
        self, resources: ExitStack, folder: Path, scale: float, lake: str, latency: float, keeps: bool
    ) -> None:
        self._resources = resources
        self._folder = folder
        self._scale = scale
        self._lake = lake
        self._latency = latency
        self._keeps = keeps
        self._tasks: dict[Job, Load | Command] = {}
        self._results: dict[tuple[Job, Path | None], Result] = {}
        self.has_servers = False

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._scale))

    def postgres_database(self) -> str:
        return self._resources.enter_context(self.serve(postgres).fresh_database())

    def mysql_database(self) -> str:
        return self._resources.enter_context(self.serve(mysql).fresh_database())

    def bucket(self) -> tuple[minio.Bucket, dict[str, str]]:
        """A new bucket, and the options that lead a project to it."""
        bucket = self._resources.enter_context(self._minio.fresh_bucket())
        return bucket, {
            "url": bucket.url,
            "endpoint": self._endpoint,
            "region": minio.REGION,
            "access_key_id": minio.ACCESS_KEY,
            "secret_access_key": self._minio.secret_key,
        }

    def website(self, folder: Path) -> str:
        """Serves the folder on loopback, and returns its URL."""
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder))
        self._resources.enter_context(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._resources.callback(server.shutdown)
        self.has_servers = True
        return f"http://127.0.0.1:{server.server_port}"

    def result(self, job: Job, code: Path | None = None) -> Result:
        """`code` is the checkout of another version."""
        if (job, code) not in self._results:
            if job not in self._tasks:
                (inputs := self._folder / "inputs" / job.__name__).mkdir(parents=True)
                self._tasks[job] = job(self, inputs)
            task, suffix = self._tasks[job], ".other" if code else ""
            if isinstance(task, Load):
                project = self._project(job.__name__ + suffix, task)
                self._results[job, code] = _run(task.commands, project, task, task.rows, code)
                if self._keeps and not code:
                    self._project(f"{job.__name__}.empty", task)
            else:
                load = self.result(task.after, code).load
                project = self._folder / (task.after.__name__ + suffix)
                self._results[job, code] = _run([task.line], project, load, task.rows or load.rows, code)
        return self._results[job, code]

    def checkout(self, version: str) -> Path:
        """A folder as it is, or the package as it was at a commit of this repository."""
        if (folder := Path(version)).joinpath("lakehouse").is_dir():
            return folder.resolve()
        archive = ["git", "-C", Path(__file__).parents[2], "archive", version, "lakehouse"]
        if (made := subprocess.run(archive, capture_output=True)).returncode:
            raise BenchmarkError(f"{version} is no checkout and no commit: {made.stderr.decode()}")
        (folder := self._folder / "code").mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=made.stdout, cwd=folder, check=True)
        compileall.compile_dir(folder, quiet=1)
        return folder

    def _project(self, name: str, load: Load) -> Path:
        folder = self._folder / name
        (folder / "sources").mkdir(parents=True)
        settings = {
            "start_date": load.start_date,
            "lake": self.bucket()[1] if self._lake == "minio" else {},
            "privacy_key": "a key for benchmarks only",
            **load.settings,
        }
        (folder / "lakehouse.yaml").write_text(yaml.safe_dump(settings))
        (folder / "sources" / f"{SOURCE}.yaml").write_text(yaml.safe_dump(dict(load.source)))
        for path, text in load.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        (folder / "commands.txt").write_text("".join(f"lakehouse {line}\n" for line in load.commands))
        return folder

    @cached_property
    def _minio(self) -> minio.MinIO:
        return self.serve(minio)

    @cached_property
    def _endpoint(self) -> str:
        if not self._latency:
            return self._minio.endpoint
        relay = self.keep_open(Relay(self._minio.port, partial(_delaying, self._latency)))
        return f"http://127.0.0.1:{relay.port}"

    def serve(self, kind: Any) -> Any:
        return self.keep_open(kind.start())

    def keep_open(self, server: AbstractContextManager[Any]) -> Any:
        self.has_servers = True
        return self._resources.enter_context(server)


def _delaying(seconds: float) -> Watch:
    """Holds back the start of each reply."""
    is_awaited = False

    def watch(_: bytes, is_request: bool) -> None:
        nonlocal is_awaited
        was_awaited, is_awaited = is_awaited, is_request
        if was_awaited and not is_request:
            time.sleep(seconds)

    return watch


def _run(
    lines: Sequence[str], project: Path, load: Load, rows: Mapping[str, int], code: Path | None = None
) -> Result:
    environment = {"PYTHONPATH": str(code)} if code else {}
    before = _cpu_seconds()
    runs = [measure([_LAKEHOUSE, *shlex.split(line)], project, environment) for line in lines]
    cpu_seconds = _cpu_seconds() - before
    with duckdb.connect(project / "warehouse.duckdb", read_only=True) as warehouse:
        found = {
            what: warehouse.execute(f"select count(*) from {SOURCE}.{what}").fetchall()[0][0] for what in rows
        }
    if found != rows:
        raise BenchmarkError(f"the warehouse counts {found}, and should count {rows}")
    if not load.confirm(project):
        raise BenchmarkError("the step has not written every row")
    return Result(load, sum(run.seconds for run in runs), cpu_seconds, max(run.peak_bytes for run in runs))


def _cpu_seconds() -> float:
    """Of the processes that have ended, which leaves the servers out."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
