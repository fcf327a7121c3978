"""Picks the extractor for a table, by the shape of its source."""

from threading import Lock
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.sources.base import Shape
from lakehouse.config.table import Capture
from lakehouse.lake.lake import Lake
from lakehouse.pipeline.extract.extractor import ExtractOptions, Extractor
from lakehouse.pipeline.extract.full_table import FullTableExtractor
from lakehouse.pipeline.extract.windowed import WindowExtractor
from lakehouse.sources.reader import Reader

_ONE_CALL = Lock()  # A reader takes one call at a time, and several tables' extractors may be made at once.


def choose_extractor(table: Table[Any], lake: Lake, reader: Reader, options: ExtractOptions) -> Extractor:
    if table.source.config.shape is Shape.FILES:
        from lakehouse.pipeline.extract.files import file_extractor

        return file_extractor(table, lake, reader, options)
    if table.source.config.keeps_pages:
        from lakehouse.pipeline.extract.pages import PageExtractor

        return PageExtractor(table, lake, reader, options)
    if table.config.is_captured:
        from lakehouse.pipeline.capture.extractor import CaptureExtractor

        return CaptureExtractor(table, lake, reader, options)
    if table.config.capture is Capture.LOG:
        from lakehouse.pipeline.extract.log import LogExtractor

        with _ONE_CALL:
            log = reader.log(table)
        return LogExtractor(table, lake, log, options)
    kind = FullTableExtractor if table.config.capture is Capture.FULL_TABLE else WindowExtractor
    return kind(table, lake, reader, options)
