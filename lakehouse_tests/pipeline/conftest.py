import sqlite3
from contextlib import closing

import pytest

from lakehouse_tests.project import ProjectFolder


class Shop(ProjectFolder):
    """A project whose source `shop` is a SQLite database with the table `orders`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.execute("CREATE TABLE orders (id INTEGER, state TEXT, at DATETIME)")
        self.tables(orders={"key": "id", "cursor": "at"})

    def tables(self, **tables):
        self.source("shop", type="sql", url="sqlite:///shop.db", cursor_timezone="UTC", tables=tables)

    def execute(self, statement, *values):
        with closing(sqlite3.connect(self.folder / "shop.db")) as database, database:
            database.execute(statement, values)

    def put(self, order, state, at):
        self.execute("DELETE FROM orders WHERE id = ?", order)
        self.execute("INSERT INTO orders VALUES (?, ?, ?)", order, state, at)

    def orders(self):
        return self.sql("SELECT id, state FROM shop.orders ORDER BY id, state")

    def raw_files(self, day):
        return {
            path.name: path.read_bytes()
            for path in self.folder.glob(f"lake/raw/shop/orders/ds={day}/*.parquet")
        }

    def states(self):
        return {row["ds"]: (row["state"], row["status"]) for row in self.rows("status", "shop.orders")}


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
