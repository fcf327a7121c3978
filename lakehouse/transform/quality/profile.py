"""A day's first rows and each column's nulls, range and distinct count, in bounded memory."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.names import RESERVED
from lakehouse.core.columns.schema import Column, spell_path
from lakehouse.core.columns.types import TEXT
from lakehouse.lake.manifest import ColumnProfile
from lakehouse.transform.shape_rules import folded_path, folded_reference
from lakehouse.transform.values import plain_values

MOST_DISTINCT = 1000
_LONGEST_DISTINCT_BYTES = 2**20
_PREVIEW_ROWS = 5
_PREVIEW_CHARACTERS = 60


@dataclass
class _Tally:
    preview: list[str | None]
    distinct: pa.Array | None
    nulls: int = 0
    low: Any = None
    high: Any = None


class Profiler:
    """Gathers the column statistics of one flat table, batch by batch."""

    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}

    def add(self, batch: pa.RecordBatch) -> None:
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if name in RESERVED:
                continue
            if name not in self._tallies:
                first = plain_values(array[:_PREVIEW_ROWS], TEXT).text().to_pylist()
                self._tallies[name] = _Tally(
                    [each and each[:_PREVIEW_CHARACTERS] for each in first], array[:0]
                )
            tally = self._tallies[name]
            tally.nulls += array.null_count
            if tally.distinct is not None:
                tally.distinct = _united(tally.distinct, array)
            if array.type not in (pa.string(), pa.binary(), pa.bool_()) and array.null_count < len(array):
                extremes = [*pc.min_max(array).as_py().values(), tally.low, tally.high]
                tally.low, tally.high = (
                    pick(each for each in extremes if each is not None) for pick in (min, max)
                )

    def columns(self, hidden: Container[str]) -> dict[str, ColumnProfile]:
        profiles = {}
        for name, tally in self._tallies.items():
            distinct = None if tally.distinct is None else len(tally.distinct) - tally.distinct.null_count
            span = None if tally.low is None or name in hidden else (str(tally.low), str(tally.high))
            preview = () if name in hidden else tuple(tally.preview)
            profiles[name] = ColumnProfile(nulls=tally.nulls, distinct=distinct, range=span, preview=preview)
        return profiles


def _united(known: pa.Array, array: pa.Array) -> pa.Array | None:
    """None once there are too many to count. A look at the start spares hashing a column of ids."""
    for part in (array[: 2 * MOST_DISTINCT], array[2 * MOST_DISTINCT :]):
        if len(part):
            known = pc.unique(pa.chunked_array([known, part]))
        if len(known) > MOST_DISTINCT or known.nbytes > _LONGEST_DISTINCT_BYTES:
            return None
    return known


def describe_distinct(profile: ColumnProfile) -> str:
    return "many" if profile.distinct is None else f"{profile.distinct:,}"


def describe_column(column: Column, descriptions: dict[str, str]) -> str | None:
    """What the YAML says about the column, and the source field that it comes from."""
    if not column.path:
        return None
    # A dot may be part of a name, as in `Inv. No`.
    written = {folded_path((reference,)): text for reference, text in descriptions.items()}
    written |= {folded_reference(reference): text for reference, text in descriptions.items()}
    said = (
        descriptions.get(spell_path(column.path))
        or written.get(folded_path(column.path))
        or written.get(column.name, "")
    )
    return f"{said} (from {spell_path(column.path)})".strip() if column.role == "data" else None
