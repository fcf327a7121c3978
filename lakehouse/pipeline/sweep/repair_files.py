"""How raw stores what a sweep found: in files of their own, after the rows that they replace."""

from collections.abc import Callable, Collection
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse.config.project import Table
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_SWEPT
from lakehouse.core.columns.schema import FieldPath
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile, RawManifest
from lakehouse.lake.races import despite_races
from lakehouse.lake.raw_day import RawDay

ORIGIN = "sweep"
"""Of a day that holds repairs, and has not been read yet."""


def repair_files(
    lake: Lake, manifest: RawManifest, marks: Collection[str] = (RAW_SWEPT, RAW_AS_OF)
) -> tuple[DataFile, ...]:
    """The day's files that no read of its window would give: those with any of these columns."""

    def is_marked(file: DataFile) -> bool:
        with lake.store.open(file.key) as stream:
            return any(name in marks for name in pq.read_schema(stream).names)

    return tuple(filter(is_marked, manifest.files)) if manifest.columns.keys() & marks else ()


def tombstone_batch(fields: dict[FieldPath, pa.Array], swept_at: datetime) -> pa.RecordBatch:
    """Each field is nested as the source nests it, so that it reaches the same column."""
    batch = pa.record_batch(_nested(fields))
    return batch.append_column(RAW_SWEPT, pa.repeat(swept_at, batch.num_rows))


def revise_day(
    lake: Lake, table: Table[Any], day: date, files: Callable[[RawDay], tuple[DataFile, ...]]
) -> None:
    """Commits other files for a raw day, which keeps its state. `files` is called again after a lost race."""

    def attempt() -> None:
        with lake.raw(table, day) as raw:
            held = raw.manifest
            raw.publish(files(raw), held.state if held else "open", held.origin if held else ORIGIN)

    despite_races(attempt)


def _nested(fields: dict[FieldPath, pa.Array]) -> dict[str, Any]:
    members = {}
    for name in dict.fromkeys(path[0] for path in fields):
        inside = {path[1:]: array for path, array in fields.items() if path[0] == name}
        members[name] = inside[()] if () in inside else pa.record_batch(_nested(inside)).to_struct_array()
    return members
