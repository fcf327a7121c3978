"""The entry point to a project's warehouse: loads, rebuilds, queries and upkeep."""

import random
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import count
from typing import Any, Self, TypeVar

import pyarrow as pa

from lakehouse.config import days
from lakehouse.config.project import Project, Source, Table
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.names import SEPARATOR
from lakehouse.destinations.counts import RowCounts
from lakehouse.destinations.sql.engines.engine import DbtTarget, Engine, OutsideTransaction
from lakehouse.destinations.sql.grants import update_grants
from lakehouse.destinations.sql.history import RevisedDay, published, refuse_older
from lakehouse.destinations.sql.joined_days import shared_out
from lakehouse.destinations.sql.migrations import Migrations
from lakehouse.destinations.sql.records import Layout, LoadedDay, Loads, Records, Stamp
from lakehouse.destinations.sql.relations import OWN_SCHEMA
from lakehouse.destinations.sql.table_load import TableLoad
from lakehouse.destinations.sql.target_tables import TargetTables
from lakehouse.errors import ConflictError, DataError, PermanentError, UsageError
from lakehouse.hiding import hiding_values
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest
from lakehouse.lake.refresh_note import refuse_half_refreshed
from lakehouse.registry import DESTINATIONS

Result = TypeVar("Result")

_ATTEMPTS = 6


@dataclass(frozen=True)
class LoadResult:
    """The result of loading one day of one table."""

    table: Table[Any]
    version: str
    rows: dict[str, int]
    """The day's rows in each flat table. Whichever of them the mode needed were counted on their way in."""
    changed: bool
    """False if this version of the day was loaded already."""
    counts: RowCounts


