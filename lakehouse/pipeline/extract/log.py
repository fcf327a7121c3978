"""Extracts the tables of a log. Rows keep the log's order, within a day and from one day to the next."""

import json
from collections.abc import Mapping
from contextlib import closing
from datetime import date, timedelta
from typing import Any
from weakref import WeakKeyDictionary

from lakehouse.config import days
from lakehouse.config.days import ONE_DAY
from lakehouse.errors import LakehouseError, SetupError
from lakehouse.hiding import hiding_values
from lakehouse.lake.log_record import Changes, LogRecord
from lakehouse.lake.manifest import RawManifest
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import BatchListener, Extractor
from lakehouse.pipeline.extract.pending_rows import PendingRows, PendingTable
from lakehouse.sources.log import LogReader, Truncation
from lakehouse.sources.python.batches import to_batches
from lakehouse.sources.reader import Reader

_IDLE_NOTE = timedelta(minutes=1)  # How often to record that a log had nothing new.

# A run has one reader. It reads once for a day, so that all the tables stop at the same position.
_day_read: WeakKeyDictionary[Reader, date] = WeakKeyDictionary()


class LogExtractor(Extractor):
    """Changes are filed under today, or under yesterday by the scheduled run that closes it."""

    _remarks: tuple[str, ...] = ()
    _listener: BatchListener | None = None

    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        source, day = self.table.source, raw.day
        record = LogRecord(self.lake.store, self.table.log)
        record.finish()
        if _day_read.get(self.reader) != day and self._takes_changes(raw, record):
            self._listener = None if any(file.rows for file in raw.files) else listener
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

    def read_again(self) -> None:
        _day_read.pop(self.reader, None)

    def due_days(self, manifests: Mapping[date, RawManifest]) -> set[date]:
        today = self.table.source.project.today()
        due = {day for day in super().due_days(manifests) if day == today or day in manifests}
        changes = LogRecord(self.lake.store, self.table.log).changes.get(self.table)
        return due | ({min(changes.ds, today)} if changes and changes.files else set())

    def warnings(self) -> list[str]:
        refresh = ["A log is read only once, so --refresh has replaced no rows."] * self.options.refresh
        return [*refresh, *self._remarks]

    def _is_present(self, day: date) -> bool:
        """Whether what the source holds now may be filed under this day."""
        today = self.table.source.project.today()
        return day == today or (self.options.closing and day == today - ONE_DAY)

    def _takes_past_changes(self, day: date, record: LogRecord) -> bool:
        return self._is_present(day)

    def _takes_changes(self, raw: RawDay, record: LogRecord) -> bool:
        source = self.table.source
        today = source.project.today()
        is_sealed = raw.manifest and raw.manifest.state == "sealed"
        if raw.day != today and (is_sealed or not self._takes_past_changes(raw.day, record)):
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
        store, held, began = self.lake.store, record.document, days.now()
        with closing(PendingRows(store, record)) as pending:
            try:
                position, more = self._read(json.loads(held.log.position), day, pending)
                pending.flush()
            except LakehouseError:
                # The log may have dropped what another run has acknowledged meanwhile.
                record.require_current()
                raise
            log = record.next_position(json.dumps(position))
            changes = {
                name: Changes(
                    ds=day,
                    log=log,
                    origin=self.reader.origin(each.table),
                    erasures=each.erasures,
                    files=files,
                )
                for name, each in pending.tables.items()
                if (files := tuple(each.files()))
            }
        if log.position != held.log.position or more:
            more = {
                "tables": tuple(record.tables),
                "changes": held.changes | changes,
                "read_at": began,
            } | more
            record.write(log=log, **more)
            record.finish()
        elif changes:
            raise SetupError(
                f"The log of {self.reader.source.name} gave rows and no new position, so they would repeat."
            )
        elif held.read_at and began - held.read_at > _IDLE_NOTE:
            record.write(read_at=began)
        remarks = (
            f"{name}: {remark}"
            for name, each in pending.tables.items()
            for remark in each.privacy_filter.warnings()
        )
        self._remarks = tuple(dict.fromkeys([*self._remarks, *remarks]))
        if position is not None:
            self._acknowledge(json.loads(log.position))

    def _read(self, start: Any, day: date, pending: PendingRows) -> tuple[Any, dict[str, object]]:
        """Returns the position after the rows, and whatever else has changed in the log's record."""
        assert isinstance(self.reader, LogReader)
        known = pending.record.document.tables
        if start is not None and (added := [name for name in pending.tables if name not in known]):
            start = self.reader.add_tables(start, added)
        if self._listener:
            pending.tables[self.table.name].on_written = self._listener
        position = json.dumps(start)
        for rows, reached in self.reader.read(start):
            position = json.dumps(reached)
            for name in rows:
                if name not in pending.tables:
                    raise SetupError(
                        f"The log gave rows for `{name}`, which is not among the source's `tables`."
                    )
                if isinstance(rows[name], Truncation):
                    self._truncate(pending.tables[name], rows[name])
                else:
                    for batch in to_batches(rows[name]):
                        pending.add(name, batch)
        return json.loads(position), {}

    def _truncate(self, pending: PendingTable, truncation: Truncation) -> None:
        from lakehouse.pipeline.capture.replacing import open_replacement

        pending.flush()
        stored = [file for _, raw in sorted(self.lake.raw_days(pending.table).items()) for file in raw.files]
        with open_replacement(pending.table, self.lake, [*stored, *pending.files()], ()) as difference:
            pending.files().extend(
                pending.store(filter(len, map(truncation.tombstones, difference.gone_rows())))
            )

    def _acknowledge(self, position: Any) -> None:
        assert isinstance(self.reader, LogReader)
        self.reader.acknowledge(position)
