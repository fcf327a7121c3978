"""Tells which traffic is a step of the work. Connecting, planning and reading the lake are none."""

import re
from collections.abc import Callable
from typing import Literal

from lakehouse_tests.faults.relay import Watch

Part = Literal["source", "lake", "warehouse"]
OnStep = Callable[[Part, str], None]

COMMITTED = "committed"

_READS_ROWS = re.compile(
    rb"\x02(find|getMore)\0|begin isolation|COPY \(|^GET /"
    rb"|replication_slot|consistent snapshot|binlog_checksum"
)
_HTTP_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/")


def source_watch(on_step: OnStep) -> Watch:
    """Everything on a connection, once it has asked for rows."""
    has_begun = False

    def watch(data: bytes, is_request: bool) -> None:
        nonlocal has_begun
        if has_begun := has_begun or bool(_READS_ROWS.search(data)):
            on_step("source", _describe(data, is_request))

    return watch


def lake_watch(on_step: OnStep) -> Watch:
    """Each piece of a request that writes, and of its reply."""
    writing = None

    def watch(data: bytes, is_request: bool) -> None:
        nonlocal writing
        if is_request and (request := _HTTP_REQUEST.match(data)):
            writing = None if request[1] in (b"GET", b"HEAD") else request[0].decode().removesuffix(" HTTP/")
        if writing:
            on_step("lake", writing if is_request else f"{data[9:12].decode('latin-1')} for {writing}")

    return watch


def warehouse_watch(on_step: OnStep) -> Watch:
    """Everything on a connection, from its first transaction on."""
    has_begun = False

    def watch(data: bytes, is_request: bool) -> None:
        nonlocal has_begun
        if has_begun := has_begun or b"BEGIN" in data:
            is_commit = not is_request and b"COMMIT\0" in data
            on_step("warehouse", COMMITTED if is_commit else _describe(data, is_request))

    return watch


def _describe(data: bytes, is_request: bool) -> str:
    words = b" ".join(re.findall(rb"[ -~]{4,}", data[:200])).decode()
    return f"{'request' if is_request else 'reply'} {words}"
