"""The entry point to a project's lake."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa

from lakehouse.config.project import Project, Table
from lakehouse.errors import SetupError
from lakehouse.lake.erasures import count_erasures
from lakehouse.lake.folder_store import FolderStore
from lakehouse.lake.manifest import (
    MANIFEST_NAME,
    CleanManifest,
    DataFile,
    FailureManifest,
    Manifest,
    RawManifest,
    table_folder,
)
from lakehouse.lake.manifest_cache import ManifestCache
from lakehouse.lake.parquet import read_files
from lakehouse.lake.partition import Kind, Partition
from lakehouse.lake.raw_day import RawDay
from lakehouse.lake.run_log import RunLog
from lakehouse.lake.store import FileInfo, Store
from lakehouse.lake.table_record import TableRecord
from lakehouse.lake.withholding import Described, for_showing

_MANIFEST_KEY = re.compile(rf"/ds=\d{{4}}-\d\d-\d\d/{re.escape(MANIFEST_NAME)}$")
_PART_KEY = re.compile(r"/ds=(\d{4}-\d\d-\d\d)/part-[^/]*$")
_LEAST_CACHED_FROM_DISK = 16
_BUCKETS = WeakValueDictionary[tuple[Project, int], Store]()
"""The parts of a run share a client and its connections, for as long as one of them has the lake open."""


class Lake:
    """Gives each table's partitions, manifests and schema, and reads their files."""

    def __init__(self, store: Store, cache: ManifestCache | None = None) -> None:
        self.store = store
        self.run_log = RunLog(store)
        self._cache = cache
        self._erasures: dict[Table[Any], int] = {}

    def raw(self, table: Table[Any], day: date) -> RawDay:
        return RawDay(self.store, table, day, self.note_erasures(table))

    def note_erasures(self, table: Table[Any]) -> int:
        """Their number when this was first asked, which must be before the source is read."""
        if table not in self._erasures:
            self._erasures[table] = count_erasures(self.store, table)
        return self._erasures[table]

    def clean(self, table: Table[Any], day: date) -> Partition[CleanManifest]:
        return self._described(CleanManifest, "clean", table, day)

    def failure(self, table: Table[Any], day: date) -> Partition[FailureManifest]:
        return self._described(FailureManifest, "failed", table, day)

    def record(self, table: Table[Any]) -> TableRecord:
        return TableRecord(self.store, table)

    def raw_days(self, table: Table[Any]) -> dict[date, RawManifest]:
        return self._summaries(RawManifest, table_folder("raw", table.source.name, table.name))[0]

    def raw_days_and_files(self, table: Table[Any]) -> tuple[dict[date, RawManifest], dict[str, FileInfo]]:
        """The listing is no older than any of the manifests."""
        listing = self.store.listing(folder := table_folder("raw", table.source.name, table.name))
        raws, are_as_listed = self._summaries(RawManifest, folder, listing)
        return raws, listing if are_as_listed else self.store.listing(folder)

    def clean_days(self, table: Table[Any]) -> dict[date, CleanManifest]:
        folder = table_folder("clean", table.source.name, table.name)
        return _for_showing(self.manifests_in(CleanManifest, folder), table)

    def clean_summaries(
        self, table: Table[Any], listing: Mapping[str, FileInfo] | None = None
    ) -> dict[date, CleanManifest]:
        """Far cheaper, but may lack what quotes rows: previews, samples, reasons and warnings."""
        folder = table_folder("clean", table.source.name, table.name)
        return _for_showing(self._summaries(CleanManifest, folder, listing)[0], table)

    def failed_days(
        self, table: Table[Any], listing: Iterable[str] | None = None
    ) -> dict[date, FailureManifest]:
        folder = table_folder("failed", table.source.name, table.name)
        return _for_showing(self.manifests_in(FailureManifest, folder, listing), table)

    def untidy_days(self, manifests: Mapping[date, Manifest], keys: Iterable[str]) -> set[date]:
        """Days whose folders hold files that no manifest lists, or lack their copy of the manifest.

        `keys` are those in the folder of the manifests' table.
        """
        folders = set()
        listed = {file.key for manifest in manifests.values() for file in manifest.files}
        copies = {}
        for day, manifest in manifests.items():
            for folder, files in manifest.dependents().items():
                folders.add(folder.rpartition("/")[0])
                listed.update(file.key for file in files)
                copies[f"{folder}/{MANIFEST_NAME}"] = (day, bool(files))
        present = {key for sizes in self.store.map(self.store.sizes, folders) for key in sizes}.union(keys)
        orphans = {date.fromisoformat(match[1]) for match in map(_PART_KEY.search, present - listed) if match}
        miscopied = {day for key, (day, is_needed) in copies.items() if is_needed != (key in present)}
        return (orphans & manifests.keys()) | miscopied

    def read(
        self, files: Iterable[DataFile], columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        return read_files(self.store, files, columns)

    def _described(
        self, model: type[Described], layer: str, table: Table[Any], day: date
    ) -> Partition[Described]:
        partition = Partition(self.store, model, layer, table.source.name, table.name, day)
        partition.manifest = partition.manifest and for_showing(partition.manifest, table)
        return partition

    def _summaries(
        self, model: type[Kind], folder: str, listing: Mapping[str, FileInfo] | None = None
    ) -> tuple[dict[date, Kind], bool]:
        """Also says whether they are known to be the very ones that the listing shows."""
        listing = self.store.listing(folder) if listing is None else listing
        tags = {key: file.tag for key, file in listing.items() if _MANIFEST_KEY.search(key)}
        is_cheap = isinstance(self.store, FolderStore) and len(tags) < _LEAST_CACHED_FROM_DISK
        if self._cache is None or is_cheap:
            found, are_as_listed = self.store.documents(model, sorted(tags)), not tags
        else:
            found, are_as_listed = self._cache.read(model, folder, tags)
        return {manifest.ds: manifest for manifest in found}, are_as_listed

    def manifests_in(
        self, model: type[Kind], folder: str, listing: Iterable[str] | None = None
    ) -> dict[date, Kind]:
        keys = sorted(filter(_MANIFEST_KEY.search, self.store.sizes(folder) if listing is None else listing))
        return {manifest.ds: manifest for manifest in self.store.documents(model, keys)}


def _for_showing(manifests: dict[date, Described], table: Table[Any]) -> dict[date, Described]:
    return {day: for_showing(manifest, table) for day, manifest in manifests.items()}


def arrivals_key(table: Table[Any]) -> str:
    """Where the extractor of a table of files keeps what it must remember across days."""
    return f"arrivals/{table.source.name}/{table.name}.{table.config.capture}.json"


def open_lake(project: Project) -> Lake:
    config = project.settings.lake
    url = config.url.resolve() if config.url else project.default_name("lake")
    if url.startswith("s3://"):
        from lakehouse.lake.s3_store import S3Store

        key = (project, os.getpid())
        store = _BUCKETS[key] = _BUCKETS.get(key) or S3Store(url, config)
    elif "://" in url or not url:
        raise SetupError(f"`lake.url` must be a folder or s3://bucket/prefix, and is '{url}'.")
    else:
        store = FolderStore(project.path(url))
    return Lake(store, ManifestCache(store, project.state_folder / "manifests"))
