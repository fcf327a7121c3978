"""Takes one source through its layers, day by day: extract to raw, clean, load into the warehouse."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

from lakehouse.config.project import Source, Table
from lakehouse.config.table import Capture
from lakehouse.core.redaction import redact
from lakehouse.destinations.sql.early_load import EarlyLoad
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import DataError, EmptyTableError, MissingTableError, PermanentError
from lakehouse.hiding import hiding_values, shown
from lakehouse.lake.lake import open_lake
from lakehouse.lake.manifest import RawManifest
from lakehouse.lake.races import despite_races
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.clean.day_cleaning import DayCleaning
from lakehouse.pipeline.cross_day_checks import CrossDayChecks
from lakehouse.pipeline.extract.choosing import choose_extractor
from lakehouse.pipeline.extract.extractor import ExtractOptions, Extractor
from lakehouse.pipeline.extract.readiness import ReadinessCheck
from lakehouse.pipeline.extract.refreshes import Refreshes
from lakehouse.pipeline.held_back import held_back
from lakehouse.pipeline.imports import import_user_code
from lakehouse.pipeline.loading import Loader
from lakehouse.pipeline.new_tables import new_table_warnings
from lakehouse.pipeline.outcomes import Checked, Cleaned, Extracted, Failed, Layer, Outcome, Warned
from lakehouse.pipeline.repair.automatic import AutomaticRepairs
from lakehouse.pipeline.schema_changes import names_new_column, notice_changes, notice_fields, recorded_fields
from lakehouse.privacy import audit
from lakehouse.sources.reader import open_reader


class SourceRun:
    """One run of a source's tables. `layers` says which layers of each table it writes.

    A fault in one day's data fails that day. A table that is missing or emptied fails alone. Any other
    error ends the run.
    """

    def __init__(
        self,
        source: Source[Any],
        layers: Mapping[Table[Any], set[Layer]],
        options: ExtractOptions,
        load_id: str,
        on_rows: Callable[[Table[Any], int], None] = lambda *_: None,
    ) -> None:
        self._source = source
        self._layers = layers
        self._options = options
        self._load_id = load_id
        self._on_rows = on_rows
        self._lake = open_lake(source.project)
        self._warehouse = open_warehouse(source.project, self._lake)
        self._cross_checks = CrossDayChecks(self._lake, self._warehouse)
        self._reader = open_reader(source)
        self._readiness = ReadinessCheck(source, self._lake)
        self._checks_readiness = not options.refresh and any(Layer.RAW in each for each in layers.values())
        self._extractors: dict[tuple[Table[Any], ExtractOptions], Extractor] = {}
        self._refreshes = Refreshes(source, self._lake.store)
        import_user_code(layers)
        # Refuses a table whose masks have changed. The second line keeps the tables' order for warnings.
        made = list(self._lake.store.map(lambda table: self._extractor(table, options), layers))
        self._extractors = {(table, options): each for table, each in zip(layers, made, strict=True)}
        self._failed_days: set[date] = set()
        self._tables_read: set[Table[Any]] = set()
        self._emptied: set[tuple[Table[Any], date]] = set()
        self._described: set[Table[Any]] = set()
        self._missing: set[Table[Any]] = set()
        self._held_back: dict[date, set[Table[Any]]] = {}
        self.stopped_by: Table[Any] | None = None
        """The table that was being published when an error ended the run."""
        to_load = [table for table in layers if Layer.WAREHOUSE in layers[table]]
        self._loader = Loader(to_load, self._lake, self._warehouse, self._cross_checks, load_id)

    def run(self, days: Sequence[date]) -> Generator[Outcome, None, None]:
        """Does the work as it is iterated. No message or error quotes a row of a private table."""
        with hiding_values(self._layers), closing(self._run(days)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Failed | Warned):
                    tables = [each for each in self._layers if str(each) == outcome.subject] or self._layers
                    outcome = replace(outcome, message=shown(outcome.message, tables))
                yield outcome

    def _run(self, days: Sequence[date]) -> Generator[Outcome, None, None]:
        def may_load() -> bool:
            """A load may draw on any published day, so none happens while one is half refreshed."""
            return not self._refreshes.any_unfinished(days)

        repairs = AutomaticRepairs(self._layers, self._lake, self._warehouse, self._load_id)
        with closing(self._reader), closing(self._readiness):
            extractors = [self._extractor(table, self._options) for table in self._layers]
            yield from repairs.before_extracting(days, extractors)
            self._audit_refresh(days)
            fields = self._recorded_fields()

            for day in days:
                with self._loader.early(day, may_load) as early:
                    yield from self._publish_day(day, early)
                if day != days[-1] and self._loader.is_due and may_load():
                    yield from self._loader.load()
            self._notice_fields(fields)
            yield from self._loader.load(is_last=True)

            yield from repairs.after_loading(self._reader, self._tables_read, self._failed_days, self._reload)
            yield from self._warnings()
        yield from repairs.sweep_again()
        if self._source.project.settings.catalog:
            from lakehouse.pipeline.cataloguing import catalog_warnings

            yield from catalog_warnings(self._source.project, self._layers, self._load_id)

    def _recorded_fields(self) -> dict[Table[Any], set[str]]:
        """Of collections, whose documents alone show a change."""
        collections = self._layers if self._source.config.holds_bson else ()
        return {table: recorded_fields(table, self._lake) for table in collections}

    def _notice_fields(self, before: dict[Table[Any], set[str]]) -> None:
        for table, known in before.items():
            despite_races(
                partial(notice_fields, table, self._lake, known, needs_fill=table in self._tables_read)
            )

    def _publish_day(self, day: date, early: EarlyLoad) -> Iterator[Outcome]:
        """Extracts and cleans the day of each table. The loader gets it only if none has failed."""
        if self._checks_readiness and (lacking := self._readiness.waiting_for(day)):
            if self._readiness.is_overdue(day):
                yield Failed(
                    self._source.name, day, f"Timed out waiting for {lacking}. --refresh loads it anyway."
                )
            else:
                yield Warned(self._source.name, f"{day} is waiting for {lacking}")
            return
        outcomes: list[Outcome] = []
        extracted = [table for table, layers in self._layers.items() if Layer.RAW in layers]
        with self._reader.snapshot(), self._refreshes.extracting(day, extracted, self._options) as options:
            for table, layers in self._layers.items():
                if layers - {Layer.WAREHOUSE} and table not in self._missing:
                    chosen = options.get(table, self._options)
                    outcomes += despite_races(partial(self._publish_table, table, day, chosen, early))
        left_out = self._missing | {table for table in self._layers if (table, day) in self._emptied}
        subjects = {outcome.subject for outcome in outcomes if isinstance(outcome, Failed)}
        if failed := {table for table in self._layers if str(table) in subjects} - left_out:
            self._failed_days.add(day)
            loaded = {table for table, layers in self._layers.items() if Layer.WAREHOUSE in layers}
            self._held_back[day] = loaded - failed - left_out
        else:
            published = {each.table: each.manifest for each in outcomes if isinstance(each, Cleaned)}
            self._loader.add(day, published, left_out)
        yield from outcomes

    def _publish_table(
        self, table: Table[Any], day: date, options: ExtractOptions, early: EarlyLoad
    ) -> list[Outcome]:
        layers = self._layers[table]
        outcomes: list[Outcome] = []
        try:
            if (
                Layer.RAW in layers
                and table not in self._described
                and (self._asks_source(table, day, options) or names_new_column(table, self._lake))
            ):
                notice_changes(table, self._lake, self._reader)
                self._described.add(table)
            # The clean manifest is read before the raw one, so a stale raw day cannot win the clean commit.
            with closing(DayCleaning(self._lake, table, day, self._warehouse.limits, early)) as cleaning:
                with self._lake.raw(table, day) as raw:
                    manifest = raw.manifest
                    if Layer.RAW in layers:
                        manifest = self._extract(table, raw, options, cleaning)
                        outcomes.append(Extracted(table, manifest))
                        outcomes.extend(_orphan_warnings(raw))
                if manifest is None:
                    raise DataError("The day has not been extracted. Materialize its raw asset first.")
                if Layer.CLEAN in layers:
                    outcomes.extend(self._clean(table, manifest, cleaning))
        except (DataError, MissingTableError) as error:
            if isinstance(error, MissingTableError):
                self._missing.add(table)
                self._tables_read.discard(table)
            elif isinstance(error, EmptyTableError):
                self._emptied.add((table, day))
            outcomes.append(Failed(str(table), day, redact(str(error))))
        except PermanentError:
            self.stopped_by = table
            raise
        return outcomes

    def _asks_source(self, table: Table[Any], day: date, options: ExtractOptions) -> bool:
        if table.config.capture is not Capture.WINDOW:
            return options.closing or day == self._source.project.today()
        held = self._lake.raw(table, day).manifest
        return options.refresh or held is None or held.state != "sealed"

    def _extract(
        self, table: Table[Any], raw: RawDay, options: ExtractOptions, cleaning: DayCleaning
    ) -> RawManifest:
        """Source to raw. Each batch also goes to `cleaning`, so that the two overlap."""

        def on_batch(batch: Any) -> None:
            self._on_rows(table, batch.num_rows)
            if Layer.CLEAN in self._layers[table]:
                cleaning.feed(batch)

        before = raw.manifest
        manifest = self._extractor(table, options).extract(raw, on_batch)
        if before is None or before.state == "open" or before != manifest:
            self._tables_read.add(table)
        cleaning.record_settings()
        return manifest

    def _clean(self, table: Table[Any], raw: RawManifest, cleaning: DayCleaning) -> Iterator[Outcome]:
        """Raw to clean. The checks' results are reported whether or not the day passes."""
        try:
            clean = cleaning.publish(raw)
        except DataError:
            failure = self._lake.failure(table, raw.ds).manifest
            for result in failure.checks if failure else ():
                yield Checked(table, Layer.CLEAN, raw.ds, result)
            raise
        yield Cleaned(table, clean)
        for result in (*clean.checks, *self._cross_checks.day_checks(table, raw, clean)):
            yield Checked(table, Layer.CLEAN, raw.ds, result)

    def _extractor(self, table: Table[Any], options: ExtractOptions) -> Extractor:
        if (table, options) not in self._extractors:
            self._extractors[table, options] = choose_extractor(table, self._lake, self._reader, options)
        return self._extractors[table, options]

    def _reload(self, table: Table[Any], days: Sequence[date]) -> Iterator[Outcome]:
        layers = {table: self._layers[table] - {Layer.RAW}}
        return SourceRun(self._source, layers, ExtractOptions(), self._load_id).run(days)

    def _audit_refresh(self, days: Sequence[date]) -> None:
        replacing = ", replacing" if self._options.replace else ""
        for table, layers in self._layers.items():
            if self._options.refresh and Layer.RAW in layers:
                detail = f"{min(days)} to {max(days)}{replacing}, run {self._load_id}"
                audit.record(self._lake.store, "refresh", table, detail)

    def _warnings(self) -> Iterator[Warned]:
        held = {day: tables for day, tables in self._held_back.items() if tables}
        yield from held_back(set().union(*held.values()), list(held))
        if self._tables_read:
            yield from new_table_warnings(self._reader, self._lake)
        with self._reader.snapshot():  # Or each table would begin a transaction.
            read = [table for table in self._layers if table in self._tables_read]
            from_source = {table: self._reader.warnings(table) for table in read}
        for (table, _), extractor in self._extractors.items():
            for message in [*from_source.pop(table, ()), *extractor.warnings()]:
                yield Warned(str(table), redact(message))


def _orphan_warnings(raw: RawDay) -> Iterator[Warned]:
    if raw.orphaned_rows:
        yield Warned(
            str(raw.table),
            f"{raw.day}: files without a manifest, as a crash leaves, held {raw.orphaned_rows:,} "
            "rows. They are kept as revision 0, which `lakehouse restore` can bring back.",
        )
