"""Records reads in the audit trail: who, when and which tables, and never the query or a value."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import TypeVar

from lakehouse.errors import LakehouseError
from lakehouse.lake.lake import Lake
from lakehouse.privacy import audit

Batch = TypeVar("Batch")


def record_read(lake: Lake, tables: Iterable[object], through: str, user: str = "") -> None:
    """A reader who may not write to the lake reads all the same."""
    with suppress(LakehouseError, OSError):
        for table in tables:
            audit.record(lake.store, "read", str(table), through, user)


def record_query(lake: Lake, query: str, through: str, user: str = "") -> None:
    from lakehouse.privacy.queries import parse, tables_in

    parsed = parse(query)
    record_read(lake, tables_in(parsed) if parsed else ["(unknown)"], through, user)


def recorded_query(lake: Lake, query: str, batches: Iterator[Batch], through: str) -> Iterator[Batch]:
    """A query that fails has read nothing. One that runs is recorded before its first row is seen."""
    first = next(batches)
    record_query(lake, query, through)
    yield from chain([first], batches)
