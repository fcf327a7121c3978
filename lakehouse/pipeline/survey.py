"""A cached listing of a table's manifests, files and loads, shared by planning and the safety checks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.caching import cached_property
from lakehouse.destinations.sql.records import LoadedDay
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import RawManifest, day_folder, table_folder
from lakehouse.lake.store import FileInfo
from lakehouse.lake.table_record import TableRecord


@dataclass(frozen=True)
class Survey:
    """What the lake and the warehouse have of a table. Each part is read once, when first needed."""

    table: Table[Any]
    lake: Lake
    loads: Mapping[date, LoadedDay]
    """Read before the lake, so that a run at the same time can only put the lake ahead of them."""
    days: Collection[date] | None = None
    """The days to look at, or None for all."""

    @classmethod
    def take(cls, table: Table[Any], lake: Lake, warehouse: Warehouse) -> "Survey":
        return cls(table, lake, warehouse.held_days(table))

    def again(self) -> "Survey":
        return replace(self)

    def whole(self) -> "Survey":
        return replace(self, days=None)

    @cached_property
    def record(self) -> TableRecord:
        """Refuses a table that was written under other settings."""
        return self.lake.record(self.table)

    @cached_property
    def _whole_raw(self) -> tuple[dict[date, RawManifest], dict[str, FileInfo]]:
        return self.lake.raw_days_and_files(self.table)

    @cached_property
    def raws(self) -> dict[date, RawManifest]:
        if self.days is None:
            return self._whole_raw[0]
        self.lake.note_erasures(self.table)  # Or each thread would ask.
        found = self.lake.store.map(lambda day: self.lake.raw(self.table, day).manifest, self.days)
        return {raw.ds: raw for raw in found if raw}

    @cached_property
    def raw_files(self) -> dict[str, FileInfo]:
        return self._whole_raw[1] if self.days is None else self.files("raw", self.days)

    @cached_property
    def clean_files(self) -> dict[str, FileInfo]:
        """Of some days, only those that raw lacks are listed."""
        return self.files("clean", self.days_without_raw)

    @cached_property
    def failed_files(self) -> dict[str, FileInfo]:
        return self.files("failed", self.days_without_raw)

    @property
    def days_without_raw(self) -> set[date] | None:
        return None if self.days is None else set(self.days) - self.raws.keys()

    def files(self, layer: str, days: Collection[date] | None) -> dict[str, FileInfo]:
        place, store = (layer, self.table.source.name, self.table.name), self.lake.store
        if days is None:
            return store.listing(table_folder(*place))
        listings = store.map(store.listing, [day_folder(*place, day) for day in days])
        return {key: file for listing in listings for key, file in listing.items()}
