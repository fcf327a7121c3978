"""The suite's source as a log: transactions over all its tables, and a model of the warehouse after each."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import psycopg
import pymysql
from pymongo import MongoClient

from lakehouse_tests.faults.shop import PERSON, Notes
from lakehouse_tests.servers import mongodb, mysql, postgres, process

TABLES = {
    "orders": {"key": ["id"], "load": "merge"},
    "customers": {"key": ["id"], "load": "scd2"},
    "payments": {"key": ["id"], "load": "scd0"},
}
ABSENT, LAST = -1, 6
"""A version of the source is the number of its last transaction. The first, 0, fills the tables."""


@dataclass(frozen=True)
class Change:
    table: str
    id: int
    transaction: int
    is_deletion: bool = False

    @property
    def note(self) -> str:
        return f"{self.table} id {self.id} of transaction {self.transaction}"

    @property
    def email(self) -> str:
        return f"person{self.id}@example.com" if self.table == "orders" else "shop@example.com"

    @property
    def items(self) -> list[str]:
        return [f"{self.note} item {each}" for each in range(self.id % 3 + 1) if self.table == "orders"]


def transaction(number: int) -> list[Change]:
    """Neighbours share keys. Each deletes an order and a customer, and none changes a key twice."""
    ids = {"orders": range(number * 4, number * 4 + 30), "customers": range(number * 2, number * 2 + 8)}
    ids["payments"] = range(number * 8, number * 8 + 8)
    gone = [Change(table, ids[table][0] - 1, number, is_deletion=True) for table in ("orders", "customers")]
    kept = [Change(table, each, number) for table in TABLES for each in ids[table]]
    return kept + [each for each in gone if number and (each.table, each.id) != ("orders", 11)]


def expected_notes(
    versions: Sequence[int], is_erased: bool, tables: Iterable[str] = TABLES, *, has_items: bool
) -> Notes:
    changes = [each for number in range(versions[0] + 1) for each in transaction(number)]
    rows: list[Change] = []
    for table in tables:
        own = [each for each in changes if each.table == table]
        rows += own if TABLES[table]["load"] == "scd2" else {each.id: each for each in own}.values()
    kept = [row for row in rows if not (row.is_deletion or (is_erased and row.email == PERSON))]
    return tuple(sorted(note for row in kept for note in (row.note, *row.items * has_items)))


class Application(ABC):
    """Writes to the database `shop`, past the relay."""

    def __init__(self, server: Any) -> None:
        self.server = server

    @abstractmethod
    def options(self, relayed: Any) -> dict[str, Any]:
        """The source's file, apart from `capture`."""

    @abstractmethod
    def reset(self) -> None:
        """Leaves empty tables. A log cannot be wound back, so no round starts from a saved state."""

    @abstractmethod
    def commit(self, changes: Sequence[Change]) -> None: ...

    @abstractmethod
    def force_snapshot(self) -> None:
        """Makes the stored position useless."""


def _write(
    cursor: Any, changes: Sequence[Change], upsert: str, as_array: Callable[[list[str]], object]
) -> None:
    for each in changes:
        if each.is_deletion:
            cursor.execute(f"delete from {each.table} where id = {each.id}")
        else:
            values = [each.note, each.email, as_array(each.items) if each.items else None]
            cursor.execute(
                f"insert into {each.table} values ({each.id}, %s, %s, %s) {upsert} note = %s, items = %s",
                [*values, values[0], values[2]],
            )


_COLUMNS = "(id int primary key, note text, email text, items {})"


class OnPostgres(Application):
    start = staticmethod(postgres.start)

    def options(self, relayed: postgres.Postgres) -> dict[str, Any]:
        return {"type": "sql", "url": relayed.url("shop"), "tables": TABLES}

    def reset(self) -> None:
        self.server.execute("drop database if exists shop with (force)")
        self.server.execute("create database shop")
        with psycopg.connect(self.server.url("shop")) as connection:
            for table in TABLES:
                connection.execute(f"create table {table} {_COLUMNS.format('text[]')}")

    def commit(self, changes: Sequence[Change]) -> None:
        with psycopg.connect(self.server.url("shop")) as connection:
            _write(connection, changes, "on conflict (id) do update set", list)

    def force_snapshot(self) -> None:
        self.server.execute("select pg_drop_replication_slot(slot_name) from pg_replication_slots")


class OnMySQL(Application):
    # Commits must outlive the process, and the relay must be able to read the traffic.
    start = staticmethod(partial(mysql.start, "--innodb-flush-log-at-trx-commit=2", "--tls-version="))

    def options(self, relayed: mysql.MySQL) -> dict[str, Any]:
        return {"type": "sql", "url": relayed.url("shop"), "tables": TABLES}

    def reset(self) -> None:
        self.server.execute("drop database if exists shop")
        self.server.execute("create database shop")
        for table in TABLES:
            self.server.execute(f"create table shop.{table} {_COLUMNS.format('json')}")

    def commit(self, changes: Sequence[Change]) -> None:
        login = {"user": mysql.USER, "password": self.server.password, "database": "shop"}
        with pymysql.connect(host=process.HOST, port=self.server.port, **login) as connection:
            _write(connection.cursor(), changes, "on duplicate key update", json.dumps)
            connection.commit()

    def force_snapshot(self) -> None:
        self.server.execute("reset binary logs and gtids")


class OnMongoDB(Application):
    start = staticmethod(mongodb.start)

    def options(self, relayed: mongodb.MongoDB) -> dict[str, Any]:
        tables = {name: options | {"key": ["_id"]} for name, options in TABLES.items()}
        return {"type": "mongodb", "url": relayed.url, "database": "shop", "tables": tables}

    def reset(self) -> None:
        with MongoClient(self.server.url) as client:
            client.drop_database("shop")
            for table in TABLES:
                images = {"enabled": table == "customers"}
                client.shop.create_collection(table, changeStreamPreAndPostImages=images)

    def commit(self, changes: Sequence[Change]) -> None:
        with MongoClient(self.server.url) as client, client.start_session() as session:
            session.start_transaction()
            for each in changes:
                collection, key = client.shop[each.table], {"_id": each.id}
                if each.is_deletion:
                    collection.delete_one(key, session=session)
                else:
                    fields = {"note": each.note, "email": each.email, "items": each.items}
                    collection.update_one(key, {"$set": fields}, upsert=True, session=session)
            session.commit_transaction()

    def force_snapshot(self) -> None:
        with MongoClient(self.server.url) as client:
            client.shop.orders.aggregate([{"$out": "orders"}])


APPLICATIONS = {"Postgres": OnPostgres, "MySQL": OnMySQL, "MongoDB": OnMongoDB}
