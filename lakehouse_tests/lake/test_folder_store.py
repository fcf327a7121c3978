"""A copy in a folder is a second name for the file, where the file system has those."""

import errno
from pathlib import Path

import pytest

from lakehouse.errors import ConflictError
from lakehouse.lake.folder_store import FolderStore


def refuse(*_):
    raise OSError(errno.EPERM, "no links here")


@pytest.mark.parametrize("has_links", [True, False])
def test_a_copy_outlives_any_change_to_its_original(tmp_path, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    store = FolderStore(tmp_path)
    store.put("a/one", b"first")
    store.copy("a/one", "b/c/two")
    store.copy("a/one", "b/c/two")
    store.put("a/one", b"second")
    store.delete(["a/one"])

    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"first"]
    assert store.get("b/c/two").data == b"first"
    with pytest.raises(ConflictError, match="a/one is missing"):
        store.copy("a/one", "b/three")
