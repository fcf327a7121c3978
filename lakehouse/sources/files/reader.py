"""Finds, downloads and parses a table's files."""

import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from itertools import filterfalse
from typing import IO

import pyarrow as pa

from lakehouse.config.days import Window, days_between
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.files import FilesSource, FilesTable
from lakehouse.config.table import Capture
from lakehouse.config.waiting import WaitFor
from lakehouse.core.streams import BATCH_BYTES, map_ahead
from lakehouse.errors import DataError, SetupError, TransientError
from lakehouse.sources.files.formats.parsing import parse_file
from lakehouse.sources.files.hive import with_partition_columns
from lakehouse.sources.files.locations.location import Entry, Location, changed_meanwhile, open_location
from lakehouse.sources.files.locations.tree import make_stamp
from lakehouse.sources.files.patterns import PathPattern, any_day
from lakehouse.sources.files.settling import settled
from lakehouse.sources.reader import WindowReader

_LARGE_BYTES = 4 * BATCH_BYTES


@dataclass(frozen=True)
class Download:
    """A source's file, open for reading, with its checksum."""

    entry: Entry
    file: IO[bytes]
    checksum: str | Future[str]

    @property
    def sha256(self) -> str:
        return self.checksum if isinstance(self.checksum, str) else self.checksum.result()

    @classmethod
    def of(cls, entry: Entry, file: IO[bytes]) -> "Download":
        """A large file on disk is hashed on a second thread, so that parsing need not wait for it."""
        if (entry.size or 0) > _LARGE_BYTES and isinstance(getattr(file, "raw", None), io.FileIO):
            thread, opened = ThreadPoolExecutor(1, thread_name_prefix="checksum"), os.fstat(file.fileno())
            download = cls(entry, file, thread.submit(_sha256, _chunks_as_opened(entry, file, opened)))
            thread.shutdown(wait=False)
        else:
            file.seek(0)
            download = cls(entry, file, _sha256(iter(partial(file.read, 2**16), b"")))
        download.confirm_size()
        return download

    def confirm_size(self) -> None:
        if self.entry.size not in (None, self.file.seek(0, os.SEEK_END)):
            self.file.close()
            raise changed_meanwhile(self.entry)


