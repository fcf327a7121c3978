"""Fills in the large values that a log leaves out of an update, from the row's previous version in raw."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakehouse.config.project import Table
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_DELETED, RAW_MOVE, RAW_SWEPT, RAW_UNCHANGED
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.lake.manifest import DataFile
from lakehouse.lake.store import Store
from lakehouse.sources.cursors import find_name
from lakehouse.transform.hashing import describe_rows

Origin = int | str
"""Where a value is: in this row of the batch, or in raw under this key."""


class _Spooled(NamedTuple):
    start: int
    size: int


class UnchangedValues:
    """Completes one table's batches, in order. They have been masked, as what raw holds has."""

    def __init__(self, table: Table[Any], store: Store, earlier: Callable[[], Sequence[DataFile]]) -> None:
        """`earlier` gives the files with all rows before the batch, oldest first."""
        self._table, self._store, self._earlier = table, store, earlier
        self._moving: tuple[int, str, pa.RecordBatch] | None = None
        self._fields: dict[str, pa.Field] = {}
        self.lacking = 0
        """How many rows were left out, because raw has no previous version of them."""

    def fill(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        if RAW_UNCHANGED not in batch.schema.names:
            yield batch
            return
        key = key_columns(self._table, batch.schema)
        keys = batch.select(key)
        # A changed key's deletion may have ended the batch before.
        sought = pa.concat_batches([keys, self._moving[2].cast(keys.schema)] if self._moving else [keys])
        origins = self._origins(batch, keys)
        batch = batch.drop_columns([RAW_UNCHANGED, RAW_MOVE])
        # The values may be far larger than the batch, so they wait on disk.
        with TemporaryFile() as spool:
            found = self._gather(batch, origins, sought, spool)
            first = size = 0
            values: dict[int, dict[str, Any]] = {}
            for row, columns in origins.items():
                if size > BATCH_BYTES:
                    yield self._filled(batch, first, row, values)
                    first, size, values = row, 0, {}
                places = {name: found[each, name] for name, each in columns.items() if (each, name) in found}
                size += sum(place.size for place in places.values())
                values[row] = {name: _load(spool, place) for name, place in places.items()}
                if not (places or set(columns).isdisjoint(batch.schema.names)):
                    values[row][RAW_DELETED] = None
            yield self._filled(batch, first, len(batch), values)

    def _origins(self, batch: pa.RecordBatch, keys: pa.RecordBatch) -> dict[int, dict[str, Origin]]:
        texts = _texts(keys)
        is_sought = pc.or_(
            pc.greater(pc.list_value_length(batch[RAW_UNCHANGED]), 0), batch[RAW_MOVE].is_valid()
        )
        rows = pc.indices_nonzero(pc.is_in(texts, texts.filter(is_sought)))
        columns = [texts, batch[RAW_UNCHANGED], batch[RAW_DELETED], batch[RAW_MOVE]]
        origins: dict[int, dict[str, Origin]] = {}
        newest: dict[str, int] = {}
        for row, key, names, is_deleted, move in zip(
            rows.to_pylist(), *(each.take(rows).to_pylist() for each in columns), strict=True
        ):
            if is_deleted:
                self._moving = None if move is None else (move, key, keys.slice(row, 1))
                continue
            former = (
                key if move is None else self._moving[1] if self._moving and self._moving[0] == move else ""
            )
            if names:
                before: Origin = newest.get(former, former)
                inherited = origins.get(before, {}) if isinstance(before, int) else {}
                origins[row] = {name: inherited.get(name, before) for name in names}
            newest[key] = row
        return origins

    def _gather(
        self,
        batch: pa.RecordBatch,
        origins: dict[int, dict[str, Origin]],
        sought: pa.RecordBatch,
        spool: IO[bytes],
    ) -> dict[tuple[Origin, str], _Spooled]:
        wanted: dict[Origin, set[str]] = defaultdict(set)
        for columns in origins.values():
            for name, origin in columns.items():
                wanted[origin].add(name)
        found = {}

        def keep(origin: Origin, rows: pa.RecordBatch | pa.Table, row: int) -> None:
            for name in wanted.pop(origin).intersection(rows.schema.names):
                if (value := rows[name][row].as_py()) is not None:
                    self._fields[name] = rows.schema.field(name)
                    found[origin, name] = _Spooled(spool.tell(), spool.write(pickle.dumps(value)))

        for row in [each for each in wanted if isinstance(each, int)]:
            keep(row, batch, row)
        names = set().union(*wanted.values())
        sought = sought.filter(pc.is_in(_texts(sought), pa.array(list(wanted), pa.string())))
        for file in reversed(self._earlier() if len(sought) else ()):
            with self._store.open(file.key) as stream:
                parquet = pq.ParquetFile(stream)
                for group, rows in _last_versions(parquet, sought):
                    if rows := {key: row for key, row in rows.items() if key in wanted}:
                        held = parquet.read_row_group(group, names.intersection(parquet.schema_arrow.names))
                        for key, row in rows.items():
                            keep(key, held, row)
                    if not wanted:
                        return found
        return found

    def _filled(
        self, batch: pa.RecordBatch, first: int, last: int, values: dict[int, dict[str, Any]]
    ) -> pa.RecordBatch:
        part = batch.slice(first, last - first)
        for name in sorted(set().union(*values.values())):
            if name not in part.schema.names:
                part = part.append_column(self._fields[name], pa.nulls(len(part), self._fields[name].type))
            given = {row - first: each[name] for row, each in values.items() if name in each}
            picks = np.arange(len(part))
            picks[list(given)] = len(part) + np.arange(len(given))
            field = part.schema.field(name)
            merged = pa.concat_arrays([part[name], pa.array(given.values(), field.type, size=len(given))])
            part = part.set_column(part.schema.get_field_index(name), field, merged.take(picks))
        self.lacking += part[RAW_DELETED].null_count
        return part.filter(part[RAW_DELETED].is_valid())


def key_columns(table: Table[Any], schema: pa.Schema) -> list[str]:
    """The key's raw columns, as far as these rows have them."""
    own_names = {new: old for old, new in table.config.rename.items()}
    found = (find_name(own_names.get(each, each), schema.names) for each in table.config.key)
    return [name for name in found if name]


def _texts(keys: pa.RecordBatch) -> pa.Array:
    return describe_rows(dict(zip(keys.schema.names, keys.columns, strict=True)), len(keys))


def _last_versions(parquet: pq.ParquetFile, sought: pa.RecordBatch) -> Iterator[tuple[int, dict[str, int]]]:
    """Each row group, newest first, with the last row of each key in it that may be among those sought."""
    key, schema = sought.schema.names, parquet.schema_arrow
    if RAW_SWEPT in schema.names or not {*key, RAW_AS_OF} <= set(schema.names):
        return
    leading = sought.column(0)
    is_alike = schema.field(key[0]).type == leading.type
    for group in reversed(range(parquet.num_row_groups)):
        if is_alike and pa.types.is_integer(leading.type):
            about = parquet.metadata.row_group(group)
            columns = map(about.column, range(about.num_columns))
            bounds = next(each.statistics for each in columns if each.path_in_schema == key[0])
            numbers = leading.to_numpy()
            if (
                bounds
                and bounds.has_min_max
                and not ((numbers >= bounds.min) & (numbers <= bounds.max)).any()
            ):
                continue
        for held in parquet.read_row_group(group, [*key, RAW_DELETED]).combine_chunks().to_batches():
            is_live = (
                pc.invert(held[RAW_DELETED]) if held.num_columns > len(key) else pa.repeat(True, len(held))
            )
            rows = pc.indices_nonzero(
                pc.and_(is_live, pc.is_in(held[key[0]], leading)) if is_alike else is_live
            )
            yield (
                group,
                dict(zip(_texts(held.select(key).take(rows)).to_pylist(), rows.to_pylist(), strict=True)),
            )


def _load(spool: IO[bytes], place: _Spooled) -> Any:
    spool.seek(place.start)
    return pickle.loads(spool.read(place.size))
