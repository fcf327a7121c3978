"""Rows that people put around and among a table's data: units, repeated headers, totals and notes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial, reduce
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.raw import RAW_ERROR, RAW_LINE
from lakehouse.errors import DataError
from lakehouse.sources.files.formats.cells import FIGURE, NO_VALUE, Row, holds_figures
from lakehouse.sources.files.formats.content import Content
from lakehouse.transform.values import text_bytes

TAIL_ROWS = 10
_SMALL = 10
Reasons = dict[int, str]
"""Why a row is no data, by its line."""

_UNITS = "looks like a row of units. Set `skip_rows: 1` to leave it out, or 0 to keep it"
_HEADER = "repeats the header. Set `skip_rows: 0` to keep such rows"
_TOTALS = "looks like a row of totals. Set `skip_footer: 1` to leave a last row out, or 0 to keep such rows"
_NOTE = "looks like a note below the table. Set `skip_footer` to the rows to leave out, or 0 to keep them"

_UNIT = re.compile(r"[^\d#]{1,12}[23]?")
_TOTAL_WORD = (
    r"(?:grand |sub[ -]?|sous-)?total[es]?|(?:zwischen|gesamt)?sum(?:me)?|gesamt|totaal"
    r"|итого|всего|合计|合計|小计|小計"
)
_TOTAL_STEMS = ("tota", "sum", "gesamt", "итого", "всего", "计", "計")  # Each of those words has one.
_TOTAL = re.compile(rf"(?i)(?:{_TOTAL_WORD})(?:[ :]*\(.*\))?[ :]*")
_STATISTIC = re.compile(r"(?i)(?:average|avg|mean|median|count|min(?:imum)?|max(?:imum)?)[ :]*")
_NO_NAME = re.compile(r"(?i)^\s*(?:grand |sub|sous-|zwischen|gesamt\w|小)|[:(]")
_WITH_TOTAL = re.compile(rf"(?i)(?:^|\s)(?:{_TOTAL_WORD})(?:$|[\s:(])")
_NUMBER = (
    r"^[^\d(-]{0,3}(?P<sign>[(-]?)\D{0,3}(?P<whole>\d[\d.,' \x{a0}]*?)(?:[.,](?P<fraction>\d+))?\D{0,3}$"
)


class NonDataRows:
    """Finds such rows in one file, and gives the reason for rejecting each."""

    def __init__(
        self,
        header: Row,
        sample: Sequence[Row],
        width: int,
        content: Content,
        read: Callable[[], Iterable[pa.RecordBatch]],
    ) -> None:
        """`read` gives the rows below the header once more, for when their sums must decide."""
        self._header, self._sample, self._width, self._read = header, sample, width, read
        self._options, self._remark = content.options, content.remark
        self._has_units = self._options.skip_rows is None and _starts_with_units(sample)
        self._has_subtotals = False

    @cached_property
    def _data(self) -> list[Row]:
        """The rows that show what the columns hold. The last may itself be in question."""
        first = list(takewhile(lambda row: row.has_figures or not row.follows_blank, self._sample))
        rows = [
            row
            for row in (first if len(first) > 1 else self._sample)[self._has_units :]
            if len(row.filled) >= min(2, self._width)
            and not (row.repeats(self._header) or _WITH_TOTAL.search(row.filled[0]))
        ]
        return rows[:-1] or rows

    @cached_property
    def _holds_figures(self) -> Callable[[int], bool]:
        return cache(partial(holds_figures, self._data))

    @cached_property
    def _is_always_filled(self) -> Callable[[int], bool]:
        return cache(lambda index: all(row.cell(index) for row in self._data))

    def in_batch(self, batch: pa.RecordBatch) -> Reasons:
        reasons = {self._sample[0].line: _UNITS} if self._has_units else {}
        columns = batch.columns[: self._width]
        labels = pc.coalesce(*columns) if columns[0].null_count else columns[0]
        # Compiling a pattern costs more than parsing a small file, and most files have none of its words.
        text = text_bytes(labels).to_pybytes().decode().casefold()
        if self._options.skip_rows is None and any(
            each.casefold() in text for each in self._header.filled[:1]
        ):
            name = "".join(rf"\x{{{ord(each):x}}}" for each in self._header.filled[0])
            named = batch.filter(pc.match_substring_regex(labels, rf'(?i)^[\s"\x{{feff}}]*{name}[\s"]*$'))
            if len(named) and (self._width > 1 or self._holds_figures(0)):
                reasons |= {row.line: _HEADER for row in self._rows(named) if row.repeats(self._header)}
        if self._options.skip_footer is None:
            totals = (
                self._labelled_totals(batch, labels) if any(each in text for each in _TOTAL_STEMS) else []
            )
            reasons = {row.line: _TOTALS for row in (*totals, *self._bare_subtotals(batch))} | reasons
            self._refuse_second_table(batch)
        return reasons

    def _labelled_totals(self, batch: pa.RecordBatch, labels: pa.Array) -> list[Row]:
        labelled = batch.filter(pc.match_substring_regex(labels, _WITH_TOTAL.pattern))
        if len(labelled) and not self._holds_figures(0):
            blanks = (pc.equal(each, "").fill_null(True) for each in labelled.columns[: self._width])
            is_plain = pc.match_substring_regex(labelled.column(0), _NO_NAME.pattern).fill_null(False)
            labelled = labelled.filter(reduce(pc.or_, blanks, is_plain))
        totals = list(filter(self._is_labelled_total, self._rows(labelled)))
        return [] if len(totals) == 1 and self._is_data_named_total(totals[0], batch) else totals

    def _is_data_named_total(self, row: Row, batch: pa.RecordBatch) -> bool:
        """A lone Total amid the data, which lacks a value and sums nothing above it."""
        at = batch[RAW_LINE].index(row.line).as_py()
        following = next(self._rows(batch[at + 1 : at + 2]), None)
        if not (at and following and len(following.filled) > len(row.filled) and row.cell(0)):
            return False
        if self._holds_figures(0) or _NO_NAME.search(row.cell(0)) or not _TOTAL.fullmatch(row.cell(0)):
            return False
        return not any(
            figures[at] and np.isclose(figures[at - 1 :: -1].cumsum(), figures[at], 1e-3).any()
            for figures in self._figures(batch[: at + 1])
        )

    def _bare_subtotals(self, batch: pa.RecordBatch) -> Iterable[Row]:
        """Rows without a label. Two of them, and all but two, must sum the rows since the one before."""
        if not batch.column(0).null_count or self._width == 1:
            return ()
        is_bare = batch.column(0).is_null()
        for index in range(1, self._width):
            if not self._holds_figures(index):
                is_bare = pc.and_(is_bare, batch.column(index).is_null())
        places = np.flatnonzero(is_bare)
        if len(places) > 1 and not self._has_subtotals:
            sizes = np.diff(places, prepend=-1)
            for figures in self._figures(batch):
                stated = figures[places]
                sums = np.diff(figures.cumsum()[places], prepend=0) - stated
                fits = (stated != 0) & np.isclose(sums, stated, 1e-3)
                self._has_subtotals |= (fits & (sizes > 2)).sum() > 1 and (~fits).sum() <= 2
        return self._rows(batch.filter(is_bare)) if self._has_subtotals else ()

    def _figures(self, batch: pa.RecordBatch) -> Iterator[np.ndarray]:
        for index in filter(self._holds_figures, range(self._width)):
            yield from (each.fill_null(0).to_numpy() for each in _numbers(batch.column(index)))

    def _refuse_second_table(self, batch: pa.RecordBatch) -> None:
        """Its header follows a blank line, and has words where the first table has figures."""
        lines = batch[RAW_LINE]
        if not len(batch) or lines[-1].as_py() - lines[0].as_py() < len(batch):
            return
        after_gaps = np.flatnonzero(np.diff(lines[:-1]) > 1) + 1
        if not 0 < 3 * len(after_gaps) < len(batch):
            return  # Some files have a blank line after every row.
        indexes, rows = list(filter(self._holds_figures, range(self._width))), batch.take(after_gaps)
        for index in indexes:
            rows = rows.filter(
                pc.invert(pc.match_substring_regex(rows.column(index), r"\d").fill_null(False))
            )
        for row in self._rows(rows) if indexes else ():
            has_words = not all(NO_VALUE.fullmatch(row.cell(index)) for index in indexes)
            is_header = len(set(row.filled)) == len(row.filled) > 1 and not row.filled[0].endswith(":")
            if has_words and is_header and not row.repeats(self._header) and self._follows_blank(row, batch):
                raise DataError(
                    f"line {row.line} looks like the header of a second table. Set `skip_footer` to the rows "
                    "to leave out, or 0 to keep them."
                )

    def _follows_blank(self, row: Row, batch: pa.RecordBatch) -> bool:
        """A value may have line ends of its own."""
        above = next(self._rows(batch.filter(pc.less(batch[RAW_LINE], row.line))[-1:]), row)
        return row.line > above.line + 1 + "".join(above.cells).count("\n")

    def at_the_end(self, batches: Sequence[pa.RecordBatch]) -> Reasons:
        reasons: Reasons = {}
        if self._options.skip_footer is not None or self._width == 1:
            return reasons
        if batches and not all(map(self._may_be_footer, self._rows(batches[-1][-1:]))):
            return reasons
        rows = [row for batch in batches for row in self._rows(batch[-TAIL_ROWS:])][-TAIL_ROWS:]
        while len(rows) > 1 and self._is_note(rows[-1], rows):
            reasons[rows.pop().line] = _NOTE
        summary = list(takewhile(self._is_summary, reversed(rows)))
        if first := min((row.line for row in summary if self._is_labelled_total(row)), default=0):
            reasons |= {row.line: _TOTALS for row in summary if row.line >= first}
        elif rows and self._is_last_total(rows[-1]):
            reasons[rows[-1].line] = _TOTALS
        return reasons

    def _may_be_footer(self, row: Row) -> bool:
        return len(row.filled) == 1 or self._is_summary(row) or bool(_WITH_TOTAL.search(row.filled[0]))

    def _rows(self, batch: pa.RecordBatch) -> Iterator[Row]:
        if RAW_ERROR in batch.schema.names:
            batch = batch.filter(batch[RAW_ERROR].is_null())
        columns = [batch[RAW_LINE], *batch.columns[: self._width]] if len(batch) else []
        for line, *cells in zip(*(column.to_pylist() for column in columns), strict=True):
            if (row := Row(line, [cell or "" for cell in cells])).filled:
                yield row

    def _has_only_figures(self, row: Row) -> bool:
        """After its first value. One that all rows share, such as a currency, does not count."""
        return all(
            FIGURE.fullmatch(cell)
            or NO_VALUE.fullmatch(cell)
            or (self._data and all(each.cell(index) == cell for each in self._data))
            for index in range(_first_filled(row) + 1, self._width)
            for cell in [row.cell(index)]
        )

    def _is_summary(self, row: Row) -> bool:
        """Whether the first column tells it from data, by lacking its value or its figure."""
        return self._lacks(row, [0]) or bool(
            row.cell(0) and not FIGURE.fullmatch(row.cell(0)) and self._holds_figures(0)
        )

    def _lacks(self, row: Row, columns: Iterable[int]) -> bool:
        return any(not row.cell(index) and self._data and self._is_always_filled(index) for index in columns)

    def _is_labelled_total(self, row: Row) -> bool:
        """Whether it is labelled as a total, and is not filled in as a customer of that name would be."""
        label, place = row.filled[0], _first_filled(row)
        if self._holds_figures(place):
            return bool(
                _TOTAL.fullmatch(label)
                or (_WITH_TOTAL.search(label) and self._has_only_figures(row))
                or _STATISTIC.fullmatch(label)
            )
        # "North Total" is a subtotal, and "Total Energies" a name.
        is_labelled = _TOTAL.fullmatch(label) or _TOTAL.fullmatch(label.split()[-1])
        if not (is_labelled and row.has_figures and self._has_only_figures(row)):
            return False
        words = [index for index in range(self._width) if index < place or not self._holds_figures(index)]
        return bool(_TOTAL.fullmatch(label) and _NO_NAME.search(label)) or self._lacks(row, words)

    def _is_last_total(self, row: Row) -> bool:
        label = row.filled[0]
        if not (row.has_figures and self._has_only_figures(row)) or self._is_labelled_total(row):
            return False
        if not _TOTAL.fullmatch(label):
            return bool(self._is_summary(row) or _WITH_TOTAL.search(label)) and self._adds_up(row, 2)
        if not (is_sum := self._adds_up(row, 1)):
            self._remark(
                "the last row is labelled as a total, but was loaded, since it is not the sum of the "
                "others. Set `skip_footer: 1` to leave it out, or 0 to confirm it."
            )
        return is_sum

    def _adds_up(self, total: Row, fewest_rows: int) -> bool:
        """Whether one of its figures is the sum of the column above it, give or take rounding."""
        stated = _numbers(pa.array(total.cells))
        sums: Counter[tuple[int, int]] = Counter()
        count = 0
        for batch in self._read():
            is_data = pc.invert(pc.is_in(batch[RAW_LINE], pa.array([*self.in_batch(batch)], pa.int64())))
            batch = batch.filter(pc.and_(is_data, pc.less(batch[RAW_LINE], total.line)))
            count += len(batch)
            for index in pc.indices_nonzero(stated[0].is_valid()).to_pylist():
                for reading, numbers in enumerate(_numbers(batch.column(index))):
                    sums[reading, index] += pc.sum(numbers).as_py() or 0
        matching = {
            index
            for (reading, index), found in sums.items()
            if found and abs(found - stated[reading][index].as_py()) <= abs(found) / 1000
        }
        # Among a few small numbers, one may be a sum by chance.
        is_chance = (
            not _WITH_TOTAL.search(total.filled[0])
            and 4 * len(matching) <= len(sums)
            and all(abs(stated[0][index].as_py()) < _SMALL for index in matching)
        )
        return count >= fewest_rows and bool(matching) and not is_chance

    def _is_note(self, row: Row, tail: Sequence[Row]) -> bool:
        """A lone text with two signs: it is a sentence, is where figures belong, or follows a blank line."""
        if len(row.filled) > 1 or row.has_figures:
            return False
        last = max((each.line for each in tail if len(each.filled) > 1), default=row.line)
        is_apart = row.line - last > sum(each.line > last for each in tail)
        is_sentence, is_misplaced = " " in row.filled[0], self._holds_figures(_first_filled(row))
        return is_sentence + is_misplaced + (is_apart and self._lacks(row, range(self._width))) > 1


def _first_filled(row: Row) -> int:
    return next(index for index, cell in enumerate(row.cells) if cell.strip())


def _numbers(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Two readings: three digits after the last mark are a fraction in one, and thousands in the other."""
    sign, whole, fraction = pc.extract_regex(text, _NUMBER).flatten()
    digits = pc.replace_substring_regex(whole, r"\D", "")
    plain = pc.binary_join_element_wise(digits, fraction, ".").cast(pa.float64())
    plain = pc.if_else(pc.equal(sign, ""), plain, pc.negate(plain))
    return plain, pc.if_else(pc.equal(pc.binary_length(fraction), 3), pc.multiply(plain, 1000), plain)


def _starts_with_units(rows: Sequence[Row]) -> bool:
    """Whether the first row has only short labels, such as kg or $, and some stand above figures."""
    if rows and len(rows[0].filled) > 1 and all(re.fullmatch("--+", cell.strip()) for cell in rows[0].cells):
        return True  # The rule that sqlcmd draws below a header.
    if len(rows) < 3 or rows[0].has_figures or not all(map(_UNIT.fullmatch, rows[0].filled)):
        return False
    if any(cell.isalpha() or "/" in cell for cell in filter(NO_VALUE.fullmatch, rows[0].filled)):
        return False
    columns = zip(*(row.cells for row in rows), strict=False)
    labels = [label.strip() for label, *cells in columns if all(map(FIGURE.fullmatch, cells))]
    return len(labels) > 1 and 2 * sum(map(bool, labels)) > len(rows[0].filled)
