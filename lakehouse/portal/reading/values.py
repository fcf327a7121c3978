"""The one way by which values of rows reach a page, and what each viewer may see of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

from lakehouse.config.project import Project, Table
from lakehouse.core.columns import names
from lakehouse.core.redaction import redact
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.hiding import is_private, without_values
from lakehouse.lake.lake import Lake, open_lake
from lakehouse.lake.manifest import CheckResult, CleanManifest, ColumnProfile, RawManifest
from lakehouse.pipeline.cross_day_checks import CrossDayChecks
from lakehouse.portal.reading.summary import Mark, TableSummary
from lakehouse.privacy.policy import PolicyFile
from lakehouse.privacy.reads import record_read
from lakehouse.transform.quality.rejected import SHOWN_COLUMNS

Values = TypeVar("Values")

REJECTED_ROWS_SHOWN = 100
_LONGEST_RECORD = 2000


@dataclass(frozen=True)
class Viewer:
    """Who looks at a page."""

    name: str = ""
    """The login at the proxy. There is none on loopback."""
    is_operator: bool = False
    sees_rows: bool = True
    """A report is passed around, so by default it has none."""
    through: str = "portal"


@dataclass(frozen=True)
class DayValues:
    """What a day's page shows that may quote its rows."""

    raw: RawManifest | None
    clean: CleanManifest | None
    """For its counts."""
    error: str | None
    warnings: list[str]
    checks: list[CheckResult]
    reasons: dict[str, int]
    profile: dict[str, ColumnProfile]
    rejected: list[dict[str, Any]]
    """With `_record` only for a viewer who may see it."""


def read_values(viewer: Viewer, project: Project, subject: str, read: Callable[[], Values]) -> Values:
    """Every read of row values for a page goes through here, and into the audit trail."""
    _record(viewer, project, subject, int(time.monotonic() // 60))
    return read()


@lru_cache(maxsize=1024)
def _record(viewer: Viewer, project: Project, subject: str, _minute: int) -> None:
    """Once a minute, since a page may update itself every second."""
    record_read(open_lake(project), [subject], viewer.through, viewer.name)


def day_values(viewer: Viewer, table: Table[Any], summary: TableSummary, lake: Lake, day: date) -> DayValues:
    read = partial(_read_day, viewer, table, summary, lake, day)
    return read_values(viewer, table.source.project, str(table), read)


def _read_day(viewer: Viewer, table: Table[Any], summary: TableSummary, lake: Lake, day: date) -> DayValues:
    raw, clean = lake.raw(table, day).manifest, lake.clean(table, day).manifest
    has_failed = summary.days[day].mark is Mark.FAILED
    failure = lake.failure(table, day).manifest if has_failed else None
    # A broken row may have any value in any place, so none of it can be shown in part.
    withholds = is_private(table) and not viewer.is_operator

    def told(message: str) -> str:
        return without_values(redact(message), table) if withholds else redact(message)

    files = failure.files if failure else clean.rejected_files if clean else ()
    shows_records = viewer.sees_rows and not withholds
    batches = lake.read(files, SHOWN_COLUMNS if shows_records else SHOWN_COLUMNS[:-1])
    rows = (row for batch in batches for row in batch.slice(0, REJECTED_ROWS_SHOWN).to_pylist())
    rejected = [row | {names.REASON: told(row[names.REASON])} for row in islice(rows, REJECTED_ROWS_SHOWN)]
    for row in rejected if shows_records else ():
        row[names.RECORD] = (row[names.RECORD] or "")[:_LONGEST_RECORD]
    profile = clean.profile if clean else {}
    if withholds and not PolicyFile(lake.store, table).read().agrees_with(table.config.mask):
        # Some column is still to be masked.
        profile = {
            name: each.model_copy(update={"range": None, "preview": ()}) for name, each in profile.items()
        }
    checks = list(failure.checks if failure else clean.checks if clean else ())
    if raw and clean and not failure:
        checks += CrossDayChecks(lake, open_warehouse(table.source.project, lake)).day_checks(
            table, raw, clean
        )
        checks += summary.references if day == summary.newest else ()
    return DayValues(
        raw,
        clean,
        told(failure.error)
        if failure
        else next((each.error for each in summary.faults if day in each.days), None),
        [told(each) for each in clean.warnings] if clean and not failure else [],
        [each.without_values() if withholds else each for each in checks],
        {told(reason): count for reason, count in clean.reasons.items()} if clean and not failure else {},
        profile,
        rejected,
    )


def shown_error(viewer: Viewer, project: Project, error: str, *, is_of_tables: bool) -> str:
    """A load's error is logged without values. dbt and scripts may quote any table, in any way."""
    if is_of_tables or viewer.is_operator or not any(table.config.sensitive for table in project.tables):
        return redact(error)
    return "The message may quote sensitive values, so only an operator sees it, in the portal."
