"""The items of a step's `for_each`: each gives its run of the step some more variables."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from lakehouse.config.project import Step
from lakehouse.config.steps import check_variable_name
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import DataError
from lakehouse.lake.lake import open_lake
from lakehouse.lake.manifest import fingerprint
from lakehouse.steps.pipes import as_text
from lakehouse.steps.results import query_result
from lakehouse.steps.statements import with_literals
from lakehouse.steps.variables import Variables, call_function

MOST_ITEMS = 10_000
_LONGEST_LABEL = 200


@dataclass(frozen=True)
class Item:
    """One row of the query, or one item of the function."""

    variables: Variables
    label: str
    """For messages and for Dagster."""
    id: str
    """The same for the same values, in whatever order the items come."""


def find_items(step: Step, variables: Variables) -> list[Item]:
    """An item that comes twice runs once."""
    assert step.config.for_each
    if function := step.config.for_each.python:
        rows = call_function(step, function, variables, then=_as_rows)
    else:
        rows = list(islice(_query_rows(step, step.config.for_each.sql or "", variables), MOST_ITEMS + 1))
    if len(rows) > MOST_ITEMS:
        raise DataError(f"`for_each` gives more than {MOST_ITEMS:,} items. Group them.")
    names = {name for row in rows for name in row}
    for name in sorted(names, key=str):
        try:
            check_variable_name(str(name), taken=variables)
        except ValueError as error:
            raise DataError(f"`for_each`: {error}.") from None
    hidden = _sensitive(step, names)
    by_id = {fingerprint({name: as_text(row[name]) for name in sorted(row)})[:16]: row for row in rows}
    return [Item(row, _label(row, number, hidden), key) for number, (key, row) in enumerate(by_id.items(), 1)]


def _as_rows(items: Any) -> list[Variables]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"`for_each` needs a list of items, not {type(items).__name__}")
    return [
        dict(each) if isinstance(each, Mapping) else {"item": each} for each in islice(items, MOST_ITEMS + 1)
    ]


def _query_rows(step: Step, query: str, variables: Variables) -> Iterator[Variables]:
    with (
        open_warehouse(step.project, open_lake(step.project)) as warehouse,
        closing(query_result(warehouse, with_literals(query, variables, warehouse.literal))) as batches,
    ):
        for batch in batches:
            yield from batch.to_pylist()


def _sensitive(step: Step, names: Iterable[str]) -> set[str]:
    """All of them, if the query could have made one from a `sensitive` column."""
    if not any(table.config.sensitive for table in step.project.tables):
        return set()
    from lakehouse.privacy.sensitive_results import may_give_sensitive

    query = step.config.for_each.sql if step.config.for_each else None
    return {*names} if may_give_sensitive(step.project, open_lake(step.project), query, names) else set()


def _label(row: Variables, number: int, hidden: set[str]) -> str:
    shown = ", ".join(f"{name}={as_text(value)}" for name, value in row.items() if name not in hidden)
    return shown[:_LONGEST_LABEL] or f"item {number}"
