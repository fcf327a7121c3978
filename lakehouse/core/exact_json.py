"""Reads and writes JSON so that no number is rounded and no repeated field is lost."""

import json
import math
from collections.abc import Callable, Sequence
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

_LONG_BYTES = 2**12  # From here on NumPy counts faster.

encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
decode = msgspec.json.Decoder(float_hook=Decimal).decode
decode_plain = msgspec.json.Decoder(dict[str, Any]).decode  # Exact only where doubles hold the fractions.
# These take one level apart, and leave the values as they are written.
decode_raw = msgspec.json.Decoder(Raw).decode
decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
decode_items = msgspec.json.Decoder(list[Raw]).decode
# Takes whatever a reply or a file may hold, and keeps numbers as text.
loosely = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def is_a_double(number: str) -> bool:
    nearest = float(number)
    return math.isfinite(nearest) and Decimal(repr(nearest)) == Decimal(number)


def exact_float(written: str) -> float | Decimal:
    is_short = len(written) <= 15 and "e" not in written and "E" not in written
    number = float(written)
    return number if is_short or repr(number) == written or is_a_double(written) else Decimal(written)


decode_exactly = msgspec.json.Decoder(dict[str, Any], float_hook=exact_float).decode


def has_lost_fields(text: bytes, rewritten: bytes) -> bool:
    """Parsers keep only the last of a repeated field, and each field that goes takes its colon along."""
    return _colons(text) != _colons(rewritten) or (b"\\" in text and b"\\u003a" in text.lower())


def _colons(text: bytes) -> int:
    if len(text) < _LONG_BYTES:
        return text.count(b":")
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(":")))


def decode_objects(texts: Sequence[bytes | Raw], parse: Callable[..., Any] = decode_members) -> list[Any]:
    """Raises `msgspec.DecodeError` where it takes `slow_decoder` to be exact."""
    objects = list(map(parse, texts))
    if has_lost_fields(b"".join(texts), encode(objects)):
        raise msgspec.DecodeError("a field may be repeated")
    return objects


def slow_decoder(**number_parsers: Any) -> Callable[[str], Any]:
    """Several times slower, but it reads NaN, notices repeats and says where the text is broken."""
    return json.JSONDecoder(object_pairs_hook=_without_repeats, **number_parsers).decode


_EXACT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_as_decimals = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal).decode
_sorted = json.JSONEncoder(sort_keys=True, default=lambda number: {"\0": str(_EXACT.normalize(number or 0))})


def canonical(text: str) -> str:
    """Equal for equal values, whatever the spaces, the order of fields and the spelling of numbers."""
    try:
        return _sorted.encode(_as_decimals(text))
    except (ValueError, ArithmeticError):
        return text
    except RecursionError:
        return ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs) and any(fields[name] != value for name, value in pairs):
        raise ValueError("an object gives one field two different values")
    return fields
