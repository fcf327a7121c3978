"""Parses the files of a growing table, and sorts their rows into days."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing

import pyarrow as pa

from lakehouse.errors import DataError
from lakehouse.lake.manifest import InputFile, fingerprint
from lakehouse.pipeline.extract.files.cut_off import refuse_cut_off
from lakehouse.pipeline.extract.files.extractor import FileExtractor
from lakehouse.pipeline.extract.files.ingestion import describe
from lakehouse.pipeline.extract.files.repeats import EarlierArrivals
from lakehouse.sources.day_spool import DaySpool
from lakehouse.sources.files.locations.location import Entry
from lakehouse.sources.files.reader import Download

_last_splits: dict[str, tuple[tuple[str, str], DaySpool]] = {}
"""By table. A run's planning and each range of its days have their own extractors, and need one split."""


def last_split(extractor: FileExtractor, sha256: str) -> DaySpool | None:
    """The table's last split in this process, if it is of these files and of the present options."""
    last = _last_splits.get(extractor.lake.store.url(extractor.progress_key))
    return last[1] if last and last[0] == (sha256, extractor.ingestion.parsed_with) else None


def split_files(
    extractor: FileExtractor, entries: Sequence[Entry], whole: Mapping[str, int]
) -> tuple[list[InputFile], DaySpool]:
    """`whole` has the former sizes of the files, by which one that is cut off is known."""
    versions: list[InputFile] = []
    repeats = EarlierArrivals((), (), extractor.is_listed, extractor.table.config, extractor.remark)
    fetched: list[Entry] = []

    def batches(downloads: Iterable[Download]) -> Iterator[pa.RecordBatch]:
        for download in downloads:
            fetched.append(download.entry)
            if download.file.seek(0, os.SEEK_END):  # A log is empty just after it was rotated.
                refuse_cut_off(download, whole.get(download.entry.name, 0), extractor.table.config)
            rows = 0
            for batch in (
                extractor.files.parse(extractor.table, download) if repeats.first_new_line(download) else ()
            ):
                rows += len(batch)
                yield batch
            versions.append(describe(download, rows))
            repeats.note(versions[-1])

    with closing(extractor.ingestion.fetch(entries)) as downloads, extractor.privacy_filter.hiding_values():
        try:
            split = DaySpool(extractor.table, batches(downloads))
            if split.cursor_days == {None}:
                cursor = extractor.table.config.cursor
                raise DataError(f"{entries[-1].name}: no row has a date or a time in `cursor: {cursor}`.")
        except DataError:
            is_parsed = len(versions) == len(fetched) < len(entries)  # The next download failed.
            if not is_parsed and fetched[-1].original and not entries[len(fetched) - 1].original:
                extractor.ingestion.originals.note_untaken(fetched[-1:], fetched[-1].name)
            raise
    version = (joint_sha256(versions), extractor.ingestion.parsed_with)
    _last_splits[extractor.lake.store.url(extractor.progress_key)] = (version, split)
    return versions, split


def joint_sha256(versions: Sequence[InputFile]) -> str:
    return (
        versions[0].sha256
        if len(versions) == 1
        else fingerprint({each.name: each.sha256 for each in versions})
    )
