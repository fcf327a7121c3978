"""What the files source needs from a folder, a bucket or a server."""

import pkgutil
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from tempfile import SpooledTemporaryFile
from typing import IO, ClassVar
from urllib.parse import unquote, urlsplit

from lakehouse.config.project import Source
from lakehouse.config.sources.files import SCHEMES, FilesSource, IndexPage
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.errors import SetupError, TransientError

TIMEOUT_SECONDS = 60
_LOCATIONS = {
    "file": "folder:Folder",
    "s3": "s3:Bucket",
    "sftp": "sftp:SftpServer",
    "ftp": "ftp:FtpServer",
    "ftps": "ftp:FtpServer",
    "http": "web:WebServer",
    "https": "web:WebServer",
    "webhdfs": "fsspec_store:Hdfs",
    **dict.fromkeys(("gs", "az", "abfs", "abfss"), "fsspec_store:ObjectStore"),
}


@dataclass(frozen=True)
class Entry:
    """A file as a listing shows it."""

    name: str
    """Relative to the source's url."""
    stamp: str
    """Changes when the content does. Empty where the server offers nothing of the kind."""
    size: int | None = None
    modified: float | None = None
    is_settled: bool = True
    """False while it may still be being written."""
    link: str | None = None
    """Its own address, where the name is not enough to open it."""
    original: str | None = None
    """Set when the file is to be read from the lake's copy."""
    unmasked_name: str | None = None
    """Set where `name` has a folder's value masked."""

    @property
    def path(self) -> str:
        """Its name at the source."""
        return self.unmasked_name or self.name


class Location(ABC):
    """Base class for a place that holds files. It lists them with `find`, and fetches one with `open`."""

    settle: ClassVar[timedelta] = timedelta()
    """The default. Zero where a file appears whole or not at all."""
    may_lose_files: ClassVar[bool] = True
    opens_in_place: ClassVar[bool] = False
    parallel_downloads: ClassVar[int] = 1

    def __init__(self, source: Source[FilesSource], url: str) -> None:
        self.source = source
        self.config = source.config
        self.url = url

    @abstractmethod
    def find(self, globs: Sequence[str]) -> Iterator[Entry]:
        """Yields every file that matches one of the globs. It may yield others too.

        Args:
            globs: Paths from the source's url, one for each day, such as `2024-01-01/*.csv`.

        Example:
            yield Entry("2024-01-01/a.csv", stamp=etag, size=120)
        """

    def find_linked(self, index: IndexPage, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        """The files that a web page links to."""
        raise SetupError(f"`index` reads a web page, so the url of {self.source.name} must be http or https.")

    def linked_names(self, index: IndexPage) -> Iterable[str]:
        """Their names, without a request for each."""
        return (entry.name for entry in self.find_linked(index, bool))

    @abstractmethod
    def open(self, entry: Entry) -> IO[bytes]:
        """The content of an entry that `find` gave, as a seekable binary file."""

    def put(self, name: str, file: IO[bytes]) -> None:
        """Writes a file and the folders above it. A reader sees the former file or the new one, whole."""
        raise SetupError(f"{self.source.name} cannot write to {self.url.partition('://')[0]}.")

    def close(self) -> None:  # noqa: B027 - most locations hold no connection
        pass

    def login(self) -> tuple[str, str]:
        """The user name and password, from the options or else from the url."""
        address = urlsplit(self.url)
        username, password = self.config.username, self.config.password
        return (
            username.resolve() if username else unquote(address.username or ""),
            password.resolve() if password else unquote(address.password or ""),
        )

    def ca_bundle(self) -> str | None:
        if self.config.ca_bundle is None:
            return None
        if not (path := self.source.project.path(self.config.ca_bundle.resolve())).is_file():
            raise SetupError(f"`ca_bundle` names {path}, which is not a file.")
        return str(path)


def open_location(source: Source[FilesSource]) -> Location:
    url = source.config.url.resolve()
    scheme = url.partition("://")[0] if "://" in url else "file"
    if scheme not in _LOCATIONS or not url:
        raise SetupError(f"The url of {source.name} must be a folder, or start with {', '.join(SCHEMES)}.")
    location: Location = pkgutil.resolve_name(f"{__package__}.{_LOCATIONS[scheme]}")(source, url)
    return location


def scratch_file() -> IO[bytes]:
    return SpooledTemporaryFile(BATCH_BYTES)


def temporary_name(name: str) -> str:
    """Beside the file, and hidden from whoever collects such files."""
    folder, slash, _ = name.rpartition("/")
    return f"{folder}{slash}.{secrets.token_hex(8)}.tmp"


def changed_meanwhile(entry: Entry) -> TransientError:
    return TransientError(f"{entry.name} changed or vanished while it was being read.")
