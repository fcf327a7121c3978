"""The run log: who ran what and when, and how each table's days came out.

Entries are numbered files, each created by a conditional put. A checkpoint sums up the entries so far, so
reading the current state costs two requests however long the log is.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import date, datetime
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer

from lakehouse.config.days import days_between
from lakehouse.core.columns.schema import Record
from lakehouse.errors import ConflictError
from lakehouse.lake.manifest import Versioned
from lakehouse.lake.store import Store

Caller = Literal["command", "python", "dagster"]
Status = Literal["running", "success", "failure", "retrying", "canceled"]

ERASED = "[erased, since it may have quoted rows]"
_CHECKPOINT = "runs/_checkpoint.json"
_MOST_FAILURES = 1000
_MOST_FAILED_RUNS = 20


def _as_ranges(days: Iterable[date]) -> list[str]:
    runs = groupby(enumerate(sorted(days)), lambda each: each[1].toordinal() - each[0])
    return [f"{(span := [day for _, day in run])[0]}/{span[-1]}" for _, run in runs]


def _from_ranges(written: Any) -> Any:
    if not isinstance(written, list):
        return written
    return {day for span in written for day in days_between(*map(date.fromisoformat, span.split("/")))}


Days = Annotated[frozenset[date], BeforeValidator(_from_ranges), PlainSerializer(_as_ranges)]


class Failure(Record):
    """One error of a run, and the days that it failed."""

    subject: str
    """The table, source or step that the error names."""
    error: str
    at: datetime
    """When its run began."""
    days: dict[str, Days]
    """By table or step."""
    layer: str | None = None
    """The layer that these days did not pass. None if the whole run stopped."""


class Check(Record):
    """The result of a check in a run. `fault` is None if it passed."""

    subject: str
    name: str
    day: date | None = None
    fault: str | None = None


class Run(Versioned):
    """An entry of the run log, written when a run starts and when it ends."""

    id: str
    name: str
    """`load_SOURCE`, another command, or a Dagster op."""
    caller: Caller
    process: str = ""
    status: Status = "running"
    started_at: datetime
    finished_at: datetime | None = None
    tables: tuple[str, ...] = ()
    days: Days = frozenset()
    error: str | None = None
    """What stopped the whole run."""
    passed: dict[str, dict[str, Days]] = {}
    """By table, then by layer."""
    changed: dict[str, Days] = {}
    """By table, model or step: the days that changed the warehouse, or that were built."""
    failures: tuple[Failure, ...] = ()
    checks: tuple[Check, ...] = ()
    """Those that warn. A table's checks that passed are left out."""

    @property
    def key(self) -> str:
        return f"{self.name} {self.id}"

    @property
    def is_load(self) -> bool:
        return bool(self.tables) and self.name.startswith("load_")

    @property
    def seconds(self) -> float:
        return ((self.finished_at or self.started_at) - self.started_at).total_seconds()

    @property
    def first_error(self) -> str | None:
        errors = (
            f"{each.subject} {min(min(each.days.values(), key=min))}: {each.error}" for each in self.failures
        )
        return self.error or next(errors, None)


