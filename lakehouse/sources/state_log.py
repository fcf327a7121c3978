"""A table whose source keeps a bookmark of its own, as a log whose position is that state."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.sources.log import LogReader
from lakehouse.sources.reader import Reader
from lakehouse.sources.unreadable import keep_marks


class StateLog(LogReader):
    """`sync` yields the rows that follow a state, which it changes in place. It starts from `empty`."""

    def __init__(
        self,
        reader: Reader,
        table: Table[Any],
        sync: Callable[[Any, Any], Iterator[pa.RecordBatch]],
        empty: Any,
    ) -> None:
        super().__init__(table.source)
        self._reader, self._table, self._sync, self._empty = reader, table, sync, empty

    def origin(self, table: Table[Any]) -> str:
        return self._reader.origin(table)

    def check(self, table: Table[Any]) -> None:
        self._reader.check(table)

    def read(self, position: Any) -> Iterator[tuple[dict[str, Any], Any]]:
        held = position or {"state": self._empty, "calls": 0}
        state, has_rows = deepcopy(held["state"]), False
        for batch in keep_marks(self._sync(self._table, state)):
            has_rows |= batch.num_rows > 0
            yield {self._table.name: batch}, position
        if has_rows or state != held["state"]:
            yield {}, {"state": state, "calls": held["calls"] + 1}

    def acknowledge(self, position: Any) -> None:
        """The source learns of it from the state that it is given next."""
