"""Compares the lake's files with their manifests: missing, altered and unlisted files."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import date
from typing import cast

from lakehouse.errors import ConflictError, SetupError
from lakehouse.insight.verify.evidence import Difference, Evidence, Place
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import MANIFEST_NAME, DataFile, Manifest, day_of, parse_document, table_folder
from lakehouse.lake.store import Store

_FROM_BACKUP = "restore it from a backup"


def compare_files(evidence: Evidence, lake: Lake) -> Iterator[Difference]:
    for (place, day), error in evidence.damaged.items():
        if evidence.covers(day):
            then = evidence.raw_remedy if place == "raw" else evidence.run_remedy(day)
            yield evidence.difference(day, place, error, f"delete it, then: {then}")
    days = [*evidence.raws.values(), *evidence.cleans.values()]
    chosen = [manifest for manifest in days if evidence.covers(manifest.ds)]
    listed = [file for manifest in chosen for file in _files_of(manifest)]
    yield from _compare_contents(evidence, lake.store, listed)
    yield from _extra_files(evidence, lake, {file.key for file in listed})
    yield from _compare_copies(evidence, lake.store, chosen)
    yield from _compare_revisions(evidence, lake)
    yield from _compare_originals(evidence, lake.store)


def _files_of(manifest: Manifest) -> list[DataFile]:
    return [*manifest.files, *(file for files in manifest.dependents().values() for file in files)]


def _compare_contents(evidence: Evidence, store: Store, files: list[DataFile]) -> Iterator[Difference]:
    faults = store.map(lambda file: _fault(store, file.key, file.sha256), files)
    return (_about(evidence, file.key, fault) for file, fault in zip(files, faults, strict=True) if fault)


def _fault(store: Store, key: str, sha256: str) -> str | None:
    digest = hashlib.sha256()
    try:
        for chunk in store.chunks(key):
            digest.update(chunk)
    except ConflictError:
        return "is missing"
    return None if digest.hexdigest().startswith(sha256) else "is altered"


def _extra_files(evidence: Evidence, lake: Lake, listed: set[str]) -> Iterator[Difference]:
    """A plain glob would read these as rows."""
    table = evidence.table
    flats = [*lake.record(table).tables, *(flat for each in evidence.cleans.values() for flat in each.tables)]
    folders = [("raw", table.name), ("rejected", table.name)]
    folders += [("clean", name) for name in sorted({table.name, *(flat.name for flat in flats)})]
    for layer, name in folders:
        manifests = evidence.raws if layer == "raw" else evidence.cleans
        for key in sorted(lake.store.sizes(table_folder(layer, table.source.name, name)).keys() - listed):
            day, file_name = day_of(key), key.rpartition("/")[2]
            is_explained = ("raw" if layer == "raw" else "clean", day) in evidence.damaged
            if (
                file_name == MANIFEST_NAME
                or file_name.startswith(".")
                or is_explained
                or not evidence.covers(day)
            ):
                continue
            if day is None or day in manifests:
                yield _about(evidence, key, "is in no manifest", "move it out of the lake")
            else:
                is_crash = layer == "raw" and day not in evidence.cleans and day not in evidence.loaded
                remedy = evidence.run_remedy(day) if is_crash else None
                yield _about(evidence, key, "is in a day that has no manifest", remedy)


def _compare_copies(evidence: Evidence, store: Store, manifests: Iterable[Manifest]) -> Iterator[Difference]:
    """The folders of children and rejected rows each have a manifest of their own, for other readers."""
    copies = {
        f"{folder}/{MANIFEST_NAME}": files
        for manifest in manifests
        for folder, files in manifest.dependents().items()
        if files
    }
    for (key, files), stored in zip(copies.items(), store.map(store.get, copies), strict=True):
        if stored is None:
            yield _about(evidence, key, "is missing")
        elif _listed_in(stored.data, key) != files:
            yield _about(evidence, key, "is altered")


def _listed_in(data: bytes, key: str) -> tuple[DataFile, ...] | None:
    try:
        return parse_document(Manifest, data, key).files
    except SetupError:
        return None


def _compare_revisions(evidence: Evidence, lake: Lake) -> Iterator[Difference]:
    def kept_files(day: date) -> list[DataFile] | Difference:
        try:
            kept = lake.raw(evidence.table, day).kept_revisions().values()
        except SetupError as error:
            return evidence.difference(day, "revisions", str(error), _FROM_BACKUP)
        return [file for each in kept for file in each.files]

    revised = [day for day, raw in evidence.raws.items() if raw.revision > 1 and evidence.covers(day)]
    found = list(lake.store.map(kept_files, revised))
    yield from (each for each in found if isinstance(each, Difference))
    files = [file for each in found if isinstance(each, list) for file in each]
    if any(_compare_contents(evidence, lake.store, files)):  # A run may have dropped a revision meanwhile.
        files = [file for each in map(kept_files, revised) if isinstance(each, list) for file in each]
        yield from _compare_contents(evidence, lake.store, files)


def _compare_originals(evidence: Evidence, store: Store) -> Iterator[Difference]:
    """A copy is named by the start of its checksum."""
    originals: dict[str, date] = {
        each.original: day
        for day, raw in evidence.raws.items()
        for each in raw.inputs
        if each.original and evidence.covers(day)
    }
    faults = store.map(lambda key: _fault(store, key, key.rpartition("/")[2].partition("-")[0]), originals)
    for (key, day), fault in zip(originals.items(), faults, strict=True):
        if fault:
            yield evidence.difference(day, "originals", f"{key} {fault}", _FROM_BACKUP)


def _about(evidence: Evidence, key: str, fault: str, remedy: str | None = None) -> Difference:
    layer, source, name, *_ = key.split("/")
    day = day_of(key)
    if remedy is None and layer in ("clean", "rejected"):
        remedy = evidence.rebuild_remedy
    elif remedy is None and layer == "raw" and day:
        # Only a change of size shows without reading the file, so an altered one may look whole to a run.
        remedy = f"delete it, then: {evidence.raw_remedy}" if fault == "is altered" else evidence.raw_remedy
    elif remedy is None:
        remedy = _FROM_BACKUP
    return Difference(f"{source}.{name}", day, cast(Place, layer), f"{key} {fault}", remedy)
