"""The manifests: JSON files that each list, and so commit, the Parquet files of one table's day."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from typing import Literal, TypeVar

from pydantic import ValidationError

from lakehouse.config.days import NumberRange
from lakehouse.core.columns.schema import FlatTable, Record
from lakehouse.errors import SetupError
from lakehouse.hiding import without_values

FORMAT_VERSION = 1
MANIFEST_NAME = "_manifest.json"

_ENCODER = json.JSONEncoder(default=str, sort_keys=True)
_DAY_FOLDER = re.compile(r"/ds=(\d{4}-\d\d-\d\d)/")


class Versioned(Record):
    """The base of the lake's JSON documents, which carry the version of its format."""

    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()


Document = TypeVar("Document", bound=Versioned)


def parse_document(model: type[Document], data: bytes, key: str) -> Document:
    with suppress(ValidationError):
        if (document := model.model_validate_json(data)).format_version <= FORMAT_VERSION:
            return document
    try:
        version = Versioned.model_validate_json(data).format_version
        if version > FORMAT_VERSION:
            raise SetupError(
                f"{key} has lake format {version}, and this lakehouse reads up to {FORMAT_VERSION}. "
                "Upgrade lakehouse."
            )
        return model.model_validate_json(data)
    except ValidationError as error:
        is_recoverable = key.startswith(("raw/", "clean/", "schemas/"))
        raise SetupError(
            f"{key} in the lake is damaged: {error.errors()[0]['msg']}. Restore it from a backup"
            f"{', or delete that file and run `lakehouse rebuild --recover`' * is_recoverable}."
        ) from None


def fingerprint(*values: object) -> str:
    return hashlib.sha256(_ENCODER.encode(values).encode()).hexdigest()[:32]


class DataFile(Record):
    """A Parquet file in the lake."""

    key: str
    """Its place relative to the lake."""
    rows: int
    bytes: int
    sha256: str


def checksums(files: Iterable[DataFile]) -> list[str]:
    return [file.sha256 for file in files]


class Manifest(Versioned):
    """The fields that the manifests of all layers share."""

    source: str
    table: str
    ds: date
    commit: int = 0
    """Counts the writes of this manifest. Files carry the number of the commit they were written for."""
    committed_at: datetime | None = None
    files: tuple[DataFile, ...] = ()

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def dependents(self) -> dict[str, tuple[DataFile, ...]]:
        """Files in other folders that this manifest commits too, by folder."""
        return {}


class InputFile(Record):
    """A source's file whose rows a raw day holds."""

    name: str
    stamp: str
    """The server's ETag, or size and time: tells cheaply that the file has not changed."""
    sha256: str
    rows: int
    original: str | None = None
    """The lake's copy of the file, if it keeps one."""
    ends_line: bool = False
    """Whether its last byte is a line end."""


class LogPosition(Record):
    """How far a log source has been read."""

    commit: int = 0
    """Counts the commits of the source's log."""
    position: str = "null"
    """The source's own, as JSON."""


RawState = Literal["open", "sealed", "not_captured"]


class RawManifest(Manifest):
    """Commits one day of a table as it was extracted."""

    state: RawState
    revision: int = 1
    """Rises whenever rows are replaced rather than added to. Earlier revisions are kept."""
    window: tuple[datetime, datetime]
    numbers: NumberRange | None = None
    """The day's part of a cursor that is a rising number."""
    origin: str
    columns: dict[str, str] = {}
    """The type of each column in the files, for people to read."""
    inputs: tuple[InputFile, ...] = ()
    parsed_with: str = ""
    """A fingerprint of the options that the input files were parsed with."""
    is_rewritten: bool = False
    """Rows of this day have been erased or masked since they were stored."""
    former_versions: tuple[str, ...] = ()
    """What `version` was before that, as long as no row has been added since."""
    erasures: int = 0
    """How many of the table's erasures these rows are known to have been through."""
    log: LogPosition | None = None
    """For a log: the day has all its changes up to here."""
    versions: tuple[str, ...] = ()
    """The last few versions since rows were only added. It counts only if it ends with this `version`."""

    @property
    def version(self) -> str:
        return raw_version(self.files, is_captured=self.state != "not_captured")


