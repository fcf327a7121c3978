"""Takes the rows out of Debezium's change events, and decodes the types that it writes as numbers."""

from base64 import b64decode
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import msgspec
from msgspec import Raw

from lakehouse.core.exact_json import decode, decode_members, encode
from lakehouse.sources.extended_json import wrap_binary

Converters = dict[str, Callable[[Any], Any]]

TRUNCATED = b"truncated"
"""In place of the row of an event that deletes them all. No document reads so."""

_NULL = Raw(b"null")
_UNAVAILABLE = (b'"__debezium_unavailable_value"', b'"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="')
_EPOCH = datetime(1970, 1, 1)
_DIGITS = {"": 3, "Micro": 6, "Nano": 9}


class _Origin(msgspec.Struct):
    ts_ms: int | None = None


class _Event(msgspec.Struct):
    op: str
    before: Raw = _NULL
    after: Raw = _NULL
    source: _Origin | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


def change_of(text: bytes, avro: Any) -> tuple[bytes | None, bool, int | None]:
    """The row, whether it was deleted, and the commit's time in milliseconds. Raises `ValueError`."""
    text, converters = _unwrapped(text, avro)
    try:
        event = _decode_event(text)
    except msgspec.DecodeError as error:
        raise ValueError(f"it is no Debezium event: {error}") from None
    at = event.source.ts_ms if event.source else None
    if event.op == "t":
        return TRUNCATED, True, at
    if event.op not in ("c", "r", "u", "d") or (event.op != "d" and bytes(event.after)[:1] != b"{"):
        raise ValueError("it is a Debezium event without a row")
    row = bytes(event.before if event.op == "d" else event.after)
    if event.op != "d" and _lacks_a_value(row):
        row = _completed(row, bytes(event.before))
    return None if row == b"null" else _converted(row, converters), event.op == "d", at


def key_of(text: bytes, avro: Any) -> bytes:
    return _converted(*_unwrapped(text, avro))


def _unwrapped(text: bytes, avro: Any) -> tuple[bytes, Converters]:
    """Kafka Connect's JSON converter puts a `schema` beside the `payload`, unless it is told not to."""
    if avro is not None:
        return text, _avro_converters(encode(avro))
    if b'"payload"' in text and (members := decode_members(text)).keys() == {"schema", "payload"}:
        return bytes(members["payload"]), _json_converters(bytes(members["schema"]))
    return text, {}


def _lacks_a_value(text: bytes) -> bool:
    return any(each in text for each in _UNAVAILABLE)


def _completed(after: bytes, before: bytes) -> bytes:
    """A database may leave a large value out of its log if an update has not changed it."""
    row, former = decode_members(after), decode_members(before) if before != b"null" else {}
    for name in [name for name, value in row.items() if _lacks_a_value(bytes(value))]:
        row[name] = former.get(name, _NULL)
        if row[name] == _NULL or _lacks_a_value(bytes(row[name])):
            raise ValueError(f"Debezium left out the value of {name}. Have it select such columns again")
    return encode(row)


def _converted(text: bytes, converters: Converters) -> bytes:
    if not converters:
        return text
    row: dict[str, Any] = decode_members(text)
    for name in converters.keys() & row.keys():
        if (value := decode(row[name])) is not None:
            try:
                row[name] = converters[name](value)
            except (ArithmeticError, KeyError, TypeError, ValueError):
                raise ValueError(f"{name} is out of range, or is not what its schema says") from None
    return encode(row)


@lru_cache(maxsize=256)
def _json_converters(schema: bytes) -> Converters:
    fields = (decode(schema) or {}).get("fields", ())
    is_event = any(each["field"] == "op" for each in fields)
    fields = next((each["fields"] for each in fields if is_event and each["field"] == "after"), fields)
    found = {each["field"]: _converter(each.get("name") or each["type"], each) for each in fields}
    return {name: converter for name, converter in found.items() if converter}


@lru_cache(maxsize=256)
def _avro_converters(schema: bytes) -> Converters:
    """Avro's own logical types, such as its decimal, have been decoded already."""

    def kinds(record: Any) -> dict[str, Any]:
        return {each["name"]: _without_null(each["type"]) for each in record.get("fields", ())}

    fields = kinds(_without_null(decode(schema)))
    if "op" in fields:  # The row's record is spelled out once, and then only named.
        fields = kinds(fields.get("before", {})) or kinds(fields.get("after", {}))
    names = {name: kind.get("connect.name", "") for name, kind in fields.items() if "logicalType" not in kind}
    found = {name: _converter(kind, {}) for name, kind in names.items()}
    return {name: converter for name, converter in found.items() if converter}


def _without_null(kind: Any) -> dict[str, Any]:
    kind = next((each for each in kind if each != "null"), "") if isinstance(kind, list) else kind
    return kind if isinstance(kind, dict) else {"connect.name": kind if "." in kind else ""}


def _converter(name: str, field: dict[str, Any]) -> Callable[[Any], Any] | None:
    family, _, kind = name.rpartition(".")
    if name == "bytes":
        return lambda text: wrap_binary(b64decode(text))
    if family not in ("io.debezium.time", "io.debezium.data", "org.apache.kafka.connect.data"):
        return None
    if kind == "Decimal":
        return partial(_decimal, scale=int(field.get("parameters", {}).get("scale", 0)))
    if kind == "VariableScaleDecimal":
        return lambda number: _decimal(number["value"], number["scale"])
    if kind == "Date":
        return lambda days: (date(1970, 1, 1) + timedelta(days)).isoformat()
    unit = kind.removesuffix("Timestamp").removesuffix("Time")
    return partial(_time, digits=_DIGITS[unit], with_date=kind.endswith("stamp")) if unit in _DIGITS else None


def _decimal(value: Any, scale: int) -> dict[str, str]:
    if isinstance(value, str | dict):  # Otherwise the converter was told to write plain numbers.
        data = b64decode(value if isinstance(value, str) else value["$binary"]["base64"])
        value = Decimal(f"{int.from_bytes(data, signed=True)}E{-scale}")
    return {"$numberDecimal": f"{Decimal(value):f}"}


def _time(count: int, *, digits: int, with_date: bool) -> str:
    seconds, part = divmod(count, 10**digits)
    fraction = f".{part:0{digits}}".rstrip("0") if part else ""
    if with_date:
        return (_EPOCH + timedelta(seconds=seconds)).isoformat() + fraction
    if count < 0:  # MySQL's times are spans, which may be negative or longer than a day.
        return "-" + _time(-count, digits=digits, with_date=False)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"
