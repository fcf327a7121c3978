"""The rows that a log has given since its last commit."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core.streams import BATCH_BYTES, rebatch
from lakehouse.lake.erasures import count_erasures
from lakehouse.lake.log_record import LogRecord
from lakehouse.lake.manifest import DataFile
from lakehouse.lake.parquet import FileWriter
from lakehouse.lake.store import Store
from lakehouse.privacy.privacy_filter import PrivacyFilter

Batches = Iterable[pa.RecordBatch]


class PendingTable:
    """Masks one table's rows, and writes them beside the log's position."""

    def __init__(self, table: Table[Any], store: Store, record: LogRecord) -> None:
        self.table = table
        self.erasures = count_erasures(store, table)
        self.privacy_filter = PrivacyFilter(table, store)
        self.complete: Callable[[pa.RecordBatch], Batches] = lambda batch: [batch]
        """What is done to each batch between masking and writing."""
        self.on_written: Callable[[pa.RecordBatch], None] = lambda _: None
        self.held: list[pa.RecordBatch] = []
        self._record = record
        self._writers: list[FileWriter] = []
        self._files: list[DataFile] = []

    def flush(self) -> None:
        held, self.held = self.held, []
        for masked in filter(len, self.privacy_filter.apply(rebatch(held)) if held else ()):
            for batch in filter(len, self.complete(masked)):
                self._writers = self._writers or [self._record.writer()]
                self._writers[0].write(batch)
                self.on_written(batch)

    def files(self) -> list[DataFile]:
        """Those of all the rows written so far, made readable. Whoever adds to the list adds rows."""
        while self._writers:
            self._files += self._writers[0].finish()
            self._writers[0].publish()
            self._writers.pop()
        return self._files

    def store(self, batches: Batches) -> tuple[DataFile, ...]:
        """Writes rows that are masked already to files that are not yet among `files`."""
        writer = self._record.writer()
        try:
            for batch in rebatch(batches):
                writer.write(batch)
            writer.publish()
            return writer.finish()
        finally:
            writer.discard()

    def discard(self) -> None:
        for writer in self._writers:
            writer.discard()


class PendingRows:
    """Holds a few MB, however many tables there are."""

    def __init__(self, store: Store, record: LogRecord) -> None:
        self.record = record
        self.tables = {name: PendingTable(table, store, record) for name, table in record.tables.items()}
        self._size = 0

    def add(self, name: str, batch: pa.RecordBatch) -> None:
        self.tables[name].held.append(batch)
        self._size += batch.nbytes
        if self._size > BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        for table in self.tables.values():
            table.flush()
        self._size = 0

    def close(self) -> None:
        for table in self.tables.values():
            table.discard()