class Warehouse:
    """A project's warehouse, for one thread at a time. It connects when used, also after `close`."""

    speaks_sql = True
    keeps_models_at_once = True
    """False where what dbt builds is committed only when `handed_over` ends."""

    def __init__(self, project: Project, engine: Engine) -> None:
        self._engine = engine
        self._migrations = Migrations(engine, project)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.close()

    @property
    def limits(self) -> Limits:
        return self._engine.limits

    @property
    def takes_batches(self) -> bool:
        """Whether rows can go in before they are in the lake."""
        return not self._engine.reads_the_lake

    def loaded_versions(self, table: Table[Any]) -> dict[date, str]:
        return {day: loaded.version for day, loaded in self.loads(table).items()}

    def loads(self, table: Table[Any]) -> dict[date, LoadedDay]:
        return self.recorded([table])[table].loaded

    def held_days(self, table: Table[Any]) -> dict[date, LoadedDay]:
        return self.recorded([table])[table].held

    def recorded(self, tables: Sequence[Table[Any]], since: date | None = None) -> dict[Table[Any], Loads]:
        """For tables of one source. It may leave out the days before `since`."""
        if not (tables and self._engine.exists and (records := Records(self._engine)).exist):
            return dict.fromkeys(tables, Loads({}, {}))
        layouts, found = records.layouts(tables), {}
        days_of = records.days(tables, since=since)
        for table, targets in zip(tables, self._target_tables(tables, layouts), strict=True):
            own = days_of[table.name] if targets.is_recorded else {}
            is_usable = targets.is_whole and not targets.changed_settings
            found[table] = Loads(own if targets.top.exists else {}, own if is_usable else {})
        return found

    def layout(self, table: Table[Any]) -> Layout | None:
        """How the table was loaded, if that is on record."""
        if not (self.speaks_sql and self._engine.exists and (records := Records(self._engine)).exist):
            return None
        return records.layouts([table]).get(table.name)

    def load(
        self,
        tables: Sequence[Table[Any]],
        day: date,
        load_id: str,
        fill_early: Callable[[list[TableLoad], set[str]], None] = lambda *_: None,
    ) -> list[LoadResult]:
        """Loads the published day of some tables of one source, in one transaction.

        `fill_early` is given the loads, and the tables that hold the day. It returns once that is published.
        """

        def load_all(records: Records, loads: list[TableLoad]) -> list[LoadResult]:
            _prepare(loads)
            loaded_days, results = records.days(tables, day), []
            fill_early(loads, {name for name, held in loaded_days.items() if held})
            lake = self._engine.lake
            manifests = lake.store.map(lambda load: published(lake, load.table, day), loads)
            for load, manifest in zip(loads, manifests, strict=True):
                loaded = loaded_days[load.table.name].get(day)
                version = manifest.version
                if is_changed := not (loaded and loaded.version == version):
                    refuse_older(lake, load.table, day, loaded)
                    load.load(manifest, loaded)
                results.append(LoadResult(load.table, version, _rows(manifest), is_changed, load.counts))
            self._complete_revised_days(records, loads, set() if any(loaded_days.values()) else {day})
            return results

        return self._write(tables, load_id, load_all)

    def load_together(
        self, tables: Sequence[Table[Any]], span: Sequence[date], load_id: str
    ) -> dict[date, list[LoadResult]]:
        """Loads consecutive days of some tables in one transaction, if none of them is loaded yet.

        Returns no results where the days have to be loaded one by one, which also reports any fault.
        """

        def load_all(records: Records, loads: list[TableLoad]) -> dict[date, list[LoadResult]]:
            _prepare(loads)
            if any(held.keys() & span for held in records.days(tables, since=span[0]).values()):
                return {}
            lake = self._engine.lake
            results: dict[date, list[LoadResult]] = {day: [] for day in span}
            for load in loads:
                manifests = list(lake.store.map(partial(published, lake, load.table), span))
                load.add_days(manifests)
                for each, counts in zip(manifests, shared_out(load.counts, manifests), strict=True):
                    results[each.ds].append(LoadResult(load.table, each.version, _rows(each), True, counts))
            return results

        with suppress(RevisedDay, DataError, ConflictError):
            return self._write(tables, load_id, load_all) if self.takes_batches else {}
        return {}

    def _complete_revised_days(self, records: Records, loads: list[TableLoad], done: set[date]) -> None:
        """Where one table has had to load a day's revision, the source's other tables load theirs too."""
        lake = self._engine.lake
        while revised := {day for load in loads for day in load.history.applied} - done:
            done |= revised
            for day in sorted(revised):
                refuse_half_refreshed(lake.store, [load.table for load in loads], day)
                for load in (each for each in loads if day not in each.history.applied):
                    loaded = records.days([load.table], day)[load.table.name].get(day)
                    manifest = lake.clean(load.table, day).manifest
                    if loaded and manifest and manifest.version != loaded.version:
                        refuse_older(lake, load.table, day, loaded)
                        load.load(manifest, loaded)

    def rebuild(
        self, tables: Sequence[Table[Any]], load_id: str, given_up: Collection[tuple[Table[Any], date]] = ()
    ) -> dict[Table[Any], RowCounts]:
        """Makes the tables anew from every published day, in one transaction for each source.

        A day that a table holds must be among those, or have been `given_up` at the user's word.
        """
        counts = {}

        def rebuild_all(_: Records, loads: list[TableLoad]) -> None:
            for load in loads:
                table, cleans = load.table, self._engine.lake.clean_days(load.table)
                held = load.history.days if load.targets.top.exists else set()
                refuse_lacking(table, held - cleans.keys(), given_up)
                load.rebuild(cleans.values())
                counts[load.table] = load.counts

        for source in dict.fromkeys(table.source for table in tables):
            self._write([table for table in tables if table.source is source], load_id, rebuild_all)
        return counts

    def drop_columns(self, table: Table[Any], flat_name: str, columns: Collection[str] | None) -> None:
        """Drops columns that a rebuild has left empty, or for None the whole child table."""

        def drop(*_: object) -> None:
            self._engine.describe([relation := self._engine.relation(table.source.name, flat_name)])
            if columns is None and relation.exists:
                self._engine.execute(f"DROP TABLE {relation}")
            for name in relation.columns.keys() & set(columns or ()):
                self._engine.drop_column(relation, name)

        self._write([table], "", drop)

    def run_statements(self, statements: Sequence[tuple[str, Sequence[Any]]]) -> tuple[Any, ...] | None:
        """Runs a user's statements with their values in one transaction. Returns the last's first row."""
        self._engine.execute("BEGIN")
        try:
            rows = [self._engine.first_row(statement, values) for statement, values in statements]
            self._engine.execute("COMMIT")
        except BaseException:
            self.close()  # That rolls back, whatever state the statements have left the session in.
            raise
        return rows[-1]

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        self._engine.rows("SELECT 1")  # A fault in connecting is not the query's.
        try:
            yield from self._engine.stream(sql)
        except PermanentError as error:
            raise UsageError(str(error)) from None

    def few_rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Unlike `query` it can start again, and so begins with as little memory as a load."""
        self.check()
        try:
            return self._retry(partial(self._read_whole, sql))
        except PermanentError as error:
            raise UsageError(str(error)) from None

    def _read_whole(self, sql: str) -> list[tuple[Any, ...]]:
        return self._engine.rows(sql)

    def check(self) -> None:
        """Raises if it cannot be reached."""
        self._engine.rows("SELECT 1")

    def literal(self, value: str | int | date | None) -> str:
        return self._engine.literal(value)

    @property
    def column_catalogs(self) -> tuple[str, ...]:
        return self._engine.column_catalogs

    def dbt_target(self) -> DbtTarget:
        """One output of a dbt profile, and the environment variables that hold its secrets."""
        return self._engine.dbt_target()

    def handed_over(self) -> AbstractContextManager[None]:
        """Lets another program use the warehouse for the while."""
        return self._engine.handed_over()

    def maintain(self, sources: Iterable[Source[Any]]) -> None:
        """Runs VACUUM and ANALYZE on the tables of these sources."""
        if not (self._engine.exists and (records := Records(self._engine)).exist):
            return
        relations = list(records.relations.values())
        for source in sources:
            tables = list(source.tables.values())
            for targets in self._target_tables(tables, records.layouts(tables)):
                relations += targets.relations if targets.is_recorded else []
        self._retry(lambda: self._engine.maintain([relation for relation in relations if relation.exists]))

    def wipe_deleted_rows(self, tables: Sequence[Table[Any]]) -> None:
        """After a rebuild of some tables of one source, removes their former rows from the engine's files."""
        engine, schema = self._engine, tables[0].source.name
        engine.drop_abandoned()
        # Found by name, since a child table that the rebuild left empty is no longer on record.
        found = engine.rows(
            "SELECT table_name FROM information_schema.tables "
            f"WHERE table_schema = {engine.literal(schema)} AND table_type = 'BASE TABLE'"
        )
        families = tuple(table.name + SEPARATOR for table in tables)
        relations = [
            engine.relation(schema, name) for (name,) in found if (name + SEPARATOR).startswith(families)
        ]
        self._retry(lambda: engine.wipe([*relations, Records(engine).relations["numeric_keys"]]))

    @property
    def what_wiping_leaves(self) -> str:
        return self._engine.what_wiping_leaves

    def drop_abandoned(self) -> int:
        """Removes what killed loads left behind, and counts it."""
        return self._engine.drop_abandoned()

    def _target_tables(self, tables: Sequence[Table[Any]], layouts: dict[str, Layout]) -> list[TargetTables]:
        all_targets = [TargetTables(self._engine, table, layouts.get(table.name)) for table in tables]
        self._engine.describe([relation for each in all_targets for relation in each.relations])
        return all_targets

    def _write(
        self, tables: Sequence[Table[Any]], load_id: str, work: Callable[[Records, list[TableLoad]], Result]
    ) -> Result:
        """Does the work under the source's lock, and commits it together with its record."""

        def attempt() -> Result:
            if not (records := Records(self._engine)).are_complete:
                with self._engine.transaction(OWN_SCHEMA):
                    (records := Records(self._engine)).create()
            with self._engine.transaction(tables[0].source.name):
                stamp, layouts = Stamp(load_id, days.now()), records.layouts(tables)
                loads = [
                    TableLoad(self._engine, records, table, targets, stamp)
                    for table, targets in zip(tables, self._target_tables(tables, layouts), strict=True)
                ]
                result = work(records, loads)
                for load in loads:
                    if load.targets.layout != layouts.get(load.table.name):
                        records.save_layout(load.table, load.targets.layout)
                update_grants(self._engine, records, {load.table: load.targets for load in loads})
                records.save_loads((each for load in loads for each in load.history.applied.values()), stamp)
            return result

        self._retry(self._migrations.run)
        with hiding_values(tables):
            result = self._retry(attempt)
        self._retry(self._migrations.run)  # One may have been waiting for these tables.
        return result

    def _retry(self, attempt: Callable[[], Result]) -> Result:
        conflicts = count(1)
        while True:
            try:
                try:
                    return attempt()
                except OutsideTransaction as needed:
                    for statement in needed.statements:
                        self._engine.execute(statement)
            except ConflictError:
                if (conflict := next(conflicts)) == _ATTEMPTS:
                    raise
                time.sleep(random.uniform(0, 0.05 * 2**conflict))


