"""What `resync` does before its run, so that the run leaves each table equal to the source."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.hiding import hiding_values
from lakehouse.lake.lake import open_lake
from lakehouse.pipeline.schema_changes import notice_changes
from lakehouse.sources.reader import open_reader


@dataclass(frozen=True)
class Resync:
    """Asks a run to read each of its tables whole, once the days that are due are loaded."""

    force: bool = False
    """Accept any number of deletions."""


def is_compared(table: Table[Any]) -> bool:
    """Whether it takes a comparison. A table that is copied whole needs only a run."""
    return table.config.capture is Capture.WINDOW and not table.is_full


def can_resync(table: Table[Any]) -> bool:
    return is_compared(table) or table.config.is_captured or table.config.capture is Capture.FULL_TABLE


def prepare_resync(tables: Sequence[Table[Any]]) -> None:
    """Accepts the source's columns as they are, and has a log's tables take a new snapshot."""
    lake = open_lake(tables[0].source.project)
    with closing(open_reader(tables[0].source)) as reader, hiding_values(tables):
        for table in tables:
            notice_changes(table, lake, reader, accept=True)
            if table.config.is_captured:
                from lakehouse.pipeline.capture.extractor import request_snapshot

                request_snapshot(lake, table)
