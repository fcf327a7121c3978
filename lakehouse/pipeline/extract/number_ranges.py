"""Gives each day of a table whose cursor is a rising number the numbers that were new on that day.

A day is then read like any other, so while it is open it finds a number that commits after a greater one.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.days import ONE_DAY, NumberRange
from lakehouse.config.project import Table
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import RawManifest
from lakehouse.lake.raw_day import RawDay
from lakehouse.sources.reader import WindowReader
from lakehouse.transform.cursor import FieldReader


def days_of_numbers(numbers: pa.Array, raws: Mapping[date, RawManifest]) -> pa.Array:
    """Null for a number that no day has reached yet."""
    ends = {day: raw.numbers.last for day, raw in sorted(raws.items()) if raw.numbers}
    ends = {day: last for day, last in ends.items() if last is not None}
    values = numbers.cast(pa.int64(), safe=False).fill_null(np.iinfo(np.int64).min).to_numpy()
    places = np.searchsorted(np.maximum.accumulate(np.array([*ends.values()], np.int64)), values)
    return pa.array([*ends, None], pa.date32()).take(places)


class NumberRanges:
    """The ranges of one table's days. For any other cursor it does nothing."""

    def __init__(self, table: Table[Any], lake: Lake, reader: WindowReader) -> None:
        self._table, self._lake, self._reader = table, lake, reader
        self._is_rising: bool | None = None

    def assign(self, raw: RawDay, *, is_closing: bool = False) -> None:
        """Sets the day's window. Today takes the numbers that no earlier day has."""
        if self._is_rising is False or (kind := self._reader.cursor_numbers(self._table)) is None:
            self._is_rising = False
            return
        # Ids may grow to look like times, and a table may be emptied.
        self._is_rising = kind == "rising" or any(each.numbers for each in self._days.values())
        if not self._is_rising:
            return
        day, held, today = raw.day, raw.manifest, self._table.source.project.today()
        ends = {each: end for each, end in self._ends.items() if end is not None}
        after = max((end for each, end in ends.items() if each < day), default=None)
        last = held.numbers.last if held and held.numbers else ends.get(day)
        is_sealed = held and held.state == "sealed"
        if held and held.numbers and is_sealed:
            after = held.numbers.after
        if day == today or (is_closing and day == today - ONE_DAY and not is_sealed and today not in ends):
            known = [self._reader.greatest_number(self._table), last]
            last = max((each for each in known if each is not None), default=None)
        self._ends[day] = last
        raw.window = replace(raw.window, numbers=NumberRange(after, last))

    @cached_property
    def _days(self) -> dict[date, RawManifest]:
        return self._lake.raw_days(self._table)

    @cached_property
    def _ends(self) -> dict[date, int | None]:
        return {
            day: each.numbers.last if each.numbers else self._stored(each) for day, each in self._days.items()
        }

    def _stored(self, raw: RawManifest) -> int | None:
        """The greatest number of a day that was read by a time."""
        numbers = FieldReader(self._table).numbers
        found = (pc.max(numbers(batch)).as_py() for batch in self._lake.read(raw.files))
        return max((each for each in found if each is not None), default=None)
