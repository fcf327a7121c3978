"""Loads one day of one table, or rebuilds the table, inside a source's transaction."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.destinations.counts import RowCounts
from lakehouse.destinations.sql.added_rows import added_since
from lakehouse.destinations.sql.early_rows import EarlyRows, EarlyStage, takes_every_row
from lakehouse.destinations.sql.engines.engine import Engine, Placement, Stage
from lakehouse.destinations.sql.history import History, RevisedDay, published
from lakehouse.destinations.sql.joined_days import joinable_runs, joined
from lakehouse.destinations.sql.modes.keyed import load_keyed
from lakehouse.destinations.sql.modes.keyless import append, replace
from lakehouse.destinations.sql.records import Layout, LoadedDay, Records, Stamp
from lakehouse.destinations.sql.relations import listed
from lakehouse.destinations.sql.table_writer import TableWriter
from lakehouse.destinations.sql.target_tables import TargetTables
from lakehouse.lake.manifest import CleanManifest, DataFile

_MODES = {LoadMode.APPEND: append, LoadMode.SNAPSHOT: append, LoadMode.REPLACE: replace}
_MOST_WAITING_DAYS = 3  # Days that wait on each other, beyond which loading them all again is simpler.


@dataclass
class TableLoad:
    """One table's part of a transaction. It prepares the target tables and runs the load mode."""

    engine: Engine
    records: Records
    table: Table[Any]
    targets: TargetTables
    stamp: Stamp

    def __post_init__(self) -> None:
        self.history = History(
            self.engine.lake, self.table, lambda: self.records.days([self.table])[self.table.name]
        )
        self.counts = RowCounts()
        self._early: EarlyRows | EarlyStage | None = None
        self._staged: dict[tuple[DataFile, ...], Stage] = {}

    def begin_early(self, provisional: CleanManifest, is_revision: bool) -> EarlyRows | EarlyStage | None:
        """A writer for rows whose day is not published yet, if possible. The next `load` finishes it."""
        writer = self._writer(self.targets)
        if not is_revision and takes_every_row(writer, self.history, provisional):
            self._early = EarlyRows(writer, provisional)
        elif self.table.load.needs_key:
            self._early = EarlyStage(writer, provisional)
        return self._early

    def start_afresh(self) -> None:
        """After a table was dropped, empties its parent or children too, so that every day loads again."""
        targets = self.targets
        self._empty()
        targets.layout = Layout(settings=targets.layout.settings)
        targets.tables = {self.table.name: targets.top}
        self.records.forget(self.table)

    def load(self, manifest: CleanManifest, loaded: LoadedDay | None) -> None:
        """`loaded` is the version of the day that the table holds."""
        if isinstance(self._early, EarlyStage):
            self._staged, self._early = self._early.stages(manifest), None
        try:
            if loaded and (added := added_since(manifest, loaded.version)):
                self._load_after_revised_days(added, False, ())
                self.history.applied[manifest.ds] = manifest
                self.records.continue_load(self.table, manifest.ds, self.stamp)
            else:
                self._load_after_revised_days(manifest, loaded is not None, ())
        except RevisedDay:
            days = sorted(self.history.days | {manifest.ds})
            self.rebuild(published(self.engine.lake, self.table, day) for day in days)

    def _load_after_revised_days(
        self, manifest: CleanManifest, is_revision: bool, waiting: tuple[date, ...]
    ) -> None:
        while True:
            try:
                self.targets.fit([manifest])
                self._apply(self.targets, manifest, is_revision)
            except RevisedDay as revised:
                if revised.manifest.ds in waiting or len(waiting) == _MOST_WAITING_DAYS:
                    raise
                self._load_after_revised_days(revised.manifest, True, (*waiting, manifest.ds))
            else:
                if is_revision:
                    self.records.supersede(self.table, manifest.ds)
                return

    def _apply(self, targets: TargetTables, manifest: CleanManifest, is_revision: bool) -> None:
        has_held_no_row = self.table.load.needs_key and not targets.layout.key
        if targets.layout.parents and not has_held_no_row and (manifest.captured or is_revision):
            early, self._early = self._early, None
            if isinstance(early, EarlyRows):
                early.finish(manifest)
            else:
                mode = _MODES.get(self.table.load, load_keyed)
                mode(self._writer(targets), self.history, manifest, is_revision)
            if manifest.tables[0].rows:
                targets.is_new = False
                targets.index()
        self.history.applied[manifest.ds] = manifest

    def _writer(self, targets: TargetTables) -> TableWriter:
        return TableWriter(
            self.engine, self.records, self.table, targets, self.stamp, self.counts, dict(self._staged)
        )

    def rebuild(self, manifests: Iterable[CleanManifest]) -> None:
        """Loads the days into temporary tables, then copies those over the rows of the real ones.

        The real tables are never dropped, so grants, views, indexes and added columns stay.
        """
        # Where the newest day wins, starting with it saves writing rows only to delete them.
        newest_wins = self.table.load in (LoadMode.MERGE, LoadMode.REPLACE)
        newest_first = newest_wins and not self.table.keeps_unchanged_rows
        manifests = sorted(manifests, key=lambda manifest: manifest.ds, reverse=newest_first)
        self.records.forget(self.table)
        self.history = History(self.engine.lake, self.table, dict)
        draft = TargetTables(self.engine, self.table, None, temporary=True)
        draft.fit(manifests[::-1] if newest_first else manifests)
        counts = self.counts
        counts.superseded, counts.conflicts, removed = 0, Counter(), counts.removed.copy()
        self._apply_joined(draft, manifests)
        counts.take_back(removed)
        self._take_over(draft)

    def add_days(self, manifests: Sequence[CleanManifest]) -> None:
        """Loads consecutive days that the table does not hold. May raise `RevisedDay`."""
        self.targets.fit(manifests)
        self._apply_joined(self.targets, manifests)

    def _apply_joined(self, targets: TargetTables, manifests: Sequence[CleanManifest]) -> None:
        # What a whole copy of a table changes depends on the days around it.
        stands_alone = self.table.load is LoadMode.REPLACE or (
            self.table.load.needs_key and self.table.is_full
        )
        is_daily = stands_alone or self.engine.reads_the_lake
        for run in ([each] for each in manifests) if is_daily else joinable_runs(manifests):
            self._apply(targets, joined(run), False)
            self.history.applied |= {manifest.ds: manifest for manifest in run}

    def _take_over(self, draft: TargetTables) -> None:
        targets = self.targets
        self._empty()
        targets.adopt(draft.layout)
        pairs = [
            (draft.tables[name], targets.tables[name], draft.placement(name)) for name in draft.layout.parents
        ]
        pairs += [
            (helper, targets.helpers[place], Placement(draft.layout.key))
            for place, helper in draft.helpers.items()
            if helper.exists
        ]
        for built, real, placement in pairs:
            is_kept = real.exists
            targets.shape(real, built.columns, placement, keep_values=False)
            if is_kept:
                self.engine.place(real, placement)
            self.engine.insert(real, f"SELECT {listed(built.columns)} FROM {built}", built.columns)
        if pairs:
            targets.index()

    def _empty(self) -> None:
        for name, relation in reversed(self.targets.tables.items()):
            self.counts.removed[name] += self.targets.empty([relation])
        for helper in self.targets.helpers.values():
            if helper.exists:
                self.engine.execute(f"DROP TABLE {helper}")
                helper.columns.clear()
