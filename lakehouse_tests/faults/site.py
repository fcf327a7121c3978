"""A project with servers of its own, each behind a relay and on its own disk."""

import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

from lakehouse_tests.faults import iceberg, logs, shop, steps
from lakehouse_tests.faults.command import Command
from lakehouse_tests.faults.disk import Disk, open_disk
from lakehouse_tests.faults.reader import DuckDBReader, PostgresReader, Reader
from lakehouse_tests.faults.relay import Relay
from lakehouse_tests.faults.steps import OnStep, Part
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers import caddy, minio, mongodb, postgres
from lakehouse_tests.servers.process import Service

_BUCKET = "lake"
_ON_THE_WEB = ("API", "files")
_WATCHES = {"source": steps.source_watch, "lake": steps.lake_watch, "warehouse": steps.warehouse_watch}


@dataclass(frozen=True)
class Setup:
    source: Literal["MongoDB", "Postgres", "MySQL", "API", "files"]
    lake: Literal["MinIO", "folder"]
    warehouse: Literal["Postgres", "DuckDB", "Iceberg"]
    is_log: bool = False

    @property
    def has_postgres(self) -> bool:
        """As the warehouse, or as the catalog of Iceberg tables in a bucket."""
        return self.warehouse == "Postgres" or (self.warehouse, self.lake) == ("Iceberg", "MinIO")

    def __str__(self) -> str:
        return f"{self.source}{'-log' * self.is_log}-{self.lake}-{self.warehouse}"


@dataclass(frozen=True)
class Server:
    service: Service
    relay: Relay


