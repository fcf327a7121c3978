"""A Postgres server."""

import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from lakehouse_tests.servers import packages, process

PACKAGE = "postgresql=18"
USER = "tester"


@dataclass(frozen=True)
class Postgres:
    port: int
    password: str
    service: process.Service | None = None

    def url(self, database: str) -> str:
        return f"postgresql://{USER}:{self.password}@{process.HOST}:{self.port}/{database}"

    def execute(self, statement: str) -> None:
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def fresh_database(self) -> Iterator[str]:
        name = f"db_{secrets.token_hex(6)}"
        self.execute(f"create database {name}")
        try:
            yield self.url(name)
        finally:
            self.execute(f"drop database if exists {name} with (force)")


@contextmanager
def start(*, durable: bool = False, parent: Path | None = None) -> Iterator[Postgres]:
    """Tests skip the waits for the disk; benchmarks ask for a `durable` server."""
    programs = packages.install(PACKAGE)
    password = secrets.token_hex(12)
    with process.scratch_folder("postgres", parent) as folder:
        password_file = folder / "password"
        password_file.write_text(password)
        password_file.chmod(0o644)
        options = [f"--username={USER}", f"--pwfile={password_file}", "--auth=scram-sha-256"]
        process.run([programs / "initdb", *options, "--encoding=UTF8", "--locale=C", "-N", "data"], folder)
        settings = [
            f"--listen_addresses={process.HOST}",
            "--unix_socket_directories=",
            "--timezone=UTC",
            "--wal_level=logical",
            f"--fsync={'on' if durable else 'off'}",
        ]
        with process.Service(
            lambda port: [programs / "postgres", "-D", "data", f"--port={port}", *settings],
            folder,
            probe=lambda port: Postgres(port, password).execute("select 1"),
            stop_signal=signal.SIGQUIT,  # at once, but with its worker processes
        ) as service:
            yield Postgres(service.port, password, service)
