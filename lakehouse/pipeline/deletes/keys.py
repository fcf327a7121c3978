"""A table's keys and cursors, as the lake has them and as the source has them now, side by side."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse.config.days import ONE_DAY
from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.core.columns import names, types
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.schema import FieldPath
from lakehouse.errors import DataError
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest, RawManifest
from lakehouse.pipeline.deletes.scratch import Scratch
from lakehouse.pipeline.deletes.tombstones import tombstone_files
from lakehouse.privacy.policy import PolicyFile
from lakehouse.privacy.privacy_filter import PrivacyFilter
from lakehouse.sources.reader import open_reader, read_day
from lakehouse.transform import id_types, storable
from lakehouse.transform.flatten import FlatRows
from lakehouse.transform.schema_registry import SchemaRegistry
from lakehouse.transform.typed_field import TypedField
from lakehouse.transform.unpacking import Unpacker
from lakehouse.transform.values import present

CURSOR = "cursor"


class Keys:
    """Loads keys and cursors into the scratch database, and gives queries that compare them.

    The tables `published`, `rejected` and `swept` come from the lake, and `source` from the source.
    Each has the key as `k0`, `k1`…, then `cursor` and `_ds`.
    """

    def __init__(self, table: Table[Any], lake: Lake, scratch: Scratch) -> None:
        self._table, self._lake, self._scratch = table, lake, scratch
        self._schema_registry = SchemaRegistry(table, lake.record(table).tables, Limits())
        self._unpacker = Unpacker(table, self._schema_registry)
        key = [*table.config.key, *(each.name for each in id_types.type_fields(self._schema_registry))]
        self.key = [f"k{index}" for index in range(len(key))]
        references = dict(zip(self.key, key, strict=True)) | {CURSOR: table.config.cursor}
        found = {
            name: self._schema_registry.find(each, top_level=True)
            for name, each in references.items()
            if each
        }
        self.fields = {name: field for name, field in found.items() if field and field.type}
        """The key and the cursor, as far as they have had a value."""
        self._schema = pa.schema([(name, _arrow_type(self.fields.get(name))) for name in references])
        self.unreadable = 0
        """How many rows of the source could be anyone's."""
        dated = self._schema.append(pa.field(names.DS, pa.date32()))
        for name in ("rejected", "swept", "source"):
            scratch.create(name, dated)
        scratch.create(
            "published", pa.schema([*dated, (names.ROW_ID, pa.int64()), (names.DELETED, pa.bool_())])
        )

    @property
    def is_sensitive(self) -> bool:
        hidden = self._schema_registry.sensitive(self._schema_registry.top)
        return any(field.name in hidden for name, field in self.fields.items() if name != CURSOR)

    def same_key(self, left: str, right: str) -> str:
        return " AND ".join(f"{left}.{name} IS NOT DISTINCT FROM {right}.{name}" for name in self.key)

    @property
    def gone(self) -> str:
        """A query for the newest version of each key that is live in the lake, and not in `source`."""
        unseen = f"FROM published ANTI JOIN source ON {self.same_key('published', 'source')}"
        return self._live(f"({unseen})")

    @property
    def live(self) -> str:
        return self._live("published")

    def _live(self, versions: str) -> str:
        return (
            f"FROM {versions} QUALIFY NOT _deleted AND row_number() OVER "
            f"(PARTITION BY {', '.join(self.key)} ORDER BY cursor DESC NULLS LAST, _row_id DESC) = 1"
        )

    @property
    def back(self) -> str:
        """A query for the sweeps' tombstones that hide a row which is in `source`."""
        return (
            f"FROM swept SEMI JOIN source ON {self.same_key('swept', 'source')} "
            "AND (source.cursor <= swept.cursor OR source.cursor IS NULL)"
        )

    def read_lake(self, cleans: Iterable[CleanManifest], raws: Mapping[date, RawManifest]) -> None:
        cleans = [each for each in cleans if each.rows or each.rejected]
        for each in cleans:
            if each.rows and each.key != tuple(
                self.fields[name].name for name in self.key if name in self.fields
            ):
                raise DataError(
                    f"{self._table} {each.ds} has another key. Run `lakehouse rebuild {self._table}`."
                )
        columns = {
            name: self.fields[name].name if name in self.fields else name for name in self._schema.names
        }
        dated = columns | {names.DS: names.DS}
        versioned = dated | {names.ROW_ID: names.ROW_ID, names.DELETED: names.DELETED}
        published = self._lake.read((file for each in cleans for file in each.files), [*versioned.values()])
        self._scratch.insert(
            "published",
            (pick(batch, versioned) for batch in published),
            ["* REPLACE (coalesce(_deleted, FALSE) AS _deleted)"],
        )
        rejected = self._lake.read(
            (file for each in cleans for file in each.rejected_files), [*dated.values()]
        )
        self._scratch.insert("rejected", (pick(batch, dated) for batch in rejected))
        swept = (
            (day, batch)
            for day, raw in raws.items()
            for batch in self._lake.read(tombstone_files(self._lake, raw))
        )
        if self._table.config.sweep or not self._table.is_full:  # Else any later day outranks them.
            self._add("swept", swept)

    def read_days(self, days: Iterable[date]) -> None:
        """Adds what the source now has for these days."""
        self._add("source", read_source(self._narrowed(), self._lake, days))

    def read_everything(self) -> None:
        """Adds every row of the source, under no day in particular."""
        table, whole = self._narrowed(), self._narrowed(full=True)
        # A function that takes a day would give only that day, whatever the options say.
        if whole.config.capture is Capture.FULL_TABLE and not table.source.config.runs_user_code:
            batches = read_source(whole, self._lake, [table.source.project.today()])
        else:
            batches = read_source(table, self._lake, self._days_so_far())
        self._add("source", ((None, batch) for _, batch in batches))

    def of(self, raw: pa.RecordBatch) -> pa.RecordBatch:
        """The key and cursor of each raw row that is not filtered out, typed as clean would have them."""
        unpacked = self._unpacker.unpack(raw)
        top = unpacked.tables[0]
        self._schema_registry.register([top])
        id_types.add_type_fields(self._schema_registry, unpacked)
        arrays = [_typed(top, self.fields.get(field.name), field.type) for field in self._schema]
        has_key = np.logical_and.reduce([present(array) for array in arrays[: len(self.key)]])
        # A transform that failed on a row might have given it any key.
        self.unreadable += sum(
            bool(self._table.config.transform) or not has_key[row] for row in unpacked.errors
        )
        is_kept = np.ones(raw.num_rows, bool)
        is_kept[unpacked.filtered] = False
        return pa.record_batch(arrays, schema=self._schema).filter(is_kept)

    def by_path(self, batch: pa.RecordBatch) -> dict[FieldPath, pa.Array]:
        """The key and cursor of scratch rows, under their paths in the source."""
        return {field.path: batch[name].cast(_arrow_type(field)) for name, field in self.fields.items()}

    def _add(self, name: str, batches: Iterable[tuple[date | None, pa.RecordBatch]]) -> None:
        found = ((day, self.of(batch)) for day, batch in batches if batch.num_rows)
        dated = (
            keys.append_column(names.DS, pa.repeat(pa.scalar(day, pa.date32()), len(keys)))
            for day, keys in found
        )
        self._scratch.insert(name, dated)

    def _days_so_far(self) -> Iterator[date]:
        """Oldest first, and on past midnight, so that an update cannot move a row to a day already read."""
        day = self._table.source.start_date
        while day <= self._table.source.project.today():
            yield day
            day += ONE_DAY

    def _narrowed(self, **options: object) -> Table[Any]:
        """The table with only the fields that are compared, where its source can leave out the others."""
        config = self._table.config
        needed = tuple(dict.fromkeys(field.path[0] for field in self.fields.values()))
        # A transform or an erasure may go by any field.
        needs_all = config.transform or PolicyFile(self._lake.store, self._table).read().erased
        if not needs_all and all(name in self.fields for name in self.key):
            config = config.narrowed(needed)
        return replace(self._table, config=config.model_copy(update=options))


def read_source(table: Table[Any], lake: Lake, days: Iterable[date]) -> Iterator[tuple[date, pa.RecordBatch]]:
    """What extracting these days would store in raw now: masked, and without erased rows."""
    privacy_filter = PrivacyFilter(table, lake.store)
    with closing(open_reader(table.source)) as reader:
        for day in days:
            yield from (
                (day, batch) for batch in privacy_filter.apply(read_day(reader, lake.raw(table, day)))
            )


def pick(batch: pa.RecordBatch, columns: Mapping[str, str]) -> pa.RecordBatch:
    """Columns under new names. One that the batch lacks is null."""
    held = set(batch.schema.names)
    return pa.record_batch(
        {name: batch[own] if own in held else pa.nulls(batch.num_rows) for name, own in columns.items()}
    )


def _arrow_type(field: TypedField | None) -> pa.DataType:
    return field.type.arrow() if field and field.type else pa.string()


def _typed(top: FlatRows, field: TypedField | None, held: pa.DataType) -> pa.Array:
    if field is None or field.path not in top.fields:
        return pa.nulls(len(top), held)
    array = field.try_cast(top.fields[field.path]).array
    return storable.without_nul(array)[0] if field.type == types.TEXT else array
