"""Reads one stream of a tap at a time: whole, or from the state that the lake has committed."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa

from lakehouse.config.days import Window
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.singer import SingerSource, SingerTable
from lakehouse.core import exact_json
from lakehouse.core.columns.raw import document_batch
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.errors import DataError, SetupError
from lakehouse.sources.reader import Reader, WindowReader
from lakehouse.sources.singer.catalog import Stream, find_stream, names_of, selecting, stream_name
from lakehouse.sources.singer.tap import run_tap
from lakehouse.sources.state_log import StateLog
from lakehouse.sources.unreadable import Unreadable, keep_marks, mark_unreadable

_NO_MESSAGE = "the tap printed a line that is no Singer message"


class _Message(msgspec.Struct):
    """A record and a state stay as they were written, so that no number is rounded."""

    type: str
    stream: str | None = None
    record: msgspec.Raw = msgspec.Raw(b"")
    value: msgspec.Raw = msgspec.Raw(b"")


_decode = msgspec.json.Decoder(_Message).decode


class SingerReader(WindowReader):
    """The reader for `type: singer`."""

    source: Source[SingerSource]

    def __init__(self, source: Source[SingerSource]) -> None:
        super().__init__(source)
        self._logs: dict[Table[SingerTable], Reader] = {}

    def log(self, table: Table[SingerTable]) -> Reader:
        return self._logs.setdefault(table, StateLog(self, table, self.sync, empty=[]))

    def origin(self, table: Table[SingerTable]) -> str:
        return f"{self.source.config.command[0]} {stream_name(table)}"

    def check(self, table: Table[SingerTable]) -> None:
        if self.source.config.catalog_option:
            find_stream(self._streams, table)

    def read(self, table: Table[SingerTable], window: Window) -> Iterator[pa.RecordBatch]:
        return keep_marks(self.sync(table, []))

    def sync(self, table: Table[SingerTable], state: list[str]) -> Generator[pa.RecordBatch, None, None]:
        """`state` is empty, or holds the JSON to go on from. It is left holding the tap's last."""
        files: dict[str, Any] = {"--state": msgspec.Raw(state[0])} if state else {}
        names, is_announced = {stream_name(table)}, False
        if option := self.source.config.catalog_option:
            files[option], names = (
                selecting(self._streams, table),
                names_of(find_stream(self._streams, table)),
            )
        records: list[bytes] = []
        unreadable: dict[int, Unreadable] = {}
        size = 0
        with closing(run_tap(self.source, files)) as lines:
            for line in lines:
                if (message := _message(line)) is None:
                    unreadable[len(records)] = Unreadable(_NO_MESSAGE, line.rstrip())
                    records.append(b"{}")
                elif (kind := message.type.upper()) == "STATE" and message.value:
                    state[:] = [bytes(message.value).decode()]
                elif message.stream in names:
                    is_announced = True
                    if kind == "RECORD":
                        records.append(bytes(message.record))
                    elif kind == "BATCH":
                        raise SetupError(
                            "The tap sends its rows in files. Take `batch_config` out of `config`."
                        )
                if records and (size := size + len(line)) > BATCH_BYTES:
                    yield mark_unreadable(document_batch(records), unreadable)
                    records, unreadable, size = [], {}, 0
        if not (is_announced or option):
            raise DataError(f"The tap said nothing of a stream named `{stream_name(table)}`. Check `stream`.")
        if records:
            yield mark_unreadable(document_batch(records), unreadable)

    @cached_property
    def _streams(self) -> list[Stream]:
        try:
            streams: list[Stream] = exact_json.decode(b"".join(run_tap(self.source, {}, "--discover")))[
                "streams"
            ]
        except (msgspec.DecodeError, KeyError, TypeError):
            raise SetupError(
                "The tap's `--discover` gave no catalog. If it has none, set `catalog_option: null`."
            ) from None
        return streams


def _message(line: bytes) -> _Message | None:
    try:
        message = _decode(line if line.isascii() else line.decode()) if line.strip() else _Message("")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    # Unknown types of message are passed over, which must not happen to a row.
    return None if message.record and not (message.stream and message.type.upper() == "RECORD") else message
