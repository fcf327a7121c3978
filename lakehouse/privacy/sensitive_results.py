"""Finds the `sensitive` columns that a query would give without naming them, as `select *` does."""

import re
from collections.abc import Collection, Iterable, Sequence

from sqlglot import exp

from lakehouse.config.project import Project
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.names import ROW_HASH
from lakehouse.errors import UsageError
from lakehouse.lake.lake import Lake
from lakehouse.privacy.queries import parse, tables_in
from lakehouse.transform.schema_registry import SchemaRegistry

_NUMBERED = re.compile(r"[_:]\d+$")  # DuckDB's name for a repeated column


def unnamed_sensitive(project: Project, lake: Lake, query: str, columns: Sequence[str]) -> list[str]:
    """Of the result's columns. Refuses a query that could carry one out under another name."""
    if not any(table.config.sensitive for table in project.tables):
        return []
    if (parsed := parse(query)) is None:
        raise UsageError(
            "The query could not be searched for `sensitive` columns. Put it in a view, and name the "
            "view's columns."
        )
    sensitive, may_be_renamed = _sensitive_columns(project, lake, tables_in(parsed))
    if not sensitive:
        return []
    if construct := _takes_columns_blindly(parsed):
        raise UsageError(
            f"The query has {construct}, which may carry `sensitive` columns. Name the columns to export."
        )
    named = {
        column.name.lower()
        for select in parsed.find_all(exp.Select)
        for column in (each.unalias() for each in select.expressions)
        if isinstance(column, exp.Column) and _is_in_result(select)
    } | {each.alias.lower() for each in parsed.find_all(exp.Alias)}
    spellings = {name: {name.lower(), _NUMBERED.sub("", name.lower())} for name in columns}
    if may_be_renamed and _stars(parsed) and (unnamed := [x for x in spellings if not spellings[x] & named]):
        raise UsageError(
            "The query takes `*` from a model or a view, which may have `sensitive` columns under other "
            f"names. Name the columns to export, of: {', '.join(unnamed)}."
        )
    return [name for name in columns if spellings[name] & (sensitive - named)]


def may_give_sensitive(project: Project, lake: Lake, query: str | None, columns: Iterable[str]) -> bool:
    """Whether a result has such a column, or its query mentions one or reads what may hide one."""
    parsed = parse(query) if query else None
    if query and (parsed is None or _takes_columns_blindly(parsed)):
        return True
    mentioned = {each.name.lower() for each in parsed.find_all(exp.Column)} if parsed else set()
    sensitive, may_be_renamed = _sensitive_columns(project, lake, tables_in(parsed) if parsed else [])
    return bool(query and sensitive and may_be_renamed) or not sensitive.isdisjoint({*mentioned, *columns})


def _sensitive_columns(project: Project, lake: Lake, read: Collection[str]) -> tuple[set[str], bool]:
    """Also whether one of those read is a model or a view, which may have any table's, under any name."""
    known: dict[str, set[str]] = {}
    for table in project.tables:
        registry = SchemaRegistry(table, lake.record(table).tables, Limits())
        for flat in registry.tables.values():
            hidden = registry.sensitive(flat) if table.config.sensitive else set()
            # The hash covers every column, so a hidden one could be guessed from it.
            known[f"{table.source.name}.{flat.name}"] = hidden | {ROW_HASH} if hidden else hidden
    is_derived = not (read and known.keys() >= {*read})
    return set().union(*(known[name] for name in (known if is_derived else read))), is_derived


def _is_in_result(select: exp.Select) -> bool:
    """A subquery that only filters gives the result none of its columns."""
    return select.find_ancestor(exp.Where, exp.Having, exp.Qualify, exp.Predicate) is None


def _takes_columns_blindly(query: exp.Expression) -> str | None:
    relations = {each.alias_or_name.lower() for each in query.find_all(exp.Table, exp.Subquery)}
    aliases = {each.alias.lower() for each in query.find_all(exp.Alias)}
    stars = _stars(query)
    if any(
        not each.table and each.name.lower() in relations - aliases for each in query.find_all(exp.Column)
    ):
        return "a table's name where a column's belongs"
    if query.find(exp.Columns, exp.PositionalColumn) or any(
        not isinstance(each.parent, exp.Select) for each in stars
    ):
        return "a whole row, or columns chosen by pattern or position"
    if query.find(exp.Summarize) or any(each.args.get("rename") for each in query.find_all(exp.Star)):
        return "SUMMARIZE or RENAME"
    for alias in (each for each in query.find_all(exp.TableAlias) if each.columns):
        if (isinstance(alias.parent, exp.Table) and alias.parent.name) or _has_star(alias.parent, stars):
            return "a list of new names for a table's columns"
    for union in query.find_all(exp.Union):
        if not union.args.get("by_name") and _has_star(union.expression, stars):
            return "`*` after UNION"
    return None


def _stars(query: exp.Expression) -> list[exp.Expr]:
    return [
        each.parent if isinstance(each.parent, exp.Column) else each
        for each in query.find_all(exp.Star)
        if not each.find_ancestor(exp.Count, exp.Exists)
    ]


def _has_star(node: exp.Expr | None, stars: Collection[exp.Expr]) -> bool:
    return node is not None and any(each is star for each in node.walk() for star in stars)
