"""A loaded project: its settings, sources, tables and steps, with every default worked out."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar
from zoneinfo import ZoneInfo

from lakehouse.config import days
from lakehouse.config.checks import Check, expand_checks
from lakehouse.config.settings import Settings
from lakehouse.config.sources.base import SourceConfig, TableOptions
from lakehouse.config.steps import StepConfig
from lakehouse.config.table import Capture, LoadMode
from lakehouse.config.variables import Variables
from lakehouse.core.columns.names import fold
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import UsageError

SourceOptions = TypeVar("SourceOptions", bound=SourceConfig[Any], covariant=True)
DBT_PREFIX = "dbt."


@dataclass(frozen=True, eq=False)
class Project:
    """A project's folder and its validated configuration, for one environment."""

    folder: Path
    environment: str | None
    settings: Settings
    source_configs: dict[str, SourceConfig[Any]]
    step_configs: dict[str, StepConfig] = field(default_factory=dict)
    variables: Variables = field(default_factory=Variables)
    prefix: str | None = None
    """Goes before its names in Dagster, where it shares a code location with others."""

    @cached_property
    def sources(self) -> dict[str, "Source[Any]"]:
        return {name: Source(self, name, config) for name, config in self.source_configs.items()}

    @cached_property
    def steps(self) -> dict[str, "Step"]:
        return {name: Step(self, name, config) for name, config in self.step_configs.items()}

    @property
    def tables(self) -> list["Table[Any]"]:
        return [table for source in self.sources.values() for table in source.tables.values()]

    @property
    def asset_files(self) -> list[Path]:
        """The modules that define the project's own Dagster assets."""
        return sorted(self.folder.glob("assets/[!._]*.py"))

    @property
    def dbt_folder(self) -> Path:
        return self.path(self.settings.dbt_project).resolve()

    @property
    def has_steps(self) -> bool:
        return bool(self.steps or self.asset_files)

    @property
    def first_day(self) -> date:
        return min([self.settings.start_date, *(source.start_date for source in self.sources.values())])

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.settings.timezone)

    @property
    def state_folder(self) -> Path:
        """Holds what can be thrown away: Dagster's run history and dbt's build files."""
        return self.folder / ".lakehouse"

    def today(self) -> date:
        return days.now().astimezone(self.zone).date()

    def path(self, written: str) -> Path:
        return self.folder / os.path.expanduser(written)  # Leaves an unknown ~user as it is.

    def default_name(self, stem: str) -> str:
        """The name of a default lake or DuckDB file, of which each environment has its own."""
        return f"{stem}-{self.environment}" if self.environment else stem

    def day_range(
        self, tables: Sequence["Table[Any]"], first: date | None, last: date | None
    ) -> tuple[date, date]:
        """An open end is the tables' start date, or today."""
        start, today = min((each.source.start_date for each in tables), default=self.first_day), self.today()
        first, last = first or start, last or today
        if first > last:
            raise UsageError(f"The range starts on {first}, after its end on {last}.")
        if first < start:
            raise UsageError(f"{first} is before the start date, {start}.")
        if last > today:
            raise UsageError(f"{last} has not begun: today is {today} in {self.settings.timezone}.")
        return first, last

    def select(self, selectors: Sequence[str]) -> dict[str, list["Table[Any]"]]:
        """The tables named by `SOURCE` or `SOURCE.TABLE`, or all of them, grouped by source."""
        chosen: set[Table[Any]] = set()
        for selector in selectors or self.sources:
            source_name, _, table_name = selector.partition(".")
            if (source := self.sources.get(fold(source_name))) is None:
                raise UsageError(
                    f"No source is named '{source_name}'. {did_you_mean(source_name, self.sources)}"
                )
            if table_name and fold(table_name) not in source.tables:
                raise UsageError(
                    f"{source.name} has no table '{table_name}'. {did_you_mean(table_name, source.tables)}"
                )
            chosen.update([source.tables[fold(table_name)]] if table_name else source.tables.values())
        grouped = {
            name: [table for table in source.tables.values() if table in chosen]
            for name, source in self.sources.items()
        }
        return {name: tables for name, tables in grouped.items() if tables}