def _sha256(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _chunks_as_opened(entry: Entry, file: IO[bytes], opened: os.stat_result) -> Iterator[bytes]:
    """Leaves the file's position to the parser. A checksum newer than its rows would hide a change."""
    for position in range(0, opened.st_size, BATCH_BYTES):
        yield os.pread(file.fileno(), BATCH_BYTES, position)
    if os.fstat(file.fileno()).st_mtime_ns != opened.st_mtime_ns:
        raise changed_meanwhile(entry)


def _exclusion(options: FilesTable) -> Callable[[str], bool]:
    patterns = [PathPattern(glob, anywhere=True) for glob in options.exclude]
    return lambda name: any(each.matches(name) for each in patterns)


class FilesReader(WindowReader):
    """The reader for `type: files`.

    For another place to keep files, derive from it and give it your own `Location`:

        class Drive(FilesReader):
            @cached_property
            def location(self):
                return DriveFolder(self.source, self.source.config.url.resolve())
    """

    def __init__(self, source: Source[FilesSource]) -> None:
        super().__init__(source)
        self._remarks: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))

    @cached_property
    def location(self) -> Location:
        return open_location(self.source)

    def read(self, table: Table[FilesTable], window: Window) -> Iterator[pa.RecordBatch]:
        """The files that are there now, whether or not the lake has taken them before."""
        day = window.day if table.config.capture is Capture.DATED_FILES else None
        entries = self.find(table, self.pattern(table), day)
        for download in self.download(entry for entry in entries if entry.is_settled):
            yield from self.parse(table, download)

    def origin(self, table: Table[FilesTable]) -> str:
        return f"{str(self.source.config.url).partition('?')[0].rstrip('/')}/{table.config.path.lstrip('/')}"

    def check(self, table: Table[FilesTable]) -> None:
        if not self.find(table, self.pattern(table)) and table.config.capture is not Capture.DROP_FOLDER:
            raise SetupError(f"No file matches {self.origin(table)}.")

    def pattern(self, table: Table[FilesTable]) -> PathPattern:
        days = days_between(self.source.start_date, self.source.project.today())
        windows = map(self.source.window, days) if table.config.capture is Capture.DATED_FILES else ()
        return PathPattern(table.config.path, windows, anywhere=table.config.index is not None)

    def find(self, table: Table[FilesTable], pattern: PathPattern, day: date | None = None) -> list[Entry]:
        """The files of one day or of all, in the order of their names."""
        is_excluded = _exclusion(table.config)

        def is_wanted(name: str) -> bool:
            return (pattern.day_of(name) == day if day else pattern.matches(name)) and not is_excluded(name)

        def list_files() -> list[Entry]:
            if table.config.index:
                found = self.location.find_linked(table.config.index, is_wanted)
            else:
                found = (entry for entry in self.location.find(pattern.globs(day)) if is_wanted(entry.name))
            return sorted(found, key=lambda entry: entry.name)

        settle = self.source.config.settle
        return settled(list_files, self.location.settle if settle is None else settle)

    def left_out(self, table: Table[FilesTable]) -> list[str]:
        """The files that a dated path would match but for their day, and that no other table takes."""
        config = table.config
        shape = PathPattern(any_day(config.path), anywhere=config.index is not None)
        names: list[str] = []
        # A web server cannot be listed without an index, and a folder that no day names may be closed to us.
        with suppress(SetupError, TransientError):
            if config.index:
                names += self.location.linked_names(config.index)
            else:
                names += (entry.name for entry in self.location.find(shape.globs()))
        is_excluded, own = _exclusion(config), self.pattern(table)
        names = [
            name for name in names if shape.matches(name) and not (own.matches(name) or is_excluded(name))
        ]
        for other in self.source.tables.values():
            if names and other.name != table.name:
                # Where its path says more than ours, the files that it leaves out are its own to report.
                theirs = PathPattern(any_day(other.config.path))
                theirs = theirs if len(theirs.template) > len(shape.template) else self.pattern(other)
                names = list(filterfalse(theirs.matches, names))
        return sorted(names)

    def lacking(self, wanted: WaitFor, window: Window) -> str | None:
        if not wanted.file:
            return super().lacking(wanted, window)
        pattern = PathPattern(marker := window.fill(wanted.file))
        is_there = any(pattern.matches(entry.name) for entry in self.location.find(pattern.globs()))
        return None if is_there else f"the file {marker}"

    def download(self, entries: Iterable[Entry]) -> Generator[Download, None, None]:
        """In order, with small files fetched ahead. Each is closed when the next is asked for."""
        width = self.location.parallel_downloads
        for download in map_ahead(self._fetch, entries, width, lambda each: (each.size or 0) > BATCH_BYTES):
            with download.file:
                yield download

    def stamped(self, entry: Entry) -> Entry:
        """The entry with a stamp made from its content, for a server that gives no ETag or time."""
        try:
            download = self._fetch(entry)
        except DataError:
            return replace(entry, stamp="unreadable")  # Its own day reports that.
        with download.file as file:
            return replace(entry, stamp=make_stamp(file.seek(0, os.SEEK_END), download.sha256))

    def parse(self, table: Table[FilesTable], download: Download) -> Iterator[pa.RecordBatch]:
        """Yields at least one batch, even for an empty file."""
        entry, remark = download.entry, partial(self.remark, table)
        batches = parse_file(entry.name, download.file, table.config, remark)
        yield from with_partition_columns(batches, entry, table.config, partial(remark, entry.name))
        download.sha256  # noqa: B018 - the file must stay open until it is hashed
        download.confirm_size()

    def remark(self, table: Table[FilesTable], file_name: str, remark: str) -> None:
        self._remarks[table.name][remark][file_name] = None

    def warnings(self, table: Table[FilesTable]) -> list[str]:
        """Each is given once, and once for all the files that it concerns."""
        return [
            f"{next(iter(names))}{f' and {len(names) - 1:,} more' if len(names) > 1 else ''}: {remark}"
            for remark, names in self._remarks.pop(table.name, {}).items()
        ]

    def close(self) -> None:
        if "location" in vars(self):
            self.location.close()

    def _fetch(self, entry: Entry) -> Download:
        return Download.of(entry, self.location.open(entry))
