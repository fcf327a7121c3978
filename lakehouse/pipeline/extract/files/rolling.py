"""The stored rows that a file has dropped for their age, as a log of the last so many lines or hours does."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakehouse.core.columns.raw import RAW_FILE
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile
from lakehouse.lake.raw_day import RawDay
from lakehouse.privacy.privacy_filter import PrivacyFilter
from lakehouse.sources.day_spool import DaySpool
from lakehouse.transform.cursor import FieldReader, Identities, concatenated, contents
from lakehouse.transform.unpacking import without_bookkeeping


def rolled_off(
    lake: Lake, raw: RawDay, files: Sequence[DataFile], split: DaySpool
) -> Iterator[pa.RecordBatch]:
    """Only the file's oldest day can have any. The table's first day stands for many earlier ones."""
    table = raw.table
    oldest = min(filter(None, split.cursor_days), default=None)
    if not files or raw.day not in (oldest, table.source.start_date):
        return
    # Where cursors tie, as bare dates do, or are a little out of order, only the rows' order tells.
    step = -1 if split.is_newest_first else 1
    fields, held_days = FieldReader(table), pa.array(list(split.cursor_days), pa.date32())
    stored, held = (
        identities(rows, fields.versions if table.config.key else _contents)[::step]
        for rows in (lake.read(files), PrivacyFilter(table, lake.store).apply(split.read(raw.day)))
    )
    # With none of the day's keys left, the file has started afresh within the day.
    is_afresh = table.config.key and raw.day == oldest and len(stored) > 1 and is_surplus(stored, held).all()
    is_cut_off = (np.arange(len(stored)) < (len(stored) if is_afresh else _dropped(stored, held)))[::step]
    for batch in filter(len, lake.read(files)):
        is_gone, is_cut_off = np.split(is_cut_off, [len(batch)])
        moments = fields.moments(batch)
        is_older = pc.less(moments.cast(pa.int64()), split.earliest)
        is_dropped_day = pc.invert(pc.is_in(fields.days_of(moments), held_days))
        is_gone |= pc.or_(is_older, is_dropped_day).fill_null(False).to_numpy(zero_copy_only=False)
        if is_gone.any():
            yield batch.filter(is_gone)


def left_behind(
    lake: Lake, raw: RawDay, files: Sequence[DataFile], split: DaySpool
) -> Iterator[pa.RecordBatch]:
    """`rolled_off` for several files. Also keeps the rows of a file that is gone, unless another has them."""
    if not files:
        return
    fields, times = FieldReader(raw.table), []

    def noting_times(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            times.append(fields.moments(batch).cast(pa.int64()))
            yield batch

    stored, stored_in = _with_files(noting_times(lake.read(files)))
    held, held_in = _with_files(PrivacyFilter(raw.table, lake.store).apply(split.read(raw.day)))
    moments = pa.chunked_array(times, pa.int64())
    window = raw.table.source.window(raw.day)
    is_kept = np.ones(len(stored), bool)
    for name in held_in.unique().to_pylist():
        rows = np.flatnonzero(pc.equal(stored_in, name))
        is_kept[rows] = False
        earliest = split.earliest_in.get(name)
        if earliest is not None and (window.is_first or earliest >= window.start.timestamp() * 10**6):
            is_kept[rows] = pc.less(moments.take(rows), earliest).fill_null(False)
            is_kept[rows[: _dropped(stored[rows], held[np.flatnonzero(pc.equal(held_in, name))])]] = True
    gained = held[is_surplus(held, stored[~is_kept])]
    is_kept[is_kept] = is_surplus(stored[is_kept], gained)
    for batch in lake.read(files):
        chosen, is_kept = np.split(is_kept, [len(batch)])
        if chosen.any():
            yield batch.filter(chosen)


def _with_files(batches: Iterable[pa.RecordBatch]) -> tuple[Identities, pa.ChunkedArray]:
    """Each row's identity, and the name of its file."""
    names = pa.dictionary(pa.int32(), pa.string())
    parts = [(_contents(batch), batch[RAW_FILE].cast(names)) for batch in batches if len(batch)]
    return concatenated(rows for rows, _ in parts), pa.chunked_array([files for _, files in parts], names)


def is_surplus(rows: Identities, others: Identities) -> NDArray[np.bool_]:
    """Which rows are left when each of `others` has cancelled one that equals it."""
    order, others = rows.argsort(kind="stable"), np.sort(others)
    ordered, is_left = rows[order], np.empty(len(rows), bool)
    repeat = np.arange(len(rows)) - ordered.searchsorted(ordered)
    is_left[order] = repeat >= others.searchsorted(ordered, "right") - others.searchsorted(ordered)
    return is_left


def _contents(batch: pa.RecordBatch) -> Identities:
    return contents(without_bookkeeping(batch))


def identities(
    batches: Iterable[pa.RecordBatch], of: Callable[[pa.RecordBatch], Identities] = _contents
) -> Identities:
    """Takes 16 bytes of memory for each row."""
    return concatenated(map(of, filter(len, batches)))


def _dropped(stored: Identities, held: Identities) -> int:
    """How many stored rows come before a tail of them with which the file begins."""
    for start in np.flatnonzero(stored == held[0]).tolist() if len(held) else ():
        if np.array_equal(stored[start:], held[: len(stored) - start]):
            return int(start)
    return 0
