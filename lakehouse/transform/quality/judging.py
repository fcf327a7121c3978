"""Gets Great Expectations' verdict on a day of any size, while showing it one piece at a time."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.checks import Check
from lakehouse.transform.quality import expectations
from lakehouse.transform.quality.conditions import is_of_one_row
from lakehouse.transform.quality.day_metrics import DayMetrics
from lakehouse.transform.quality.expectations import CannotRun, Metrics, Verdict
from lakehouse.transform.quality.frames import as_compared, to_frame
from lakehouse.transform.quality.row_buffer import SOURCE_ROW, RowBuffer, joined
from lakehouse.transform.quality.sorting import TooLongToSort, sorted_by, with_repeats

Pieces = Callable[[], Iterable[pa.Table]]
"""Reads a day's rows from their start."""

OF_UNIQUENESS = re.compile("columns?_(values_)?to_be_unique$")
OF_ORDER = re.compile("to_be_(increasing|decreasing)$")
_OF_SPREAD = re.compile("z_scores|outliers")
_OF_FIGURES = re.compile(
    "^expect_(table_|column_(to_exist|type_to|distinct_values|kl_div|most_common|proportion_of|quantile"
    "|unique_value_count|(min|max|sum|mean|median|stdev)_to))"
)
_OF_NUMBERS = re.compile("_(sum|mean|stdev)_to|z_scores|outliers")
_NUMBERS = (pa.int64(), pa.float64(), pa.bool_(), pa.null())
_LONG_BYTES, _SHOWN_CHARACTERS = 200, 100
_PLACE = "#place"


