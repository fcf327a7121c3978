"""The options that all tables have, whatever their source."""

from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, StrictBool, model_validator

from lakehouse.config.checks import CheckConfig, Reference
from lakehouse.config.masks import MaskKind, MaskScope
from lakehouse.config.model import Cron, FunctionName, Model, Names, Owners, Share, Zone
from lakehouse.core.columns.types import JSON, TEXT, ColumnType


class LoadMode(StrEnum):
    APPEND = "append"
    MERGE = "merge"
    SCD0 = "scd0"
    SCD2 = "scd2"
    SNAPSHOT = "snapshot"
    REPLACE = "replace"

    @property
    def needs_key(self) -> bool:
        return self in (LoadMode.MERGE, LoadMode.SCD0, LoadMode.SCD2)


class Capture(StrEnum):
    """How a table's rows come to belong to a day."""

    WINDOW = "window"  # the source is asked for the day's rows
    FULL_TABLE = "present"  # the source has only its current rows, which are filed under today
    DATED_FILES = "dated_files"  # the path names the day
    DROP_FOLDER = "drop_folder"  # new content is filed under the day it came
    GROWING_FILE = "growing_file"  # one file, split into days by its cursor
    LOG = "log"  # changes are filed under the day that found them

    @property
    def is_by_arrival(self) -> bool:
        """Whether the clock gives rows their day, so that a day without a run has none."""
        return self in (Capture.FULL_TABLE, Capture.DROP_FOLDER, Capture.LOG)


