"""HDFS, Google Cloud Storage and Azure."""

from io import BytesIO

import fastavro
import pytest

from lakehouse.sources.files.locations import fsspec_store
from lakehouse_tests.docs.manual import DOCS, blocks
from lakehouse_tests.project import D2, D3
from lakehouse_tests.servers import stores


@pytest.mark.parametrize(
    "store",
    [stores.hdfs, *(pytest.param(each, marks=pytest.mark.slow) for each in (stores.azure, stores.gcs))],
)
def test_new_and_changed_files_are_loaded(landing, store, monkeypatch):
    monkeypatch.setattr(fsspec_store, "BATCH_BYTES", 8)
    with store() as (url, options, put):
        landing.server = {"url": url, "storage_options": options}
        landing.table("{ds}/*.csv")
        put(f"{D2}/a [1].csv", b"id,name\n1,one\n")
        put(f"{D3}/b.csv", b"id,name\n2,two\n")
        landing.take()
        assert landing.select() == [1, 2]
        put(f"{D2}/a [1].csv", b"id,name\n3,six\n")
        landing.take()
        assert landing.select() == [2, 3]

        landing.server["url"] = url.replace("/in", "/on")
        landing.table("{ds}/*.csv")
        assert "is not there" in landing.failures()
    assert landing.select() == [2, 3]


@pytest.mark.slow
def test_the_manuals_avro_files_on_azure_load(landing, monkeypatch):
    (example,) = [each for each in blocks(DOCS / "sources/files.md") if "az://" in each.text]
    landing.write(example.file, example.text)
    schema = {"type": "record", "name": "invoice", "fields": [{"name": "id", "type": "long"}]}
    fastavro.writer(file := BytesIO(), schema, [{"id": 1}, {"id": 2}])
    with stores.azure("landing", "billing") as (_, options, put):
        monkeypatch.setenv("AZURE_STORAGE", options["connection_string"])
        put(f"{D2}/a.avro", file.getvalue())
        landing.on("2099-01-01")  # A file that has only just come would be left to settle.
        landing.run("--date", D2)
    assert landing.sql("SELECT id FROM landing.invoices ORDER BY id") == [(1,), (2,)]


def test_a_missing_driver_is_named_with_its_install_command(landing, monkeypatch):
    monkeypatch.setattr(fsspec_store, "find_spec", lambda _: None)
    landing.server = {"url": "gs://bucket"}
    landing.table("a.csv")
    assert "pip install 'lakehouse[gcs]'" in landing.failures()
