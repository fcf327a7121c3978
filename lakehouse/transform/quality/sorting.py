"""Sorts more rows than memory holds, which brings equal values together."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.transform.quality.row_buffer import in_pieces
from lakehouse.transform.values import Mask

_SETTINGS: dict[str, Any] = {"memory_limit": "96MB", "threads": 1, "autoinstall_known_extensions": False}
_RESULT_ROWS = 16384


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
    with (
        TemporaryDirectory(prefix="lakehouse-") as folder,
        duckdb.connect(config=_SETTINGS | {"temp_directory": folder}) as database,
    ):
        # A reader itself would go through Arrow's scanner, which reads ahead without limit.
        stream = pa.RecordBatchReader.from_batches(typed, batches).__arrow_c_stream__()
        database.register("unsorted", stream)
        result = database.sql(f"FROM unsorted ORDER BY {', '.join(order)}").to_arrow_reader(_RESULT_ROWS)
        for rows in in_pieces(pa.table(each.columns, names=typed.names).cast(typed) for each in result):
            nothing = pa.nulls(rows.num_rows)
            yield pa.table(
                {name: rows[name] if name in typed.names else nothing for name in first.schema.names}
            )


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
