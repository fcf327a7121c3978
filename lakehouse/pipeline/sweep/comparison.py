"""Compares raw with the source, row by row, for sweeps, `resync` and `verify --source`."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from enum import StrEnum
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.core.columns import names, types
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_CHECKSUM
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import RawManifest
from lakehouse.pipeline.extract.number_ranges import days_of_numbers
from lakehouse.pipeline.sweep.repair_files import ORIGIN, tombstone_batch
from lakehouse.pipeline.sweep.rows import CURSOR, MOMENT
from lakehouse.pipeline.sweep.scratch import Scratch
from lakehouse.pipeline.sweep.stored_rows import StoredRows
from lakehouse.transform.cursor import FieldReader
from lakehouse.transform.epochs import LATEST
from lakehouse.transform.values import only

Dated = Iterable[tuple[date | None, pa.RecordBatch]]
"""The source's raw batches, each with the day that was asked for, if any."""
COUNTED = "(position IS NOT NULL OR kind = 'deleted')"
"""A changed row of an appended table is two differences, and counts once."""


class Kind(StrEnum):
    """How a row differs."""

    MISSED = "missed"
    """Its day was read without it, or its cursor is in the future."""
    CHANGED = "changed"
    """It has other values, and no newer cursor."""
    RESTORED = "restored"
    """The lake has it as deleted."""
    DELETED = "deleted"
    RECENT = "recent"
    """Its day is still open, so the cursor has not failed."""
    UNREAD = "unread"
    """Its day is yet to be read."""


