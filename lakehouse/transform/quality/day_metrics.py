"""The figures by which Great Expectations judges a column, for a day that is read in pieces.

Its own code computes whatever adds up over the pieces, and gives every verdict.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lakehouse.transform.quality import expectations
from lakehouse.transform.quality.expectations import OutlierStatistics
from lakehouse.transform.quality.row_buffer import RowBuffer, joined
from lakehouse.transform.quality.sorting import runs, sorted_by

_MOST_TIES = 1000
_SUMMED_AT_ONCE = 2**16


class DayMetrics:
    """`pieces` reads the day from its start, and `to_frame` gives a piece as the expectation sees it."""

    def __init__(
        self,
        pieces: Callable[[], Iterable[pa.Table]],
        to_frame: Callable[[pa.Table], Any],
        arguments: dict[str, Any],
    ) -> None:
        self._pieces, self._to_frame = pieces, to_frame
        self._column, self._value_set = arguments.get("column", ""), arguments.get("value_set") or []

    def __call__(self, name: str, options: dict[str, Any]) -> Any:
        """`NotImplemented` for a metric that is the same in every piece, or follows from other metrics."""

        def of_each(pieces: Iterable[pa.Table], metric: str = name, **changed: Any) -> Iterator[Any]:
            for rows in pieces:
                yield expectations.metric(metric, self._to_frame(rows), self._column, options | changed)

        match name.removeprefix("column."):
            case "table.row_count":
                return self._rows_and_nulls[0]
            case "min" | "max":
                ends = [end for end in of_each(self._present()) if not pd.isna(end)]
                return (min if name == "column.min" else max)(ends, default=None)
            case "sum":
                return self._sum()
            case "mean":
                return self._mean
            case "standard_deviation":
                return self._deviation
            case "median":
                return self._between_ranks([0.5])[0][0].median()
            case "quantile_values":
                return self._quantiles(options["quantiles"], options.get("allow_relative_error") or "nearest")
            case "outlier_statistics" if options["method"] == "iqr":
                first, third = map(float, self._quantiles([0.25, 0.75], "linear"))
                return OutlierStatistics(first, third, third - first)
            case "outlier_statistics":
                spread = None if math.isnan(self._deviation) else self._deviation
                return OutlierStatistics.symmetric(float(self._mean), spread)
            case "most_common_value":
                return self._most_common()
            case "value_counts":
                return self._value_counts()
            case "distinct_values.count":
                return self._distinct.rows
            case "distinct_values.not_in_set.count":
                return sum(of_each(self._distinct.pieces()))
            case "distinct_values.not_in_set":
                return list(islice(chain.from_iterable(of_each(self._distinct.pieces())), options["limit"]))
            case "distinct_values.missing_from_column" | "distinct_values.missing_from_column.count":
                listing = name.removesuffix(".count")
                lacking = of_each(self._distinct.pieces(), listing, limit=len(self._value_set))
                missing = set.intersection(*map(set, lacking))
                return list(missing) if name == listing else len(missing)
            case "histogram":
                return sum(map(np.array, of_each(self._pieces()))).tolist()  # type: ignore[union-attr]
            case _ if name.startswith("column") and name.endswith("count"):
                return sum(of_each(self._pieces()))
        return NotImplemented

    def _present(self) -> Iterator[pa.Table]:
        return (present for rows in self._pieces() if (present := rows.select([self._column]).drop_null()))

    def _series(self, rows: pa.Table) -> Any:
        return self._to_frame(rows)[self._column]

    @cached_property
    def _rows_and_nulls(self) -> list[int]:
        counts = [(rows.num_rows, rows[self._column or 0].null_count) for rows in self._pieces()]
        return list(map(sum, zip(*counts, strict=True)))

    @property
    def _count(self) -> int:
        rows, nulls = self._rows_and_nulls
        return rows - nulls

    def _sum(self) -> Any:
        if next(iter(self._pieces()))[self._column].type == pa.float64():
            return self._total(lambda values: values)
        return np.sum([self._series(rows).sum() for rows in self._pieces()])

    @cached_property
    def _mean(self) -> Any:
        return self._total(lambda values: values) / self._count

    @cached_property
    def _deviation(self) -> Any:
        squares = self._total(lambda values: (self._mean - values) ** 2)
        return math.sqrt(squares / (self._count - 1)) if self._count > 1 else math.nan

    def _total(self, term: Callable[[Any], Any]) -> Any:
        """Adds in the order in which NumPy adds one long array, so that it rounds to the same last digit."""
        columns = (rows[self._column].cast(pa.float64(), safe=False) for rows in self._pieces())
        terms = (
            np.where(each.is_null(), 0, term(each.to_numpy())) if each.null_count else term(each.to_numpy())
            for each in columns
        )
        unread = np.empty(0)

        def of_next(count: int) -> Any:
            nonlocal unread
            if count > _SUMMED_AT_ONCE:
                half = count // 2 - count // 2 % 8
                return of_next(half) + of_next(count - half)
            while len(unread) < count:
                unread = np.concatenate([unread, next(terms)])
            taken, unread = unread[:count], unread[count:]
            return taken.sum()

        return of_next(self._rows_and_nulls[0])

    def _quantiles(self, shares: list[float], interpolation: str) -> list[Any]:
        found = []
        for pair, rank in self._between_ranks(shares):
            between = (round(rank) if interpolation == "nearest" else rank) - math.floor(rank)
            found.append(pair.quantile([between], interpolation=interpolation))
        return list(pd.concat(found).tolist())

    def _between_ranks(self, shares: list[float]) -> list[tuple[Any, float]]:
        """For each share, the one or two values between which it falls, and its exact rank."""
        ranks = [(self._count - 1) * share for share in shares]
        around = [sorted({math.floor(rank), math.ceil(rank)}) for rank in ranks]
        values: dict[int, pa.Table] = {}
        start = 0
        for rows in sorted_by(self._present(), [self._column]):
            wanted = [rank for rank in chain(*around) if start <= rank < start + rows.num_rows]
            values |= {rank: rows.take([rank - start]) for rank in wanted}
            start += rows.num_rows
        pairs = [self._series(joined([values[rank] for rank in each])) for each in around]
        return list(zip(pairs, ranks, strict=True))

    @cached_property
    def _distinct(self) -> RowBuffer:
        fewer = (pa.table({self._column: rows[self._column].unique()}) for rows in self._present())
        return RowBuffer(rows.filter(differs) for rows, differs in runs(fewer, [self._column]))

    def _counted(self) -> Iterator[tuple[pa.Table, Any]]:
        """The distinct values in order, and how often each occurs."""
        last, start, seen = None, np.empty(0, np.int64), 0
        for rows, differs in runs(self._present(), [self._column]):
            values = joined([last, rows.filter(differs)]) if last else rows.filter(differs)
            starts = np.append(start, seen + np.flatnonzero(differs))
            yield values.slice(0, len(values) - 1), np.diff(starts)
            last, start, seen = values.slice(len(values) - 1), starts[-1:], seen + rows.num_rows
        yield last, seen - start

    def _most_common(self) -> list[Any]:
        """Of very many ties it keeps the first, and those that the verdict depends on."""
        most = 0
        ties: list[Any] = []
        for values, counts in self._counted():
            if (top := counts.max(initial=0)) > most:
                most, ties = top, []
            tied, room = self._series(values.filter(counts == most)), max(_MOST_TIES - len(ties), 0)
            later = tied.iloc[room:]
            ties += [*tied.iloc[:room].values, *later[later.isin(self._value_set)].values]
        return ties

    def _value_counts(self) -> Any:
        parts = [pd.Series(counts, self._series(values), name="count") for values, counts in self._counted()]
        return pd.concat(parts).rename_axis("value")
