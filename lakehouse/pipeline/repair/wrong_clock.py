"""Finds the days that a run wrote while its clock was ahead, and puts them right.

Such a run seals days that are not over, and files what the source shows now under a day to come, where it
outranks everything real. A clock that is behind makes good days look the same, so where nothing tells the
two apart, only repairs that cost no history are made unasked.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

from lakehouse.config import days
from lakehouse.config.table import Capture, LoadMode
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import DataError, SetupError
from lakehouse.lake.manifest import MANIFEST_NAME, DataFile, RawManifest, day_folder
from lakehouse.lake.store import Store
from lakehouse.pipeline.clean.recleaning import Recleaning
from lakehouse.pipeline.extract.extractor import store_batches
from lakehouse.pipeline.outcomes import Failed, Warned
from lakehouse.pipeline.survey import Survey
from lakehouse.pipeline.sweep.repair_files import repair_files
from lakehouse.privacy import audit

_SKEW = timedelta(minutes=15)  # What S3 allows between a client's clock and its own.
_ONE_MISTAKE = timedelta(hours=12)
_PROBE = "_clock"


@dataclass
class MistimedDays:
    """A table's days that were written with the clock ahead. Only `repair` changes them.

    With `may_probe`, the constructor may write an empty file to learn the store's time.
    """

    survey: Survey
    may_probe: bool = True
    days: dict[date, datetime] = field(init=False)
    """The days to repair, each with the latest moment at which it can really have been written."""

    def __post_init__(self) -> None:
        self._table, self._lake, self._source = self.survey.table, self.survey.lake, self.survey.table.source
        raws = self.survey.raws
        self._now = now = days.now()
        self._stated = {day: raw.committed_at for day, raw in raws.items() if raw.committed_at}
        self._ahead = {day for day, stated in self._stated.items() if stated > now + _SKEW}
        # A copy may have reset a file's time, and tests move the clock, so these count only with a witness.
        early = {
            day: written
            for day, stated in self._stated.items()
            if stated - _SKEW > (written := self._written_at(day)) >= self._start
        }
        self.days = {day: moment for day, moment in early.items() if self._is_wrong(raws[day], moment)}
        self._is_proven = bool(self.days) and self._is_one_mistake(set(early)) and self._store_agrees()
        if not self._is_proven:
            self.days = {day: now for day in self._ahead if self._is_wrong(raws[day], None)}

    @property
    def problem(self) -> str:
        written = max(self._stated[day] for day in self.days).astimezone(UTC)
        span = f"{min(self.days)}" + (f" to {max(self.days)}" if len(self.days) > 1 else "")
        real = max(self.days.values()).astimezone(UTC)
        witness = "the lake's own clock said" if self._is_proven else "this clock says"
        return (
            f"a run wrote {span} with its clock at {written:%Y-%m-%d %H:%M} UTC, "
            f"and {witness} {real:%Y-%m-%d %H:%M}"
        )

    @property
    def remedy(self) -> str:
        command = f"rebuild {self._table} --trust-clock" if self.is_doubtful else f"run {self._table}"
        return f"if this clock is behind, set it; if it is right: lakehouse {command}"

    @property
    def is_doubtful(self) -> bool:
        """Whether the repair would cost rows or history, should it be this clock that is wrong."""
        if not self.days or self._is_proven:
            return False
        table, today = self._table, self._source.project.today()
        if today < self._source.start_date or not self._is_one_mistake(self._ahead):
            return True
        if table.config.capture is Capture.LOG:
            return table.load is LoadMode.SCD2
        if table.is_full and table.config.capture is not Capture.DATED_FILES:
            return table.load not in (LoadMode.MERGE, LoadMode.REPLACE)
        # Reading a day again replaces these tables' rows, and a source with rows for it has seen that day.
        is_replaced = table.config.capture is Capture.WINDOW and not (
            table.config.key and table.config.cursor
        )
        return is_replaced and any(raw.rows for day, raw in self.survey.raws.items() if day > today)

    def refuse_if_doubtful(self) -> None:
        if self.is_doubtful:
            raise SetupError(f"{self._table}: {self.problem}. Nothing was changed. {_sentence(self.remedy)}")

    @property
    def unloaded(self) -> set[date]:
        """Days to come whose repair has not reached the warehouse. No run can be asked for those."""
        today, loads = self._source.project.today(), self.survey.loads
        raws = {day: raw for day, raw in self.survey.raws.items() if day > today and day in loads}
        return {day for day, raw in raws.items() if loads[day].raw_version not in ("", raw.version)}

    @property
    def has_repairs(self) -> bool:
        return self._table.config.capture is Capture.WINDOW and any(
            repair_files(self._lake, self.survey.raws[day]) for day in self._misfiled
        )

    def _repair_raw(self) -> set[date]:
        """Returns the days whose rows have changed."""
        changed: set[date] = set()
        if self.days:
            audit.record(self._lake.store, "recover", self._table, self.problem)
        misfiled = self._misfiled
        for day in sorted(self.days):
            with self._lake.raw(self._table, day) as raw:
                assert raw.manifest
                held = raw.manifest
                if day not in misfiled:
                    raw.publish(held.files, "open", held.origin, held.inputs, held.parsed_with)
                    continue
                if self._table.config.capture is not Capture.WINDOW:
                    changed.add(self._refile(held))
                early = self._early_files(held)
                staying = [file for file in held.files if file not in early]
                raw.publish(staying, "not_captured" if self._table.is_full else "open", held.origin)
                changed.add(day)
        return changed

    def repair(self, warehouse: Warehouse | None, load_id: str) -> Iterator[Warned]:
        """Without a warehouse, only raw is repaired."""
        table = self._table
        undone = " What a sweep repaired then waits for the next sweep." * self.has_repairs
        changed = self._repair_raw() | self.unloaded
        if warehouse:
            recleaning = Recleaning(table, self._lake, warehouse.limits, force=False, is_rewritten=False)
            for day in sorted(changed):
                failures = [each for each in recleaning.run(day) if isinstance(each, Failed)]
                if failures and day > self._source.project.today():
                    raise DataError(str(failures[0]))
                if not failures:
                    with warehouse:
                        warehouse.load([table], day, load_id)
        if self.days:
            yield Warned(str(table), f"{_sentence(self.problem)} Those days are open again.{undone}")

    def _refile(self, early: RawManifest) -> date:
        """Gives a capture, arrivals or a log's changes to the day on which they were really taken."""
        day = self._day_at(self.days[early.ds])
        has_later = day in self.survey.raws and day not in self.days
        has_later = has_later and self._written_at(day) > self._written_at(early.ds)
        with self._lake.raw(self._table, day) as raw:
            files, inputs = raw.files, raw.manifest.inputs if raw.manifest else ()
            if self._table.config.capture is Capture.FULL_TABLE:
                if not (has_later and files):
                    copies = store_batches(raw, self._lake.read(early.files))
                    raw.publish(copies, "open", early.origin, early.inputs, early.parsed_with)
            elif early.log:
                if not (files and raw.manifest and raw.manifest.log == early.log):
                    raw.append(early.files, early.origin, early.log)
            elif not set(early.inputs) <= set(inputs):  # Otherwise a repair was cut short after this step.
                copies = store_batches(raw, self._lake.read(early.files))
                files = copies + files if has_later else files + copies
                inputs = early.inputs + inputs if has_later else inputs + early.inputs
                raw.publish(files, "open", early.origin, inputs, early.parsed_with)
        return day

    @property
    def _misfiled(self) -> set[date]:
        raws = self.survey.raws
        return {
            day
            for day, real in self.days.items()
            if day > self._day_at(real) and self._early_files(raws[day])
        }

    def _early_files(self, raw: RawManifest) -> tuple[DataFile, ...]:
        """The files whose day came from the clock, and not from their rows or their names."""
        capture = self._table.config.capture
        if capture.is_by_arrival:
            return raw.files
        if capture is not Capture.WINDOW:
            return ()
        return raw.files if self._table.is_full else repair_files(self._lake, raw)

    def _is_wrong(self, raw: RawManifest, real: datetime | None) -> bool:
        """`real` is when the day was written, where the store tells."""
        is_early = real is None or real - self._source.config.lookback < self._source.window(raw.ds).end
        if raw.state == "sealed" and is_early:
            return True
        return raw.ds > self._day_at(real or self._now) and bool(self._early_files(raw))

    def _is_one_mistake(self, written: set[date]) -> bool:
        """Runs on day after day are more likely to have had the right time."""
        stated = [self._stated[day] for day in written]
        return max(stated) - min(stated) < _ONE_MISTAKE

    def _store_agrees(self) -> bool:
        return self.may_probe and abs(_store_time(self._lake.store) - self._now) < _SKEW

    def _written_at(self, day: date) -> datetime:
        key = f"{day_folder('raw', self._source.name, self._table.name, day)}/{MANIFEST_NAME}"
        file = self.survey.raw_files.get(key)
        return datetime.fromtimestamp(file.written_at, UTC) if file else self._stated[day]

    @property
    def _start(self) -> datetime:
        return self._source.window(self._source.start_date).start

    def _day_at(self, moment: datetime) -> date:
        return moment.astimezone(self._source.project.zone).date()


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _store_time(store: Store) -> datetime:
    store.put(key := f"{_PROBE}/now", b"")
    return datetime.fromtimestamp(store.listing(_PROBE)[key].written_at, UTC)
