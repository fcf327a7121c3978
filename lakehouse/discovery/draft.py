"""A draft of a source's file, and how it is written as commented YAML."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from lakehouse.core.columns.names import fold, unique_name
from lakehouse.core.suggestions import some_of
from lakehouse.discovery.personal import looks_personal

Wanted = Callable[..., bool]
"""Says whether to draft a table. It is given the table's name, and any other ways to write that."""
_MOST_NAMED = 20


@dataclass
class TableDraft:
    """The options proposed for one table."""

    name: str
    """As the source spells it."""
    options: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    """Comments beside options."""
    suggestions: list[tuple[str, Any, str]] = field(default_factory=list)
    """Options that are written as comments: name, value and when to use it."""
    types: dict[str, str] = field(default_factory=dict)
    untyped: list[str] = field(default_factory=list)
    """Further fields, of which only the names are known."""

    def set(self, option: str, value: Any, remark: str) -> None:
        self.options[option] = value
        self.remarks[option] = remark


@dataclass
class SourceDraft:
    """The options and tables proposed for a source."""

    name: str
    options: dict[str, Any]
    tables: list[TableDraft]
    name_option: str | None = None
    """The option that gives a table's own name, where its name here has to differ."""
    left_out: dict[str, str] = field(default_factory=dict)
    other_schemas: dict[str, list[str]] = field(default_factory=dict)
    """Each with its tables."""
    remarks: dict[str, str] = field(default_factory=dict)
    can_capture: bool = False
    """Whether the server is ready for `capture: log`."""

    def yaml(self) -> str:
        lines = ["# A table without a cursor or a date in its path is copied whole on each run."]
        if any(table.types for table in self.tables):
            lines.append(
                "# Types are found at run time. Uncomment one under `columns` to make it a contract."
            )
        lines += [
            f"{name}: {_to_yaml(value)}{_comment(self.remarks.get(name))}"
            for name, value in self.options.items()
        ]
        if self.can_capture:
            lines.append(
                "# capture: log # the server is ready for it: reads every change, and scans no table"
            )
        lines += ["tables:", *(f"  {line}" for line in self.table_lines(set()))]
        return "\n".join([*lines, *(f"# {line}" for line in self.schema_lines()), ""])

    def schema_lines(self) -> Iterator[str]:
        for schema, names in islice(self.other_schemas.items(), _MOST_NAMED):
            yield " ".join(f"The schema {schema} has {some_of(names)}.".split())
        if (more := len(self.other_schemas) - _MOST_NAMED) > 0:
            yield f"There are {more:,} more schemas."

    def table_lines(self, taken: set[str]) -> Iterator[str]:
        """What goes under `tables`, beside the tables whose names are `taken`."""
        for table in self.tables:
            name = unique_name(re.sub("_+", "_", fold(table.name)).rstrip("_") or "table", table.name, taken)
            taken.add(name)
            is_renamed = name != fold(table.name)
            yield f"{_to_yaml(name if is_renamed else table.name)}:"
            if is_renamed and self.name_option:
                yield f"  {self.name_option}: {_to_yaml(table.name)}"
            yield from (f"  {line}" for line in _table_lines(table))
        yield from (f"# {_to_yaml(name)}:{_comment(reason)}" for name, reason in self.left_out.items())


def _table_lines(table: TableDraft) -> Iterator[str]:
    for name, value in table.options.items():
        yield f"{name}: {_to_yaml(value)}{_comment(table.remarks.get(name))}"
    for name, value, remark in table.suggestions:
        yield f"# {name}: {_to_yaml(value)}{_comment(remark)}"
    if personal := list(filter(looks_personal, [*table.types, *table.untyped])):
        yield "# mask: # these look personal; uncomment before the first run to keep them out of the lake"
        yield from (f"#   {_to_yaml(name)}: hash" for name in personal)
    if table.types:
        yield "# columns:"
        yield from (f"#   {_to_yaml(name)}: {type_name}" for name, type_name in table.types.items())


def _comment(text: str | None) -> str:
    return f" # {' '.join(text.split())}" if text else ""


def _to_yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_to_yaml(each) if each.isidentifier() else json.dumps(each) for each in value)}]"
    is_word = str(value).lower() in ("null", "true", "false")
    if isinstance(value, str) and not is_word and re.fullmatch(r"[\w/.$][\w/.:@?&=${}%*+-]*(?<!:)", value):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
