"""`rebuild --recover`: makes a lake whole again from what is left of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date
from itertools import chain, groupby, permutations

import numpy as np
import pyarrow as pa

from lakehouse.config.sources.base import Shape
from lakehouse.config.table import Capture
from lakehouse.core.columns import names, types
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.raw import RAW_FILE, tagged_field
from lakehouse.core.columns.schema import Column, FlatTable
from lakehouse.errors import DataError, SetupError
from lakehouse.lake.log_record import LogRecord
from lakehouse.lake.manifest import CleanManifest, DataFile, InputFile, RawManifest, RawState, raw_version
from lakehouse.lake.orphans import describe_columns, describe_files, describe_inputs
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import store_batches
from lakehouse.pipeline.outcomes import Warned
from lakehouse.pipeline.repair.losses import Lost, find_losses, log_losses
from lakehouse.pipeline.survey import Survey
from lakehouse.privacy import audit
from lakehouse.privacy.policy import PolicyFile
from lakehouse.privacy.privacy_filter import PrivacyFilter
from lakehouse.sources.files.reader import FilesReader
from lakehouse.sources.reader import open_reader
from lakehouse.transform.cleaner import Cleaner
from lakehouse.transform.cursor import Identities, concatenated, contents
from lakehouse.transform.schema_registry import SchemaRegistry
from lakehouse.transform.unpacking import without_bookkeeping

_MOST_WRITERS_TO_ORDER = 7


@dataclass(frozen=True)
class _Remains:
    """What is left of a day."""

    day: date
    files: Sequence[DataFile]
    """Raw's."""
    clean: CleanManifest | None = None
    """If raw is to be made from it."""
    is_whole: bool = True


