"""Keeps sources loaded until it is stopped: a whole run now and then, and ticks in between."""

import gc
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context
from dataclasses import dataclass
from datetime import timedelta
from threading import Event, Thread
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.sources.base import Shape
from lakehouse.core.redaction import explain
from lakehouse.lake.run_log import Caller
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.observer import Observer
from lakehouse.pipeline.outcomes import Failed, Loaded, Outcome
from lakehouse.pipeline.recording import Recorder
from lakehouse.pipeline.runner import load_source
from lakehouse.pipeline.ticks import Ticker, has_ticks

_BETWEEN_RUNS = timedelta(minutes=15)
_ENTRY_SECONDS = 300  # The ticks of this long share an entry in the run log.
_TICK_SECONDS, _USER_CODE_TICK_SECONDS = 1, 5
_LEAST_PAUSE_SECONDS = 0.2  # Whoever waits for a DuckDB file gets it then.
_STOP_SECONDS = 8  # Docker kills after 10.
FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 60


def follow(
    sources: Sequence[Sequence[Table[Any]]],
    caller: Caller,
    observer: Observer,
    stop: Event,
    after_entry: Callable[[], None] = lambda: None,
) -> bool:
    """Gives each source's tables a thread until `stop` is set. Returns whether none was failing by then."""
    followers = [Follower(tables, caller, observer, stop, after_entry) for tables in sources]
    threads = [Thread(target=copy_context().run, args=[each.follow], daemon=True) for each in followers]
    for thread in threads:
        thread.start()
    try:
        while all(thread.is_alive() for thread in threads) and not stop.wait(_LEAST_PAUSE_SECONDS):
            pass
        is_asked = stop.is_set()
    finally:
        stop.set()
        # A thread that is still reading, or waiting for the warehouse, is left as a crash would leave it.
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
    return is_asked and not any(each.is_failing for each in followers)


class Stopped(BaseException):
    """Ends a whole run between two days."""


@dataclass
class Follower:
    """Follows some tables of one source. No error ends it: each is reported, and the work tried again."""

    tables: Sequence[Table[Any]]
    caller: Caller
    observer: Observer
    stop: Event
    after_entry: Callable[[], None]
    """Called when the run log has a new outcome."""
    is_failing: bool = False

    def __post_init__(self) -> None:
        self._source = self.tables[0].source
        self._ticked = list(filter(has_ticks, self.tables))
        config = self._source.config
        is_polled = config.shape is Shape.FILES or config.wait_for or (config.poll and not self._ticked)
        self._run_seconds = (
            config.every or (config.poll_interval if is_polled else _BETWEEN_RUNS)
        ).total_seconds()
        usual = _USER_CODE_TICK_SECONDS if config.runs_user_code else _TICK_SECONDS
        self._tick_seconds = config.poll.total_seconds() if config.poll else usual

    def follow(self) -> None:
        retry = FIRST_RETRY_SECONDS
        with suppress(Stopped):
            while not self.stop.is_set():
                self._day = self._source.project.today()
                watcher = _Stopping(self.observer, self.stop)
                self.is_failing = bool(load_source(self.tables, None, ExtractOptions(), self.caller, watcher))
                self.after_entry()
                until = time.monotonic() + (retry if self.is_failing else self._run_seconds)
                may_tick = self._ticked and not watcher.has_stopped and self._day >= self._source.start_date
                if may_tick and not self._tick_until(until):
                    until = time.monotonic() + retry
                retry = min(2 * retry, _LONGEST_RETRY_SECONDS) if self.is_failing else FIRST_RETRY_SECONDS
                while self._goes_on(until):
                    self.stop.wait(min(until - time.monotonic(), _TICK_SECONDS))

    def _goes_on(self, until: float) -> bool:
        return (
            time.monotonic() < until and self._source.project.today() == self._day and not self.stop.is_set()
        )

    def _tick_until(self, until: float) -> bool:
        """False if a new failure has ended the ticks, for a whole run to look into."""
        while self._goes_on(until):
            recorder = Recorder(f"load_{self._source.name}", self._ticked, self.caller, days={self._day})
            recorder.will_retry = True
            was_failing, has_failed = self.is_failing, True
            try:
                with recorder.recording():
                    self._ticks(recorder, min(until, time.monotonic() + _ENTRY_SECONDS))
                has_failed = recorder.has_failed and not was_failing
            except Exception as error:
                self.observer.on_error(self._source.name, explain(error))
            self.is_failing |= has_failed
            self.after_entry()
            gc.collect()
            if has_failed:
                return False
        return True

    def _ticks(self, recorder: Recorder, until: float) -> None:
        groups = [self._ticked] if self._source.config.atomic else [[table] for table in self._ticked]
        with ExitStack() as stack:
            tickers = [stack.enter_context(closing(Ticker(tables, recorder.id))) for tables in groups]
            while self._goes_on(until):
                began, has_failed, has_changed = time.monotonic(), False, False
                for ticker in tickers:
                    for outcome in recorder.noting(ticker.tick()):
                        self.observer.on_outcome(outcome)
                        has_failed |= isinstance(outcome, Failed)
                        has_changed |= isinstance(outcome, Loaded) and outcome.changed
                self.observer.on_tick(self._source.name, took := time.monotonic() - began)
                gc.collect(0)  # The collector is tuned for bulk work, and would wait for hundreds of ticks.
                if has_failed and not self.is_failing:
                    break
                # A query that is slow even without changes must not keep the source busy.
                pause = _LEAST_PAUSE_SECONDS if has_changed and not has_failed else 2 * took
                self.stop.wait(min(max(self._tick_seconds - took, pause), until - time.monotonic()))
            for ticker in tickers:
                for outcome in ticker.warnings():
                    self.observer.on_outcome(outcome)


class _Stopping(Observer):
    """Passes on a whole run's outcomes, and ends the run when asked."""

    def __init__(self, observer: Observer, stop: Event) -> None:
        self._observer, self._stop = observer, stop
        self.has_stopped = False
        """Whether an error has ended the run."""

    def say(self, line: str) -> None:
        self._observer.say(line)
        self._end_if_asked()

    def on_rows(self, table: Table[Any], rows: int) -> None:
        self._end_if_asked()

    def on_outcome(self, outcome: Outcome) -> None:
        self._observer.on_outcome(outcome)
        self._end_if_asked()

    def on_error(self, subject: str, message: str) -> None:
        self.has_stopped = True
        self._observer.on_error(subject, message)

    def _end_if_asked(self) -> None:
        if self._stop.is_set():
            raise Stopped
