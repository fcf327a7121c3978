"""The rows of a full day that a `merge` table already shows, which are left as they are.

So a row is that of the first day since which its key has had these values. No version is kept for that: where
a day arrives in the middle with other values, the next day's row comes from the lake, as for any full table.
"""

from dataclasses import dataclass

from lakehouse.core.columns import names
from lakehouse.core.columns.types import BIGINT, BOOLEAN, DATE
from lakehouse.destinations.sql.engines.engine import Stage
from lakehouse.destinations.sql.modes.duplicates import count_duplicates
from lakehouse.destinations.sql.modes.full_days import FullDays
from lakehouse.destinations.sql.modes.versions import Versions
from lakehouse.destinations.sql.relations import Relation, SqlType, listed, quote
from lakehouse.destinations.sql.target_tables import Place
from lakehouse.lake.manifest import CleanManifest

_PAIR = dict.fromkeys(("_new", "_old"), SqlType(BIGINT))


@dataclass
class UnchangedRows:
    """`relation` has their keys, the staged and the stored row's ids as `_new` and `_old`, and its day."""

    versions: Versions
    manifest: CleanManifest
    stage: Stage

    def __post_init__(self) -> None:
        versions = self.versions
        self._writer, self._engine, self._top = versions.writer, versions.engine, versions.targets.top
        self._today = self._engine.literal(versions.day)
        known = self._engine.lake.record(self._writer.table).tables
        self._known = {flat.name: [column.name for column in flat.columns] for flat in known}
        columns = self._top.pick(versions.key) | _PAIR | {names.DS: SqlType(DATE)}
        self.relation = self._engine.temp_table("unchanged", columns, versions.key)
        self._earlier: Relation | None = None
        self._count = 0

    def find(self) -> None:
        """Also counts the day's duplicates, since only a key's winner is compared."""
        versions, engine, name = self.versions, self._engine, self._writer.table.name
        conditions = [versions.same_key("kept", "staged"), self._is_equal(name, self.stage)]
        conditions += [f"NOT staged.{names.DELETED}"] * (names.DELETED in self.stage.values)
        key = listed(versions.key)
        repeated, any_repeated = versions.keys(
            "keys", f"SELECT {key} FROM {self.stage.relation} GROUP BY {key} HAVING COUNT(*) > 1"
        )
        if any_repeated:
            rivals = f"JOIN {repeated} AS chosen ON {versions.same_key('staged', 'chosen')}"
            versions.add_staged(self.stage, rivals)
            engine.confirm_keys(versions.relation, versions.key)
            count_duplicates(versions, self.manifest)
            conditions.append(
                f"NOT EXISTS (SELECT 1 FROM ({versions.ranking.verdicts(versions.relation)}) AS loser "
                f"WHERE loser._row_id = staged._row_id AND loser._goes_to <> {Place.TABLE})"
            )
        engine.insert(
            self.relation,
            f"SELECT {listed(versions.key, 'kept')}, staged._row_id, kept._row_id, kept._ds "
            f"FROM {self.stage.relation} AS staged, {self._top} AS kept WHERE {' AND '.join(conditions)}",
        )
        engine.analyze(self.relation)
        self._compare_children(name, f"(SELECT _new AS _root, _new, _old FROM {self.relation})")
        if any_repeated:
            engine.execute(f"DELETE FROM {versions.relation}")
        versions.unchanged = self.relation

    def _is_equal(self, name: str, stage: Stage) -> str:
        """A column that the source has never had is the user's own."""
        columns = self.versions.targets.tables[name].columns
        compared = {*stage.values, *self._known.get(name, ()), names.AS_OF} - names.ORIGIN
        conditions = []
        for column, kind in columns.items():
            kept = f"kept.{quote(column)}"
            if column in compared and column in stage.values:
                new = stage.values[column]
                if stage.relation.columns[column].type != kind.type:
                    new = f"CAST({new} AS {self._engine.type_sql(kind)})"
                is_same = self._engine.is_same(new, kept, kind.type)
                conditions.append(f"COALESCE({is_same}, {new} IS NULL AND {kept} IS NULL)")
            elif column in compared:
                conditions.append(f"{kept} IS NULL")
        return " AND ".join(conditions)

    def _compare_children(self, parent: str, pairs: str) -> None:
        """Drops the rows below which anything differs. `pairs` has the parents' ids, and their `_root`."""
        engine, flats = self._engine, {flat.name: flat for flat in self.manifest.tables}
        for name, its_parent in self.versions.targets.layout.parents.items():
            if its_parent != parent:
                continue
            kept = (
                f"(SELECT pair._root AS _old_root, pair._new AS _new_parent, kept.* FROM {pairs} AS pair "
                f"JOIN {self.versions.targets.tables[name]} AS kept ON kept._parent_id = pair._old) AS kept"
            )
            if name not in flats or not flats[name].rows:
                self._drop(f"SELECT _old_root FROM {kept}")
                continue
            stage = self._writer.staged[flats[name].files] = self._writer.stage("compared", flats[name])
            columns = {"_root": SqlType(BIGINT), **_PAIR, "_is_equal": SqlType(BOOLEAN)}
            own = engine.temp_table(f"pairs_{name}", columns, ["_new"])
            engine.insert(
                own,
                "SELECT COALESCE(_new_root, _old_root), staged._row_id, kept._row_id, "
                f"{self._is_equal(name, stage)} FROM (SELECT pair._root AS _new_root, staged.* "
                f"FROM {pairs} AS pair JOIN {stage.relation} AS staged ON staged._parent_id = pair._new) "
                f"AS staged FULL JOIN {kept} "
                "ON _new_parent = staged._parent_id AND kept._index = staged._index",
            )
            engine.analyze(own)
            self._drop(f"SELECT _root FROM {own} WHERE NOT _is_equal")
            self._compare_children(name, str(own))

    def _drop(self, roots: str) -> None:
        self._engine.execute(f"DELETE FROM {self.relation} WHERE _new IN ({roots})")

    def find_earlier(self, full_days: FullDays) -> None:
        """Notes the rows that a later day has brought, and that this day is now the first to have had."""
        history, versions = full_days.history, self.versions
        if not (later := history.after(versions.day)):
            return
        following, that_day = history.manifest(later[0]), self._engine.literal(later[0])
        is_next = f"_ds = {that_day}"
        if following.rejected or following.has_unreadable_keys:  # It may say nothing of a key.
            full_days.meet(
                f"SELECT {listed(versions.key)} FROM {self.relation} WHERE _ds > {that_day}", later
            )
            is_next = (
                f"_ds > {self._today} AND NOT EXISTS (SELECT 1 FROM {versions.relation} AS met "
                f"WHERE {versions.same_key('met', 'same')} AND met._ds < same._ds)"
            )
        self._earlier = self._engine.temp_table("earlier", self.relation.columns, versions.key)
        self._count = self._engine.insert(
            self._earlier, f"SELECT * FROM {self.relation} AS same WHERE {is_next}"
        )
        self._engine.analyze(self._earlier)

    def move_earlier(self) -> None:
        """Puts this day's rows in the place of those."""
        if not (self._earlier and self._count):
            return
        is_moved = self.versions.same_key(self._top, "moved")
        self._writer.delete_children(
            self._writer.table.name,
            f"SELECT {self._top}._row_id FROM {self._top}, {self._earlier} AS moved WHERE {is_moved}",
        )
        self._writer.delete(self._top, f"USING {self._earlier} AS moved WHERE {is_moved}")
        chosen = f"SELECT _new AS _row_id FROM {self._earlier}"
        self._writer.insert_chosen(self.manifest, self.stage, chosen, self._count, ())
