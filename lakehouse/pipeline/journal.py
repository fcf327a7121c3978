"""The lines that a run writes while it follows its sources."""

import re
import time
from collections import Counter
from collections.abc import Callable
from threading import Lock

from lakehouse.pipeline.observer import Observer
from lakehouse.pipeline.outcomes import Failed, Loaded, Outcome, Warned

_REPEAT_SECONDS = 900


class Journal(Observer):
    """Writes a line for each table's counts now and then, and each warning and failure when it is new."""

    def __init__(self, write: Callable[[str], None], counts_seconds: float = 10) -> None:
        self._write, self._counts_seconds = write, counts_seconds
        self._lock = Lock()
        self._said: dict[str, float] = {}
        self._loaded: Counter[str] = Counter()
        self._removed: Counter[str] = Counter()
        self._counted_at = float("-inf")

    def say(self, line: str) -> None:
        gist, now = re.sub(r"\d[\d,]*", "0", line), time.monotonic()
        with self._lock:
            self._said = {each: at for each, at in self._said.items() if now - at < _REPEAT_SECONDS}
            if gist not in self._said:
                self._said[gist] = now
                self._write(line)

    def on_outcome(self, outcome: Outcome) -> None:
        match outcome:
            case Failed():
                self.say(f"failed: {outcome}")
            case Warned(subject, message):
                self.say(f"warning: {subject}: {message}")
            case Loaded(table, manifest, changed=True):
                for warning in manifest.warnings:
                    self.say(f"warning: {table} {manifest.ds}: {warning}")
                with self._lock:
                    self._loaded[str(table)] += outcome.counts.loaded[table.name]
                    self._removed[str(table)] += outcome.counts.removed[table.name]
        if time.monotonic() - self._counted_at >= self._counts_seconds:
            self.flush()

    def on_error(self, subject: str, message: str) -> None:
        self.say(f"failed: {subject}: {message}")

    def flush(self) -> None:
        with self._lock:
            for table in list(self._loaded):
                self._write(
                    f"{table}: {self._loaded.pop(table):,} loaded, {self._removed.pop(table):,} removed"
                )
                self._counted_at = time.monotonic()
