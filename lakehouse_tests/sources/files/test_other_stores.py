"""HDFS, Google Cloud Storage and Azure."""

import json
import os
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from lakehouse.sources.files.locations import fsspec_store
from lakehouse_tests.project import D2, D3
from lakehouse_tests.servers.process import HOST, free_port
from lakehouse_tests.sources.files.servers import _serving


class WebHdfs(BaseHTTPRequestHandler):
    """The three operations that read, as Hadoop's WebHDFS manual describes them."""

    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        path = Path(self.server.root + unquote(address.path).removeprefix("/webhdfs/v1"))
        if not path.exists():
            error = {"exception": "FileNotFoundException", "message": "File does not exist"}
            return self.reply(404, {"RemoteException": error})
        if query["op"] == "GETFILESTATUS":
            return self.reply(200, {"FileStatus": self.status(path, "")})
        if query["op"] == "LISTSTATUS":
            children = [self.status(each, each.name) for each in path.iterdir()]
            return self.reply(200, {"FileStatuses": {"FileStatus": children}})
        if "datanode" not in query:
            return self.reply(307, b"", Location=f"http://{self.headers['Host']}{self.path}&datanode=1")
        return self.reply(200, path.read_bytes()[int(query["offset"]) :][: int(query["length"])])

    def status(self, path, name):
        kind, stat = "DIRECTORY" if path.is_dir() else "FILE", path.stat()
        return {
            "pathSuffix": name,
            "type": kind,
            "length": stat.st_size,
            "modificationTime": stat.st_mtime_ns // 10**6,
        }

    def reply(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def hdfs(landing):
    server = ThreadingHTTPServer((HOST, 0), WebHdfs)
    server.root = str(landing.folder)
    with _serving(server):
        yield f"webhdfs://ann@{HOST}:{server.server_port}/in", {}, landing.put


@contextmanager
def azure(landing):
    from azure.storage.blob import BlobServiceClient

    from lakehouse_tests.servers import azurite

    with azurite.start() as connection:
        container = BlobServiceClient.from_connection_string(connection).create_container("inbox")
        options = {"connection_string": connection}
        yield (
            "az://inbox/below",
            options,
            lambda name, text: container.upload_blob(f"below/{name}", text, overwrite=True),
        )


@contextmanager
def google(landing):
    import requests
    from gcp_storage_emulator.server import create_server

    # Either would reach beyond this machine.
    os.environ |= {"NO_GCE_CHECK": "true", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
    server = create_server(HOST, port := free_port(), in_memory=True, default_bucket="inbox")
    server.start()

    def put(name, text):
        where = {"uploadType": "media", "name": f"below/{name}"}
        url = f"http://{HOST}:{port}/upload/storage/v1/b/inbox/o"
        requests.post(
            url, text.encode(), params=where, headers={"Content-Type": "text/csv"}
        ).raise_for_status()

    try:
        yield "gs://inbox/below", {"token": "anon", "endpoint_url": f"http://{HOST}:{port}"}, put
    finally:
        server.stop()


@pytest.mark.parametrize(
    "store", [hdfs, *(pytest.param(each, marks=pytest.mark.slow) for each in (azure, google))]
)
def test_new_and_changed_files_are_loaded(landing, store, monkeypatch):
    monkeypatch.setattr(fsspec_store, "BATCH_BYTES", 8)
    with store(landing) as (url, options, put):
        landing.server = {"url": url, "storage_options": options}
        landing.table("{ds}/*.csv")
        put(f"{D2}/a [1].csv", "id,name\n1,one\n")
        put(f"{D3}/b.csv", "id,name\n2,two\n")
        landing.take()
        assert landing.select() == [1, 2]
        put(f"{D2}/a [1].csv", "id,name\n3,six\n")
        landing.take()
        assert landing.select() == [2, 3]

        landing.server["url"] = url.replace("/in", "/on")
        landing.table("{ds}/*.csv")
        assert "is not there" in landing.failures()
    assert landing.select() == [2, 3]


def test_a_missing_driver_is_named_with_its_install_command(landing, monkeypatch):
    monkeypatch.setattr(fsspec_store, "find_spec", lambda _: None)
    landing.server = {"url": "gs://bucket"}
    landing.table("a.csv")
    assert "pip install 'lakehouse[gcs]'" in landing.failures()
