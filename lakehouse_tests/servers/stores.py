"""What stands in for HDFS, Azure and Google Cloud Storage.

Each yields a source's `url` and `storage_options`, and a function that puts a file's bytes below that URL.
"""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, unquote, urlsplit

from lakehouse_tests.servers import azurite
from lakehouse_tests.servers.process import HOST, free_port, scratch_folder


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
        with path.open("rb") as file:
            file.seek(int(query["offset"]))
            return self.reply(200, file.read(int(query["length"])))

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
def hdfs():
    with scratch_folder("hdfs") as root, ThreadingHTTPServer((HOST, 0), WebHdfs) as server:

        def put(name, content):
            (file := root / "inbox" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)

        server.root = str(root)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"webhdfs://ann@{HOST}:{server.server_port}/inbox", {}, put
        finally:
            server.shutdown()


@contextmanager
def azure(container="inbox", folder="below"):
    from azure.storage.blob import BlobServiceClient

    with azurite.start() as connection:
        blobs = BlobServiceClient.from_connection_string(connection).create_container(container)
        yield (
            f"az://{container}/{folder}",
            {"connection_string": connection},
            lambda name, content: blobs.upload_blob(f"{folder}/{name}", content, overwrite=True),
        )


@contextmanager
def gcs():
    import requests
    from gcp_storage_emulator.server import create_server

    server = create_server(HOST, port := free_port(), in_memory=True, default_bucket="inbox")
    server.start()

    def put(name, content):
        where = {"uploadType": "media", "name": f"below/{name}"}
        url = f"http://{HOST}:{port}/upload/storage/v1/b/inbox/o"
        requests.post(url, content, params=where, headers={"Content-Type": "text/csv"}).raise_for_status()

    try:
        yield "gs://inbox/below", {"token": "anon", "endpoint_url": f"http://{HOST}:{port}"}, put
    finally:
        server.stop()
