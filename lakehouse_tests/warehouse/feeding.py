"""A project whose source `s` is fed by the test, through the real cleaner, into a real warehouse."""

import secrets
from contextlib import closing, contextmanager
from datetime import date, timedelta
from urllib.parse import urlsplit

import psycopg
import pyarrow as pa
import pytest

from lakehouse.core.columns.raw import RAW_AS_OF
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.lake.lake import open_lake
from lakehouse.pipeline.clean.day_cleaning import DayCleaning
from lakehouse_tests.cleaning import documents
from lakehouse_tests.project import ProjectFolder


def only_on(*engines):
    return pytest.mark.parametrize("site", engines, indirect=True)


def day(number):
    return date(2023, 12, 31) + timedelta(days=number)


@contextmanager
def ordinary_account(site):
    """Loads as a user who is no superuser. Yields a superuser's connection, that user, and another role."""
    warehouse, account, role = site.settings["warehouse"], *(f"r{secrets.token_hex(4)}" for _ in range(2))
    url = urlsplit(warehouse["url"])
    with psycopg.Connection.connect(warehouse["url"], autocommit=True) as administrator:
        administrator.execute(f"CREATE USER {account} PASSWORD '{url.password}'; CREATE ROLE {role}")
        administrator.execute(f"GRANT CREATE ON DATABASE {url.path[1:]} TO {account}")
        administrator.execute("GRANT ALL ON ALL TABLES IN SCHEMA public TO PUBLIC")
        site.change_settings(
            warehouse=warehouse | {"url": warehouse["url"].replace(url.username, account, 1)}
        )
        yield administrator, account, role


def _batch(rows):
    """A row's `as_of` goes beside its document, as a sweep or a log puts it."""
    moments = [row.get("as_of") if isinstance(row, dict) else None for row in rows]
    if not any(moments):
        return documents(*rows)
    batch = documents(*({name: row[name] for name in row if name != "as_of"} for row in rows))
    return batch.append_column(RAW_AS_OF, pa.array(moments, pa.timestamp("us", "UTC")))


class Site:
    def __init__(self, folder, **settings):
        self.files = ProjectFolder(folder, **settings)
        self.settings = settings
        self.engine = settings["warehouse"]["type"]
        self.warehouse = None

    def table(self, **options):
        return self.tables(t=options)

    def tables(self, source="s", source_options=(), **tables):
        tables = {name: {"path": "{ds}.jsonl", **options} for name, options in tables.items()}
        self.files.source(source, type="files", url="in", tables=tables, **dict(source_options))
        self.close()
        project = self.files.load()
        self.source, self.lake = project.sources[source], open_lake(project)
        self.warehouse = open_warehouse(project, self.lake)
        return self

    def change_settings(self, **changes):
        self.settings |= changes
        self.files.settings(**self.settings)

    def close(self):
        if self.warehouse:
            self.warehouse.close()

    def publish(self, number, rows, table="t"):
        """`rows` is a list of documents, an Arrow batch, or None for a day that was not captured."""
        with self.lake.raw(self.source.tables[table], day(number)) as raw:
            writer = raw.writer()
            if rows:
                writer.write(rows if isinstance(rows, pa.RecordBatch) else _batch(rows))
            raw.publish(writer.finish(), "not_captured" if rows is None else "sealed", "test")
        return self.clean(number, table)

    def clean(self, number, table="t"):
        table = self.source.tables[table]
        with closing(DayCleaning(self.lake, table, day(number), self.warehouse.limits)) as cleaning:
            return cleaning.publish(self.lake.raw(table, day(number)).manifest)

    def load(self, *numbers):
        for number in numbers:
            results = self.warehouse.load(list(self.source.tables.values()), day(number), f"load-{number}")
        return results

    def put(self, number, rows):
        self.publish(number, rows)
        return self.load(number)[0]

    def rebuild(self):
        self.warehouse.rebuild(list(self.source.tables.values()), "rebuild")

    def loaded_days(self, table="t"):
        return sorted(each.day for each in self.warehouse.loaded_versions(self.source.tables[table]))

    def sql(self, query):
        batches = self.warehouse.query(query)
        return [row for each in batches for row in zip(*(column.to_pylist() for column in each), strict=True)]

    def column(self, query):
        return sorted(value for (value,) in self.sql(query))

    def has_table(self, name):
        query = "SELECT table_schema || '.' || table_name FROM information_schema.tables"
        return name in self.column(query)
