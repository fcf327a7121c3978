"""Tells a `row_condition` that looks at one row from one that needs the whole day, such as `n > n.mean()`."""

import ast
import re
from typing import Any

_ACCESSORS = ("str", "dt")
_OF_ONE_VALUE = {*_ACCESSORS, "isna", "isnull", "notna", "notnull", "isin", "between", "abs", "round"}


def is_of_one_row(condition: Any) -> bool:
    """False when in doubt. A suite's conditions are objects, which can hold pandas' own text too."""
    if isinstance(condition, dict):
        parts = condition.get("conditions") or [condition.get("pass_through_filter")]
        return all(map(is_of_one_row, parts))
    if not condition:
        return True
    try:
        tree = ast.parse(re.sub(r"`\w+`", "column", str(condition)).strip(), mode="eval")
    except SyntaxError:
        return False
    return not any(map(_sees_other_rows, ast.walk(tree)))


def _sees_other_rows(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name):
            return name in ("index", "ilevel_0")
        case ast.Attribute(value=ast.Attribute(attr=accessor), attr=method) if accessor in _ACCESSORS:
            return method == "cat"
        case ast.Attribute(attr=method):
            return method not in _OF_ONE_VALUE
        case ast.Call(func=ast.Attribute(attr="isin"), args=arguments, keywords=keywords):
            return bool(keywords) or any(map(_names_a_column, arguments))
        case ast.Compare(ops=operators, comparators=sides):
            asks_membership = any(isinstance(each, ast.In | ast.NotIn) for each in operators)
            return asks_membership and any(map(_names_a_column, sides))
    return isinstance(node, ast.Subscript)


def _names_a_column(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Name) for each in ast.walk(node))
