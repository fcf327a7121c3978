"""HDFS, Google Cloud Storage and Azure's storage, through fsspec."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from importlib.util import find_spec
from typing import IO, Any

from lakehouse.config.model import Deferred
from lakehouse.core.redaction import redact
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.errors import LakehouseError, SetupError, TransientError
from lakehouse.sources.files.locations.location import TIMEOUT_SECONDS, Entry, changed_meanwhile, scratch_file
from lakehouse.sources.files.locations.tree import Tree, make_stamp

_DRIVERS = {"webhdfs": ("fsspec", "hdfs"), "gs": ("gcsfs", "gcs")}
_AZURE = ("adlfs", "azure")
_VERSIONS = ("etag", "generation", "modificationTime")
_LOST_CONNECTION = ("Connect", "Timeout", "ServiceRequest", "ServiceResponse", "ChunkedEncoding", "Payload")


class ObjectStore(Tree):
    """A file appears there whole or not at all."""

    may_lose_files = False
    parallel_downloads = 16

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        """The file system, and the url's path in it."""
        scheme = self.url.partition("://")[0]
        module, extra = _DRIVERS.get(scheme, _AZURE)
        if not find_spec(module):
            raise SetupError(f"{scheme}:// needs a driver. Install it with: pip install 'lakehouse[{extra}]'")
        from fsspec.core import url_to_fs

        written = self.config.storage_options
        options = {
            name: each.resolve() if isinstance(each, Deferred) else each for name, each in written.items()
        }
        with self._errors():
            files, root = url_to_fs(self.url, **options, skip_instance_cache=True)
            self._prepare(files)
            # A mistyped bucket must not pass for one that has no files yet.
            if not files.exists(top := self._must_exist(root)):
                raise SetupError(
                    f"The url of {self.source.name} names {top}, which is not there, or is closed."
                )
        return files, f"{root.rstrip('/')}/"

    def _prepare(self, files: Any) -> None:
        pass

    def _must_exist(self, root: str) -> str:
        return root.partition("/")[0]

    def list_folder(self, folder: str) -> Iterator[Entry | str]:
        files, root = self._opened
        children = []
        with self._errors(), suppress(FileNotFoundError):
            files.invalidate_cache()
            children = files.ls(root + folder, detail=True)
        for child in children:
            name = f"/{child['name'].strip('/')}".removeprefix(f"/{(root + folder).lstrip('/')}")
            if name.startswith("/") or not name:
                continue  # The folder itself, or a file of its name.
            if child["type"] == "directory":
                yield name
            else:
                yield Entry(folder + name, _stamp(child), child["size"], self._modified(child))

    def _modified(self, child: dict[str, Any]) -> float | None:
        return None

    def open(self, entry: Entry) -> IO[bytes]:
        (files, root), file = self._opened, scratch_file()
        with self._errors():
            try:
                with files.open(root + entry.path, "rb", block_size=BATCH_BYTES) as remote:
                    shutil.copyfileobj(remote, file, BATCH_BYTES)
                # A large file takes several requests, and may be replaced between them.
                files.invalidate_cache()
                is_same = file.tell() < BATCH_BYTES or _stamp(files.info(root + entry.path)) == entry.stamp
            except FileNotFoundError:
                is_same = False
        if not is_same:
            raise changed_meanwhile(entry)
        return file

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Each driver has errors of its own."""
        try:
            yield
        except LakehouseError:
            raise
        except Exception as error:
            response = getattr(error, "response", None)
            status = getattr(response, "status_code", None) or getattr(error, "code", None)
            is_transient = (isinstance(status, int) and (status >= 500 or status == 429)) or any(
                word in type(error).__name__ for word in _LOST_CONNECTION
            )
            message = redact(f"{self.source.name} ({self.url}): {type(error).__name__}: {error}")
            raise (TransientError if is_transient else SetupError)(message) from None


class Hdfs(ObjectStore):
    """A file there has its name while it is still being written."""

    settle = timedelta(seconds=5)

    def _prepare(self, files: Any) -> None:
        files.session.request = partial(files.session.request, timeout=TIMEOUT_SECONDS)

    def _must_exist(self, root: str) -> str:
        return root or "/"

    def _modified(self, child: dict[str, Any]) -> float | None:
        return float(child["modificationTime"] / 1000)


def _stamp(details: dict[str, Any]) -> str:
    """Azure quotes an ETag in some replies, and not in others."""
    versions = (str(details[name]).strip('"') for name in _VERSIONS if details.get(name))
    return make_stamp(details["size"], *versions)
