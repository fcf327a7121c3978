"""A folder on this machine."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import IO

from lakehouse.errors import SetupError
from lakehouse.sources.files.locations.location import Entry, changed_meanwhile, temporary_name
from lakehouse.sources.files.locations.tree import Tree, make_stamp


class Folder(Tree):
    settle = timedelta(seconds=1)
    may_lose_files = False
    opens_in_place = True

    @cached_property
    def _root(self) -> Path:
        root = self.source.project.path(self.url.removeprefix("file://"))
        if not root.is_dir():
            raise SetupError(f"The url of {self.source.name} must be a folder, and {root} is not one.")
        return root

    def list_folder(self, folder: str) -> Iterator[Entry | str]:
        try:
            children = list(os.scandir(self._root / folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise SetupError(f"{self._root / folder} cannot be listed: {error.strerror}.") from error
        for child in children:
            with suppress(FileNotFoundError):
                if child.is_dir():
                    yield child.name
                elif child.is_file():
                    status = child.stat()
                    # Copying tools keep the time of modification, but none can keep that of the change.
                    stamp = make_stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                    name = os.fsencode(folder + child.name).decode(errors="backslashreplace")
                    yield Entry(name, stamp, status.st_size, status.st_mtime, link=child.path)

    def open(self, entry: Entry) -> IO[bytes]:
        try:
            return open(str(entry.link), "rb")
        except FileNotFoundError:
            raise changed_meanwhile(entry) from None
        except OSError as error:
            raise SetupError(f"{self._root / entry.name} cannot be read: {error.strerror}.") from error

    def put(self, name: str, file: IO[bytes]) -> None:
        path, temporary = self._root / name, self._root / temporary_name(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                os.fsync(copy.fileno())
            temporary.replace(path)
        except OSError as error:
            raise SetupError(f"{path} cannot be written: {error.strerror}.") from error
        finally:
            with suppress(OSError):
                temporary.unlink()
