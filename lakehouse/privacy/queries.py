"""Reads a user's SQL, to find the tables and columns that it names."""

import logging
from contextlib import suppress

import sqlglot
from sqlglot import exp

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # It would log the statement, values and all.
_DIALECTS = ("duckdb", "postgres", "redshift")


def parse(sql: str) -> exp.Expression | None:
    """None for what it cannot follow, though the warehouse may."""
    for dialect in _DIALECTS:
        with suppress(sqlglot.errors.SqlglotError, RecursionError):
            statements = list(filter(None, sqlglot.parse(sql, dialect)))
            if not any(isinstance(each, exp.Command) for each in statements):
                return exp.Tuple(expressions=statements)
    return None


def tables_in(statements: exp.Expression) -> list[str]:
    """As `SCHEMA.TABLE`, or bare where the statement gives no schema."""
    own = {each.alias.lower() for each in statements.find_all(exp.CTE)}
    names = {
        ".".join(filter(None, (table.db, table.name))).lower()
        for table in statements.find_all(exp.Table)
        if table.name
    }
    return sorted(names - own)
