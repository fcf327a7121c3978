"""Ticks: small loads of what is new in open days, over one connection and without planning."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from lakehouse.config.days import ONE_DAY
from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.hiding import shown
from lakehouse.pipeline.extract.extractor import ExtractOptions, Extractor
from lakehouse.pipeline.extract.recent_rows import RecentRowsExtractor
from lakehouse.pipeline.outcomes import Cleaned, Layer, Loaded, Outcome
from lakehouse.pipeline.repair.automatic import AutomaticRepairs
from lakehouse.pipeline.source_run import SourceRun


def has_ticks(table: Table[Any]) -> bool:
    """Whether the source can be asked for only the table's latest changes."""
    config = table.config
    is_by_cursor = config.capture is Capture.WINDOW and bool(config.cursor) and not table.is_full
    return config.capture is Capture.LOG or (
        is_by_cursor and table.source.config.has_cursor_ranges and not config.asks_for_a_day
    )


class Ticker(SourceRun):
    """A run of the open days that can be repeated. It leaves the warehouse alone while nothing changes."""

    def __init__(self, tables: Sequence[Table[Any]], load_id: str) -> None:
        source = tables[0].source
        super().__init__(source, {table: set(Layer) for table in tables}, ExtractOptions(), load_id)
        self._loaded: dict[tuple[Table[Any], date], str] = {}
        today = source.project.today()
        by_cursor = [table for table in tables if table.config.capture is Capture.WINDOW]
        yesterday = [self._lake.raw(table, today - ONE_DAY).manifest for table in by_cursor]
        self._days = [today - ONE_DAY] * any(each and each.state == "open" for each in yesterday) + [today]
        self._is_new = True

    def tick(self) -> list[Outcome]:
        return list(self.run(self._days))

    def warnings(self) -> list[Outcome]:
        """About whole tables. The source is not asked for its own, which cost a query of all rows."""
        self._tables_read.clear()
        return [replace(each, message=shown(each.message, self._layers)) for each in self._warnings()]

    def close(self) -> None:
        self._reader.close()
        self._readiness.close()

    def _run(self, days: Sequence[date]) -> Generator[Outcome, None, None]:
        extractors = [self._extractor(table, self._options) for table in self._layers]
        if self._is_new:
            repairs = AutomaticRepairs(self._layers, self._lake, self._warehouse, self._load_id)
            yield from repairs.before_extracting(days, extractors)
            self._is_new = False
        for extractor in extractors:
            extractor.read_again()
        fields = self._recorded_fields()
        outcomes: list[Outcome] = []
        for day in days:
            with self._loader.early(day, lambda: False) as early:
                early.close()  # It would keep the warehouse from others while the source is read.
                outcomes += self._publish_day(day, early)
        versions = {
            (each.table, each.manifest.ds): each.manifest.version
            for each in outcomes
            if isinstance(each, Cleaned)
        }
        if not versions.items() <= self._loaded.items() and not self._refreshes.any_unfinished(days):
            self._notice_fields(fields)
            outcomes += self._loader.load()
        self._loaded |= {
            (each.table, each.manifest.ds): each.manifest.version
            for each in outcomes
            if isinstance(each, Loaded)
        }
        yield from outcomes

    def _extractor(self, table: Table[Any], options: ExtractOptions) -> Extractor:
        is_plain = options == self._options and table.config.capture is Capture.WINDOW
        if is_plain and (table, options) not in self._extractors:
            self._extractors[table, options] = RecentRowsExtractor(table, self._lake, self._reader, options)
        return super()._extractor(table, options)
