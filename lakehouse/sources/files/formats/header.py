"""Which line is the header, and whether there is one."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from lakehouse.errors import DataError
from lakehouse.sources.files.formats.cells import FIGURE, NO_VALUE, Row, holds_figures, values_in

_KINDS = re.compile(
    r"(?P<year>19\d\d|20[0-4]\d)"
    r"|(?P<date>\d\d?\.\d\d?\.\d{2,4})"
    r"|(?P<number>\W{0,2}\d[\d\s.,']*(?:[eE][+-]?\d+)?\W?)"
    r"|(?P<address>\S+@\S+\.\S+|https?://\S+)"
    r"|(?P<hash>[\da-fA-F-]{24,})"
    r"|(?P<truth>(?i:true|false))"
)
_SHORTEST_SERIES = 4


def find_header(sample: Sequence[Row]) -> Row:
    """`sample` holds the first rows that are not blank."""
    header = _likeliest(_without_details(sample))
    below = [row for row in sample if row.line > header.line and not row.repeats(header)]
    if _is_data(header, below):
        raise DataError(
            f"line {header.line} looks like a row of values, not a header. If the file has no header, list "
            f"its columns under `names`. If that line is the header, set `header_line: {header.line}`."
        )
    if second := _second_header(header, below):
        raise DataError(
            f"line {header.line} and line {second.line} both look like a header. Set `header_line` to the "
            "right one. If another table follows, `skip_footer` leaves it out."
        )
    return header


def _without_details(sample: Sequence[Row]) -> Sequence[Row]:
    """Leaves out comments above a header, and lines such as `Author,Ann` set apart from a wider table."""
    start = next((position for position, row in enumerate(sample) if row.filled[0][0] != "#"), 0)
    if start and not sample[start].has_figures and _figure_headings(sample[start], sample[start + 1 :]):
        return sample[start:]
    start = next((position for position, row in enumerate(sample) if position and row.follows_blank), 0)
    notes, table = sample[:start], sample[start:]
    if notes and _is_set_apart(table[0], sample) and not table[0].has_figures and len(table[0].filled) > 1:
        is_labelled = all(row.filled[0].endswith(":") for row in notes)
        are_pairs = all(len(row.filled) == 2 for row in notes) and notes[0].has_figures
        if (is_labelled or (are_pairs and not holds_figures(notes, 0))) and _figure_headings(
            table[0], table[1:]
        ):
            return table
    start = next((position for position, row in enumerate(sample) if len(row.filled) > 2), 0)
    if start and _is_set_apart(sample[start], sample) and not _is_data(sample[start], sample[start + 1 :]):
        return sample if _figure_headings(sample[0], sample[1:start]) and start > 2 else sample[start:]
    return sample


def _likeliest(sample: Sequence[Row]) -> Row:
    if not sample[0].has_figures and len(sample[0].filled) == max(len(row.filled) for row in sample):
        return sample[0]
    width = _usual_width(sample)
    start = next(
        (
            position
            for position, row in enumerate(sample)
            if len(row.filled) >= width and row.has_figures and _is_data(row, sample[position + 1 :])
        ),
        None,
    )
    above = [row for row in sample[:start] if 2 * len(row.filled) > width]
    above = [row for row in above if not (row.filled[0].endswith(":") and row.has_figures)] or above
    if not above:
        first_wide = next(row for row in sample if 2 * len(row.filled) > width)
        return sample[0] if all(map(FIGURE.fullmatch, first_wide.filled)) else first_wide
    header = above[0]
    for row in above[1:]:
        if len(row.filled) > len(header.filled):
            below = [each for each in sample if each.line > row.line]
            headings = _figure_headings(row, below)
            is_far_fuller = 2 * len(row.filled) >= 3 * len(header.filled)
            is_apart = _is_set_apart(row, sample) and len(row.filled) >= width > len(header.filled)
            if is_apart or any(is_far_fuller or not header.cell(index) for index in headings):
                header = row
    return header


def _usual_width(sample: Sequence[Row]) -> int:
    """That of the rows with the most cells between them. Notes above may outnumber a table's rows."""
    wide = [position for position, row in enumerate(sample) if len(row.filled) > 1]
    counts = Counter(len(row.filled) for row in sample[wide[0] if len(wide) > 1 else 0 :])
    if 2 * counts[1] > counts.total():
        return 1
    return max(counts, key=lambda width: (counts[width] > 1, width * counts[width]))


