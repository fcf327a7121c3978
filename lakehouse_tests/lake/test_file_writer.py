"""Large batches, which are encoded on a second thread."""

import numpy as np
import pyarrow as pa
import pytest

from lakehouse.errors import TransientError
from lakehouse.lake import parquet
from lakehouse.lake.folder_store import FolderStore, FolderUpload


def rising(*sizes):
    bounds = np.cumsum(sizes)
    return [pa.record_batch({"n": each.copy()}) for each in np.split(np.arange(bounds[-1]), bounds[:-1])]


def test_large_and_small_batches_keep_their_order_across_files(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "FILE_BYTES", 2**20)
    writer = parquet.FileWriter(store := FolderStore(tmp_path), "part")
    for batch in (batches := rising(200_000, 3, 200_000, 200_000, 1, 200_000)):
        writer.write(batch)
    writer.publish()
    assert [file.rows for file in writer.finish()] == [400_003, 400_001]
    assert pa.concat_batches(list(parquet.read_files(store, writer.finish()))) == pa.concat_batches(batches)


def test_a_file_whose_last_batch_failed_is_never_published(tmp_path, monkeypatch):
    def refuse(*_):
        raise TransientError("The disk is full.")

    writer = parquet.FileWriter(FolderStore(tmp_path), "part")
    with monkeypatch.context() as patch:
        patch.setattr(FolderUpload, "write", refuse)
        writer.write(*rising(200_000))
        with pytest.raises(TransientError):
            writer.finish()
    with pytest.raises(TransientError):
        writer.publish()
    writer.discard()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
