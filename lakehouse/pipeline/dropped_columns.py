"""For `deletes: keep`: gives rows that are read again their values of columns that the source has dropped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile
from lakehouse.pipeline.capture.unchanged import key_columns
from lakehouse.transform.hashing import describe_rows
from lakehouse.transform.unpacking import with_present_names

Batches = Iterable[pa.RecordBatch]


def with_dropped_columns(
    batches: Batches, table: Table[Any], lake: Lake, earlier: Callable[[], Sequence[DataFile]]
) -> Iterator[pa.RecordBatch]:
    """`earlier` gives the files to look in. Without a key, a row is known by its unaltered columns."""
    record = lake.record(table) if table.config.deletes == "keep" else None
    present = (record and record.source_columns) or {}
    alterations = record.alterations if record else None
    dropped = [name for name in alterations.columns if name not in present] if alterations else []
    if not (alterations and dropped):
        yield from batches
        return
    from lakehouse.pipeline.sweep.scratch import open_scratch

    def identities(batch: pa.RecordBatch) -> pa.Array:
        unaltered = [
            name for name in batch.schema.names if name in present and name not in alterations.columns
        ]
        chosen = key_columns(table, batch.schema) or unaltered
        return describe_rows({name: batch[name] for name in chosen}, len(batch))

    with open_scratch(table.source.project) as scratch:
        fields: dict[str, pa.Field] = {}
        for number, batch in enumerate(filter(len, lake.read(earlier()))):
            batch = with_present_names(batch, alterations.read_as)
            for name in (name for name in dropped if name in batch.schema.names):
                kept, is_first = f"kept{dropped.index(name)}", name not in fields
                field = fields.setdefault(name, batch.field(name))
                with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # The type was another then.
                    places = (number << 32) + np.arange(len(batch))
                    rows = pa.record_batch(
                        [identities(batch), places, batch[name].cast(field.type)], ["id", "place", "value"]
                    )
                    if is_first:
                        scratch.create(kept, rows.schema)
                    scratch.insert(kept, [rows])
        for batch in batches:
            with scratch.incoming(pa.record_batch({"id": identities(batch), "n": np.arange(len(batch))})):
                for name, field in fields.items():
                    joined = f"incoming LEFT JOIN kept{dropped.index(name)} USING (id)"
                    query = f"SELECT arg_max(value, place) FROM {joined} GROUP BY n ORDER BY n"
                    values = scratch.database.sql(query).to_arrow_table()[0].combine_chunks()
                    if values.null_count < len(values):
                        batch = batch.append_column(field, values.cast(field.type))
            yield batch
