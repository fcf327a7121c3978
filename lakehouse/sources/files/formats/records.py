"""Cuts text into blocks of whole records with their line numbers, without a Python object per record."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, reduce
from operator import or_

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lakehouse.core.columns.raw import MAX_RECORD_BYTES
from lakehouse.errors import DataError
from lakehouse.sources.files.formats.content import NOT_UTF8, UnreadableLine, record_too_long

Positions = NDArray[np.int64]

_LF, _CR, _QUOTE = b'\n\r"'
_BAD_QUOTE = (
    "a quoted value is not closed, or has text after its closing quote. "
    "If quotes are plain text in this file, set `quoting: false`"
)


@dataclass(frozen=True)
class Block:
    """Whole records in one buffer."""

    data: bytes
    """Valid UTF-8. It ends with a line end."""
    ends: Positions
    """The offset just past each record."""
    lines: Positions
    """The line on which each record starts."""
    unreadable: list[UnreadableLine]


@dataclass
class Quoting:
    """Tells a quoted value with line ends from rows that happen to lie between two quotes."""

    delimiter: bytes
    width: int
    is_stated: bool
    has_quoted_values: bool = False

    @property
    def is_optional(self) -> bool:
        """Many programs that write tabs or bars never quote."""
        return not self.is_stated and self.delimiter in b"\t|"

    def is_row(self, line: bytes) -> bool:
        return line.count(self.delimiter) + 1 == self.width

    def holds_rows(self, record: bytes) -> bool:
        lines = record.splitlines()
        if not (self.is_row(lines[0]) and self.is_row(lines[-1])):
            return False
        numbered = [line[:1].isdigit() for line in lines if line]
        if self.is_optional:
            return record.startswith(b'"') or numbered[0] == numbered[-1]
        if self.delimiter + b" " in record:
            return False  # It is punctuation, as in an address.
        is_table = all(self.is_row(line) and not line.endswith(self.delimiter) for line in lines)
        return all(numbered) or (is_table and self.width > 1 and len(lines) > 2)

    def quoted(self, line: bytes) -> bytes:
        """The line, written so that its quotes are read as text."""
        values = line.rstrip(b"\r\n").split(self.delimiter)
        return (
            self.delimiter.join(b'"%s"' % each.replace(b'"', b'""') if each else b"" for each in values)
            + b"\n"
        )


def blocks(chunks: Iterable[bytes], first_line: int = 1, quoting: Quoting | None = None) -> Iterator[Block]:
    """A record is a line, unless there is `quoting`: then a quoted value may hold line ends."""
    data = unended = b""
    upcoming = filter(None, chunks)
    following = next(upcoming, None)
    while following:
        chunk, following = following, next(upcoming, None)
        # Data that ends with a line is mostly a block as it is, and need not be copied again.
        cut = (following and chunk.rfind(b"\n") + 1) or len(chunk)
        data, unended = b"".join([data, unended, memoryview(chunk)[:cut]]), chunk[cut:]
        if not following and not data.endswith(b"\n"):
            data += b"\n"
        line_ends = ends = _line_ends(data)
        bad: list[int] = []
        literal: list[int] = []
        if quoting and len(line_ends) and b'"' in data:
            is_last = not following or len(data) > MAX_RECORD_BYTES
            ends, bad = _record_ends(data[: line_ends[-1]], line_ends, quoting.delimiter, is_last)
            if len(ends) and not quoting.is_stated:
                ends, bad, literal = _without_stray_quotes(data, ends, bad, line_ends, first_line, quoting)
        if len(ends):
            starts = np.concatenate([[0], ends[:-1]])
            passed = np.arange(len(ends)) if ends is line_ends else line_ends.searchsorted(starts, "right")
            rewritten = {at: quoting.quoted(data[starts[at] : ends[at]]) for at in literal} if quoting else {}
            yield _block(data[: ends[-1]], starts, ends, first_line + passed, bad, rewritten)
            first_line += int(line_ends.searchsorted(ends[-1], "right"))
            data = data[ends[-1] :]
        elif len(data) > MAX_RECORD_BYTES:
            raise record_too_long(first_line)


def _line_ends(data: bytes) -> Positions:
    octets = np.frombuffer(data, np.uint8)
    is_end = octets == _LF
    if b"\r" in data:
        # A final carriage return waits for the next chunk, which may begin with its line feed.
        is_end[:-1] |= (octets[:-1] == _CR) & ~is_end[1:]
    return is_end.nonzero()[0] + 1


def _record_ends(
    data: bytes, line_ends: Positions, delimiter: bytes, is_last: bool
) -> tuple[Positions, list[int]]:
    """Also gives the indexes of the lines whose quotes make no sense."""
    is_quoted = _quoted_line_ends(data, line_ends, delimiter)
    if is_quoted is not None and not (is_last and is_quoted[-1]):
        return line_ends[~is_quoted] if is_quoted.any() else line_ends, []
    ends: list[int] = []
    bad: list[int] = []
    for match in _record_regex(delimiter).finditer(data):
        if match["unclosed"] is not None and not is_last:
            break
        if match["bad"] is not None:
            bad.append(len(ends))
        ends.append(match.end())
    return np.array(ends, np.int64), bad


def _quoted_line_ends(data: bytes, line_ends: Positions, delimiter: bytes) -> NDArray[np.bool_] | None:
    """Which of them lie between quotes. None unless each quote is at a value's edge, or beside another.

    It has a bit for each byte, and so looks at 64 bytes in a step.
    """
    octets = np.frombuffer(data, np.uint8)
    is_equal = np.zeros(-(-len(octets) // 64) * 64, np.bool_)

    def bits(octet: int) -> NDArray[np.uint64]:
        np.equal(octets, octet, out=is_equal[: len(octets)])
        return np.packbits(is_equal, bitorder="little").view("<u8")

    quotes = bits(_QUOTE)
    others = ~reduce(or_, (bits(each) for each in (_LF, _CR, *delimiter) if each in data), quotes)
    inside = quotes.copy()  # Becomes the parity of the quotes so far: within each word, then across them.
    for step in (1, 2, 4, 8, 16, 32):
        inside ^= inside << step
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    follows_other, precedes_other = others << 1, others >> 1
    follows_other[1:] |= others[:-1] >> 63
    precedes_other[:-1] |= others[1:] << 63
    if (quotes & (inside & follows_other | ~inside & precedes_other)).any():
        return None
    last = line_ends - 1
    return (inside.view(np.uint8)[last >> 3] >> (last & 7) & 1).astype(np.bool_)


def _without_stray_quotes(
    data: bytes, ends: Positions, bad: list[int], line_ends: Positions, first_line: int, quoting: Quoting
) -> tuple[Positions, list[int], list[int]]:
    """The records' ends, the indexes of the bad ones, and those of the lines whose quotes are text."""
    if not (quoting.is_optional or len(ends) < len(line_ends)):
        return ends, bad, []
    starts = np.concatenate([[0], ends[:-1]])
    firsts, lasts = line_ends.searchsorted(starts, "right"), line_ends.searchsorted(ends)
    octets = np.frombuffer(data, np.uint8)
    long = (firsts < lasts).nonzero()[0]
    if len(long):
        delimiters = (octets == ord(quoting.delimiter)).nonzero()[0]
        counts = np.diff(delimiters.searchsorted(line_ends), prepend=0)
        long = long[counts[lasts[long]] == quoting.width - 1]
    joined = [index for index in long.tolist() if quoting.holds_rows(data[starts[index] : ends[index]])]
    if quoting.is_optional and not quoting.has_quoted_values:
        quotes = (octets[: ends[-1]] == _QUOTE).nonzero()[0]
        opening = quotes[np.isin(octets[quotes - 1], [_LF, _CR, *quoting.delimiter]) | (quotes == 0)]
        quoting.has_quoted_values = not np.isin(ends.searchsorted(opening, "right"), bad + joined).all()
    if joined and (quoting.has_quoted_values or quoting.width == 1 or not quoting.is_optional):
        raise DataError(
            f"line {first_line + firsts[joined[0]]} opens a quote that line {first_line + lasts[joined[0]]} "
            "closes, yet each looks like a whole row. Set `quoting: false` if quotes are plain text in this "
            "file, or `quoting: true` if that is one value."
        )
    if not quoting.is_optional:
        return ends, bad, []
    literal = [line_ends[firsts[index] : lasts[index] + 1] for index in joined + bad]
    literal_ends = np.concatenate([ends[:0], *literal])
    ends = np.union1d(ends, literal_ends) if joined else ends
    return ends, [], ends.searchsorted(literal_ends).tolist()


