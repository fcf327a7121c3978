"""Ranks a key's versions for each keyed mode. Only this says which is newer, and when each began.

The later cursor is the newer version. But a row with `_as_of`, such as a sweep's repair or a log's change,
states what its key was at that time: it beats every version before it in the lake, and loses to all after it.
"""

from dataclasses import dataclass
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.core.columns.types import TEXT, TIMESTAMPTZ
from lakehouse.destinations.sql.engines.engine import Engine
from lakehouse.destinations.sql.modes.amendments import is_amendment, padded
from lakehouse.destinations.sql.relations import Relation, listed, quote
from lakehouse.destinations.sql.target_tables import Place, TargetTables

_EARLIER = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
_LATER = "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"


@dataclass
class Ranking:
    """Builds the SQL that orders and dates one table's versions."""

    engine: Engine
    table: Table[Any]
    targets: TargetTables

    def __post_init__(self) -> None:
        self._cursor = self.targets.layout.cursor
        self._cursor_type = self.targets.top.columns[self._cursor].type if self._cursor else None
        self._is_dated_by_cursor = bool(self._cursor_type and self._cursor_type.is_moment)
        self._zone = self.table.source.project.settings.timezone
        self.has_as_of = self.targets.layout.has_as_of
        may_amend = self.table.load is LoadMode.SCD2 and self.targets.layout.has_marks
        alterations = self.engine.lake.record(self.table).alterations if may_amend else None
        self.altered_columns = len(alterations.columns) if alterations else 0
        in_order = not self._cursor or (self._is_dated_by_cursor and not self.table.is_full)
        self._ranks_by_date = self.table.load is LoadMode.SCD2 and in_order
        # Without a cursor or dates, the place in the lake decides as it is.
        self._ranks_by_as_of = self.has_as_of and bool(
            self._cursor or self.table.config.cursor or self._ranks_by_date
        )

    @property
    def follows_dates(self) -> bool:
        """Whether versions rank in the order of their dates, so that each affects only its neighbours."""
        return self._ranks_by_date and not (self.has_as_of or self.altered_columns)

    def in_zone(self, moment: str) -> str:
        return f"(CAST({moment} AS TIMESTAMP) AT TIME ZONE {self.engine.literal(self._zone)})"

    def date_of(self, cursor: str | None, day: str, as_of: str | None = None) -> str:
        """When a version began: at its `_as_of`, or its cursor, or else with its day."""
        if as_of:
            return f"COALESCE({as_of}, {self.date_of(cursor, day)})"
        if not (cursor and self._is_dated_by_cursor):
            return self.in_zone(day)
        moment = cursor if self._cursor_type == TIMESTAMPTZ else self.in_zone(cursor)
        return f"COALESCE({moment}, {self.in_zone(day)})"

    def _cursor_of(self, alias: str = "") -> str:
        return (
            f"{alias}{quote(self._cursor or '')}{self.engine.bytewise if self._cursor_type == TEXT else ''}"
        )

    def stands_in_for(self, new: str, old: str) -> str:
        """Whether a revised day's version beats every other day's that the former one did."""
        conditions = ["TRUE"]
        if self.table.load is LoadMode.SCD0:
            conditions.append(f"{new}._deleted = {old}._deleted")
        if self._cursor and not self.table.is_full:
            ours, theirs = self._cursor_of(f"{new}."), self._cursor_of(f"{old}.")
            if self.table.load is LoadMode.SCD0:
                conditions.append(f"({ours} = {theirs} OR ({ours} IS NULL AND {theirs} IS NULL))")
            else:
                conditions.append(f"({ours} >= {theirs} OR {theirs} IS NULL)")
        if self.has_as_of:
            return f"({new}._as_of IS NOT NULL OR ({old}._as_of IS NULL AND {' AND '.join(conditions)}))"
        return " AND ".join(conditions)

    def succeeds(self, new: str, old: str) -> str:
        """Whether a key's only new version is sure to be shown next after the stored one, without ranking.

        It holds for `merge` and for an `scd2` that `follows_dates`, if the key has no tombstone.
        """
        if self.table.load is LoadMode.MERGE:
            return f"{new}._row_id > {old}._row_id AND {self.stands_in_for(new, old)}"
        return (
            f"{old}._valid_to IS NULL AND {new}._valid_from > {old}._valid_from "
            f"AND {new}._row_hash <> {old}._row_hash"
        )

    def _window(self, *, within: str = "", newest_first: bool = False, frame: str = "") -> str:
        order = ["_ds"] if self.table.is_full else []
        if self._ranks_by_as_of:
            order += ["_since", "CASE WHEN _as_of IS NULL THEN 1 ELSE 0 END"]
        if self._ranks_by_date:
            order.append("_valid_from")
        elif self._cursor:
            order.append(self._cursor_of())
        direction = "DESC NULLS LAST" if newest_first else "ASC NULLS FIRST"
        ordering = ", ".join(f"{term} {direction}" for term in [*order, "_row_id"])
        partition = listed(self.targets.layout.key) + (f", {within}" if within else "")
        return f"OVER (PARTITION BY {partition} ORDER BY {ordering} {frame})"

    def verdicts(self, versions: Relation) -> str:
        """A query that adds to each version its place, `_goes_to`, and for `scd2`, `_starts` and `_ends`."""
        is_newest = f"ROW_NUMBER() {self._window(newest_first=True)} = 1"
        is_shown, dates = "_counts AND NOT _deleted", ""
        origin = self._with_since(versions) if self._ranks_by_as_of else str(versions)
        if self.table.load is LoadMode.MERGE and self._ranks_by_as_of:
            # The last row with `_as_of` stays at hand, since it decides against days that are loaded later.
            is_last = f"_row_id = MAX(_since) {self._window(frame=_LATER)}"
            ranked = f"SELECT *, {is_newest} AS _shows, {is_newest} OR {is_last} AS _counts FROM {origin}"
            is_shown = "_shows AND NOT _deleted"
        elif self.table.load is LoadMode.MERGE:
            ranked = f"SELECT *, {is_newest} AS _counts FROM {origin}"
        elif self.table.load is LoadMode.SCD2:
            ranked = self._changes(origin)
            is_shown, dates = "_counts AND NOT _deleted AND NOT _is_amended", ", _starts, _ends"
        elif not self.targets.layout.has_marks:
            ranked = f"SELECT *, ROW_NUMBER() {self._window()} = 1 AS _counts FROM {origin}"
            is_shown = "_counts"
        else:
            is_oldest = f"(NOT _deleted AND ROW_NUMBER() {self._window(within='_deleted')} = 1)"
            newest = self._window(newest_first=True, frame=_EARLIER)
            is_gone = f"FIRST_VALUE(CASE WHEN _deleted THEN 1 ELSE 0 END) {newest} = 1"
            ranked = (
                f"SELECT *, {is_oldest} OR {is_newest} AS _counts, {is_oldest} AND NOT {is_gone} AS _shows "
                f"FROM {origin}"
            )
            is_shown = "_shows"
        otherwise = Place.NOWHERE if self.table.is_full else Place.SUPERSEDED
        place = (
            f"CASE WHEN {is_shown} THEN {Place.TABLE} "
            f"WHEN _counts THEN {Place.TOMBSTONES} ELSE {otherwise} END"
        )
        return f"SELECT {listed(versions.columns)}, {place} AS _goes_to{dates} FROM ({ranked}) AS ranked"

    def _with_since(self, versions: Relation) -> str:
        """Adds `_since`: the id of the key's last row with `_as_of`, up to this one."""
        window = f"OVER (PARTITION BY {listed(self.targets.layout.key)} ORDER BY _row_id {_EARLIER})"
        since = f"MAX(CASE WHEN _as_of IS NOT NULL THEN _row_id END) {window}"
        return f"(SELECT *, {since} AS _since FROM {versions}) AS versions"

    def _changes(self, versions: str) -> str:
        content = "CASE WHEN _deleted THEN 'deleted' ELSE _row_hash END"
        lasts = ""
        if self.has_as_of:  # Of a key's rows from one transaction, only the last was ever to be seen.
            lasts, following = "_lasts", f"LEAD(_as_of) {self._window()}"
            versions = f"(SELECT *, COALESCE(_as_of <> {following}, TRUE) AS _lasts FROM {versions}) AS seen"
        # With all of a key's history in sight, a deletion that comes first is known to change nothing.
        first = "" if self.follows_dates else "deleted"
        before = f"COALESCE(LAG({content}) {self._window(within=lasts)}, '{first}')"
        if self.altered_columns:
            same_cursor = "TRUE"
            if self._cursor and not self.table.is_full:
                cursor = quote(self._cursor)
                same_cursor = f"COALESCE({cursor} = LAG({cursor}) {self._window(within=lasts)}, TRUE)"
            return self._amended(
                f"SELECT *, {lasts or 'TRUE'} AND {content} <> {before} AS _differs, "
                f"{padded(content, self.altered_columns)} AS _now, "
                f"{padded(before, self.altered_columns)} AS _was, "
                f"{same_cursor} AS _same_cursor FROM {versions}"
            )
        changes = f"SELECT *, {lasts or 'TRUE'} AND {content} <> {before} AS _counts FROM {versions}"
        started = f"SELECT *, {self._start('_valid_from')} AS _starts FROM ({changes}) AS changes"
        ends = f"LEAD(_starts) {self._window(within='_counts')}"
        return f"SELECT *, {ends} AS _ends, FALSE AS _is_amended FROM ({started}) AS started"

    def _amended(self, compared: str) -> str:
        """A version that differs only by a change of schema takes over the period of the one before."""
        amends = is_amendment("_now", "_was", "_same_cursor", self.altered_columns)
        changes = f"SELECT *, _differs AS _counts, {amends} AS _amends FROM ({compared}) AS compared"
        own_start = self._start("CASE WHEN NOT _amends THEN _valid_from END")
        dated = (
            f"SELECT *, CASE WHEN NOT _amends THEN {own_start} END AS _own_start FROM ({changes}) AS changes"
        )
        start = f"MAX(_own_start) {self._window(within='_counts', frame=_EARLIER)}"
        started = f"SELECT *, {start} AS _starts FROM ({dated}) AS dated"
        following = self._window(within="_counts")
        return (
            f"SELECT *, LEAD(_starts) {following} AS _ends, "
            f"COALESCE(LEAD(CASE WHEN _amends THEN 1 END) {following}, 0) = 1 AS _is_amended "
            f"FROM ({started}) AS started"
        )

    def _start(self, date: str) -> str:
        """Where rank and date can disagree, dates give way, so that a key's periods never overlap."""
        if self.follows_dates:
            return date
        pick, frame = ("MAX", _EARLIER) if self.table.is_full else ("MIN", _LATER)
        return f"{pick}({date}) {self._window(within='_counts', frame=frame)}"
