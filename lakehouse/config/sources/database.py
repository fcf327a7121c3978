"""The options that databases share, whether they speak SQL or not."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import ByteSize, Field, PrivateAttr, model_validator

from lakehouse.config.model import Duration
from lakehouse.config.sources.base import SourceConfig, TableOptions
from lakehouse.config.table import Capture, TableConfig


class DatabaseTable(TableConfig):
    read_by: Literal["query", "log"] | None = Field(None, alias="capture")
    """In place of the source's `capture`."""
    _is_captured: bool = PrivateAttr(False)

    @property
    def is_captured(self) -> bool:
        return self._is_captured

    @property
    def capture(self) -> Capture:
        return Capture.LOG if self._is_captured else super().capture

    @property
    def is_swept(self) -> bool:
        if self.sweep is not None:
            return bool(self.sweep)
        return self.capture is Capture.WINDOW and not (self.asks_for_a_day or self.holds_everything)

    def capture_fault(self) -> str | None:
        """Why the table cannot be read from a log."""
        if not self.key:
            return "needs a `key`, by which the log names a row"
        if self.holds_everything or not (self.load is None or self.load.needs_key):
            return "takes a `load` of merge, scd0 or scd2, and no `full`"
        return "needs no `sweep`, since the log has every deletion" if self.sweep else None


class DatabaseSource(SourceConfig[TableOptions]):
    has_cursor_ranges = True
    has_change_log = True
    runs_user_code = False

    capture: Literal["query", "log"] = "query"
    """With `log`: reads every change from the database's own log, and not by querying its tables."""
    max_lag: Duration = timedelta(hours=36)
    """With `capture: log`: an alert is sent when changes have been unread for longer."""
    max_retained: Annotated[ByteSize, Field(title="size", gt=0)] = Field(default=ByteSize(10**10))
    """With `capture: log`: an alert is sent when the server keeps more log than this for the source."""

    @model_validator(mode="after")
    def _mark_tables(self) -> Self:
        for name, table in self.tables.items():
            assert isinstance(table, DatabaseTable)
            table._is_captured = (table.read_by or self.capture) == "log"
            if table.is_captured and (fault := table.capture_fault()):
                raise ValueError(f"{name}: with `capture: log`, a table {fault}. Or give it `capture: query`")
        return self
