"""One table's day in one layer, and the commit that changes it."""

import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Generic, Self, TypeVar

from lakehouse.config import days
from lakehouse.errors import ConflictError
from lakehouse.lake.manifest import MANIFEST_NAME, DataFile, Manifest, day_folder
from lakehouse.lake.parquet import FileWriter
from lakehouse.lake.store import Store, discarded

Kind = TypeVar("Kind", bound=Manifest)

_PART_NAME = re.compile(r"/part-(\d+)-[^/]*\.parquet$")


class Partition(Generic[Kind]):
    """A day's folder and its manifest, read once. A commit fails if another has been made since.

    Use it in a `with` block when writing, so that files which were not committed are dropped.
    """

    def __init__(
        self, store: Store, model: type[Kind], layer: str, source: str, table: str, day: date, below: str = ""
    ) -> None:
        self.store = store
        self.day = day
        self.folder = day_folder(layer, source, table, day) + (below and f"/{below}")
        self._manifest_key = f"{self.folder}/{MANIFEST_NAME}"
        self._model = model
        self._writers: list[FileWriter] = []
        self.manifest: Kind | None = None
        self._tag: str | None = None
        self._read_manifest()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def writer(self, folder: str | None = None) -> FileWriter:
        """Files for the next commit, here or in a folder that the manifest lists among its dependents."""
        self._writers.append(FileWriter(self.store, self._next_prefix(folder or self.folder)))
        return self._writers[-1]

    def discard(self) -> None:
        while self._writers:
            self._writers.pop().discard()

    def publish_files(self) -> None:
        """Makes the written files readable ahead of their commit."""
        for writer in self._writers:
            writer.publish()

    def commit(self, manifest: Kind, *, at: datetime | None = None, above: int = 0) -> Kind:
        """Publishes the files that the manifest lists, then the manifest, then removes what it replaces.

        `above` is a commit that a lost manifest is known to have reached.
        """
        number = max(self._commit, above) + 1
        manifest = manifest.model_copy(update={"commit": number, "committed_at": at or days.now()})
        listed = {file.key for files in self._folders(manifest).values() for file in files}
        for writer in self._writers:
            if any(file.key in listed for file in writer.finish()):
                writer.publish()
        self.discard()
        former_folders = list(self._folders(self.manifest)) if self.manifest else []
        try:
            self._tag = self.store.swap(self._manifest_key, manifest.to_bytes(), self._tag)
        except ConflictError:
            self._read_manifest()
            self._remove_unlisted(self._present(self._folders(manifest)), has_lost_race=True)
            raise
        self.manifest = manifest
        self._clean_up(former_folders)
        return manifest

    def tidy(self) -> None:
        """Finishes what a crashed writer left, so that the folders hold exactly the current files."""
        if self.manifest and self._remove_unlisted(self._present()):
            self.fence()

    def fence(self) -> None:
        """Takes the next commit, so that files which others have written for it will never be listed."""
        if self.manifest:
            with suppress(ConflictError):
                self.commit(self.manifest, at=self.manifest.committed_at)

    def withdraw(self) -> None:
        """Deletes the day. Its manifest goes last, so that after a crash it can be withdrawn again."""
        if self.manifest:
            keys = [key for folder in self._folders(self.manifest) for key in self.store.sizes(folder)]
            self.store.delete([key for key in keys if key != self._manifest_key])
            self.store.delete([self._manifest_key])
            self._read_manifest()

    @property
    def _commit(self) -> int:
        return self.manifest.commit if self.manifest else 0

    def _next_prefix(self, folder: str) -> str:
        return f"{folder}/part-{self._commit + 1:04}-{secrets.token_hex(4)}"

    def _read_manifest(self) -> None:
        self.manifest, self._tag = self.store.document(self._model, self._manifest_key)

    def _clean_up(self, former_folders: Iterable[str]) -> None:
        """What follows a commit, and that the next writer's commit may overtake."""
        while manifest := self.manifest:
            tag, present = self._tag, self._present(former_folders)
            folders = self._folders(manifest)
            missing = [
                file.key for each in folders for file in folders[each] if file.key not in present[each]
            ]
            self._remove_unlisted(present, describe_dependents=True)
            if not (missing or any(manifest.dependents().values())):
                return
            # The copies of the manifest are plain writes, which may have replaced newer ones.
            self._read_manifest()
            if self._tag == tag:
                # A day without a manifest cannot be fenced, so an erasure may take its files for a crash's.
                if missing and manifest.commit == 1:
                    self.withdraw()
                    raise discarded(missing[0])
                return

    def _present(self, other_folders: Iterable[str] = ()) -> dict[str, dict[str, int]]:
        """What the manifest's folders, and some others, hold now."""
        folders = dict.fromkeys([*other_folders, *(self._folders(self.manifest) if self.manifest else ())])
        return dict(zip(folders, self.store.map(self.store.sizes, folders), strict=True))

    def _folders(self, manifest: Manifest) -> dict[str, tuple[DataFile, ...]]:
        return {self.folder: manifest.files, **manifest.dependents()}

    def _remove_unlisted(
        self,
        folders: Mapping[str, Mapping[str, int]],
        *,
        describe_dependents: bool = False,
        has_lost_race: bool = False,
    ) -> bool:
        """Returns whether files remain that were written for a commit which has not happened yet."""
        if self.manifest is None:
            return False
        awaits_commit = False
        for folder, present in folders.items():
            files = self._folders(self.manifest).get(folder, ())
            unlisted = present.keys() - {file.key for file in files}
            commits = {key: int(match[1]) for key in unlisted if (match := _PART_NAME.search(key))}
            outdated = [key for key, commit in commits.items() if commit <= self._commit]
            awaits_commit |= len(outdated) < len(commits)
            key = f"{folder}/{MANIFEST_NAME}"
            if folder != self.folder and not files and key in present:
                outdated.append(key)
            elif folder != self.folder and files and (describe_dependents or outdated or key not in present):
                self.store.put(key, _describe(self.manifest, folder, files).to_bytes())
            if commits and not has_lost_race:
                self._keep_orphans(list(commits))
            self.store.delete(outdated)
        return awaits_commit

    def _keep_orphans(self, keys: list[str]) -> None:
        """These files are in no manifest, and will be removed. Only raw's cannot be made again."""


def _describe(manifest: Manifest, folder: str, files: tuple[DataFile, ...]) -> Manifest:
    """A dependent folder's own manifest: a copy, for other readers, of what the real one says about it."""
    shared = {name: getattr(manifest, name) for name in Manifest.model_fields}
    return Manifest(**shared | {"table": folder.split("/")[2], "files": files})
