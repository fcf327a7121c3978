"""Writes Python values as relaxed Extended JSON, changing none of them."""

import math
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import orjson

from lakehouse.core.broken_text import is_broken_text, printable

Wrapper = Callable[[Any], Any]
"""Gives the JSON form of a value whose type JSON lacks, or raises TypeError."""

OPTIONS = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_PASSTHROUGH_DATACLASS
"""With these, orjson is exact but for one thing: it writes NaN and the infinities as null."""

_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def dumps_exactly(value: Any, wrap: Wrapper) -> bytes:
    """The slow way, for what orjson alone would change or refuse. Broken text comes out escaped."""
    return orjson.dumps(_plain(value, wrap))


def _plain(value: Any, wrap: Wrapper) -> Any:
    kind = type(value)
    if value is None or kind is bool:
        return value
    if kind is str:
        return value if value.isascii() else printable(value)
    if kind is int:
        return orjson.Fragment(str(value))
    if kind is float:
        return value if math.isfinite(value) else {"$numberDouble": _NON_FINITE[str(value)]}
    if kind is list or kind is tuple:
        return [_plain(item, wrap) for item in value]
    if kind is dict:
        plain = {printable(str(name)): _plain(item, wrap) for name, item in value.items()}
        if len(plain) < len(value):
            raise TypeError("two keys of one object are spelled alike")
        return plain
    return _plain(wrap(value), wrap)


def broken_fields(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """The fields whose name or text is not valid Unicode."""
    if is_broken_text(value) or (path and is_broken_text(path[-1])):
        yield printable(".".join(path))
    elif isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from broken_fields(item, (*path, str(name)))


def wrap_binary(value: bytes, subtype: int = 0) -> dict[str, Any]:
    return {"$binary": {"base64": b64encode(value).decode(), "subType": f"{subtype:02x}"}}


def wrap_moment(value: datetime) -> dict[str, str]:
    return {"$date": value.astimezone(UTC).isoformat().replace("+00:00", "Z")}
