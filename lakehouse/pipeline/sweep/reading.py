"""Reads a table from its source for a comparison."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import date
from typing import Any

import pyarrow as pa

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.core.streams import prefetch, rebatch
from lakehouse.lake.lake import Lake
from lakehouse.pipeline.sweep.comparison import Comparison, Dated
from lakehouse.privacy.policy import PolicyFile
from lakehouse.privacy.privacy_filter import PrivacyFilter
from lakehouse.sources.reader import Reader, WindowReader, open_reader, read_day


def read_source(
    table: Table[Any], lake: Lake, reader: Reader, chosen: Iterable[date] | None = None
) -> Generator[tuple[date | None, pa.RecordBatch], None, None]:
    """What raw would be given now for the whole table, or for some days: masked, and without erased rows."""
    assert isinstance(reader, WindowReader)
    privacy_filter = PrivacyFilter(table, lake.store)
    reads: Iterable[tuple[date | None, Iterator[pa.RecordBatch]]]
    # A function that takes a day would give only that day, whatever the options say.
    if chosen is None and not (table.config.asks_for_a_day or table.source.config.runs_user_code):
        reads = [(None, reader.read_all(table))]
    else:
        reads = ((day, read_day(reader, lake.raw(table, day))) for day in chosen or _days_so_far(table))
    for day, batches in reads:
        with closing(prefetch(rebatch(privacy_filter.apply(batches)))) as filtered:
            yield from ((day, batch) for batch in filtered)


def read_keys(comparison: Comparison, lake: Lake) -> Dated:
    """The whole table again, with only the columns that tell its rows apart, where the source can do that."""
    table, needed = comparison.table, comparison.reducer.deciding_columns
    # An erasure may go by any field.
    if needed and table.config.key and not PolicyFile(lake.store, table).read().erased:
        table = replace(table, config=table.config.narrowed(needed))
    with closing(open_reader(table.source)) as reader:
        yield from read_source(table, lake, reader)


def removes(table: Table[Any], reader: Reader) -> bool:
    """Whether a row that the source lacks is to leave the warehouse."""
    if table.config.deletes:
        return bool(table.config.deletes == "remove")
    return table.load is not LoadMode.SCD0 and not reader.expires_rows(table)


def _days_so_far(table: Table[Any]) -> Iterator[date]:
    """Oldest first, and on past midnight, so that an update cannot move a row to a day already read."""
    day = table.source.start_date
    while day <= table.source.project.today():
        yield day
        day += days.ONE_DAY
