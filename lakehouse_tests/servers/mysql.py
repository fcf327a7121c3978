"""A MySQL server."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pymysql

from lakehouse_tests.servers import packages, process

PACKAGE = "mysql-server=9"
USER = "tester"


@dataclass(frozen=True)
class MySQL:
    port: int
    password: str
    service: process.Service | None = None

    def url(self, database: str) -> str:
        return f"mysql://{USER}:{self.password}@{process.HOST}:{self.port}/{database}"

    def execute(self, statement: str) -> None:
        with pymysql.connect(host=process.HOST, port=self.port, user=USER, password=self.password) as session:
            session.cursor().execute(statement)

    @contextmanager
    def fresh_database(self) -> Iterator[str]:
        # Never dropped: a connection that a failed test left in a transaction would block the drop.
        name = f"db_{secrets.token_hex(6)}"
        self.execute(f"create database {name}")
        yield self.url(name)


@contextmanager
def start(*options: str, parent: Path | None = None) -> Iterator[MySQL]:
    """`options` are mysqld's, and override those here."""
    programs = packages.install(PACKAGE)
    password = secrets.token_hex(12)
    with process.scratch_folder("mysql", parent) as folder:
        accounts = folder / "accounts.sql"
        accounts.write_text(
            f"create user if not exists {USER} identified by '{password}';\n"
            f"grant all on *.* to {USER} with grant option;\n"
            "drop user if exists root@localhost;\n"
        )
        accounts.chmod(0o644)
        mysqld = [programs / "mysqld", "--no-defaults", f"--datadir={folder / 'data'}"]
        process.run([*mysqld, "--initialize-insecure"], folder)
        settings = [
            f"--bind-address={process.HOST}",
            f"--socket={folder / 'socket'}",
            f"--init-file={accounts}",
            "--default-time-zone=+00:00",
            "--innodb-flush-log-at-trx-commit=0",
            "--loose-innodb-native-foreign-keys=on",  # As before 9.6, whose binlog has no cascades.
            "--loose-mysqlx=off",
            "--performance-schema=off",
            "--sync-binlog=0",
            "--binlog-row-metadata=FULL",
        ]
        with process.Service(
            lambda port: [*mysqld, f"--port={port}", *settings, *options],
            folder,
            probe=lambda port: MySQL(port, password).execute("select 1"),
        ) as service:
            yield MySQL(service.port, password, service)
