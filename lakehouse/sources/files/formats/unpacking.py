"""Decompresses gzip, bzip2 and xz files, and picks the data files in a zip archive."""

import bz2
import gzip
import lzma
import os
import re
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, get_args

from lakehouse.config.sources.file_formats import FileFormat
from lakehouse.config.sources.files import FilesTable
from lakehouse.errors import DataError
from lakehouse.sources.files.formats.content import BLOCK_BYTES
from lakehouse.sources.files.locations.location import scratch_file
from lakehouse.sources.files.patterns import glob_regex

_FORMATS = {
    **{name: name for name in ("csv", "tsv", "json", "jsonl", "parquet", "avro", "orc", "xml")},
    **dict.fromkeys(("xlsx", "xlsm", "xlsb", "xls", "ods"), "excel"),
    "txt": "csv",
    "tab": "tsv",
    "ndjson": "jsonl",
    "pq": "parquet",
}
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_ABOUT_THE_DATA = re.compile(r"(?i)(.*/)?(read_?me|licen[cs]e|notice|copyright)[^/]*")
_ALWAYS_ALLOWED_BYTES = 2**30
_MAX_RATIO = 100
_SUSPECT_RATIO = 30


@dataclass(frozen=True)
class Member:
    """One data file after unpacking: the file itself, or a member of its archive."""

    name: str
    format: str
    chunks: Callable[[], Iterator[bytes]]
    seekable: Callable[[], IO[bytes]]


def members(
    name: str, file: IO[bytes], options: FilesTable, remark: Callable[[str], None], opened: ExitStack
) -> Iterator[Member]:
    """`opened` closes whatever the members open."""
    packed_bytes = file.seek(0, os.SEEK_END)
    if not packed_bytes:
        return

    def rewound() -> IO[bytes]:
        file.seek(0)
        return file

    def unpacked(member_name: str, plain_name: str, chunks: Callable[[], Iterator[bytes]]) -> Member:
        def spooled() -> IO[bytes]:
            copy = opened.enter_context(scratch_file())
            for chunk in chunks():
                copy.write(chunk)
            copy.seek(0)
            return copy

        return Member(member_name, _format(plain_name, options), chunks, spooled)

    extension = _extension(name)
    if extension == "zip":
        archive = opened.enter_context(open_archive(file))
        chosen = _choose(archive, options, remark)
        # A member gives no more bytes than it says it has.
        check_unpacked_size(packed_bytes, options, sum(each.file_size for each in chosen))
        for each in chosen:
            chunks = partial(_chunks, partial(_open_member, archive, each))
            yield unpacked(f"{name}/{each.filename}", each.filename, chunks)
    elif decompress := _DECOMPRESSORS.get(extension):
        check = partial(check_unpacked_size, packed_bytes, options)
        yield unpacked(name, name.rpartition(".")[0], partial(_decompressed, file, decompress, check))
    else:
        # Asking for a whole block allocates one, however small the file is.
        chunks = partial(_chunks, lambda: nullcontext(rewound()), min(packed_bytes, BLOCK_BYTES))
        yield Member(name, _format(name, options), chunks, rewound)


def is_packed(name: str) -> bool:
    return _extension(name) in ("zip", *_DECOMPRESSORS)


def check_unpacked_size(packed_bytes: int, options: FilesTable, unpacked_bytes: int) -> None:
    limit = options.max_unpacked or max(_ALWAYS_ALLOWED_BYTES, _MAX_RATIO * packed_bytes)
    if unpacked_bytes > limit:
        raise DataError(f"it unpacks to more than {limit:,} bytes. If that is right, raise `max_unpacked`.")


def _chunks(open_stream: Callable[[], Any], size: int = BLOCK_BYTES) -> Iterator[bytes]:
    with open_stream() as stream:
        while chunk := stream.read(size):
            yield chunk


def _decompressed(
    file: IO[bytes], decompress: Callable[[IO[bytes]], Any], check: Callable[[int], None]
) -> Iterator[bytes]:
    """Once a stream unpacks like a bomb, all of it is measured, which is far quicker than parsing it."""

    def counted() -> Iterator[tuple[int, bytes]]:
        file.seek(0)
        size = 0
        for chunk in _chunks(partial(decompress, file)):
            check(size := size + len(chunk))
            yield size, chunk

    is_measured = False
    for size, chunk in counted():
        if not is_measured and len(chunk) == BLOCK_BYTES and size > _SUSPECT_RATIO * (place := file.tell()):
            deque(counted(), maxlen=0)
            file.seek(place)
            is_measured = True
        yield chunk


def _extension(name: str) -> str:
    return name.partition("?")[0].rpartition(".")[2].lower()


def _format(name: str, options: FilesTable) -> str:
    if found := options.format or _FORMATS.get(_extension(name)):
        return found
    raise DataError(f"its name does not tell its format. Set `format`: {', '.join(get_args(FileFormat))}.")


def _choose(
    archive: zipfile.ZipFile, options: FilesTable, remark: Callable[[str], None]
) -> list[zipfile.ZipInfo]:
    def matching(glob: str) -> list[zipfile.ZipInfo]:
        regex = glob_regex(f"**/{glob}")
        found = [each for each in archive.infolist() if not each.is_dir() and regex.fullmatch(each.filename)]
        return sorted(found, key=lambda each: each.filename)

    everything = matching("*")
    if options.member:
        if not (chosen := matching(options.member)):
            held = ", ".join(each.filename for each in everything[:10])
            raise DataError(f"`member: {options.member}` matches nothing. The archive holds: {held}.")
        return chosen

    def is_data(member: zipfile.ZipInfo) -> bool:
        return _extension(member.filename) in _FORMATS.keys() - {"txt"}

    data = list(filter(is_data, everything))
    others = [each for each in everything if not (is_data(each) or _ABOUT_THE_DATA.fullmatch(each.filename))]
    if data and (doubtful := next((each for each in others if _may_be_data(archive, each)), None)):
        raise DataError(
            f"it holds both {data[0].filename} and {doubtful.filename}, which may be data too. "
            "Set `member` to a name or a wildcard."
        )
    data = data or others
    if data and len(data) < len(everything):
        left = min({each.filename for each in everything} - {each.filename for each in data})
        remark(f"members that are not data, such as {left}, were left out. `member` chooses the members.")
    return data or everything


def _may_be_data(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    """A text file beside data files usually describes them, unless its lines are evenly delimited."""
    if _extension(member.filename) != "txt":
        return is_packed(member.filename)
    with _open_member(archive, member) as stream:
        lines = stream.read(2**14).splitlines()[:5]
    counts = ({line.count(delimiter) for line in lines} for delimiter in b",;\t|")
    return len(lines) > 1 and any(len(each) == 1 and 0 not in each for each in counts)


def open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file)
    except (NotImplementedError, ValueError) as error:
        raise zipfile.BadZipFile(error) from error
    if any(member.header_offset < 0 for member in archive.infolist()):
        raise zipfile.BadZipFile("bytes are missing before its directory")
    return archive


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(member)
    except RuntimeError as error:
        raise DataError(f"it is encrypted, or packed in a way that cannot be read: {error}") from error
