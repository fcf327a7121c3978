"""Detects that the lake has lost files or records of a table, and stops all work on that table.

Every layer is made from the one below, so a gap in raw would be passed up as a deletion. Each command that
writes calls `refuse_losses` first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.errors import SetupError
from lakehouse.lake.erasures import count_erasures, policy_key
from lakehouse.lake.log_record import LogRecord
from lakehouse.lake.manifest import MANIFEST_NAME, day_of
from lakehouse.lake.races import RACES_TO_LOSE
from lakehouse.pipeline.survey import Survey


class Lost(Enum):
    """What the lake has lost."""

    DAY = auto()
    """Raw has no manifest for it, and perhaps no files."""
    FILE = auto()
    NEWER_COMMIT = auto()
    SCHEMA = auto()
    ERASURES = auto()
    POSITION = auto()
    """Of a log."""


@dataclass(frozen=True)
class Loss:
    kind: Lost
    day: date | None
    problem: str


def refuse_losses(survey: Survey) -> None:
    survey.record  # noqa: B018 - other settings would explain more than a loss does
    if not (losses := find_losses(survey)):
        return
    losses = losses if survey.days is None else find_losses(survey.whole()) or losses
    first, days = losses[0], {loss.day for loss in losses if loss.day}
    others = f" In all, {len(days):,} days are affected, up to {max(days)}." if len(days) > 1 else ""
    raise SetupError(
        f"{survey.table}{f' {first.day}' if first.day else ''}: {first.problem}.{others} "
        f"Nothing was changed. If `lake.url` is right ({survey.lake.store.url()}), {remedy(survey.table)}"
    )


def remedy(table: Table[Any]) -> str:
    return f"restore the lake from a backup, or go on from what is left: lakehouse rebuild {table} --recover"


def find_losses(survey: Survey) -> list[Loss]:
    """What two looks in a row agree on, since another run may commit in the middle of one."""
    found = list(_losses(survey))
    for _ in range(RACES_TO_LOSE):
        before, found = found, list(_losses(survey.again())) if found else []
        if found == before:
            return found
    return [loss for loss in found if loss in before]


def _losses(survey: Survey) -> Iterator[Loss]:
    yield from _lost_days(survey)
    table, lake = survey.table, survey.lake
    for day, raw in sorted(survey.raws.items()):
        is_older = day in survey.loads and survey.loads[day].is_newer_than(raw)
        # An erasure that raw has yet to go through may be all the difference, so that comes first.
        if is_older and raw.erasures >= count_erasures(lake.store, table):
            problem = "the warehouse was loaded from a newer or another copy of this day than the lake has"
            yield Loss(Lost.NEWER_COMMIT, day, problem)
        for file in raw.files:
            if file.key not in survey.raw_files or survey.raw_files[file.key].size != file.bytes:
                fault = "is altered" if file.key in survey.raw_files else "is missing"
                yield Loss(Lost.FILE, day, f"{file.key} {fault}")
    if (survey.raws or survey.clean_files) and not survey.record.tables and lake.clean_summaries(table):
        yield Loss(Lost.SCHEMA, None, "the lake's record of its columns, under schemas/, is missing")
    erasures = max((raw.erasures for raw in survey.raws.values()), default=0)
    if erasures and erasures > count_erasures(lake.store, table):
        problem = f"{policy_key(table)} is missing or out of date, so rows that were erased could come back"
        yield Loss(Lost.ERASURES, None, problem)
    if table.config.capture is Capture.LOG:
        yield from log_losses(survey)


def log_losses(survey: Survey) -> Iterator[Loss]:
    """Raw and the log's position must agree, or changes would be skipped or come twice."""
    table, lake, raws = survey.table, survey.lake, survey.raws
    record = LogRecord(lake.store, table.log)
    commit = record.document.log.commit
    if any(
        raw.log and raw.log.commit > commit for raw in (raws if commit else lake.raw_days(table)).values()
    ):
        yield Loss(Lost.POSITION, None, f"{record.key} is missing or out of date, so changes would repeat")
    elif (changes := record.changes.get(table)) and not changes.are_in(raw := lake.raw(table, changes.ds)):
        if not changes.files:
            kind = Lost.NEWER_COMMIT if raw.manifest else Lost.DAY
            yield Loss(kind, changes.ds, "raw lacks changes that were read from the log")
        elif {file.key for file in changes.files} - lake.store.sizes(record.folder).keys():
            yield Loss(Lost.NEWER_COMMIT, changes.ds, f"changes are missing from {record.folder}/")


def _lost_days(survey: Survey) -> Iterator[Loss]:
    """Raw files alone do not count: a crash before the day's first commit leaves those too."""
    derived = [*survey.clean_files, *survey.failed_files]
    cleaned = {day for key in derived if key.endswith((".parquet", MANIFEST_NAME)) and (day := day_of(key))}
    known = cleaned | {day for day in survey.loads if survey.days is None or day in survey.days}
    if lacking := known - survey.raws.keys():
        with_files = {day_of(key) for key in survey.raw_files}
        for day in sorted(lacking):
            if day in with_files:
                yield Loss(Lost.DAY, day, f"the day's raw {MANIFEST_NAME} is missing")
            elif day in cleaned:
                yield Loss(Lost.DAY, day, "the day is in clean and not in raw")
            else:
                yield Loss(Lost.DAY, day, "the warehouse was loaded from a day that this lake lacks")