@dataclass(frozen=True, eq=False, repr=False)
class Source(Generic[SourceOptions]):
    """A system to load from: one file in `sources/`."""

    project: Project
    name: str
    config: SourceOptions

    @cached_property
    def tables(self) -> dict[str, "Table[Any]"]:
        return {
            fold(name): Table(self, fold(name), name, config.in_project(self.project.folder))
            for name, config in self.config.tables.items()
        }

    @property
    def start_date(self) -> date:
        return self.config.start_date or self.project.settings.start_date

    def window(self, day: date) -> days.Window:
        return days.Window(day, self.project.zone, is_first=day == self.start_date)

    def is_open(self, day: date) -> bool:
        return days.now() - self.config.lookback < self.window(day).end


@dataclass(frozen=True, eq=False, repr=False)
class Table(Generic[TableOptions]):
    """One table of a source, with its options."""

    source: Source[Any]
    name: str
    """Its name in the lake, the warehouse and asset keys."""
    written_name: str
    """Its name as the YAML file spells it, which is the source's own unless an option says otherwise."""
    config: TableOptions

    def __repr__(self) -> str:
        return f"{self.source.name}.{self.name}"

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return expand_checks(self.config.checks, self.source.project.folder)

    @property
    def owners(self) -> tuple[str, ...]:
        return self.config.owners or self.source.config.owners

    @property
    def stated_cursor_zone(self) -> ZoneInfo | None:
        name = self.config.cursor_timezone or self.source.config.cursor_timezone
        return ZoneInfo(name) if name else None

    @property
    def cursor_zone(self) -> ZoneInfo:
        """The zone in which a cursor without one is read."""
        return self.stated_cursor_zone or self.source.project.zone

    def referenced(self, target: str) -> tuple["Table[Any]", str]:
        """The table and the column that a `references:` entry points to."""
        *table, column = target.split(".")
        selector = ".".join(table) if len(table) == 2 else f"{self.source.name}.{table[0]}"
        ((found,),) = self.source.project.select([selector]).values()
        return found, column

    @property
    def log(self) -> "Source[Any] | Table[Any]":
        """What has the position, if the table is read from a log."""
        return self if self.config.has_own_position else self.source

    @cached_property
    def is_full(self) -> bool:
        """Whether each day holds the whole table."""
        return self.config.holds_everything or self.config.capture is Capture.FULL_TABLE

    @cached_property
    def load(self) -> LoadMode:
        if self.config.load:
            return self.config.load
        if self.config.key:
            return LoadMode.MERGE
        return LoadMode.REPLACE if self.is_full else LoadMode.APPEND

    @property
    def keeps_unchanged_rows(self) -> bool:
        """Whether a row stays as an earlier day brought it, although the newest day has it too."""
        return self.is_full and self.load is LoadMode.MERGE


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """A SQL file, script or export that runs for each day: one file in `steps/`."""

    project: Project
    name: str
    config: StepConfig

    def __repr__(self) -> str:
        return f"steps.{self.name}"

    @property
    def parents(self) -> list["Step"]:
        return [self.project.steps[name] for name in self.config.depends_on if name in self.project.steps]

    @property
    def models(self) -> list[str]:
        """The dbt models that it depends on. The tables of a source that is named `dbt` come first."""
        tables = self.project.sources["dbt"].tables if "dbt" in self.project.sources else {}
        names = [
            name.removeprefix(DBT_PREFIX) for name in self.config.depends_on if name.startswith(DBT_PREFIX)
        ]
        return [name for name in names if name not in tables]

    @property
    def tables(self) -> list[Table[Any]]:
        models = [DBT_PREFIX + model for model in self.models]
        names = [name for name in self.config.depends_on if "." in name and name not in models]
        return [table for tables in self.project.select(names).values() for table in tables] if names else []
