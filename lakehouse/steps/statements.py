"""Splits a SQL file into statements, and puts a variable in the place of each `:name`."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from lakehouse.errors import DataError
from lakehouse.steps.pipes import as_text

TYPES_VARIABLE = "_types"


def _tokens(quoted: str) -> re.Pattern[str]:
    return re.compile(
        rf"""(?P<comment>--[^\n]*|/\*.*?\*/) | {quoted} | (?<![\w:'"\])]):(?P<name>\w+) | \w+ | .""",
        re.VERBOSE | re.DOTALL,
    )


_TOKEN = _tokens(
    r"""[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$"""
)
_SPARK_TOKEN = _tokens(r"""[rR]'[^']*' | [rR]"[^"]*" | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*`""")


def _statements(sql: str, pattern: re.Pattern[str] = _TOKEN) -> Iterator[list[re.Match[str]]]:
    tokens: list[re.Match[str]] = []
    for token in pattern.finditer(f"{sql}\n;"):
        if token[0] != ";":
            tokens.append(token)
            continue
        if not all(each["comment"] or each[0].isspace() for each in tokens):
            yield tokens
        tokens = []


def bind(sql: str, variables: Mapping[str, Any]) -> list[tuple[str, list[Any]]]:
    """Each statement with `$1`, `$2`… and their values. Strings, comments and `::` casts stay as they are."""
    statements = []
    for tokens in _statements(sql):
        pieces, values = [], []
        for token in tokens:
            values += [variables[token["name"]]] if token["name"] in variables else []
            pieces.append(f"${len(values)}" if token["name"] in variables else token[0])
        statements.append(("".join(pieces).strip(), values))
    return statements


def with_literals(sql: str, variables: Mapping[str, Any], literal: Callable[[Any], str]) -> str:
    """One query with its variables written out, since Redshift's cursors take no parameters."""

    def spell(value: Any) -> str:
        if isinstance(value, int | float | Decimal) and math.isfinite(value):
            return f"({value})"  # A minus sign after another would start a comment.
        if isinstance(value, datetime) and not value.tzinfo:
            return f"CAST('{value}' AS TIMESTAMP)"
        return literal(value if isinstance(value, date | None) else as_text(value))

    if len(statements := list(_statements(sql))) != 1:
        raise DataError(f"One query is needed, and the SQL holds {len(statements)} statements.")
    tokens = statements[0]
    return "".join(
        spell(variables[each["name"]]) if each["name"] in variables else each[0] for each in tokens
    )


def variables_in(sql: str) -> set[str]:
    return {token["name"] for token in _TOKEN.finditer(sql) if token["name"]}


def spark_statements(sql: str) -> list[str]:
    """Spark binds `:name` itself."""
    return ["".join(each[0] for each in tokens).strip() for tokens in _statements(sql, _SPARK_TOKEN)]
