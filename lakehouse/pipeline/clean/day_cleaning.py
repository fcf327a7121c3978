"""Raw to clean: publishes a day's flat tables and rejected rows in one commit, or records why it cannot."""

import inspect
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict
from datetime import date
from itertools import accumulate
from typing import Any, NoReturn

import pyarrow as pa

from lakehouse.config.project import Table
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.raw import RAW_AS_OF, RAW_DELETED, RAW_GONE, RAW_SWEPT
from lakehouse.core.redaction import redact
from lakehouse.core.streams import prefetch
from lakehouse.core.user_code import load_function
from lakehouse.errors import DataError, EmptyTableError
from lakehouse.hiding import hiding_values, without_causes
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import (
    CheckResult,
    CleanManifest,
    FailureManifest,
    RawManifest,
    day_folder,
    fingerprint,
)
from lakehouse.lake.parquet import FileWriter
from lakehouse.lake.withholding import for_storing
from lakehouse.pipeline.clean.appending import AppendingPass, has_only_grown
from lakehouse.pipeline.clean.clean_pass import CleanListener, CleanPass
from lakehouse.pipeline.clean.revisions import drop_redundant_revisions
from lakehouse.pipeline.clean.stored_keys import learn_id_types, learn_key_formats
from lakehouse.transform.cleaner import Cleaner
from lakehouse.transform.quality import day_rules
from lakehouse.transform.quality.earlier_rows import NeedsWholeDay
from lakehouse.transform.schema_registry import SchemaRegistry
from lakehouse.transform.values import Positions

_FILES_NAMED = 5
_OPTIONS_THAT_SHAPE_CLEAN = {
    *("key", "cursor", "deleted", "columns", "json_fields", "rename", "drop", "numeric_keys"),
    *("date_order", "first_year", "decimal", "long_text", "sensitive"),
}


def settings_version(table: Table[Any], limits: Limits) -> str:
    """Changes when the same raw rows would give other clean ones."""
    options = table.config.model_dump(mode="json", include=_OPTIONS_THAT_SHAPE_CLEAN, exclude_defaults=True)
    if table.config.cursor and table.cursor_zone != table.source.project.zone:
        options["cursor_timezone"] = table.cursor_zone.key
    transform = table.config.transform
    code = inspect.getsource(load_function(transform, table.source.project.folder)) if transform else None
    has_schedule = isinstance(table.config.sweep, str)
    # The ending counts only for days with deleted rows. Under a schedule, those have always been removed.
    ending = "+keep" if table.config.deletes == "keep" else "" if has_schedule else "+remove"
    return (
        fingerprint(
            options,
            table.load,
            table.source.config.types,
            {name: each for name, each in asdict(limits).items() if name != "ignores_trailing_blanks"},
            code,
            table.checks,
            has_schedule,
        )
        + ending
    )


def is_current(clean: CleanManifest | None, raw: RawManifest, settings: str) -> bool:
    if clean is None or (raw.state == "sealed" and any(check.outcome == "waiting" for check in clean.checks)):
        return False
    held = clean.settings_version
    if not raw.columns.keys() & {RAW_SWEPT, RAW_GONE, RAW_DELETED}:
        held, settings = held.partition("+")[0], settings.partition("+")[0]
    return (clean.raw_version, held) == (raw.version, settings)


def _name_files(raw: RawManifest, clean: CleanManifest | None) -> str:
    """The start of an error: the day's files, without those that had passed before others joined them."""
    passed = clean.read if clean and clean.raw_revision == raw.revision else 0
    totals = accumulate(each.rows for each in raw.inputs)
    later = [each for each, total in zip(raw.inputs, totals, strict=True) if each.rows and total > passed]
    names = list(dict.fromkeys(each.name for each in later or raw.inputs))
    more = f" and {len(names) - _FILES_NAMED:,} more" if len(names) > _FILES_NAMED else ""
    return f"{', '.join(names[:_FILES_NAMED])}{more}: " if names else ""


