"""The lake's record of what the files of a growing table held, day by day, when they were last read."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import date

import pyarrow as pa

from lakehouse.core.columns.raw import RAW_FILE, RAW_LINE
from lakehouse.core.columns.schema import Record
from lakehouse.core.streams import rebatch
from lakehouse.lake.manifest import Versioned, fingerprint
from lakehouse.pipeline.extract.files.cut_off import whole_bytes
from lakehouse.pipeline.extract.files.extractor import FileExtractor
from lakehouse.pipeline.extract.files.resent import refuse_overlapping
from lakehouse.pipeline.extract.files.splitting import joint_sha256, split_files
from lakehouse.sources.files.locations.location import Entry


class DayPart(Record):
    """A day's part of the newest version of the file that held the day."""

    digest: str
    sha256: str
    original: str | None


class Summary(Versioned):
    """What the file held when it was last read, so that an unchanged file need not be read again."""

    name: str = ""
    stamp: str = ""
    sha256: str = ""
    parsed_with: str = ""
    shares: Mapping[date, DayPart] = {}
    has_several: bool = False
    """Several files have been there at once. Until then, a file of a new name is the next version."""
    whole_bytes: Mapping[str, int] = {}
    copies: Mapping[str, str] = {}
    """With several: the lake's newest copy of each."""

    @property
    def originals(self) -> set[str]:
        return {*self.copies.values(), *(share.original for share in self.shares.values() if share.original)}

    def without(self, day: date) -> "Summary":
        shares = {other: share for other, share in self.shares.items() if other != day}
        return self.model_copy(update={"shares": shares})


def name_and_stamp(extractor: FileExtractor, entries: Sequence[Entry]) -> tuple[str, str]:
    """One name and one stamp for them all."""
    if len(entries) == 1:
        return entries[0].name, entries[0].stamp
    stamps = {entry.name: entry.stamp for entry in entries}
    return extractor.table.config.path, fingerprint(stamps) if all(stamps.values()) else ""


def summarize(extractor: FileExtractor, former: Summary, entries: Sequence[Entry]) -> Summary:
    """Reads the files. Days that they no longer cover keep their part of `former`."""
    versions, split = split_files(extractor, entries, {} if extractor.options.refresh else former.whole_bytes)
    if not (extractor.table.config.key or extractor.table.config.copies == "load"):
        refuse_overlapping(split)
    sha256, (name, stamp) = joint_sha256(versions), name_and_stamp(extractor, entries)
    has_several = former.has_several or len(extractor.listing()) > 1
    original = None if has_several else versions[0].original
    copies = {each.name: each.original for each in versions if has_several and each.original}
    ignored = (RAW_LINE, RAW_FILE) if "*" in extractor.table.config.path and not has_several else (RAW_LINE,)
    shares = {
        day: DayPart(digest=_digest(split.read(day), ignored), sha256=sha256, original=original)
        for day in split.days
    }
    if not (has_several or None in split.cursor_days):
        # A file that still has an earlier day just as it was has not dropped later ones for their age.
        last = {day: share.digest for day, share in former.shares.items() if share.sha256 == former.sha256}
        intact = min((day for day in shares if shares[day].digest == last.get(day)), default=date.max)
        emptied = DayPart(digest=_digest((), ignored), sha256=sha256, original=None)
        shares |= {day: emptied for day in last if day not in shares and intact < day < max(shares)}
    today = extractor.table.source.project.today()
    past = {day: share for day, share in former.shares.items() if day <= today and share.sha256 != sha256}
    return Summary(
        name=name,
        stamp=stamp,
        sha256=sha256,
        parsed_with=extractor.ingestion.parsed_with,
        shares={**past, **shares},
        has_several=has_several,
        whole_bytes=whole_bytes(versions),
        copies={**former.copies, **copies},
    )


def _digest(batches: Iterable[pa.RecordBatch], ignored: Container[str]) -> str:
    """Stays the same when rows only move to other lines."""
    digest = hashlib.sha256()
    for batch in rebatch(batches):
        values = batch.select([name for name in batch.schema.names if name not in ignored])
        digest.update(values.schema.serialize())
        digest.update(values.serialize())
    return digest.hexdigest()[:32]
