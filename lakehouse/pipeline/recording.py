"""Writes a run to the run log: one entry when it begins, and one with its outcomes when it ends."""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from typing import Any, TypeVar

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.core.process import has_died, this_process
from lakehouse.core.redaction import explain, redact
from lakehouse.errors import DataError, LakehouseError, is_retryable
from lakehouse.hiding import without_causes, without_values
from lakehouse.lake.lake import open_lake
from lakehouse.lake.manifest import CheckResult
from lakehouse.lake.run_log import Caller, Check, Failure, Run, RunLog, Status
from lakehouse.pipeline.outcomes import Checked, Cleaned, Extracted, Failed, Layer, Loaded, SchemaChanged

KILLED = "The run's process was killed. What it had not committed is still due."
_LONGEST_ERROR = 2000
_LONGEST_RUN_ELSEWHERE = timedelta(days=2)
_LAYERS = {Extracted: Layer.RAW, Cleaned: Layer.CLEAN, Loaded: Layer.WAREHOUSE}

Reported = TypeVar("Reported")


@dataclass
class Recorder:
    """Collects one run's outcomes, and writes its entries in the run log."""

    name: str
    tables: Sequence[Table[Any]]
    caller: Caller
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    days: set[date] = field(default_factory=set)
    """Those that the run has set out to load."""
    first_layer: Layer = Layer.RAW
    will_retry: bool = False
    """Whether the caller tries again after a transient error."""

    def __post_init__(self) -> None:
        self.has_failed = self._has_stopped = False
        self._began = time.monotonic()
        self._passed: dict[str, dict[str, set[date]]] = defaultdict(lambda: defaultdict(set))
        self._changed: dict[str, set[date]] = defaultdict(set)
        self._failed: dict[tuple[str, date], str] = {}
        self._checks: dict[tuple[str, str, date], str] = {}
        self._start = Run(
            id=self.id,
            name=self.name,
            caller=self.caller,
            process=this_process(),
            started_at=days.now(),
            tables=tuple(map(str, self.tables)),
            days=frozenset(self.days),
        )

    @contextmanager
    def recording(self) -> Iterator["Recorder"]:
        self._append(self._start)
        try:
            yield self
        except Exception as error:
            self._finish(
                "retrying" if self.will_retry and is_retryable(error) else "failure", stored_error(error)
            )
            raise
        except BaseException:
            self._finish("canceled")
            raise
        self._finish("failure" if self._failed else "success")

    def noting(self, outcomes: Iterable[Reported]) -> Iterator[Reported]:
        for outcome in outcomes:
            self.note(outcome)
            yield outcome

    def note(self, outcome: object) -> None:
        match outcome:
            case Extracted() | Cleaned() | Loaded():
                table, day = str(outcome.table), outcome.manifest.ds
                self._passed[table][_LAYERS[type(outcome)]].add(day)
                if isinstance(outcome, Loaded):
                    for subject in (table, outcome.table.source.name):  # A retry may have got further.
                        self._failed.pop((subject, day), None)
                    if outcome.changed:
                        self._changed[table].add(day)
            case Failed(subject, day, message):
                named = next((each for each in self.tables if str(each) == subject), None)
                self._failed[subject, day] = _shortened(without_values(message, named))
            case SchemaChanged(subject, message):
                self._checks[subject, "schema_change", self.tables[0].source.project.today()] = message
            case Checked(table=table, day=date() as day, result=result):
                if result.outcome in ("failed", "could not run") and not blocks(outcome.table, result):
                    self._checks[str(table), result.name, day] = check_summary(outcome.table, result)

    @property
    def failed_tables(self) -> set[Table[Any]]:
        """After the run."""
        return set(self.tables) if self._has_stopped else self.failing

    @property
    def failing(self) -> set[Table[Any]]:
        """The tables with a day that has failed so far, or that another's failure has held back."""
        subjects, failed_days = {subject for subject, _ in self._failed}, {day for _, day in self._failed}

        def is_held_back(passed: dict[str, set[date]]) -> bool:
            return bool(failed_days & passed.get(Layer.CLEAN, set()) - passed.get(Layer.WAREHOUSE, set()))

        return {
            table
            for table in self.tables
            if subjects & {str(table), table.source.name} or is_held_back(self._passed.get(str(table), {}))
        }

    def _finish(self, status: Status, error: str | None = None) -> None:
        self.has_failed, self._has_stopped = status != "success", bool(error)
        failures = [each for (subject, day) in self._failed for each in self._failures(subject, day)]
        if error and self._start.is_load:
            unloaded = {str(table): self._unloaded(table) for table in self.tables}
            if stopped := {table: left for table, left in unloaded.items() if left}:
                subject = self.tables[0].source.name
                failures.append(
                    Failure(subject=subject, error=error, at=self._start.started_at, days=stopped)
                )
        checks = [
            Check(subject=table, name=name, day=day, fault=fault)
            for (table, name, day), fault in self._checks.items()
        ]
        finished = self._start.started_at + timedelta(seconds=time.monotonic() - self._began)
        ending = {"status": status, "finished_at": finished, "error": error, "days": self.days}
        results = {"passed": self._passed, "changed": self._changed, "failures": failures, "checks": checks}
        self._append(Run(**dict(self._start) | ending | results))

    def _failures(self, subject: str, day: date) -> Iterator[Failure]:
        """One that names the source is about all its tables."""
        layers = list(Layer)[list(Layer).index(self.first_layer) :]
        by_layer: dict[Layer, dict[str, frozenset[date]]] = defaultdict(dict)
        for table in self.tables:
            if subject in (str(table), table.source.name):
                passed = self._passed.get(str(table), {})
                layer = next((each for each in layers if day not in passed.get(each, ())), Layer.WAREHOUSE)
                by_layer[layer][str(table)] = frozenset([day])
        error, at = self._failed[subject, day], self._start.started_at
        for layer, tables in by_layer.items():
            yield Failure(subject=subject, error=error, at=at, days=tables, layer=layer)

    def _unloaded(self, table: Table[Any]) -> frozenset[date]:
        """A run that stops before it has planned has failed whatever day is due."""
        wanted = self.days or days.days_between(table.source.start_date, table.source.project.today())
        return frozenset(wanted) - self._passed.get(str(table), {}).get(Layer.WAREHOUSE, set())

    @cached_property
    def _log(self) -> RunLog:
        return open_lake(self.tables[0].source.project).run_log

    def _append(self, run: Run) -> None:
        with suppress(LakehouseError, OSError):  # The work meets the same fault of the lake, and reports it.
            if run.status == "running":
                end_killed_runs(self._log)
            self._log.append(run)


