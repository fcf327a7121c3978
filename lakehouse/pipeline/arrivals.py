"""What a sensor should start for a source: days with new files, and days whose `wait_for` is now met."""

from contextlib import closing
from dataclasses import dataclass
from datetime import date
from typing import Any

from lakehouse.config.days import ONE_DAY, days_between
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.base import Shape
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import PermanentError
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import fingerprint
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.extract.files import file_extractor
from lakehouse.pipeline.extract.readiness import ReadinessCheck
from lakehouse.pipeline.state import day_states
from lakehouse.pipeline.work import Work
from lakehouse.sources.reader import Reader


@dataclass(frozen=True)
class Arrivals:
    """The days that a sensor should run, with their tables."""

    work: Work
    version: str
    """Equal for two looks only if they found the same days and files."""


def find_arrivals(source: Source[Any], lake: Lake, reader: Reader, *, with_unfinished: bool) -> Arrivals:
    """The lake's manifests say what has been taken, so no timestamp or list of keys needs remembering.

    `with_unfinished` adds days that a run extracted and then failed to load with a transient error.
    """
    due: dict[Table[Any], set[date]] = {table: set() for table in source.tables.values()}
    extracted: set[date] = set()
    stamps = []
    for table in due:
        manifests = lake.raw_days(table)
        extracted |= manifests.keys()
        if source.config.shape is Shape.FILES:
            try:
                extractor = file_extractor(table, lake, reader, ExtractOptions())
                due[table] |= extractor.days_with_new_files(manifests)
                stamps.append([(entry.name, entry.stamp) for entry in extractor.listing()])
            except PermanentError:
                if source.config.atomic:
                    raise
                due[table].add(source.project.today())  # Its run fails, and says why.
        if with_unfinished:
            with open_warehouse(source.project, lake) as warehouse:
                states = day_states(table, lake, warehouse, with_values=False)
                due[table] |= {
                    each.day for each in states if each.progress not in ("missing", "failed", "loaded")
                }
    wanted = set().union(*due.values())
    if source.config.wait_for:
        with closing(ReadinessCheck(source, lake)) as readiness:
            unextracted = set(days_between(source.start_date, source.project.today())) - extracted
            # An overdue day is left to the schedule, whose run fails and says why.
            wanted = (wanted - unextracted) | {day for day in unextracted if not readiness.waiting_for(day)}
    work = {
        day: [table for table in due if day in due[table] or _belongs(table, day)] for day in sorted(wanted)
    }
    work = {day: tables for day, tables in work.items() if tables}
    return Arrivals(work, fingerprint(sorted(work), stamps))


def _belongs(table: Table[Any], day: date) -> bool:
    """A source's tables load together, apart from those that have nothing to do with that day."""
    is_dated = not table.config.capture.is_by_arrival
    return is_dated or (
        table.source.config.wait_for is not None and day >= table.source.project.today() - ONE_DAY
    )
