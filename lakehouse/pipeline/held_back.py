"""Names the tables that did not load because another table of their source failed."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from datetime import date
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.suggestions import some_of
from lakehouse.errors import LakehouseError
from lakehouse.pipeline.outcomes import Warned
from lakehouse.sources.reader import open_reader


def held_back(tables: Collection[Table[Any]], days: Sequence[date] = ()) -> Iterator[Warned]:
    if not tables:
        return
    when = f" on {min(days)}" if days else ""
    when += f" and {len(days) - 1:,} more" if len(days) > 1 else ""
    yield Warned(
        next(iter(tables)).source.name,
        f"held back{when} by the failure of another table: {some_of(table.name for table in tables)}. "
        "A source's tables commit together; with `atomic: false` each loads by itself.",
    )


def held_back_by(
    error: Exception, tables: Collection[Table[Any]], culprit: Table[Any] | None = None
) -> Iterator[Warned]:
    """For an error that stops a run, if it is one table's: the `culprit`'s, or that of the one it names."""
    others = [table for table in tables if table is not culprit] if culprit else unnamed(error, tables)
    if others and _can_be_read(others[0]):
        yield from held_back(others)


def unnamed(error: Exception, tables: Collection[Table[Any]]) -> list[Table[Any]]:
    """If the error names some of the tables, the others."""
    others = [table for table in tables if not re.search(rf"\b{re.escape(str(table))}(\b|__)", str(error))]
    return others if len(others) < len(tables) else []


def _can_be_read(table: Table[Any]) -> bool:
    """Tells one table's fault from the whole source's, such as a wrong password."""
    with suppress(LakehouseError), closing(open_reader(table.source)) as reader:
        reader.check(table)
        return True
    return False
