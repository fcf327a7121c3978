"""The lake's copies of files from servers that may lose them."""

from collections.abc import Callable, Container, Iterable
from functools import cached_property

from lakehouse.config.project import Table
from lakehouse.config.sources.files import FilesTable
from lakehouse.errors import DataError
from lakehouse.lake.manifest import Versioned, fingerprint, table_folder
from lakehouse.lake.store import Store
from lakehouse.sources.files.locations.location import Entry, scratch_file
from lakehouse.sources.files.reader import Download


class _Untaken(Versioned):
    """A copy that no manifest lists yet, because it, or another file of its day, could not be parsed."""

    name: str
    stamp: str
    original: str
    failed_with: str | None


class Originals:
    """Stores and opens a table's originals, and tracks those that are not yet in any day."""

    def __init__(
        self, store: Store, table: Table[FilesTable], parsed_with: str, remark: Callable[[str, str], None]
    ) -> None:
        self._store = store
        self._folder = table_folder("originals", table.source.name, table.name)
        self._parsed_with = parsed_with
        self._remark = remark

    def key(self, download: Download) -> str:
        base_name = download.entry.name.partition("?")[0].rstrip("/").rpartition("/")[2]
        return f"{self._folder}/{download.sha256[:32]}-{base_name[-50:]}"

    def keep(self, download: Download) -> str:
        self._store.put_file(key := self.key(download), download.file)
        return key

    def open(self, entry: Entry) -> Download:
        key, file = str(entry.original), scratch_file()
        for chunk in self._store.chunks(key):
            file.write(chunk)
        if self.key(download := Download.of(entry, file)) != key:
            raise DataError(f"{key} in the lake is no longer the file that was copied.")
        return download

    def note_untaken(self, entries: Iterable[Entry], unparsed_name: str) -> None:
        for entry in entries:
            note = _Untaken(
                name=entry.name,
                stamp=entry.stamp,
                original=str(entry.original),
                failed_with=self._parsed_with if entry.name == unparsed_name else None,
            )
            self._store.put(self._note_key(entry.name), note.to_bytes())
            self._untaken[entry.name] = note

    def note_taken(self, names: Iterable[str]) -> None:
        self._store.delete([self._note_key(name) for name in names if self._untaken.pop(name, None)])

    def saved_from_loss(self, listed: Container[str]) -> list[Entry]:
        """Untaken files that the server no longer has. One that failed waits for other options."""
        entries = []
        for name, note in self._untaken.items():
            if name in listed:
                continue
            if note.failed_with == self._parsed_with:
                self._remark(
                    name,
                    "could not be read, and has left the server. The lake's copy is tried again when the "
                    f"table's options change; to give it up, delete {self._note_key(name)} from the lake.",
                )
            else:
                entries.append(Entry(name, note.stamp, original=note.original))
        return entries

    @cached_property
    def _untaken(self) -> dict[str, _Untaken]:
        keys = self._store.sizes(f"{self._folder}/_untaken")
        return {note.name: note for note in self._store.documents(_Untaken, list(keys))}

    def _note_key(self, name: str) -> str:
        return f"{self._folder}/_untaken/{fingerprint(name)}.json"