class DayCleaning:
    """Cleans, checks and publishes one day of a table.

    It writes as it reads, assuming that the first batch shows the day's columns and types. If a later
    batch changes them, the rest is read only for its schema, and a second pass writes the day.
    """

    def __init__(
        self, lake: Lake, table: Table[Any], day: date, limits: Limits, listener: CleanListener | None = None
    ) -> None:
        self._listener = listener
        self._lake = lake
        self._table = table
        self._day = day
        self._limits = limits
        self._partition = lake.clean(table, day)
        self._record = lake.record(table)
        self._schema_registry = SchemaRegistry(table, self._record.tables, limits)
        self._pass: CleanPass | None = None
        self._is_unfed = False
        self._checks: list[CheckResult] = []
        self._rejected_by_checks: dict[str, Positions] = {}

    def close(self) -> None:
        self._partition.discard()

    def record_settings(self) -> None:
        """Once raw holds a day, the start date and zone are fixed, whether or not that day passes."""
        self._record.save(self._record.tables)

    def feed(self, batch: pa.RecordBatch) -> None:
        """Cleans a batch while the day is being extracted. A fault here must not cost the raw day."""
        # An open day that is still empty is most likely published as it is.
        self._is_unfed |= bool(self._partition.manifest and not self._pass and not batch.num_rows)
        if not self._is_unfed:
            try:
                self._pass = self._pass or self._new_pass()
                self._pass.take(batch)
            except Exception:  # `publish` starts again from raw, meets the fault and reports it.
                self._is_unfed = True
                self._schema_registry, self._pass = (
                    SchemaRegistry(self._table, self._record.tables, self._limits),
                    None,
                )

    def publish(self, raw: RawManifest, *, force: bool = False) -> CleanManifest:
        settings = settings_version(self._table, self._limits)
        manifest = self._partition.manifest
        if manifest and is_current(manifest, raw, settings) and not force:
            self._partition.tidy()
        else:
            with hiding_values([self._table]):
                finished = (None if force else self._append(raw, settings)) or self._clean(raw)
            learn_key_formats(self._lake, self._table, self._record.tables, self._schema_registry)
            self._record.save(self._schema_registry.flat_tables())
            is_revised = manifest is None or manifest.raw_revision < raw.revision
            manifest = finished.manifest(raw, settings, self._checks)
            if self._lacks_rows(raw):
                manifest = manifest.model_copy(update={"has_unreadable_keys": True})
            manifest = self._partition.commit(for_storing(manifest, self._table))
            if self._listener:
                self._listener.confirm(self._table, manifest)
            if is_revised and raw.revision > 1:
                drop_redundant_revisions(self._lake, self._lake.raw(self._table, self._day), raw)
        failure = self._lake.failure(self._table, self._day)
        # A rebuild may publish an earlier revision, and the failure of the newest then still stands.
        if failure.manifest and failure.manifest.raw_revision <= raw.revision:
            self._lake.store.delete(sorted(self._lake.store.sizes(failure.folder)))
        return manifest

    def _append(self, raw: RawManifest, settings: str) -> CleanPass | None:
        """None if the whole day has to be cleaned, which also reports any fault."""
        table, earlier = self._table, self._partition.manifest
        if self._pass or table.is_full:  # Missing keys are about all rows.
            return None
        if not (earlier and earlier.settings_version == settings and has_only_grown(earlier, raw)):
            return None

        def appended() -> CleanPass:
            appending = AppendingPass(self._new_cleaner(), self._open_writer, self._lake, earlier)
            if not appending.take_new_rows(raw) or day_rules.refusal(appending.cleaner, self._record.tables):
                raise NeedsWholeDay
            return appending

        with suppress(DataError, NeedsWholeDay):
            finished = self._check(raw, appended(), appended)
            if not day_rules.blocking(table.checks, self._checks):
                return finished
        self._schema_registry = SchemaRegistry(table, self._record.tables, self._limits)
        self._checks, self._rejected_by_checks = [], {}
        return None

    def _check(self, raw: RawManifest, current: CleanPass, again: Callable[[], CleanPass]) -> CleanPass:
        """If checks reject rows, `again` makes the pass that leaves them out, and the others judge that."""
        checks, is_open = self._table.checks, raw.state == "open"
        if current.gate and raw.state != "not_captured":
            self._checks = current.gate.run(
                [each for each in checks if each.on_fail == "reject"], is_open=is_open
            )
            if current.gate.rejected_by_checks:
                self._rejected_by_checks = current.gate.rejected_by_checks
                self._partition.discard()
                current = again()
            assert current.gate
            self._checks += current.gate.run(
                [each for each in checks if each.on_fail != "reject"], is_open=is_open
            )
        return current

    def _clean(self, raw: RawManifest) -> CleanPass:
        current = self._check(raw, self._complete(raw, self._pass), lambda: self._complete(raw, None))
        if blocked := day_rules.blocking(self._table.checks, self._checks):
            self._fail(raw, blocked, with_rejected_rows=current.cleaner.rejected > 0)
        return current

    def _complete(self, raw: RawManifest, current: CleanPass | None) -> CleanPass:
        """A pass that has written the whole day, and whose counts allow publishing it."""
        try:
            while current is None or current.is_outdated or current.cleaner.read != raw.rows:
                current = self._read_raw(raw, self._new_pass())
        except DataError as error:
            message = without_causes(error) if self._table.config.sensitive else str(error)
            self._fail(raw, message, with_rejected_rows=False)
        refusal = raw.state != "not_captured" and day_rules.refusal(current.cleaner, self._record.tables)
        if refusal and not (refusal == day_rules.NO_ROWS and self._lacks_rows(raw)):
            self._fail(raw, refusal, with_rejected_rows=current.cleaner.rejected > 0)
        return current

    def _lacks_rows(self, raw: RawManifest) -> bool:
        """Whether a table that is copied whole has only changes on this day, so that it deletes nothing."""
        if not self._table.is_full or (first := self._record.whole_from) is None:
            return False
        return raw.ds < first or (raw.ds == first and (not raw.rows or RAW_AS_OF in raw.columns))

    def _new_pass(self) -> CleanPass:
        self._partition.discard()
        if self._listener:
            self._listener.start(self._table)
        return CleanPass(self._new_cleaner(), self._open_writer, self._listener)

    def _new_cleaner(self) -> Cleaner:
        self._schema_registry.forget_inside_maps()
        learn_id_types(self._lake, self._table, self._schema_registry)
        return Cleaner(self._table, self._day, self._schema_registry, self._limits, self._rejected_by_checks)

    def _open_writer(self, layer: str, table: str) -> FileWriter:
        return self._partition.writer(day_folder(layer, self._table.source.name, table, self._day))

    def _read_raw(self, raw: RawManifest, into: CleanPass) -> CleanPass:
        with closing(prefetch(self._lake.read(raw.files))) as batches:
            for batch in batches:
                into.take(batch)
        if into.cleaner.read != raw.rows:
            raise DataError(
                f"The raw files hold {into.cleaner.read:,} rows, and their manifest says {raw.rows:,}."
            )
        return into

    def _fail(self, raw: RawManifest, error: str, *, with_rejected_rows: bool) -> NoReturn:
        """What was published before stays. The reason and the rejected rows go to the `failed` layer."""
        kind = EmptyTableError if error == day_rules.NO_ROWS else DataError
        error = _name_files(raw, self._partition.manifest) + error
        with self._lake.failure(self._table, self._day) as failure:
            writer = failure.writer()
            if with_rejected_rows:
                self._read_raw(raw, CleanPass(self._new_cleaner(), lambda *_: writer, rejected_only=True))
            manifest = FailureManifest(
                source=raw.source,
                table=raw.table,
                ds=self._day,
                files=writer.finish(),
                raw_revision=raw.revision,
                error=redact(error),
                checks=tuple(self._checks),
            )
            failure.commit(for_storing(manifest, self._table))
        if self._table.config.sensitive:  # The manifest that stays may be from before a field was marked.
            self._partition.fence()
        raise kind(error)
