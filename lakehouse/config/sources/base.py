"""The options that all sources have, whatever their type."""

from datetime import timedelta
from enum import Enum, auto
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import field_validator, model_validator

from lakehouse.config.days import interval_as_cron
from lakehouse.config.model import Cron, Duration, Model, Names, Owners, StartDate, Zone
from lakehouse.config.table import TableConfig
from lakehouse.config.waiting import WaitFor
from lakehouse.core.columns.names import MAX_NAME_BYTES, SEPARATOR, fold
from lakehouse.core.columns.types import ColumnType

TableOptions = TypeVar("TableOptions", bound=TableConfig, covariant=True)


class Shape(Enum):
    """How a source gives its rows: by time window, as files, or as a log of changes."""

    WINDOW = auto()
    FILES = auto()
    LOG = auto()


class SourceConfig(Model, Generic[TableOptions]):
    shape: ClassVar[Shape] = Shape.WINDOW
    icon: ClassVar[str | None] = None
    """Dagster's name for the kind of its raw assets, if that is not its `type`."""
    has_typed_keys: ClassVar[bool] = False
    """Whether the source fixes each key's type, so that a key has only one spelling."""
    has_offsets: ClassVar[bool] = False
    """Whether its rows are messages, each with a partition, an offset and a time."""
    has_cursor_ranges: ClassVar[bool] = False
    """Whether it can be asked for any range of a cursor, at a cost that suits the range."""
    has_change_log: ClassVar[bool] = False
    """Whether it takes `capture: log`."""
    keeps_pages: ClassVar[bool] = False
    """Whether its originals are web pages, which may show the rows of any of its tables."""
    holds_bson: ClassVar[bool] = False
    runs_user_code: ClassVar[bool] = True
    """Whether rows come from code that may use pandas, guess a header, or ignore the table's options."""

    type: str
    """The kind of source."""
    description: str | None = None
    """What the source is, for the UI and the report."""
    owners: Owners = ()
    """Email addresses or `team:NAME`, for the UI and the report."""
    grants: Names = ()
    """Roles of the warehouse that may read the source's tables."""
    start_date: StartDate | None = None
    """The source's first day, in place of the project's."""
    lookback: Duration = timedelta(hours=1)
    """How long after its end a day stays open for late rows."""
    cursor_timezone: Zone | None = None
    """The zone of cursors that carry none. Without it, a day stays open until the source has passed it."""
    schedule: Cron | None = None
    """When to load what is due, today included. By default daily, once yesterday can be sealed."""
    poll: Duration | None = None
    """How often to look for new files and at `wait_for`. By default 30s, and 15m for a website. When a
    database or a log is followed, how often to ask for changes: by default 1s, and 5s for a function."""
    wait_for: WaitFor | None = None
    """Delays a day until the system that fills it says that it is complete."""
    every: Duration | None = None
    """Also loads today at this interval: minutes that divide an hour, or hours that divide a day."""
    follow: bool = False
    """Dagster loads its changes as they come, as `lakehouse run --follow` does."""
    load_every: Duration | None = None
    """With `every`: extracts each time, but cleans and loads only at this interval."""
    atomic: bool = True
    """Whether its tables commit together. If not, one that fails holds back no other."""
    types: dict[str, ColumnType] = {}
    """The source's own type names, or inferred types, each with the type to use instead."""
    tables: dict[str, TableOptions]
    """Each table's options by its name, or a list of names."""

    @property
    def poll_interval(self) -> timedelta:
        return self.poll or timedelta(seconds=900 if self.is_website else 30)

    @property
    def is_website(self) -> bool:
        return False

    @property
    def own_names(self) -> list[str]:
        """What the source itself calls the listed tables."""
        return list(self.tables)

    def address(self) -> dict[str, str | None]:
        """The arguments with which `lakehouse add` finds its tables. None, if it cannot list them."""
        return {}

    @field_validator("every", "load_every")
    @classmethod
    def _check_interval(cls, interval: timedelta | None) -> timedelta | None:
        if interval is not None:
            interval_as_cron(interval)
        return interval

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.load_every and (not self.every or self.load_every % self.every):
            raise ValueError("`load_every` must be a multiple of `every`")
        zones = [self.cursor_timezone, *(table.cursor_timezone for table in self.tables.values())]
        if self.shape is Shape.FILES and any(zones):
            raise ValueError("files need no `cursor_timezone`: their new rows load even into a sealed day")
        for name, table in self.tables.items():
            if table.sweep and (self.shape is not Shape.WINDOW or table.holds_everything):
                raise ValueError(f"{name}: `sweep` is for a database or an API that is read by its cursor")
        return self

    @field_validator("tables", mode="before")
    @classmethod
    def _allow_bare_names(cls, tables: Any) -> Any:
        if isinstance(tables, list) and all(isinstance(name, str) for name in tables):
            tables = dict.fromkeys(tables)
        if isinstance(tables, dict):
            return {name: {} if options is None else options for name, options in tables.items()}
        return tables

    @field_validator("tables")
    @classmethod
    def _check_names(cls, tables: dict[str, TableOptions]) -> dict[str, TableOptions]:
        if not tables:
            raise ValueError("name at least one table")
        seen: dict[str, str] = {}
        for written in sorted(tables, key=lambda name: len(fold(name))):
            name = fold(written)
            if len(name.encode()) > MAX_NAME_BYTES:
                raise ValueError(f"the name '{written}' is longer than {MAX_NAME_BYTES} bytes")
            parents = [name[:at] for at in range(len(name)) if name.startswith(SEPARATOR, at)]
            for other in (name, *parents):
                if other in seen:
                    raise ValueError(
                        f"'{written}' could share a warehouse table with '{seen[other]}'; rename one"
                    )
            seen[name] = written
        return tables
