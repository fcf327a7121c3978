"""One captured table's part of a commit: its changes, truncations and snapshots, as raw rows."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.sources.database import DatabaseTable
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_DELETED, RAW_SNAPSHOT
from lakehouse.core.streams import prefetch
from lakehouse.errors import EmptyTableError
from lakehouse.lake.lake import Lake
from lakehouse.lake.log_record import Captured, LogRecord
from lakehouse.lake.manifest import DataFile, fingerprint
from lakehouse.pipeline.capture.replacing import open_replacement
from lakehouse.pipeline.capture.unchanged import UnchangedValues
from lakehouse.pipeline.dropped_columns import with_dropped_columns
from lakehouse.pipeline.extract.pending_rows import Batches, PendingTable
from lakehouse.pipeline.schema_changes import notice_changes
from lakehouse.sources.capture.change_log import MOMENT, ChangeLog, as_changes
from lakehouse.transform.unpacking import without_bookkeeping

REQUESTED = "it was asked for"


class TableChanges:
    def __init__(self, pending: PendingTable, lake: Lake, record: LogRecord) -> None:
        self._pending, self._table, self._lake = pending, pending.table, lake
        self._commit = record.document.log.commit + 1
        self.known = record.document.captured.get(self._table.name)
        """None before its first snapshot."""
        self._stored: list[DataFile] | None = None
        self._given: int | None = None
        self._expires = False
        """Whether the source deletes old rows by itself, and the options do not say to follow it."""
        self._unchanged = UnchangedValues(self._table, lake.store, self._files)
        pending.complete = self._complete

    @property
    def outdated(self) -> str:
        """Why it needs a snapshot, if it does."""
        return self.known.outdated if self.known else "it has had none"

    @property
    def is_followed(self) -> bool:
        """Whether its changes follow on from its rows. Before a new snapshot, they are still its history."""
        return bool(self.known and self.known.options == self._options)

    @property
    def _options(self) -> str:
        config = self._table.config
        own = {"key", "deletes", *type(config).model_fields.keys() - DatabaseTable.model_fields.keys()}
        options = config.model_dump(mode="json", include=own, exclude_defaults=True)
        return fingerprint(options, self._table.source.config.types)

    def _note(self, **fields: object) -> None:
        self.known = (self.known or Captured()).model_copy(update=fields)

    def outdate(self, reason: str) -> None:
        if not self.outdated:
            self._note(outdated=reason)

    def stop_following(self, reason: str) -> None:
        if self.known:
            self._note(options="", outdated=REQUESTED if self.outdated == REQUESTED else reason)

    def compare(self, log: ChangeLog) -> None:
        """Looks for what has happened to the table that its changes do not show."""
        signature = log.signature(self._table)
        is_same = self.known and not self.outdated and signature == self.known.signature
        if not is_same:
            notice_changes(self._table, self._lake, log.reader)  # It may refuse a renamed, masked column.
        self._expires = not self._table.config.deletes and log.reader.expires_rows(self._table)
        if not self.is_followed:
            self.outdate("its options have changed")
        elif self.known and log.has_changed(self._table, self.known.signature, signature):
            self.outdate("it was altered")
        else:
            self._note(signature=signature)
        if self.known and not is_same:  # Until its snapshot, changes may have the former columns too.
            both = [*self.known.columns, *(log.reader.columns(self._table) or ())]
            self._note(columns=tuple(dict.fromkeys(both)))

    def with_known_columns(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """A column may have come and gone since the last read, or have had another name for a time."""
        known = {*self.known.columns} if self.known else set()
        names = without_bookkeeping(rows).schema.names if known else []
        if unknown := [name for name in names if not known & {name, name.removesuffix("_nested")}]:
            self.outdate("it was altered")
        return rows.drop_columns(unknown)

    def note_incomplete_rows(self) -> None:
        if self._unchanged.lacking:
            self.outdate("an update left out values that the lake does not have")
            self._unchanged.lacking = 0

    def truncate(self, at: datetime) -> None:
        self._pending.flush()
        with open_replacement(self._table, self._lake, self._files(), ()) as difference:
            self._pending.files().extend(self._store(difference.gone(), at, deleted=True))
        self._note(emptied=self._commit)

    def take_snapshot(self, log: ChangeLog, at: datetime) -> None:
        """Stores the rows that differ from the lake's, and a deletion for each key that has gone."""
        table, pending = self._table, self._pending
        signature, earlier = log.signature(table), self._files()
        notice_changes(table, self._lake, log.reader)
        rows = pending.privacy_filter.apply(log.reader.read(table, table.source.window(at.date())))
        with closing(prefetch(with_dropped_columns(rows, table, self._lake, lambda: earlier))) as read:
            marked = (batch.append_column(RAW_SNAPSHOT, pa.repeat(True, len(batch))) for batch in read)
            files = self._store(marked, at, deleted=False)
        if any(file.rows for file in earlier):
            with open_replacement(table, self._lake, earlier, files) as difference:
                may_be_empty = table.config.allow_empty or self.outdated == REQUESTED or self._expires
                if difference.has_gone and not (may_be_empty or any(file.rows for file in files)):
                    raise EmptyTableError(
                        "Its new snapshot has no rows, so it keeps those it has. If they are really gone, "
                        f"run `lakehouse resync {table}`, or give it `allow_empty: true`."
                    )
                # Deletions come first: a key that is only spelled differently must end up alive.
                gone = self._store(() if self._expires else difference.gone(), at, deleted=True)
                files = gone + (files if difference.is_all_new else pending.store(difference.new()))
        pending.files().extend(files)
        columns = tuple(log.reader.columns(table) or ())
        self._note(signature=signature, columns=columns, options=self._options, outdated="")

    def _complete(self, batch: pa.RecordBatch) -> Batches:
        if self._expires:
            batch = batch.filter(pc.invert(batch[RAW_DELETED]))
        return self._unchanged.fill(self._dated(batch))

    def _store(self, rows: Batches, at: datetime, *, deleted: bool) -> tuple[DataFile, ...]:
        def dated() -> Iterator[pa.RecordBatch]:
            for batch in rows:
                times = pa.repeat(pa.scalar(at, MOMENT), len(batch))
                yield self._dated(as_changes(batch, times, pa.repeat(deleted, len(batch))))

        return self._pending.store(dated())

    def _files(self) -> list[DataFile]:
        """All that say what the table holds, oldest first."""
        if self._stored is None:
            emptied = self.known.emptied if self.known else 0
            raws = [raw for _, raw in sorted(self._lake.raw_days(self._table).items())]
            # A day that a cursor has filled since has no position.
            first = next((at for at, raw in enumerate(raws) if raw.log and raw.log.commit >= emptied), 0)
            self._stored = [file for raw in raws[first if emptied else 0 :] for file in raw.files]
        return [*self._stored, *self._pending.files()]

    def _dated(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Commit times may go backwards, or repeat. Each transaction gets a later one than the one before."""
        if not len(batch):
            return batch
        given = batch[RAW_AS_OF].cast(pa.int64()).to_numpy()
        newest = self.known.newest if self.known else 0
        numbers = np.cumsum(np.diff(given, prepend=given[0] - 1 if self._given is None else self._given) != 0)
        times = (
            np.maximum.accumulate(np.where(numbers, np.maximum(given - numbers, newest), newest)) + numbers
        )
        self._given = int(given[-1])
        self._note(newest=int(times[-1]))
        return batch.set_column(batch.schema.get_field_index(RAW_AS_OF), RAW_AS_OF, pa.array(times, MOMENT))
