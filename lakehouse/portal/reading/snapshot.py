"""Keeps a snapshot of the project's state, so that no page waits for the lake or the warehouse.

A year of 200 tables is 146,000 manifests. They are summed up table by table, in a thread, and a table is
read again only after a run of it, a change of its options or of the date, or when its summary is old.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lakehouse.config.loader import SETTINGS_FILE, ConfigError, load_project
from lakehouse.config.project import Project, Table
from lakehouse.config.project_secrets import remember_secrets
from lakehouse.config.yaml_file import Fault
from lakehouse.core.redaction import explain
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import LakehouseError
from lakehouse.insight.monitoring.incidents import Finding
from lakehouse.insight.monitoring.logs import log_findings
from lakehouse.lake.folder_store import FolderStore
from lakehouse.lake.lake import Lake, open_lake
from lakehouse.lake.manifest import fingerprint
from lakehouse.lake.run_log import RunLog
from lakehouse.portal.reading.history import History
from lakehouse.portal.reading.models import Model, manifest_path, read_models
from lakehouse.portal.reading.summary import TableSummary, summarize
from lakehouse.transform.quality.built_in import newest_expected_day

_PATIENCE_SECONDS = 0.4
_SECONDS_BETWEEN_LOOKS = 2
_OLD_AFTER_SECONDS = 60
_RETRY_AFTER_SECONDS = 5
_REST = 10  # A summary is kept at least this many times as long as reading all of them takes.


@dataclass(frozen=True)
class Snapshot:
    project: Project
    lake: Lake | None = None
    history: History = field(default_factory=History)
    summaries: dict[str, TableSummary] = field(default_factory=dict)
    models: list[Model] = field(default_factory=list)
    logs: list[Finding] = field(default_factory=list)
    pending: frozenset[str] = frozenset()
    """The tables whose summaries are missing or out of date."""
    is_updating: bool = True
    error: str | None = None
    """Why the lake could not be read."""
    faults: tuple[Fault, ...] = ()
    """Of the project's files as they are now. `project` is then the last version that was valid."""

    @cached_property
    def tables(self) -> dict[Table[Any], TableSummary]:
        return {table: self.summaries.get(str(table), TableSummary()) for table in self.project.tables}


