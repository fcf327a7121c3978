"""The few operations that the lake needs from a folder or a bucket."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from datetime import datetime
from typing import IO, ClassVar, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.fs

from lakehouse.core.streams import map_ahead
from lakehouse.errors import ConflictError
from lakehouse.lake.manifest import Document, parse_document

CHUNK_BYTES = 2**20

Item = TypeVar("Item")
Result = TypeVar("Result")


def gone(key: str) -> ConflictError:
    return ConflictError(f"{key} is missing from the lake, or was replaced while being read.")


def lost_race(key: str) -> ConflictError:
    return ConflictError(f"Another run wrote {key} first.")


def discarded(key: str) -> ConflictError:
    return ConflictError(f"{key} was taken for abandoned, and removed before it could be published.")


@dataclass(frozen=True)
class Stored:
    """The content of a small file, and its tag for a conditional put."""

    data: bytes
    tag: str
    """Changes whenever the content does."""


class FileInfo(NamedTuple):
    """What a listing says of a file."""

    size: int
    written_at: float
    """Seconds since 1970, by the store's own clock."""
    tag: str | None
    """Changes whenever the content does. None where that cannot be promised yet."""


class Upload(ABC):
    """A file that no reader or listing sees until it is published."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def park(self) -> None:
        """Nothing more will be written: frees the memory and handles that the upload holds."""

    @abstractmethod
    def publish(self) -> None: ...

    @abstractmethod
    def discard(self) -> None: ...


class Store(ABC):
    """The storage under a lake. Keys are relative to the lake and use `/`."""

    parallel_requests: ClassVar[int] = 1
    """More than one where a request is mostly waiting."""

    def map(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        is_large: Callable[[Item], bool] = lambda _: False,
    ) -> Iterator[Result]:
        """Overlaps work that waits for the store. Few `is_large` items are worked on at once."""
        is_single = isinstance(items, Sized) and len(items) == 1
        return map_ahead(work, items, 1 if is_single else self.parallel_requests, is_large)

    @abstractmethod
    def url(self, key: str = "") -> str:
        """An absolute path, or `s3://bucket/prefix/key`."""

    @abstractmethod
    def filesystem(self) -> pyarrow.fs.FileSystem:
        """The lake as Arrow's datasets want it, for queries that read parts of many files."""

    @abstractmethod
    def get(self, key: str) -> Stored | None: ...

    def document(self, model: type[Document], key: str) -> tuple[Document | None, str | None]:
        """A JSON document and its tag, for `swap`. Both are None if the key is absent."""
        stored = self.get(key)
        return (parse_document(model, stored.data, key), stored.tag) if stored else (None, None)

    def documents(self, model: type[Document], keys: Sequence[str]) -> list[Document]:
        """Leaves out those that are absent."""
        found = zip(keys, self.map(self.get, keys), strict=True)
        return [parse_document(model, stored.data, key) for key, stored in found if stored]

    @abstractmethod
    def open(self, key: str) -> pa.NativeFile:
        """Raises `ConflictError` if the file is gone, as it is once another run has replaced it."""

    def chunks(self, key: str) -> Iterator[bytes]:
        """As `open`, for a file of any size that is read from start to end."""
        with self.open(key) as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    @abstractmethod
    def put(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def swap(self, key: str, data: bytes, expected_tag: str | None) -> str:
        """Writes only if the key still has that tag (None: is absent), else raises `ConflictError`.

        Returns the new tag.
        """

    @abstractmethod
    def upload(self, key: str) -> Upload: ...

    def put_file(self, key: str, file: IO[bytes]) -> None:
        """As `put`, for a file of any size."""
        upload = self.upload(key)
        try:
            file.seek(0)
            shutil.copyfileobj(file, upload, CHUNK_BYTES)
            upload.publish()
        except BaseException:
            upload.discard()
            raise

    @abstractmethod
    def copy(self, key: str, to_key: str) -> None: ...

    @abstractmethod
    def delete(self, keys: list[str]) -> None: ...

    @abstractmethod
    def listing(self, folder: str) -> dict[str, FileInfo]:
        """Each file below the folder, by key."""

    def sizes(self, folder: str) -> dict[str, int]:
        return {key: file.size for key, file in self.listing(folder).items()}

    @abstractmethod
    def discard_uploads(self, idle_since: datetime) -> int:
        """Removes unpublished uploads that nothing has written to since then, and counts them."""
