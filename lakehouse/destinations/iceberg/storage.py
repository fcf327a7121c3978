"""The storage under the tables: its errors, its listings, and DuckDB's way to it."""

import errno
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import pyarrow.fs
from fsspec import AbstractFileSystem
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table.metadata import TableMetadata

from lakehouse.errors import ConflictError, SetupError, TransientError

ACCESS_VARIABLE = "LAKEHOUSE_ICEBERG_ACCESS"

_PROTOCOL = "iceberg"
_ACCESS_PROPERTIES = ("s3.", "client.", "gcs.", "adls.", "hdfs.")
_LASTING = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET")
_LASTING_ERRNOS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.ENOTDIR)


def shared_io(properties: Mapping[str, Any]) -> PyArrowFileIO:
    """PyIceberg makes a client for each table that it loads. This makes one for each set of keys."""
    access = {name: value for name, value in properties.items() if name.startswith(_ACCESS_PROPERTIES)}
    if "s3.endpoint" in access and "client.region" not in access:
        access.setdefault("s3.region", "us-east-1")  # Or Amazon would be asked about another's bucket.
    return _io(frozenset(access.items()))


@lru_cache(maxsize=16)
def _io(access: frozenset[tuple[str, str]]) -> PyArrowFileIO:
    return PyArrowFileIO(dict(access))


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise missing_file(error) from error
    except OSError as error:
        is_lasting = error.errno in _LASTING_ERRNOS or _LASTING.search(str(error))
        raise (SetupError if is_lasting else TransientError)(f"Iceberg's storage: {error}") from error


def missing_file(cause: object) -> ConflictError:
    return ConflictError(
        f"A file of an Iceberg table is gone. If that lasts, run `lakehouse rebuild` or drop it. {cause}"
    )


def mark_of(metadata: TableMetadata) -> str:
    """Is in the name of each file that lakehouse writes for this table."""
    return str(metadata.table_uuid)[:8]


def new_stem(metadata: TableMetadata) -> str:
    return mark_of(metadata) + str(uuid.uuid4())[8:]


def local_path(location: str) -> str | None:
    path = re.sub(r"^file:(//)?", "", location)
    return path if path.startswith("/") else None


def make_durable(location: str) -> None:
    """The catalog must not point to a file that a power cut would leave empty."""
    file = local_path(location)
    for path in (file, os.path.dirname(file)) if file else ():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def listing(io: FileIO, folder: str) -> dict[str, float]:
    """When each file below the folder was written, by its location."""
    io = shared_io(io.properties)
    scheme, host, path = io.parse_location(folder)
    found = io.fs_by_scheme(scheme, host).get_file_info(pyarrow.fs.FileSelector(path, True, True))
    return {folder + each.path.removeprefix(path): each.mtime_ns / 1e9 for each in found if each.is_file}


def delete_files(io: FileIO, locations: Iterable[str]) -> None:
    for location in locations:
        with suppress(FileNotFoundError):
            io.delete(location)


class DuckDBFiles(AbstractFileSystem):
    """Lets DuckDB read a bucket without an extension. A path is `iceberg://N/LOCATION`, for the Nth keys."""

    protocol = _PROTOCOL
    cachable = False

    def __init__(self, accesses: Iterable[Mapping[str, str]] = ()) -> None:
        super().__init__()
        self.accesses = list(accesses)

    def path(self, io: FileIO, location: str) -> str:
        if path := local_path(location):
            return re.sub(r"[*?[]", r"[\g<0>]", path)  # DuckDB takes every path for a pattern.
        if io.properties not in self.accesses:
            self.accesses.append(io.properties)
        return f"{_PROTOCOL}://{self.accesses.index(io.properties)}/{location}"

    def _input(self, path: str) -> Any:
        number, _, location = path.removeprefix(f"{_PROTOCOL}://").partition("/")
        return shared_io(self.accesses[int(number)]).new_input(location)

    def glob(self, path: str, *_: Any, **__: Any) -> list[str]:
        return [path]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": len(self._input(path))}

    def modified(self, path: str) -> Any:
        return datetime.fromtimestamp(0, UTC)  # A data file never changes.

    def open(self, path: str, *_: Any, **__: Any) -> Any:
        return self._input(path).open()
