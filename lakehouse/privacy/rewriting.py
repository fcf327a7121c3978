"""The one place where raw files are replaced: to erase rows, or to mask them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import accumulate
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.core.streams import rebatch
from lakehouse.lake.lake import Lake, arrivals_key
from lakehouse.lake.manifest import DataFile, InputFile, RawManifest, checksums, day_folder, table_folder
from lakehouse.lake.parquet import read_files
from lakehouse.lake.partition import Partition


@dataclass
class Revision:
    """A raw day as it is now, or as it was before a refresh."""

    partition: Partition[RawManifest]
    manifest: RawManifest
    is_current: bool

    @property
    def files(self) -> tuple[DataFile, ...]:
        return self.manifest.files

    def starts(self) -> dict[DataFile, int]:
        """The position in the day of each file's first row."""
        return dict(zip(self.files, accumulate((file.rows for file in self.files), initial=0), strict=False))

    def rewrite(
        self,
        files: Collection[DataFile],
        change: Callable[[pa.RecordBatch, int], pa.RecordBatch],
        inputs: Sequence[InputFile],
        erasures: int = 0,
    ) -> None:
        """Replaces some of the files. Unlike a refresh, this keeps no copy of them.

        `change` is given a batch, and the position in the day of its first row.
        """
        with self.partition as partition:
            rewritten: list[DataFile] = []
            columns = dict(self.manifest.columns) if len(files) < len(self.files) else {}
            for file, start in self.starts().items():
                writer = partition.writer()
                for batch in read_files(partition.store, [file]) if file in files else ():
                    writer.write(change(batch, start))
                    start += len(batch)
                written = writer.finish()
                columns |= writer.columns
                rewritten += written if written and checksums(written) != checksums([file]) else [file]
            revised: dict[str, Any] = {}
            if self.is_current and erasures > self.manifest.erasures:
                # Even with nothing to erase, the commit makes a run that began earlier start again.
                revised["erasures"] = erasures
            if tuple(rewritten) != self.files or tuple(inputs) != self.manifest.inputs:
                revised |= {
                    "files": tuple(rewritten),
                    "inputs": tuple(inputs),
                    "columns": columns,
                    "is_rewritten": True,
                    "former_versions": (*self.manifest.former_versions, self.manifest.version),
                }
            if revised:
                partition.commit(self.manifest.model_copy(update=revised), at=self.manifest.committed_at)


def stored_revisions(table: Table[Any], lake: Lake) -> list[Revision]:
    place = ("revisions", table.source.name, table.name)
    revised = {key.partition("/revision=")[0] for key in lake.store.sizes(table_folder(*place))}

    def of_day(day: date) -> list[Revision]:
        raw = lake.raw(table, day)
        partitions = raw.revisions() if day_folder(*place, day) in revised else [raw]
        return [Revision(each, each.manifest, each is raw) for each in partitions if each.manifest]

    return [each for found in lake.store.map(of_day, lake.raw_days(table)) for each in found]


def stored_rows(revisions: Iterable[Revision], lake: Lake) -> Iterator[pa.RecordBatch]:
    """All their rows in order, with those of small days joined."""
    return rebatch(filter(len, lake.read([file for each in revisions for file in each.files])))


def stored_originals(table: Table[Any], lake: Lake) -> set[str]:
    folder = table_folder("originals", table.source.name, table.name)
    return set(lake.store.sizes(folder.rpartition("/")[0] if table.source.config.keeps_pages else folder))


def delete_originals(table: Table[Any], lake: Lake, keys: Collection[str]) -> None:
    if keys and table.config.capture is Capture.GROWING_FILE:
        lake.store.delete([arrivals_key(table)])  # It points to the copies, and is made again from the file.
    # What sweeps have noted of rows' checksums could confirm a guess at an erased or masked value.
    noted = lake.store.sizes(table_folder("checksums", table.source.name, table.name))
    lake.store.delete(sorted([*keys, *noted]))
