"""A sheet's rows as a person sees them: a cell that is merged over several rows is in each of them."""

import zipfile
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from lxml import etree
from python_calamine import CalamineSheet, CalamineWorkbook

from lakehouse.errors import DataError
from lakehouse.sources.files.formats import xlsx
from lakehouse.sources.files.formats.unpacking import open_archive
from lakehouse.sources.files.locations.location import scratch_file

Cells = tuple[int, list[Any]]
"""A row's line, and its values."""
_Merge = tuple[int, int, int]
"""The first row, the column and the last row, counted from zero."""

_MOST_SHEET_BYTES = 350 * 10**6  # About ten million cells, which Calamine holds all at once.
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass(frozen=True)
class Sheet:
    """A loaded worksheet, with its merged cells."""

    loaded: CalamineSheet
    merges: list[_Merge]
    uncalculated: dict[int, str] = field(default_factory=dict)
    """By line, the first cell whose formula has no stored result."""
    row_places: Sequence[int] = range(2**31)
    column_places: Sequence[int] = range(2**31)
    """Where the loaded rows and columns are in the file."""

    @property
    def name(self) -> str:
        return self.loaded.name

    @property
    def width(self) -> int:
        return self.loaded.width

    def rows(self, first_line: int) -> Iterator[Cells]:
        """Those that are not blank."""
        if self.loaded.start is None:
            return
        places = self.column_places[self.loaded.start[1] :][: self.width]
        starting: dict[int, list[tuple[int, int]]] = {}
        for first, column, last in self.merges:
            if (
                last > first
                and (index := bisect_left(places, column)) < len(places)
                and places[index] == column
            ):
                starting.setdefault(first, []).append((index, last))
        spanning: dict[int, tuple[int, Any]] = {}
        rows: Iterator[list[Any]] = self.loaded.iter_rows(preserve_errors=True, empty_as_none=True)
        for place, cells in zip(self.row_places, rows, strict=False):
            if cells.count(None) == len(cells) or all(map(_is_blank, cells)):
                continue
            if starting:
                spanning |= {index: (last, cells[index]) for index, last in starting.get(place, ())}
                for index, (last, value) in spanning.items():
                    if place <= last:
                        cells[index] = value
            if place + 1 >= first_line:
                yield place + 1, cells


def load_sheet(workbook: CalamineWorkbook, file: IO[bytes], name: str, max_unpacked: int | None) -> Sheet:
    if not zipfile.is_zipfile(file):
        return Sheet(*_with_merges(workbook, name))
    with open_archive(file) as archive:
        try:
            if "content.xml" in archive.namelist():
                return Sheet(
                    workbook.get_sheet_by_name(name, load_merged_cells=False), _ods_merges(archive, name)
                )
            if (part := xlsx.sheet_part(archive, name)) is None:
                return Sheet(*_with_merges(workbook, name))
        except etree.XMLSyntaxError as error:
            raise DataError(f"it cannot be read as a workbook: {error.msg}") from error
        if archive.getinfo(part).file_size > (limit := max_unpacked or _MOST_SHEET_BYTES):
            raise DataError(
                f"its sheet '{name}' unpacks to more than {limit / 1e6:g} MB, and needs twice its size in "
                "memory. Save it as CSV, or raise `max_unpacked`."
            )
        survey = xlsx.survey(archive, part)
        if not survey.is_sparse:
            return Sheet(*_with_merges(workbook, name), survey.uncalculated)
        with scratch_file() as copy:
            xlsx.write_without_gaps(archive, part, survey, copy)
            with CalamineWorkbook.from_filelike(copy) as compact:
                return Sheet(*_with_merges(compact, name), survey.uncalculated, survey.rows, survey.columns)


def _is_blank(cell: Any) -> bool:
    return cell is None or (type(cell) is str and not cell.strip())


def _with_merges(workbook: CalamineWorkbook, name: str) -> tuple[CalamineSheet, list[_Merge]]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    return sheet, [(first, column, last) for (first, column), (last, _) in sheet.merged_cell_ranges]


def _ods_merges(archive: zipfile.ZipFile, name: str) -> list[_Merge]:
    """Calamine does not read these."""
    merges, place = [], 0
    with archive.open("content.xml") as stream:
        for _, row in etree.iterparse(stream, tag=f"{_ODS_TABLE}table-row", resolve_entities=False):
            if any(table.get(f"{_ODS_TABLE}name") == name for table in row.iterancestors()):
                column = 0
                for cell in row:
                    if (span := _count(cell, "rows-spanned")) > 1:
                        merges.append((place, column, place + span - 1))
                    column += _count(cell, "columns-repeated")
                place += _count(row, "rows-repeated")
            row.clear()
    return merges


def _count(element: Any, what: str) -> int:
    written = element.get(f"{_ODS_TABLE}number-{what}", "")
    return int(written) if written.isdecimal() else 1
