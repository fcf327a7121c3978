"""One pass over a day's raw batches: writes the clean and rejected files, and describes them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.project import Table
from lakehouse.core.columns.schema import arrow_schema
from lakehouse.errors import DataError
from lakehouse.lake.manifest import CheckResult, CleanManifest, CleanTable, DataFile, RawManifest
from lakehouse.lake.parquet import FileWriter
from lakehouse.transform.cleaner import CleanBatch, Cleaner
from lakehouse.transform.quality import day_rules
from lakehouse.transform.quality.profile import Profiler
from lakehouse.transform.quality.rejected import rejected_batch

if TYPE_CHECKING:
    from lakehouse.transform.quality.gate import Gate

_CELLS_AT_ONCE = 4_000_000  # Sparse documents take far more room as columns than as text.
_FIRST_ROWS = 10_000
_MOST_REASONS = 20


class CleanListener(Protocol):
    """Sees a table's clean rows as they are written, before their day is published."""

    def start(self, table: Table[Any]) -> None:
        """The table's rows begin, or begin again."""

    def take(
        self, table: Table[Any], provisional: CleanManifest, batches: Mapping[str, pa.RecordBatch]
    ) -> None:
        """The next rows, by flat table. `provisional` has the day's columns so far, and no files."""

    def confirm(self, table: Table[Any], manifest: CleanManifest) -> None:
        """The rows since `start` have been published, as this manifest."""


