"""Moves a clean day's rows into and out of the warehouse's tables, confirming every count."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core.columns import names
from lakehouse.destinations.counts import RowCounts
from lakehouse.destinations.sql.engines.engine import Engine, Stage
from lakehouse.destinations.sql.numeric_keys import check_collisions, numeric_key_columns
from lakehouse.destinations.sql.records import Records, Stamp
from lakehouse.destinations.sql.relations import Relation, listed, quote
from lakehouse.destinations.sql.target_tables import TargetTables
from lakehouse.errors import DataError
from lakehouse.lake.manifest import CleanManifest, CleanTable, DataFile

BatchListener = Callable[[pa.RecordBatch], None]


@dataclass
class TableWriter:
    """Stages, inserts and deletes the rows of one table and its children."""

    engine: Engine
    records: Records
    table: Table[Any]
    targets: TargetTables
    stamp: Stamp
    counts: RowCounts
    staged: dict[tuple[DataFile, ...], Stage]
    """Files whose rows are staged already."""

    def stage(self, purpose: str, flat: CleanTable) -> Stage:
        joined_on = [names.PARENT_ID] if flat.parent else self.targets.layout.key
        stage = self.staged.get(flat.files) or self.engine.stage(f"{purpose}_{flat.name}", flat, joined_on)
        self.confirm(flat.name, stage.rows, flat.rows)
        self.engine.analyze(stage.relation)
        check_collisions(self.engine, self.records, self.table, flat, stage)
        return stage

    def insert_all(self, flats: Iterable[CleanTable], watch: BatchListener | None = None) -> None:
        """Skips the stage where it can. `watch` sees the top-level batches that skip it."""
        for flat in flats:
            if not flat.rows:
                continue
            if self.engine.reads_the_lake or numeric_key_columns(flat):
                inserted = self.insert_staged(flat.name, self.stage("day", flat))
            else:
                inserted = self.copy(flat, self.engine.lake.read(flat.files), watch)
            self.confirm(flat.name, inserted, flat.rows)

    def copy(self, flat: CleanTable, batches: Iterable[pa.RecordBatch], watch: BatchListener | None) -> int:
        stamped = self._stamped(flat, batches, None if flat.parent else watch)
        return self.counts.add(flat.name, self.engine.copy(self.targets.tables[flat.name], stamped))

    def insert_chosen(
        self, manifest: CleanManifest, stage: Stage, chosen: str, count: int, carried: Collection[str]
    ) -> None:
        """Inserts the staged rows whose ids the query `chosen` gives, and their children.

        The `carried` columns come from that query too.
        """
        top, *children = manifest.tables
        join = f"JOIN ({chosen}) AS chosen ON chosen._row_id = staged._row_id"
        if not carried:  # DuckDB then keeps the rows' order, and need not write them again at its checkpoint.
            join = f"WHERE staged._row_id IN ({chosen})"
        if self.engine.has_indexes:  # Rows in any other order would fetch an index page each.
            join += f" ORDER BY {listed(self.targets.layout.key, 'staged')}"
        more = {name: f"chosen.{quote(name)}" for name in carried}
        shifts = {top.name: self._shift(top, stage, manifest.ds, join)}
        inserted = self.insert_staged(top.name, stage, join, more | _shifted(top, shifts))
        self.confirm(top.name, inserted, count)
        if count == top.rows:
            self.insert_all(children)
            return
        ids_of = {top.name: f"SELECT _row_id FROM ({chosen}) AS chosen"}
        for child in children:
            if child.rows and child.parent:
                stage = self.stage("day", child)
                belongs = f"WHERE _parent_id IN ({ids_of[child.parent]})"
                shifts[child.name] = self._shift(child, stage, manifest.ds, belongs)
                self.insert_staged(child.name, stage, belongs, _shifted(child, shifts))
                ids_of[child.name] = f"SELECT _row_id FROM {stage.relation} {belongs}"

    def _shift(self, flat: CleanTable, stage: Stage, day: date, clause: str) -> int:
        """What to add to these rows' ids, if rows that stayed through a revision of the day have any."""
        if not self.table.keeps_unchanged_rows:
            return 0
        of_day = f"{self.targets.tables[flat.name]} WHERE _ds = {self.engine.literal(day)}"
        ids = f"SELECT staged._row_id FROM {stage.relation} AS staged {clause}"
        if not self.engine.rows(f"SELECT 1 FROM {of_day} AND _row_id IN ({ids}) LIMIT 1"):
            return 0
        [(highest,)] = self.engine.rows(f"SELECT MAX(_row_id) FROM {of_day}")
        [(lowest,)] = self.engine.rows(f"SELECT MIN(_row_id) FROM ({ids}) AS entering")
        return int(highest - lowest + 1)

    def delete_children(self, parent: str, ids: str) -> None:
        """Deletes all that hangs below the rows whose ids the query gives."""
        for name, its_parent in self.targets.layout.parents.items():
            if its_parent == parent:
                child = self.targets.tables[name]
                self.delete_children(name, f"SELECT _row_id FROM {child} WHERE _parent_id IN ({ids})")
                self.delete(child, f"WHERE _parent_id IN ({ids})")

    def delete_day(self, day: date) -> None:
        targets = self.targets
        for relation in reversed(dict.fromkeys([*targets.tables.values(), *targets.places.values()])):
            self.delete(relation, f"WHERE {self.of_day(relation, day)}")

    def delete_rows(self, day: date, ids: str) -> None:
        """Deletes the day's tombstones, and those of its rows whose ids the query gives."""
        self.delete_children(self.table.name, ids)
        for relation in self.targets.places.values():
            chosen = f" AND _row_id IN ({ids})" * (relation is self.targets.top)
            self.delete(relation, f"WHERE {self.of_day(relation, day)}{chosen}")

    def delete(self, relation: Relation, clause: str = "") -> None:
        """Deletes from one of the tables or their helpers."""
        deleted = self.engine.execute(f"DELETE FROM {relation} {clause}")
        for name, table in self.targets.tables.items():
            if table is relation:
                self.counts.removed[name] += deleted

    def of_day(self, relation: Relation, day: date) -> str:
        """The condition for a day's rows. Only revisions need it, so the first one pays for the index."""
        self.engine.index(relation, [names.DS])
        return f"_ds = {self.engine.literal(day)}"

    def _stamps(self, is_top: bool) -> dict[str, Any]:
        return {names.LOAD_ID: self.stamp.load_id, names.LOADED_AT: self.stamp.started_at} if is_top else {}

    def staged_values(self, stage: Stage, is_top: bool) -> dict[str, str]:
        """What a staged row puts into each of the table's columns."""
        values = {name: value for name, value in stage.values.items() if name != names.DELETED}
        return values | {name: self.engine.literal(value) for name, value in self._stamps(is_top).items()}

    def insert_staged(
        self, name: str, stage: Stage, clause: str = "", more: dict[str, str] | None = None
    ) -> int:
        values = self.staged_values(stage, name == self.table.name) | (more or {})
        query = f"SELECT {', '.join(values.values())} FROM {stage.relation} AS staged {clause}"
        return self.counts.add(name, self.engine.insert(self.targets.tables[name], query, values))

    def _stamped(
        self, flat: CleanTable, batches: Iterable[pa.RecordBatch], watch: BatchListener | None
    ) -> Iterator[pa.RecordBatch]:
        columns = self.targets.tables[flat.name].columns
        for batch in batches:
            if watch:
                watch(batch)
            held = (name for name in batch.schema.names if name != names.DELETED)
            arrays = {name: widened(batch[name], columns[name].type.arrow()) for name in held}
            for name, value in self._stamps(not flat.parent).items():
                arrays[name] = pa.repeat(pa.scalar(value, columns[name].type.arrow()), batch.num_rows)
            yield pa.record_batch(arrays)

    def confirm(self, name: str, counted: int, expected: int) -> None:
        if counted != expected:
            raise DataError(
                f"{self.table.source.name}.{name}: the warehouse took {counted:,} rows where {expected:,} "
                "were published. Nothing was loaded. `lakehouse verify` checks the lake's files."
            )


def _shifted(flat: CleanTable, shifts: dict[str, int]) -> dict[str, str]:
    moved = {names.ROW_ID: shifts[flat.name], names.PARENT_ID: shifts.get(flat.parent or "")}
    return {name: f"staged.{name} + {shift}" for name, shift in moved.items() if shift}


def widened(array: pa.Array, wider: pa.DataType) -> pa.Array:
    """Raises rather than change a value."""
    if array.type == wider:
        return array
    try:
        # Arrow judges a cast from an integer to a decimal by the type's range, not by the values.
        return (
            array.cast(pa.decimal128(19, 0))
            if pa.types.is_decimal(wider) and array.type == pa.int64()
            else array
        ).cast(wider)
    except pa.ArrowInvalid as error:
        raise DataError(f"A value does not fit its column in the warehouse: {error}") from error
