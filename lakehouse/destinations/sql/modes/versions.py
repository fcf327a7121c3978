"""The versions that one load has to rank: its own, and those of the same keys that they compete with."""

from dataclasses import dataclass
from datetime import date

from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names
from lakehouse.core.columns.types import BIGINT, BOOLEAN, TIMESTAMPTZ
from lakehouse.destinations.sql.engines.engine import Stage
from lakehouse.destinations.sql.history import History
from lakehouse.destinations.sql.modes.ranking import Ranking
from lakehouse.destinations.sql.relations import Columns, Relation, SqlType, listed, matching, quote
from lakehouse.destinations.sql.table_writer import TableWriter
from lakehouse.destinations.sql.target_tables import Place

_MOMENT = SqlType(TIMESTAMPTZ)


@dataclass
class Versions:
    """A temporary table with the columns that rank each version. `_is_in` is its current `Place`."""

    writer: TableWriter
    ranking: Ranking
    day: date

    def __post_init__(self) -> None:
        self.engine, self.targets = self.writer.engine, self.writer.targets
        self.key = self.targets.layout.key
        self.is_dated = self.writer.table.load is LoadMode.SCD2
        self.deciding = {
            place: each for place, each in self.targets.places.items() if place != Place.SUPERSEDED
        }
        self.columns: Columns = self.targets.version_columns | {"_is_in": SqlType(BIGINT)}
        if self.is_dated:
            self.columns |= {"_started": _MOMENT, "_ended": _MOMENT, "_is_edge": SqlType(BOOLEAN)}
        self.relation = self.engine.temp_table("versions", self.columns, self.key)
        self.in_key_order = f" ORDER BY {listed(self.key)}" if self.engine.has_indexes else ""
        """Look-ups in the order of an index meet each of its pages once."""
        self.former: Relation | None = None
        """The deciding versions that a former revision of the day had."""
        self.unchanged: Relation | None = None
        """Keys that the day leaves as they are, so that they need no versions."""

    def is_changed(self, alias: object) -> str:
        if not self.unchanged:
            return "TRUE"
        return f"NOT EXISTS (SELECT 1 FROM {self.unchanged} AS same WHERE {self.same_key('same', alias)})"

    def same_key(self, left: object, right: object) -> str:
        return matching(self.key, left, right)

    def keys(self, purpose: str, query: str) -> tuple[Relation, int]:
        """A temporary table of the keys that the query gives, and their number."""
        keys = self.engine.temp_table(purpose, self.targets.top.pick(self.key), self.key)
        count = self.engine.insert(keys, f"SELECT * FROM ({query}) AS found{self.in_key_order}")
        self.engine.analyze(keys)
        return keys, count

    def add(self, values: dict[str, str], origin: str, into: Relation | None = None) -> None:
        """Adds a version for each row of the FROM clause `origin`. What `values` leaves out is null."""
        values = {names.DELETED: "FALSE", "_is_in": str(Place.NOWHERE)} | values
        if self.is_dated and not (self.ranking.follows_dates and names.VALID_FROM in values):
            cursor = values.get(self.targets.layout.cursor or "")
            values[names.VALID_FROM] = self.ranking.date_of(cursor, values[names.DS], values.get(names.AS_OF))
        values = {name: value for name, value in values.items() if name in self.columns}
        self.engine.insert(
            into or self.relation, f"SELECT {', '.join(values.values())} FROM {origin}", values
        )

    def add_staged(self, stage: Stage, clause: str = "") -> None:
        self.add(stage.values, f"{stage.relation} AS staged {clause}")

    def add_kept(
        self, place: Place, clause: str, more: dict[str, str] | None = None, into: Relation | None = None
    ) -> None:
        """Adds versions that the warehouse keeps. The clause knows them as `kept`."""
        relation = self.targets.places[place]
        values = {name: f"kept.{quote(name)}" for name in self.columns if name in relation.columns}
        values["_is_in"] = str(place)
        if place is Place.TABLE:
            values |= {"_started": "kept._valid_from", "_ended": "kept._valid_to"}
        self.add(values | (more or {}), f"{relation} AS kept {clause}", into)

    def recall_former(self) -> None:
        self.former = self.engine.temp_table("former", self.columns, self.key)
        for place, relation in self.deciding.items():
            is_former = f"{self.writer.of_day(relation, self.day)} AND {self.is_changed('kept')}"
            self.add_kept(place, f"WHERE {is_former}", into=self.former)
        self.engine.analyze(self.former)

    def lost_keys(self) -> tuple[Relation, int]:
        """Keys that the revised day no longer decides, so that another day's version may come back."""
        self.engine.analyze(self.relation)
        return self.keys("lost", self._lost)

    @property
    def _lost(self) -> str:
        return (
            f"SELECT DISTINCT {listed(self.key)} FROM {self.former} AS was WHERE NOT EXISTS (SELECT 1 "
            f"FROM {self.relation} AS fresh WHERE {self.same_key('fresh', 'was')} "
            f"AND {self.ranking.stands_in_for('fresh', 'was')})"
        )

    def touched(self, *more: str) -> str:
        """The day's versions, new and former, as a subquery."""
        parts = [
            f"SELECT {listed([*self.key, *more])} FROM {each}"
            for each in (self.relation, self.former)
            if each
        ]
        return f"({' UNION ALL '.join(parts)}) AS touched"

    def add_existing_versions(self, history: History) -> int:
        """Adds the loaded versions that could change places because of the day's, but not its former ones.

        Returns the number of keys that the day touches.
        """
        if self.ranking.follows_dates:
            return self._add_neighbours()
        keys, count = self.keys("keys", f"SELECT DISTINCT {listed(self.key)} FROM {self.touched()}")
        superseded = Place.SUPERSEDED in self.targets.places
        has_as_of = self.ranking.has_as_of
        if superseded and (self.is_dated or (has_as_of and self.writer.table.load is LoadMode.SCD0)):
            self._add_of(keys, Place.SUPERSEDED)
        elif superseded:
            queries = [self._lost] if self.former else []
            if has_as_of and history.after(self.day):  # Later days' losers may outlast what beat them.
                queries.append(
                    f"SELECT DISTINCT {listed(self.key)} FROM {self.relation} WHERE _as_of IS NOT NULL"
                )
            if queries:
                self.engine.analyze(self.relation)
                undecided, any_undecided = self.keys("lost", " UNION ".join(queries))
                if any_undecided:
                    self._add_of(undecided, Place.SUPERSEDED)
        for place in self.deciding:
            self._add_of(keys, place)
        return count

    def _add_of(self, keys: Relation, place: Place, condition: str = "TRUE", **more: str) -> None:
        clause = f"JOIN {keys} AS chosen ON {self.same_key('kept', 'chosen')} AND {condition}"
        if self.former:
            clause += f" WHERE kept._ds <> {self.engine.literal(self.day)}"
        self.add_kept(place, clause, more)

    def _add_neighbours(self) -> int:
        """However long a key's history, only the row before the day's versions and the two after matter.

        The first after may turn out to be no change, and the second then says when the period ends.
        That one is the edge: what follows it is out of sight, so it has to stay as it is.
        """
        bounds = ["_first", "_last", "_before", "_after", "_beyond"]
        columns = self.targets.top.pick(self.key) | dict.fromkeys(bounds, _MOMENT)
        spans = self.engine.temp_table("spans", columns, self.key)
        query = (
            f"SELECT {listed(self.key)}, MIN(_valid_from) AS _first, MAX(_valid_from) AS _last "
            f"FROM {self.touched(names.VALID_FROM)} GROUP BY {listed(self.key)}{self.in_key_order}"
        )
        for at, (pick, side) in enumerate(
            [("MAX", "< span._first"), ("MIN", "> span._last"), ("MIN", "> span._after")], start=2
        ):
            query = self._with_nearest(query, [*self.key, *bounds[:at]], bounds[at], pick, side)
        count = self.engine.insert(spans, query)
        self.engine.analyze(spans)
        for place in self.targets.places:
            low, high = ("_first", "_after") if place is Place.SUPERSEDED else ("_before", "_beyond")
            self._add_of(
                spans,
                place,
                self._between(f"chosen.{low}", f"chosen.{high}"),
                _is_edge="kept._valid_from = chosen._beyond",
            )
        return count

    def _with_nearest(self, spans: str, carried: list[str], name: str, pick: str, side: str) -> str:
        top, known = self.targets.top, listed(carried, "span")
        near = f"{self.same_key('kept', 'span')} AND kept._valid_from {side}"
        if self.former:
            near += f" AND kept._ds <> {self.engine.literal(self.day)}"
        if self.engine.has_indexes:
            # OFFSET keeps the planner from repeating the look-up wherever its result is used.
            nearest = f"(SELECT {pick}(kept._valid_from) FROM {top} AS kept WHERE {near})"
            return f"SELECT {known}, {nearest} AS {name} FROM ({spans}) AS span OFFSET 0"
        return (
            f"SELECT {known}, {pick}(kept._valid_from) AS {name} FROM ({spans}) AS span "
            f"LEFT JOIN {top} AS kept ON {near} GROUP BY {known}"
        )

    def _between(self, low: str, high: str) -> str:
        if self.engine.has_indexes:  # An OR would keep the index from narrowing the search.
            return f"kept._valid_from BETWEEN COALESCE({low}, '-infinity') AND COALESCE({high}, 'infinity')"
        return (
            f"({low} IS NULL OR kept._valid_from >= {low}) AND ({high} IS NULL OR kept._valid_from <= {high})"
        )