@dataclass(frozen=True)
class Judge:
    """One check, with its columns under their flat names. Offending rows are named by `SOURCE_ROW`."""

    check: Check
    arguments: dict[str, Any]
    long_decimals: Collection[str]
    max_held: int

    @cached_property
    def expectation(self) -> Any:
        return expectations.build(self.check, self.arguments)

    @property
    def columns(self) -> list[str]:
        """Those of a check on one column, or on a list of them."""
        return list(self.arguments.get("column_list") or [self.arguments["column"]])

    def verdicts(self, pieces: Pieces) -> list[Verdict]:
        """They add up to the verdict on all the rows."""

        def compared() -> Iterator[pa.Table]:
            return (as_compared(rows, self.check.type, self.long_decimals) for rows in pieces())

        if expectations.needs_no_other_row(self.check):
            return list(map(self.on, compared()))
        try:
            return self._on_day(compared)
        except TooLongToSort:
            return self._at_once(compared)

    def on(self, rows: pa.Table, of_day: Metrics | None = None) -> Verdict:
        name_rows = self.check.on_fail == "reject"
        verdict = expectations.evaluate(
            self.expectation, self._frame(rows), name_rows=name_rows, of_day=of_day
        )
        if not len(verdict.offending_rows):
            return verdict
        return replace(verdict, offending_rows=rows[SOURCE_ROW].to_numpy()[verdict.offending_rows])

    def _frame(self, rows: pa.Table) -> Any:
        shown = [name for name in rows.schema.names if name not in (SOURCE_ROW, _PLACE)]
        return to_frame(rows.select(shown), self.check.type)

    def _on_day(self, pieces: Pieces) -> list[Verdict]:
        first = list(islice(pieces(), 2))
        if len(first) < 2:
            return list(map(self.on, first))
        kind, example = self.check.type, first[0]
        del first
        if condition := self.arguments.get("row_condition"):
            return self._on_chosen(pieces, example) if is_of_one_row(condition) else self._at_once(pieces)
        if "unique" in kind:
            pieces = partial(_with_digests, pieces)
        if OF_UNIQUENESS.search(kind):
            return list(self._on_repeats(pieces))
        if OF_ORDER.search(kind):
            return list(self._in_order(pieces))
        if _OF_NUMBERS.search(kind) and example[self.columns[0]].type not in _NUMBERS:
            return self._at_once(pieces)
        if _OF_SPREAD.search(kind):
            return self._on_spread(pieces)
        if _OF_FIGURES.search(kind):
            return [self.on(example, self._metrics(pieces))]
        return self._at_once(pieces)

    def _metrics(self, pieces: Pieces) -> Metrics | None:
        """None for a column without values, of which one piece shows all."""
        column = "to_exist" not in self.check.type and self.arguments.get("column")
        if column and all(rows[column].null_count == rows.num_rows for rows in pieces()):
            return None
        return DayMetrics(pieces, self._frame, self.arguments)

    def _on_chosen(self, pieces: Pieces, example: pa.Table) -> list[Verdict]:
        """Applies the `row_condition` first."""
        chosen = RowBuffer(
            rows.take(expectations.meeting_condition(self.expectation, self._frame(rows)))
            for rows in pieces()
        )
        if not chosen.rows:
            return [self.on(example)]
        others = self.arguments.keys() - {"row_condition", "condition_parser"}
        return replace(self, arguments={name: self.arguments[name] for name in others})._on_day(chosen.pieces)

    def _on_repeats(self, pieces: Pieces) -> Iterator[Verdict]:
        """Shows only the rows that repeat or have nulls, for which the expectation has rules of its own."""
        if count := _count_if_rising(pieces(), self.columns[0]):
            yield Verdict.of_rows(count)
            return
        repeated = RowBuffer()
        for rows, repeats in with_repeats(_numbered(pieces()), self.columns):
            repeated.add(rows.filter(repeats))
            has_null = np.logical_or.reduce([rows[name].is_null().to_numpy() for name in self.columns])
            yield Verdict.of_rows(int((~repeats & ~has_null).sum()))
            if others := rows.filter(~repeats & has_null):
                yield self.on(others)
        for rows in sorted_by(repeated.pieces(), [_PLACE]):
            twice = self.on(joined([rows, rows]))  # A row's twin may be in another piece.
            unexpected, count, ignored = (each // 2 for each in twice.counts or ())
            yield replace(
                twice,
                samples=twice.samples[:unexpected],
                counts=(unexpected, count, ignored),
                offending_rows=twice.offending_rows[:unexpected],
            )

    def _in_order(self, pieces: Pieces) -> Iterator[Verdict]:
        """Shows each piece behind the last value before it, which passes for being the first."""
        last = None
        for piece in pieces():
            rows = joined([last, piece]) if last else piece
            yield self.on(rows)
            yield Verdict.of_rows(-1 if last else 0)
            last = rows.take(np.flatnonzero(rows[self.columns[0]].is_valid())[-1:])

    def _on_spread(self, pieces: Pieces) -> list[Verdict]:
        """Each piece is held against the day's figures, and counts its own rows."""
        of_day = self._metrics(pieces)

        @cache
        def known(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
            return of_day(name, dict(options)) if of_day else NotImplemented

        def figure(name: str, options: dict[str, Any]) -> Any:
            return known(name, tuple(options.items())) if name.startswith("column.") else NotImplemented

        return [self.on(rows, figure) for rows in pieces()]

    def _at_once(self, pieces: Pieces) -> list[Verdict]:
        held, size = [], 0
        for rows in pieces():
            held.append(rows)
            size += rows.nbytes
            if size > self.max_held:
                raise CannotRun(
                    f"it needs the whole day at once, and its columns have more than {self.max_held / 1e6:g} "
                    "MB. Make it a dbt test, or give the check a higher `max_held`"
                )
        return [self.on(joined(held))]


def _count_if_rising(pieces: Iterable[pa.Table], column: str) -> int | None:
    """Whole numbers that only rise, as ids often do, are unique without being sorted."""
    count, last = 0, np.empty(0, np.int64)
    for rows in pieces:
        if rows[column].type != pa.int64() or rows[column].null_count:
            return None
        values = np.concatenate([last, rows[column].to_numpy()])
        if (values[1:] <= values[:-1]).any():
            return None
        count, last = count + rows.num_rows, values[-1:]
    return count


def _with_digests(pieces: Pieces) -> Iterator[pa.Table]:
    """Long values as their start and their SHA-256, which take far less to sort."""
    for rows in pieces():
        for place, values in enumerate(rows.columns):
            if values.type not in (pa.string(), pa.binary()):
                continue
            is_long = pc.greater(pc.binary_length(values), _LONG_BYTES).fill_null(False).combine_chunks()
            if is_long.true_count:
                digests = pa.array(map(_digest, values.filter(is_long).to_pylist()), values.type)
                shortened = pc.replace_with_mask(values.combine_chunks(), is_long, digests)
                rows = rows.set_column(place, rows.field(place), shortened)
        yield rows


def _digest(value: str | bytes) -> str | bytes:
    if isinstance(value, str):
        return value[:_SHOWN_CHARACTERS] + hashlib.sha256(value.encode()).hexdigest()
    return value[:_SHOWN_CHARACTERS] + hashlib.sha256(value).digest()


def _numbered(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    start = 0
    for rows in pieces:
        yield rows.append_column(_PLACE, pa.array(np.arange(start, start := start + rows.num_rows)))
