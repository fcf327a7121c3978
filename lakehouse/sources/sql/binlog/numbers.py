"""MySQL's packed decimals and times, printed as the server prints them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.sources.sql.binlog.rows import Numbers, Octets
from lakehouse.sources.sql.binlog.table_map import digit_groups


def big_endian(stored: Octets) -> Numbers:
    padded = np.zeros((len(stored), 8), np.uint8)
    padded[:, 8 - stored.shape[1] :] = stored
    return padded.view(">i8").ravel().astype(np.int64)


def decimals(stored: Octets, precision: int, scale: int) -> pa.Array:
    is_negative = stored[:, 0] < 0x80
    stored = np.where(is_negative[:, None], ~stored, stored)
    stored[:, 0] &= 0x7F
    groups, at = [], 0
    for digits, size in digit_groups(precision, scale):
        groups.append((big_endian(stored[:, at : at + size]), digits))
        at += size
    text = _printed(*groups)
    whole = pc.ascii_ltrim(pc.utf8_slice_codeunits(text, 0, precision - scale), "0")
    fraction = [".", pc.utf8_slice_codeunits(text, precision - scale)] if scale else []
    return pc.binary_join_element_wise(_sign(is_negative), pc.ascii_lpad(whole, 1, "0"), *fraction, "")


def moments(kind: str, packed: Numbers, scale: int) -> pa.Array:
    """`packed` has, from the top: year * 13 + month, day, hour, minute, second, and 24 bits of fraction."""
    whole, micros = np.divmod(np.abs(packed), 1 << 24)
    clock = [":", (whole >> 6 & 63, 2), ":", (whole & 63, 2)]
    clock += [".", (micros // 10 ** (6 - scale), scale)] if scale else []
    if kind == "time":
        hours = pc.ascii_lpad(pa.array(whole >> 12).cast(pa.string()), 2, "0")
        return pc.binary_join_element_wise(_sign(packed < 0), hours, _printed(*clock), "")
    year, month = np.divmod(whole >> 22, 13)
    day = [(year, 4), "-", (month, 2), "-", (whole >> 17 & 31, 2)]
    if kind == "date":
        return _printed(*day)
    return _printed(*day, " ", (whole >> 12 & 31, 2), *clock, *"+00:00" * (kind == "timestamp"))


def _sign(is_negative: object) -> pa.Array:
    return pc.if_else(pa.array(is_negative), "-", "")


def _printed(*parts: object) -> pa.Array:
    """Each part is a character, or numbers and how many digits to give them."""
    characters: list[Any] = []
    for part in parts:
        if isinstance(part, tuple):
            numbers, digits = part[0].astype(np.uint32), part[1]
            characters += [numbers // 10**power % 10 + ord("0") for power in reversed(range(digits))]
        else:
            characters.append(ord(str(part)))
    matrix = np.empty((len(numbers), len(characters)), np.uint8)
    for place, character in enumerate(characters):
        matrix[:, place] = character
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * len(characters)
    return pa.StringArray.from_buffers(len(matrix), pa.py_buffer(offsets), pa.py_buffer(matrix))
