"""Compares the lake with the live source, as a sweep does, and changes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import date

from lakehouse.config.days import days_between
from lakehouse.config.sources.base import Shape
from lakehouse.config.table import Capture
from lakehouse.insight.verify.evidence import Difference, Evidence, counted
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import RawManifest
from lakehouse.pipeline.extract.choosing import choose_extractor
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.sweep.comparison import COUNTED, Comparison, Kind
from lakehouse.pipeline.sweep.reading import read_source, removes
from lakehouse.pipeline.sweep.scratch import open_scratch
from lakehouse.sources.reader import open_reader

_SAMPLES = 3
_PROBLEMS = {
    Kind.MISSED: ("row", "at the source and not in the lake"),
    Kind.UNREAD: ("row", "at the source and not in the lake"),
    Kind.CHANGED: ("row", "with other values at the source"),
    Kind.DELETED: ("key", "in the lake and no longer at the source"),
    Kind.RESTORED: ("key", "deleted by a sweep and at the source again"),
}


def compare_source(evidence: Evidence, lake: Lake) -> Iterator[Difference]:
    table, raws = evidence.table, evidence.raws
    if table.source.config.shape is Shape.FILES:
        yield from _unread_files(evidence, lake)
        return
    if table.source.config.shape is Shape.LOG or table.config.has_own_position:
        return
    days = None
    if table.config.capture is Capture.FULL_TABLE:
        newest = sorted(day for day, raw in raws.items() if raw.state != "not_captured")[-1:]
        raws = {day: raws[day] for day in newest if evidence.covers(day)}
        days = list(raws)
    elif not table.config.is_captured and (table.is_full or evidence.days or not table.config.cursor):
        days = [day for day in _sealed_span(evidence) if evidence.covers(day)]
    if not raws or days == []:
        return
    if days is None:
        yield from _differences(evidence, lake, raws, None)
    elif table.is_full:
        for day in days:
            yield from _differences(evidence, lake, {each: raws[each] for each in raws.keys() & {day}}, [day])
    elif found := list(_differences(evidence, lake, {day: raws[day] for day in days if day in raws}, days)):
        # A key that has left its day may only have been updated.
        yield from _differences(evidence, lake, raws, None) if table.config.key else found


def _sealed_span(evidence: Evidence) -> list[date]:
    """Sealed days, and gaps among them. The days after are still to be extracted, or extracted again."""
    raws = evidence.raws
    last = max((day for day, raw in raws.items() if raw.state == "sealed"), default=date.min)
    span = days_between(evidence.table.source.start_date, last)
    return [day for day in span if day not in raws or raws[day].state == "sealed"]


def _unread_files(evidence: Evidence, lake: Lake) -> Iterator[Difference]:
    with closing(open_reader(evidence.table.source)) as reader:
        due = choose_extractor(evidence.table, lake, reader, ExtractOptions()).due_days(evidence.raws)
    for day in sorted(filter(evidence.covers, due)):
        if day in evidence.raws and evidence.raws[day].state == "sealed":
            yield evidence.difference(day, "source", "files are new or changed", evidence.run_remedy(day))


def _differences(
    evidence: Evidence, lake: Lake, raws: Mapping[date, RawManifest], days: list[date] | None
) -> Iterator[Difference]:
    table, span = evidence.table, set(_sealed_span(evidence))
    with closing(open_reader(table.source)) as reader, open_scratch(table.source.project) as scratch:
        comparison = Comparison(table, lake, scratch, raws, removes=table.is_full or removes(table, reader))
        comparison.compare(read_source(table, lake, reader, days))
        reducer = comparison.reducer
        key = ", ".join(f"left({name}::TEXT, 40)" for name in reducer.key)
        samples = f"min(concat_ws('/', {key}), {_SAMPLES})" if key and not reducer.is_sensitive else "NULL"
        found = scratch.rows(
            f"SELECT kind, day, count(*), {samples} FROM differences "
            f"WHERE {COUNTED} GROUP BY ALL ORDER BY day"
        )
    recent = {Kind.RECENT: ("row", "new or changed at the source")} if table.config.is_captured else {}
    for kind, (noun, state) in (_PROBLEMS | recent).items():
        for _, day, count, keys in (each for each in found if each[0] == kind):
            if (kind is not Kind.UNREAD or day in span or table.config.is_captured) and evidence.covers(day):
                problem = f"{counted(count, noun if key else 'row')} {state}"
                problem += f", such as {', '.join(keys)}" if keys else ""
                yield evidence.difference(day, "source", problem, _remedy(evidence, kind, day))


def _remedy(evidence: Evidence, kind: Kind, day: date) -> str:
    table = evidence.table
    if table.config.capture is Capture.FULL_TABLE:
        return f"lakehouse run {table}"
    if table.config.is_captured:
        return f"lakehouse run {table}, and if it stays: lakehouse resync {table}"
    if kind is Kind.UNREAD:
        return evidence.run_remedy(day)
    if table.is_full:
        return evidence.run_remedy(day, "--refresh")
    return f"lakehouse {'sweep' if table.config.is_swept else 'resync'} {table}"
