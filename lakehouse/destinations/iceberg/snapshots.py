"""Turns a list of data files into a table's next snapshot, and says which old ones to keep."""

import time
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise
from posixpath import basename
from typing import Any

from pyiceberg.io import FileIO
from pyiceberg.manifest import (
    DataFile,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from lakehouse.destinations.iceberg.storage import make_durable, new_stem

HOUR_MS = 3_600_000
_LATEST_KEPT = 20
_MOST_MANIFESTS = 8


def manifests(io: FileIO, snapshot: Snapshot | None) -> dict[ManifestFile, list[ManifestEntry]]:
    """With the entries of their live files."""
    return {each: _entries(io, each) for each in (snapshot.manifests(io) if snapshot else ())}


@lru_cache(maxsize=128)
def _entries(io: FileIO, manifest: ManifestFile) -> list[ManifestEntry]:
    return manifest.fetch_manifest_entry(io)


def live_files(io: FileIO, snapshot: Snapshot | None) -> list[DataFile]:
    return [entry.data_file for entries in manifests(io, snapshot).values() for entry in entries]


def write_snapshot(
    io: FileIO,
    metadata: TableMetadata,
    schema: Schema,
    files: Sequence[DataFile],
    *,
    keeps_rows: bool = False,
) -> Snapshot:
    """The snapshot that follows the current one and has these files. Untouched manifests are shared."""
    snapshot_id, parent_id = metadata.new_snapshot_id(), metadata.current_snapshot_id
    before, wanted = manifests(io, metadata.current_snapshot()), set(files)
    shared = {
        manifest: entries
        for manifest, entries in before.items()
        # A deleted file's entry has its bounds, which are values of rows that may have been erased.
        if not manifest.deleted_files_count and all(entry.data_file in wanted for entry in entries)
    }
    if len(shared) > _MOST_MANIFESTS:
        shared = {}
    carried = [entry for manifest in before if manifest not in shared for entry in before[manifest]]
    former = {entry.data_file for entries in before.values() for entry in entries}
    added, removed = [each for each in files if each not in former], former - wanted

    def entry(status: ManifestEntryStatus, file: DataFile, old: ManifestEntry | None = None) -> ManifestEntry:
        return ManifestEntry.from_args(
            status=status,
            snapshot_id=old.snapshot_id if old and file in wanted else snapshot_id,
            sequence_number=old.sequence_number if old else None,
            file_sequence_number=old.file_sequence_number if old else None,
            data_file=file,
        )

    groups: dict[tuple[int, bool], list[ManifestEntry]] = {}
    for old in (each for each in carried if not each.data_file.content):
        file, is_live = old.data_file, old.data_file in wanted
        status = ManifestEntryStatus.EXISTING if is_live else ManifestEntryStatus.DELETED
        groups.setdefault((file.spec_id, is_live), []).append(entry(status, file, old))
    for file in added:
        groups.setdefault((file.spec_id, True), []).append(entry(ManifestEntryStatus.ADDED, file))
    listed, stem = list(shared), f"{metadata.location}/metadata/{new_stem(metadata)}"
    for number, ((spec_id, _), entries) in enumerate(groups.items()):
        output = io.new_output(f"{stem}-m{number}.avro")
        with write_manifest(2, metadata.specs()[spec_id], schema, output, snapshot_id, "deflate") as writer:
            for each in entries:
                writer.add_entry(each)
        make_durable(output.location)
        listed.append(writer.to_manifest_file())
    number, output = metadata.next_sequence_number(), io.new_output(f"{stem}-snap.avro")
    with write_manifest_list(2, output, snapshot_id, parent_id, number, "deflate") as list_writer:
        list_writer.add_manifests(listed)
    make_durable(output.location)

    operation = Operation.APPEND if not removed else Operation.OVERWRITE if added else Operation.DELETE
    totals = dict.fromkeys(("total-delete-files", "total-position-deletes", "total-equality-deletes"), "0")
    totals |= _counts("added", added) | _counts("deleted", removed) | _counts("total", files)
    return Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent_id,
        sequence_number=number,
        # Java's library refuses a table whose times run backwards, as they would after a wrong clock.
        timestamp_ms=max(int(time.time() * 1000), metadata.last_updated_ms + 1),
        manifest_list=output.location,
        summary=Summary(Operation.REPLACE if keeps_rows else operation, **totals),
        schema_id=schema.schema_id,
    )


def _counts(word: str, files: Collection[DataFile]) -> dict[str, Any]:
    return {
        f"{word}-data-files": str(len(files)),
        f"{word}-records": str(sum(each.record_count for each in files)),
        f"{word.replace('deleted', 'removed')}-files-size": str(sum(x.file_size_in_bytes for x in files)),
    }


def expired(metadata: TableMetadata, kept_for: timedelta, now_ms: int) -> set[int]:
    """Those replaced too long ago, and all but the latest few and each hour's first. Tags keep theirs."""
    ordered = sorted(metadata.snapshots, key=lambda each: each.sequence_number or 0)
    oldest_ms, hour, found = now_ms - kept_for.total_seconds() * 1000, None, set()
    for at, (snapshot, successor) in enumerate(pairwise(ordered)):
        is_thinned = snapshot.timestamp_ms // HOUR_MS == hour and at < len(ordered) - _LATEST_KEPT
        if successor.timestamp_ms < oldest_ms or is_thinned:
            found.add(snapshot.snapshot_id)
        else:
            hour = snapshot.timestamp_ms // HOUR_MS
    return found - {ref.snapshot_id for ref in metadata.refs.values()}


def referenced_names(io: FileIO, metadata: TableMetadata) -> Iterator[str]:
    """The name of each file that the metadata leads to. Engines spell one folder in several ways."""
    yield from (basename(each.metadata_file) for each in metadata.metadata_log)
    yield from (basename(x.statistics_path) for x in (*metadata.statistics, *metadata.partition_statistics))
    yield from (basename(each.manifest_list) for each in metadata.snapshots)
    for manifest in {each for snapshot in metadata.snapshots for each in snapshot.manifests(io)}:
        yield basename(manifest.manifest_path)
        yield from (basename(entry.data_file.file_path) for entry in _entries(io, manifest))
