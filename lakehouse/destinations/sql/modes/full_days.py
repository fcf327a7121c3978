"""Keyed loads of full tables: each day holds the whole table, so a missing key has been deleted.

Keeping every day's versions would grow by the table's size daily. So only the deciding ones are kept, and
a day that arrives out of order reads the nearest days from the lake, until it has found all its keys.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import pyarrow as pa

from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names
from lakehouse.destinations.sql.history import History
from lakehouse.destinations.sql.modes.versions import Versions
from lakehouse.destinations.sql.relations import WIDEST, Relation, listed, matching, quote
from lakehouse.destinations.sql.table_writer import widened
from lakehouse.destinations.sql.target_tables import Place
from lakehouse.lake.manifest import CleanManifest

_ABSENCE_ID = -1  # An absence is the only version of its key on its day, and is no row.


@dataclass
class FullDays:
    """Adds to a load's `Versions` the deletions that a full day implies, and other days' versions."""

    versions: Versions
    history: History

    def __post_init__(self) -> None:
        self._engine, self._key = self.versions.engine, self.versions.key
        self._mode = self.versions.writer.table.load
        self._today = self._engine.literal(self.versions.day)

    def gather(self, manifest: CleanManifest) -> None:
        """Adds the keys that the day lacks, and what other days say of the keys it affects."""
        versions = self.versions
        self._engine.analyze(versions.relation)
        expected = f"SELECT * FROM ({self._expected_keys()}) AS known WHERE {versions.is_changed('known')}"
        self._add_absences(manifest, expected)
        later, earlier = self.history.after(manifest.ds), self.history.before(manifest.ds)
        # Only a key's newest version can give way to an earlier day's.
        falls_back = self._mode is LoadMode.MERGE or (
            self._mode is LoadMode.SCD0 and versions.targets.layout.has_marks
        )
        lost = None
        if versions.former and (self._mode is LoadMode.SCD0 or falls_back):
            lost = f"SELECT {listed(self._key)} FROM {versions.lost_keys()[0]}"
        if later and (undecided := lost if self._mode is LoadMode.SCD0 else self._undecided_keys()):
            self.meet(undecided, later)
        if earlier and lost and falls_back:
            self.meet(lost, earlier)
        versions.add_existing_versions(self.history)
        if later or lost:
            self._drop_repeats()

    def _drop_repeats(self) -> None:
        """A version that was read from the lake may be among the existing ones too."""
        relation = self.versions.relation
        identity = [*self._key, names.DS, names.ROW_ID]
        self._engine.execute(
            f"DELETE FROM {relation} USING (SELECT {listed(identity)} FROM {relation} "
            f"WHERE _is_in <> {Place.NOWHERE}) AS kept "
            f"WHERE {relation}._is_in = {Place.NOWHERE} AND {matching(identity, relation, 'kept')}"
        )

    def _expected_keys(self) -> str:
        """Keys that were there before the day, or that its former revision spoke of."""
        versions = self.versions
        query = f"SELECT {listed(self._key)} FROM {versions.targets.top} WHERE _ds < {self._today}"
        if versions.ranking.follows_dates:
            query += f" AND (_valid_to IS NULL OR _valid_to >= {versions.ranking.in_zone(self._today)})"
        elif versions.is_dated and not self.history.after(versions.day):
            query += " AND _valid_to IS NULL"
        elif versions.ranking.altered_columns:  # A later day's row may stand in for one that was there.
            amended = versions.targets.places[Place.TOMBSTONES]
            query += f" UNION ALL SELECT {listed(self._key)} FROM {amended} WHERE _ds < {self._today}"
        return (
            f"{query} UNION ALL SELECT {listed(self._key)} FROM {versions.former}"
            if versions.former
            else query
        )

    def _undecided_keys(self) -> str:
        query = f"SELECT DISTINCT {listed(self._key)} FROM {self.versions.touched()} WHERE TRUE"
        if self._mode is LoadMode.MERGE:
            query += self._not_kept("touched", f"kept._ds > {self._today}")
        return query

    def _not_kept(self, alias: str, condition: str) -> str:
        return "".join(
            f" AND NOT EXISTS (SELECT 1 FROM {relation} AS kept "
            f"WHERE {self.versions.same_key('kept', alias)} AND {condition})"
            for relation in self.versions.deciding.values()
        )

    def meet(self, keys: str, days: Iterable[date]) -> None:
        """Adds each key's versions from the first of these days that has anything to say about it."""
        versions = self.versions
        pending, left = versions.keys("pending", keys)
        for day in days:
            if not left:
                return
            manifest, that_day = self.history.manifest(day), f"_ds = {self._engine.literal(day)}"
            if manifest.tables[0].rows:
                clause = f"JOIN {pending} AS pending ON {versions.same_key('staged', 'pending')}"
                versions.add_staged(versions.writer.stage("other", manifest.tables[0]), clause)
            self._engine.analyze(versions.relation)
            self._add_absences(manifest, f"SELECT {listed(self._key)} FROM {pending}")
            left -= self._engine.execute(
                f"DELETE FROM {pending} USING {versions.relation} AS met "
                f"WHERE {versions.same_key(pending, 'met')} "
                f"AND met.{that_day}{' AND NOT met._deleted' if self._mode is LoadMode.SCD0 else ''}"
            )

    def _add_absences(self, manifest: CleanManifest, expected: str) -> None:
        """A rejected row counts as present, and where its key is unreadable it could be anyone's."""
        if self._mode is LoadMode.SCD0 or manifest.has_unreadable_keys or not manifest.captured:
            return
        versions, day = self.versions, self._engine.literal(manifest.ds)
        present = {versions.relation: f"present._ds = {day}"}
        if manifest.rejected:
            present[self._rejected_keys(manifest)] = "TRUE"
        is_missing = " AND ".join(
            f"NOT EXISTS (SELECT 1 FROM {relation} AS present "
            f"WHERE {versions.same_key('present', 'expected')} AND {condition})"
            for relation, condition in present.items()
        )
        values = {name: f"absent.{quote(name)}" for name in self._key}
        values |= {names.ROW_ID: str(_ABSENCE_ID), names.DS: day, names.DELETED: "TRUE"}
        absent = f"SELECT DISTINCT {listed(self._key)} FROM ({expected}) AS expected WHERE {is_missing}"
        versions.add(values, f"({absent}) AS absent")

    def _rejected_keys(self, manifest: CleanManifest) -> Relation:
        columns = self.versions.targets.top.pick(self._key)
        relation = self._engine.temp_table(
            "rejected",
            {name: self._engine.sized(kind.type, WIDEST) for name, kind in columns.items()},
            self._key,
        )
        batches = (
            pa.record_batch({name: widened(batch[name], kind.type.arrow()) for name, kind in columns.items()})
            for batch in self._engine.lake.read(manifest.rejected_files, self._key)
        )
        self._engine.copy(relation, batches)
        self._engine.analyze(relation)
        return relation