class TableConfig(Model):
    description: str | None = None
    """What the table holds, for the UI and the report."""
    descriptions: dict[str, str] = {}
    """What each field holds, for the UI and the report."""
    owners: Owners = ()
    """Email addresses or `team:NAME`. By default, the source's."""
    key: Names = ()
    """The fields that identify a row."""
    cursor: str | None = None
    """The field that says which day a row belongs to, and which version of it is newer."""
    cursor_timezone: Zone | None = None
    """The zone of a cursor that carries none, such as `UTC`. By default, the source's."""
    load: LoadMode | None = None
    """What is kept: by default `merge` with a key, else `replace` for a full table, else `append`."""
    deleted: str | None = None
    """The field that marks a row as a deletion of its key."""
    full: bool = False
    """Each day holds the whole table, so a missing key has been deleted."""
    allow_duplicates: bool = False
    """Expects a day to hold a key twice with different values, so that `duplicate_keys` does not warn."""
    allow_empty: bool = False
    """Accepts a full day without rows, and a sweep that finds most keys gone."""

    columns: dict[str, ColumnType] = {}
    """Declared types, by field. A row that breaks one is rejected."""
    json_fields: Names = Field((), alias="json")
    """Objects and arrays to keep as one JSON column."""
    rename: dict[str, str] = {}
    """Fields, each with the name that its column gets."""
    drop: Names = ()
    """Fields, objects and arrays to leave out. Raw keeps them."""
    transform: FunctionName | None = None
    """Takes each row as a dict, and returns a dict, or `None` to leave the row out."""
    numeric_keys: Names = ()
    """Text fields that also get a `bigint` column, `COLUMN__key`, for fast joins."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read `01/02/2024` where no other value shows the order."""
    first_year: int | None = Field(None, ge=1000, le=9900)
    """The earliest year that two digits stand for. By default 1969, and 40 to 68 stop the day."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark in text, where no other value shows what `1,234` means."""
    schema_changes: Literal["evolve", "freeze"] = Field("evolve", alias="schema")
    """Whether a new field, or any change of a database's columns, is followed or stops the day."""
    max_rejected: Share = 0.05
    """A day fails when more than this share of its rows, and more than 10, are rejected."""
    checks: tuple[CheckConfig, ...] = ()
    """Expectations that each day must meet."""
    references: dict[str, Reference] = {}
    """Columns, each with the `TABLE.COLUMN` or `SOURCE.TABLE.COLUMN` that should hold its values."""
    sensitive: Names = ()
    """Fields to keep out of messages, previews, check samples and grants."""
    mask: dict[str, MaskKind] = {}
    """Fields to mask before raw is written."""
    unmasked: Names = ()
    """New fields that are fine in the clear, though they came without a masked or sensitive one."""
    sweep: Cron | StrictBool | None = None
    """When to compare it with the source and repair it. On by default for a database table with a cursor."""
    deletes: Literal["keep", "remove"] | None = None
    """For rows that a sweep finds deleted. By default `remove`, or `keep` with `scd0` or a TTL index."""

    long_text: Literal["reject", "truncate"] = "reject"
    """Redshift: what becomes of a row with text over 65,535 bytes."""
    distkey: str | None = None
    """Redshift: the distribution key. By default, the key's first column that is not binary."""
    sortkey: Names = ()
    """Redshift: the sort key. By default `_ds`."""
    distributed_by: Names = ()
    """Greenplum: the distribution columns. By default the key, or else `_row_id`."""

    @property
    def holds_everything(self) -> bool:
        """Whether `full` or the load mode makes it a full table."""
        return self.full or self.load in (LoadMode.SNAPSHOT, LoadMode.REPLACE)

    @property
    def asks_for_a_day(self) -> bool:
        """Whether its query or request names the day."""
        return False

    @property
    def lists_its_columns(self) -> bool:
        """Whether its options name every column to read, so that only an edit takes one away."""
        return False

    @property
    def parent_table(self) -> str | None:
        """The table whose rows go into its requests."""
        return None

    @property
    def has_own_position(self) -> bool:
        """Whether it is a log by itself, whatever the source's other tables are."""
        return False

    @property
    def is_captured(self) -> bool:
        """Whether it is read from its database's log."""
        return False

    def in_project(self, folder: Path) -> Self:
        """The options as the project in this folder means them."""
        return self

    def narrowed(self, fields: tuple[str, ...]) -> Self:
        """The options for reading only these fields, where the source can leave out the others."""
        return self

    @property
    def is_swept(self) -> bool:
        return bool(self.sweep)

    @property
    def capture(self) -> Capture:
        is_windowed = self.asks_for_a_day or (self.cursor and not self.holds_everything)
        return Capture.WINDOW if is_windowed else Capture.FULL_TABLE

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if not self.key and self.load and self.load.needs_key:
            raise ValueError(f"`load: {self.load}` needs a `key`")
        if self.deleted and not (self.key and (self.load is None or self.load.needs_key)):
            raise ValueError("`deleted` needs a `key`, and a `load` of merge, scd0 or scd2")
        if self.sweep and not self.cursor:
            raise ValueError("`sweep` needs a `cursor`. Without one, every run reads the table whole")
        return self

    def mask_on(self, reference: str) -> MaskKind | None:
        """The mask on a field, or on an object around it."""
        names = [reference, *(old for old, new in self.rename.items() if new == reference)]
        row = MaskScope.of_row(self.mask, self.rename)
        return next(filter(None, (row.kind_at(name.split(".")) for name in names)), None)

    @model_validator(mode="after")
    def _check_masks(self) -> Self:
        if not self.mask:
            return self
        for name in self.key:
            if self.mask_on(name) in ("redact", "drop"):
                raise ValueError(f"the key '{name}' can be masked only by `hash`, which keeps rows apart")
        for option, field in (("cursor", self.cursor), ("deleted", self.deleted)):
            if field and self.mask_on(field):
                raise ValueError(
                    f"'{field}' cannot be masked: as `{option}`, its value decides which version of a row "
                    "counts. List it under `sensitive` to hide it from previews and grants"
                )
        for name, declared in self.columns.items():
            if self.mask_on(name) in ("hash", "redact") and declared not in (TEXT, JSON):
                raise ValueError(
                    f"'{name}' is masked, so it is text and not {declared}. Drop its `columns` line"
                )
        return self
