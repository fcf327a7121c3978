"""Counts a day's duplicate keys: the rows that were superseded, and those that conflict."""

from collections import Counter
from datetime import date

import numpy as np
import pyarrow as pa

from lakehouse.core.columns import names
from lakehouse.destinations.sql.added_rows import AddedRows
from lakehouse.destinations.sql.joined_days import last_day
from lakehouse.destinations.sql.modes.versions import Versions
from lakehouse.destinations.sql.relations import listed
from lakehouse.destinations.sql.target_tables import Place
from lakehouse.lake.manifest import CleanManifest
from lakehouse.transform.hashing import row_hashes

_MOST_COMPARED = 5000
_WHOLE_GROUP = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"


def count_duplicates(versions: Versions, manifest: CleanManifest) -> None:
    """`versions` must hold at least the day's rows whose key repeats."""
    engine, counts = versions.engine, versions.writer.counts
    first, last = map(engine.literal, (manifest.ds, last_day(manifest)))
    rows = f"{versions.relation} WHERE _ds BETWEEN {first} AND {last}"
    if isinstance(manifest, AddedRows):
        rows += f" AND _is_in = {Place.NOWHERE}"
    same_key = [names.DS, *versions.key]
    cursor = versions.targets.layout.cursor
    same_version = [*same_key, cursor] if cursor and cursor not in versions.key else same_key

    def surplus(columns: list[str], among: str) -> Counter[date]:
        groups = f"SELECT _ds, COUNT(*) AS held FROM {among} GROUP BY {listed(columns)} HAVING COUNT(*) > 1"
        found = engine.rows(f"SELECT _ds, SUM(held - 1) FROM ({groups}) AS repeated GROUP BY _ds")
        return Counter({day: int(count) for day, count in found})

    if not (repeats := surplus(same_key, rows)):
        return
    counts.superseded += (surplus(same_version, rows) if versions.is_dated else repeats).total()
    # A full day should hold each key once, whatever the cursors say.
    tied, live = same_key if versions.writer.table.is_full else same_version, f"{rows} AND NOT _deleted"
    live += " AND _as_of IS NULL" * versions.ranking.has_as_of  # Such a row is meant to replace others.
    ties = surplus(tied, live)
    if 0 < ties.total() <= _MOST_COMPARED:
        group = f"OVER (PARTITION BY {listed(tied)} ORDER BY _row_id {_WHOLE_GROUP})"
        sized = f"SELECT _ds, _row_id, MAX(_row_id) {group} AS latest, COUNT(*) {group} AS held FROM {live}"
        found = engine.rows(f"SELECT _ds, _row_id, latest FROM ({sized}) AS sized WHERE held > 1")
        hashes = _hashes(versions, manifest, [row_id for _, row_id, _ in found])
        ties = Counter(day for day, row_id, latest in found if hashes[row_id] != hashes[latest])
    counts.conflicts += ties


def _hashes(versions: Versions, manifest: CleanManifest, ids: list[int]) -> dict[int, str]:
    """A hash of each of these rows with its children, read from the lake."""
    picks: dict[str, _Pick] = {}
    arrays: dict[str, dict[str, pa.Array]] = {}
    for flat in manifest.tables:
        pick = picks[flat.name] = (
            _Pick(names.PARENT_ID, picks[flat.parent].picked_ids())
            if flat.parent
            else _Pick(names.ROW_ID, np.array(ids, np.int64))
        )
        if batches := [each for each in map(pick, versions.engine.lake.read(flat.files)) if each.num_rows]:
            batch = pa.concat_batches(batches)
            arrays[flat.name] = dict(zip(batch.column_names, batch.columns, strict=True))
    own = tuple(
        flat.model_copy(update={"columns": tuple(each for each in flat.columns if each.role != "system")})
        for flat in manifest.tables
    )
    return dict(
        zip(picks[own[0].name].picked_ids().tolist(), row_hashes(own, arrays, None).to_pylist(), strict=True)
    )


class _Pick:
    """Keeps the rows whose column holds one of the ids, and remembers which rows those were."""

    def __init__(self, column: str, ids: np.ndarray) -> None:
        self._column = column
        self._ids = np.sort(ids)  # Arrow's `is_in` would hash them anew for every batch.
        self._picked = [np.empty(0, np.int64)]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        values = batch[self._column].to_numpy()
        picked = batch.filter(self._ids.searchsorted(values) < self._ids.searchsorted(values, "right"))
        self._picked.append(picked[names.ROW_ID].to_numpy())
        return picked

    def picked_ids(self) -> np.ndarray:
        return np.concatenate(self._picked)