class CleanPass:
    """Cleans batches and writes them, for as long as the day's columns and types stay the same."""

    def __init__(
        self,
        cleaner: Cleaner,
        open_writer: Callable[[str, str], FileWriter],
        listener: CleanListener | None = None,
        *,
        rejected_only: bool = False,
    ) -> None:
        """`open_writer` takes a layer and a table."""
        self._listener = listener
        self.cleaner = cleaner
        self.is_outdated = False
        """What was written no longer matches the day's schema, so this pass writes nothing more."""
        self._open_writer = open_writer
        self._rejected_only = rejected_only
        self._writers: dict[tuple[str, str], FileWriter] = {}
        self._layout: dict[object, Any] = {}
        self._provisional: CleanManifest | None = None
        self._widths: dict[str, dict[str, int]] = {}
        self._has_unreadable_keys = False
        self._profiler = Profiler()
        self.gate = _new_gate(cleaner) if cleaner.table.checks and not rejected_only else None

    def take(self, batch: pa.RecordBatch) -> None:
        for part in slices(batch, self.cleaner):
            cleaned = self.cleaner.clean(part)
            layout = self._current_layout()
            self.is_outdated |= any(layout.get(name) != written for name, written in self._layout.items())
            if not self.is_outdated:
                if layout != self._layout:
                    self._layout, self._provisional = layout, self._provisional_schema()
                self._write(part, cleaned)

    def manifest(
        self, raw: RawManifest, settings_version: str, checks: Sequence[CheckResult]
    ) -> CleanManifest:
        cleaner = self.cleaner
        untyped = self._stand_in_for_header()
        provisional = self._provisional_schema()
        tables = [
            flat.model_copy(
                update={
                    "files": self._files("clean", flat.name),
                    "widths": self._widths.get(flat.name, {}),
                    "read": cleaner.positions[flat.path],
                }
            )
            for flat in provisional.tables
        ]
        manifest = CleanManifest(
            source=raw.source,
            table=raw.table,
            ds=raw.ds,
            files=tables[0].files,
            raw_version=raw.version,
            raw_revision=raw.revision,
            raw_commit=raw.commit,
            settings_version=settings_version,
            captured=raw.state != "not_captured",
            tables=tuple(tables),
            key=provisional.key,
            cursor=provisional.cursor,
            read=raw.rows,
            filtered=cleaner.filtered,
            rejected_files=self._files("rejected", raw.table),
            has_unreadable_keys=self._has_unreadable_keys,
            reasons=dict(cleaner.reasons.most_common(_MOST_REASONS)),
            warnings=(
                *untyped,
                *day_rules.warnings(cleaner),
                *(str(check) for check in checks if check.outcome == "failed"),
            ),
            checks=tuple(checks),
            profile=self._profiler.columns(cleaner.schema_registry.hidden(cleaner.schema_registry.top)),
        )
        if manifest.read != manifest.rows + manifest.rejected + manifest.filtered:
            raise DataError(
                f"{manifest.read} rows were read, {manifest.rows} published and {manifest.rejected} rejected."
            )
        return manifest

    def _provisional_schema(self) -> CleanManifest:
        """The day's tables and columns so far."""
        cleaner = self.cleaner
        key = tuple(each.name for each in cleaner.key)
        return CleanManifest(
            source=cleaner.table.source.name,
            table=cleaner.table.name,
            ds=cleaner.day,
            raw_version="",
            raw_revision=0,
            settings_version="",
            tables=tuple(
                CleanTable(**dict(flat) | {"columns": cleaner.columns(flat)})
                for flat in cleaner.schema_registry.flat_tables()
            ),
            key=key if len(key) == cleaner.key_length else (),
            cursor=cleaner.cursor.name if cleaner.cursor else None,
        )

    def _stand_in_for_header(self) -> list[str]:
        """A header without rows shows no types. An empty file still gets the warehouse its table."""
        cleaner, options = self.cleaner, self.cleaner.table.config
        top = cleaner.schema_registry.flat_tables()[0]
        if cleaner.read or top.columns or not cleaner.schema_registry.top.fields:
            return []
        if not (options.distkey or options.sortkey or options.distributed_by):
            schema = arrow_schema(cleaner.columns(top))
            self._writer("clean", top.name).write(pa.RecordBatch.from_pylist([], schema))
        return [
            "there is a header and no row. A column comes with its first value, or its line in `columns:`"
        ]

    def _current_layout(self) -> dict[object, Any]:
        schema_registry = self.cleaner.schema_registry
        layout: dict[object, Any] = {
            "maps": frozenset(schema_registry.rules.maps),
            "tombstones": schema_registry.has_tombstones,
            "as_of": schema_registry.has_as_of,
        }
        for flat in schema_registry.flat_tables():
            layout[flat.path] = [(column.name, column.type) for column in flat.columns]
        return layout

    def _write(self, raw: pa.RecordBatch, cleaned: CleanBatch) -> None:
        filled = {name: batch for name, batch in cleaned.tables.items() if batch.num_rows}
        if self._listener and self._provisional:
            self._listener.take(self.cleaner.table, self._provisional, filled)
        for name, batch in () if self._rejected_only else filled.items():
            self._writer("clean", name).write(batch)
            _measure(batch, self._widths.setdefault(name, {}))
            if name == self.cleaner.table.name:
                self._profiler.add(batch)
        if self.gate:
            self.gate.collect(cleaned)
        if rejects := cleaned.rejects:
            table = self.cleaner.table
            self._writer("rejected", table.name).write(rejected_batch(raw, rejects, self.cleaner.day))
            known = [array for array in rejects.keys.values() if not array.null_count]
            self._has_unreadable_keys |= len(known) < self.cleaner.key_length

    def _writer(self, layer: str, table: str) -> FileWriter:
        if (layer, table) not in self._writers:
            self._writers[layer, table] = self._open_writer(layer, table)
        return self._writers[layer, table]

    def _files(self, layer: str, table: str) -> tuple[DataFile, ...]:
        return self._writers[layer, table].finish() if (layer, table) in self._writers else ()


def slices(batch: pa.RecordBatch, cleaner: Cleaner) -> Iterator[pa.RecordBatch]:
    """Parts of a size that suits the fields that the cleaner has met so far. An empty batch is one part."""
    start = 0
    while True:
        fields = sum(len(table.fields) for table in cleaner.schema_registry.tables.values())
        part = batch.slice(start, _CELLS_AT_ONCE // fields if cleaner.read and fields else _FIRST_ROWS)
        yield part
        if (start := start + part.num_rows) >= batch.num_rows:
            return


def _measure(batch: pa.RecordBatch, widths: dict[str, int]) -> None:
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        if array.type in (pa.string(), pa.binary()):
            widths[name] = max(widths.get(name, 0), pc.max(pc.binary_length(array)).as_py() or 0)


def _new_gate(cleaner: Cleaner) -> "Gate":
    from lakehouse.transform.quality.gate import Gate

    return Gate(cleaner)
