"""Sorts more rows than memory holds, which brings equal values together."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.transform.quality.expectations import CannotRun
from lakehouse.transform.quality.row_buffer import in_pieces
from lakehouse.transform.values import Mask

_LEAST_MEGABYTES, _MOST_MEGABYTES = 88, 256
_MERGED_AT_ONCE = 122_880  # Rows, as DuckDB has it.
_RESULT_BYTES = 2**20


class TooLongToSort(CannotRun):
    """The values do not fit in the memory that sorting may use."""


def sorted_by(pieces: Iterable[pa.Table], columns: Sequence[str]) -> Iterator[pa.Table]:
    rest = iter(pieces)
    if (first := next(rest, None)) is None:
        return
    # DuckDB has no type for a column that never had a value, nor a column without a name.
    typed = pa.schema([field for field in first.schema if field.type != pa.null()])
    if not (order := [str(typed.names.index(name) + 1) for name in columns if name in typed.names]):
        yield from chain([first], rest)
        return
    batches = (batch for rows in chain([first], rest) for batch in rows.select(typed.names).to_batches())
    for rows in in_pieces(_sorted(typed, batches, order, row_bytes=1 + first.nbytes // first.num_rows)):
        nothing = pa.nulls(rows.num_rows)
        yield pa.table({name: rows[name] if name in typed.names else nothing for name in first.schema.names})


def _sorted(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], order: list[str], row_bytes: int
) -> Iterator[pa.Table]:
    megabytes = min(_LEAST_MEGABYTES + _MERGED_AT_ONCE * row_bytes // 10**6, _MOST_MEGABYTES)
    settings: dict[str, Any] = {"memory_limit": f"{megabytes}MB", "threads": 1}
    try:
        with (
            TemporaryDirectory(prefix="lakehouse-") as folder,
            duckdb.connect(config=settings | {"temp_directory": folder}) as database,
        ):
            # A reader itself would go through Arrow's scanner, which reads ahead without limit.
            stream = pa.RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__()
            database.register("unsorted", stream)
            result = database.sql(f"FROM unsorted ORDER BY {', '.join(order)}")
            for each in result.to_arrow_reader(1 + _RESULT_BYTES // row_bytes):
                yield pa.table(each.columns, names=schema.names).cast(schema)
    except (duckdb.Error, OSError) as error:
        kind = TooLongToSort if "Out of Memory" in str(error) else CannotRun
        raise kind(f"its rows could not be sorted on disk: {str(error).splitlines()[0]!r}") from None


def runs(pieces: Iterable[pa.Table], columns: Sequence[str]) -> Iterator[tuple[pa.Table, Mask]]:
    """The rows in order, and which of them differ from the row before. Null equals null."""
    last = None
    for rows in sorted_by(pieces, columns):
        before = pa.concat_tables([last or rows.slice(0, 1), rows.slice(0, rows.num_rows - 1)])
        differs = np.zeros(rows.num_rows, bool)
        differs[0] = last is None
        for name in columns:
            if rows[name].type != pa.null():
                one_is_null = pc.xor(rows[name].is_null(), before[name].is_null())
                differs |= pc.coalesce(pc.not_equal(rows[name], before[name]), one_is_null).to_numpy()
        last = rows.slice(rows.num_rows - 1)
        yield rows, differs


def with_repeats(pieces: Iterable[pa.Table], columns: Sequence[str]) -> Iterator[tuple[pa.Table, Mask]]:
    """The rows in order, and which of them have the same values as another."""
    end = (None, np.ones(1, bool))
    for (rows, differs), (_, following) in pairwise(chain(runs(pieces, columns), [end])):
        yield rows, ~(differs & np.append(differs[1:], following[0]))
