"""Receives a slot's messages. psycopg has no replication protocol, but passes on libpq's COPY calls."""

import select
import struct
import time
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg import pq

_CHUNK_BYTES = 4 * 2**20
_ASK_SECONDS = 0.05
_PAUSE_SECONDS = 0.002
# A status that confirms nothing, and asks how far the server has read.
_ASK_PROGRESS = struct.pack("!cqqqq?", b"r", 0, 0, 0, 0, True)


def to_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def spell_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def start_streaming(connection: psycopg.Connection[Any], slot: str, start: str) -> None:
    """The publication has the slot's name. From here on, nobody else can use or drop the slot."""
    options = f"proto_version '1', publication_names '{slot}'"
    result = connection.pgconn.exec_(f'START_REPLICATION SLOT "{slot}" LOGICAL {start} ({options})'.encode())
    if result.status != pq.ExecStatus.COPY_BOTH:
        raise psycopg.errors.error_from_result(result)


def chunks(connection: psycopg.Connection[Any], end: int) -> Iterator[list[memoryview]]:
    """Yields a few MB of messages at a time, and fewer once they reach `end`. It never ends by itself."""
    link = connection.pgconn
    receive = link.get_copy_data
    messages: list[memoryview] = []
    size = 0
    while True:
        while size < _CHUNK_BYTES and (received := receive(1))[0] > 0:
            size += received[0]
            messages.append(received[1])
        # Data and keepalives both begin with a letter and a position.
        if size >= _CHUNK_BYTES or (messages and int.from_bytes(messages[-1][1:9]) >= end):
            yield messages
            messages, size = [], 0
        elif received[0] < 0:
            result = link.get_result()
            if result and result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            raise psycopg.OperationalError("The server ended the stream of changes.")
        else:
            if not select.select([link.socket], [], [], 0)[0]:
                time.sleep(_PAUSE_SECONDS)  # Waking for each message would cost more than decoding it.
                if not select.select([link.socket], [], [], _ASK_SECONDS)[0]:
                    link.put_copy_data(_ASK_PROGRESS)
                    link.flush()
            link.consume_input()
