"""Which character separates the values of a delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from html.entities import html5

from lakehouse.config.sources.files import FilesTable
from lakehouse.errors import DataError
from lakehouse.sources.files.formats.cells import Row, first_rows

_DELIMITERS = "\t;|,"
_ENTITY = re.compile(r"&(#\d+;|#x[\da-fA-F]+;|\w+;)")
_PUNCTUATION = re.compile(r"[,;|] |(?<![\d,])\d+(?:(?:,\d{2,3})+|,\d+)(?![\d,])")
_LEFT_OVER = re.compile(f"[{_DELIMITERS}]")


def sample_rows(lines: Sequence[str], delimiter: str, options: FilesTable) -> list[Row]:
    def rows() -> Iterator[Row]:
        skipped = max(0, (options.header_line or 0) - 1)
        reader = csv.reader(
            lines[skipped:],
            delimiter=delimiter,
            skipinitialspace=delimiter != " ",
            quoting=csv.QUOTE_NONE if options.quoting is False else csv.QUOTE_MINIMAL,
        )
        line, follows_blank = skipped + 1, False
        for cells in reader:
            if (row := Row(line, cells, follows_blank)).filled:
                yield row
            line, follows_blank = skipped + reader.line_num + 1, not row.filled

    return first_rows(rows())


def find_delimiter(lines: Sequence[str], usual: str, options: FilesTable) -> str:
    """The one that splits the most rows evenly, and leaves the others only as punctuation."""
    text = _ENTITY.sub(_without_semicolon, "".join(lines))
    candidates = [each for each in _DELIMITERS if each in text]
    if candidates in ([], [usual]):
        return usual
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
    samples = {each: sample_rows(lines, each, options) for each in candidates}
    fits = {each: fit for each, rows in samples.items() if (fit := _fit(rows))[0] > 0}
    if not fits:
        return usual
    best = max(fits, key=lambda each: fits[each][0])
    score, first_line = fits[best]
    # One that starts higher up would make a header of what the best takes for a title.
    others = [
        each
        for each, (other, line) in fits.items()
        if each != best
        and line <= first_line
        and any(row.line == first_line and len(row.cells) > 1 for row in samples[each])
        and (2 * other >= score or line < first_line)
    ]
    if others and usual == "\t" and usual in (best, *others):
        return usual
    if others:
        remedies = " or ".join(f'`delimiter: "{each}"`'.replace("\t", "tab") for each in (best, *others))
        raise DataError(f"its rows can be split in more than one way. Set {remedies}.")
    return best


def _without_semicolon(entity: re.Match[str]) -> str:
    return "&" if entity[1] in html5 or entity[1].startswith("#") else entity[0]


def _fit(rows: Sequence[Row]) -> tuple[float, int]:
    """A score, and the first line of the usual width."""
    split = [row for row in rows if len(row.cells) > 1]
    if not split:
        return 0, 0
    widths = Counter(len(row.cells) for row in split)
    width = max(widths, key=lambda each: (widths[each], each))
    first_line = next(row.line for row in split if len(row.cells) == width)
    whole = [row for row in rows if len(row.cells) == 1 and row.line > first_line]
    if len(whole) >= len(split) or len(split) == 1 < len(rows):
        return 0, 0
    score = sum((1 if len(row.cells) == width else 0.5) * _tidiness(row) for row in split)
    return score * len(split) / (len(split) + 2 * len(whole)), first_line


def _tidiness(row: Row) -> float:
    """The wrong delimiter leaves quotes, and the right delimiter, in the values."""
    text = "\n".join(row.cells)
    return 0.1 if '"' in text else 0.25 if _LEFT_OVER.search(_PUNCTUATION.sub("", text)) else 1
