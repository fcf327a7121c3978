"""The variables in a project's `.env`. They belong to the project, so several can share a process."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

from lakehouse.core.redaction import remember_environment

_current: ContextVar["Variables | None"] = ContextVar("variables", default=None)
_exporting: list["Variables"] = []
_exported: set[str] = set()
_lock = Lock()


class Variables:
    """Environment variables as one project sees them: the process's own, over those in its `.env`."""

    def __init__(self, in_file: Mapping[str, str | None] | None = None) -> None:
        self._in_file = {name: value for name, value in (in_file or {}).items() if value is not None}

    def get(self, name: str) -> str | None:
        """The process's own value, or else the file's. Never one from another project's file."""
        with _lock:
            return (
                os.environ[name] if name in os.environ and name not in _exported else self._in_file.get(name)
            )

    @contextmanager
    def exported(self) -> Iterator[None]:
        """Puts them in `os.environ` for a while, where drivers and the project's own code look for them."""
        outer = _current.get()
        _current.set(self)
        self.export()
        try:
            yield
        finally:
            _current.set(outer)
            with _lock:
                del _exporting[len(_exporting) - 1 - _exporting[::-1].index(self)]
                _update_environment()

    def export(self) -> None:
        """For good, in a process that serves this project alone."""
        with _lock:
            _exporting.append(self)
            _update_environment()
            remember_environment()


def current_variables() -> Variables | None:
    """Those of the project that this thread is working for."""
    return _current.get()


def own_environment() -> dict[str, str]:
    """The process's variables without those from a `.env`, for a child that reads that file itself."""
    with _lock:
        return {name: value for name, value in os.environ.items() if name not in _exported}


def _update_environment() -> None:
    wanted = {name: value for each in _exporting for name, value in each._in_file.items()}
    for name in _exported - wanted.keys():
        os.environ.pop(name, None)
    _exported.intersection_update(wanted)
    for name, value in wanted.items():
        if name in _exported or name not in os.environ:
            os.environ[name] = value
            _exported.add(name)
