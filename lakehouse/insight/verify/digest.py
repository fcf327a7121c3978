"""Reduces a row to a day, an id and a hash, which are the same wherever the row was read."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core import exact_json
from lakehouse.core.columns import names, types
from lakehouse.core.columns.types import ColumnType
from lakehouse.core.streams import rebatch
from lakehouse.destinations.sql.engines.duckdb import DuckDB
from lakehouse.destinations.sql.relations import quote
from lakehouse.pipeline.sweep.scratch import Scratch
from lakehouse.transform.values import map_values

Batches = Iterable[pa.RecordBatch]

CONTENT = "_row_content"
PERIOD = (names.VALID_FROM, names.VALID_TO)


@dataclass(frozen=True)
class Digest:
    """Hashes the rows of one table or child table, whether they come from the lake or the warehouse."""

    table: Table[Any]
    scratch: Scratch
    columns: Mapping[str, ColumnType]
    """What a clean day may hold."""
    origin: str
    """The FROM clause of the table's rows."""
    period: tuple[str, ...] = ()
    """What only the warehouse holds."""
    places: Mapping[str, ColumnType] = field(default_factory=dict)
    """If it tells rows apart in place of their day and id: the key, and the indexes in the arrays."""

    @property
    def in_warehouse(self) -> dict[str, ColumnType]:
        return {**self.columns, **self.places, **dict.fromkeys(self.period, types.TIMESTAMPTZ)}

    def slimmed(self, batches: Batches, kept: Iterable[str]) -> Iterator[pa.RecordBatch]:
        """Clean rows with only these columns, as they are, and a hash of all of them as `CONTENT`."""
        kept = list(kept)
        for batch in rebatch(filter(len, batches)):
            [content] = self._select(self._comparable(batch), [self._content]).columns
            yield batch.select(kept).append_column(CONTENT, content.combine_chunks())

    def of_rows(self, batches: Batches) -> Iterator[pa.Table]:
        """Gives `day`, `id` and `content`."""
        return self._digests(map(self._comparable, rebatch(filter(len, batches))), self._content)

    def of_slim_rows(self, batches: Batches) -> Iterator[pa.Table]:
        return self._digests(rebatch(filter(len, batches)), CONTENT)

    def _digests(self, batches: Batches, content: str) -> Iterator[pa.Table]:
        period = "".join(f", TRY_CAST({name} AS TIMESTAMPTZ)" for name in self.period)
        values = [
            f"TRY_CAST({names.DS} AS DATE) AS day",
            f"TRY_CAST({names.ROW_ID} AS BIGINT) AS id",
            f"hash({content}{period}) AS content",
        ]
        if self.places:
            place = ", ".join(f"TRY_CAST({name} AS {_type_name(held)})" for name, held in self.places.items())
            row_id = f"CAST(hash(row({place})) >> 1 AS BIGINT)"
            values = ["NULL::DATE AS day", f"{row_id} AS id", f"hash({content}, hash({row_id})) AS content"]
        return (self._select(batch, values) for batch in batches)

    def _select(self, batch: pa.RecordBatch, values: list[str]) -> pa.Table:
        with self.scratch.incoming(batch):
            return self.scratch.database.sql(f"SELECT {', '.join(values)} FROM incoming").to_arrow_table()

    @property
    def _engine(self) -> str:
        return self.table.source.project.settings.warehouse.type

    @property
    def _content(self) -> str:
        """SQL for a row's hash. Redshift rewrites JSON and binary values, so only their nulls count."""
        values = [
            f"{quote(name)} IS NULL"
            if self._engine == "redshift" and held in (types.JSON, types.BINARY)
            else f"TRY_CAST({quote(name)} AS {_type_name(held)})"
            for name, held in self.columns.items()
        ]
        return f"CAST(hash(row({', '.join(values)})) >> 1 AS BIGINT)"

    def _comparable(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        held = set(batch.schema.names)
        batch = pa.record_batch(
            {name: batch[name] if name in held else pa.nulls(len(batch)) for name in self.in_warehouse}
        )
        if self._engine in ("postgres", "greenplum"):
            for position, (name, kind) in enumerate(self.columns.items()):
                if kind == types.JSON:
                    batch = batch.set_column(position, name, map_values(batch[name], exact_json.canonical))
        return batch


def _type_name(held: ColumnType) -> str:
    return "VARCHAR" if held == types.JSON else DuckDB.type_names.get(held.kind, str(held))
