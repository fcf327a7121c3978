"""Runs one day's steps: independent ones side by side, and each after those that it depends on."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from datetime import date
from graphlib import TopologicalSorter
from threading import Event
from typing import Any

from lakehouse.config import days
from lakehouse.config.project import Step
from lakehouse.core.redaction import redact
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import DataError
from lakehouse.lake.lake import open_lake
from lakehouse.steps.failures import describe_failure
from lakehouse.steps.fan_out import ItemResult, refuse_shared_files, run_items
from lakehouse.steps.items import Item, find_items
from lakehouse.steps.ledger import Attempt, Ending
from lakehouse.steps.scheduler import Scheduler
from lakehouse.steps.script import run_script
from lakehouse.steps.spark_output import run_spark_script
from lakehouse.steps.statements import bind
from lakehouse.steps.variables import Variables, call_function, day_variables, share_a_file

_STEPS_AT_ONCE = 4
_SECONDS_BETWEEN_SAVES = 1  # A run that is killed repeats the items that ended since the last.
_FAILURES_NAMED = 5


@dataclass(frozen=True)
class StepResult:
    """How one step ended on one day."""

    step: Step
    ending: Ending
    message: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0
    items: Sequence[ItemResult] = ()


class DayRun:
    """Runs one day's steps in threads, and records each attempt in the ledger."""

    def __init__(
        self,
        scheduler: Scheduler,
        day: date,
        run_id: str,
        log: Callable[[str], None],
        register_inputs: Callable[[Step], None],
    ) -> None:
        self._scheduler = scheduler
        self._day = day
        self._run_id = run_id
        self._log = log
        self._register_inputs = register_inputs
        self._stopping = Event()

    def run(self, steps: Collection[Step], *, only_due: bool, edits: bool = False) -> Iterator[StepResult]:
        """Without `only_due`, every one of these steps runs, whatever became of those outside them."""
        order = TopologicalSorter({step: [each for each in step.parents if each in steps] for step in steps})
        order.prepare()
        running: set[Future[StepResult]] = set()
        with ThreadPoolExecutor(_STEPS_AT_ONCE) as threads:
            try:
                while order.is_active():
                    for step in order.get_ready():
                        if only_due and not self._scheduler.is_due(step, self._day, edits=edits):
                            order.done(step)
                            continue
                        before = self._parent_endings(step, None if only_due else steps)
                        self._record(StepResult(step, "started"))
                        running.add(threads.submit(self._attempt, step, before))
                    finished, running = wait(running, return_when=FIRST_COMPLETED)
                    for result in map(Future.result, finished):
                        self._record(result)
                        order.done(result.step)
                        yield result
            finally:
                self._stopping.set()
                threads.shutdown(cancel_futures=True)

    def _parent_endings(self, step: Step, among: Collection[Step] | None) -> list[Ending]:
        """How its parents in `among` ended. With None: all its parents, and its tables and models."""
        parents = [each for each in step.parents if among is None or each in among]
        endings = [self._scheduler.ledger.attempts(each)[self._day].ending for each in parents]
        if among is None:
            endings.append("failed" if self._scheduler.has_failed_input(step, self._day) else "succeeded")
        return endings

    def _record(self, result: StepResult) -> None:
        step, scheduler = result.step, self._scheduler
        inputs, code = scheduler.inputs(step, self._day), scheduler.code(step)
        last = scheduler.ledger.attempts(step).get(self._day)
        # Items that succeeded count until the step does, or until it or what it reads has changed.
        is_retry = last and result.ending != "succeeded" and (last.inputs, last.code) == (inputs, code)
        attempt = Attempt(
            ending=result.ending,
            inputs=inputs,
            code=code,
            at=days.now(),
            seconds=result.seconds,
            done_items=last.done_items if last and is_retry else (),
        )
        scheduler.ledger.record(step, self._day, attempt)

    def _attempt(self, step: Step, before: list[Ending]) -> StepResult:
        if result := _result_without_running(step, before):
            return result
        started = time.monotonic()
        try:
            variables = day_variables(step, days.Window(self._day_of_work(step), step.project.zone))
            if not _condition_is_met(step, variables):
                return StepResult(step, "skipped", "its condition does not hold")
            if step.config.sql and step.config.spark:
                # It reads through the catalog, where a missing day would pass for an empty one.
                self._register_inputs(step)
            if step.config.for_each:
                result = self._fan_out(step, variables)
            else:
                result = StepResult(step, "succeeded", metadata=self._work(step, variables))
        except Exception as error:
            result = StepResult(step, "failed", describe_failure(error))
        return replace(result, seconds=time.monotonic() - started)

    def _day_of_work(self, step: Step) -> date:
        """Where days export to one file, the latest of them writes it, in whatever order they run."""
        if not step.config.export or step.config.export.table:
            return self._day
        attempts = self._scheduler.ledger.attempts(step)
        later = [day for day in attempts if day > self._day and attempts[day].ending == "succeeded"]
        return max((day for day in later if share_a_file(step, day, self._day)), default=self._day)

    def _fan_out(self, step: Step, variables: Variables) -> StepResult:
        ledger, items = self._scheduler.ledger, find_items(step, variables)
        refuse_shared_files(step, items, variables)
        attempt = ledger.attempts(step)[self._day]
        done, results, saved_at = {*attempt.done_items}, [], time.monotonic()
        left = [item for item in items if item.id not in done]

        def work(item: Item) -> dict[str, Any]:
            return self._work(step, variables | item.variables, f" [{item.label}]")

        for result in run_items(step, left, work, self._stopping):
            results.append(result)
            done |= set() if result.error else {result.item.id}
            if len(results) == len(left) or time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES:
                ledger.record(step, self._day, attempt.model_copy(update={"done_items": tuple(sorted(done))}))
                saved_at = time.monotonic()
        metadata = {"items": len(items), "items done before": len(items) - len(left)}
        if not (failed := [each for each in results if each.error]):
            return StepResult(step, "succeeded", metadata=metadata, items=results)
        causes = (f"{each.item.label}: {each.error}" for each in failed[:_FAILURES_NAMED])
        message = "\n".join([f"{len(failed):,} of {len(items):,} items failed.", *causes])
        return StepResult(step, "failed", redact(message), items=results)

    def _work(self, step: Step, variables: Variables, item: str = "") -> dict[str, Any]:
        config = step.config
        if config.export:
            from lakehouse.steps.export import run_export

            return run_export(step, variables, self._stopping)
        if config.sql and not config.spark:
            _run_sql(step, step.project.path(config.sql).read_text(encoding="utf-8-sig"), variables)
            return {}

        def log(line: str) -> None:
            self._log(redact(f"{step} {self._day}{item}: {line}"))

        run = run_spark_script if config.spark else run_script
        return run(step, variables, self._run_id, log, self._stopping)


def _result_without_running(step: Step, before: list[Ending]) -> StepResult | None:
    """The result of a step that `run_on` keeps from running, or None if it may run."""
    has_failure = not {*before} <= {"succeeded", "skipped"}
    if step.config.run_on == "failure" and before and not has_failure:
        return StepResult(step, "skipped", "nothing that it depends on failed")
    if step.config.run_on == "success" and has_failure:
        return StepResult(step, "held back", "something that it depends on failed")
    if step.config.run_on == "success" and "skipped" in before:
        return StepResult(step, "skipped", "a step that it depends on was skipped")
    return None


def _condition_is_met(step: Step, variables: Variables) -> bool:
    condition = step.config.when
    if condition is None:
        return True
    if condition.python:
        return bool(call_function(step, condition.python, variables))
    row = _run_sql(step, condition.sql or "", variables)
    return bool(row and row[0])


def _run_sql(step: Step, sql: str, variables: Variables) -> tuple[Any, ...] | None:
    if not (statements := bind(sql, variables)):
        raise DataError("The SQL holds no statement.")
    with open_warehouse(step.project, open_lake(step.project)) as warehouse:
        return warehouse.run_statements(statements)
