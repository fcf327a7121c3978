"""The run log as the pages need it: a line for each run, and the findings that still stand."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from lakehouse.config.project import Project
from lakehouse.core.process import has_died
from lakehouse.insight.monitoring.findings import run_findings
from lakehouse.insight.monitoring.incidents import Finding
from lakehouse.lake.lake import Lake
from lakehouse.lake.run_log import Checkpoint, Run
from lakehouse.pipeline.recording import KILLED

_MOST_RUNS = 50_000
_ENTRIES_JUDGED = 1000  # For older loads, the days' own states tell what still stands.
_FAILED_MODEL = re.compile(r"(?:Error|Failure) in (?:model|snapshot|seed) (\S+)")


class RunLine(NamedTuple):
    number: int
    """Of its entry in the log. 0 for a run that has not written its end."""
    name: str
    status: str
    started_at: datetime
    seconds: float | None
    """Unknown for a run that was killed, since its end is only when that was noticed."""

    @classmethod
    def of(cls, run: Run, number: int) -> "RunLine":
        if run.error == KILLED or (run.status == "running" and has_died(run.process)):
            return cls(number, run.name, "killed", run.started_at, None)
        return cls(number, run.name, run.status, run.started_at, run.seconds if run.finished_at else None)

    @property
    def has_failed(self) -> bool:
        return self.status in ("failure", "killed")


class Standing(NamedTuple):
    """A finding that no later run has put right."""

    finding: Finding
    run: RunLine
    is_of_tables: bool
    """Then its cause quotes no row. That of dbt or a script may."""


@dataclass(frozen=True)
class History:
    log: Checkpoint = field(default_factory=Checkpoint)
    runs: list[RunLine] = field(default_factory=list)
    """Those that have ended, oldest first."""
    standing: dict[tuple[str, str, str], Standing] = field(default_factory=dict)
    last_run: dict[str, str] = field(default_factory=dict)
    """By table: the id of the last run that may have changed it."""
    built_at: dict[str, datetime] = field(default_factory=dict)
    """By model or step."""
    failed_models: dict[str, Standing] = field(default_factory=dict)
    """By the model's bare name. A later build of other models leaves these failed."""

    @property
    def unfinished(self) -> list[RunLine]:
        return [RunLine.of(run, 0) for run in self.log.running.values()]

    def updated(self, project: Project, lake: Lake) -> "History":
        """Reads only the new entries, unless an erasure has rewritten the old ones."""
        log = lake.run_log.current()
        if log.sequence == self.log.sequence and log.last == self.log.last:
            return self
        is_rewritten = any(log.last.get(name) != self.log.last.get(name) for name in ("forget", "remask"))
        old = History() if is_rewritten or log.sequence <= self.log.sequence else self
        copies = (dict(each) for each in (old.standing, old.last_run, old.built_at, old.failed_models))
        new = History(log, old.runs[-_MOST_RUNS:], *copies)  # type: ignore[arg-type]
        numbers = range(max(old.log.sequence, log.sequence - 2 * _MOST_RUNS) + 1, log.sequence + 1)
        for number, run in zip(numbers, lake.store.map(lake.run_log.entry, numbers), strict=True):
            if run and run.status != "running":
                new._add(project, run, RunLine.of(run, number))
        return new

    def _add(self, project: Project, run: Run, line: RunLine) -> None:
        self.runs.append(line)
        self.last_run.update(dict.fromkeys(run.tables, f"{run.id} {line.number}"))
        if not run.tables:
            self.built_at.update(dict.fromkeys(run.changed, run.finished_at or run.started_at))
        if run.is_load and line.number <= self.log.sequence - _ENTRIES_JUDGED:
            return
        for finding in run_findings(project, run):
            key = (finding.kind, finding.subject, finding.part)
            if finding.cause is None or finding.kind == "success":
                self.standing.pop(key, None)
            else:
                self.standing[key] = Standing(finding, line, bool(run.tables))
        if run.name == "dbt":
            for name in run.changed:
                self.failed_models.pop(name.rpartition(".")[2], None)
            if run.error:
                failure = Standing(Finding("failed", "dbt", cause=run.error), line, is_of_tables=False)
                tested = [
                    check.subject.rpartition(".")[2]
                    for check in run.checks
                    if check.fault and check.name in run.error
                ]
                self.failed_models.update(
                    dict.fromkeys([*_FAILED_MODEL.findall(run.error), *tested], failure)
                )
