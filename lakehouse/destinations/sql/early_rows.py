"""One table's rows that went into the warehouse, or its stage, before their day was published."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names
from lakehouse.destinations.sql.engines.engine import Stage
from lakehouse.destinations.sql.history import History
from lakehouse.destinations.sql.modes.keyed import SortedKeys, resolve_new_table
from lakehouse.destinations.sql.numeric_keys import numeric_key_columns
from lakehouse.destinations.sql.table_writer import TableWriter
from lakehouse.errors import ConflictError
from lakehouse.lake.manifest import CleanManifest, CleanTable, DataFile


class EarlyRows:
    """Copies one table's batches straight into the warehouse, and checks them once the day is published.

    A `provisional` manifest has the day's tables and columns so far, and no files.
    """

    def __init__(self, writer: TableWriter, provisional: CleanManifest) -> None:
        self._writer = writer
        self._sorted_keys = SortedKeys(provisional.key[0]) if writer.table.load.needs_key else None
        self._counts: Counter[str] = Counter()
        self.version = ""
        """That of the published day that these rows turn out to be."""

    def add(self, provisional: CleanManifest, name: str, batches: Iterable[pa.RecordBatch]) -> None:
        flat = next(each for each in provisional.tables if each.name == name)
        if name not in self._counts:
            if not all(_goes_straight_in(self._writer, each) for each in provisional.tables):
                raise ConflictError(f"{name} needs a stage or new columns.")
            self._writer.targets.fit([provisional])
        self._counts[name] += self._writer.copy(
            flat, batches, self._sorted_keys.watch if self._sorted_keys else None
        )

    def finish(self, manifest: CleanManifest) -> None:
        """Does what is left of the load mode's work."""
        if manifest.version != self.version:
            raise ConflictError(f"Another run has published {self._writer.table} for {manifest.ds}.")
        for flat in manifest.tables:
            self._writer.confirm(flat.name, self._counts[flat.name], flat.rows)
        if self._sorted_keys:
            resolve_new_table(self._writer, manifest, self._sorted_keys)


class EarlyStage:
    """Stages the top-level rows of a keyed table, so that only ranking them waits for the day's end."""

    def __init__(self, writer: TableWriter, provisional: CleanManifest) -> None:
        self._engine, self._top = writer.engine, provisional.tables[0]
        columns = {each.name: self._engine.sized(each.type) for each in self._top.columns}
        self._relation = self._engine.temp_table(f"early_{self._top.name}", columns, provisional.key)
        self._rows = 0
        self.version = ""

    def add(self, provisional: CleanManifest, name: str, batches: Iterable[pa.RecordBatch]) -> None:
        if name == self._top.name:
            self._rows += self._engine.copy(self._relation, batches)

    def stages(self, manifest: CleanManifest) -> dict[tuple[DataFile, ...], Stage]:
        """The stage, by the files that hold the same rows, if this day is the one that was staged."""
        top = manifest.tables[0]
        is_same = manifest.version == self.version and top.rows == self._rows
        return {top.files: Stage.of(self._relation, self._rows)} if is_same else {}


def takes_every_row(writer: TableWriter, history: History, provisional: CleanManifest) -> bool:
    """Whether the load mode would put all of a new day's rows into the table as they are."""
    if not all(_goes_straight_in(writer, flat) for flat in provisional.tables):
        return False
    if writer.targets.top.exists:
        return writer.table.load in (LoadMode.APPEND, LoadMode.SNAPSHOT)
    # The warehouse dates the versions of `scd2`, which takes a stage.
    return writer.table.load is not LoadMode.SCD2 and not history.after(provisional.ds)


def _goes_straight_in(writer: TableWriter, flat: CleanTable) -> bool:
    """Altering a table would keep its readers waiting for the whole extraction."""
    is_marked = any(column.name in (names.DELETED, names.AS_OF) for column in flat.columns)
    if numeric_key_columns(flat) or (is_marked and not writer.table.load.needs_key):
        return False
    relation = writer.targets.tables.get(flat.name)
    held = {name: column.type for name, column in relation.columns.items()} if relation else {}
    stored = (column for column in flat.columns if column.name != names.DELETED)
    return not held or all(held.get(column.name) == column.type for column in stored)
