"""Extracts files with a cursor by splitting their rows into days. Days that they no longer cover are kept."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain

import pyarrow as pa

from lakehouse.errors import DataError
from lakehouse.lake.manifest import DataFile, InputFile, RawManifest
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import BatchListener, store_batches
from lakehouse.pipeline.extract.files.extractor import FileExtractor
from lakehouse.pipeline.extract.files.failed_files import FailedDay
from lakehouse.pipeline.extract.files.growing_summary import DayPart, Summary, name_and_stamp, summarize
from lakehouse.pipeline.extract.files.rolling import left_behind, rolled_off
from lakehouse.pipeline.extract.files.splitting import joint_sha256, last_split, split_files
from lakehouse.pipeline.repair.start_date import split_by_cursor
from lakehouse.sources.day_spool import DaySpool
from lakehouse.sources.files.locations.location import Entry, changed_meanwhile
from lakehouse.sources.unreadable import keep_marks


class GrowingFile(FileExtractor):
    """The extractor for files whose rows get their day from the cursor.

    A day has one input. Its stamp is the digest of the day's rows, as the file's own stamp changes daily.
    """

    _current: Summary | None = None
    _fault: DataError | None = None
    _tag: str | None = None

    def take(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        held = raw.manifest
        with self.relisting_after_faults():
            summary = self._summary()
            share = summary.shares.get(raw.day)
            if self.options.replace and self.listing() and not (share and share.sha256 == summary.sha256):
                self._save(summary, summary.without(raw.day))
                return self._publish(raw, (), ())
            if share and self._is_stale(held, share):
                if split := self._split_holding(share):
                    rows = self._rows(raw, () if self.options.replace else raw.files, split)
                    return self._store(raw, rows, share, listener)
                if share.sha256 != summary.sha256:
                    self._save(summary, summary.without(raw.day))
        return self._publish(raw, raw.files, held.inputs if held else ())

    def drop_failed(self, raw: RawDay, failed: FailedDay) -> list[str]:
        """Of the rows that the files no longer hold, only those that have passed stay."""
        summary = self._summary()
        share, passed = summary.shares.get(raw.day), failed.passed.files if failed.passed else ()
        if (share and share.sha256 != summary.sha256) or not self.listing():
            share = None
        split = self._split_holding(share) if share else None

        def rows() -> Iterable[pa.RecordBatch]:
            return self._rows(raw, passed, split) if split else self.lake.read(passed)

        if not failed.would_pass(rows) or failed.would_pass(lambda: self.lake.read(raw.files)):
            return []
        names = [each.name for each in raw.manifest.inputs] if raw.manifest else []
        if not split:
            self._save(summary, summary.without(raw.day))
        self._store(raw, rows(), share, None)
        return [f"a version of {name}" for name in names]

    def due_days(self, manifests: Mapping[date, RawManifest]) -> set[date]:
        return super().due_days(manifests) | self.days_with_new_files(manifests)

    def days_with_new_files(self, manifests: Mapping[date, RawManifest]) -> set[date]:
        today = self.table.source.project.today()
        try:
            shares = self._summary().shares
        except DataError:
            return {today}  # Its extraction reports the fault.
        return {
            day for day, share in shares.items() if day <= today and self._is_stale(manifests.get(day), share)
        }

    def give_up_earlier_rows(self, raw: RawDay) -> bool:
        split_by_cursor(self, raw)
        summary = self._stored_summary()
        self._save(summary, summary.model_copy(update={"stamp": ""}))  # The file is split again.
        self._current = None
        with suppress(DataError):  # The run's other days report the file's fault.
            self.take(raw, lambda _: None)
        return True

    def warnings(self) -> list[str]:
        summary = self._current or Summary()
        if (last := max(summary.shares, default=date.min)) > self.table.source.project.today():
            self.remark(summary.name, f"rows dated as late as {last} wait for their day.")
        return super().warnings()

    def forget_listing(self) -> None:
        super().forget_listing()
        self._current = None

    def _rows(self, raw: RawDay, stored: Sequence[DataFile], split: DaySpool) -> Iterable[pa.RecordBatch]:
        fresh = self.privacy_filter.apply(split.read(raw.day))
        if self._summary().has_several:
            return chain(left_behind(self.lake, raw, stored, split), fresh)
        kept = rolled_off(self.lake, raw, stored, split)
        return chain(fresh, kept) if split.is_newest_first else chain(kept, fresh)

    def _store(
        self,
        raw: RawDay,
        rows: Iterable[pa.RecordBatch],
        share: DayPart | None,
        listener: BatchListener | None,
    ) -> RawManifest:
        files = store_batches(raw, keep_marks(rows), listener)
        name, count = self._summary().name, sum(file.rows for file in files)
        inputs = [InputFile(name=name, stamp=share.digest, sha256=share.sha256, rows=count)] if share else []
        return self._publish(raw, files, inputs)

    def _publish(self, raw: RawDay, files: Sequence[DataFile], inputs: Sequence[InputFile]) -> RawManifest:
        origin = self.files.origin(self.table)
        return raw.publish(files, self.state(raw.day), origin, inputs, self.ingestion.version(inputs))

    def _is_stale(self, held: RawManifest | None, share: DayPart) -> bool:
        return (
            not (held and held.inputs) or held.inputs[0].stamp != share.digest or self.must_parse_again(held)
        )

    def _summary(self) -> Summary:
        if self._fault:
            raise self._fault
        if self._current is None:
            summary = self._stored_summary()
            if not self.listing():
                self.report_missing()
            if entries := self.ready(self.listing()):
                seen = (summary.name, summary.stamp or None, summary.parsed_with)
                if self.options.refresh or seen != (
                    *name_and_stamp(self, entries),
                    self.ingestion.parsed_with,
                ):
                    try:
                        summary = self._save(summary, summarize(self, summary, entries))
                    except DataError as fault:
                        self._fault = fault  # Every day would read the file again, to the same end.
                        raise
                    self.ingestion.originals.note_taken(entry.name for entry in entries)
            self._current = summary
        return self._current

    def _stored_summary(self) -> Summary:
        summary, self._tag = self.lake.store.document(Summary, self.progress_key)
        return summary or Summary()

    def _save(self, former: Summary, summary: Summary) -> Summary:
        """A copy of the file is dropped once later ones hold all its days."""
        if summary != former:
            self._tag = self.lake.store.swap(self.progress_key, summary.to_bytes(), self._tag)
            self.lake.store.delete(sorted(former.originals - summary.originals))
        self._current = summary
        return summary

    def _split_holding(self, share: DayPart) -> DaySpool | None:
        """None if that version of the files is gone."""
        summary = self._summary()
        if (last := last_split(self, share.sha256)) is not None:
            return last
        if share.original:
            return split_files(self, [Entry(summary.name, "", original=share.original)], {})[1]
        if share.sha256 == summary.sha256 and (entries := self.ready(self.listing())):
            versions, split = split_files(self, entries, {})
            if joint_sha256(versions) != share.sha256:
                raise changed_meanwhile(entries[0])
            return split
        return None
