"""Recognizes content that the lake already has, though its file looks new."""

import hashlib
from collections.abc import Callable, Iterable
from posixpath import dirname

from lakehouse.config.sources.files import FilesTable
from lakehouse.lake.manifest import InputFile
from lakehouse.sources.files.formats.unpacking import is_packed
from lakehouse.sources.files.hive import partition_values
from lakehouse.sources.files.locations.tree import size_in_stamp
from lakehouse.sources.files.reader import Download

Remark = Callable[[str, str], None]

_VERSIONS_TO_COMPARE = 3  # Lines that were added may be corrected, and the file is then an earlier one grown.
_COPY = "skipped, as a copy of a file already taken. If it is not one, set `copies: load`."
_EQUAL = "was loaded, though it equals a file in another folder. `copies: skip` or `load` says what is right."


class Repeats:
    """Tells which part of each file is new, given the files before it. In this base class, all of it is."""

    def first_new_line(self, download: Download) -> int | None:
        """None if nothing in the file is new."""
        return 1

    def note(self, taken: InputFile) -> None:
        pass


class Renames(Repeats):
    """A file that has the content of a vanished one is that file."""

    def __init__(self, vanished: Iterable[InputFile], options: FilesTable, remark: Remark) -> None:
        self._options = options
        self._names = {_content(each.name, each.sha256, options): each.name for each in vanished if each.rows}
        self._remark = remark

    def first_new_line(self, download: Download) -> int | None:
        name = download.entry.name
        if not self._names:  # Spares waiting for the checksum.
            return 1
        taken_as = self._names.get(_content(name, download.sha256, self._options), name)
        if taken_as == name or self._options.copies == "load":
            return 1
        self._remark(name, _COPY)
        return None


class EarlierArrivals(Repeats):
    """In a drop folder, content is new only once.

    Files in two folders, such as north/ and south/, may be equal by chance. They are taken for one file
    only if the first has left, as when it is moved to an archive.
    """

    def __init__(
        self,
        earlier: Iterable[InputFile],
        held: Iterable[InputFile],
        is_listed: Callable[[str], bool],
        options: FilesTable,
        remark: Remark,
    ) -> None:
        """`held` are the day's present inputs. Reading one of them again must not make it a copy."""
        self._held = {(each.name, each.sha256) for each in held if each.rows}
        self._is_listed = is_listed
        self._options = options
        self._remark = remark
        self._names: dict[object, list[str]] = {}
        self._versions: dict[str, list[InputFile]] = {}
        for each in earlier:
            self.note(each)

    def note(self, taken: InputFile) -> None:
        self._versions.setdefault(taken.name, []).append(taken)
        if taken.rows:
            self._names.setdefault(_content(taken.name, taken.sha256, self._options), []).append(taken.name)

    def first_new_line(self, download: Download) -> int | None:
        name = download.entry.name
        if not self._versions:
            return 1
        versions = self._versions.get(name, [])[-_VERSIONS_TO_COMPARE:]
        taken_as = self._names.get(_content(name, download.sha256, self._options), [])
        if taken_as and versions and versions[-1].sha256 == download.sha256:
            return None
        if name in taken_as and self._options.key:
            return 1  # The file has gone back to earlier values, which are thus the newest.
        if taken_as and self._is_copy(download, taken_as):
            self._remark(name, _COPY)
            return None
        if taken_as and not self._options.copies:
            self._remark(name, _EQUAL)
        if lines := max((self._lines_kept_from(each, download) for each in versions), default=0):
            self._remark(name, "has grown since it was taken, so only its added lines were taken now.")
            return lines + 1
        return 1

    def _is_copy(self, download: Download, taken_as: list[str]) -> bool:
        name = download.entry.name
        if self._options.copies:
            return self._options.copies == "skip"
        if dirname(name) in map(dirname, taken_as):
            return True
        return (name, download.sha256) not in self._held and not all(map(self._is_listed, taken_as))

    def _lines_kept_from(self, former: InputFile, download: Download) -> int:
        is_wide = self._options.encoding.startswith(("utf-16", "utf-32"))
        if self._options.key or is_packed(former.name) or is_wide or self._options.skip_footer:
            return 0
        return lines_in_common(former, download)


def lines_in_common(former: InputFile, download: Download) -> int:
    """The whole lines of `former`, if the file begins with it: as when an upload stalled and went on."""
    remaining, lines, last = size_in_stamp(former.stamp), 0, b""
    digest = hashlib.sha256()
    download.file.seek(0)
    while chunk := download.file.read(min(remaining, 2**20)):
        digest.update(chunk)
        remaining, lines, last = remaining - len(chunk), lines + chunk.count(b"\n"), chunk[-1:]
    lacked_only_its_end = last != b"\n" and download.file.read(1) in (b"\r", b"\n")
    return lines + lacked_only_its_end if digest.hexdigest() == former.sha256 else 0


def _content(name: str, sha256: str, options: FilesTable) -> object:
    """Equal for files that give the same rows."""
    return sha256, *partition_values(name, options.path).items()
