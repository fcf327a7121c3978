"""Compares the lake with the live source, to find late rows and hard deletes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from datetime import date

from lakehouse.config.days import days_between
from lakehouse.config.sources.base import Shape
from lakehouse.config.table import Capture, LoadMode
from lakehouse.insight.verify.evidence import Difference, Evidence, counted
from lakehouse.lake.lake import Lake
from lakehouse.pipeline.deletes.keys import Keys, read_source
from lakehouse.pipeline.deletes.scratch import Scratch, open_scratch
from lakehouse.pipeline.extract.choosing import choose_extractor
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.sources.reader import open_reader

_SAMPLES = 3


def compare_source(evidence: Evidence, lake: Lake) -> Iterator[Difference]:
    table = evidence.table
    if table.source.config.shape is Shape.FILES:
        yield from _unread_files(evidence, lake)
    elif table.config.capture is Capture.LOG or not (days := _days_to_judge(evidence)):
        return
    elif table.config.key and any(each.rows for each in evidence.cleans.values()):
        with open_scratch(table.source.project) as scratch:
            yield from _KeyComparison(evidence, lake, scratch).differences(days)
    else:
        yield from _compare_counts(evidence, lake, days)


def _days_to_judge(evidence: Evidence) -> list[date]:
    """Sealed days, and gaps among them. The days after are still to be extracted, or extracted again."""
    table, raws = evidence.table, evidence.raws
    if table.config.capture is Capture.FULL_TABLE:
        days = sorted(day for day, raw in raws.items() if raw.state != "not_captured")[-1:]
    else:
        sealed = [day for day, raw in raws.items() if raw.state == "sealed"]
        span = days_between(table.source.start_date, max(sealed, default=date.min))
        days = [day for day in span if day not in raws or raws[day].state == "sealed"]
    return list(filter(evidence.covers, days))


def _catch_up(evidence: Evidence, day: date, *options: str) -> str:
    if evidence.table.config.capture is Capture.FULL_TABLE:
        return f"lakehouse run {evidence.table}"
    return evidence.run_remedy(day, *(("--refresh", *options) if day in evidence.raws else ()))


def _unread_files(evidence: Evidence, lake: Lake) -> Iterator[Difference]:
    with closing(open_reader(evidence.table.source)) as reader:
        due = choose_extractor(evidence.table, lake, reader, ExtractOptions()).due_days(evidence.raws)
    for day in sorted(filter(evidence.covers, due)):
        if day in evidence.raws and evidence.raws[day].state == "sealed":
            yield evidence.difference(day, "source", "files are new or changed", evidence.run_remedy(day))


def _compare_counts(evidence: Evidence, lake: Lake, days: list[date]) -> Iterator[Difference]:
    counts: Counter[date] = Counter()
    for day, batch in read_source(evidence.table, lake, days):
        counts[day] += batch.num_rows
    for day in days:
        if counts[day] != (held := evidence.raws[day].rows if day in evidence.raws else 0):
            problem = f"the source has {counted(counts[day])}, and raw has {held:,}"
            yield evidence.difference(day, "source", problem, _catch_up(evidence, day))


class _KeyComparison:
    def __init__(self, evidence: Evidence, lake: Lake, scratch: Scratch) -> None:
        self._evidence, self._scratch, self._table = evidence, scratch, evidence.table
        self._keys = Keys(self._table, lake, scratch)

    def differences(self, days: list[date]) -> Iterator[Difference]:
        evidence, keys, table = self._evidence, self._keys, self._table
        # A day whose raw is ahead of its clean is reported as that, and its keys are not known.
        cleans, raws = evidence.cleans, evidence.raws
        days = [
            day
            for day in days
            if day not in raws or (day in cleans and cleans[day].raw_version == raws[day].version)
        ]
        keys.read_lake((each for day, each in cleans.items() if day in days or not table.is_full), raws)
        keys.read_days(days)
        for day, problem in self._by_day(self._late, "row", "at the source and not in the lake"):
            yield evidence.difference(day, "source", problem, _catch_up(evidence, day))

        gone = keys.gone
        if table.is_full:
            same_row = self._same_key_and_day("published", "source")
            gone = f"FROM published ANTI JOIN source ON {same_row} WHERE NOT _deleted"
        elif self._by_day(gone) or self._scratch.count("FROM swept"):
            keys.read_everything()  # A key that has left its day may only have been updated.
        for day, problem in self._by_day(gone, "key", "in the lake and no longer at the source"):
            yield evidence.difference(day, "source", problem, self._deletion_remedy(day))
        for day, problem in self._by_day(keys.back, "key", "deleted by a sweep and at the source again"):
            yield evidence.difference(day, "source", problem, f"lakehouse sweep {table}")

    @property
    def _late(self) -> str:
        """A rejected row is accounted for."""
        columns = ", ".join([*self._keys.key, "cursor", "_ds"])
        unpublished = f"SELECT {columns} FROM source EXCEPT ALL SELECT {columns} FROM published"
        return (
            f"FROM ({unpublished}) AS late ANTI JOIN rejected ON {self._same_key_and_day('late', 'rejected')}"
        )

    def _same_key_and_day(self, left: str, right: str) -> str:
        return f"{self._keys.same_key(left, right)} AND {left}._ds = {right}._ds"

    def _by_day(self, query: str, noun: str = "", state: str = "") -> list[tuple[date, str]]:
        key = f"concat_ws('/', {', '.join(f'left({name}::TEXT, 40)' for name in self._keys.key)})"
        found = self._scratch.rows(
            f"SELECT _ds, count(*), min({key}, {_SAMPLES}) FROM ({query}) GROUP BY _ds ORDER BY _ds"
        )
        return [
            (
                day,
                f"{counted(count, noun)} {state}"
                + ("" if self._keys.is_sensitive else f", such as {', '.join(samples)}"),
            )
            for day, count, samples in found
            if self._evidence.covers(day)
        ]

    def _deletion_remedy(self, day: date) -> str:
        table = self._table
        if table.is_full or not (table.load.needs_key and table.config.cursor) or table.load is LoadMode.SCD0:
            return _catch_up(self._evidence, day, "--replace")
        command = f"lakehouse sweep {table}"
        return command if table.config.sweep else f"give the table a `sweep` schedule, then: {command}"
