"""Checks the deletions of a table in which two rows may have one key, if only inside a transaction.

An application may insert a row's successor and then delete the row. Under a deferrable key, `set id = id + 1`
does the like. In the log, the key's last change is then a deletion, though a row still has it.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from lakehouse.config.project import Table
from lakehouse.sources.capture.change_log import Outdated

_MOST_KEYS = 100_000  # Beyond them, a snapshot is taken without asking.


class DeletedKeys:
    """The keys whose last change so far is a deletion."""

    def __init__(self, table: Table[Any], has_any: Callable[[list[Any]], bool]) -> None:
        """`has_any` asks the source whether the table has one of these keys."""
        self._table, self._has_any = table, has_any
        self._keys: set[Hashable] = set()

    def note(self, keys: Iterable[Hashable], deleted: Iterable[bool]) -> None:
        if len(self._keys) <= _MOST_KEYS:
            for key, is_deleted in zip(keys, deleted, strict=True):
                (self._keys.add if is_deleted else self._keys.discard)(key)

    def check(self) -> Iterator[Outdated]:
        if len(self._keys) > _MOST_KEYS or (self._keys and self._has_any(list(self._keys))):
            yield Outdated(
                self._table, "its key has no unique index, and another row may have a deleted one's"
            )
