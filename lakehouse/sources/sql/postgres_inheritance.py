"""Table inheritance in Postgres: a query of a parent also returns the rows of its children."""

from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg import sql

from lakehouse.errors import SetupError
from lakehouse.sources.sql.relation import Relation

Connection = psycopg.Connection[Any]

# A partition has no life of its own, so its rows always belong to its parent.
_DESCENDANTS = """
with recursive family(id) as (
    select unnest(%(roots)s::oid[])
    union select inhrelid from family
    join pg_inherits on inhparent = id join pg_class on pg_class.oid = inhrelid where not relispartition
) select id from family
"""


def tables_left_out(
    connection: Connection,
    parent: Relation,
    listed: Iterable[Relation],
    key: Sequence[str],
    inherited_rows: bool | None,
) -> set[int]:
    """The ids of the children whose rows do not belong to the parent's table.

    By default these are the `listed` ones. The others may be its partitions, as TimescaleDB's chunks are.
    """
    query = "select oid, relhassubclass from pg_class where oid = %s::regclass"
    [(own, may_have_children)] = connection.execute(query, [_name(parent).as_string()])
    children = _family(connection, [own]) - {own} if may_have_children else set()
    if inherited_rows is not None or not children:
        return set() if inherited_rows else children
    left_out = _family(connection, children & {_id(connection, each) for each in listed})
    if key and left_out != children and (child := _child_sharing_a_key(connection, parent, key, left_out)):
        raise SetupError(
            f"{child} inherits from {parent.name}, and the two have rows with the same key, so one would be "
            f"lost. List {child} under `tables`, or give {parent.name} `inherited_rows: false` to leave its "
            "children out, or `inherited_rows: true` if such rows are versions of one."
        )
    return left_out


def _name(table: Relation) -> sql.Identifier:
    return sql.Identifier(*filter(None, (table.schema, table.name)))


def _id(connection: Connection, table: Relation) -> int:
    return connection.execute("select %s::regclass::oid", [_name(table).as_string()]).fetchall()[0][0]


def _family(connection: Connection, roots: Iterable[int]) -> set[int]:
    return {each for (each,) in connection.execute(_DESCENDANTS, {"roots": list(roots)})}


def _child_sharing_a_key(
    connection: Connection, parent: Relation, key: Sequence[str], left_out: set[int]
) -> str | None:
    query = sql.SQL(
        "select child.tableoid::regclass::text from only {table} as own join {table} as child using ({key}) "
        "where child.tableoid <> own.tableoid and child.tableoid <> all({left_out}::oid[]) limit 1"
    ).format(table=_name(parent), key=sql.SQL(", ").join(map(sql.Identifier, key)), left_out=list(left_out))
    return next((name for (name,) in connection.execute(query)), None)
