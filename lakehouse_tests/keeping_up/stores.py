"""One way to change the tables of Postgres, MySQL and MongoDB, and to read what they hold."""

from datetime import UTC, datetime
from decimal import Decimal

import sqlalchemy as sa
from bson import Decimal128

_SQL_TYPES = {
    "int": ("integer", "integer"),
    "bigint": ("bigint", "bigint"),
    "decimal": ("numeric(12,2)", "decimal(12,2)"),
    "text": ("text", "varchar(200)"),
    "date": ("date", "date"),
    "zoneless": ("timestamp", "datetime(6)"),
    "zoned": ("timestamptz", "timestamp(6) null"),
}


class SqlStore:
    has_schema = True

    def __init__(self, url):
        self.address = [url]
        self._is_mysql = url.startswith("mysql")
        driver_url = url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg:")
        self._engine = sa.create_engine(driver_url, isolation_level="AUTOCOMMIT")

    def close(self):
        self._engine.dispose()

    def _execute(self, statement, *values):
        if self._is_mysql:  # Its session is in UTC.
            values = [
                each.astimezone(UTC).replace(tzinfo=None) if getattr(each, "tzinfo", None) else each
                for each in values
            ]
        with self._engine.connect() as connection:
            result = connection.exec_driver_sql(statement, tuple(values))
            return [dict(row) for row in result.mappings()] if result.returns_rows else None

    def _type(self, kind):
        return _SQL_TYPES[kind][self._is_mysql]

    def create(self, table, columns, key):
        parts = [f"{name} {self._type(kind)}" for name, kind in columns.items()]
        parts += [f"primary key ({', '.join(key)})"] if key else []
        self._execute(f"create table {table} ({', '.join(parts)})")

    def drop(self, table):
        self._execute(f"drop table {table}")

    def rows(self, table):
        return self._execute(f"select * from {table}")

    def insert(self, table, row, as_stored=False):
        marks = ", ".join(["%s"] * len(row))
        self._execute(f"insert into {table} ({', '.join(row)}) values ({marks})", *row.values())

    def update(self, table, where, changes):
        assignments = ", ".join(f"{name} = %s" for name in changes)
        statement = f"update {table} set {assignments} where {_equal(where)}"
        self._execute(statement, *changes.values(), *where.values())

    def delete(self, table, where):
        self._execute(f"delete from {table} where {_equal(where)}", *where.values())

    def add_column(self, table, name, kind, default):
        clause = "" if default is None else f" default '{default}'"
        self._execute(f"alter table {table} add column {name} {self._type(kind)}{clause}")

    def rename_column(self, table, old, new):
        self._execute(f"alter table {table} rename column {old} to {new}")

    def drop_column(self, table, name):
        self._execute(f"alter table {table} drop column {name}")

    def retype_column(self, table, name, kind, convert):
        to = self._type(kind)
        if self._is_mysql:
            return self._execute(f"alter table {table} modify {name} {to}")
        self._execute(f"alter table {table} alter {name} drop default")
        return self._execute(f"alter table {table} alter {name} type {to} using {name}::{to}")


def _equal(where):
    return " and ".join(f"{name} = %s" for name in where) or "true"


class MongoStore:
    """A change of schema is a migration that rewrites the documents, and leaves their cursors alone."""

    has_schema = False

    def __init__(self, mongo):
        self.address = [mongo.url, "--database", mongo.database]
        self._database = mongo.client[mongo.database]

    def close(self):
        pass

    def create(self, table, columns, key):
        self._database.create_collection(table)

    def drop(self, table):
        self._database.drop_collection(table)

    def rows(self, table):
        return list(self._database[table].find())

    def insert(self, table, row, as_stored=False):
        """`_id` is the row's `id`, or else an ObjectId. `as_stored` is for one that `rows` gave."""
        own = {"_id": row["id"]} if "id" in row else {}
        self._database[table].insert_one(row if as_stored else own | _document(row))

    def update(self, table, where, changes):
        if "id" not in changes:
            self._database[table].update_many(_document(where), {"$set": _document(changes)})
        elif found := self._database[table].find_one_and_delete(_document(where)):
            self._database[table].insert_one(found | _document(changes) | {"_id": changes["id"]})

    def delete(self, table, where):
        self._database[table].delete_many(_document(where))

    def add_column(self, table, name, kind, default):
        if default is not None:
            self.update(table, {}, {name: default})

    def rename_column(self, table, old, new):
        self._database[table].update_many({}, {"$rename": {old: new}})

    def drop_column(self, table, name):
        self._database[table].update_many({}, {"$unset": {name: ""}})

    def retype_column(self, table, name, kind, convert):
        for row in self._database[table].find({name: {"$ne": None}}):
            value = row[name].to_decimal() if isinstance(row[name], Decimal128) else row[name]
            self._database[table].update_one({"_id": row["_id"]}, {"$set": _document({name: convert(value)})})


def _document(row):
    """BSON has no time without a zone, and no date, so applications write those as text."""

    def stored(value):
        if isinstance(value, Decimal):
            return Decimal128(value)
        if hasattr(value, "isoformat") and not (isinstance(value, datetime) and value.tzinfo):
            return value.isoformat()
        return value

    return {name: stored(value) for name, value in row.items()}