def _is_set_apart(row: Row, sample: Sequence[Row]) -> bool:
    """Some files have a blank line after every row."""
    return row.follows_blank and not all(each.follows_blank for each in sample[1:])


def _figure_headings(row: Row, below: Sequence[Row]) -> list[int]:
    """The columns of figures that have words or a period, such as a year, in this row."""
    return [
        index
        for index, cell in enumerate(map(str.strip, row.cells))
        if not NO_VALUE.fullmatch(cell)
        and _kind(cell) != "number"
        and holds_figures(below, index)
        and not _is_like(cell, values_in(below, index))
    ]


def _second_header(header: Row, below: Sequence[Row]) -> Row | None:
    for position, row in enumerate(below[:-1]):
        if position and not row.follows_blank:
            continue  # a row of units, perhaps
        if len(row.filled) >= max(2, len(header.filled)) and not row.has_figures:
            is_apart = _is_set_apart(row, [header, *below])
            if not (is_apart or position):
                continue
            rest = below[position + 1 :]
            headings = {row.cell(index) for index in _figure_headings(row, rest)}
            if headings and (is_apart or (len(headings) == len(row.filled) and len(rest) > 1)):
                return row
    return None


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether as many of its cells resemble the values below them as stand out from those."""
    words = set(row.filled)
    if not any(map(_kind, words)) and all(words.isdisjoint(each.filled) for each in below):
        return False  # Words that occur nowhere below: most headers end here.
    if _is_series(row, below) and not any(_is_series(each, below) for each in below[:1]):
        return False
    cells = dict(enumerate(map(str.strip, row.cells)))
    alike = sum(
        _is_like(cell, values_in(below, index))
        for index, cell in cells.items()
        if cell and (_kind(cell) or any(cell == each.cell(index) for each in below))
    )
    # A name seldom turns up among the values of its column, and hardly in two columns.
    others = [each for each in below if each.cell(0) != row.cell(0)]  # The header may come again.
    columns = ((cell, set(values_in(others, index))) for index, cell in cells.items())
    recurring = sum(cell in values and len(values) > 1 for cell, values in columns)
    alike = max(alike, recurring * (recurring > 1))
    return bool(alike) and alike >= sum(
        not FIGURE.fullmatch(cells[index]) for index in _figure_headings(row, below)
    )


def _is_like(cell: str, values: list[str]) -> bool:
    kind, kinds = _kind(cell), Counter(map(_kind, values))
    if kind == "number":
        if cell.endswith("%") and values and not any(each.endswith("%") for each in values):
            return False  # a percentile
        return not values or bool(kinds["number"] or kinds["year"])
    if not kind:
        return values.count(cell) >= max(2, len(values) / 4) and len(set(values)) > 1
    return 2 * kinds[kind] > len(values)


@lru_cache(maxsize=4096)
def _kind(cell: str) -> str | None:
    """None for plain words. Codes and dates are alike if only their digits differ."""
    if match := _KINDS.fullmatch(cell):
        return match.lastgroup
    shape, runs = re.subn(r"\d+", "0", cell)
    return shape if runs else None


def _is_series(row: Row, below: Sequence[Row]) -> bool:
    """Columns may be numbered, or named by hour or size: whole numbers that rise in equal steps."""
    figures = list(filter(FIGURE.fullmatch, row.filled))
    if not all(cell.isdecimal() and len(cell) < 10 for cell in figures):
        return False
    steps = {int(later) - int(earlier) for earlier, later in pairwise(figures)}
    years = sum(_kind(cell) == "year" for cell in figures)
    if len(steps) != 1 or min(steps) <= 0:
        return False
    if len(figures) == 2:
        return row.filled == ["0", "1"]
    # Three may rise by chance, but hardly with other numbers of digits than all those below them.
    sizes = {len(cell) for each in below for cell in each.filled if FIGURE.fullmatch(cell)}
    stands_out = sizes and sizes.isdisjoint(map(len, figures))
    return bool(len(figures) >= _SHORTEST_SERIES or years > 2 or row.filled[:2] == ["0", "1"] or stands_out)