@cache
def _record_regex(delimiter: bytes) -> re.Pattern[bytes]:
    """For text in which a quote also occurs inside unquoted values, as in `5" pipe`."""
    edge = re.escape(delimiter) + rb"\r\n"
    opened = rb'(?<![^%s])"(?:[^"]++|"")*+' % edge
    values = rb'(?:[^"\r\n]++|%s" *?(?=[%s])|(?<=[^%s])")*+' % (opened, edge, edge)
    bad = rb"(?P<unclosed>(?=%s%s\Z))?(?P<bad>[^\r\n]*+)" % (values, opened)
    return re.compile(rb"(?:%s|%s)(?:\r\n|\n|\r)" % (values, bad))


def _block(
    data: bytes,
    starts: Positions,
    ends: Positions,
    lines: Positions,
    bad: list[int],
    rewritten: dict[int, bytes],
) -> Block:
    if not (bad or rewritten) and _is_utf8(data):
        return Block(data, ends, lines, [])
    records = [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    reasons = dict.fromkeys(bad, _BAD_QUOTE)
    if not _is_utf8(data):
        reasons |= {index: NOT_UTF8 for index, record in enumerate(records) if not _is_utf8(record)}
    unreadable = [
        UnreadableLine(int(lines[index]), reason, records[index].rstrip(b"\r\n"))
        for index, reason in reasons.items()
    ]
    for index, record in rewritten.items():
        records[index] = record
    for index in reasons:
        records[index] = b"\r\n"  # A blank line is skipped, and keeps the others in their places.
    return Block(b"".join(records), np.cumsum(list(map(len, records))), lines, unreadable)


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(len(pa.array([data], pa.string())))
    except pa.ArrowInvalid:
        return False
