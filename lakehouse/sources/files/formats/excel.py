"""One sheet of a workbook. Cells become text that is typed as a CSV file's is."""

import os
import zipfile
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from lakehouse.core.columns.raw import RAW_LINE
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import DataError
from lakehouse.sources.files.formats.cells import Row, first_rows
from lakehouse.sources.files.formats.content import LINE_FIELD, Content, UnreadableLine, with_unreadable
from lakehouse.sources.files.formats.decimal_marks import IN_THOUSANDS
from lakehouse.sources.files.formats.layout import Layout, find_layout, table_rows
from lakehouse.sources.files.formats.sheets import Cells, Sheet, load_sheet
from lakehouse.sources.files.formats.unpacking import check_unpacked_size, open_archive
from lakehouse.transform.values import text_bytes

_CELLS_IN_A_BATCH = 200_000


def parse(content: Content) -> Iterator[pa.RecordBatch]:
    options = content.options
    file = content.seekable()
    _check_size(file, content)
    try:
        with CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _choose_sheet(workbook, file, content)
    except CalamineError as error:
        raise DataError(f"it cannot be read as a workbook: {error}") from error
    if sheet is None:
        return
    to_text = _cell_formatter(options.decimal or ".")
    if not options.skip_footer:
        _refuse_uncalculated(sheet, content)
    sample = first_rows(_as_text(sheet.rows(options.header_line or 1), to_text))
    if (layout := find_layout(sample, content)) is None:
        return

    def read() -> Iterator[pa.RecordBatch]:
        rows = sheet.rows(layout.header.line + 1)
        while group := list(islice(rows, _CELLS_IN_A_BATCH // sheet.width + 1)):
            yield _batch(group, layout, to_text, options.decimal)

    first = [cells for _, cells in islice(sheet.rows(layout.header.line + 1), len(layout.sample))]
    columns = zip(layout.schema.names, zip(*first, strict=True), strict=False)
    numeric = [
        name for name, cells in columns if float in (kinds := set(map(type, cells))) and str not in kinds
    ]
    for batch in table_rows(read, layout, content, numeric=numeric):
        if options.skip_footer and len(batch):
            _refuse_uncalculated(sheet, content, batch[RAW_LINE][-1].as_py())
        yield batch


def _refuse_uncalculated(sheet: Sheet, content: Content, last_line: int | None = None) -> None:
    for line, cell in () if content.options.allow_uncalculated else sheet.uncalculated.items():
        if (content.options.header_line or 1) <= line <= (last_line or line):
            raise DataError(
                f"the formula in {cell} has no stored result, as when a program wrote the workbook. Open and "
                "save it in a spreadsheet, or set `allow_uncalculated: true` to load it without the results."
            )


def _check_size(file: IO[bytes], content: Content) -> None:
    if zipfile.is_zipfile(file):
        with open_archive(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_unpacked_size(file.seek(0, os.SEEK_END), content.options, unpacked)
    file.seek(0)


def _choose_sheet(workbook: CalamineWorkbook, file: IO[bytes], content: Content) -> Sheet | None:
    if name := content.options.sheet:
        if name not in workbook.sheet_names:
            raise DataError(f"it has no sheet '{name}'. {did_you_mean(name, workbook.sheet_names)}")
        return load_sheet(workbook, file, name, content.options.max_unpacked)
    names = [
        each.name
        for each in workbook.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    chosen = None
    for sheet in (load_sheet(workbook, file, name, content.options.max_unpacked) for name in names):
        if not (sheet.width or sheet.uncalculated):
            continue
        if chosen is None or chosen.width <= 1 < sheet.width:  # One column is more likely a page of notes.
            chosen = sheet
        elif (sheet.width > 1 and sheet.loaded.height > chosen.loaded.height) or _start_alike(sheet, chosen):
            raise DataError(
                f"the table may be on the sheet '{chosen.name}' or '{sheet.name}'. Set `sheet`, and "
                "declare a table for each sheet that you want."
            )
    if chosen and len(names) > 1:
        content.remark(f"only the sheet '{chosen.name}' was read. Set `sheet` to confirm or change that.")
    return chosen


def _start_alike(one: Sheet, other: Sheet) -> bool:
    """As the sheets of a table that is split by month do: their first full rows are the same."""
    first, second = (
        max((cells for _, cells in islice(each.rows(1), 10)), key=lambda row: -row.count(None), default=None)
        for each in (one, other)
    )
    return first == second


def _as_text(rows: Iterator[Cells], to_text: Callable[[Any], str | None]) -> Iterator[Row]:
    previous = 0
    for line, cells in rows:
        yield Row(line, [to_text(cell) or "" for cell in cells], line > previous + 1)
        previous = line


def _cell_formatter(decimal_mark: str) -> Callable[[Any], str | None]:
    def number(value: float) -> str:
        if value.is_integer() and abs(value) < 1e18:
            return str(int(value))
        return repr(value).replace(".", decimal_mark)

    def duration(value: timedelta) -> str:
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours:02}:{str(rest).partition(':')[2]}"

    by_type: dict[type, Callable[[Any], str | None]] = {
        str: lambda value: value or None,
        type(None): lambda _: None,
        float: number,
        int: str,
        bool: lambda value: str(value).lower(),
        date: date.isoformat,
        datetime: datetime.isoformat,
        time: time.isoformat,
        timedelta: duration,
    }

    def to_text(cell: Any) -> str | None:
        return convert(cell) if (convert := by_type.get(type(cell))) else cell.value  # an error, as #N/A

    return to_text


def _batch(
    rows: list[Cells], layout: Layout, to_text: Callable[[Any], str | None], decimal_mark: str | None
) -> pa.RecordBatch:
    schema, width = layout.schema, len(layout.schema)
    if width > len(rows[0][1]):
        raise DataError(f"`names` lists {width} columns, and the sheet has {len(rows[0][1])}.")
    named = max(index for index, name in enumerate(schema.names, 1) if name not in layout.unnamed)
    outside = {
        line: UnreadableLine(
            line, "the row has values outside the table", repr(list(map(to_text, cells))).encode()
        )
        for line, cells in (rows if named < len(rows[0][1]) else ())
        if any((to_text(cell) or "").strip() for cell in cells[width:]) or cells[:named].count(None) == named
    }
    rows = [row for row in rows if row[0] not in outside]
    columns = [pa.array([to_text(cells[index]) for _, cells in rows], pa.string()) for index in range(width)]
    for index, column in enumerate(() if decimal_mark else columns):
        if b"," in (octets := text_bytes(column).to_pybytes()) and b"." in octets:
            # Beside the text 1,5 the number 1.234 would read as thousands. 1.2340 cannot.
            is_number = pa.array([type(cells[index]) is float for _, cells in rows])
            if pc.match_substring_regex(column, r"^-?[\d.]+,\d+$").true_count:
                padded = pc.replace_substring_regex(column, f"^{IN_THOUSANDS}$", r"\00")
                columns[index] = pc.if_else(is_number, padded, column)
    lines = pa.array([line for line, _ in rows], pa.int64())
    batch = pa.record_batch([*columns, lines], schema=schema.append(LINE_FIELD))
    return with_unreadable(batch, list(outside.values()))
