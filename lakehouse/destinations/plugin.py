"""Runs the pipeline's loads on a `Destination` from another package."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from typing import Any

from pydantic import BaseModel

from lakehouse.config import days
from lakehouse.config.project import Project, Source, Table
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.schema import arrow_schema
from lakehouse.destinations import Destination, Manifest
from lakehouse.destinations.counts import RowCounts
from lakehouse.destinations.sql.engines.engine import Engine
from lakehouse.destinations.sql.history import published, refuse_older
from lakehouse.destinations.sql.records import LoadedDay, Loads
from lakehouse.destinations.sql.warehouse import LoadResult, Warehouse, refuse_lacking
from lakehouse.errors import UsageError
from lakehouse.hiding import hiding_values
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest


class _Receipt(BaseModel):
    load: LoadedDay
    rows: dict[str, int]


class PluginWarehouse(Warehouse):
    """Adapts a `Destination` to the `Warehouse` interface. Its receipts are the record of loads."""

    speaks_sql = False
    limits = Limits()
    takes_batches = False
    what_wiping_leaves = "whatever the warehouse keeps of rows that were replaced"

    def __init__(self, project: Project, lake: Lake, destination: Destination) -> None:
        self._kind = project.settings.warehouse.type
        self._lake = lake
        self._destination = destination
        self._receipts: dict[Table[Any], dict[date, _Receipt]] = {}
        """Kept until `close`, so that a backfill does not read them all again for each day."""

    @property
    def _engine(self) -> Engine:  # type: ignore[override]
        """Every inherited method that would run SQL ends here."""
        raise UsageError(
            f"This needs a warehouse that speaks SQL, and {self._kind} does not. "
            "`lakehouse sql --lake` queries the lake."
        )

    def close(self) -> None:
        self._receipts.clear()
        self._destination.close()

    def recorded(self, tables: Sequence[Table[Any]], since: date | None = None) -> dict[Table[Any], Loads]:
        found = {}
        for table in tables:
            self._receipts.pop(table, None)
            held = {day: receipt.load for day, receipt in self._held(table).items()}
            found[table] = Loads(held, held)
        return found

    def _held(self, table: Table[Any]) -> dict[date, _Receipt]:
        if table not in self._receipts:
            texts = self._destination.receipts(str(table))
            self._receipts[table] = {day: _Receipt.model_validate_json(text) for day, text in texts.items()}
        return self._receipts[table]

    def load(self, tables: Sequence[Table[Any]], day: date, load_id: str, *_: Any) -> list[LoadResult]:
        cleans, changed = {table: published(self._lake, table, day) for table in tables}, {}
        for table, clean in cleans.items():
            former = self._held(table).get(day)
            if not (former and former.load.version == clean.version):
                refuse_older(self._lake, table, day, former.load if former else None)
                changed[table] = clean
        counts = self._send(changed) if changed else {}
        return [
            LoadResult(table, clean.version, _rows(clean), table in changed, counts.get(table, RowCounts()))
            for table, clean in cleans.items()
        ]

    def rebuild(
        self, tables: Sequence[Table[Any]], load_id: str, given_up: Collection[tuple[Table[Any], date]] = ()
    ) -> dict[Table[Any], RowCounts]:
        totals = {table: RowCounts() for table in tables}
        for table, total in totals.items():
            cleans = self._lake.clean_days(table)
            lacking = self.loads(table).keys() - cleans.keys()
            refuse_lacking(table, lacking, given_up)
            for day in sorted(lacking):
                self._destination.remove(str(table), day)
                total.removed.update(self._held(table).pop(day).rows)
            for day in sorted(cleans):
                counts = self._send({table: cleans[day]})[table]
                total.loaded += counts.loaded
                total.removed += counts.removed
        return totals

    def _send(self, cleans: dict[Table[Any], CleanManifest]) -> dict[Table[Any], RowCounts]:
        schemas, receipts, counts, now = {}, {}, {}, days.now()
        for table, clean in cleans.items():
            known = {flat.name: flat.columns for flat in self._lake.record(table).tables}
            for flat in clean.tables:
                columns = {each.name: each for each in (*flat.columns, *known.get(flat.name, ()))}
                schemas[f"{table.source.name}.{flat.name}"] = arrow_schema(columns.values())
            load = LoadedDay(clean.version, clean.captured, now, now, clean.raw_commit, clean.raw_version)
            receipts[table] = _Receipt(load=load, rows=_rows(clean))
            former = self._held(table).get(clean.ds)
            counts[table] = RowCounts(Counter(_rows(clean)), Counter(former.rows if former else ()))
        with hiding_values(list(cleans)):
            self._destination.prepare(schemas)
            self._destination.load(
                [self._manifest(table, cleans[table], receipts[table]) for table in cleans]
            )
        for table, clean in cleans.items():
            self._held(table)[clean.ds] = receipts[table]
        return counts

    def _manifest(self, table: Table[Any], clean: CleanManifest, receipt: _Receipt) -> Manifest:
        files = {flat.name: flat.files for flat in clean.tables}
        return Manifest(
            table=str(table),
            day=clean.ds,
            load=table.load.value,
            key=clean.key,
            rows=receipt.rows,
            read=lambda name: self._lake.read(files[name]),
            receipt=receipt.model_dump_json(),
        )

    def check(self) -> None:
        self._destination.prepare({})

    def maintain(self, sources: Iterable[Source[Any]]) -> None:
        """Upkeep is the destination's own business."""

    def wipe_deleted_rows(self, tables: Sequence[Table[Any]]) -> None:
        """The rebuild has replaced each day."""

    def drop_columns(self, table: Table[Any], flat_name: str, columns: Collection[str] | None) -> None:
        """A destination is given the new columns by `prepare`."""

    def drop_abandoned(self) -> int:
        return 0


def _rows(clean: CleanManifest) -> dict[str, int]:
    return {flat.name: flat.rows for flat in clean.tables}
