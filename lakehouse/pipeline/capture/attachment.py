"""A source's tie to its database's log, outside a run: checking it, and undoing it."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from lakehouse.config.project import Source
from lakehouse.errors import SetupError
from lakehouse.lake.lake import Lake, open_lake
from lakehouse.lake.log_record import LogRecord
from lakehouse.lake.races import despite_races
from lakehouse.sources.capture.change_log import ChangeLog
from lakehouse.sources.reader import open_reader


@contextmanager
def open_change_log(source: Source[Any], record: LogRecord) -> Iterator[ChangeLog]:
    with closing(open_reader(source)) as reader:
        log = reader.change_log()
        log.last_position = json.loads(record.document.log.position)
        yield log


def check_log(source: Source[Any]) -> None:
    record = LogRecord(open_lake(source.project).store, source)
    with open_change_log(source, record) as log:
        if problems := log.problems(list(record.tables.values())):
            raise SetupError("".join(f"\n        {each}" for each in problems))


def detach(source: Source[Any]) -> list[str]:
    """Returns what was removed from the server. The lake keeps its rows, and gives up its position."""
    lake = open_lake(source.project)
    with open_change_log(source, LogRecord(lake.store, source)) as log:
        removed = log.detach()
    despite_races(partial(_give_up_position, lake, source))
    return removed


def _give_up_position(lake: Lake, source: Source[Any]) -> None:
    record = LogRecord(lake.store, source)
    if json.loads(record.document.log.position) is not None:
        record.stop_following(record.document.captured, "the source was detached", "null")
