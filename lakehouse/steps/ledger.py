"""What each step last did for each day. It is kept in the lake, so it outlasts Dagster's run history."""

from datetime import date, datetime
from typing import Literal

from lakehouse.config.project import Step
from lakehouse.core.columns.schema import Record
from lakehouse.errors import ConflictError
from lakehouse.lake.manifest import Versioned
from lakehouse.lake.store import Store

Ending = Literal["started", "succeeded", "skipped", "failed", "held back"]
"""`held back` is a step below one that failed. A killed run leaves its steps `started`."""


class Attempt(Record):
    """A step's last run for one day."""

    ending: Ending
    inputs: dict[str, str]
    """For each table, model and step above it, a fingerprint of the load or attempt that it followed."""
    code: str
    """A fingerprint of the step's file and options."""
    at: datetime
    seconds: float = 0
    done_items: tuple[str, ...] = ()
    """Until a `for_each` has succeeded, the ids of the items that have."""

    @property
    def has_failed(self) -> bool:
        return self.ending not in ("succeeded", "skipped")


class _Attempts(Versioned):
    days: dict[date, Attempt] = {}


class Ledger:
    """Reads and writes the attempts, in one JSON file for each step."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: dict[Step, tuple[dict[date, Attempt], str | None]] = {}

    def attempts(self, step: Step) -> dict[date, Attempt]:
        if step not in self._read:
            attempts, tag = self._store.document(_Attempts, _key(step))
            self._read[step] = attempts.days if attempts else {}, tag
        return self._read[step][0]

    def record(self, step: Step, day: date, attempt: Attempt) -> None:
        """Threads may record at once, each for its own step."""
        while True:
            days = self.attempts(step) | {day: attempt}
            try:
                tag = self._store.swap(_key(step), _Attempts(days=days).to_bytes(), self._read[step][1])
            except ConflictError:
                del self._read[step]
            else:
                self._read[step] = days, tag
                return


def _key(step: Step) -> str:
    return f"_steps/{step.name}.json"
