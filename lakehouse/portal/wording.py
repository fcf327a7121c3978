"""Numbers, lists, days and runs in plain words."""

from collections.abc import Iterable
from datetime import date
from itertools import groupby

from lakehouse.config.masks import MaskKind
from lakehouse.config.table import LoadMode

LOAD_MODES = {
    LoadMode.APPEND: "Every row that comes",
    LoadMode.MERGE: "The newest version of each row",
    LoadMode.SCD0: "The first version of each row",
    LoadMode.SCD2: "Every version of each row",
    LoadMode.SNAPSHOT: "A copy of the table for each day",
    LoadMode.REPLACE: "The newest copy of the table",
}
MASKS: dict[MaskKind, str] = {
    "hash": "Mask with a hash, which can be joined on",
    "redact": "Mask with a fixed text",
    "drop": "Leave it out",
}
_NAMED = 3
_VERBS = {"load": "Load", "rebuild": "Rebuild", "sweep": "Sweep", "resync": "Resync", "restore": "Restore"}


def number(value: float) -> str:
    return (
        f"{value:,.0f}"
        if value >= 100 or value == int(value)
        else f"{value:.2g}"
        if value < 1
        else f"{value:.1f}"
    )


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    """Such as `a, b and c`, or `a, b, c and 4 more`."""
    names = list(names)
    if len(names) > _NAMED + 1:
        names = [*names[:_NAMED], f"{len(names) - _NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def spans(days: Iterable[date]) -> str:
    """Such as `2024-01-01 to 2024-01-03 and 2024-01-07`. Of many, only their count and the last."""
    days = sorted(days)
    runs = [
        [day for _, day in run]
        for _, run in groupby(enumerate(days), lambda each: each[1].toordinal() - each[0])
    ]
    if len(runs) > _NAMED:
        return f"{len(days):,} days, most recently {days[-1]}"
    return listed(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)


def duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{number(round(seconds / size, 1))} {unit}"
    return f"{number(round(seconds, 2))} s"


def run_title(name: str) -> str:
    verb, _, subject = name.partition("_")
    if subject and verb in _VERBS:
        return f"{_VERBS[verb]} {subject}"
    return "Build dbt models" if name == "dbt" else name
