"""The events that a run yields: a day was extracted, cleaned, loaded or checked, or it failed."""

from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from typing import Any

from lakehouse.config.project import Table
from lakehouse.destinations.counts import RowCounts
from lakehouse.lake.manifest import CheckResult, CleanManifest, RawManifest


class Layer(StrEnum):
    RAW = "raw"
    CLEAN = "clean"
    WAREHOUSE = "warehouse"


@dataclass(frozen=True)
class Extracted:
    table: Table[Any]
    manifest: RawManifest


@dataclass(frozen=True)
class Cleaned:
    table: Table[Any]
    manifest: CleanManifest


@dataclass(frozen=True)
class Loaded:
    table: Table[Any]
    manifest: CleanManifest
    changed: bool
    """False when the warehouse already had this version of the day."""
    counts: RowCounts = field(default_factory=RowCounts)
    """A rebuild gives those of all its days with the first."""


@dataclass(frozen=True)
class Failed:
    """A day that was not loaded. The other days go on."""

    subject: str
    day: date
    message: str

    def __str__(self) -> str:
        return f"{self.subject} {self.day}: {self.message}"


@dataclass(frozen=True)
class Warned:
    subject: str
    message: str


@dataclass(frozen=True)
class SchemaChanged(Warned):
    """The source's columns have changed. A run says so once, and it is an alert too."""


@dataclass(frozen=True)
class Swept:
    """A table was compared with its source, and raw was repaired. The counts are of keys, or else of rows."""

    table: Table[Any]
    live: int = 0
    """Those that the lake had before."""
    days: tuple[date, ...] = ()
    """The raw days that got the repairs."""
    missed: int = 0
    changed: int = 0
    restored: int = 0
    deleted: int = 0

    @property
    def counts(self) -> dict[str, int]:
        kinds = ("missed", "changed", "deleted", "restored")
        return {"keys": self.live} | {kind: getattr(self, kind) for kind in kinds}

    @property
    def description(self) -> str:
        """Empty if nothing was repaired."""
        counts = {
            "missed by the cursor": self.missed,
            "changed without a newer cursor": self.changed,
            "back after a deletion": self.restored,
            "deleted at the source": self.deleted,
        }
        return ", ".join(
            f"{count:,} row{'s' * (count > 1)} {what}" for what, count in counts.items() if count
        )


@dataclass(frozen=True)
class Checked:
    table: Table[Any]
    layer: Layer
    day: date | None
    """None for a check of the table as a whole."""
    result: CheckResult


Outcome = Extracted | Cleaned | Loaded | Checked | Failed | Warned | Swept