def raw_version(files: Iterable[DataFile], *, is_captured: bool) -> str:
    return fingerprint(checksums(files), not is_captured)


class ColumnProfile(Record):
    """Statistics and sample values of one column on one day."""

    nulls: int
    distinct: int | None
    """None where there are too many to count."""
    range: tuple[str, str] | None
    preview: tuple[str | None, ...]


class CheckResult(Record):
    """The outcome of one quality check on one day."""

    name: str
    outcome: Literal["passed", "failed", "could not run", "waiting"]
    observed: str
    samples: tuple[str, ...] = ()

    def __str__(self) -> str:
        samples = f", such as {', '.join(self.samples)}" if self.samples else ""
        return f"the check {self.name} {self.outcome}: {self.observed}{samples}"

    def without_values(self) -> "CheckResult":
        return self.model_copy(update={"observed": without_values(self.observed), "samples": ()})


class CleanTable(FlatTable):
    """One flat table of a clean day. Every file has exactly these columns, in this order."""

    files: tuple[DataFile, ...] = ()
    widths: dict[str, int] = {}
    """The longest value of each text, JSON and binary column, in bytes."""
    read: int = 0
    """How many row ids the day has used, those of rejected rows included."""

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)


class CleanManifest(Manifest):
    """Commits the table, its child tables and its rejected rows together."""

    raw_version: str
    raw_revision: int
    raw_commit: int = 0
    settings_version: str
    captured: bool = True
    """False for a past day of a table that is copied whole. Such a day changes nothing."""
    tables: tuple[CleanTable, ...] = ()
    """The top-level table, then its children, parents first."""
    key: tuple[str, ...] = ()
    cursor: str | None = None
    """Column names. Either may be unset on a day without rows, and the cursor until it has had a value."""
    read: int = 0
    filtered: int = 0
    """Rows that the table's `transform` left out."""
    rejected_files: tuple[DataFile, ...] = ()
    has_unreadable_keys: bool = False
    """Some rejected row's key is unknown. Known ones are in the rejected files, under the key's columns."""
    reasons: dict[str, int] = {}
    """How many rows were rejected for each kind of reason."""
    warnings: tuple[str, ...] = ()
    checks: tuple[CheckResult, ...] = ()
    profile: dict[str, ColumnProfile] = {}
    sensitive: tuple[str, ...] = ()
    """The fields whose values it was written without."""
    grew_from: dict[str, tuple[int, ...]] = {}
    """Recent versions to which rows have only been added, each with the rows of its `tables`."""

    @property
    def layout(self) -> object:
        """Equal for manifests whose files can be loaded as one."""
        tables = [
            (flat.name, [(column.name, column.type, column.role) for column in flat.columns])
            for flat in self.tables
        ]
        return self.captured, self.key, self.cursor, tables

    @property
    def rejected(self) -> int:
        return sum(file.rows for file in self.rejected_files)

    @property
    def version(self) -> str:
        described = [
            (table.name, [(each.name, each.type) for each in table.columns], checksums(table.files))
            for table in self.tables
        ]
        return fingerprint(described, checksums(self.rejected_files), self.captured)

    def dependents(self) -> dict[str, tuple[DataFile, ...]]:
        children = {
            day_folder("clean", self.source, child.name, self.ds): child.files for child in self.tables[1:]
        }
        return {**children, day_folder("rejected", self.source, self.table, self.ds): self.rejected_files}


class FailureManifest(Manifest):
    """Why the newest attempt to clean a day failed. Its files are that attempt's rejected rows."""

    raw_revision: int
    error: str
    checks: tuple[CheckResult, ...] = ()
    sensitive: tuple[str, ...] = ()


def table_folder(layer: str, source: str, table: str) -> str:
    return f"{layer}/{source}/{table}"


def day_folder(layer: str, source: str, table: str, day: date) -> str:
    return f"{table_folder(layer, source, table)}/ds={day.isoformat()}"


def day_of(key: str) -> date | None:
    try:
        return date.fromisoformat(match[1]) if (match := _DAY_FOLDER.search(key)) else None
    except ValueError:
        return None
