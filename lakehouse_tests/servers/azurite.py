"""Azurite, Microsoft's emulator of Azure's storage. It comes from npm."""

import base64
import secrets
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from lakehouse_tests.servers import packages, process


@contextmanager
def start() -> Iterator[str]:
    """Yields a connection string."""
    node, prefix = packages.install("nodejs=22"), packages.cache_folder() / "azurite"
    program = prefix / "node_modules/azurite/dist/src/blob/main.js"
    with FileLock(f"{prefix}.lock"):
        if not program.exists():
            npm = [node / "node", shutil.which("npm", path=node)]
            subprocess.run(
                [*npm, "install", "--silent", "--ignore-scripts", "--prefix", prefix, "azurite@3"], check=True
            )
    key = base64.b64encode(secrets.token_bytes(32)).decode()
    options = [
        "--blobHost",
        process.HOST,
        "--inMemoryPersistence",
        "--disableTelemetry",
        "--skipApiVersionCheck",
    ]
    with (
        process.scratch_folder("azurite") as folder,
        process.serving(
            lambda port: [node / "node", program, *options, "--blobPort", str(port)],
            folder,
            probe=lambda port: socket.create_connection((process.HOST, port)).close(),
            environment={"AZURITE_ACCOUNTS": f"tests:{key}"},
        ) as port,
    ):
        yield f"AccountName=tests;AccountKey={key};BlobEndpoint=http://{process.HOST}:{port}/tests"
