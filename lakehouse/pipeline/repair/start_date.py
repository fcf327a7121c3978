"""Follows a `start_date` that has been moved back.

The former first day may hold rows that now belong to earlier days. They move within the lake, so those that
the source has purged are kept. Each step can be repeated, and the table's record says when all are done.
"""

from collections.abc import Iterator
from contextlib import closing
from datetime import date
from functools import partial
from itertools import chain

from lakehouse.config.days import ONE_DAY, days_between
from lakehouse.config.table import Capture
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import DataError
from lakehouse.lake.races import despite_races
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import ExtractOptions, Extractor, store_batches
from lakehouse.pipeline.outcomes import Failed, Warned
from lakehouse.pipeline.sweep.repair_files import repair_files
from lakehouse.sources.day_spool import DaySpool
from lakehouse.sources.reader import WindowReader


def follow_start_date(extractor: Extractor, warehouse: Warehouse, load_id: str) -> Iterator[Warned]:
    table, lake = extractor.table, extractor.lake
    if (former := lake.record(table).former_start_date) is None:
        return
    from lakehouse.pipeline.repair.rebuild import build_on_raw

    despite_races(lambda: lake.record(table).begin_move())
    revisions = {}
    if despite_races(partial(_move_rows, extractor, former)):
        for outcome in build_on_raw([table], {}, lake, warehouse, load_id, force=False):
            if isinstance(outcome, Failed) and _would_change_rows(extractor, former, outcome.day):
                raise DataError(
                    f"`start_date` has moved back, and {table} {outcome.day} does not pass with the rows "
                    f"that are now its own, so the warehouse is left as it is. {outcome.message}"
                )
        yield Warned(
            str(table), f"`start_date` has moved back, so {former} no longer holds the rows of earlier days."
        )
        revisions = {former: raw.revision} if (raw := lake.raw(table, former).manifest) else {}
    despite_races(lambda: lake.record(table).finish_move(revisions))


def split_by_cursor(extractor: Extractor, raw: RawDay) -> None:
    """Gives each earlier day its rows of the former first day, which is rewritten last.

    Days without any are published too, as the source was read for them along with that day.
    """
    table, lake, held = extractor.table, extractor.lake, raw.manifest
    assert held is not None
    repairs = repair_files(lake, held)  # They stay after the rows that they replace.
    read = lake.read(file for file in raw.files if file not in repairs)
    with closing(DaySpool(table, extractor.privacy_filter.apply(read))) as spool:
        for day in days_between(table.source.start_date, raw.day - ONE_DAY):
            with lake.raw(table, day) as earlier:
                if earlier.manifest is None:
                    earlier.publish(store_batches(earlier, spool.read(day)), held.state, held.origin)
        if min(spool.days, default=raw.day) < raw.day:
            own = chain.from_iterable(spool.read(day) for day in spool.days if day >= raw.day)
            files = store_batches(raw, own) + repairs
            rows = sum(file.rows for file in files)
            inputs = [each.model_copy(update={"rows": rows}) for each in held.inputs]
            raw.publish(files, held.state, held.origin, inputs, held.parsed_with)


def _move_rows(extractor: Extractor, former: date) -> bool:
    """Returns whether the warehouse has yet to follow."""
    table, lake = extractor.table, extractor.lake
    is_window = table.config.capture is Capture.WINDOW
    options = ExtractOptions(refresh=is_window, replace=is_window)
    extractor = type(extractor)(table, lake, extractor.reader, options)
    with lake.raw(table, former) as raw:
        if raw.manifest is None:
            return False
        may_have_moved = _recut_window(extractor, raw) if is_window else extractor.give_up_earlier_rows(raw)
        return may_have_moved and lake.clean(table, former).manifest is not None


def _recut_window(extractor: Extractor, raw: RawDay) -> bool:
    table, reader = extractor.table, extractor.reader
    assert isinstance(reader, WindowReader)
    if reader.is_cut_by_cursor(table):
        split_by_cursor(extractor, raw)
        return True
    if is_read_again := reader.first_day_differs(table):  # Only the source can tell these rows' days.
        extractor.extract(raw, lambda _: None)
    return is_read_again


def _would_change_rows(extractor: Extractor, former: date, day: date | None) -> bool:
    """Whether that day's failure would drop rows from the warehouse, or leave them in two days."""
    if day is None or day >= former:
        return day == former
    raw = extractor.lake.raw(extractor.table, day).manifest
    return bool(raw and raw.rows)
