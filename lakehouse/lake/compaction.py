"""Merges the small files at the end of a growing day, so that a day of many loads has few files."""

from collections.abc import Callable
from itertools import accumulate, groupby

import pyarrow.parquet as pq

from lakehouse.core.streams import rebatch
from lakehouse.lake.manifest import DataFile
from lakehouse.lake.parquet import FileWriter, read_files
from lakehouse.lake.store import Store

FEWEST_FILES = 16
_MOST_BYTES = 16 * 2**20  # A merge holds up the load that it is part of.


def compacted(
    store: Store, files: tuple[DataFile, ...], open_writer: Callable[[], FileWriter]
) -> tuple[DataFile, ...]:
    """The same rows in the same order.

    A file joins a merge only with as many newer rows as it has, so a row is rewritten a few times at most.
    """
    newest, count = files[::-1], 0
    rows, sizes = accumulate(file.rows for file in newest), accumulate(file.bytes for file in newest)
    for at, (file, total, size) in enumerate(zip(newest, rows, sizes, strict=True), start=1):
        if size > _MOST_BYTES:
            break
        count = at if 2 * file.rows <= total else count
    if count < FEWEST_FILES:
        return files
    _, alike = next(groupby(newest[:count], lambda file: _schema(store, file)))
    if (count := len(list(alike))) < FEWEST_FILES:
        return files
    writer = open_writer()
    for batch in rebatch(read_files(store, files[-count:])):
        writer.write(batch)
    return files[:-count] + writer.finish()


def _schema(store: Store, file: DataFile) -> object:
    with store.open(file.key) as stream:
        return [(field.name, field.type, field.metadata) for field in pq.read_schema(stream)]
