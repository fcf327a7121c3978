"""Keeps one table's failure from the other tables of a source with `atomic: false`."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from datetime import date
from graphlib import CycleError, TopologicalSorter
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.redaction import explain
from lakehouse.errors import PermanentError
from lakehouse.hiding import shown
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.held_back import held_back_by
from lakehouse.pipeline.outcomes import Failed, Layer, Loaded, Outcome
from lakehouse.pipeline.source_run import SourceRun
from lakehouse.pipeline.work import Work

_OUTAGE = 3  # So many tables in a row with a transient error show that the source itself is down.


def run_tables(
    layers: Mapping[Table[Any], set[Layer]],
    days: Sequence[date],
    options: ExtractOptions,
    load_id: str,
    on_rows: Callable[[Table[Any], int], None] = lambda *_: None,
) -> Generator[Outcome, None, None]:
    """Runs some tables of one source, together or each by itself.

    An error that a retry may help is raised once the other tables have had their turn.
    """
    source = next(iter(layers)).source
    if source.config.atomic:
        run = None
        try:
            yield from (run := SourceRun(source, layers, options, load_id, on_rows)).run(days)
        except PermanentError as error:
            yield from held_back_by(error, layers, run.stopped_by if run else None)
            raise
        return
    errors: list[Exception] = []
    in_a_row = 0
    for table in _referenced_first(layers):
        done: set[date] = set()
        try:
            run = SourceRun(source, {table: layers[table]}, options, load_id, on_rows)
            with closing(run.run(days)) as outcomes:
                for outcome in outcomes:
                    if isinstance(outcome, Loaded | Failed):
                        done.add(outcome.day if isinstance(outcome, Failed) else outcome.manifest.ds)
                    yield outcome
            in_a_row = 0
        except PermanentError as error:
            yield _failure(table, min({*days} - done, default=days[-1]), error)
        except Exception as error:
            errors.append(error)
            if (in_a_row := in_a_row + 1) == _OUTAGE:
                break
    if errors:
        raise errors[0]


def plan_tables(
    tables: Sequence[Table[Any]], plan: Callable[[Sequence[Table[Any]]], Work]
) -> tuple[Work, list[Failed]]:
    """The work of the tables that can be planned, and why the others cannot."""
    try:
        return plan(tables), []
    except PermanentError:
        if tables[0].source.config.atomic:
            raise
    work: dict[date, list[Table[Any]]] = {}
    failures = []
    for table in tables:
        try:
            for day in plan([table]):
                work.setdefault(day, []).append(table)
        except PermanentError as error:
            failures.append(_failure(table, table.source.project.today(), error))
    return work, failures


def _failure(table: Table[Any], day: date, error: Exception) -> Failed:
    return Failed(str(table), day, shown(explain(error), [table]))


def _referenced_first(tables: Iterable[Table[Any]]) -> list[Table[Any]]:
    """A `references` check looks for its values in the warehouse."""
    targets = {
        table: [table.referenced(target)[0] for target in table.config.references.values()]
        for table in tables
    }
    with suppress(CycleError):
        others = {table: [each for each in targets[table] if each is not table] for table in targets}
        return [table for table in TopologicalSorter(others).static_order() if table in targets]
    return list(targets)
