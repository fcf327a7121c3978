"""What runs in a command's own process. The fork server imports this once, which spares each its start-up."""

import gc
import importlib
import os
import pkgutil
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import duckdb

from lakehouse.cli.main import main
from lakehouse.config.s3 import S3Access
from lakehouse.lake.s3_client import s3_client
from lakehouse_tests.faults import iceberg

# With these, a day of thirty rows comes in several batches and files.
SMALL_LIMITS = {
    "lakehouse.core.streams:BATCH_BYTES": 2000,
    "lakehouse.lake.parquet:FILE_BYTES": 1200,
    "lakehouse.sources.mongodb.reader:_BATCH_DOCUMENTS": 12,
}
# And in half of the rounds, these.
LARGE_DAY_LIMITS = {"lakehouse.destinations.sql.early_load:LARGE_DAY_BYTES": 1000}
_PRELOADED = """
lakehouse.cli.run lakehouse.cli.progress lakehouse.cli.verify lakehouse.cli.revisions
lakehouse.insight.verify.table lakehouse.api.run lakehouse.api.erasure lakehouse.pipeline.repair.forgetting
lakehouse.lake.s3_store lakehouse.sources.mongodb.reader lakehouse.sources.sql.reader
lakehouse.sources.api.reader lakehouse.sources.files.reader lakehouse.sources.sql.postgres
lakehouse.config.loader lakehouse.transform.quality.lint pgpq.encoders
""".split()  # noqa: SIM905


def _apply(limits: Mapping[str, int]) -> None:
    for name, value in limits.items():
        constant, usual = name.partition(":")[2], pkgutil.resolve_name(name)
        for module in [each for key, each in sys.modules.items() if key.startswith("lakehouse.")]:
            if vars(module).get(constant) is usual:  # Other modules may have imported it.
                setattr(module, constant, value)


for name in _PRELOADED:
    importlib.import_module(name)
s3_client(S3Access(access_key_id="unused", secret_access_key="unused"))  # Loads the description of S3.
gc.freeze()


def execute(
    folder: Path,
    arguments: Sequence[str],
    log: Path,
    suite: Connection,
    has_large_days: bool,
    defect: Callable[[], None] | None,
) -> None:
    """Work on a folder lake or on DuckDB passes no relay, so it is announced to the suite from here."""
    with log.open("wb") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    tempfile.tempdir = str(folder / "tmp")
    turn = threading.Lock()

    def announce(part: str, text: str) -> None:
        with turn:
            suite.send((part, text))
            suite.recv()

    def on_event(event: str, details: tuple[Any, ...]) -> None:
        is_change = event in ("os.rename", "os.remove") or (event == "open" and details[1] == "w")
        if is_change and str(details[0]).startswith(f"{folder}/lake/"):
            announce("lake", f"{event} {details[event == 'os.rename']}")

    sys.addaudithook(on_event)
    _apply(SMALL_LIMITS)  # Not on import, since other tests share the fork server.
    if has_large_days:
        _apply(LARGE_DAY_LIMITS)
    if defect:
        defect()
    if "warehouse:\n  type: iceberg" in (folder / "lakehouse.yaml").read_text():
        iceberg.announce_commits(folder, announce)
    elif arguments[0] != "verify":  # It loads into a DuckDB of its own.
        _announce_duckdb_loads(announce)
    main(["--project", str(folder), *arguments], prog_name="lakehouse")


def _announce_duckdb_loads(announce: Callable[[str, str], None]) -> None:
    """Announces every statement from the first transaction on, and the end of each commit."""
    plain = duckdb.DuckDBPyConnection.execute
    has_begun = False

    def execute(connection: duckdb.DuckDBPyConnection, statement: str, *values: Any) -> Any:
        nonlocal has_begun
        if has_begun := has_begun or statement.startswith("BEGIN"):
            announce("warehouse", statement)
        result = plain(connection, statement, *values)
        if statement.endswith("COMMIT"):
            announce("warehouse", "committed")
        return result

    duckdb.DuckDBPyConnection.execute = execute
