"""Connects to MongoDB, and turns the driver's errors into ours."""

import atexit
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, cast

from bson.errors import BSONError
from dns.exception import Timeout
from dns.resolver import NoNameservers
from pymongo import MongoClient
from pymongo.errors import ConfigurationError, ConnectionFailure, OperationFailure, PyMongoError
from pymongo.server_description import ServerDescription
from pymongo.server_type import SERVER_TYPE
from pymongo.synchronous import monitor

from lakehouse.core.redaction import redact
from lakehouse.errors import LakehouseError, SetupError, TransientError

Document = dict[str, Any]

LOST_SNAPSHOT_CODES = (239, 246)  # SnapshotTooOld, SnapshotUnavailable
# Its background thread would print a traceback for a cursor that it cannot close, though nothing is lost.
logging.getLogger("pymongo").addHandler(logging.NullHandler())

_DEFAULTS = {"serverSelectionTimeoutMS": 15_000, "appName": "lakehouse"}
_RETRYABLE_CODES = {
    *(43, 50, 136, 175, 237, 262, 11601),  # A cursor timed out, was killed or was overtaken.
    *(91, 133, 134, 189, 11600, 11602),  # An election or a restart.
    *(239, 246, 250),  # A lost snapshot.
    *(6, 7, 89, 202, 9001),  # A network fault between nodes.
}


class _OneMember:
    """A server selector that keeps reads on the member whose lag was checked, or else on the primary."""

    def __init__(self) -> None:
        self._chosen: tuple[str, int | None] | None = None
        self._kept: tuple[str, int | None] | None = None

    def keep_last_choice(self) -> None:
        self._kept = self._chosen

    def __call__(self, servers: list[ServerDescription]) -> list[ServerDescription]:
        if self._kept:
            kept = [each for each in servers if each.address == self._kept]
            servers = kept or [each for each in servers if each.is_writable]
        if not servers or servers[0].server_type == SERVER_TYPE.Mongos:
            return servers
        nearest = min(servers, key=lambda each: each.round_trip_time or 0)
        self._chosen = nearest.address
        return [nearest]


def connect(url: str) -> MongoClient[Document]:
    # At exit the driver would wait for its daemon threads, which sleep for half a second at a time.
    atexit.unregister(getattr(monitor, "_shutdown_resources", connect))
    defaults: dict[str, Any] = {
        name: value for name, value in _DEFAULTS.items() if f"{name.lower()}=" not in url.lower()
    }
    try:
        return MongoClient(
            url,
            datetime_conversion="DATETIME_AUTO",
            unicode_decode_error_handler="replace",
            server_selector=_OneMember(),
            **defaults,
        )
    except (ConfigurationError, ValueError) as error:
        raise _error_class(error)(f"The MongoDB URL cannot be used: {redact(str(error))}") from None


def _error_class(error: Exception) -> type[LakehouseError]:
    # For `mongodb+srv`, the driver reports every DNS failure as a fault of configuration.
    is_dns_down = isinstance(error.__cause__ or error.__context__, Timeout | NoNameservers)
    # A member that has just restarted does not offer sessions yet.
    is_starting = isinstance(error, ConfigurationError) and "Sessions are not supported" in str(error)
    is_retryable = isinstance(error, ConnectionFailure) or getattr(error, "code", None) in _RETRYABLE_CODES
    return TransientError if is_dns_down or is_starting or is_retryable else SetupError


@contextmanager
def translating_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except (PyMongoError, BSONError) as error:
        said = (error.details or {}).get("errmsg") if isinstance(error, OperationFailure) else None
        message = redact(said or str(error).partition(", Topology Description")[0])
        raise _error_class(error)(f"Cannot read {subject}: {message}") from None


def database_in_url(client: MongoClient[Document]) -> str | None:
    try:
        return client.get_default_database().name
    except ConfigurationError:
        return None


def has_snapshots(client: MongoClient[Document]) -> bool:
    """They need MongoDB 5 or later, as a replica set or a sharded cluster."""
    server = client.admin.command("isMaster")
    return server["maxWireVersion"] >= 13 and ("setName" in server or server.get("msg") == "isdbgrid")


def replication_lag(client: MongoClient[Document], *, of_majority: bool) -> timedelta:
    """How old the data of the member that serves reads is. Zero where the server does not tell.

    A snapshot shows only what a majority has, so even a primary's is old while its secondaries are down.
    """
    server = client.admin.command("isMaster", read_preference=client.read_preference)
    cast(_OneMember, client.options.server_selector).keep_last_choice()
    newest = server.get("lastWrite", {}).get("majorityWriteDate" if of_majority else "lastWriteDate")
    return server["localTime"] - newest if newest else timedelta()
