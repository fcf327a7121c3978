"""Drops a day's kept revisions whose rows are all in the revision that has just been published."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.raw import RAW_LINE
from lakehouse.errors import ConflictError, DataError
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import MANIFEST_NAME, RawManifest, day_folder
from lakehouse.lake.raw_day import RawDay
from lakehouse.transform.cursor import concatenated, contents

_MOST_SURVIVORS = 3  # Older revisions have been compared with those that followed them.
_MOST_HASHED_ROWS = 5_000_000
_PROBE_ROWS = 1000

Batches = Iterator[pa.RecordBatch]


def drop_redundant_revisions(lake: Lake, day: RawDay, published: RawManifest) -> None:
    """Only for a revision that has passed its checks, since a rebuild falls back on the earlier ones."""
    survivors = 0
    with suppress(ConflictError, DataError):  # Another run is at work, or a file is damaged: they stay.
        for number, kept in reversed(day.kept_revisions().items()):
            if not 0 < number < published.revision:
                continue
            if _has_every_row(lake, published, kept):
                _drop(lake, kept)
            elif (survivors := survivors + 1) == _MOST_SURVIVORS:
                return


def _drop(lake: Lake, kept: RawManifest) -> None:
    """The manifest goes first, and again last in case a run that lost a race has just put it back."""
    folder = day_folder("revisions", kept.source, kept.table, kept.ds)
    manifest = f"{folder}/revision={kept.revision}/{MANIFEST_NAME}"
    for keys in ([manifest], [file.key for file in kept.files], [manifest]):
        lake.store.delete(keys)


def _has_every_row(lake: Lake, later: RawManifest, earlier: RawManifest) -> bool:
    """A row that comes twice has to be there twice. Hashing is slow, so it is the last resort."""

    def rows(manifest: RawManifest, start: int = 0) -> Batches:
        for batch in lake.read(manifest.files):
            if start < batch.num_rows:
                yield batch.select([at for at, each in enumerate(batch.schema) if each.name != RAW_LINE])[
                    start:
                ]
            start = max(0, start - batch.num_rows)

    if earlier.rows > later.rows:
        return False
    shared = _equal_start(rows(earlier), rows(later))
    if shared == earlier.rows:
        return True
    # Usually the first row that differs has been updated or deleted, which a few rows are enough to show.
    [probe] = (batch.slice(0, _PROBE_ROWS) for batch in islice(rows(earlier, shared), 1))
    return (
        later.rows - shared <= _MOST_HASHED_ROWS
        and _includes((_resembling(batch, probe) for batch in rows(later, shared)), [probe])
        and _includes(rows(later, shared), rows(earlier, shared))
    )


def _equal_start(ours: Batches, theirs: Batches) -> int:
    """How many rows both begin with, give or take those of a probe."""
    count, other = 0, None
    for batch in ours:
        while batch.num_rows:
            if not other and (other := next(theirs, None)) is None:
                return count
            step = min(batch.num_rows, other.num_rows, _PROBE_ROWS)
            if not batch.slice(0, step).equals(other.slice(0, step)):
                return count
            count, batch, other = count + step, batch.slice(step), other.slice(step)
    return count


def _resembling(batch: pa.RecordBatch, probe: pa.RecordBatch) -> pa.RecordBatch:
    """The rows that have, in each column, some value of the probe's."""
    for field in probe.schema:
        if field in batch.schema and not pa.types.is_nested(field.type):
            batch = batch.filter(pc.is_in(batch[field.name], probe[field.name]))
    return batch


def _includes(later: Iterable[pa.RecordBatch], earlier: Iterable[pa.RecordBatch]) -> bool:
    held, wanted = (np.sort(concatenated(map(contents, each))) for each in (later, earlier))
    # The nth copy of a row has to be n places after the first.
    places = np.searchsorted(held, wanted) + np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    return bool((places < len(held)).all() and (held[places] == wanted).all())
