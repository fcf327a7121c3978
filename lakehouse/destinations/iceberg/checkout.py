"""Runs users' SQL: queries, steps, migrations and dbt.

The tables that it names become views in DuckDB, and those that it writes to become real tables there. What
has changed in them afterwards goes back to Iceberg. Views are kept as text in `_lakehouse.objects`.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from typing import Any

import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.types import NestedField, StringType

from lakehouse.destinations.iceberg.catalog import Name
from lakehouse.destinations.iceberg.columns import iceberg_field, sql_type
from lakehouse.destinations.iceberg.commits import JOURNAL
from lakehouse.destinations.iceberg.draft import Draft
from lakehouse.destinations.iceberg.engine import DATABASE, Iceberg, qualified
from lakehouse.destinations.sql.relations import OWN_SCHEMA, listed, quote
from lakehouse.errors import PermanentError, SetupError

OBJECTS = (OWN_SCHEMA, "objects")

_OBJECT_COLUMNS = ("schema_name", "name", "definition")
_DEFAULT_SCHEMA = "main"
_LISTS_TABLES = re.compile(r"information_schema|pg_catalog|duckdb_\w+|sqlite_\w+|\bshow\b|drop\s+schema")
_WRITES = re.compile(
    r"\b(?:into|update|delete\s+from|truncate|copy|table)\s+(?:table\s+)?(?:if\s+(?:not\s+)?exists\s+)?"
    r'(?=((?:"[^"]+"|\w+)(?:\s*\.\s*(?:"[^"]+"|\w+))*))'
)
_DBT_LEFTOVERS = ("__dbt_tmp", "__dbt_backup")
_HERE = f"database_name = '{DATABASE}'"
_UNKEPT = f"""
    SELECT 'the index ' || index_name FROM duckdb_indexes() WHERE {_HERE}
    UNION ALL SELECT 'the sequence ' || sequence_name FROM duckdb_sequences() WHERE {_HERE}
    UNION ALL SELECT 'the type ' || type_name FROM duckdb_types() WHERE {_HERE} AND NOT internal
    UNION ALL SELECT 'a constraint on ' || table_name FROM duckdb_constraints() WHERE {_HERE}
    UNION ALL SELECT 'a default for ' || column_name FROM duckdb_columns()
        WHERE {_HERE} AND column_default IS NOT NULL
"""


def stored_objects(engine: Iceberg) -> dict[Name, str | None]:
    """What users' SQL has created: each view with its definition, and each table with None."""
    found = engine.drafts([OBJECTS]).values()
    return {(x, name): sql for draft in found for x, name, sql in engine.run(draft.scan(engine.paths))}