def end_killed_runs(log: RunLog) -> None:
    """Dagster's own runs are ended when it reports them, since it may yet retry them."""
    for run in log.current().running.values():
        is_dead = None if run.caller == "dagster" else has_died(run.process)
        if is_dead or (is_dead is None and days.now() - run.started_at > _LONGEST_RUN_ELSEWHERE):
            log.append(ended(run, "failure", KILLED))


def ended(run: Run, status: Status, error: str | None) -> Run:
    """The closing entry for a run that died before it wrote its own."""
    stopped = dict.fromkeys(run.tables, run.days) if error and run.days and run.is_load else {}
    failures = (
        (Failure(subject=run.name, error=error or "", at=run.started_at, days=stopped),) if stopped else ()
    )
    return run.model_copy(
        update={"status": status, "finished_at": days.now(), "error": error, "failures": failures}
    )


def stored_error(error: Exception) -> str:
    """For the run log and Dagster, which hold no value of any row. An error of set-up quotes none."""
    if isinstance(error, DataError):
        return _shortened(without_values(redact(without_causes(error))))
    is_expected = isinstance(error, LakehouseError | OSError)
    return _shortened(explain(error) if is_expected else without_values(explain(error)))


def blocks(table: Table[Any], result: CheckResult) -> bool:
    """Whether this result, if it is not a pass, fails its day."""
    declared = next((check for check in table.checks if check.name == result.name), None)
    return declared is not None and (declared.on_fail == "block" or result.outcome == "could not run")


def check_summary(table: Table[Any], result: CheckResult) -> str:
    """What the check observed, without values. The samples of two built-in checks are our own sentences."""
    details = result.samples if result.name in ("rejected_rows", "schema_drift") else ()
    reasons = dict.fromkeys(without_values(each, table) for each in details)
    return without_values(result.observed, table) + (f": {'; '.join(reasons)}" if reasons else "")


def _shortened(error: str) -> str:
    """A traceback says the most at its end."""
    half = _LONGEST_ERROR // 2
    return error if len(error) <= _LONGEST_ERROR else f"{error[:half]} … {error[-half:]}"