class Site:
    def __init__(self, setup: Setup, stack: ExitStack, *, can_mount: bool) -> None:
        self.setup = setup
        self.can_mount = can_mount
        self.on_step: OnStep = lambda *_: None
        self.has_large_days = False
        self.defect: Callable[[], None] | None = None
        """Breaks the product in each command's process, to show that the suite notices."""
        self.servers: dict[Part, Server] = {}
        self._stack = stack
        own_disk = self._new_disk()
        # The source, and any part without a server, get the project's disk.
        self.disks: dict[Part, Disk] = dict.fromkeys(_WATCHES, own_disk)
        self.folder = own_disk.folder / "project"
        self._saved = self._new_disk().folder
        self._prefixes = count()
        self._prefix = ""
        self.application: logs.Application | None = None
        """What writes to a source that is read by its log."""
        if setup.is_log:
            kind = logs.APPLICATIONS[setup.source]
            self.application = kind(self._serve("source", kind.start, self._new_disk()))
        else:
            self._source_url = self._start_source()
        self._minio = self._start_lake()
        self._postgres = self._start_warehouse()
        self.reader: Reader = (
            PostgresReader(self._postgres.url("live"))
            if self._postgres
            else DuckDBReader(self.folder / "warehouse.duckdb")
        )
        if setup.warehouse == "Iceberg":
            catalog = self._postgres.url("live") if self._postgres else self.folder / "iceberg.db"
            self.reader = iceberg.IcebergReader(catalog, self._minio)
        self.reader.is_log = setup.is_log
        self.restore(None)

    def start(self, arguments: Sequence[str]) -> Command:
        return Command(self.folder, arguments, self._step, self.has_large_days, self.defect)

    def run(self, *arguments: str) -> Command:
        return self.start(arguments).finish()

    def configure(self, edition: str, **options: Any) -> None:
        project = ProjectFolder(self.folder, **self._settings())
        if self.application:
            relayed = self._relayed("source", self.application.server)
            project.source("shop", capture="log", **self.application.options(relayed))
            return
        place = {
            "MongoDB": {"type": "mongodb", "database": edition},
            "Postgres": {"type": "sql", "schema": edition},
            "API": {"type": "api", "tables": shop.API_TABLES},
            "files": {"type": "files", "tables": shop.FILE_TABLES},
        }[self.setup.source]
        if self.setup.source in _ON_THE_WEB:
            link = self.servers["source"].service.folder / "live"
            link.unlink(missing_ok=True)
            link.symlink_to(edition)
        project.source("shop", **{"url": self._source_url, "tables": shop.UNSWEPT_TABLES} | place | options)

    def save(self, name: str) -> None:
        _copy(self.folder, self._saved / name)
        if self._minio:
            _copy(self._objects, self._saved / f"{name} objects")
            if self._tables.exists():
                _copy(self._tables, self._saved / f"{name} tables")
        if self._postgres:
            self._postgres.execute(f'create database "{name}" template live')

    def restore(self, name: str | None) -> None:
        """Goes back to a saved state, or to nothing."""
        shutil.rmtree(self.folder, ignore_errors=True)
        if name:
            _copy(self._saved / name, self.folder)
        (self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        if self._minio:
            # Under a new prefix, no request that a killed command left in flight can reach the next lake.
            self._prefix = f"round-{next(self._prefixes)}"
            if name:
                _copy(self._saved / f"{name} objects", self._objects)
            shutil.rmtree(self._tables, ignore_errors=True)
            if (tables := self._saved / f"{name} tables").exists():
                _copy(tables, self._tables)
        if self._postgres:
            self._postgres.execute("drop database if exists live with (force)")
            self._postgres.execute(f'create database live template "{name or "template0"}"')

    def lake_files(self) -> Iterator[tuple[str, bytes]]:
        if self._minio is None:
            files = filter(Path.is_file, (self.folder / "lake").rglob("*"))
            yield from ((str(path.relative_to(self.folder / "lake")), path.read_bytes()) for path in files)
            return
        client = self._minio.client
        for prefix in (self._prefix, iceberg.FOLDER):
            for entry in client.list_objects_v2(Bucket=_BUCKET, Prefix=f"{prefix}/").get("Contents", ()):
                yield entry["Key"], client.get_object(Bucket=_BUCKET, Key=entry["Key"])["Body"].read()

    def heal(self) -> None:
        for disk in set(self.disks.values()) if self.can_mount else ():
            disk.free()
        for server in self.servers.values():
            server.relay.cut()
            server.service.revive()

    def _step(self, part: Part, text: str) -> None:
        if text == steps.COMMITTED:
            self.reader.look()
        elif part == "warehouse":
            self.reader.nudge()
        self.on_step(part, text)

    @property
    def _objects(self) -> Path:
        """A MinIO of one drive keeps each object in a folder that can be copied."""
        return self.servers["lake"].service.folder / "data" / _BUCKET / self._prefix

    @property
    def _tables(self) -> Path:
        """Iceberg's metadata names whole paths, so its prefix is the same in every round."""
        return self._objects.with_name(iceberg.FOLDER)

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "start_date": shop.DAYS[0],
            "timezone": shop.ZONE.key,
            "privacy_key": "known to everybody who reads this",
        }
        if self._minio:
            settings["lake"] = {
                "url": f"s3://{_BUCKET}/{self._prefix}",
                "endpoint": self._relayed("lake", self._minio).endpoint,
                "region": minio.REGION,
                "access_key_id": minio.ACCESS_KEY,
                "secret_access_key": self._minio.secret_key,
            }
        if self._postgres:
            url = self._relayed("warehouse", self._postgres).url("live")
            settings["warehouse"] = {"type": "postgres", "url": url}
        if self.setup.warehouse == "Iceberg":
            settings["warehouse"] = {"type": "iceberg"}
            if self._postgres:
                settings["warehouse"]["catalog"] = {
                    "uri": url,
                    "warehouse": f"s3://{_BUCKET}/{iceberg.FOLDER}",
                }
        return settings

    def _start_source(self) -> str:
        if self.setup.source in _ON_THE_WEB:
            server = self._serve("source", caddy.serve_files, self._new_disk())
            shop.fill_web_server(server.service.folder)
            return f"{self._relayed('source', server).url}/live/{self.setup.source}"
        if self.setup.source == "MongoDB":
            server = self._serve("source", mongodb.start, self._new_disk())
            shop.fill_mongodb(server.url)
            return self._relayed("source", server).url
        server = self._serve("source", postgres.start, self._new_disk())
        shop.fill_postgres(server.url("postgres"))
        return self._relayed("source", server).url("postgres")

    def _start_lake(self) -> minio.MinIO | None:
        if self.setup.lake == "folder":
            return None
        self.disks["lake"] = self._new_disk()
        server = self._serve("lake", minio.start, self.disks["lake"])
        server.client.create_bucket(Bucket=_BUCKET)
        return server

    def _start_warehouse(self) -> postgres.Postgres | None:
        if not self.setup.has_postgres:
            return None
        self.disks["warehouse"] = self._new_disk()
        return self._serve("warehouse", postgres.start, self.disks["warehouse"])

    def _serve(self, part: Part, start: Callable[..., Any], disk: Disk) -> Any:
        server = self._stack.enter_context(start(parent=disk.folder))
        relay = self._stack.enter_context(Relay(server.port, partial(_WATCHES[part], self._step)))
        self.servers[part] = Server(server.service, relay)
        return server

    def _relayed(self, part: Part, server: Any) -> Any:
        return replace(server, port=self.servers[part].relay.port)

    def _new_disk(self) -> Disk:
        return self._stack.enter_context(open_disk(can_mount=self.can_mount))


def _copy(folder: Path, to_folder: Path) -> None:
    subprocess.run(["cp", "-a", folder, to_folder], check=True)  # With the owner, who may be a server.
