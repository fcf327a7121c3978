"""Chooses a cursor only where it is safe: a creation time would miss every update."""

import re
from collections.abc import Callable, Iterable

from lakehouse.core.columns.names import fold
from lakehouse.discovery.draft import TableDraft

_CHANGED = r"(last_?)?(updated?|modified|modification|changed?|edited)"
_WHEN = r"(at|on|date|time|datetime|timestamp|ts|dt|utc|gmt)"
_MODIFICATION_TIME = re.compile(
    rf"_*((row|record|sys|meta|metadata|audit)_+)?"
    rf"({_CHANGED}(_?{_WHEN})*|{_WHEN}_?{_CHANGED}|mtime|write_date|system_?modstamp)"
)


def is_modification_time(name: str) -> bool:
    return bool(_MODIFICATION_TIME.fullmatch(fold(name)))


def choose_cursor(table: TableDraft, times: Iterable[str], has_gaps: Callable[[str], bool]) -> str | None:
    """`has_gaps` says whether any row lacks a usable value in a column."""
    for name in times:
        if not is_modification_time(name):
            table.suggestions.append(("cursor", name, "only if rows never change once this time has passed"))
        elif "cursor" in table.options:
            table.suggestions.append(("cursor", name, "another time of modification"))
        elif "key" not in table.options:
            table.suggestions.append(("cursor", name, "needs a `key`, or each update would add a row"))
        elif has_gaps(name):
            table.suggestions.append(("cursor", name, "some rows have no time here, so new ones may not"))
        else:
            table.set("cursor", name, "each day reads the rows that changed")
    return table.options.get("cursor")


def allow_if_empty(table: TableDraft, is_empty: bool) -> None:
    if is_empty and "cursor" not in table.options:
        table.set("allow_empty", True, "it has no rows yet; without this, an empty copy is refused")
