"""The first rows of a sheet or a delimited text, and what their cells look like."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

FIGURE = re.compile(r"\W{0,2}\d[\d\s.,:/'+\-TZ]*\W?")  # a number, an amount or a date
NO_VALUE = re.compile(r"(?i)#?n/?a|nan|null|none|inf|unknown|\\N|\W*")
MAX_TITLE_LINES = 500
_SAMPLE_ROWS = 50


class Row:
    """A row of cells as text, with its line number."""

    __slots__ = ("cells", "filled", "follows_blank", "line")

    def __init__(self, line: int, cells: Sequence[str], follows_blank: bool = False) -> None:
        self.line, self.cells, self.follows_blank = line, cells, follows_blank
        self.filled = list(filter(None, map(str.strip, cells)))

    @property
    def has_figures(self) -> bool:
        return any(map(FIGURE.fullmatch, self.filled))

    def cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    def repeats(self, other: "Row") -> bool:
        """A file that was appended to another may bring its byte order mark."""
        for own, name in zip(self.filled, other.filled, strict=False):
            if own.lstrip("\ufeff").strip('"').lower() != name.lower():
                return False
        return len(self.filled) == len(other.filled)


def first_rows(rows: Iterator[Row]) -> list[Row]:
    """Enough to judge a table by, even below many lines of notes."""
    sample = []
    for row in islice(rows, MAX_TITLE_LINES):
        sample.append(row)
        if len(row.filled) > 1:
            break
    return [*sample, *islice(rows, _SAMPLE_ROWS)]


def values_in(rows: Sequence[Row], index: int) -> list[str]:
    return [cell for row in rows if not NO_VALUE.fullmatch(cell := row.cell(index))]


def holds_figures(rows: Sequence[Row], index: int) -> bool:
    values = values_in(rows, index)
    return bool(values) and all(map(FIGURE.fullmatch, values))
