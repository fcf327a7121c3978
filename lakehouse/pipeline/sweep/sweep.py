"""A sweep: compares tables with their source, adds the repairs to raw, then cleans and loads them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import date
from typing import Any

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.core.redaction import explain
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import DataError, PermanentError
from lakehouse.hiding import hiding_values, shown
from lakehouse.lake.lake import Lake, open_lake
from lakehouse.lake.races import despite_races
from lakehouse.pipeline.extract.extractor import ExtractOptions
from lakehouse.pipeline.isolation import run_tables
from lakehouse.pipeline.outcomes import Checked, Failed, Layer, Outcome, Swept
from lakehouse.pipeline.repair.losses import refuse_losses
from lakehouse.pipeline.repair.wrong_clock import MistimedDays
from lakehouse.pipeline.schema_changes import notice_changes
from lakehouse.pipeline.state import day_states
from lakehouse.pipeline.survey import Survey
from lakehouse.pipeline.sweep.agreement import Agreement
from lakehouse.pipeline.sweep.checksums import ChecksumComparison
from lakehouse.pipeline.sweep.comparison import Comparison, Dated, Kind
from lakehouse.pipeline.sweep.due import SMALL_ROWS, SweepRecord
from lakehouse.pipeline.sweep.reading import read_keys, read_source, removes
from lakehouse.pipeline.sweep.repairs import Repairs
from lakehouse.pipeline.sweep.resync import Resync, is_compared
from lakehouse.pipeline.sweep.scratch import open_scratch
from lakehouse.pipeline.work import consecutive
from lakehouse.sources.reader import Reader, open_reader
from lakehouse.transform.quality.built_in import repaired_rows

_FEW_DELETIONS = 10  # Up to this many deletions, their share of the table says little.
_LEAST_ROWS_FOR_CHECKSUMS = 10_000


def sweep_due(tables: Sequence[Table[Any]], load_id: str, resync: Resync | None = None) -> Iterator[Outcome]:
    """The end of a run, for tables of one source that it has loaded. Each fails alone."""
    if not (tables := [each for each in tables if each.config.is_swept or (resync and is_compared(each))]):
        return
    source = tables[0].source
    lake, done, failures = open_lake(source.project), [], []
    with closing(open_reader(source)) as reader:
        for table in tables:
            try:
                force = bool(resync and resync.force)
                if swept := _repair(table, lake, reader, force=force, whole=bool(resync), if_due=not resync):
                    done.append(swept)
                    yield swept
            except PermanentError as error:
                day = max(lake.raw_days(table), default=source.project.today())
                failures.append(Failed(str(table), day, shown(explain(error), [table])))
    work = {day: [each.table for each in done if day in each.days] for swept in done for day in swept.days}
    for chosen, span in consecutive(work):
        yield from _load(chosen, span, load_id)
    yield from (_check(swept) for swept in done if swept.days and not resync)
    yield from failures


def sweep(table: Table[Any], load_id: str, *, force: bool = False) -> Iterator[Outcome]:
    """Sweeps a table now, whether or not it is due. `force` accepts any number of deletions."""
    project = table.source.project
    lake = open_lake(project)
    with open_warehouse(project, lake) as warehouse:
        survey = Survey.take(table, lake, warehouse)
        refuse_losses(survey)
        (mistimed := MistimedDays(survey)).refuse_if_doubtful()
        yield from mistimed.repair(warehouse, load_id)
    with closing(open_reader(table.source)) as reader:
        swept = _repair(table, lake, reader, force=force)
    assert swept
    yield swept
    with open_warehouse(project, lake) as warehouse:
        # Not only this sweep's days: an earlier one may have crashed.
        due = [
            state.day
            for state in day_states(table, lake, warehouse, with_values=False)
            if state.raw
            and state.progress != "loaded"
            and (state.progress != "failed" or state.day in swept.days)
        ]
    if due:
        yield from _load([table], due, load_id)
    if swept.days:
        yield _check(swept)


def _repair(
    table: Table[Any],
    lake: Lake,
    reader: Reader,
    *,
    force: bool = False,
    whole: bool = False,
    if_due: bool = False,
) -> Swept | None:
    """Makes raw equal the source. With `whole` it trusts no checksum."""

    def attempt() -> Swept | None:
        lake.note_erasures(table)  # Those that the rows will have been through.
        last = SweepRecord(table, lake)
        if if_due and not (
            last.is_due(lambda: bool(reader.checksums(table))) or lake.record(table).needs_fill
        ):
            return None
        if raws := last.raws:
            notice_changes(table, lake, reader)
        record = lake.record(table)
        rows = sum(raw.rows for raw in raws.values())
        if not raws or (rows and not any(flat.columns for flat in record.tables)):
            return Swept(table)  # Until a day has passed, the key has no type.
        began, may_remove = days.now(), removes(table, reader)
        is_large = rows >= _LEAST_ROWS_FOR_CHECKSUMS and not (whole or record.needs_fill)
        checksums = reader.checksums(table) if is_large else None
        agreement = Agreement(table, lake, raws, may_remove, record.tables)
        with ExitStack() as stack:
            with reader.snapshot(), closing(read_source(table, lake, reader)) as unread:
                batches: Dated = unread
                if if_due and rows < SMALL_ROWS and not record.needs_fill:
                    if checksums:
                        agreement.judge_sums(checksums)
                    else:
                        batches = agreement.judge_rows(batches)
                if agreement.holds:
                    last.save(began, rows)
                    return Swept(table)
                scratch = stack.enter_context(open_scratch(table.source.project))
                # Even a null has to be stored, or `scd2` would take the column's first value for its filling.
                restates = record.needs_fill and table.load is LoadMode.SCD2 and bool(record.alterations)
                comparison = Comparison(table, lake, scratch, raws, removes=may_remove, every_row=restates)
                comparison.began = began
                by_checksums = checksums and ChecksumComparison(comparison, lake, checksums)
                if by_checksums:
                    by_checksums.compare()
                else:
                    comparison.compare(batches)
            if not scratch.count("FROM differences"):
                agreement.confirm()
            # A read can skip a row that is being changed, so it takes two to delete.
            if comparison.counts()[Kind.DELETED]:
                comparison.spare(by_checksums.read_deleted() if by_checksums else read_keys(comparison, lake))
            live = scratch.count("FROM current WHERE NOT _deleted")
            if not force:
                _refuse_if_doubtful(comparison, live)
            if by_checksums:
                by_checksums.learn()
            repaired = Repairs(comparison, lake).store()
            found = comparison.counts()
        last.save(began, live + found[Kind.MISSED] - found[Kind.DELETED])
        if record.needs_fill:
            found[Kind.CHANGED] = 0  # That is no fault of the cursor.
            despite_races(lambda: lake.record(table).finish_fill(record.source_columns))
        kinds = (Kind.MISSED, Kind.CHANGED, Kind.RESTORED, Kind.DELETED)
        return Swept(table, live, tuple(repaired), **{kind.value: found[kind] for kind in kinds})

    with hiding_values([table]):
        return despite_races(attempt)


def _refuse_if_doubtful(comparison: Comparison, live: int) -> None:
    table, deleted = comparison.table, comparison.counts()[Kind.DELETED]
    is_most = deleted == live or deleted > max(_FEW_DELETIONS, live / 2)
    if deleted and comparison.reducer.unreadable:
        doubt = "The source has rows whose keys cannot be read, and they may be among them"
    elif deleted and is_most and not table.config.allow_empty:
        doubt = "The source may be empty for a reload, or the wrong one"
    else:
        return
    raise DataError(
        f"{table}: {deleted:,} of {live:,} {'keys' if table.config.key else 'rows'} are not at the source. "
        f"{doubt}, so nothing was deleted. If they are really gone, run `lakehouse sweep {table} --force`. "
        "If the source purges rows that the warehouse should keep, give the table `deletes: keep`; "
        "if it is often emptied, `allow_empty: true`."
    )


def _check(swept: Swept) -> Checked:
    only_deletions = not (swept.missed or swept.changed or swept.restored)
    found = repaired_rows(swept.table, swept.description, only_deletions=only_deletions)
    return Checked(swept.table, Layer.WAREHOUSE, max(swept.days), found)


def _load(tables: Sequence[Table[Any]], span: Sequence[date], load_id: str) -> Iterator[Outcome]:
    layers = {table: {Layer.CLEAN, Layer.WAREHOUSE} for table in tables}
    return run_tables(layers, span, ExtractOptions(), load_id)
