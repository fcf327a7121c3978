"""A stream of Arrow batches for DuckDB to read."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from lakehouse.core.streams import prefetch


class ArrowStream:
    """Offers only Arrow's C interface: given a pyarrow reader, DuckDB would read ahead without bound."""

    def __init__(self, first: pa.RecordBatch, rest: Iterator[pa.RecordBatch]) -> None:
        self._schema = first.schema
        self._batches = self._watch(chain([first], rest))
        self.error: Exception | None = None

    def _watch(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            yield from prefetch(batches)
        except Exception as error:  # DuckDB would report only its text.
            self.error = error
            raise

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches).__arrow_c_stream__()
