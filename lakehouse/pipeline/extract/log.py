"""Extracts the tables of a log. Rows keep the log's order, within a day and from one day to the next."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from datetime import date
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from lakehouse.config.days import ONE_DAY
from lakehouse.core.streams import BATCH_BYTES, rebatch
from lakehouse.errors import LakehouseError, SetupError
from lakehouse.hiding import hiding_values
from lakehouse.lake.erasures import count_erasures
from lakehouse.lake.log_record import Changes, LogRecord
from lakehouse.lake.manifest import RawManifest
from lakehouse.lake.parquet import FileWriter
from lakehouse.lake.raw_day import RawDay
from lakehouse.lake.store import lost_race
from lakehouse.pipeline.extract.extractor import BatchListener, Extractor
from lakehouse.privacy.privacy_filter import PrivacyFilter
from lakehouse.sources.log import LogReader
from lakehouse.sources.python.batches import to_batches
from lakehouse.sources.reader import Reader

# A run has one reader. It reads once for a day, so that all the tables stop at the same position.
_day_read: WeakKeyDictionary[Reader, date] = WeakKeyDictionary()


class LogExtractor(Extractor):
    """Changes are filed under today, or under yesterday by the scheduled run that closes it."""

    _remarks: tuple[str, ...] = ()

    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        source, day = self.table.source, raw.day
        record = LogRecord(self.lake.store, self.table.log)
        record.finish()
        if _day_read.get(self.reader) != day and self._takes_changes(raw, record):
            with hiding_values(record.tables.values()):
                self._take_changes(day, record)
            _day_read[self.reader] = day
        raw = self.lake.raw(self.table, day)
        is_sealed = (raw.manifest and raw.manifest.state == "sealed") or not source.is_open(day)
        # A new day names the position too, so that any day shows when the record has been lost.
        log = None if raw.manifest else record.document.log
        return raw.publish(
            raw.files, "sealed" if is_sealed else "open", self.reader.origin(self.table), log=log
        )

    def due_days(self, manifests: Mapping[date, RawManifest]) -> set[date]:
        today = self.table.source.project.today()
        days = {day for day in super().due_days(manifests) if day == today or day in manifests}
        changes = LogRecord(self.lake.store, self.table.log).changes.get(self.table)
        return days | ({min(changes.ds, today)} if changes and changes.files else set())

    def warnings(self) -> list[str]:
        refresh = ["A log is read only once, so --refresh has replaced no rows."] * self.options.refresh
        return [*refresh, *self._remarks]

    def _takes_changes(self, raw: RawDay, record: LogRecord) -> bool:
        source = self.table.source
        today = source.project.today()
        is_sealed = raw.manifest and raw.manifest.state == "sealed"
        if raw.day != today and not (self.options.closing and raw.day == today - ONE_DAY and not is_sealed):
            return False
        # The repair of a wrong clock may have moved the newest changes to today.
        later = [
            day
            for table, changes in record.changes.items()
            for day in (changes.ds, today)
            if min(changes.ds, day) > raw.day and self.lake.raw(table, day).files
        ]
        if later and max(later) > today:
            raise SetupError(
                f"{source.name} has changes under {max(later)}, and this clock says {today}. "
                f"If it is behind, set it; if it is right: lakehouse run {source.name}"
            )
        return not later

    def _take_changes(self, day: date, record: LogRecord) -> None:
        reader, store, tables = self.reader, self.lake.store, record.tables
        assert isinstance(reader, LogReader)
        held = record.document
        start = json.loads(held.log.position)
        if start is not None and (added := [name for name in tables if name not in held.tables]):
            start = reader.add_tables(start, added)
        erasures = {name: count_erasures(store, table) for name, table in tables.items()}
        filters = {name: PrivacyFilter(table, store) for name, table in tables.items()}
        writers = {name: record.writer() for name in tables}
        with ExitStack() as cleanup:
            for writer in writers.values():
                cleanup.callback(writer.discard)
            try:
                log = record.next_position(_write(json.dumps(start), reader.read(start), filters, writers))
            except LakehouseError:
                # The log may have dropped what another run has acknowledged meanwhile.
                if LogRecord(store, self.table.log).document.log != held.log:
                    raise lost_race(record.key) from None
                raise
            changes = {}
            for name, writer in writers.items():
                if files := writer.finish():
                    writer.publish()
                    origin = reader.origin(tables[name])
                    changes[name] = Changes(
                        ds=day, log=log, origin=origin, erasures=erasures[name], files=files
                    )
        if changes and log.position == held.log.position:
            raise SetupError(
                f"The log of {reader.source.name} gave rows and no new position, so they would repeat."
            )
        if log.position != held.log.position:
            record.write(log=log, tables=tuple(tables), changes=held.changes | changes)
            record.finish()
        self._remarks = tuple(f"{name}: {each}" for name in tables for each in filters[name].warnings())
        if (position := json.loads(log.position)) is not None:
            reader.acknowledge(position)


def _write(
    position: str,
    items: Iterable[tuple[Mapping[str, Any], Any]],
    filters: Mapping[str, PrivacyFilter],
    writers: Mapping[str, FileWriter],
) -> str:
    """Returns the last position, as JSON. Holds a few MB, however many tables there are."""
    held: dict[str, list[pa.RecordBatch]] = defaultdict(list)

    def flush() -> None:
        for name in list(held):
            for batch in filter(len, filters[name].apply(rebatch(held.pop(name)))):
                writers[name].write(batch)

    size = 0
    for rows, reached in items:
        position = json.dumps(reached)
        for name in rows:
            if name not in writers:
                raise SetupError(f"The log gave rows for `{name}`, which is not among the source's `tables`.")
            for batch in to_batches(rows[name]):
                held[name].append(batch)
                size += batch.nbytes
        if size > BATCH_BYTES:
            flush()
            size = 0
    flush()
    return position
