"""The repairs that every run makes unasked. Nearly always they find nothing to do."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.core.redaction import redact
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import DataError, LakehouseError
from lakehouse.lake.lake import Lake
from lakehouse.pipeline.extract.extractor import Extractor
from lakehouse.pipeline.outcomes import Failed, Layer, Outcome, Warned
from lakehouse.pipeline.repair.erasures import resume_erasures
from lakehouse.pipeline.repair.losses import refuse_losses
from lakehouse.pipeline.repair.moving import follow_moves
from lakehouse.pipeline.repair.start_date import follow_start_date
from lakehouse.pipeline.repair.wrong_clock import MistimedDays
from lakehouse.pipeline.survey import Survey
from lakehouse.pipeline.sweep.respelling import retire_respelled_keys
from lakehouse.sources.reader import Reader

_MOST_DAYS_TO_LIST = 4  # Beyond these, one listing of the whole table takes fewer requests.


class AutomaticRepairs:
    """The repairs of one `SourceRun`, in the order in which it calls them."""

    def __init__(
        self, layers: Mapping[Table[Any], set[Layer]], lake: Lake, warehouse: Warehouse, load_id: str
    ) -> None:
        self._layers = layers
        self._lake = lake
        self._warehouse = warehouse
        self._load_id = load_id
        self._to_sweep: list[Table[Any]] = []

    def before_extracting(self, days: Sequence[date], extractors: Iterable[Extractor]) -> Iterator[Outcome]:
        """Stops if the lake has lost files. Mends a wrong clock, a crashed erasure and a moved start date."""
        surveys = self._surveys(days)
        list(self._lake.store.map(refuse_losses, surveys))
        yield from self._repair_clock(surveys)
        yield from resume_erasures(self._layers, self._lake, self._warehouse, self._load_id)
        yield from follow_moves(list(self._layers), self._lake, self._warehouse)
        for survey, extractor in zip(surveys, extractors, strict=True):
            if survey.record.former_start_date:
                yield from follow_start_date(extractor, self._warehouse, self._load_id)

    def after_loading(
        self,
        reader: Reader,
        tables_read: Container[Table[Any]],
        failed_days: set[date],
        reload: Callable[[Table[Any], Sequence[date]], Iterable[Outcome]],
    ) -> Iterator[Outcome]:
        """Deletes respelled keys, and finishes erasures begun meanwhile. `reload` cleans and loads days."""
        for table, layers in self._layers.items():
            if table not in tables_read or Layer.CLEAN not in layers:
                continue
            if days := sorted(set(retire_respelled_keys(table, self._lake, reader)) - failed_days):
                yield from reload(table, days)
                yield Warned(str(table), "The source has respelled keys. Their former spellings are deleted.")
        yield from resume_erasures(self._layers, self._lake, self._warehouse, self._load_id)

    def sweep_again(self) -> Iterator[Outcome]:
        """Sweeps the tables whose repairs the repair of a wrong clock has removed."""
        for table in self._to_sweep:
            from lakehouse.pipeline.sweep.sweep import sweep  # It starts a `SourceRun` itself.

            try:
                yield from (each for each in sweep(table, self._load_id) if isinstance(each, Failed))
            except DataError as error:
                yield Warned(str(table), redact(str(error)))

    def _surveys(self, days: Sequence[date]) -> list[Survey]:
        """Of the run's days and the newest loaded one, which shows a wrong lake or clock at a fixed cost."""
        loads = {}
        # Extraction goes on while the warehouse is down. The load then reports that, and has its own check.
        with suppress(LakehouseError), self._warehouse:
            loads = self._warehouse.recorded(
                [each for each in self._layers if Layer.WAREHOUSE in self._layers[each]]
            )
        surveys = []
        for table in self._layers:
            held = loads[table].held if table in loads else {}
            chosen = {*days, max(held, default=days[0])}
            # What is new in a drop folder depends on all its days.
            is_whole = len(chosen) > _MOST_DAYS_TO_LIST or table.config.capture is Capture.DROP_FOLDER
            surveys.append(Survey(table, self._lake, held, None if is_whole else chosen))
        return surveys

    def _repair_clock(self, surveys: Sequence[Survey]) -> Iterator[Outcome]:
        found = []
        for survey in surveys:
            today = survey.table.source.project.today()
            if max(survey.raws, default=today) > today or MistimedDays(survey).days:
                found.append(MistimedDays(survey.whole()))
        for each in found:
            each.refuse_if_doubtful()
        swept = [each.survey.table for each in found if each.has_repairs]
        self._to_sweep = [table for table in swept if table.config.is_swept]
        for each in found:
            may_load = Layer.WAREHOUSE in self._layers[each.survey.table]
            yield from each.repair(self._warehouse if may_load else None, self._load_id)
