"""Drafts a `sql` source from the database's catalogue."""

import re
import warnings
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from lakehouse.config.days import Window
from lakehouse.config.project import Project
from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading
from lakehouse.core.columns.types import ColumnType
from lakehouse.discovery.cursors import allow_if_empty, choose_cursor, is_modification_time
from lakehouse.discovery.draft import SourceDraft, TableDraft, Wanted
from lakehouse.discovery.zones import choose_zone, latest_possible
from lakehouse.errors import PermanentError
from lakehouse.sources.cursors import written_time
from lakehouse.sources.sql.columns import SourceColumn
from lakehouse.sources.sql.database import Database
from lakehouse.sources.sql.engines import open_database
from lakehouse.sources.sql.relation import Relation
from lakehouse.transform.epochs import EARLIEST

_SYSTEM_SCHEMAS = ("information_schema", "sys")
_SERVER_ZONES = {
    "postgresql": "show timezone",
    "mysql": "select if(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone)",
    "sqlite": "select 'UTC'",
}
_IN_UTC = re.compile(
    r"utc_timestamp|utcdate|(now\(\)|current_timestamp).*'utc'|'utc'.*(now\(\)|current_timestamp)"
)
_NOW = re.compile(
    r"\(?((now|current_timestamp|localtimestamp)(\(\d?\))?|datetime\('now'\))\)?( on update .*)?"
)


def draft_source(url: str, project: Project, schema: str | None, is_wanted: Wanted) -> SourceDraft:
    with closing(open_database(url, project)) as database:
        name = schema or Path(database.url.database or "database").stem
        draft = SourceDraft(name, {"type": "sql", "url": url}, [], name_option="table")
        if schema:
            draft.options["schema"] = schema
        with database.translating_errors("the database"):
            names = database.table_names(schema)
            inspector = sa.inspect(database.connection)
            own_schema = schema or inspector.default_schema_name
            views = dict.fromkeys(database.view_names(schema), "a view")
            with suppress(NotImplementedError):
                views |= dict.fromkeys(inspector.get_materialized_view_names(schema), "a materialized view")
            draft.left_out = {
                name: kind for name, kind in views.items() if is_wanted(name, f"{own_schema}.{name}")
            }
            draft.other_schemas = _other_schemas(database, own_schema)
        listed = [Relation(name, schema) for name in names]
        for relation in (each for each in listed if is_wanted(each.name, f"{own_schema}.{each.name}")):
            try:
                with database.translating_errors(relation.name):
                    database.begin()
                    draft.tables.append(_draft_table(database, relation, listed, project))
                    database.end()
            except PermanentError as error:
                draft.left_out[relation.name] = str(error)
    return draft


def _other_schemas(database: Database, own: str | None) -> dict[str, list[str]]:
    """In MySQL and Oracle, a schema is another database or another user."""
    if database.connection.dialect.name not in ("postgresql", "mssql"):
        return {}
    schemas = sa.inspect(database.connection).get_schema_names()
    others = [name for name in schemas if name != own and name.lower() not in _SYSTEM_SCHEMAS]
    return {name: tables for name in sorted(others) if (tables := database.table_names(name))}


def _draft_table(
    database: Database, relation: Relation, listed: list[Relation], project: Project
) -> TableDraft:
    database.require_all_columns(relation)
    database.apply_row_security(relation, accepted=False)
    own_rows = database.own_rows(relation, listed, (), None)
    columns = {column.name: column for column in database.describe(relation)}
    source = database.source(relation, Window(project.today(), project.zone))
    table = TableDraft(relation.name)
    table.types = {name: str(each.tag) for name, each in columns.items() if _is_declarable(each)}
    if key := database.primary_key(relation):
        table.options["key"] = key

    def has_rows(*conditions: sa.ColumnElement[bool]) -> bool:
        one = sa.literal_column("1", sa.Integer).label("one")
        first = sa.select(one).select_from(source).where(own_rows, *conditions).limit(1)
        return database.count(first.subquery("first_row"), sa.true()) > 0

    times = [name for name, column in columns.items() if _holds_times(column, database)]
    chosen = choose_cursor(table, times, lambda name: has_rows(database.outside(columns[name], EARLIEST)))
    if chosen and (cursor := database.as_cursor(columns[chosen])).tag in (types.TIMESTAMP, Reading.STRING):
        newest = database.greatest(source, cursor, database.between(cursor, EARLIEST, latest_possible()))
        query = _SERVER_ZONES.get(database.connection.dialect.name)
        server_zone = database.connection.exec_driver_sql(query).scalar() if query else None
        default = _default_of(database, relation, chosen)
        filled_in = "UTC" if _IN_UTC.search(default) else server_zone if _NOW.fullmatch(default) else None
        choose_zone(table, written_time(newest), filled_in, [project.zone.key, server_zone])
    allow_if_empty(table, not has_rows())
    return table


def _default_of(database: Database, relation: Relation, name: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # About types that SQLAlchemy does not know.
        columns = sa.inspect(database.connection).get_columns(relation.name, relation.schema)
    return next((str(each["default"]).lower() for each in columns if each["name"] == name), "")


def _is_declarable(column: SourceColumn) -> bool:
    return isinstance(column.tag, ColumnType) and not column.type_name.endswith("[]")


def _holds_times(column: SourceColumn, database: Database) -> bool:
    tag = column.tag if _is_declarable(column) else None
    if isinstance(tag, ColumnType) and tag.is_moment:
        return True
    may_be_time = (isinstance(tag, ColumnType) and tag.is_number) or database.as_cursor(column) != column
    return may_be_time and is_modification_time(column.name)
