"""Warehouse tables and their column types, and the pieces of SQL that all engines share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from lakehouse.core.columns import types
from lakehouse.core.columns.names import fold_path
from lakehouse.core.columns.types import ColumnType
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import SetupError
from lakehouse.lake.manifest import fingerprint

OWN_SCHEMA = "_lakehouse"
WIDEST = 65_535  # The most bytes of text that every engine holds.

_CATALOG_TYPES = {
    **dict.fromkeys(("text", "varchar", "character varying"), types.TEXT),
    **dict.fromkeys(("double", "double precision"), types.DOUBLE),
    **dict.fromkeys(("time", "time without time zone"), types.TIME),
    **dict.fromkeys(("timestamp", "timestamp without time zone"), types.TIMESTAMP),
    **dict.fromkeys(("blob", "bytea", "binary varying"), types.BINARY),
    **dict.fromkeys(("json", "jsonb", "super"), types.JSON),
    "timestamp with time zone": types.TIMESTAMPTZ,
    "boolean": types.BOOLEAN,
    "bigint": types.BIGINT,
    "date": types.DATE,
}


@dataclass(frozen=True)
class SqlType:
    """A column's type in the warehouse."""

    type: ColumnType
    width: int = 0
    """In bytes, for engines that size their text."""

    @classmethod
    @cache
    def from_catalog(cls, type_name: str) -> "SqlType | None":
        """None for a type that no load would have chosen."""
        name, *sizes = re.split(r"[(,]", type_name.lower().removesuffix(")"))
        if name in ("numeric", "decimal") and len(sizes) == 2:
            return cls(types.decimal(*map(int, sizes)))
        if name in _CATALOG_TYPES and all(size.isdigit() for size in sizes):
            found = _CATALOG_TYPES[name]
            return cls(found, int(sizes[0]) if sizes and found == types.TEXT else 0)
        return None


Columns = dict[str, SqlType]


@dataclass(eq=False)
class Relation:
    """A table, which formats as its quoted name. A temporary one has no namespace."""

    namespace: tuple[str, ...]
    name: str
    columns: Columns = field(default_factory=dict)
    foreign_columns: set[str] = field(default_factory=set)
    """Those whose types no load would have chosen."""

    def __str__(self) -> str:
        return ".".join(map(quote, (*self.namespace, self.name)))

    @property
    def exists(self) -> bool:
        return bool(self.columns or self.foreign_columns)

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace[-1], self.name

    def pick(self, names: Iterable[str]) -> Columns:
        return {name: self.columns[name] for name in names}

    def resolve(self, option: str, references: Iterable[str]) -> tuple[str, ...]:
        """The columns that a table's option names, as the source or the warehouse spells them."""
        found = tuple(each if each in self.columns else fold_path(each.split(".")) for each in references)
        for name in found:
            if name not in self.columns:
                raise SetupError(
                    f"`{option}` names '{name}', which is no column. {did_you_mean(name, self.columns)}"
                )
        return found


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def listed(names: Iterable[str], table: object = None) -> str:
    return ", ".join(f"{table}.{quote(name)}" if table else quote(name) for name in names)


def matching(names: Iterable[str], left: object, right: object) -> str:
    return " AND ".join(f"{left}.{quote(name)} = {right}.{quote(name)}" for name in names)


def derived_name(stem: str, *identity: object) -> str:
    """A legal name that starts readably and is unique to `identity`."""
    return f"{stem.encode()[:50].decode(errors='ignore')}_{fingerprint(stem, *identity)[:12]}"
