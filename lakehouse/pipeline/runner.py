"""Loads one source for the command or for Python: plans its days, runs them, retries and keeps the log."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import date
from functools import partial
from typing import Any, TypeVar

from lakehouse.config.days import days_between
from lakehouse.config.project import Table
from lakehouse.core.redaction import explain
from lakehouse.errors import RETRY_DELAYS, PermanentError, is_retryable
from lakehouse.lake.lake import open_lake
from lakehouse.lake.run_log import Caller
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.held_back import held_back_by
from lakehouse.pipeline.isolation import plan_tables, run_tables
from lakehouse.pipeline.observer import Observer
from lakehouse.pipeline.outcomes import Layer
from lakehouse.pipeline.planning import planned_work
from lakehouse.pipeline.recording import Recorder
from lakehouse.pipeline.sweep.resync import Resync, prepare_resync
from lakehouse.pipeline.work import Work, consecutive

Result = TypeVar("Result")


def load_source(
    tables: Sequence[Table[Any]],
    days: tuple[date, date] | None,
    options: ExtractOptions,
    caller: Caller,
    observer: Observer,
    resync: Resync | None = None,
) -> set[Table[Any]]:
    """Returns the tables that failed. Without `days`, it takes those that are due, then the sweeps."""
    source = tables[0].source
    recorder = Recorder(f"load_{source.name}", tables, caller, days=set(days_between(*days) if days else ()))

    def plan() -> Work:
        try:
            work, refused = plan_tables(
                tables, partial(planned_work, days=days, lake=open_lake(source.project))
            )
        except PermanentError as error:
            for warning in held_back_by(error, tables):
                observer.on_outcome(warning)
            raise
        for failure in recorder.noting(refused):
            observer.on_outcome(failure)
        return work

    def run(chosen: Sequence[Table[Any]], span: list[date]) -> None:
        layers = {table: set(Layer) for table in chosen}
        with closing(run_tables(layers, span, options, recorder.id, observer.on_rows)) as outcomes:
            for outcome in recorder.noting(outcomes):
                observer.on_outcome(outcome)

    def sweep() -> None:
        chosen = [each for each in tables if resync or each.config.is_swept]
        failing = recorder.failing
        if loaded := [each for each in chosen if each not in failing]:
            from lakehouse.pipeline.sweep.sweep import sweep_due

            for outcome in recorder.noting(sweep_due(loaded, recorder.id, resync)):
                observer.on_outcome(outcome)

    def run_all(work: Work) -> None:
        errors = []
        for chosen, span in consecutive(work):
            try:
                with_retries(partial(run, chosen, span))
            except Exception as error:
                errors.append(error)
                if source.config.atomic:
                    break
        if errors:
            raise errors[0]

    def with_retries(attempt: Callable[[], Result]) -> Result:
        for delay in RETRY_DELAYS:
            try:
                return attempt()
            except Exception as error:
                if not is_retryable(error):
                    raise
                observer.say(f"{source.name}: trying again after: {explain(error)}")
            time.sleep(delay * random.uniform(0.5, 1.5))  # Runs that collided should not meet again.
        return attempt()

    try:
        with recorder.recording():
            if resync:
                with_retries(partial(prepare_resync, tables))
            work = with_retries(plan)
            recorder.days = set(work)
            if work:
                title = f"{source.name}: {min(work)}" + (f" to {max(work)}" if len(work) > 1 else "")
                with observer.stage(title, sum(map(len, work.values()))):
                    run_all(work)
            if days is None:
                with_retries(sweep)
    except Exception as error:
        observer.on_error(source.name, explain(error))
    return recorder.failed_tables
