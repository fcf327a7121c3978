"""The data of bar charts and calendars. A long history is grouped into fewer bars."""

import calendar
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import groupby

from lakehouse.portal.wording import number, spans

_MOST_BARS = 62
_FAR_ABOVE = 4


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    alarming: float = 0
    """Drawn on top of `value`, in the colour of a fault."""

    @property
    def total(self) -> float:
        return self.value + self.alarming


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    first: date
    last: date
    days_a_bar: int
    spell: Callable[[float], str]

    @cached_property
    def top(self) -> float:
        """A round number. The few bars that are far above the rest are cut off, so as not to flatten them."""
        totals = sorted(bar.total for bar in self.bars if bar.total) or [1]
        usual = totals[-1 - max(len(totals) // 10, len(totals) > 2)]
        highest = max(total for total in totals if total <= _FAR_ABOVE * usual)
        unit = 10.0 ** math.floor(math.log10(highest))
        return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= highest)

    @property
    def cut(self) -> list[Bar]:
        return [bar for bar in self.bars if bar.total > self.top]


def daily_chart(
    days: Sequence[date],
    values: Mapping[date, float],
    alarming: Mapping[date, float],
    spell: Callable[[float], str] = number,
    *,
    sums: bool = False,
) -> Chart:
    """Where a bar stands for several days, it shows their mean, or with `sums` their sum."""
    width = 1 if len(days) <= _MOST_BARS else 7 * math.ceil(len(days) / 7 / _MOST_BARS)
    bars = []
    for end in range(len(days), 0, -width):
        span = days[max(end - width, 0) : end]
        heights = (
            sum(series.get(day, 0) for day in span) / (1 if sums else len(span))
            for series in (values, alarming)
        )
        bars.append(Bar(spans(span), *heights))
    return Chart(bars[::-1], days[0], days[-1], width, spell)


def months(days: Sequence[date]) -> list[tuple[date, list[date]]]:
    """Newest first: each month's first day, and all its days."""
    firsts = [first for first, _ in groupby(days, lambda day: day.replace(day=1))]
    return [
        (first, [first.replace(day=n + 1) for n in range(calendar.monthrange(first.year, first.month)[1])])
        for first in firsts[::-1]
    ]
