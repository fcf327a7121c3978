"""A query's result with its decimals as decimals, from any warehouse."""

from collections.abc import Generator
from contextlib import closing
from itertools import chain
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.types import MAX_PRECISION
from lakehouse.destinations.sql.engines.server import NUMERIC_SCALE
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import DataError

_DIGITS = r"^-?(?P<whole>\d+)\.?(?P<fraction>\d*)$"


def query_result(warehouse: Warehouse, query: str) -> Generator[pa.RecordBatch, None, None]:
    """A server's numerics come as text of any length, so they wait on disk until the longest is known.

    A column stays text if it has NaN, or more digits than a decimal holds.
    """
    with closing(warehouse.query(query)) as result:  # type: ignore[type-var]
        batches = map(_within_the_calendar, result)
        first = next(batches)
        names = first.schema.names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise DataError(f"The query gives two columns named `{repeated[0]}`. Rename one with AS.")
        sizes = {
            each.name: (0, int(each.metadata[NUMERIC_SCALE]))
            for each in first.schema
            if NUMERIC_SCALE in (each.metadata or {})
        }
        if not sizes:
            yield from chain([first], batches)
            return
        with TemporaryFile() as file:
            with pa.ipc.new_stream(file, first.schema) as spool:
                for batch in chain([first], batches):
                    spool.write(batch)
                    sizes = {name: tuple(map(max, sizes[name], _size(batch[name]))) for name in sizes}  # type: ignore[misc]
            decimals = {
                name: pa.decimal128(MAX_PRECISION, scale)
                for name, (whole, scale) in sizes.items()
                if whole + scale <= MAX_PRECISION
            }
            schema = pa.schema((each.name, decimals.get(each.name, each.type)) for each in first.schema)
            file.seek(0)
            yield from (batch.cast(schema) for batch in pa.ipc.open_stream(file))


def _within_the_calendar(batch: pa.RecordBatch) -> pa.RecordBatch:
    """DuckDB's `infinity` is only a large number to Arrow, which would be written as a far day, or worse."""
    for name, values in zip(batch.schema.names, batch.columns, strict=True):
        if _is_beyond_the_calendar(values):
            raise DataError(
                f"`{name}` holds infinity, a year outside 1 to 9999, or the time 24:00. "
                "Cast it to text in the query."
            )
    return batch


def _is_beyond_the_calendar(values: pa.Array) -> bool:
    kind, of = values.type, pa.types
    if not (of.is_timestamp(kind) or of.is_date(kind) or of.is_time(kind)):
        return False
    ends = pc.min_max(values)
    if getattr(kind, "unit", None) == "ns":  # Every other count of nanoseconds is within it.
        return any(abs(each.value or 0) == 2**63 - 1 for each in ends.values())
    try:
        ends.as_py()
        pa.array(ends.values()).validate(full=True)
    except (OverflowError, ValueError):
        return True
    return False


def _size(numbers: pa.Array) -> tuple[int, ...]:
    """The most digits before the point, and after it."""
    parts = pc.extract_regex(numbers, _DIGITS)
    if parts.null_count > numbers.null_count:
        return MAX_PRECISION + 1, 0
    return tuple(pc.max(pc.binary_length(each)).as_py() or 0 for each in parts.flatten())
