"""The base class of the extractors for files."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date
from functools import cached_property
from typing import cast

from lakehouse.config.project import Table
from lakehouse.config.sources.files import FilesTable
from lakehouse.errors import DataError, MissingTableError, TransientError
from lakehouse.lake.lake import Lake, arrivals_key
from lakehouse.lake.manifest import InputFile, RawManifest, RawState, table_folder
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import BatchListener, ExtractOptions, Extractor
from lakehouse.pipeline.extract.files.failed_files import FailedDay
from lakehouse.pipeline.extract.files.ingestion import FileIngestion
from lakehouse.pipeline.extract.files.masked_names import MaskedNames
from lakehouse.pipeline.extract.files.repeats import lines_in_common
from lakehouse.sources.files.locations.location import Entry
from lakehouse.sources.files.patterns import PathPattern
from lakehouse.sources.files.reader import FilesReader
from lakehouse.sources.reader import Reader

_NO_LINKS = "the index page links to no such file. It may be a login or an error page."


def is_new(entry: Entry, held_stamp: str | None) -> bool:
    return held_stamp is None or entry.stamp not in ("", held_stamp)


class FileExtractor(Extractor):
    """Lists a table's files, and handles failed days. A subclass decides which day gets which rows."""

    reads_unstamped = False
    """Whether a listing downloads the files that have no stamp, to give them one. A sensor's never does."""

    def __init__(self, table: Table[FilesTable], lake: Lake, reader: Reader, options: ExtractOptions) -> None:
        super().__init__(table, lake, reader, options)
        self.files = cast(FilesReader, reader)
        self.ingestion = FileIngestion(table, lake, self.files, self.privacy_filter)
        self.progress_key = arrivals_key(table)
        self.names = MaskedNames(table, lake)
        self._listing: list[Entry] | None = None

    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        if self.lake.failure(self.table, raw.day).manifest is None:
            return self.take(raw, listener)
        self.take(raw, lambda _: None)  # Rows may yet be taken out, so cleaning must not begin.
        assert raw.manifest is not None
        revision = raw.manifest.revision
        with self.relisting_after_faults():
            for name in self.drop_failed(raw, FailedDay(self.lake, raw)):
                self.remark(
                    name,
                    f"failed {raw.day} and is gone, so it no longer counts. If it was right after all, "
                    f"`lakehouse restore {self.table} --date {raw.day} --revision {revision}` undoes this.",
                )
        return raw.manifest

    @abstractmethod
    def take(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        """Brings the day up to date with the files that are there."""

    def drop_failed(self, raw: RawDay, failed: FailedDay) -> list[str]:
        """Returns the names of the files that no longer count."""
        inputs = raw.manifest.inputs if raw.manifest else ()
        listed = {entry.name: entry for entry in self.listing()}

        def is_gone(held: InputFile) -> bool:
            if (entry := listed.get(held.name)) is None:
                return not any(each.sha256 == held.sha256 and each.name in listed for each in inputs)
            if not entry.is_settled or (entry.stamp and entry.stamp == held.stamp):
                return False
            with closing(self.files.download([entry])) as downloads:
                return (
                    not lines_in_common(held, download := next(downloads)) and download.sha256 != held.sha256
                )

        return failed.without_gone(is_gone)

    @abstractmethod
    def days_with_new_files(self, manifests: Mapping[date, RawManifest]) -> set[date]:
        """The days that a settled file, new or changed, is waiting for."""

    @cached_property
    def pattern(self) -> PathPattern:
        return self.files.pattern(self.table)

    def listing(self) -> list[Entry]:
        """All the table's files, listed once for the run."""
        if self._listing is None:
            self._listing = self.find()
        return self._listing

    def is_listed(self, name: str) -> bool:
        listing = self.listing()
        position = bisect_left(listing, name, key=lambda entry: entry.name)
        return position < len(listing) and listing[position].name == name

    def find(self, day: date | None = None) -> list[Entry]:
        entries = list(map(self.names.apply, self.files.find(self.table, self.pattern, day)))
        if self.reads_unstamped:
            entries = [entry if entry.stamp else self.files.stamped(entry) for entry in entries]
        if self.table.config.index and not entries and day is None:
            self.remark(self.files.origin(self.table), _NO_LINKS)
        for entry in entries:
            if not entry.is_settled:
                self.remark(entry.name, "may still be being written, so it waits for a later run (`settle`).")
        saved = self.ingestion.originals.saved_from_loss({entry.name for entry in entries})
        entries += [entry for entry in saved if day in (None, self.pattern.day_of(entry.name))]
        return sorted(entries, key=lambda entry: entry.name)

    def ready(self, entries: list[Entry]) -> list[Entry]:
        """The settled files. A full copy waits for all its parts: a missing one would read as deletions."""
        settled = [entry for entry in entries if entry.is_settled]
        return [] if self.table.is_full and len(settled) < len(entries) else settled

    def changed_since(self, manifests: Mapping[date, RawManifest]) -> list[Entry]:
        """The files that are ready, and differ from the last ones taken under their names."""
        stamps = {each.name: each.stamp for day in sorted(manifests) for each in manifests[day].inputs}
        return self.ready([entry for entry in self.listing() if is_new(entry, stamps.get(entry.name))])

    def drops_vanished(self) -> bool:
        """Whether `--replace` was given, and the listing can be believed."""
        if self.options.replace and self.table.config.index and not self.listing():
            raise DataError(f"{self.files.origin(self.table)}: {_NO_LINKS} So `--replace` drops nothing.")
        return self.options.replace

    def forget_listing(self) -> None:
        self._listing = None

    @contextmanager
    def relisting_after_faults(self) -> Iterator[None]:
        try:
            yield
        except TransientError:
            self.forget_listing()
            raise

    def must_parse_again(self, manifest: RawManifest | None) -> bool:
        if manifest is None or not manifest.inputs:
            return False
        return self.options.refresh or manifest.parsed_with != self.ingestion.version(manifest.inputs)

    def state(self, day: date) -> RawState:
        return "open" if self.table.source.is_open(day) else "sealed"

    def has_had_files(self) -> bool:
        keys = self.lake.store.sizes(table_folder("raw", self.table.source.name, self.table.name))
        return any(key.endswith(".parquet") for key in keys)

    def report_missing(self) -> None:
        """For a table of one file. One that was never there is most likely misspelt."""
        origin = self.files.origin(self.table)
        if not self.has_had_files():
            raise MissingTableError(f"There is no file {origin}. Check `url` and `path`.")
        self.remark(origin, "is missing, so the table stays as it was.")

    def remark(self, file_name: str, remark: str) -> None:
        self.files.remark(self.table, file_name, remark)

    def warnings(self) -> list[str]:
        return [*self.files.warnings(self.table), *super().warnings()]
