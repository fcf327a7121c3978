"""Dates with the day or the month first or a month's name, and times on a twelve-hour clock."""

import re
from contextlib import suppress
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.types import TIMESTAMP, TIMESTAMPTZ
from lakehouse.errors import DataError
from lakehouse.transform.locale_formats.convention import Convention
from lakehouse.transform.values import can_cast, map_values

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_IN_DIGITS = re.compile(rf"(?P<first>\d\d?)(?P<mark>[/.-])(?P<second>\d\d?)(?P=mark){_YEAR}")
_UNAMBIGUOUS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})([/.-])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
        rf"{_WEEKDAY}{_DAY}\.?[ /-]?(?P<month>[a-z]+)\.?,?[ /-]?{_YEAR}",
        rf"{_WEEKDAY}(?P<month>[a-z]+)\.?[ -]{_DAY},?[ -]{_YEAR}",
    )
]
_COMPACT = re.compile(r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)")
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[ap]m)? ?"
    r"(?:(?P<utc>z|utc|gmt)|(?P<offset>[+-]\d\d(?::?\d\d)?))?",
    re.IGNORECASE,
)
_DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)(?:(?:T|,? +)(?P<clock>\d\d?:\d\d.*))?$"
_FIRST_SHORT_YEAR = 1969  # As POSIX has it: 68 is 2068.
_IN_EITHER_CENTURY = re.compile(r"(?<!\d)([45]\d|6[0-8])$")  # Such a year is as likely one of birth.


def are_plain(text: pa.Array) -> bool:
    is_zoned = any(re.search(r":.*[Z+-]", value or "") for value in text.drop_null()[:1].to_pylist())
    return can_cast(text, (TIMESTAMPTZ if is_zoned else TIMESTAMP).arrow())


def are_all_dates(text: pa.Array, order: Convention) -> bool:
    days, clocks = pc.extract_regex(text.drop_null().unique(), _DAY_AND_CLOCK).flatten()
    return all(_readings(day, order, is_expected=False) for day in days.unique().to_pylist()) and all(
        not clock or _plain_clock(clock) for clock in clocks.unique().to_pylist()
    )


def normalize(text: pa.Array, order: Convention, first_year: int | None, *, is_expected: bool) -> pa.Array:
    """Days and clocks are read apart, each distinct one once: even millions of moments have few of either."""
    distinct = text.dictionary_encode()
    days, clocks = (
        part.dictionary_encode() for part in pc.extract_regex(distinct.dictionary, _DAY_AND_CLOCK).flatten()
    )
    plain_days = _plain_days(days.dictionary.to_pylist(), order, first_year, is_expected)
    plain_clocks = map_values(clocks.dictionary, lambda clock: clock and _plain_clock(clock, "T"))
    moments = pc.binary_join_element_wise(
        plain_days.take(days.indices), plain_clocks.take(clocks.indices), ""
    )
    return pc.coalesce(moments, distinct.dictionary).take(distinct.indices)


def normalize_clocks(text: pa.Array) -> pa.Array:
    distinct = text.dictionary_encode()
    return map_values(distinct.dictionary, lambda clock: _plain_clock(clock) or clock).take(distinct.indices)


def _plain_days(days: list[str], order: Convention, first_year: int | None, is_expected: bool) -> pa.Array:
    readings = [_readings(day, order, is_expected, first_year) for day in days]
    for day, each in zip(days, readings, strict=True):
        if each and not first_year and _IN_EITHER_CENTURY.search(day):
            raise DataError(
                f"The column {order.column} has '{day}', which may be in either century. Give the table the "
                "earliest year that two digits stand for, as `first_year: 1930`, or declare it as text."
            )
    proved = {choice for each in readings if len(each) == 1 for choice in each if choice}
    ambiguous = [day for day, each in zip(days, readings, strict=True) if len({*each.values()}) > 1]
    # No country writes the month first between dots.
    usual = "dmy" if all("." in day for day in ambiguous) else None
    chosen = order.choose(proved, ambiguous[0] if ambiguous else None, usual) or ""
    return pa.array([each.get(chosen) or min(each.values(), default=None) for each in readings], pa.string())


def _readings(
    day: str, order: Convention, is_expected: bool, first_year: int | None = None
) -> dict[str, str]:
    """The ISO dates that it can stand for, by order of day and month. The key is empty if it has one only."""
    candidates = {}
    match = _IN_DIGITS.fullmatch(day)
    # With a short year, even the year's place is open, and 1.2.10 may be a version.
    if match and (len(match["year"]) == 4 or (order.stated and (match["mark"] == "/" or len(day) == 8))):
        year, first, second = match.group("year", "first", "second")
        candidates = {"dmy": (year, second, first), "mdy": (year, first, second)}
    for pattern in [*_UNAMBIGUOUS, _COMPACT] if is_expected else _UNAMBIGUOUS:
        if match := pattern.fullmatch(day):
            candidates = {"": (match["year"], match["month"], match["day"])}
    return {
        choice: plain
        for choice, parts in candidates.items()
        if (plain := _plain_day(*parts, first_year or _FIRST_SHORT_YEAR))
    }


def _plain_day(year: str, month: str, day: str, first_year: int) -> str | None:
    full_year = int(year) if len(year) == 4 else first_year + (int(year) - first_year) % 100
    with suppress(ValueError):
        return date(full_year, _MONTHS.get(month.lower()) or int(month), int(day)).isoformat()
    return None


def _plain_clock(clock: str, prefix: str = "") -> str | None:
    if not (match := _CLOCK.fullmatch(clock)):
        return None
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    return (
        f"{prefix}{hour:02}{match['rest'].replace(',', '.')}{'Z' if match['utc'] else match['offset'] or ''}"
    )
