"""A local cache of the lake's manifests, so that reading years of days costs only a listing.

A copy is used only while the listing shows its tag, and it holds no value of any row.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import orjson

from lakehouse.lake.manifest import fingerprint, parse_document
from lakehouse.lake.partition import Kind
from lakehouse.lake.store import Store

Copies = dict[str, list[str]]
"""A tag and a document for each key."""


class ManifestCache:
    """Keeps one local JSON file for each table's folder in the lake."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder

    def read(self, model: type[Kind], folder: str, tags: Mapping[str, str | None]) -> tuple[list[Kind], bool]:
        """A folder's manifests without previews, samples, reasons and warnings, and if all were copies."""
        path = self._folder / f"{fingerprint(self._store.url(folder))}.json"
        known = _load(path)
        copies = {key: known[key] for key, tag in tags.items() if key in known and known[key][0] == tag}
        changed = [key for key in tags if key not in copies]
        for key, stored in zip(changed, self._store.map(self._store.get, changed), strict=True):
            if stored:
                parse_document(model, stored.data, key)  # Refuses one that is damaged.
                # Should it have changed since the listing, the next one shows another tag.
                copies[key] = [
                    tags[key] or "",
                    orjson.dumps(_without_values(orjson.loads(stored.data))).decode(),
                ]
        if copies != known:
            _save(path, copies)
        return [parse_document(model, copies[key][1].encode(), key) for key in sorted(copies)], not changed


def _without_values(manifest: dict[str, Any]) -> dict[str, Any]:
    for quoting in ("profile", "reasons", "warnings"):
        manifest.pop(quoting, None)
    for check in manifest.get("checks", ()):
        check.update(observed="", samples=[])
    return manifest


def _load(path: Path) -> Copies:
    try:
        return orjson.loads(path.read_bytes())
    except (OSError, orjson.JSONDecodeError):
        return {}


def _save(path: Path, copies: Copies) -> None:
    with suppress(OSError):  # A project may be in a folder that cannot be written to.
        path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            try:
                draft.write(orjson.dumps(copies))
                draft.flush()
                Path(draft.name).replace(path)
            finally:
                Path(draft.name).unlink(missing_ok=True)