class Comparison:
    """Fills the scratch table `differences`.

    A difference has the row's key and `cursor`, its `kind`, its `day`, and its `position` in the source's
    read or its id in the lake, `stored_id`. `stored_day` is the day of the lake's version.
    """

    def __init__(
        self,
        table: Table[Any],
        lake: Lake,
        scratch: Scratch,
        raws: Mapping[date, RawManifest],
        *,
        removes: bool = True,
        every_row: bool = False,
    ) -> None:
        """Without `removes`, rows that the source lacks do not differ. With `every_row`, all others do."""
        self.table, self.scratch, self.raws = table, scratch, raws
        self.removes, self._every_row = removes, every_row
        self.stored = StoredRows(table, lake, scratch, {day: raw.files for day, raw in raws.items()})
        self.reducer = self.stored.reducer
        self.began = days.now()
        self._spooled = [0]
        """The position of each spooled batch's first row, and then the number of all."""
        self._cursors = FieldReader(table)

    def compare(self, batches: Dated) -> None:
        """With all of the source's rows. Raw is as it was before, so a row that arrives is never deleted."""
        batches = self.noting_columns(batches)
        self.stored.load(with_values=True)
        self.read_source(batches)
        self.scratch.rows("CREATE VIEW lake AS FROM current")
        self.find_differences()

    def noting_columns(self, batches: Dated) -> Dated:
        """With `deletes: keep`, a row does not differ for having a column that the source has dropped."""
        if self.table.config.deletes != "keep" or not self.table.source.config.has_typed_keys:
            return batches
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return ()
        self.reducer.only_columns = set(first[1].schema.names)
        return chain([first], batches)

    def read_source(self, batches: Dated) -> None:
        """Makes the view `fetched`, and keeps the rows themselves on disk."""

        def reduced() -> Iterator[pa.RecordBatch]:
            for day, batch in batches:
                if not batch.num_rows:
                    continue
                with pa.ipc.new_file(self._spool(len(self._spooled) - 1), batch.schema) as file:
                    file.write(batch)
                self._spooled.append(self._spooled[-1] + len(batch))
                given = {
                    names.ROW_ID: np.arange(*self._spooled[-2:]),
                    names.DS: pa.repeat(pa.scalar(day, pa.date32()), len(batch)),
                }
                yield self.reducer.reduce(batch, given | _checksums(batch), with_values=True)

        self.reducer.unreadable = 0
        self.scratch.spill("fetched", self.reducer.schema, reduced())
        self.scratch.rows("CREATE VIEW source AS FROM fetched")

    def find_differences(self) -> None:
        """Compares the views `lake` and `source`."""
        found = self._of_versions() if self.table.load.needs_key else self._of_rows()
        self.scratch.rows(f"CREATE TABLE found AS {found}")
        schema = self.scratch.database.sql("FROM found LIMIT 0").to_arrow_table().schema
        empty = pa.RecordBatch.from_pylist([], schema)
        dated = map(self._dated, self.scratch.batches("FROM found"))
        self.scratch.spill("dated", self._dated(empty).schema, dated)
        source = self.table.source
        read = {day: raw.state for day, raw in self.raws.items() if raw.origin != ORIGIN}
        # Of a rising number, only its size tells that a row is too new to have been read.
        self.scratch.rows(
            """CREATE TABLE differences AS SELECT * EXCLUDE (is_ahead) REPLACE (CASE
                WHEN position IS NULL OR NOT is_ahead OR day > $today THEN kind
                WHEN day IS NULL
                    THEN if($rising AND cursor > (SELECT max(cursor) FROM stored), 'unread', kind)
                WHEN NOT list_contains($read::DATE[], day) THEN 'unread'
                WHEN list_contains($open::DATE[], day) THEN 'recent'
                ELSE kind END AS kind) FROM dated""",
            today=source.project.today(),
            rising=any(raw.numbers for raw in self.raws.values()),
            read=[day for day in read if read[day] != "not_captured"],
            open=[day for day in read if read[day] == "open" and not self.table.is_full],
        )

    def spare(self, batches: Dated) -> None:
        """Takes back the deletions of rows that are in this second read of the source."""
        reducer = self.reducer
        again = (
            reducer.reduce(batch, _checksums(batch), with_values=not reducer.key)
            for _, batch in batches
            if len(batch)
        )
        self.scratch.spill("again", reducer.schema, again)
        is_same = reducer.same_key("again", "lake")
        found = f"SELECT _row_id FROM lake SEMI JOIN again ON {is_same}"
        if not reducer.key:  # A row whose values were not read is known by its checksum.
            returned = "(FROM again ANTI JOIN source USING (digest))"
            found = " UNION ".join(
                f"SELECT _row_id FROM lake SEMI JOIN {returned} USING ({name})"
                for name in ("digest", "checksum")
            )
        self.scratch.rows(f"DELETE FROM differences WHERE kind = 'deleted' AND stored_id IN ({found})")

    def counts(self) -> dict[Kind, int]:
        query = f"SELECT kind, count(*) FROM differences WHERE {COUNTED} GROUP BY ALL"
        return dict.fromkeys(Kind, 0) | {Kind(kind): count for kind, count in self.scratch.rows(query)}

    def rows(self, condition: str = "TRUE", *, with_as_of: bool = True) -> Iterator[pa.RecordBatch]:
        """The source's rows that differ, as raw batches."""
        query = (
            f"SELECT position, as_of FROM differences WHERE position IS NOT NULL AND {condition} ORDER BY 1"
        )
        for chosen in self.scratch.batches(query):
            positions = chosen["position"].to_numpy()
            bounds = np.searchsorted(positions, self._spooled)
            for number in np.flatnonzero(np.diff(bounds)):
                own = slice(*bounds[number : number + 2])
                with pa.OSFile(self._spool(int(number))) as file:
                    batch = pa.ipc.open_file(file).get_batch(0).take(positions[own] - self._spooled[number])
                if with_as_of and RAW_AS_OF not in batch.schema.names:
                    batch = batch.append_column(RAW_AS_OF, chosen["as_of"][own].cast(MOMENT))
                yield batch

    def tombstones(self, condition: str = "TRUE") -> Iterator[pa.RecordBatch]:
        """For the keys that the source lacks, as raw batches."""
        query = f"FROM differences WHERE kind = 'deleted' AND {condition} ORDER BY stored_id"
        for batch in self.scratch.batches(query):
            tombstones = tombstone_batch(self.reducer.by_path(batch), self.began)
            yield tombstones.append_column(RAW_AS_OF, batch["as_of"].cast(MOMENT))

    def _spool(self, number: int) -> str:
        return str(self.scratch.folder / f"source-{number}.arrow")

    def _of_versions(self) -> str:
        """A table with one row for each key. Where the source repeats a key, its newest rows count."""
        reducer = self.reducer
        key, same_key = ", ".join(reducer.key), reducer.same_key
        has_key = reducer.has_key
        unequal = (
            ""
            if self._every_row
            else f"ANTI JOIN lake ON {same_key('source', 'lake')} AND source.digest = lake.digest"
        )
        newest = f"PARTITION BY {key} ORDER BY cursor DESC NULLS LAST, _ds DESC"
        self.scratch.rows(
            f"""CREATE TABLE unequal AS FROM source {unequal};
            CREATE TABLE rivals AS FROM source SEMI JOIN unequal ON {same_key("source", "unequal")}
                QUALIFY rank() OVER ({newest}) = 1"""
        )
        new, old = (
            ", ".join(f"{side}.{name}" for name in (*reducer.key, CURSOR, "digest"))
            for side in ("new", "lake")
        )
        return f"""
            WITH winners AS (
                SELECT rivals.* FROM rivals LEFT JOIN unequal USING (_row_id)
                WINDOW same AS (PARTITION BY {", ".join(f"rivals.{name}" for name in reducer.key)})
                QUALIFY bool_and(unequal._row_id IS NOT NULL) OVER same
                    AND rivals._row_id = max(rivals._row_id) OVER same
            ), rejects AS (
                FROM (FROM unequal WHERE NOT ({has_key})) AS unequal
                ANTI JOIN (FROM lake WHERE NOT ({has_key})) AS lake USING (digest)
            )
            SELECT {new}, new._row_id AS position, new._ds AS day, lake._row_id AS stored_id,
                lake._ds AS stored_day, lake.cursor AS stored_cursor, lake._as_of AS stored_as_of,
                CASE WHEN lake._row_id IS NULL OR new.cursor > lake.cursor THEN 'missed'
                    WHEN lake._deleted AND NOT new._deleted THEN 'restored' ELSE 'changed' END AS kind,
                lake._row_id IS NULL OR coalesce(new.cursor > lake.cursor, FALSE)
                    OR (new.cursor IS NOT DISTINCT FROM lake.cursor AND NOT lake._deleted) AS is_ahead
            FROM (FROM winners UNION ALL FROM rejects) AS new LEFT JOIN lake ON {same_key("new", "lake")}
            UNION ALL
            SELECT {old}, NULL, _ds, _row_id, _ds, cursor, _as_of, 'deleted', FALSE
            FROM (FROM lake WHERE {self.removes} AND NOT _deleted AND {has_key}) AS lake
            ANTI JOIN source ON {same_key("lake", "source")}"""

    def _of_rows(self) -> str:
        """A table that keeps every row. One that is at the source twice has to be in the lake twice.

        With a key, a row's earlier versions stay for as long as the key does.
        """
        reducer, same_key = self.reducer, self.reducer.same_key
        by_day = ", _ds" if self.scratch.count("FROM source WHERE _ds IS NOT NULL LIMIT 1") else ""
        # Copies that a sweep has added or marked are the first to go.
        order = "is_gone, _as_of NULLS FIRST, _row_id"
        nth = f"row_number() OVER (PARTITION BY digest{by_day} ORDER BY {order}) AS nth"
        version = ", ".join([*reducer.key, CURSOR])
        same_version = " AND ".join(
            f"ours.{name} IS NOT DISTINCT FROM theirs.{name}" for name in [*reducer.key, CURSOR]
        )
        own = f"{version}, digest"
        twin = "row_number() OVER (PARTITION BY unaltered ORDER BY is_gone, _row_id) AS twin"
        self.scratch.rows(
            f"""CREATE TABLE numbered AS SELECT *, {nth} FROM lake;
            CREATE TABLE wanted AS SELECT *, {nth} FROM source;
            CREATE TABLE missing AS SELECT *, count(*) OVER (PARTITION BY {version}) AS alike, {twin}
                FROM wanted ANTI JOIN numbered USING (digest, nth{by_day});
            CREATE TABLE surplus AS SELECT *, count(*) OVER (PARTITION BY {version}) AS alike, {twin}
                FROM numbered ANTI JOIN wanted USING (digest, nth{by_day})"""
        )
        # Without a key, as many rows of one cursor on either side are taken for the same rows.
        is_pair = same_version + ("" if reducer.key else " AND ours.alike = theirs.alike")
        is_filled = "ours.unaltered = theirs.unaltered AND ours.twin = theirs.twin"
        successors = "source" if reducer.key else "missing"
        return f"""
            SELECT {own}, _row_id AS position, _ds AS day, NULL::BIGINT AS stored_id,
                NULL::DATE AS stored_day, cursor AS stored_cursor, _as_of AS stored_as_of,
                if(EXISTS (FROM surplus AS theirs WHERE {is_pair})
                    OR EXISTS (FROM surplus AS theirs WHERE {is_filled}), 'changed', 'missed') AS kind,
                TRUE AS is_ahead
            FROM missing AS ours
            UNION ALL
            SELECT * FROM (SELECT {own}, NULL, _ds, _row_id, _ds, cursor, _as_of, CASE
                WHEN (is_gone OR _as_of IS NOT NULL) AND digest IN (SELECT digest FROM source) THEN 'recent'
                WHEN EXISTS (FROM {successors} AS theirs WHERE {is_pair}) THEN 'changed'
                WHEN EXISTS (FROM missing AS theirs WHERE {is_filled}) THEN 'changed'
                WHEN {self.removes} AND NOT EXISTS (FROM source WHERE {same_key("source", "ours")})
                    THEN 'deleted'
                END AS kind, FALSE
            FROM surplus AS ours) WHERE kind IS NOT NULL"""

    def _dated(self, found: pa.RecordBatch) -> pa.RecordBatch:
        """Gives each row of the source the day of its cursor, and each difference its time for `scd2`."""
        source, cursors = self.table.source, self._cursors
        moments, before = (cursors.moments_of(found[name]) for name in (CURSOR, "stored_cursor"))
        now = pa.scalar(self.began, MOMENT)
        if self.table.is_full:
            day = pa.repeat(max(self.raws, default=source.project.today()), len(found))
        elif any(raw.numbers for raw in self.raws.values()):
            day = days_of_numbers(found[CURSOR], self.raws)
            moments = before = pa.nulls(len(found), MOMENT)
        else:
            day = cursors.days_of(only(moments, pc.less(moments, pa.scalar(LATEST, MOMENT))))
            is_timed = pc.or_(moments.is_valid(), found[CURSOR].is_null())
            day = only(pc.max_element_wise(day, source.start_date), is_timed)
        before = pc.coalesce(found["stored_as_of"].cast(MOMENT), before)
        before = only(before, pc.less_equal(before, now))
        is_dated = pc.and_(pc.less_equal(moments, now), pc.greater(moments, before).fill_null(True))
        is_deleted = pc.equal(found["kind"], Kind.DELETED.value)
        closing = pa.scalar(self._closing_time, MOMENT)
        closed = pc.if_else(pc.greater(before, closing).fill_null(False), before, closing)
        as_of = pc.if_else(is_deleted, closed, pc.coalesce(only(moments, is_dated), now))
        found = found.set_column(found.schema.names.index("day"), "day", pc.coalesce(found["day"], day))
        return found.drop_columns(["stored_cursor", "stored_as_of"]).append_column("as_of", as_of)

    @property
    def _closing_time(self) -> datetime:
        """When a deleted row is taken to have gone: before any insert that is yet to commit."""
        source, cursor = self.table.source, self.reducer.fields.get(CURSOR)
        moment = self.began - source.config.lookback
        if cursor and cursor.type == types.DATE:
            return source.window(moment.astimezone(source.project.zone).date()).start
        return moment


def _checksums(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return {"checksum": batch[RAW_CHECKSUM].cast(pa.int64())} if RAW_CHECKSUM in batch.schema.names else {}
