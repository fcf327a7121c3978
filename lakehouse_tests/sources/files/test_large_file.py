"""A large file, which is hashed while it is parsed."""

import hashlib
import json
import os

import pytest

from lakehouse.sources.files import reader
from lakehouse_tests.project import D1, ProjectFolder


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_the_checksum_is_that_of_the_rows_that_were_loaded(tmp_path, monkeypatch, is_rewritten):
    project = ProjectFolder(tmp_path)
    project.source("s", type="files", url="in", tables={"t": {"path": "{ds}.csv"}})
    path, pread, positions = project.write(f"in/{D1}.csv", "n\n111\n222\n"), os.pread, []
    os.utime(path, (1, 1))

    def overtaken_once(descriptor, size, position):
        positions.append(position)
        if is_rewritten and positions == [0, 4]:
            with path.open("r+") as file:  # Emptied first, it could be caught by its size instead.
                file.write("n\n333\n444\n")
            os.utime(path, (2, 2))
        return pread(descriptor, size, position)

    monkeypatch.setattr(reader, "_LARGE_BYTES", 1)
    monkeypatch.setattr(reader, "BATCH_BYTES", 4)
    monkeypatch.setattr(os, "pread", overtaken_once)
    project.run("--date", D1)

    assert positions == [0, 4, 8] * (1 + is_rewritten)
    assert project.sql("SELECT n FROM s.t ORDER BY n") == (
        [(333,), (444,)] if is_rewritten else [(111,), (222,)]
    )
    [read] = json.loads((tmp_path / f"lake/raw/s/t/ds={D1}/_manifest.json").read_text())["inputs"]
    assert read["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
