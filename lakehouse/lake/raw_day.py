"""A raw day: files that never change, and the revisions that newer ones superseded."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any

from lakehouse.config.days import ONE_DAY, Window
from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.errors import ConflictError
from lakehouse.lake.compaction import compacted
from lakehouse.lake.manifest import (
    MANIFEST_NAME,
    DataFile,
    InputFile,
    LogPosition,
    RawManifest,
    RawState,
    checksums,
    day_folder,
    raw_version,
)
from lakehouse.lake.orphans import describe_columns, describe_files, describe_inputs
from lakehouse.lake.partition import Partition
from lakehouse.lake.store import Store, lost_race

_VERSIONS_KEPT = 64


class RawDay(Partition[RawManifest]):
    """A partition of raw. It keeps the former revision whenever rows are replaced."""

    def __init__(self, store: Store, table: Table[Any], day: date, erasures: int) -> None:
        """`erasures` were on record before the source was read, so new rows have been through them."""
        super().__init__(store, RawManifest, "raw", table.source.name, table.name, day)
        self.table = table
        self._erasures = erasures
        self.orphaned_rows = 0
        """Rows that the day's first commit found in files without a manifest, and kept as revision 0."""
        self._revisions_folder = day_folder("revisions", table.source.name, table.name, day)

    @property
    def files(self) -> tuple[DataFile, ...]:
        return self.manifest.files if self.manifest else ()

    @cached_property
    def window(self) -> Window:
        """A day keeps the bounds that it was first read with, and meets its neighbours at theirs.

        So a change of `cursor_timezone` neither skips rows nor repeats them.
        """
        table, window = self.table, self.table.source.window(self.day)
        if not (table.config.cursor and table.config.capture is Capture.WINDOW):
            return window
        if self.manifest:
            return replace(window, cursor_bounds=self.manifest.window, numbers=self.manifest.numbers)
        before, after = self.store.map(
            lambda day: RawDay(self.store, table, day, 0).manifest, [self.day - ONE_DAY, self.day + ONE_DAY]
        )
        start = before.window[1] if before else window.start.astimezone(table.cursor_zone)
        end = after.window[0] if after else window.end.astimezone(table.cursor_zone)
        return replace(window, cursor_bounds=(start, end))

    def publish(
        self,
        files: Iterable[DataFile],
        state: RawState,
        origin: str,
        inputs: Iterable[InputFile] = (),
        parsed_with: str = "",
        log: LogPosition | None = None,
    ) -> RawManifest:
        """Makes `files` the day's content. If that drops a current file, the current revision is kept."""
        files, current = tuple(files), self.manifest
        if current and checksums(files) == checksums(current.files):
            files = current.files
        revision = current.revision if current else 1
        if current and not set(current.files) <= set(files):
            self._keep(current)
            revision += 1
        columns = dict(current.columns) if current and set(current.files) & set(files) else {}
        for writer in self._writers:
            columns |= writer.columns
        if log:
            columns |= describe_columns(self.store, files[len(self.files) :])
        versions = current.versions if current and files == current.files else ()
        if current and current.files and current.files == files[: len(current.files)] != files:
            if state == "open" and not parsed_with:
                self.publish_files()
                files = compacted(self.store, files, self.writer)
            before = current.versions if current.version in current.versions[-1:] else (current.version,)
            versions = (*before, raw_version(files, is_captured=True))[-_VERSIONS_KEPT:]
        manifest = RawManifest(
            source=self.table.source.name,
            table=self.table.name,
            ds=self.day,
            files=files,
            state=state,
            revision=revision,
            window=(self.window.cursor_start, self.window.cursor_end),
            numbers=self.window.numbers,
            origin=origin,
            columns=columns,
            inputs=tuple(inputs),
            parsed_with=parsed_with,
            is_rewritten=bool(current and current.is_rewritten),
            former_versions=current.former_versions if current and files == current.files else (),
            erasures=min(self._erasures, current.erasures) if current else self._erasures,
            versions=versions,
            log=log or (current.log if current else None),
        )
        if (
            current
            and manifest.model_copy(update={"commit": current.commit, "committed_at": current.committed_at})
            == current
        ):
            self.discard()
            self.tidy()
            return current
        return self.commit(manifest)

    def append(self, files: Sequence[DataFile], origin: str, log: LogPosition) -> None:
        """Adds copies of a log's files from elsewhere in the lake."""
        prefix = self._next_prefix(self.folder)
        copies = [
            file.model_copy(update={"key": f"{prefix}-{number:04}.parquet"})
            for number, file in enumerate(files)
        ]
        for file, copy in zip(files, copies, strict=True):
            self.store.copy(file.key, copy.key)
        self.publish(
            [*self.files, *copies], self.manifest.state if self.manifest else "open", origin, log=log
        )

    def kept_revisions(self) -> dict[int, RawManifest]:
        keys = [key for key in self.store.sizes(self._revisions_folder) if key.endswith(MANIFEST_NAME)]
        kept = self.store.documents(RawManifest, keys)
        # A copy is made before the commit that supersedes it, and counts only if that commit has happened.
        superseded = (each for each in kept if not self.manifest or each.revision < self.manifest.revision)
        return {each.revision: each for each in sorted(superseded, key=lambda each: each.revision)}

    def revisions(self) -> list[Partition[RawManifest]]:
        """The kept revisions and then the current one, for erasing and remasking to rewrite."""
        place = ("revisions", self.table.source.name, self.table.name, self.day)
        kept = [
            Partition(self.store, RawManifest, *place, f"revision={each}") for each in self.kept_revisions()
        ]
        return [*kept, self] if self.manifest else kept

    def _keep_orphans(self, keys: list[str]) -> None:
        """Before a first commit, what a crash left looks the same as a day whose manifest is lost."""
        first = self.manifest
        if not first or first.commit > 1 or first.erasures:  # They may hold a person who has been erased.
            return
        orphans = describe_files(self.store, keys)
        if any(file.rows and file.sha256 not in checksums(first.files) for file in orphans):
            with suppress(ConflictError):  # They were a racing run's, which has taken them back.
                described = {
                    "columns": describe_columns(self.store, orphans),
                    "inputs": tuple(describe_inputs(self.store, orphans)) if first.parsed_with else (),
                }
                self._keep(first.model_copy(update={"files": tuple(orphans), "revision": 0, **described}))
                self.orphaned_rows = sum(file.rows for file in orphans)

    def _keep(self, manifest: RawManifest) -> None:
        folder = f"{self._revisions_folder}/revision={manifest.revision}"
        copies = [
            file.model_copy(update={"key": f"{folder}/{file.key.rpartition('/')[2]}"})
            for file in manifest.files
        ]
        key, kept = f"{folder}/{MANIFEST_NAME}", manifest.model_copy(update={"files": tuple(copies)})
        earlier = self.store.get(key)
        for file, copy in zip(manifest.files, copies, strict=True):
            self.store.copy(file.key, copy.key)
        self.store.swap(key, kept.to_bytes(), earlier.tag if earlier else None)
        if not {copy.key for copy in copies} <= self.store.sizes(folder).keys():
            self.store.delete([key])  # Another run has superseded this revision, and dropped it as redundant.
            raise lost_race(key)
