"""MySQL's binary JSON, printed as the server prints it."""

import base64
import struct
from decimal import Decimal
from json.encoder import encode_basestring

import numpy as np

from lakehouse.sources.sql.binlog.numbers import decimals, moments

_LITERAL, _DOUBLE, _STRING = 4, 11, 12
_INTEGERS = {kind: struct.Struct(f"<{code}") for kind, code in enumerate("hHiIqQ", 5)}
_MOMENTS = {7: "datetime", 10: "date", 11: "time", 12: "datetime"}
_DECIMAL, _VAR_STRING = 246, 253


def json_text(data: bytes) -> bytes:
    return _value(data, data[0], 1).encode(errors="surrogateescape") if data else b"null"


def _value(data: bytes, kind: int, at: int) -> str:
    if kind < _LITERAL:
        return _container(data, at, is_object=kind < 2, is_large=kind % 2 == 1)
    if kind == _LITERAL:
        return ("null", "true", "false")[data[at]]
    if kind in _INTEGERS:
        return str(_INTEGERS[kind].unpack_from(data, at)[0])
    if kind == _DOUBLE:
        return _double(struct.unpack_from("<d", data, at)[0])
    return _quoted(_sized(data, at)) if kind == _STRING else _opaque(data[at], _sized(data, at + 1))


def _container(data: bytes, start: int, *, is_object: bool, is_large: bool) -> str:
    """A count and a size, then an entry for each key and each value. Offsets are from `start`."""
    code, size = ("I", 4) if is_large else ("H", 2)
    (count,) = struct.unpack_from(f"<{code}", data, start)
    keys_at = start + 2 * size
    values_at = keys_at + count * (size + 2) * is_object
    items, at = [], values_at
    for kind, offset in struct.iter_unpack(f"<B{code}", data[at : at + count * (size + 1)]):
        is_inline = _LITERAL <= kind <= (8 if is_large else 6)
        items.append(_value(data, kind, at + 1 if is_inline else start + offset))
        at += size + 1
    if not is_object:
        return f"[{', '.join(items)}]"
    keys = struct.iter_unpack(f"<{code}H", data[keys_at:values_at])
    members = [
        f"{_quoted(data[start + offset : start + offset + length])}: {item}"
        for (offset, length), item in zip(keys, items, strict=True)
    ]
    return f"{{{', '.join(members)}}}"


def _sized(data: bytes, at: int) -> bytes:
    size = shift = 0
    while data[at] > 0x7F:
        size, shift, at = size | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return data[at + 1 : at + 1 + (size | data[at] << shift)]


def _quoted(text: bytes) -> str:
    return encode_basestring(text.decode(errors="surrogateescape"))


def _double(value: float) -> str:
    if 1e-4 <= abs(value) < 1e15 or not value:
        return repr(value)
    number = Decimal(repr(value)).normalize()
    is_plain = 1e-15 <= abs(value) < 1 or (abs(value) > 1 and value % 1)
    return f"{number:f}" if is_plain else f"{number:e}".replace("+", "")


def _opaque(kind: int, data: bytes) -> str:
    """A value of one of SQL's types."""
    if kind == _DECIMAL:
        return str(decimals(np.frombuffer(data[2:], np.uint8)[None], data[0], data[1])[0])
    if kind in _MOMENTS:
        return f'"{moments(_MOMENTS[kind], np.frombuffer(data, "<i8"), 6)[0]}"'
    if kind == _VAR_STRING:
        return _quoted(data)
    return _quoted(b"base64:type%d:%s" % (kind, base64.encodebytes(data).rstrip()))
