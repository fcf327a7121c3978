"""Cursor helpers that readers share: finding the field, and reading its value as a time."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.columns.names import fold_path
from lakehouse.transform.epochs import EARLIEST, LATEST, epoch_moment

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def text_range(start: datetime, end: datetime) -> tuple[str, str]:
    """Bounds for ISO text that hold `[start, end)` whatever its offset, so that an index can be used."""
    return str(start.date() - timedelta(days=2)), str(end.date() + timedelta(days=3))


def written_time(value: object) -> date | None:
    """Reads a date, a time, ISO text or an epoch number. It has a time or a zone only if the value does."""
    if isinstance(value, int | float):
        return epoch_moment(value)
    if isinstance(value, str) and _ISO_DATE.match(value):
        kind = date if _ISO_DATE.fullmatch(value) else datetime
        with suppress(ValueError):
            return kind.fromisoformat(value.removesuffix(" UTC") + "Z" * value.endswith(" UTC"))
    return value if isinstance(value, date) else None


def moment_of(value: object, zone: tzinfo | None) -> datetime | None:
    """A value without a zone is in `zone`."""
    if (written := written_time(value)) is None:
        return None
    moment = written if isinstance(written, datetime) else datetime.combine(written, time())
    moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return moment if EARLIEST <= moment < LATEST else None


def find_name(written: str, names: Iterable[str]) -> str | None:
    """The source's own name for a field that the user may have written as its column: `meta__updated_at`."""
    names = list(names)
    if written in names:
        return written
    folded = fold_path(written.split("."))
    alike = [name for name in names if fold_path(name.split(".")) == folded]
    alike = alike or [name for name in names if name.casefold() == written.casefold()]
    return alike[0] if alike else None


def unmatched_warning(table: Table[Any], count: int) -> str:
    rows = "1 row has" if count == 1 else f"{count:,} rows have"
    problem = f"{rows} no usable time in the cursor '{table.config.cursor}'."
    if table.config.is_swept:
        return f"{problem} Only a sweep sees such rows come and change."
    return (
        f"{problem} Such rows go to the first day: "
        f"`lakehouse run {table} --date {table.source.start_date} --refresh` takes any that came since."
    )
