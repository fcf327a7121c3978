"""Extracts the tables of a database with `capture: log`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from lakehouse.config import days
from lakehouse.config.days import days_between
from lakehouse.config.project import Table
from lakehouse.errors import LakehouseError
from lakehouse.lake.lake import Lake
from lakehouse.lake.log_record import Captured, Gap, LogRecord
from lakehouse.lake.manifest import RawManifest
from lakehouse.lake.races import despite_races
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.capture.reading import LogReading
from lakehouse.pipeline.capture.table_changes import REQUESTED
from lakehouse.pipeline.extract.extractor import BatchListener
from lakehouse.pipeline.extract.log import LogExtractor
from lakehouse.pipeline.extract.pending_rows import PendingRows
from lakehouse.privacy import audit
from lakehouse.sources.reader import Reader


@dataclass
class _Findings:
    """One table's extractor reads the log for all, and each reports on its own table."""

    errors: dict[Table[Any], LakehouseError] = field(default_factory=dict)
    remarks: dict[Table[Any], str] = field(default_factory=dict)


_WAITING = "It waits for a run of today, to take a snapshot"
_findings: WeakKeyDictionary[Reader, _Findings] = WeakKeyDictionary()


class CaptureExtractor(LogExtractor):
    """A change is filed under the day of its commit, unless a later day has changes or that day is sealed."""

    _reading: LogReading

    @property
    def _findings(self) -> _Findings:
        return _findings.setdefault(self.reader, _Findings())

    def warnings(self) -> list[str]:
        return [*super().warnings(), *filter(None, [self._findings.remarks.pop(self.table, None)])]

    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        manifest = super().extract(raw, listener)
        if error := self._findings.errors.get(self.table):
            raise error
        return manifest

    def due_days(self, manifests: Mapping[date, RawManifest]) -> set[date]:
        today = self.table.source.project.today()
        read = [day for day, manifest in manifests.items() if manifest.log and manifest.log.commit]
        return super().due_days(manifests) | set(days_between(max(read, default=today), today)) - {*manifests}

    def _takes_past_changes(self, day: date, record: LogRecord) -> bool:
        return self._is_present(day) or json.loads(record.document.log.position) is not None

    def _take_changes(self, day: date, record: LogRecord) -> None:
        super()._take_changes(day, record)
        while self._reading.has_more:
            super()._take_changes(day, record)

    def _read(self, start: Any, day: date, pending: PendingRows) -> tuple[Any, dict[str, object]]:
        source = self.table.source
        if self._listener:
            pending.tables[self.table.name].on_written = self._listener
        reading = self._reading = LogReading(self.reader.change_log(), self.lake, pending, start)
        before = source.window(day).end if day < source.project.today() else None
        reading.read(before, may_snapshot=self._is_present(day))
        self._findings.errors = reading.errors
        held, more = pending.record.document, dict[str, object]()
        captured = held.captured | {
            table.name: each.known for table, each in reading.tables.items() if each.known
        }
        if captured != held.captured:
            more["captured"] = captured
        if reading.gap:
            more["gap"] = Gap(at=days.now(), cause=reading.gap)
        if reading.has_more:
            more["read_at"] = held.read_at
        elif before and not reading.has_taken_snapshot:
            more["read_at"] = max(before, held.read_at or before)
        return reading.position, more

    def _acknowledge(self, position: Any) -> None:
        reading, remarks = self._reading, self._findings.remarks
        for table, changes in reading.tables.items():
            if table in reading.reloaded:
                audit.record(self.lake.store, "refresh", table, f"a new snapshot: {reading.reloaded[table]}")
                remarks[table] = f"Took a new snapshot: {reading.reloaded[table]}."
            elif changes.outdated and table not in reading.errors:
                remarks[table] = f"{_WAITING}: {changes.outdated}."
            elif remarks.get(table, "").startswith(_WAITING):
                del remarks[table]
        self.reader.change_log().acknowledge(position)


def request_snapshot(lake: Lake, table: Table[Any]) -> None:
    """The next run of today reads the table whole, and accepts whatever it finds."""
    despite_races(partial(_request_snapshot, lake, table))


def _request_snapshot(lake: Lake, table: Table[Any]) -> None:
    record = LogRecord(lake.store, table.log)
    captured = record.document.captured
    known = captured.get(table.name, Captured()).model_copy(update={"outdated": REQUESTED})
    log = record.next_position(record.document.log.position)
    record.write(log=log, captured=captured | {table.name: known})