class Recovery:
    """The recovery of one table. The constructor only finds what is left; `carry_out` writes."""

    def __init__(self, survey: Survey, *, accept_loss: bool) -> None:
        self._survey, self._table, self._lake = survey, survey.table, survey.lake
        losses = find_losses(survey)
        self._kinds = {loss.kind for loss in losses}
        self._cleans = self._lake.clean_days(self._table)
        outdated = {loss.day for loss in losses if loss.kind is Lost.NEWER_COMMIT}
        days = sorted({loss.day for loss in losses if loss.day})
        self._remains = [self._find_remains(day, day in outdated) for day in days]
        self._given_up = {each.day for each in self._remains if not each.is_whole}
        if not accept_loss:
            self._refuse_to_lose()

    def _refuse_to_lose(self) -> None:
        if Lost.ERASURES in self._kinds:
            lost = "which rows were erased. Afterwards, repeat each `forget` that `lakehouse audit` lists"
        elif days := sorted(self._given_up):
            lost = (
                f"all that was loaded of {days[0]}{f' and {len(days) - 1:,} more days' if days[1:] else ''}. "
                "The warehouse would lose those rows, and get back only what the source still has"
            )
        else:
            return
        raise SetupError(
            f"{self._table}: nothing left in the lake tells {lost}. Nothing was changed. If there is no "
            f"backup, run `lakehouse rebuild {self._table} --accept-loss`."
        )

    def carry_out(self) -> Iterator[Warned]:
        table, lake = self._table, self._lake
        if self._kinds:
            detail = f"{len(self._remains):,} days, {len(self._given_up):,} of them in part or not at all"
            audit.record(lake.store, "recover", table, detail)
        if Lost.SCHEMA in self._kinds:
            lake.record(table).save(_recorded_tables(self._cleans.values()))
        if Lost.ERASURES in self._kinds:
            erasures = max(raw.erasures for raw in self._survey.raws.values())
            PolicyFile(lake.store, table).set(erasures=erasures)
        for remains in self._remains:
            self._commit(remains)
            if remains.clean:
                yield Warned(str(table), f"{remains.day}: raw was made from the clean rows.")
        if is_log := table.config.capture is Capture.LOG:
            self._recover_position()
        for day in self._given_up:
            lake.clean(table, day).withdraw()
        if self._given_up:
            advice = f"`lakehouse run {table}` reads them from the source again"
            advice = "The log goes on from the lake's position" if is_log else advice
            yield Warned(str(table), f"{len(self._given_up):,} days were not recovered in full. {advice}.")

    def _recover_position(self) -> None:
        lake = self._lake
        record = LogRecord(lake.store, self._table.log)
        for loss in log_losses(self._survey.again()):
            if loss.kind is Lost.POSITION:
                days = {name: lake.raw_days(table).values() for name, table in record.tables.items()}
                logs = [raw.log for raws in days.values() for raw in raws if raw.log]
                read = tuple(name for name in days if days[name])
                record.write(log=max(logs, key=lambda log: log.commit), tables=read, changes={})
            else:
                others = record.document.changes.items()
                record.write(changes={name: each for name, each in others if name != self._table.name})

    def _find_remains(self, day: date, is_outdated: bool) -> _Remains:
        raw, clean = self._lake.raw(self._table, day), self._cleans.get(day)
        loaded = self._survey.loads.get(day)
        present = self._lake.store.sizes(raw.folder)
        if raw.manifest:
            files = [file for file in raw.files if present.get(file.key) == file.bytes]
            is_whole = False
        else:
            files = describe_files(self._lake.store, (key for key in present if key.endswith(".parquet")))
            version = clean.raw_version if clean else loaded and loaded.raw_version
            if clean and not clean.captured and not files:
                return _Remains(day, ())
            if version and (exact := _arranged(files, version)) is not None:
                return _Remains(day, exact + _written_later(files, exact, clean))
            # Raw may have been revised since it was cleaned, or have lost files as well.
            is_whole = bool(files) and not (version and len(_written_later(files, [], clean)) < len(files))
        is_loaded = clean and (loaded is None or loaded.version == clean.version)
        if not is_whole and clean and is_loaded and self._can_make_raw(clean, raw.manifest):
            return _Remains(day, (), clean)
        return _Remains(day, files, is_whole=is_whole and not is_outdated)

    def _can_make_raw(self, clean: CleanManifest, raw: RawManifest | None) -> bool:
        """Whether the clean day has all of raw's rows, each field in one column and as the source gave it."""
        if self._table.config.transform or clean.rejected or (raw and raw.version != clean.raw_version):
            return False
        changes = LogRecord(self._lake.store, self._table.source).changes.get(self._table)
        if changes and changes.ds == clean.ds and changes.raw_commit > clean.raw_commit:
            return False
        top, *children = clean.tables
        present = self._survey.clean_files
        repaired = (names.AS_OF, *(() if self._table.config.deleted else [names.DELETED]))
        is_plain = all(column.role != "text" and column.name not in repaired for column in top.columns)
        return (
            is_plain
            and not any(each.rows for each in children)
            and all(file.key in present for file in top.files)
        )

    def _commit(self, remains: _Remains) -> None:
        table, store, day = self._table, self._lake.store, remains.day
        with self._lake.raw(table, day) as raw:
            held, files = raw.manifest, tuple(remains.files)
            if remains.clean:
                columns = remains.clean.tables[0].columns
                batches = (_as_raw(batch, columns) for batch in self._lake.read(remains.clean.files))
                files = store_batches(raw, batches)
                raw.publish_files()
            has_same_rows = held is not None and (files == held.files or remains.clean is not None)
            window, kept = raw.window, raw.kept_revisions()
            manifest = RawManifest(
                source=table.source.name,
                table=table.name,
                ds=day,
                files=files,
                state=self._state(remains, files),
                revision=max([held.revision if held else 1, *(number + 1 for number in kept)]),
                window=(window.cursor_start, window.cursor_end),
                origin="recovered from clean" if remains.clean else "recovered",
                columns=describe_columns(store, files),
                inputs=held.inputs if held and has_same_rows else self._inputs(raw, files, remains),
                log=held.log if held else None,
            )
            loaded = self._survey.loads.get(day)
            raw.commit(manifest, above=max([loaded.raw_commit if loaded else 0, *map(_commit_of, files)]))

    def _state(self, remains: _Remains, files: Sequence[DataFile]) -> RawState:
        """Sealed only if a run is known to have come by after the day's `lookback`."""
        source = self._table.source
        if self._table.is_full and not files and not (remains.is_whole and self._was_captured(remains.day)):
            return "not_captured"
        sealable = source.window(remains.day).end + source.config.lookback
        later = [each for each in self._cleans.values() if each.ds >= remains.day]
        was_due = any(each.committed_at and each.committed_at >= sealable for each in later)
        return "sealed" if remains.is_whole and was_due and not source.is_open(remains.day) else "open"

    def _was_captured(self, day: date) -> bool:
        return day in self._cleans and self._cleans[day].captured

    def _inputs(self, raw: RawDay, files: Sequence[DataFile], remains: _Remains) -> tuple[InputFile, ...]:
        if self._table.source.config.shape is not Shape.FILES:
            return ()
        inputs = describe_inputs(raw.store, files)
        if self._table.config.capture is not Capture.DROP_FOLDER or not inputs:
            return tuple(inputs)
        # A file that is still in the folder must be known again, or it would count as a new arrival.
        stored, start = self._identities(self._lake.read(files), remains), 0
        with closing(open_reader(self._table.source)) as reader:
            assert isinstance(reader, FilesReader)
            listed = {each.name: each for each in reader.find(self._table, reader.pattern(self._table), None)}
            for position, each in enumerate(inputs):
                rows, start = stored[start : start + each.rows], start + each.rows
                for download in reader.download([listed[each.name]] if each.name in listed else []):
                    with download.file, suppress(DataError):
                        parsed = PrivacyFilter(self._table, raw.store).apply(
                            reader.parse(self._table, download)
                        )
                        offered = self._identities(parsed, remains)
                        # Of a file that had grown, the day holds only the added lines.
                        if np.array_equal(offered[-each.rows :] if remains.is_whole else offered, rows):
                            known = {"stamp": download.entry.stamp, "sha256": download.sha256}
                            inputs[position] = each.model_copy(update=known)
        return tuple(inputs)

    def _identities(self, batches: Iterable[pa.RecordBatch], remains: _Remains) -> Identities:
        """Rows that were made from clean equal a file's only once both are cleaned."""
        table = self._table
        rows: Iterable[pa.RecordBatch] = map(without_bookkeeping, filter(len, batches))
        if remains.clean:
            schema_registry = SchemaRegistry(table, self._lake.record(table).tables, Limits())
            cleaner = Cleaner(table, remains.day, schema_registry, Limits())
            rows = (cleaner.clean(batch).tables[table.name].drop_columns(names.ROW_ID) for batch in rows)
        return concatenated(map(contents, rows))


