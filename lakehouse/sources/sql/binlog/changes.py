"""Gathers a table's row events, and turns them into batches like those of a snapshot."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.project import Table
from lakehouse.core.columns import types
from lakehouse.sources.capture.change_log import Changed, Event, Outdated, as_changes
from lakehouse.sources.sql.binlog.events import DELETE, UPDATE
from lakehouse.sources.sql.binlog.rows import Images, Numbers
from lakehouse.sources.sql.binlog.table_map import LoggedColumn
from lakehouse.sources.sql.binlog.values import ToUtf8, values_of
from lakehouse.sources.sql.columns import ColumnBuilder, Fetched, SourceColumn, built_batch
from lakehouse.sources.sql.mysql import source_column
from lakehouse.sources.sql.mysql_packing import as_text

_INDEX_EXPRESSION = re.compile(r"!hidden!.*|[0-9a-f]{32}")


@dataclass(frozen=True)
class Captured:
    """One of the source's tables, with the columns that it has now."""

    table: Table[Any]
    columns: Sequence[SourceColumn]
    key: Sequence[str]
    earliest: int
    """The time of a snapshot that has just been taken, or 0. No change is dated before it."""


@dataclass
class Cascade:
    """What changes a captured table when it happens to another, unseen by the binlog."""

    table: Table[Any]
    on_delete: bool
    on_update_of: str | None


@dataclass
class Pending:
    """The row events of one of the database's tables, all logged with the same `columns`."""

    name: str
    columns: list[LoggedColumn]
    captured: Sequence[Captured]
    cascades: Sequence[Cascade]
    to_utf8: ToUtf8
    events: list[tuple[bytes, int, int]] = field(default_factory=list)
    """Each one's rows, type and time of commit."""

    def flush(self) -> Iterator[Event]:
        if not self.events:
            return
        data, event_kinds, event_times = zip(*self.events, strict=True)
        self.events.clear()
        images = Images(self.columns, data)
        kinds, times = np.array(event_kinds)[images.events], np.array(event_times)[images.events]
        before = np.flatnonzero(kinds == UPDATE)[::2]
        for cascade in self.cascades:
            if (cascade.on_delete and DELETE in event_kinds) or (
                cascade.on_update_of and self._differ(images, before, [cascade.on_update_of]).any()
            ):
                yield Outdated(cascade.table, f"a change in {self.name} may have cascaded to it, unlogged")
        for each in self.captured:
            if not set(each.key) <= {column.name for column in self.columns}:
                yield Outdated(each.table, "its key has changed")
                continue
            is_deleted = kinds == DELETE
            is_deleted[before] = True
            is_kept = np.ones(len(kinds), bool)
            is_kept[before] = self._differ(images, before, each.key)
            rows = self._batch(each, images, images.starts[is_kept], is_deleted[is_kept])
            yield Changed(
                each.table, as_changes(rows, times[is_kept].clip(each.earliest), is_deleted[is_kept])
            )

    def _differ(self, images: Images, before: Numbers, names: Sequence[str]) -> Any:
        """Whether each update changes any of these columns."""
        differ = np.zeros(len(before), bool)
        if len(before):
            sides = (images.cells(images.starts[before + step]) for step in (0, 1))
            for column, old, new in zip(self.columns, *sides, strict=True):
                if column.name in names:
                    differ |= old.is_null != new.is_null
                    differ |= np.asarray(pc.not_equal(old.binary(), new.binary()).fill_null(fill_value=False))
        return differ

    def _batch(self, captured: Captured, images: Images, starts: Numbers, is_deleted: Any) -> pa.RecordBatch:
        config, present = captured.table.config, {column.name: column for column in captured.columns}
        # A column that has gone may be a private one under its former name.
        takes_former = not (config.select or config.mask or config.sensitive)
        builders, columns = [], []
        for stored, cells in zip(self.columns, images.cells(starts), strict=True):
            then = source_column(stored.name, stored.type_name)
            column = present.get(stored.name) or then.mapped(captured.table.source.config.types)
            if stored.name not in present and (not takes_former or _INDEX_EXPRESSION.fullmatch(stored.name)):
                continue
            if column.name not in captured.key:
                cells = replace(cells, is_null=cells.is_null | is_deleted)
            if not column.as_text and then.tag != column.tag:
                column = then
            builders.append(ColumnBuilder(column))
            columns.append(_fetched(column, then, values_of(stored, cells, self.to_utf8)))
        return built_batch(columns, builders)


def _fetched(column: SourceColumn, logged: SourceColumn, values: pa.Array) -> Fetched:
    """The values in the form in which a snapshot's query gets them."""
    if values.type == pa.float64() and (digits := re.match(r"double\(\d+,(\d+)", column.type_name)):
        return [each and round(each, int(digits[1])) for each in values.to_pylist()]
    fetched: Fetched = values
    if values.type == pa.binary() and logged.tag not in (types.BINARY, None):
        fetched = as_text(values)
    if isinstance(fetched, pa.Array) and (column.as_text or column.tag is None):
        return list(fetched.to_pylist())
    return fetched
