"""Makes raw rows of one table's messages."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core.columns.raw import RAW_MOVE, RAW_UNCHANGED
from lakehouse.sources.capture.change_log import Changed, as_changes
from lakehouse.sources.capture.deleted_keys import DeletedKeys
from lakehouse.sources.sql.columns import batch_of
from lakehouse.sources.sql.pgoutput.messages import Described, LoggedColumn, RowMessages, text_rows
from lakehouse.sources.sql.pgoutput.values import LoggedValues
from lakehouse.sources.sql.reader import Plan

_batch_numbers = count()


class RowBuilder:
    """For the columns that the table had when the changes were made. They go by their position."""

    def __init__(
        self,
        table: Table[Any],
        plan: Plan,
        described: Described,
        converter: Callable[[LoggedColumn], LoggedValues],
        deleted_keys: DeletedKeys | None,
    ) -> None:
        self._deleted_keys = deleted_keys
        columns = dict(enumerate(described.columns))
        chosen = {each.name for each in (plan.columns if table.config.select else described.columns)}
        self.table, self._width = table, len(columns)
        self._values = {at: converter(column) for at, column in columns.items() if column.name in chosen}
        self._key = [at for at, column in columns.items() if column.name in plan.key and column.is_identity]
        self.has_key = len(self._key) == len(plan.key)

    def changed(self, messages: RowMessages) -> Changed:
        rows = text_rows(messages, self._width, list(self._values), self._key)
        if self._deleted_keys:
            key = sorted(self._key, key=lambda at: self._values[at].column.name)
            keys = zip(*(rows.values[at].to_pylist() for at in key), strict=True)
            self._deleted_keys.note(keys, rows.deleted.tolist())
        batch = batch_of([each for at, own in self._values.items() for each in own.convert(rows.values[at])])
        if rows.unchanged:
            names = [(at, name) for at in rows.unchanged for name in self._values[at].raw_names]
            is_left_out = np.stack([rows.unchanged[at] for at, _ in names], axis=1)
            offsets = np.append(0, np.cumsum(is_left_out.sum(axis=1))).astype(np.int32)
            listed = pa.array([name for _, name in names]).take(is_left_out.nonzero()[1])
            numbers = (next(_batch_numbers) << 32) + np.arange(len(batch)) - rows.moved
            is_paired = rows.moved | np.roll(rows.moved, -1)
            batch = batch.append_column(RAW_UNCHANGED, pa.ListArray.from_arrays(offsets, listed))
            batch = batch.append_column(RAW_MOVE, pa.array(numbers, mask=~is_paired))
        return Changed(self.table, as_changes(batch, rows.times, rows.deleted))
