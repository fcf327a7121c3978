"""The audit trail: who read or changed what, and when. Each entry is a file in the lake, written once."""

import getpass
import os
import secrets
import socket
import time
from datetime import datetime
from typing import Any, Literal

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.lake.manifest import Versioned
from lakehouse.lake.store import Store

Action = Literal["refresh", "restore", "rebuild", "remask", "forget", "recover", "read", "edit", "upload"]

_FOLDER = "audit"


class Entry(Versioned):
    """One read, or one change to a table's history, or to a file of the project."""

    at: datetime
    who: str
    action: Action
    table: str
    detail: str


def record(store: Store, action: Action, table: Table[Any] | str, detail: str, user: str = "") -> None:
    """`detail` may name fields, days and counts, and never a value from a row. `user` is a login."""
    entry = Entry(at=days.now(), who=_actor(user), action=action, table=str(table), detail=detail)
    # Reads lie apart, so that a reader can be let to write there and nowhere else.
    folder = f"{_FOLDER}/reads" if action == "read" else _FOLDER
    store.put(f"{folder}/{time.time_ns()}-{secrets.token_hex(4)}.json", entry.to_bytes())


def entries(store: Store) -> list[Entry]:
    """Oldest first."""
    keys = [key for key in store.sizes(_FOLDER) if key.endswith(".json")]
    return store.documents(Entry, sorted(keys, key=lambda key: key.rpartition("/")[2]))


def _actor(login: str) -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        user = "unknown"
    account = f"{user}@{socket.gethostname()}"
    return f"{named} ({account})" if (named := login or os.environ.get("LAKEHOUSE_ACTOR")) else account
