"""A MongoDB replica set of one member, which is enough for snapshot reads."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pymongo import MongoClient

from lakehouse_tests.servers import packages, process

PACKAGE = "mongodb=8"


@dataclass(frozen=True)
class MongoDatabase:
    url: str
    database: str
    client: MongoClient


@dataclass(frozen=True)
class MongoDB:
    port: int
    service: process.Service | None = None

    @property
    def url(self) -> str:
        return f"mongodb://{process.HOST}:{self.port}/?directConnection=true"

    @contextmanager
    def fresh_database(self) -> Iterator[MongoDatabase]:
        name = f"db_{secrets.token_hex(6)}"
        with MongoClient(self.url) as client:
            try:
                yield MongoDatabase(self.url, name, client)
            finally:
                client.drop_database(name)


@contextmanager
def start(*options: str, has_users: bool = False, parent: Path | None = None) -> Iterator[MongoDB]:
    """`options` are mongod's. With `has_users`, a client without a password may only create the first."""
    programs = packages.install(PACKAGE)
    replica_set = f"set_{secrets.token_hex(6)}"
    settings = [*_settings(replica_set), *options, *["--keyFile=key"] * has_users]
    with process.scratch_folder("mongodb", parent) as folder:
        process.run(["sh", "-c", f"umask 077; echo {secrets.token_hex(12)} > key"], folder)
        with process.Service(
            lambda port: [programs / "mongod", f"--port={port}", *settings],
            folder,
            probe=lambda port: _require_primary(port, replica_set),
        ) as service:
            yield MongoDB(service.port, service)


def _require_primary(port: int, replica_set: str) -> None:
    with MongoClient(MongoDB(port).url, serverSelectionTimeoutMS=500) as client:
        state = client.admin.command("hello")
        if "setName" not in state:
            member = {"_id": 0, "host": f"{process.HOST}:{port}"}
            client.admin.command("replSetInitiate", {"_id": replica_set, "members": [member]})
        if state.get("setName") != replica_set or not state["isWritablePrimary"]:
            raise ConnectionError("the replica set has no primary yet")


@contextmanager
def join(primary: MongoDB) -> Iterator[MongoDB]:
    """A secondary for the replica set. It has no vote, so the primary stays."""

    def require_secondary(port: int) -> None:
        with MongoClient(MongoDB(port).url, serverSelectionTimeoutMS=500) as member:
            is_secondary = member.admin.command("hello")["secondary"]
        if (host := f"{process.HOST}:{port}") not in [each["host"] for each in config["members"]]:
            config["members"].append({"_id": len(config["members"]), "host": host, "votes": 0, "priority": 0})
            client.admin.command("replSetReconfig", config | {"version": config["version"] + 1})
        if not is_secondary:
            raise ConnectionError("the member is not a secondary yet")

    program = packages.install(PACKAGE) / "mongod"
    with MongoClient(primary.url) as client, process.scratch_folder("mongodb") as folder:
        config = client.admin.command("replSetGetConfig")["config"]
        settings = _settings(config["_id"])
        with process.serving(
            lambda port: [program, f"--port={port}", *settings], folder, probe=require_secondary
        ) as port:
            yield MongoDB(port)


def _settings(replica_set: str) -> list[str]:
    return [
        f"--bind_ip={process.HOST}",
        f"--replSet={replica_set}",
        "--dbpath=.",
        "--nounixsocket",
        "--wiredTigerCacheSizeGB=1",
    ]