def _commit_of(file: DataFile) -> int:
    number = file.key.rpartition("/part-")[2].partition("-")[0]
    return int(number) if number.isdigit() else 0


def _arranged(files: Sequence[DataFile], version: str) -> list[DataFile] | None:
    """The files of that version in their order, which their names tell only within one writer's."""
    writers = [list(alike) for _, alike in groupby(files, lambda file: file.key.rpartition("-")[0])]
    orders: Iterable[Sequence[list[DataFile]]] = [writers[:count] for count in range(len(writers), -1, -1)]
    if len(writers) <= _MOST_WRITERS_TO_ORDER:
        orders = chain(orders, *(permutations(writers, count) for count in range(len(writers), 0, -1)))
    arranged = (list(chain(*order)) for order in orders)
    return next((each for each in arranged if raw_version(each, is_captured=True) == version), None)


def _written_later(
    files: Sequence[DataFile], cleaned: Sequence[DataFile], clean: CleanManifest | None
) -> list[DataFile]:
    """The files that were added after the day was last cleaned."""
    commit = max([clean.raw_commit if clean else 0, *map(_commit_of, cleaned)])
    is_known = commit or (clean and not clean.read)
    return [file for file in files if is_known and _commit_of(file) > commit]


def _as_raw(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    def members(data: Sequence[Column], depth: int) -> Iterator[tuple[pa.Field, pa.Array]]:
        for name in dict.fromkeys(column.path[depth] for column in data):
            first, *_ = inside = [column for column in data if column.path[depth] == name]
            if len(first.path) == depth + 1:
                is_json, values = first.type == types.JSON, batch[first.name]
                yield tagged_field(name, first.type) if is_json else pa.field(name, values.type), values
            else:
                fields, arrays = zip(*members(inside, depth + 1), strict=True)
                yield pa.field(name, pa.struct(fields)), pa.StructArray.from_arrays(arrays, fields=fields)

    found = list(members([column for column in columns if column.role == "data"], 0))
    if names.FILE in batch.schema.names:
        found.insert(0, (pa.field(RAW_FILE, pa.string()), batch[names.FILE]))
    return pa.record_batch([array for _, array in found], schema=pa.schema(field for field, _ in found))


def _recorded_tables(cleans: Iterable[CleanManifest]) -> tuple[FlatTable, ...]:
    """Every column that a clean day has, at its widest."""
    flats: dict[str, FlatTable] = {}
    for clean in sorted(cleans, key=lambda each: str(each.committed_at)):
        for flat in clean.tables:
            columns = {each.name: each for each in flats[flat.name].columns} if flat.name in flats else {}
            for column in (each for each in flat.columns if each.role != "system"):
                known = columns.get(column.name, column)
                widest = known if known.type != column.type and column.type.widens_to(known.type) else column
                columns[column.name] = widest.model_copy(update={"digits": max(known.digits, column.digits)})
            flats[flat.name] = FlatTable(
                name=flat.name,
                path=flat.path,
                parent=flat.parent,
                columns=tuple(columns.values()),
                alterations=flat.alterations,
            )
    return tuple(flats.values())
