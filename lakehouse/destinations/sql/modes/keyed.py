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
from lakehouse.destinations.sql.modes.succession import Succession, may_skip_ranking
from lakehouse.destinations.sql.modes.unchanged import UnchangedRows
from lakehouse.destinations.sql.modes.versions import Versions
from lakehouse.destinations.sql.relations import Relation, listed
from lakehouse.destinations.sql.table_writer import TableWriter
from lakehouse.destinations.sql.target_tables import Place
from lakehouse.lake.manifest import CleanManifest, CleanTable


def load_keyed(writer: TableWriter, history: History, manifest: CleanManifest, is_revision: bool) -> None:
    table, top = writer.table, manifest.tables[0]
    if not (top.rows or is_revision or table.is_full):
        return
    ranking = Ranking(writer.engine, table, writer.targets)
    only_adds = bool(top.rows) and not is_revision
    if only_adds and writer.targets.is_new and not (table.is_full and history.after(manifest.ds)):
        _load_first(writer, ranking, manifest)
        return

    stage = writer.stage("day", top) if top.rows else None
    versions, rows, unsettled = Versions(writer, ranking, manifest.ds), top.rows, ""
    if stage and only_adds and may_skip_ranking(versions, history, stage):
        succession = Succession(versions, stage)
        rows, unsettled = rows - succession.apply(), succession.unsettled
        if not rows:
            return
    full_days, unchanged = FullDays(versions, history), None
    if stage and table.keeps_unchanged_rows:
        unchanged = UnchangedRows(versions, manifest, stage)
        unchanged.find()
        unchanged.find_earlier(full_days)
        unsettled = f"WHERE {versions.is_changed('staged')}"
    if stage:
        versions.add_staged(stage, unsettled)
    if is_revision:
        versions.recall_former()
    is_counted = not top.rows or bool(unchanged)
    if table.is_full:
        full_days.gather(manifest)
    else:
        is_counted |= versions.add_existing_versions(history) == rows and not is_revision

    plan = MergePlan(versions)
    revived = [history.manifest(day) for day in plan.days_entering_besides(manifest)]
    if not (is_counted or (not versions.is_dated and plan.rows_entering(manifest) == rows)):
        count_duplicates(versions, manifest)
    if is_revision and unchanged:
        writer.delete_rows(manifest.ds, f"SELECT _row_id FROM {versions.former} WHERE _is_in = {Place.TABLE}")
    elif is_revision:
        writer.delete_day(manifest.ds)
    plan.make_room()
    if isinstance(manifest, AddedRows) and manifest.ds in plan.days_returning:
        manifest, stage = manifest.whole, None
    plan.insert(manifest, stage)
    if unchanged:
        unchanged.move_earlier()
    for other in revived:
        plan.insert(other)


def _load_first(writer: TableWriter, ranking: Ranking, manifest: CleanManifest) -> None:
    """Into a new table every row goes at once, and repeated keys and tombstones are resolved afterwards."""
    sorted_keys = SortedKeys(writer.targets.layout.key[0])
    if writer.table.load is LoadMode.SCD2:
        stage = writer.stage("day", manifest.tables[0])
        values = stage.values
        starts = ranking.date_of(values.get(manifest.cursor or ""), values[names.DS], values.get(names.AS_OF))
        writer.insert_staged(writer.table.name, stage, more={names.VALID_FROM: starts})
        writer.insert_all(manifest.tables[1:])
    else:
        writer.insert_all(manifest.tables, sorted_keys.watch)
    resolve_new_table(writer, manifest, sorted_keys)


def resolve_new_table(writer: TableWriter, manifest: CleanManifest, sorted_keys: "SortedKeys") -> None:
    """For a new table that holds all of one day's rows: keeps of each key what the mode wants."""
    key, top = listed(writer.targets.layout.key), writer.targets.top
    queries, deleted = [], {}
    if sorted_keys.rows != manifest.tables[0].rows:
        queries.append(f"SELECT {key} FROM {top} GROUP BY {key} HAVING COUNT(*) > 1")
    joined = ""
    if tombstones := _tombstone_ids(writer, manifest.tables[0]):
        queries.append(f"SELECT {key} FROM {top} WHERE _row_id IN (SELECT _row_id FROM {tombstones})")
        joined = f" LEFT JOIN {tombstones} AS gone ON gone._row_id = kept._row_id"
        deleted[names.DELETED] = "gone._row_id IS NOT NULL"
    if not queries:
        return
    writer.targets.index()  # It is due anyway, and shows the repeats without a pass over the table.
    versions = Versions(writer, Ranking(writer.engine, writer.table, writer.targets), manifest.ds)
    doubtful, count = versions.keys("keys", " UNION ".join(queries))
    if count:
        chosen = f"JOIN {doubtful} AS chosen ON {versions.same_key('kept', 'chosen')}"
        versions.add_kept(Place.TABLE, chosen + joined, deleted)
        count_duplicates(versions, manifest)
        removed = writer.counts.removed.copy()
        MergePlan(versions).make_room()
        writer.counts.take_back(removed)


def _tombstone_ids(writer: TableWriter, top: CleanTable) -> Relation | None:
    """A temporary table of the `_row_id`s of the day's tombstones, if it has any."""
    if all(column.name != names.DELETED for column in top.columns):
        return None
    relation = writer.engine.temp_table("gone", writer.targets.top.pick([names.ROW_ID]), [names.ROW_ID])
    batches = writer.engine.lake.read(top.files, [names.ROW_ID, names.DELETED])
    ids = (each.select([names.ROW_ID]).filter(each[names.DELETED]) for each in batches)
    if not writer.engine.copy(relation, filter(len, ids)):
        return None
    writer.engine.analyze(relation)
    return relation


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
