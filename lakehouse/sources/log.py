"""The interface of a source that is a log: changes in order, read from a position."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lakehouse.config.model import Deferred, Secret
from lakehouse.config.sources.log import LogSource, LogTable
from lakehouse.errors import SetupError
from lakehouse.sources.reader import Reader

__all__ = ["Deferred", "LogReader", "LogSource", "LogTable", "Secret"]


@dataclass(frozen=True)
class Truncation:
    """Given in place of a keyed table's rows, to delete keys that the log does not name."""

    tombstones: Callable[[pa.RecordBatch], pa.RecordBatch]
    """Gets the newest raw rows of the table's keys, and makes deletions of those that are to go."""


class LogReader(Reader):
    """Base class for a change log, such as a queue or a database's replication stream.

    A position is any JSON value. It is stored in the clear, so it holds no secret and no row's value.
    docs/extending.md has a whole example.
    """

    @abstractmethod
    def read(self, position: Any) -> Iterable[tuple[Mapping[str, Any], Any]]:
        """Yields the changes after `position`, up to the log's end as it is now.

        Args:
            position: The last one that the lake committed, or None in the first run.

        Each item has rows by table name (dicts, DataFrames or Arrow data), and the position after them:

            yield {"orders": [{"id": 1, "status": "paid"}]}, 42
        """

    @abstractmethod
    def acknowledge(self, position: Any) -> None:
        """Called once the lake has everything up to `position`, which may come again or out of order."""

    def add_tables(self, position: Any, names: list[str]) -> Any:
        """The position from which `read` also gives the earlier rows of tables that are new to the source."""
        raise SetupError(
            f"The log of {self.source.name} has been read without {', '.join(names)}, whose earlier changes "
            "would be missed. Put new tables in a source file of their own."
        )
