"""Reads a source through its reader alone, for what needs no lake."""

import json
from contextlib import closing, contextmanager
from datetime import date
from decimal import Decimal

from lakehouse.core.columns.names import fold
from lakehouse.core.columns.raw import RAW_CHECKSUM
from lakehouse.sources.reader import open_reader
from lakehouse_tests.project import D1


class Reading:
    def __init__(self, source):
        self.source = source
        self.reader = open_reader(source)

    def table(self, name=None):
        return self.source.tables[fold(name)] if name else next(iter(self.source.tables.values()))

    def batches(self, day=D1, table=None):
        return self.reader.read(self.table(table), self.source.window(date.fromisoformat(day)))

    def rows(self, day=D1, table=None):
        rows = [row for batch in self.batches(day, table) for row in batch.to_pylist()]
        rows = [{name: row[name] for name in row if name != RAW_CHECKSUM} for row in rows]
        return [
            json.loads(row["document"], parse_float=Decimal) if "document" in row else row for row in rows
        ]

    def ids(self, day=D1, table=None):
        return sorted(row.get("id", row.get("_id")) for row in self.rows(day, table))

    def warnings(self, table=None):
        return " ".join(self.reader.warnings(self.table(table)))

    def check(self, table=None):
        self.reader.check(self.table(table))

    def close(self):
        self.reader.close()


@contextmanager
def reading(project, **options):
    project.source("src", **options)
    with closing(Reading(project.load().sources["src"])) as opened:
        yield opened
