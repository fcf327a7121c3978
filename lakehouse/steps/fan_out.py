"""Runs a step for each of its items, several at once. An item that fails does not stop the others."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from lakehouse.config.project import Step
from lakehouse.errors import DataError
from lakehouse.steps.failures import describe_failure
from lakehouse.steps.items import Item
from lakehouse.steps.variables import Variables


@dataclass(frozen=True)
class ItemResult:
    """How one item ended."""

    item: Item
    error: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0


def run_items(
    step: Step, items: Collection[Item], work: Callable[[Item], dict[str, Any]], stopping: Event
) -> Iterator[ItemResult]:
    """Results come as the items end."""

    def attempt(item: Item) -> ItemResult:
        if stopping.is_set():
            return ItemResult(item, "The run was interrupted.")
        started = time.monotonic()
        try:
            return ItemResult(item, None, work(item), time.monotonic() - started)
        except Exception as error:
            return ItemResult(item, describe_failure(error), seconds=time.monotonic() - started)

    assert step.config.for_each
    with ThreadPoolExecutor(step.config.for_each.at_once, thread_name_prefix="item") as threads:
        yield from (each.result() for each in as_completed([threads.submit(attempt, item) for item in items]))


def refuse_shared_files(step: Step, items: Collection[Item], variables: Variables) -> None:
    if config := step.config.export:
        from lakehouse.steps.export.files import address

        # Some file systems do not tell `North` from `north`, and neither do their users.
        names = {address(step, config, variables | item.variables)[1].casefold() for item in items}
        if len(names) < len(items):
            raise DataError("Two items would write the same file. Put their variables in `to`, as {name}.")
