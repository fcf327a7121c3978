"""Calls a user's function for a day's rows, or for those that follow its `state`."""

import inspect
import json
import traceback
from collections.abc import Iterator
from copy import deepcopy
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from lakehouse.config.days import Window
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.python import DAY_PARAMETERS, PythonSource, PythonTable
from lakehouse.core.redaction import redact
from lakehouse.core.user_code import load_function
from lakehouse.errors import DataError, LakehouseError, SetupError, TransientError
from lakehouse.sources.day_spool import DaySpools
from lakehouse.sources.python.batches import to_batches
from lakehouse.sources.python.dlt_sources import dlt_rows, is_from_dlt
from lakehouse.sources.reader import Reader, WindowReader
from lakehouse.sources.state_log import StateLog
from lakehouse.sources.unreadable import keep_marks
from lakehouse.sources.values import with_variables


class PythonReader(WindowReader):
    """The reader for `type: python`."""

    source: Source[PythonSource]

    def __init__(self, source: Source[PythonSource]) -> None:
        super().__init__(source)
        self._spools = DaySpools()
        self._logs: dict[Table[PythonTable], StateLog] = {}

    def log(self, table: Table[PythonTable]) -> Reader:
        return self._logs.setdefault(table, StateLog(self, table, _after_state, empty={}))

    def read(self, table: Table[PythonTable], window: Window) -> Iterator[pa.RecordBatch]:
        read_all = partial(_batches_of, table, self._call(table, window))
        if not self.is_cut_by_cursor(table):
            return keep_marks(read_all())
        return keep_marks(self._spools.read(table, window, read_all))

    def origin(self, table: Table[PythonTable]) -> str:
        return table.config.function

    def check(self, table: Table[PythonTable]) -> None:
        if table.config.has_own_position:
            _bound(table, {"state": {}})
        else:
            self._call(table, self.source.window(self.source.start_date))

    def latest_cursor(self, table: Table[PythonTable], window: Window, now: datetime) -> date | None:
        if not self.is_cut_by_cursor(table):
            return now
        read_all = partial(_batches_of, table, self._call(table, window))
        return self._spools.latest_cursor(table, window, now, read_all)

    def is_cut_by_cursor(self, table: Table[PythonTable]) -> bool:
        return not (table.is_full or table.config.has_own_position or self._day_parameters(table))

    def first_day_differs(self, table: Table[PythonTable]) -> bool:
        """Reading a day again drops what the source has purged, so it takes a mention of `is_first`."""
        if table.config.has_own_position or "window" not in self._day_parameters(table):
            return False
        function = inspect.unwrap(load_function(table.config.function, self.source.project.folder))
        try:
            return "is_first" in Path(inspect.getfile(function)).read_text(errors="replace")
        except (OSError, TypeError):
            return True

    def warnings(self, table: Table[PythonTable]) -> list[str]:
        return self._spools.warnings(table)

    def close(self) -> None:
        self._spools.close()

    def _day_parameters(self, table: Table[PythonTable]) -> set[str]:
        call = self._call(table, self.source.window(self.source.start_date))
        return call.keywords.keys() - table.config.arguments.keys()

    def _call(self, table: Table[PythonTable], window: Window) -> partial[Any]:
        config = table.config
        offered = dict(zip(DAY_PARAMETERS, (window, window.day, window.start, window.end), strict=True))
        call = _bound(table, offered)
        if not call.keywords.keys() & offered and (config.past_days or not (config.cursor or table.is_full)):
            raise SetupError(
                f"{config.function} takes none of {', '.join(offered)}, so all days would be the same. "
                f"Add one or `state`, give {table} a `cursor`, or say `full: true` without `past_days`."
            )
        return call


def _after_state(table: Table[PythonTable], state: dict[str, Any]) -> Iterator[pa.RecordBatch]:
    before, has_rows = deepcopy(state), False
    for batch in _batches_of(table, _bound(table, {"state": state})):
        has_rows |= batch.num_rows > 0
        yield batch
    if not _survives_json(state):
        raise DataError(
            f"The `state` of {table.config.function} would not come back from JSON as it is. Keep to "
            "text, numbers, lists, and dicts with text keys: for a time, store `.isoformat()`."
        )
    if has_rows and state == before and not table.load.needs_key:
        raise DataError(
            f"{table.config.function} gave rows and left its `state` as it was, so they would repeat. "
            f"Change that dict in place, or give {table} a `key`."
        )


def _survives_json(state: dict[str, Any]) -> bool:
    try:
        return bool(json.loads(json.dumps(state, allow_nan=False)) == state)
    except (TypeError, ValueError):
        return False


def _bound(table: Table[PythonTable], offered: dict[str, Any]) -> partial[Any]:
    """The function with its `arguments`, and those of the `offered` values that it names."""
    config = table.config
    function = load_function(config.function, table.source.project.folder)
    try:
        signature = inspect.signature(function)
        named = {name: value for name, value in offered.items() if name in signature.parameters}
        arguments = named | with_variables(config.arguments)
        signature.bind(**arguments)
    except (TypeError, ValueError) as error:
        raise SetupError(
            f"Cannot call {config.function}: {error}. It may take {', '.join(DAY_PARAMETERS)}, "
            "and the table's `arguments`. Unless the table is full, `state` can take the place of the first "
            "four."
        ) from None
    return partial(function, **arguments)


def _batches_of(table: Table[PythonTable], call: partial[Any]) -> Iterator[pa.RecordBatch]:
    try:
        if is_from_dlt(returned := call()):
            returned = dlt_rows(
                returned, table, call.keywords["state"] if table.config.has_own_position else None
            )
        yield from to_batches(returned)
    except LakehouseError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(str(table.source.project.folder))]
        frame = (own or frames)[-1]
        is_retryable = isinstance(error, ConnectionError | TimeoutError)
        said = redact(f"{type(error).__name__}: {error}")
        raise (TransientError if is_retryable else DataError)(
            f"{table.config.function} failed at {frame.filename}:{frame.lineno}: {said}"
        ) from None
