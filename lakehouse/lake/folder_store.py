"""A lake in a local folder."""

import errno
import hashlib
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from filelock import FileLock
from pyarrow.fs import FileSystem, LocalFileSystem, SubTreeFileSystem

from lakehouse.errors import ConflictError, SetupError, TransientError
from lakehouse.lake.store import FileInfo, Store, Stored, Upload, discarded, gone, lost_race

_UPLOADS = "_uploads"
_FINE_TICK, _COARSE_TICK = 5 * 10**7, 3 * 10**9  # Nanoseconds. Some file systems keep only whole seconds.


class FolderUpload(Upload):
    """A file that is written under `_uploads/`, and published by renaming it."""

    def __init__(self, root: Path, key: str) -> None:
        self._root = root
        self._key = key
        self._draft = f"{root}/{_UPLOADS}/{uuid.uuid4().hex}"
        with self._writing():
            _make_folder(self._draft)
            self._file = open(self._draft, "wb")  # noqa: SIM115

    def write(self, data: bytes) -> None:
        with self._writing():
            self._file.write(data)

    def park(self) -> None:
        if not self._file.closed:
            with self._writing():
                self._file.flush()
                os.fsync(self._file.fileno())
                self._file.close()

    def publish(self) -> None:
        self.park()
        target = f"{self._root}/{self._key}"
        with self._writing():
            _make_folder(target)
            try:
                os.replace(self._draft, target)
            except FileNotFoundError:
                raise discarded(self._key) from None

    def discard(self) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._file.close()
        Path(self._draft).unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """The system's own message does not say which disk is full."""
        try:
            yield
        except OSError as error:
            kind = TransientError if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) else SetupError
            raise kind(f"The lake ({self._root}) cannot be written to: {error}") from error


class FolderStore(Store):
    """A store whose keys are paths below `root`. A file lock makes its puts conditional."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self._root / "_lock")

    def url(self, key: str = "") -> str:
        return str(self._root / key)

    def filesystem(self) -> FileSystem:
        return SubTreeFileSystem(str(self._root), LocalFileSystem())

    def get(self, key: str) -> Stored | None:
        try:
            with open(f"{self._root}/{key}", "rb", buffering=0) as file:
                data = file.read()
        except FileNotFoundError:
            return None
        return Stored(data, _tag(data))

    def open(self, key: str) -> pa.NativeFile:
        try:
            return pa.OSFile(self.url(key))
        except FileNotFoundError:
            raise gone(key) from None

    def put(self, key: str, data: bytes) -> None:
        while True:
            with suppress(ConflictError):  # An erasure removes every draft, even one in use.
                return self._write(key, [data])

    def _write(self, key: str, chunks: Iterable[bytes]) -> None:
        upload = self.upload(key)
        try:
            for chunk in chunks:
                upload.write(chunk)
            upload.publish()
        except BaseException:
            upload.discard()
            raise

    def swap(self, key: str, data: bytes, expected_tag: str | None) -> str:
        with self._lock:
            current = self.get(key)
            if (current.tag if current else None) != expected_tag:
                raise lost_race(key)
            self.put(key, data)
        _sync(os.path.dirname(f"{self._root}/{key}"))  # What this commit replaces is deleted next.
        return _tag(data)

    def upload(self, key: str) -> Upload:
        return FolderUpload(self._root, key)

    def copy(self, key: str, to_key: str) -> None:
        """No file is ever changed in place, so a second name for it is as good as a copy."""
        draft, target = self._root / _UPLOADS / uuid.uuid4().hex, self._root / to_key
        try:
            draft.hardlink_to(self._root / key)
            os.utime(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)
        except OSError:  # The file system has no links, or there is a fault that writing will name.
            self._write(to_key, self.chunks(key))
        finally:
            draft.unlink(missing_ok=True)

    def delete(self, keys: list[str]) -> None:
        for key in keys:
            (path := self._root / key).unlink(missing_ok=True)
            if path.parent.name.startswith("revision="):  # Each run of an open day may drop one.
                with suppress(OSError):
                    path.parent.rmdir()

    def listing(self, folder: str) -> dict[str, FileInfo]:
        now = time.time_ns()
        return {
            key: FileInfo(status.st_size, status.st_mtime, _stamp(status, now))
            for key, status in _walk(f"{self._root}/{folder}", folder)
        }

    def discard_uploads(self, idle_since: datetime) -> int:
        removed = 0
        for draft in self._root.glob(f"{_UPLOADS}/*"):
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < idle_since.timestamp():
                    draft.unlink()
                    removed += 1
        return removed


def _walk(path: str, folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """With plain strings, since making a Path costs more than asking the disk."""
    try:
        with os.scandir(path) as found:
            entries = list(found)
    except FileNotFoundError:
        return
    except OSError as error:  # A folder that cannot be read is not an empty one.
        raise SetupError(f"The lake cannot be read: {error}") from None
    for entry in entries:
        if not entry.is_dir():
            try:
                yield f"{folder}/{entry.name}", entry.stat()
            except FileNotFoundError:
                continue
        elif not entry.is_symlink():
            yield from _walk(entry.path, f"{folder}/{entry.name}")


def _stamp(status: os.stat_result, now: int) -> str | None:
    """A file's times move in ticks, so one that has just been written could change again unseen."""
    changed = status.st_ctime_ns
    if now - changed < (_FINE_TICK if changed % 10**9 else _COARSE_TICK):
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {changed}"


def _make_folder(file: str) -> None:
    if not os.path.isdir(folder := os.path.dirname(file)):
        os.makedirs(folder, exist_ok=True)


def _sync(folder: str) -> None:
    with suppress(OSError):  # Not every system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _tag(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
