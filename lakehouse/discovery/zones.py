"""Finds the zone of a cursor that carries none, where the source shows it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from lakehouse.config import days
from lakehouse.core.columns.names import fold
from lakehouse.discovery.draft import TableDraft

_JUST_NOW = timedelta(minutes=10)
_HOUR = timedelta(hours=1)


def latest_possible() -> datetime:
    """No clock on earth shows a later time."""
    return days.now() + 15 * _HOUR


def choose_zone(
    table: TableDraft, newest: date | None, default: str | None, usual: Iterable[str | None]
) -> None:
    """Sets `cursor_timezone` on evidence, and suggests it otherwise, since a wrong one seals days early.

    Args:
        table: It has a cursor that may be without a zone.
        newest: The cursor's greatest value up to `latest_possible`.
        default: The zone in which the column's default fills it.
        usual: Other zones to try, such as the project's and the server's.
    """
    if newest and (not isinstance(newest, datetime) or newest.tzinfo):
        return
    is_named = re.search(r"(^|_)(utc|gmt)$", fold(table.options["cursor"]))
    declared = _zone("UTC" if is_named else default)
    for zone in filter(None, map(_zone, (declared, *usual, "UTC"))) if newest else ():
        if abs(_age(newest, zone)) < _JUST_NOW:
            table.set("cursor_timezone", zone, "its newest row has the present time there")
            return
    if declared and not (newest and _fits_another_zone(_age(newest, declared))):
        table.set("cursor_timezone", declared, f"as the cursor's {'name' if is_named else 'default'} says")
    else:
        remark = "the cursor has no zone; state the right one, and days are sealed sooner"
        table.suggestions.append(("cursor_timezone", declared or "UTC", remark))


def _age(clock: date | None, zone: str) -> timedelta:
    assert isinstance(clock, datetime)
    return days.now() - clock.replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)


def _fits_another_zone(age: timedelta) -> bool:
    """An application may fill the column itself, or set its session to a zone of its own."""
    return age < timedelta() or (age < days.ONE_DAY and age % _HOUR < _JUST_NOW / 2)


def _zone(name: str | None) -> str | None:
    """A server's name for a zone, as the tz database has it. Abbreviations such as CST stand for several."""
    if re.fullmatch(r"(Etc/)?(UTC|GMT)|[+-]00:00", name or "", re.IGNORECASE):
        return "UTC"
    if offset := re.fullmatch(r"([+-]\d\d):00", name or ""):
        name = f"Etc/GMT{-int(offset[1]):+}"
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name).key if name and "/" in name else None
    return None
