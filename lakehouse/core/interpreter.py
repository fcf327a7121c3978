"""Tunes Python's garbage collector, imports and handling of Ctrl-C for bulk work."""

import _thread
import atexit
import ctypes
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder

_ALGEBRA_THREADS = "OPENBLAS_NUM_THREADS"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def tuned_for_bulk_work() -> Iterator[None]:
    """By default Python collects every 700 new objects, which halves the speed of decoding documents."""
    before = gc.get_threshold()
    gc.set_threshold(200_000, 5, 10)
    _reuse_freed_memory()
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)  # Spares the collections at shutdown, which walk every imported module.
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _reuse_freed_memory() -> None:
    """glibc would hand each batch's memory back to the kernel, which must clear it for the next."""
    is_chosen = any(name.startswith(("MALLOC_MMAP", "MALLOC_TRIM", "GLIBC_TUNABLES")) for name in os.environ)
    if sys.platform == "linux" and not is_chosen and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)


@contextmanager
def keeping_imports() -> Iterator[None]:
    """Spares the collector its walks through the modules that have been imported so far."""
    gc.freeze()
    try:
        yield
    finally:
        gc.freeze()  # What is left then counts as old, and starts no collection on the way out.
        gc.unfreeze()


def repeat_lost_interrupts() -> None:
    """Python drops a Ctrl-C that lands in a finalizer, and every import runs one."""
    report = sys.unraisablehook

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        if not issubclass(lost.exc_type, Exception | SystemExit):  # Dagster has an interrupt of its own.
            # Raised at once, it would land in this hook, and be dropped again.
            threading.Timer(0.05, _thread.interrupt_main).start()
        else:
            report(lost)

    sys.unraisablehook = repeat


@contextmanager
def without_module(hidden: str) -> Iterator[None]:
    """Hides a module that is slow to import from a library that can do without it."""

    class Hiding(MetaPathFinder):
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == hidden:
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := Hiding())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def import_arrow_alone() -> None:
    """Without pandas, and without NumPy's threads for linear algebra, which spin as they start.

    Arrow imports pandas, once, to ask whether a value is a Series. It tries again if it needs pandas.
    """
    is_chosen = _ALGEBRA_THREADS in os.environ
    os.environ.setdefault(_ALGEBRA_THREADS, "1")
    try:
        import pyarrow as pa
    finally:
        if not is_chosen:  # dbt and other children keep theirs.
            del os.environ[_ALGEBRA_THREADS]
    with without_module("pandas"):
        pa.array([])
