"""Applies the rows of a large day that need no ranking: a key's only one, which is new or plainly newer.

Most rows of an ordinary day are such. Postgres then visits each stored row once, and changes it in place.
"""

from dataclasses import dataclass

from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names
from lakehouse.destinations.sql.engines.engine import Stage
from lakehouse.destinations.sql.history import History
from lakehouse.destinations.sql.modes.versions import Versions
from lakehouse.destinations.sql.relations import listed, quote
from lakehouse.destinations.sql.target_tables import Place

FEWEST_ROWS = 10_000  # A smaller day would lose more to the further statements than it gains.


def may_skip_ranking(versions: Versions, history: History, stage: Stage) -> bool:
    """For a day that is no revision."""
    table, ranking = versions.writer.table, versions.ranking
    has_children = len(versions.targets.tables) > 1
    if stage.rows < FEWEST_ROWS or has_children or table.is_full or versions.engine.reads_the_lake:
        return False
    if table.load is LoadMode.MERGE:
        return not (ranking.has_as_of and history.after(versions.day))
    return ranking.follows_dates


@dataclass
class Succession:
    """`_settled` lists the staged rows that it has dealt with, as `_by`, each with the version before it."""

    versions: Versions
    stage: Stage

    def __post_init__(self) -> None:
        versions = self.versions
        self._writer, self._engine, self._top = versions.writer, versions.engine, versions.targets.top
        self._columns = versions.targets.version_columns
        self._settled = self._engine.temp_table(
            "settled", self._columns | {"_by": self._columns[names.ROW_ID]}, ["_by"]
        )
        self._values = {
            name: f"CAST({self.stage.values.get(name, 'NULL')} AS {self._engine.type_sql(kind)})"
            for name, kind in self._columns.items()
        }
        self._values[names.DELETED] = self.stage.values.get(names.DELETED, "FALSE")
        self._dated = {}
        if versions.is_dated:
            cursor = self.stage.values.get(versions.targets.layout.cursor or "")
            self._dated[names.VALID_FROM] = versions.ranking.date_of(cursor, self.stage.values[names.DS])
        self._values = self._writer.staged_values(self.stage, True) | self._values | self._dated
        self.unsettled = f"WHERE NOT {self._is_settled('staged')}"
        """The clause for the staged rows that are left to be ranked."""

    def apply(self) -> int:
        """Returns the number of rows that it has dealt with."""
        versions, engine = self.versions, self._engine
        if versions.is_dated and self._precedes_superseded():
            return 0
        candidates, in_place = (
            self._candidates(),
            not versions.is_dated and engine.updates_in_place(self._top),
        )
        replacing = self._replace(f"({candidates}{versions.in_key_order}) AS fresh", in_place)
        engine.analyze(self._settled)
        if replacing and not versions.is_dated:
            superseded = versions.targets.places[Place.SUPERSEDED]
            engine.insert(superseded, f"SELECT {listed(self._columns)} FROM {self._settled}", self._columns)
            self._writer.counts.removed[self._top_name] += replacing
        count = replacing + self._note_new_keys(f"({candidates}) AS fresh")
        engine.analyze(self._settled)
        entering, inserted = "TRUE", 0
        if in_place:
            entering, inserted = "_row_id IS NULL", self._writer.counts.add(self._top_name, replacing)
        if inserted < count:
            chosen = f"WHERE staged._row_id IN (SELECT _by FROM {self._settled} WHERE {entering})"
            clause = ("" if count - inserted == self.stage.rows else chosen) + versions.in_key_order
            inserted += self._writer.insert_staged(self._top_name, self.stage, clause, self._dated)
        self._writer.confirm(self._top_name, inserted, count)
        return count

    @property
    def _top_name(self) -> str:
        return self._writer.table.name

    def _is_settled(self, alias: str) -> str:
        return f"EXISTS (SELECT 1 FROM {self._settled} AS settled WHERE settled._by = {alias}._row_id)"

    @property
    def _staged(self) -> str:
        """The stage with what ranks a row in the table's types, as `fresh`."""
        values = ", ".join(f"{value} AS {quote(name)}" for name, value in self._values.items())
        return f"(SELECT {values} FROM {self.stage.relation} AS staged) AS fresh"

    def _precedes_superseded(self) -> bool:
        """Whether a version that was no change may become one, and has to come back from the lake."""
        is_later = (
            "kept._valid_from >= fresh._valid_from "
            "AND (kept._valid_from > fresh._valid_from OR kept._row_id > fresh._row_id)"
        )
        superseded = self.versions.targets.places[Place.SUPERSEDED]
        [(count,)] = self._engine.rows(
            f"SELECT COUNT(*) FROM {self._staged} JOIN {superseded} AS kept "
            f"ON {self.versions.same_key('kept', 'fresh')} AND {is_later}"
        )
        return bool(count)

    def _candidates(self) -> str:
        """A query for the rows whose key has no other staged row, and neither is nor has a tombstone."""
        versions, key = self.versions, listed(self.versions.key)
        repeated, any_repeated = versions.keys(
            "keys", f"SELECT {key} FROM {self._staged} GROUP BY {key} HAVING COUNT(*) > 1"
        )
        rivals = [repeated if any_repeated else None, versions.deciding.get(Place.TOMBSTONES)]
        is_alone = "".join(
            f" AND NOT EXISTS (SELECT 1 FROM {each} AS rival WHERE {versions.same_key('rival', 'fresh')})"
            for each in rivals
            if each
        )
        return f"SELECT * FROM {self._staged} WHERE NOT _deleted{is_alone}"

    def _note_new_keys(self, fresh: str) -> int:
        """An anti-join with the table would have DuckDB hash all of that."""
        engine, versions = self._engine, self.versions
        rest = engine.temp_table("rest", self._top.pick([*versions.key, names.ROW_ID]), versions.key)
        query = f"SELECT {listed(rest.columns)} FROM {fresh} WHERE NOT {self._is_settled('fresh')}"
        if not engine.insert(rest, query):
            return 0
        engine.analyze(rest)
        engine.execute(
            f"DELETE FROM {rest} USING {self._top} AS kept WHERE {versions.same_key('kept', rest)}"
        )
        return engine.insert(self._settled, f"SELECT _row_id FROM {rest}", ["_by"])

    def _replace(self, fresh: str, in_place: bool) -> int:
        """Closes, overwrites or deletes the stored rows that these succeed, and notes them as settled."""
        versions, top = self.versions, self._top
        old, origin, change = str(top), fresh, f"DELETE FROM {top} USING"
        if in_place:  # An UPDATE returns the new values, so the old ones take a join.
            old, origin = "kept", f"{fresh}, {top} AS kept"
            values = (
                f"{quote(name)} = {f'fresh.{quote(name)}' if name in self._values else 'DEFAULT'}"
                for name in [*top.columns, *top.foreign_columns]
            )
            change = f"UPDATE {top} SET {', '.join(values)} FROM"
        condition = f"{versions.same_key(old, 'fresh')} AND {versions.ranking.succeeds('fresh', old)}"
        noted = {name: f"{old}.{quote(name)}" for name in self._columns if name in top.columns}
        if versions.is_dated:
            change = f"UPDATE {top} SET _valid_to = fresh._valid_from FROM"
            noted = {names.ROW_ID: f"{old}._row_id", names.VALID_FROM: "fresh._valid_from"}
        noted |= {names.DELETED: "FALSE", "_by": "fresh._row_id"}
        returned = ", ".join(f"{value} AS {quote(name)}" for name, value in noted.items())
        if self._engine.has_indexes:
            condition += f" AND {top}.ctid = kept.ctid AND {top}.tableoid = kept.tableoid" * in_place
            return self._engine.execute(
                f"WITH changed AS ({change} {origin} WHERE {condition} RETURNING {returned}) "
                f"INSERT INTO {self._settled} ({listed(noted)}) SELECT * FROM changed"
            )
        query = f"SELECT {returned} FROM {top}, {origin} WHERE {condition}"
        if count := self._engine.insert(self._settled, query, noted):
            self._engine.execute(f"{change} {self._settled} AS fresh WHERE {top}._row_id = fresh._row_id")
        return count
