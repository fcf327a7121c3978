"""`merge`, `scd0` and `scd2`, as one algorithm.

Gather the versions that the day can affect, rank them, and move those whose place has changed. No step
depends on the order of loads, so neither does the result.
"""

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names
from lakehouse.destinations.sql.added_rows import AddedRows
from lakehouse.destinations.sql.history import History
from lakehouse.destinations.sql.modes.duplicates import count_duplicates
from lakehouse.destinations.sql.modes.full_days import FullDays
from lakehouse.destinations.sql.modes.merge_plan import MergePlan
from lakehouse.destinations.sql.modes.ranking import Ranking
from lakehouse.destinations.sql.modes.versions import Versions
from lakehouse.destinations.sql.relations import listed
from lakehouse.destinations.sql.table_writer import TableWriter
from lakehouse.destinations.sql.target_tables import Place
from lakehouse.lake.manifest import CleanManifest


def load_keyed(writer: TableWriter, history: History, manifest: CleanManifest, is_revision: bool) -> None:
    table, top = writer.table, manifest.tables[0]
    if not (top.rows or is_revision or table.is_full):
        return
    ranking = Ranking(writer.engine, table, writer.targets)
    is_plain = all(each.name not in (names.DELETED, names.AS_OF) for each in top.columns)
    only_adds = bool(top.rows) and not is_revision and is_plain
    if only_adds and writer.targets.is_new and not (table.is_full and history.after(manifest.ds)):
        _load_first(writer, ranking, manifest)
        return

    versions, stage = Versions(writer, ranking, manifest.ds), None
    if top.rows:
        stage = writer.stage("day", top)
        versions.add_staged(stage)
    if is_revision:
        versions.recall_former()
    is_unique = not top.rows
    if table.is_full:
        FullDays(versions, history).gather(manifest)
    else:
        is_unique |= versions.add_existing_versions(history) == top.rows and not is_revision

    plan = MergePlan(versions)
    revived = [history.manifest(day) for day in plan.days_entering_besides(manifest)]
    if not (is_unique or (not versions.is_dated and plan.rows_entering(manifest) == top.rows)):
        count_duplicates(versions, manifest)
    if is_revision:
        writer.delete_day(manifest.ds)
    plan.make_room()
    if isinstance(manifest, AddedRows) and manifest.ds in plan.days_returning:
        manifest, stage = manifest.whole, None
    plan.insert(manifest, stage)
    for other in revived:
        plan.insert(other)


def _load_first(writer: TableWriter, ranking: Ranking, manifest: CleanManifest) -> None:
    """Into a new table every row goes at once, and repeated keys are resolved afterwards."""
    sorted_keys = SortedKeys(writer.targets.layout.key[0])
    if writer.table.load is LoadMode.SCD2:
        stage = writer.stage("day", manifest.tables[0])
        starts = ranking.date_of(stage.values.get(manifest.cursor or ""), stage.values[names.DS])
        writer.insert_staged(manifest.tables[0], stage, more={names.VALID_FROM: starts})
        writer.insert_all(manifest.tables[1:])
    else:
        writer.insert_all(manifest.tables, sorted_keys.watch)
    if sorted_keys.rows != manifest.tables[0].rows:
        resolve_duplicates(writer, manifest)


def resolve_duplicates(writer: TableWriter, manifest: CleanManifest) -> None:
    """For a new table that holds all of one day's rows: keeps of each key what the mode wants."""
    key, top = writer.targets.layout.key, writer.targets.top
    writer.targets.index()  # It is due anyway, and shows the repeats without a pass over the table.
    versions = Versions(writer, Ranking(writer.engine, writer.table, writer.targets), manifest.ds)
    repeated, count = versions.keys(
        "keys", f"SELECT {listed(key)} FROM {top} GROUP BY {listed(key)} HAVING COUNT(*) > 1"
    )
    if count:
        versions.add_kept(Place.TABLE, f"JOIN {repeated} AS chosen ON {versions.same_key('kept', 'chosen')}")
        count_duplicates(versions, manifest)
        removed = writer.counts.removed.copy()
        MergePlan(versions).make_room()
        writer.counts.take_back(removed)


class SortedKeys:
    """Counts rows for as long as a column rises, which proves them unique at almost no cost."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._last: pa.Array | None = None
        self.rows = 0

    def watch(self, batch: pa.RecordBatch) -> None:
        values = batch[self._column]
        if self._last is not None:
            values = pa.concat_arrays([self._last, values])
        if pc.all(pc.less(values[:-1], values[1:]), min_count=0).as_py():
            self.rows += batch.num_rows
        self._last = values[-1:]
