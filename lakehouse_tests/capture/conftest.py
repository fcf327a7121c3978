import psycopg
import pytest

from lakehouse_tests.project import ProjectFolder


class Shop:
    """A Postgres database, and a project that captures its log."""

    def __init__(self, url, folder):
        self.url = url
        self.project = ProjectFolder(folder)
        self.project.settings(start_date=str(self.project.load().today()))
        self.connection = self.connect()

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def execute(self, *statements):
        """Each is a transaction."""
        for statement in statements:
            self.connection.execute(statement)

    def rows(self, query):
        return self.connection.execute(query).fetchall()

    def capture(self, options=None, **tables):
        tables = {name: {"key": ["id"]} | table for name, table in tables.items()}
        self.project.source(
            "shop", **{"type": "sql", "url": self.url, "capture": "log"} | (options or {}), tables=tables
        )

    def run(self, *arguments, status=0):
        return self.project.run(*arguments, status=status)

    def loaded(self, table="t", columns="id, v", where="true"):
        return self.project.sql(f"select {columns} from shop.{table} where {where} order by all")

    def history(self, table="t", columns="id, v"):
        return self.project.sql(
            f"select {columns}, _valid_to is null from shop.{table} order by id, _valid_from, _row_id"
        )

    def slot(self, columns="slot_name"):
        return self.rows(f"select {columns} from pg_replication_slots where database = current_database()")


@pytest.fixture
def empty_shop(tmp_path, postgres_url):
    shop = Shop(postgres_url, tmp_path)
    with shop.connection:
        yield shop


@pytest.fixture
def shop(empty_shop):
    """Its table `t` has the rows 1 and 2, which have not been loaded."""
    empty_shop.execute(
        "create table t (id int primary key, v text)", "insert into t values (1, 'a'), (2, 'b')"
    )
    empty_shop.capture(t={})
    return empty_shop
