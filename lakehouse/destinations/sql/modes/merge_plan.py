"""Applies a ranking: the inserts, updates and deletes that put each version where it belongs."""

from collections import Counter
from datetime import date

from lakehouse.core.columns import names
from lakehouse.core.columns.types import BIGINT, TIMESTAMPTZ
from lakehouse.destinations.sql.engines.engine import Stage
from lakehouse.destinations.sql.joined_days import last_day
from lakehouse.destinations.sql.modes.versions import Versions
from lakehouse.destinations.sql.relations import SqlType, listed, matching
from lakehouse.destinations.sql.target_tables import Place
from lakehouse.lake.manifest import CleanManifest


class MergePlan:
    """A temporary table of the versions whose place or period changes, and the SQL that moves them."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._writer, self._engine = versions.writer, versions.engine
        self._engine.confirm_keys(versions.relation, versions.key)
        columns = versions.columns | {"_goes_to": SqlType(BIGINT)}
        changes = "_goes_to <> _is_in"
        if versions.is_dated:
            columns |= dict.fromkeys(("_starts", "_ends"), SqlType(TIMESTAMPTZ))
            same_end = "COALESCE(_ends = _ended, _ends IS NULL AND _ended IS NULL)"
            is_redated = f"_goes_to = {Place.TABLE} AND NOT (_starts = _started AND {same_end})"
            changes = f"({changes} OR ({is_redated})) AND NOT COALESCE(_is_edge, FALSE)"
        self._relation = self._engine.temp_table("moves", columns, versions.key)
        verdicts = versions.ranking.verdicts(versions.relation)
        self._engine.insert(
            self._relation, f"SELECT * FROM ({verdicts}) AS verdicts WHERE {changes}{versions.in_key_order}"
        )
        self._engine.analyze(self._relation)

        self._routes: set[tuple[int, int]] = set()
        self._entering: Counter[date] = Counter()
        """How many rows each day adds to the table."""
        self.days_returning: set[date] = set()
        """Days with a version that was loaded before, and enters the table only now."""
        for origin, goal, day, count in self._engine.rows(
            f"SELECT _is_in, _goes_to, _ds, COUNT(*) FROM {self._relation} GROUP BY _is_in, _goes_to, _ds"
        ):
            self._routes.add((origin, goal))
            if origin != goal == Place.TABLE:
                self._entering[day] += count
                self.days_returning |= set() if origin == Place.NOWHERE else {day}

    def make_room(self) -> None:
        """Does all but put rows into the table, so that a user's unique index on the key is never broken."""
        plan, targets = self._relation, self._writer.targets
        period = "_valid_to = _moved._ends"  # A column store rewrites each column that is named.
        identity = [*self._versions.key, names.DS, names.ROW_ID]
        if self._versions.ranking.follows_dates:  # Lets the index skip the rest of the key's history.
            identity.append(names.VALID_FROM)
        else:
            period += ", _valid_from = _moved._starts"
        for place, relation in targets.places.items():
            is_moved = f"{matching(identity, relation, '_moved')} AND _moved._is_in = {place}"
            if any(origin == place != goal for origin, goal in self._routes):
                if place is Place.TABLE:
                    leaving = f"SELECT _row_id FROM {plan} WHERE _is_in = {place} AND _goes_to <> {place}"
                    self._writer.delete_children(self._writer.table.name, leaving)
                self._writer.delete(
                    relation, f"USING {plan} AS _moved WHERE {is_moved} AND _moved._goes_to <> {place}"
                )
            if (place, place) in self._routes:
                self._engine.execute(
                    f"UPDATE {relation} SET {period} "
                    f"FROM {plan} AS _moved WHERE {is_moved} AND _moved._goes_to = {place}"
                )
            if place is not Place.TABLE and any(goal == place for _, goal in self._routes):
                columns = targets.version_columns
                self._engine.insert(
                    relation, f"SELECT {listed(columns)} FROM {plan} WHERE _goes_to = {place}", columns
                )

    def days_entering_besides(self, manifest: CleanManifest) -> list[date]:
        return sorted(day for day in self._entering if not _holds(manifest, day))

    def rows_entering(self, manifest: CleanManifest) -> int:
        return sum(count for day, count in self._entering.items() if _holds(manifest, day))

    def insert(self, manifest: CleanManifest, stage: Stage | None = None) -> None:
        """Inserts this day's winning rows into the table."""
        if not (count := self.rows_entering(manifest)):
            return
        first, last = map(self._engine.literal, (manifest.ds, last_day(manifest)))
        origin = (
            f"FROM {self._relation} WHERE _goes_to = {Place.TABLE} AND _is_in <> {Place.TABLE} "
            f"AND _ds BETWEEN {first} AND {last}"
        )
        dates = {names.VALID_FROM: "_starts", names.VALID_TO: "_ends"} if self._versions.is_dated else {}
        chosen = f"SELECT _row_id{''.join(f', {value} AS {name}' for name, value in dates.items())} {origin}"
        self._writer.insert_chosen(
            manifest, stage or self._writer.stage("day", manifest.tables[0]), chosen, count, dates
        )


def _holds(manifest: CleanManifest, day: date) -> bool:
    return manifest.ds <= day <= last_day(manifest)