class Checkpoint(Versioned):
    """A summary of the run log up to one entry."""

    sequence: int = 0
    """The number of the last entry that it includes."""
    counts: dict[str, int] = {}
    running: dict[str, Run] = {}
    last: dict[str, Run] = {}
    """By name, without its tables' results."""
    failed_runs: tuple[int, ...] = ()
    failures: tuple[Failure, ...] = ()
    """Those that no later run has put right, oldest first."""
    duplicates: tuple[Check, ...] = ()
    """Failed `duplicate_keys` and `repaired_rows` checks of loaded days. Only their run can tell these."""

    def after(self, run: Run) -> "Checkpoint":
        changes: dict[str, Any] = {"sequence": self.sequence + 1}
        changes["running"] = {key: each for key, each in self.running.items() if key != run.key}
        if run.status == "running":
            changes["running"][run.key] = run
        elif run.status != "retrying":
            changes["counts"] = self.counts | {run.status: self.counts.get(run.status, 0) + 1}
        if run.status in ("success", "failure"):
            summary = Run(**{name: getattr(run, name) for name in _SUMMARY})
            changes["last"] = self.last | {run.name: summary}
        if run.status == "failure":
            changes["failed_runs"] = (*self.failed_runs, self.sequence + 1)[-_MOST_FAILED_RUNS:]
        standing = filter(None, (_still_standing(each, run) for each in self.failures))
        new = run.failures if run.tables and run.status != "retrying" else ()
        changes["failures"] = (*standing, *new)[-_MOST_FAILURES:]
        kept = (each for each in self.duplicates if each.day not in run.changed.get(each.subject, ()))
        found = (each for each in run.checks if each.name in ("duplicate_keys", "repaired_rows"))
        changes["duplicates"] = (*kept, *found)[-_MOST_FAILURES:]
        return self.model_copy(update=changes)


_SUMMARY = ("id", "name", "caller", "status", "started_at", "finished_at")


class RunLog:
    """Appends to the run log, and reads its entries and its current summary."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: Checkpoint | None = None

    def current(self) -> Checkpoint:
        if self._known is None:
            self._known = self._store.document(Checkpoint, _CHECKPOINT)[0] or Checkpoint()
        while run := self.entry(self._known.sequence + 1):
            self._known = self._known.after(run)
        return self._known

    def append(self, run: Run) -> None:
        while True:
            before = self.current()
            try:
                self._store.swap(_key(before.sequence + 1), _compact(run), None)
                break
            except ConflictError:
                continue
        self._known = before.after(run)
        if run.status != "running":  # A racing writer may put an older one, which is still true.
            self._store.put(_CHECKPOINT, _compact(self._known))

    def entries(self, numbers: Iterable[int]) -> Iterator[Run]:
        """Those that have been deleted are passed over."""
        return filter(None, self._store.map(self.entry, numbers))

    def erase_messages(self, tables: Collection[str]) -> None:
        """Of these tables' runs, and of dbt, steps and assets, whose errors may quote any table."""

        def erased(failure: Failure) -> Failure:
            return failure.model_copy(update={"error": ERASED})

        for number in range(1, self.current().sequence + 1):
            run = self.entry(number)
            if run and (run.error or run.failures) and (not run.tables or {*run.tables} & {*tables}):
                changes = {"error": run.error and ERASED, "failures": tuple(map(erased, run.failures))}
                self._store.put(_key(number), _compact(run.model_copy(update=changes)))
        known = self.current()
        failures = tuple(erased(each) if each.days.keys() & {*tables} else each for each in known.failures)
        self._known = known.model_copy(update={"failures": failures})
        self._store.put(_CHECKPOINT, _compact(self._known))

    def entry(self, number: int) -> Run | None:
        return self._store.document(Run, _key(number))[0]


def _still_standing(failure: Failure, run: Run) -> Failure | None:
    """Without the days that the run has taken further, or has failed on again."""
    left: dict[str, frozenset[date]] = {}
    for table, days in failure.days.items():
        days -= run.passed.get(table, {}).get(failure.layer or "warehouse", frozenset())
        if (
            failure.layer is None
            and table in run.tables
            and run.is_load
            and run.status == "success"
            and not run.days
        ):
            days = frozenset()  # Nothing was due.
        for again in run.failures if run.status != "retrying" else ():
            if failure.layer in (None, again.layer):
                days -= again.days.get(table, frozenset())
        left |= {table: days} if days else {}
    return failure.model_copy(update={"days": left}) if left else None


def _key(number: int) -> str:
    return f"runs/{number // 1000:06}/{number:09}.json"


def _compact(document: Versioned) -> bytes:
    shown = {
        name
        for name, field in type(document).model_fields.items()
        if getattr(document, name) != field.default
    }
    return document.model_dump_json(include={"format_version", *shown}).encode()
