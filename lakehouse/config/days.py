"""Days, their time windows, and the `{ds}` placeholders that stand for them in paths and requests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from lakehouse.core.suggestions import did_you_mean

ONE_DAY = timedelta(days=1)
LAST_OFFSET = timedelta(hours=-12)  # That of the zone where a day ends last.
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)(?::([^{}]*))?\}")
DAY_PLACEHOLDERS = ("ds", "start", "end", "yesterday", "this_month", "previous_month")


def now() -> datetime:
    return datetime.now(UTC)


def days_between(first: date, last: date) -> Iterator[date]:
    return (first + ONE_DAY * offset for offset in range((last - first).days + 1))


def interval_as_cron(interval: timedelta) -> str:
    minute, hour = timedelta(minutes=1), timedelta(hours=1)
    if minute <= interval < hour and not (interval % minute or hour % interval):
        return f"*/{interval // minute} * * * *"
    if hour <= interval < ONE_DAY and not (interval % hour or ONE_DAY % interval):
        return f"0 */{interval // hour} * * *"
    raise ValueError("write minutes that divide an hour, or hours that divide a day, such as 5m or 2h")


class NumberRange(NamedTuple):
    """The values of a rising number that belong to one day."""

    after: int | None
    """None for the first day with rows, which also takes those without a number."""
    last: int | None
    """None for a day that found nothing."""


@dataclass(frozen=True)
class Window:
    """`[start, end)`: one day in the project's zone."""

    day: date
    zone: ZoneInfo
    is_first: bool = False
    """The first day of a database table also takes every earlier row, and rows that no day can match."""
    cursor_bounds: tuple[datetime, datetime] | None = None
    numbers: NumberRange | None = None
    """In place of those bounds, where the cursor is a rising number."""

    @property
    def start(self) -> datetime:
        return datetime.combine(self.day, time(), self.zone)

    @property
    def end(self) -> datetime:
        return datetime.combine(self.day + ONE_DAY, time(), self.zone)

    @property
    def cursor_start(self) -> datetime:
        """`start`, in the zone whose clock a cursor without a zone is compared with."""
        return self.cursor_bounds[0] if self.cursor_bounds else self.start

    @property
    def cursor_end(self) -> datetime:
        return self.cursor_bounds[1] if self.cursor_bounds else self.end

    def fill(self, template: str) -> str:
        """Replaces the day's placeholders, and leaves any other braces alone."""
        month = self.day.replace(day=1)
        values: dict[str, date] = {
            "ds": self.day,
            "start": self.start,
            "end": self.end,
            "yesterday": self.day - ONE_DAY,
            "this_month": month,
            "previous_month": (month - ONE_DAY).replace(day=1),
        }

        def spell(match: re.Match[str]) -> str:
            if (value := values.get(match[1])) is None:
                return match[0]
            if match[2] == "%s":  # strftime would count from the machine's zone
                moment = value if isinstance(value, datetime) else Window(value, self.zone).start
                return str(int(moment.timestamp()))
            return value.strftime(match[2]) if match[2] else value.isoformat()

        return PLACEHOLDER.sub(spell, template)


def names_a_day(template: str) -> bool:
    return any(match[1] in DAY_PLACEHOLDERS for match in PLACEHOLDER.finditer(template))


def check_placeholders(template: str) -> str:
    for match in PLACEHOLDER.finditer(template):
        if match[1] not in DAY_PLACEHOLDERS:
            raise ValueError(
                f"unknown placeholder {{{match[1]}}}. {did_you_mean(match[1], DAY_PLACEHOLDERS)}"
            )
    return template
