"""Keeps a table's history when its source gains or loses `capture: log`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import pairwise
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Source, Table
from lakehouse.core.columns.raw import RAW_DELETED
from lakehouse.destinations.sql.records import Layout
from lakehouse.destinations.sql.target_tables import settings_of
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import LakehouseError
from lakehouse.lake.lake import Lake
from lakehouse.lake.log_record import LogRecord
from lakehouse.lake.manifest import DataFile, RawManifest
from lakehouse.lake.races import despite_races
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import store_batches
from lakehouse.pipeline.outcomes import Warned
from lakehouse.pipeline.sweep.repair_files import revise_day


def follow_moves(tables: Sequence[Table[Any]], lake: Lake, warehouse: Warehouse) -> Iterator[Warned]:
    """A table that thereby gains or loses its cursor, or its whole copies, is rebuilt by its next load."""
    source = tables[0].source
    if not source.config.has_change_log:
        return
    record = despite_races(partial(_without_leavers, source, lake))
    if not record.tables and json.loads(record.document.log.position) is not None:
        yield Warned(source.name, f"The server may still keep its log. Run `lakehouse detach {source.name}`.")
    layouts = {}
    if logged := [each for each in tables if each.name in {*record.tables, *record.document.captured}]:
        with suppress(LakehouseError), warehouse:  # The load reports a warehouse that is down.
            layouts = {table: warehouse.layout(table) for table in logged}
    for table, layout in layouts.items():
        changed = layout and {name for name, _ in settings_of(table).items() - layout.settings.items()}
        if layout and changed and changed <= {"cursor", "full"}:
            despite_races(partial(_move, table, lake, layout))


def _without_leavers(source: Source[Any], lake: Lake) -> LogRecord:
    """Should a table return, changes that waited in the log must not follow the rows that were queried."""
    record = LogRecord(lake.store, source)
    followed = {name for name, each in record.document.captured.items() if each.options}
    if leavers := followed - record.tables.keys():
        record.finish()
        record.stop_following(leavers, "it was not read from the log for a time")
    return record


def _move(table: Table[Any], lake: Lake, layout: Layout) -> None:
    record, raws = lake.record(table), lake.raw_days(table)
    if not record.tables:
        return
    if layout.settings.get("full") == "true" and not table.is_full:
        # A day that has changes already has nothing to learn from the day before.
        whole = [raw for _, raw in sorted(raws.items()) if raw.rows or _is_emptied(table, raw)]
        for before, raw in pairwise(each for each in whole if each.ds >= (record.whole_from or date.min)):
            if RAW_DELETED not in raw.columns:
                revise_day(lake, table, raw.ds, partial(_with_absences, table, lake, before))
    top = record.tables[0].model_copy(
        update={"former_cursor": None if table.config.cursor else layout.cursor}
    )
    last_logged = max((day for day, raw in raws.items() if raw.log), default=None)
    record.replace((top, *record.tables[1:]), whole_from=last_logged if table.is_full else record.whole_from)


def _is_emptied(table: Table[Any], raw: RawManifest) -> bool:
    return table.config.allow_empty and raw.state != "not_captured" and not raw.log


def _with_absences(table: Table[Any], lake: Lake, before: RawManifest, raw: RawDay) -> tuple[DataFile, ...]:
    """A whole copy deletes a key by lacking it. Among a log's days, that takes a tombstone."""
    from lakehouse.pipeline.capture.replacing import Replacement
    from lakehouse.pipeline.sweep.scratch import open_scratch

    with open_scratch(table.source.project) as scratch:
        gone = Replacement(table, lake, scratch, before.files, raw.files).gone()
        return raw.files + store_batches(
            raw, (batch.append_column(RAW_DELETED, pa.repeat(True, len(batch))) for batch in gone)
        )
