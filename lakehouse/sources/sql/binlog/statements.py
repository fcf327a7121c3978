"""Which tables a statement in the binlog may have changed without logging their rows."""

import re
from itertools import accumulate

Name = tuple[str, str]
"""A database and a table."""

_NAME = r"""`(?:[^`]|``)*`|"(?:[^"]|"")*"|[\w$]+"""
# The server runs what `/*!80000 … */` holds.
_TOKEN = re.compile(
    rf"""/\*!\d*|/\*.*?\*/|(?:--\s|\#)[^\n]*|'(?:[^'\\]|\\.)*'|(?:({_NAME})\s*\.\s*)?({_NAME})|([,()])""",
    re.S,
)
_NO_ROWS = "view|trigger|procedure|function|event|user|role|index|definer|algorithm|temporary|or"
_HARMLESS = re.compile(
    rf"(analyze|optimize|flush|grant|revoke|set|savepoint)\b|(create|alter|drop) (\w+ )?({_NO_ROWS}) "
)
_WRITES = ("insert ", "replace ", "update ", "delete ", "load ", "with ", "select ", "do ", "call ")
_ONE_TABLE = re.compile(r"(create|alter) table (if not exists )?")
_INDEX_CHANGE = re.compile(
    r"((add|drop|alter|rename) (unique |fulltext |spatial )?(index|key)|algorithm|lock) "
)


class Statement:
    """A statement's words and names, without its comments and strings."""

    def __init__(self, database: str, text: str) -> None:
        tokens = [each for each in _TOKEN.findall(text) if any(each)]
        self._names = [(_unquoted(prefix) or database, _unquoted(name)) for prefix, name, _ in tokens]
        # A name in quotes or with its database is no keyword.
        self._words = [
            mark or ("?" if prefix or name[0] in '`"' else name.lower()) for prefix, name, mark in tokens
        ]
        self.words = " ".join(self._words) + " "

    @property
    def truncated(self) -> Name | None:
        return self._names[-1] if self.words.startswith("truncate ") else None

    def changed(self) -> set[Name]:
        """Errs on the side of too many. An empty table name stands for all of a database's."""
        if self.words.startswith(
            _WRITES
        ):  # Views, triggers and functions lead to tables that it does not name.
            return {(database, "") for database, _ in self._names}
        if self.words.startswith(("drop database ", "drop schema ")):
            return {(self._names[-1][1], "")}
        if one := _ONE_TABLE.match(self.words):
            at = one[0].count(" ")
            rest = self._words[at + 1 :]
            depths = accumulate((word == "(") - (word == ")") for word in rest)
            outside = "".join(f"{word} " for word, depth in zip(rest, depths, strict=True) if not depth)
            if all(map(_INDEX_CHANGE.match, outside.split(", "))):
                return set()
            if not {"rename", "exchange"} & set(self._words):
                return {self._names[at]}
        elif _HARMLESS.match(self.words) and not self.words.startswith("drop table"):
            return set()
        return {name for name in self._names if name[1]}


def _unquoted(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name[:1] in ("`", '"') else name
