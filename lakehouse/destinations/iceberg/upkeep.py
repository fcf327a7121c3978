"""Finds and deletes the files that no snapshot of a table needs."""

import time
from posixpath import basename

from pyiceberg.table import Table

from lakehouse.destinations.iceberg.snapshots import HOUR_MS, referenced_names
from lakehouse.destinations.iceberg.storage import delete_files, listing, mark_of, storage_errors

# The snapshots of a busy hour expire early, all but its first. This lets their readers finish.
GRACE_SECONDS = 3 * 3600


def is_due(table: Table) -> bool:
    """A table's first commit in an hour also deletes its orphan files, so they need no scheduler."""
    snapshot = table.current_snapshot()
    return bool(snapshot and snapshot.timestamp_ms // HOUR_MS != time.time() * 1000 // HOUR_MS)


@storage_errors()
def all_files(table: Table) -> dict[str, float]:
    return listing(table.io, f"{table.location()}/data") | listing(table.io, f"{table.location()}/metadata")


def old_files(table: Table) -> list[str]:
    """To be listed before a commit, and deleted after it: whoever was still writing one has then lost.

    Another catalog may have a table in the same folder, and its files are left out.
    """
    found, latest = all_files(table), time.time() - GRACE_SECONDS
    others = {basename(each)[:8] for each in found if each.endswith("-snap.avro")} - {mark_of(table.metadata)}
    return [x for x in found if found[x] < latest and not any(mark in basename(x) for mark in others)]


@storage_errors()
def orphans(table: Table, files: list[str]) -> list[str]:
    if not files:
        return []
    needed = {basename(table.metadata_location), *referenced_names(table.io, table.metadata)}
    needed.update(map(basename, table.properties.values()))  # The journal's plan.
    return [each for each in files if basename(each) not in needed]


@storage_errors()
def delete_orphans(table: Table, files: list[str]) -> int:
    delete_files(table.io, found := orphans(table, files))
    return len(found)
