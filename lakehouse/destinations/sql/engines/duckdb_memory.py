"""How much memory DuckDB may use. It takes all that it is allowed, so a load starts with little."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from lakehouse.destinations.sql.relations import Relation
from lakehouse.errors import SetupError

_FIRST_MEGABYTES, _AMPLE_MEGABYTES = 256, 4096
_VECTOR_ROWS, _COPIES_IN_THE_LOG = 2048, 4
_MOST_VECTOR_MEGABYTES, _SPARE_MEGABYTES = 640, 48


class MemoryLimit:
    """DuckDB's `memory_limit`: the user's own, or else one that grows as needed."""

    def __init__(self, fixed: str | None) -> None:
        self._fixed = fixed
        self._megabytes = _FIRST_MEGABYTES
        self._rows, self._bytes = Counter[Relation](), Counter[Relation]()

    def __str__(self) -> str:
        return self._fixed or f"{self._megabytes}MB"

    def double(self) -> bool:
        """False if it may not grow."""
        if self._fixed or self._megabytes >= _AMPLE_MEGABYTES:
            return False
        self._megabytes *= 2
        return True

    @contextmanager
    def ample(self) -> Iterator[None]:
        usual, self._megabytes = self._megabytes, max(self._megabytes, _AMPLE_MEGABYTES)
        try:
            yield
        finally:
            self._megabytes = usual

    def begin(self) -> None:
        self._rows.clear()
        self._bytes.clear()

    def measured(self, relation: Relation, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """DuckDB works on 2,048 rows at once, however long their values."""
        for batch in batches:
            self._rows[relation] += batch.num_rows
            self._bytes[relation] += batch.nbytes
            if not self._fixed and self._vector_megabytes(relation) > _MOST_VECTOR_MEGABYTES:
                raise SetupError(
                    f"DuckDB holds {_VECTOR_ROWS:,} rows at once, and those of {relation.name} have more "
                    f"than {_MOST_VECTOR_MEGABYTES} MB. Set `warehouse.memory_limit` a tenth above "
                    "their size, or list the long field under `drop:`."
                )
            yield batch

    def grow_for_long_rows(self) -> bool:
        """False if the transaction has none. Running out would waste the load."""
        vector = max(map(self._vector_megabytes, self._rows), default=0)
        if _COPIES_IN_THE_LOG * vector <= _FIRST_MEGABYTES:
            return False
        self._megabytes = max(self._megabytes, vector + _SPARE_MEGABYTES)
        return True

    def _vector_megabytes(self, relation: Relation) -> int:
        return self._bytes[relation] * _VECTOR_ROWS // max(self._rows[relation], _VECTOR_ROWS) // 10**6
