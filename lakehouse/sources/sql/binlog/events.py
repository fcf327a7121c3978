"""Asks the server for its binlog, as a replica does, and cuts it into events."""

import struct
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import pyarrow as pa

from lakehouse.sources.capture.change_log import PositionLostError
from lakehouse.sources.sql.database import Database

Event = tuple[int, int, bytes]
"""Its type, its time in seconds, and its body."""

QUERY, ROTATE, FORMAT, XID, LOAD_QUERY, TABLE_MAP, INCIDENT = 2, 4, 15, 16, 18, 19, 26
INSERT, UPDATE, DELETE, XA_PREPARE, PARTIAL_UPDATE, COMPRESSED = 30, 31, 32, 38, 39, 40
TAGGED_GTID = 42
GTIDS = (33, 34, TAGGED_GTID)
ROWS = (INSERT, UPDATE, DELETE, PARTIAL_UPDATE, 23, 24, 25)

_HEADER = struct.Struct("<IB4xII2x")
_DUMP_COMMAND, _STOP_AT_THE_END, _HAS_CRC32 = 0x12, 1, 1


class Place(NamedTuple):
    """A point in the binlog."""

    file: str
    offset: int

    @property
    def order(self) -> tuple[int, int]:
        return int(self.file.rpartition(".")[2]), self.offset


class Fields:
    """Reads the fields of an event, one after another."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self) -> int:
        first = self.take(1)[0]
        return first if first < 251 else int.from_bytes(self.take({252: 2, 253: 3, 254: 8}[first]), "little")

    def string(self) -> bytes:
        return self.take(self.number())


class Events:
    """The events from `start` to the binlog's end.

    The request takes over the connection of `database`. The driver has no public call for it.
    """

    def __init__(self, database: Database, start: Place) -> None:
        self._database = database
        self.file, self.offset = start
        self.began = self.offset
        """Where the last event begins."""

    @property
    def place(self) -> Place:
        """Where the last event ends."""
        return Place(self.file, self.offset)

    def __iter__(self) -> Generator[Event, None, None]:
        with closing(self._database):
            yield from self._read(self._database.connection.connection.dbapi_connection)

    def _read(self, connection: Any) -> Iterator[Event]:
        connection.query("set @source_binlog_checksum = 'NONE', @master_binlog_checksum = 'NONE'")
        # With server id 0, this reader displaces no replica and no other reader.
        request = struct.pack("<IHI", self.offset, _STOP_AT_THE_END, 0) + self.file.encode()
        connection._execute_command(_DUMP_COMMAND, request)
        checksum = 0
        while (packet := connection._read_packet().get_all_data())[0] == 0:
            seconds, kind, size, is_in_file = _HEADER.unpack_from(packet, 1)
            if kind == FORMAT:
                checksum = 4 * (packet[-5] == _HAS_CRC32)
            elif checksum and zlib.crc32(packet[1:-4]).to_bytes(4, "little") != packet[-4:]:
                raise PositionLostError(f"{self.file} is damaged at byte {self.offset}")
            body = packet[1 + _HEADER.size : len(packet) - checksum]
            # The header's own offset overflows at 4 GB.
            self.began = self.offset
            self.offset += size if is_in_file else 0
            if kind == ROTATE:
                self.file, self.offset = body[8:].decode(), int.from_bytes(body[:8], "little")
            elif kind == COMPRESSED:
                yield from _decompressed(body)
            else:
                yield kind, seconds, body


def _decompressed(body: bytes) -> Iterator[Event]:
    fields, header = Fields(body), {}
    while name := fields.number():
        header[name] = Fields(fields.string()).number()
    is_zstd = header[2] == 0
    with pa.input_stream(pa.py_buffer(body).slice(fields.at), "zstd" if is_zstd else None) as stream:
        while start := stream.read(_HEADER.size):
            seconds, kind, size, _ = _HEADER.unpack(start)
            yield kind, seconds, stream.read(size - _HEADER.size)


def commit_time(kind: int, seconds: int, gtid: bytes) -> int:
    """In microseconds, from the event that begins a transaction."""
    if kind == TAGGED_GTID or len(gtid) < 49:
        return seconds * 10**6
    return int.from_bytes(gtid[42:49], "little") & (2**55 - 1)


def statement_in(kind: int, body: bytes) -> tuple[str, str]:
    """The session's database, and the statement."""
    name_size, status_size = struct.unpack_from("<8xB2xH", body)
    start = (13 if kind == QUERY else 26) + status_size
    end = start + name_size
    return body[start:end].decode(), body[end + 1 :].decode(errors="replace")


def row_images(body: bytes, kind: int, width: int) -> bytes | None:
    """The rows of an insert, update or delete. None unless each has all of the table's `width` columns."""
    if kind not in (INSERT, UPDATE, DELETE):
        return None
    fields = Fields(body, 8 + int.from_bytes(body[8:10], "little"))
    fields.number()
    every = (1 << width) - 1
    for _ in range(1 + (kind == UPDATE)):
        if int.from_bytes(fields.take((width + 7) // 8), "little") & every != every:
            return None
    return body[fields.at :]
