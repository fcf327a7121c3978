"""Small days that are loaded as one, since a load's statements cost more than such a day's rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date

from lakehouse.destinations.counts import RowCounts
from lakehouse.lake.manifest import CleanManifest

MOST_ROWS = 200_000
_MOST_BYTES = 32 * 2**20


class JoinedDays(CleanManifest):
    """One manifest for the published days from `ds` to `last_ds`: the first's, with the files of all."""

    last_ds: date


def last_day(manifest: CleanManifest) -> date:
    return manifest.last_ds if isinstance(manifest, JoinedDays) else manifest.ds


def joinable_runs(manifests: Sequence[CleanManifest]) -> Iterator[list[CleanManifest]]:
    """Cuts days, which are in order either way, into runs that have the same columns."""
    run: list[CleanManifest] = []
    rows = size = 0
    for manifest in manifests:
        files = [file for flat in manifest.tables for file in flat.files]
        own_rows, own_size = sum(file.rows for file in files), sum(file.bytes for file in files)
        is_full = rows + own_rows > MOST_ROWS or size + own_size > _MOST_BYTES
        if run and (is_full or manifest.layout != run[0].layout):
            yield run
            run, rows, size = [], 0, 0
        run.append(manifest)
        rows, size = rows + own_rows, size + own_size
    if run:
        yield run


def joined(run: Sequence[CleanManifest]) -> CleanManifest:
    first, *others = days = sorted(run, key=lambda manifest: manifest.ds)
    if not others:
        return first
    tables = tuple(
        flat.model_copy(update={"files": tuple(file for day in days for file in day.tables[position].files)})
        for position, flat in enumerate(first.tables)
    )
    return JoinedDays(**dict(first) | {"tables": tables, "files": tables[0].files}, last_ds=others[-1].ds)


def shared_out(counts: RowCounts, manifests: Sequence[CleanManifest]) -> list[RowCounts]:
    """The counts of days that were loaded together. What no one day accounts for goes to the last."""
    rows = [Counter({flat.name: flat.rows for flat in each.tables}) for each in manifests]
    if sum(rows, Counter()) != counts.loaded:
        rows = [*(Counter[str]() for _ in manifests[1:]), counts.loaded]
    shares = [RowCounts(each, conflicts=counts.conflicts) for each in rows]
    shares[-1].removed, shares[-1].superseded = counts.removed, counts.superseded
    return shares