class Snapshots:
    """Loads the project again when its files change, and gives the newest snapshot of it."""

    def __init__(self, project: Project, *, keeps_on_disk: bool = True) -> None:
        self._project, self.faults = project, tuple[Fault, ...]()
        self._stamps = _stamps(project.folder)
        self._loading = threading.Lock()
        self._changed = threading.Condition()
        self._snapshot = Snapshot(project)
        self._models_key = self._logs_key = ""
        self._logs: list[Finding] = []
        self._asking_logs = threading.Thread()
        self._wanted, self._viewed_at = "", float("-inf")
        self._asked = self._answered = 0
        self._busy_since: float | None = None
        folder = project.state_folder / project.default_name("portal")
        self._disk = FolderStore(folder) if keeps_on_disk else None
        remember_secrets(project)

    def project(self) -> Project:
        with self._loading:
            folder = self._project.folder
            if (stamps := _stamps(folder)) != self._stamps:
                self._stamps = stamps
                try:
                    self._project, self.faults = load_project(folder, self._project.environment), ()
                    remember_secrets(self._project)
                except ConfigError as error:
                    self.faults = tuple(error.faults)
            return self._project

    def newest(self, wanted: str = "") -> Snapshot:
        """Waits a moment for a fresh one, which is enough for a small change. `wanted` is read first."""
        with self._changed:
            self._wanted, self._viewed_at = wanted, time.monotonic()
            asked, busy_since = self._ask()
            is_long = time.monotonic() - busy_since > _SECONDS_BETWEEN_LOOKS
            is_fresh = self._changed.wait_for(
                lambda: self._answered >= asked, 0 if is_long else _PATIENCE_SECONDS
            )
            snapshot = self._snapshot
        return (
            snapshot if is_fresh or is_long or snapshot.is_updating else replace(snapshot, is_updating=True)
        )

    def keep_up(self) -> None:
        """Follows the runs while nobody looks, so that the morning's first page has the night's."""
        while True:
            with self._changed:
                _, busy_since = self._ask()
                self._changed.wait_for(lambda: self._busy_since is None)
            time.sleep(max(_OLD_AFTER_SECONDS, _REST * min(time.monotonic() - busy_since, 60)))

    def _ask(self) -> tuple[int, float]:
        """The request's number, and since when the thread that will answer it has been at work."""
        self._asked += 1
        if self._busy_since is None:
            self._busy_since = time.monotonic()
            threading.Thread(target=self._work, name="snapshots", daemon=True).start()
        return self._asked, self._busy_since

    def complete(self) -> Snapshot:
        self._viewed_at = time.monotonic()
        while self._update():
            pass
        if self._asking_logs.is_alive():
            self._asking_logs.join()
        return replace(self._snapshot, logs=self._logs)

    def _work(self) -> None:
        while True:
            asked, has_more = self._asked, self._update()
            with self._changed:
                self._answered = self._answered if has_more else asked
                self._changed.notify_all()
                if self._answered == self._asked:
                    self._busy_since = None
                    return

    def _update(self) -> bool:
        """Looks for what has changed, and reads it for a while. Returns whether there is more to read."""
        try:
            project = self.project()
            with project.variables.exported():
                return self._read(project)
        except Exception as error:
            self._snapshot = replace(
                self._snapshot, error=explain(error), is_updating=False, pending=frozenset()
            )
            return False

    def _read(self, project: Project) -> bool:
        last = self._snapshot
        lake = last.lake if last.lake and last.project is project else open_lake(project)
        lake.run_log = RunLog(lake.store)  # An erasure rewrites the log, and a lake may be replaced.
        history = last.history.updated(project, lake)
        summaries = dict(last.summaries or self._stored(project))
        keys = {table: _key(table, history) for table in project.tables}
        pending = [
            each
            for each, key in keys.items()
            if str(each) not in summaries or summaries[str(each)].key != key
        ]
        failing = {name for failure in history.log.failures for name in failure.days}
        pending.sort(key=lambda table: (str(table) != self._wanted, str(table) not in failing))
        is_watched = time.monotonic() - self._viewed_at < _OLD_AFTER_SECONDS
        old = [each for each in _old(project, summaries) if each not in pending] if is_watched else []
        manifest = manifest_path(project)
        builds = [run.id for run in history.log.last.values() if run.name in ("dbt", "forget", "remask")]
        models_key = fingerprint(builds, manifest.exists() and manifest.stat().st_mtime_ns, project.settings)

        def publish(models: list[Model]) -> None:
            is_updating = bool(pending) or models_key != self._models_key
            names = frozenset(map(str, pending))
            self._snapshot = Snapshot(
                project,
                lake,
                history,
                dict(summaries),
                models,
                self._logs,
                names,
                is_updating,
                None,
                self.faults,
            )

        publish(last.models)
        if is_watched:
            self._ask_logs(project, fingerprint(history.log.sequence, time.time() // _OLD_AFTER_SECONDS))
            publish(last.models)
        warehouse, until = open_warehouse(project, lake), time.monotonic() + _SECONDS_BETWEEN_LOOKS
        if models_key != self._models_key:
            models, self._models_key = read_models(project, warehouse), models_key
            publish(models)
        while (pending or old) and time.monotonic() < until:
            table = (pending or old).pop(0)
            summary = summaries[str(table)] = summarize(table, lake, warehouse, keys[table])
            publish(self._snapshot.models)
            if self._disk and not summary.error:
                with suppress(LakehouseError):  # A project may be in a folder that cannot be written to.
                    self._disk.put(f"tables/{table}.json", summary.model_dump_json().encode())
        return bool(pending or old)

    def _ask_logs(self, project: Project, key: str) -> None:
        """Apart, since this asks the sources' servers, and one that is out of reach may take minutes."""

        def ask() -> None:
            with project.variables.exported():
                self._logs = log_findings(project)

        if key != self._logs_key and not self._asking_logs.is_alive():
            self._logs_key, self._asking_logs = key, threading.Thread(target=ask, daemon=True)
            self._asking_logs.start()
            self._asking_logs.join(_SECONDS_BETWEEN_LOOKS)

    def _stored(self, project: Project) -> Iterator[tuple[str, TableSummary]]:
        for table in project.tables:
            with suppress(ValueError, OSError):
                if stored := self._disk and self._disk.get(f"tables/{table}.json"):
                    yield str(table), TableSummary.model_validate_json(stored.data)


def _stamps(folder: Path) -> list[tuple[Path, int, int]]:
    stamps = []
    for path in (folder / SETTINGS_FILE, folder / ".env", *folder.glob("sources/*"), *folder.glob("steps/*")):
        with suppress(OSError):
            stamps.append((path, (status := path.stat()).st_mtime_ns, status.st_size))
    return sorted(stamps)


def _key(table: Table[Any], history: History) -> str:
    source = table.source
    options = [
        table.config,
        source.start_date,
        source.config.types,
        source.config.lookback,
        source.project.settings,
    ]
    return fingerprint(
        options, history.last_run.get(str(table)), source.project.today(), newest_expected_day(table)
    )


def _old(project: Project, summaries: dict[str, TableSummary]) -> Iterator[Table[Any]]:
    """Files can be lost and tables dropped without a run."""
    rest = _REST * sum(summary.seconds for summary in summaries.values())
    for table in project.tables:
        if summary := summaries.get(str(table)):
            kept = _RETRY_AFTER_SECONDS + 2 * rest / _REST if summary.error else max(_OLD_AFTER_SECONDS, rest)
            if time.time() - summary.read_at > kept:
                yield table
