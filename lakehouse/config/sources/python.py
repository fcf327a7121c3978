"""The options of `type: python`: functions that give rows."""

import inspect
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr

from lakehouse.config.model import FunctionName
from lakehouse.config.sources.base import SourceConfig
from lakehouse.config.table import Capture, TableConfig
from lakehouse.core.user_code import load_function
from lakehouse.errors import SetupError

DAY_PARAMETERS = ("window", "ds", "start", "end")


class PythonTable(TableConfig):
    function: FunctionName
    """The function that gives the rows, in the project's folder or an installed module."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Passed to it by name. Text may hold `${NAME}`."""
    past_days: bool = False
    """With `full`: the function can give the table as it was on any day."""
    resource: str | None = None
    """For a function that returns a dlt source: its resource, where that differs from the table's name."""
    _folder: Path | None = PrivateAttr(None)

    def in_project(self, folder: Path) -> Self:
        placed = self.model_copy()
        placed._folder = folder
        return placed

    @cached_property
    def has_own_position(self) -> bool:
        """Whether the function takes `state`. One that cannot be imported fails when it is called."""
        if self._folder is None or self.holds_everything or "state" in self.arguments:
            return False
        try:
            parameters = inspect.signature(load_function(self.function, self._folder)).parameters
        except (SetupError, TypeError, ValueError):
            return False
        if (state := parameters.get("state")) is None:
            return False
        # `def orders(ds, state="open")` means something else by it.
        return state.default is state.empty or not (self.cursor or parameters.keys() & DAY_PARAMETERS)

    @property
    def capture(self) -> Capture:
        if self.has_own_position:
            return Capture.LOG
        return Capture.FULL_TABLE if self.holds_everything and not self.past_days else Capture.WINDOW


class PythonSource(SourceConfig[PythonTable]):
    type: Literal["python"]
    """Python functions."""