def _prepare(loads: Iterable[TableLoad]) -> None:
    for load in loads:
        targets = load.targets
        if not (targets.is_recorded and targets.is_whole):
            load.start_afresh()
        elif changes := targets.changed_settings:
            raise targets.needs_rebuild(", and ".join(changes))


def _rows(manifest: CleanManifest) -> dict[str, int]:
    return {flat.name: flat.rows for flat in manifest.tables}


def refuse_lacking(
    table: Table[Any], not_in_clean: Iterable[date], given_up: Collection[tuple[Table[Any], date]]
) -> None:
    if lacking := sorted(day for day in not_in_clean if (table, day) not in given_up):
        raise DataError(
            f"{table} {lacking[0]} is in the warehouse and not in clean, so the table is left as "
            f"it is. Make the day pass, or drop it: `lakehouse rebuild {table} --accept-loss`."
        )


def open_warehouse(project: Project, lake: Lake) -> Warehouse:
    config = project.settings.warehouse
    found = DESTINATIONS.find(config.type)
    if config.type in DESTINATIONS.built_in:
        opened = found(config, project, lake)
        return opened if isinstance(opened, Warehouse) else Warehouse(project, opened)
    from lakehouse.destinations.plugin import PluginWarehouse

    return PluginWarehouse(project, lake, found(config, project.folder))