class Checkout:
    """Fills DuckDB's database with what some SQL needs. For dbt that is all of the project's tables."""

    def __init__(self, engine: Iceberg, sql: str, *, writes: bool = True, for_dbt: bool = False) -> None:
        self._engine, self._for_dbt, self._sql = engine, for_dbt, sql.lower()
        self._objects = stored_objects(engine)
        self._takes_all = for_dbt or bool(_LISTS_TABLES.search(self._sql))
        written = {_parts(each)[-2:] for each in _WRITES.findall(self._sql)} if writes else set()
        views = self._wanted_views()
        namespaces = engine.catalog.namespaces()
        own = {OWN_SCHEMA, *engine.project.sources, *(schema for schema, _ in self._objects)}
        opened = [
            x for x in namespaces if self._names(x) or x == _DEFAULT_SCHEMA or (self._takes_all and x in own)
        ]
        names = (name for each in opened for name in engine.catalog.tables(each) if name != JOURNAL)
        self._drafts = engine.drafts(
            x for x in names if self._names(x[1]) or (self._takes_all and x[0] in own)
        )
        self._schemas = {*opened, *(schema for schema, _ in views), _DEFAULT_SCHEMA}
        for schema in self._schemas:
            engine.run(f"CREATE SCHEMA IF NOT EXISTS {DATABASE}.{quote(schema)}")
        self._unread: set[Name] = set()
        self._checksums: dict[Name, list[Any]] = {}
        """For each table that was copied, a checksum of the rows of each of its files."""
        for name, draft in self._drafts.items():
            if writes and not for_dbt and self._only_drops(name):  # Its files may be unreadable.
                engine.run(f"CREATE TABLE {qualified(name)} AS {draft.scan(engine.paths, [])}")
                self._unread.add(name)
            elif name in self._objects if for_dbt else {name, name[1:]} & written:
                engine.run(f"CREATE TABLE {qualified(name)} AS {draft.scan(engine.paths)}")
                self._checksums[name] = self._sums(draft)
            else:
                self._create_view(draft)
        self._create_stored_views(views)
        self._views = self._definitions() if writes else {}

    def _names(self, name: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(name.lower())}(?!\w)", self._sql))

    def _only_drops(self, name: Name) -> bool:
        table = rf'("?{re.escape(name[0])}"?\.)?"?{re.escape(name[1])}"?'
        return bool(re.fullmatch(rf"\s*drop\s+table\s+(if\s+exists\s+)?{table}[\s;]*", self._sql))

    def _wanted_views(self) -> dict[Name, str]:
        """A view's own text names what it needs in turn."""
        views: dict[Name, str] = {}
        while more := {
            name: sql
            for name, sql in self._objects.items()
            if sql and name not in views and (self._takes_all or self._names(name[1]))
        }:
            views |= more
            self._sql += " ".join(["", *more.values()]).lower()
        return views

    def _create_view(self, draft: Draft) -> None:
        """One that is only listed needs no files, and a broken one must not stop the others."""
        engine, create = self._engine, f"CREATE VIEW {qualified(draft.name)} AS"
        if self._for_dbt or self._names(draft.name[1]):
            engine.run(f"{create} {draft.scan(engine.paths)}")
        else:
            with suppress(PermanentError):
                engine.run(f"{create} {draft.scan(engine.paths, [])}")

    def _create_stored_views(self, views: dict[Name, str]) -> None:
        """Each round creates those whose own views exist. One whose table is gone fails when it is read."""
        failed: dict[Name, str] = {}
        for name, sql in views.items():
            try:
                self._engine.run(sql)
            except PermanentError as error:
                failed[name] = f"The view {'.'.join(name)} is broken. {str(error).splitlines()[0]}"
        if 0 < len(failed) < len(views):
            self._create_stored_views({name: views[name] for name in failed})
            return
        for name, reason in failed.items():
            query = f"SELECT 1 AS broken WHERE CAST(error({self._engine.literal(reason)}) AS BOOLEAN)"
            self._engine.run(f"CREATE VIEW IF NOT EXISTS {qualified(name)} AS {query}")

    def _definitions(self) -> dict[Name, str]:
        query = f"SELECT lower(schema_name), lower(view_name), sql FROM duckdb_views() WHERE {_HERE}"
        return {(x, name): sql for x, name, sql in self._engine.run(f"{query} AND NOT internal")}

    def _sums(self, draft: Draft) -> list[Any]:
        """The copy has the files' rows in order, so `rowid` tells which file a row came from."""
        row = f"hash(rowid, {listed(draft.columns)})"
        return [
            self._engine.run(f"SELECT count(*), sum({row}) FROM {qualified(draft.name)} WHERE {rows}")
            for rows in _row_ranges(draft.files).values()
        ]

    def check_in(self) -> None:
        """Makes the transaction's tables what the SQL has left in DuckDB."""
        engine, views = self._engine, self._definitions()
        for (what,) in () if self._for_dbt else engine.run(_UNKEPT) + self._macros():
            raise SetupError(f"Iceberg cannot keep {what}, so nothing was changed. Leave it out.")
        found = engine.run(f"SELECT lower(schema_name), lower(table_name) FROM duckdb_tables() WHERE {_HERE}")
        tables = [(schema, name) for schema, name in found if not name.endswith(_DBT_LEFTOVERS)]
        schemas = {x for (x,) in engine.run(f"SELECT lower(schema_name) FROM duckdb_schemas() WHERE {_HERE}")}
        objects = {
            name: sql for name, sql in self._objects.items() if name in views or name not in self._views
        }
        for name, draft in self._drafts.items():
            is_copy, has_schema = name in self._checksums or name in self._unread, name[0].lower() in schemas
            if not is_copy and has_schema and views.get(name) != self._views.get(name):
                raise SetupError(f"{draft} is a table, and cannot be replaced or dropped as a view.")
            if name not in tables and (is_copy or not has_schema):
                engine.dropped[name] = draft
                objects.pop(name, None)
        for name in (each for each in tables if each not in self._unread):
            self._check_in_table(name)
            objects |= {name: None} if name not in self._drafts else {}
        objects |= {name: sql for name, sql in views.items() if sql != self._views.get(name)}
        for schema in schemas - {each.lower() for each in self._schemas}:
            engine.catalog.create_namespace(schema)
        engine.dropped_namespaces |= {each for each in self._schemas if each.lower() not in schemas}
        if objects != self._objects:
            fields = {name: NestedField(0, name, StringType()) for name in _OBJECT_COLUMNS}
            rows = [dict(zip(fields, (*name, sql), strict=True)) for name, sql in objects.items()]
            schema = pa.schema(dict.fromkeys(fields, pa.string()))
            engine.define_table(OBJECTS, fields).insert([pa.RecordBatch.from_pylist(rows, schema)])
        engine.clear()

    def _macros(self) -> list[tuple[Any, ...]]:
        query = f"SELECT 'the macro ' || function_name FROM duckdb_functions() WHERE {_HERE} AND NOT internal"
        return self._engine.run(query) if self._names("macro") or self._names("function") else []

    def _check_in_table(self, name: Name) -> None:
        """Files whose rows are all as they were stay, so a step that adds a day writes only that day."""
        engine, kept = self._engine, {}
        result = engine.describe_query(f"FROM {qualified(name)}")
        fields = {column: iceberg_field(".".join(name), column, kind) for column, kind in result.items()}
        if name not in self._checksums and engine.drafts([name]):
            raise SetupError(f"{'.'.join(name)} already exists.")
        if (draft := self._drafts.get(name)) and _types(draft.columns).items() <= _types(fields).items():
            ranges, is_wider = _row_ranges(draft.files), len(fields) > len(draft.columns)
            sums = zip(ranges.items(), self._checksums[name], self._sums(draft), strict=True)
            kept = {file: rows for (file, rows), before, now in sums if before == now and not is_wider}
        draft = engine.define_table(name, fields)
        draft.files = list(kept)
        others = " OR ".join(f"({each})" for each in kept.values()) or "FALSE"
        engine.insert_result(draft, f"FROM {qualified(name)} WHERE NOT ({others})", list(fields))


def _parts(name: str) -> tuple[str, ...]:
    return tuple(each.strip('"') for each in re.findall(r'"[^"]+"|\w+', name))


def _types(fields: dict[str, NestedField]) -> dict[str, str]:
    return {name: sql_type(field) for name, field in fields.items()}


def _row_ranges(files: Iterable[DataFile]) -> dict[DataFile, str]:
    files = list(files)
    ends = accumulate(each.record_count for each in files)
    return {
        x: f"rowid >= {end - x.record_count} AND rowid < {end}" for x, end in zip(files, ends, strict=True)
    }
