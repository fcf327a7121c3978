"""Extracts a table whose source can be asked for one day's rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from lakehouse.config.table import LoadMode
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_GONE, RAW_RESPELLED, RAW_SWEPT
from lakehouse.errors import EmptyTableError
from lakehouse.lake.manifest import DataFile, RawManifest, RawState
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract import unread_rows
from lakehouse.pipeline.extract.extractor import BatchListener, Extractor, store_batches
from lakehouse.pipeline.extract.number_ranges import NumberRanges
from lakehouse.pipeline.extract.sealing import can_seal
from lakehouse.pipeline.sweep.repair_files import repair_files
from lakehouse.sources.reader import WindowReader
from lakehouse.transform.cursor import FieldReader, Identities, concatenated, contents
from lakehouse.transform.values import Mask, Positions

Identify = Callable[[pa.RecordBatch], Identities]


class WindowExtractor(Extractor):
    """Reads a day until it is sealed. With a key and a cursor, versions read earlier are kept."""

    @cached_property
    def number_ranges(self) -> NumberRanges:
        assert isinstance(self.reader, WindowReader)
        return NumberRanges(self.table, self.lake, self.reader)

    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        held, config = raw.manifest, self.table.config
        if held and held.state == "sealed" and not self.options.refresh:
            raw.tidy()
            return held
        # Decided before reading: a read that began while the day was open may have missed late commits.
        assert isinstance(self.reader, WindowReader)
        self.number_ranges.assign(raw, is_closing=self.options.closing)
        state: RawState = "sealed" if can_seal(self.reader, raw) else "open"
        is_updated_in_place = config.key and config.cursor and not self.table.is_full
        is_kept = is_updated_in_place and not self.options.replace
        marks = held.columns if held and not self.table.is_full else {}
        # A repair's place among the rows is its rank, so from the first one on they keep their order.
        is_repaired = RAW_AS_OF in marks and self.table.load.needs_key
        is_final = state == "sealed" or self.options.refresh
        # A key that returns to a former spelling must come after that spelling's tombstone.
        keeps_order = is_kept and RAW_RESPELLED not in marks and (is_repaired or not is_final)
        apart = [RAW_SWEPT] if keeps_order or self.options.replace else [RAW_SWEPT, RAW_AS_OF]
        swept = repair_files(self.lake, held, apart) if held and marks else ()
        earlier = [file for file in raw.files if is_kept and file.rows and file not in swept]
        if held and not is_final and (keeps_order or not (is_kept or marks.keys() & {*apart, RAW_GONE})):
            added = self._store_unread(raw, [file for file in raw.files if file not in swept])
            if added is not None:
                return raw.publish(raw.files + added, state, self.reader.origin(self.table))
        fresh = self.read(raw)
        if earlier and self._awaits_fill():
            versions = FieldReader(self.table).versions
            fresh = _without(fresh, [self._identities(earlier, versions)], versions)
        if earlier and keeps_order:
            added, returned_rows = self._store_changes(raw, fresh, earlier)
            files = raw.files + added
            if is_final:
                files = self._without_replaced(raw, files, returned_rows)
        elif swept and self.table.load.needs_key:
            # A later position wins a tie: a repair beats what vanished, and loses to what came back.
            returned, vanished = self._with_vanished_versions(fresh, earlier)
            newest = store_batches(raw, returned)
            files = store_batches(raw, chain(vanished, self.lake.read(swept))) + newest
        else:
            batches = chain(*self._with_vanished_versions(fresh, earlier)) if earlier else fresh
            read = store_batches(raw, batches, None if swept else listener)
            had_rows = any(file.rows for file in raw.files if file not in swept)
            if had_rows and not any(file.rows for file in read):
                self._refuse_if_emptied(self.reader)
            files = read + swept
        return raw.publish(files, state, self.reader.origin(self.table))

    def _store_unread(self, raw: RawDay, files: list[DataFile]) -> tuple[DataFile, ...] | None:
        """Fetches only what these files lack. None if the day has to be read whole."""
        assert isinstance(self.reader, WindowReader)
        is_large = sum(file.rows for file in files) >= unread_rows.FEWEST_ROWS
        if not (is_large and self.reader.is_cut_by_cursor(self.table)) or self._awaits_fill():
            return None
        if not (checksums := self.reader.checksums(self.table)):
            return None
        with unread_rows.unread_rows(self.table, self.lake, checksums, raw.window, files) as rows:
            return None if rows is None else store_batches(raw, self.read(raw, rows))

    def _refuse_if_emptied(self, reader: WindowReader) -> None:
        """A day may lose its last row. If the whole table has, it is more likely being reloaded."""
        table = self.table
        may_tell = reader.is_cut_by_cursor(table) and not table.source.config.runs_user_code
        is_meant = table.config.allow_empty or self.options.replace
        if may_tell and not is_meant and not any(map(len, reader.read_all(table))):
            raise EmptyTableError(
                "The table is empty at the source, so the day keeps its rows. "
                "If that is right, set `allow_empty: true`."
            )

    def _awaits_fill(self) -> bool:
        """If so, stored versions stay as they are: replaced by ones with other columns, they would count as
        updates in `scd2`. The sweep amends them instead."""
        is_amended = self.table.load is LoadMode.SCD2 and self.table.config.is_swept
        record = self.lake.record(self.table) if is_amended else None
        return bool(record and record.alterations and record.needs_fill)

    def _store_changes(
        self, raw: RawDay, fresh: Iterable[pa.RecordBatch], earlier: list[DataFile]
    ) -> tuple[tuple[DataFile, ...], Identities]:
        """Stores the source's rows that the day lacks, and those that have gone back to an earlier state.

        Returns those files, and the contents of all the source's rows.
        """
        stored = self._identities(earlier, contents)
        returned: list[Identities] = []

        def noted(batch: pa.RecordBatch) -> Identities:
            returned.append(contents(batch))
            return returned[-1]

        added = store_batches(raw, _without(fresh, [stored], noted))
        is_current = _among(stored, rows := _sorted(returned))
        if is_current.all():
            return added, rows
        # With equal key and cursor the last row wins, so that must be one that the source still has.
        versions = self._identities(earlier, FieldReader(self.table).versions)
        changed = _among(versions, np.unique(versions[~is_current]))
        last = _last_positions(versions, np.flatnonzero(changed))
        reverted = is_current & _among(versions, versions[last[~is_current[last]]])
        if not reverted.any():
            return added, rows
        positions = _last_positions(versions, np.flatnonzero(reverted))
        return added + store_batches(raw, _rows_at(self.lake.read(earlier), np.sort(positions))), rows

    def _without_replaced(
        self, raw: RawDay, files: tuple[DataFile, ...], returned: Identities
    ) -> tuple[DataFile, ...]:
        """Leaves out rows that were replaced by one with the same key and cursor, unless by a repair."""
        raw.publish_files()
        versions, rows = (
            self._identities(files, each) for each in (FieldReader(self.table).versions, contents)
        )
        is_repair = np.concatenate(
            [np.full(len(each), RAW_AS_OF in each.schema.names) for each in self.lake.read(files)]
        )
        is_kept = _among(versions, np.unique(versions[is_repair]))
        is_kept[_last_positions(versions, np.arange(len(rows)))] = True
        is_kept[_last_positions(rows, np.flatnonzero(_among(rows, returned)))] = True
        if is_kept.all():
            return files
        return store_batches(raw, _rows_at(self.lake.read(files), np.flatnonzero(is_kept)))

    def _identities(self, files: Iterable[DataFile], identify: Identify) -> Identities:
        return np.concatenate([identify(batch) for batch in self.lake.read(files)])

    def _with_vanished_versions(
        self, fresh: Iterable[pa.RecordBatch], earlier: Iterable[DataFile]
    ) -> tuple[Iterator[pa.RecordBatch], Iterator[pa.RecordBatch]]:
        """The source's rows and, once those are read, the day's earlier ones that it no longer returns."""
        versions = FieldReader(self.table).versions
        known: list[Identities] = []

        def returned() -> Iterator[pa.RecordBatch]:
            for batch in fresh:
                known.append(versions(batch))
                yield batch

        return returned(), _without(self.lake.read(earlier), known, versions)


def _without(
    batches: Iterable[pa.RecordBatch], known: list[Identities], identify: Identify
) -> Iterator[pa.RecordBatch]:
    """Takes 16 bytes of memory for each known row."""
    ordered = _sorted(known)
    for batch in batches:
        if (is_new := ~_among(identify(batch), ordered)).any():
            yield batch.filter(is_new)


def _sorted(parts: list[Identities]) -> Identities:
    """Empties the list, to free its memory."""
    ordered = concatenated(parts)
    parts.clear()
    ordered.sort()
    return ordered


def _among(identities: Identities, ordered: Identities) -> Mask:
    return np.searchsorted(ordered, identities, "left") < np.searchsorted(ordered, identities, "right")


def _last_positions(identities: Identities, positions: Positions) -> Positions:
    """Of these positions, the last of each identity, in the order of the identities."""
    backwards = positions[::-1]
    return backwards[np.unique(identities[backwards], return_index=True)[1]]


def _rows_at(batches: Iterable[pa.RecordBatch], positions: Positions) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if len(own := positions[positions < batch.num_rows]):
            yield batch.take(own)
        positions = positions[len(own) :] - batch.num_rows
