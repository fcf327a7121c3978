"""Writes batches as CSV, JSON Lines, Parquet or a workbook. No writer holds more than a batch."""

import math
from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from tempfile import TemporaryDirectory
from typing import IO, Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from msgspec import Raw

from lakehouse.config.exports import ExportConfig
from lakehouse.core import exact_json
from lakehouse.core.formulas import FORMULA_START, SIGNED_NUMBER
from lakehouse.core.streams import rebatch
from lakehouse.errors import DataError, SetupError
from lakehouse.transform.parsing import wall_clock
from lakehouse.transform.values import DIGITS_IN_DOUBLE, Values, map_values

Batches = Iterator[pa.RecordBatch]

_ROWS_IN_A_SHEET = 2**20
_LONGEST_CELL = 32_767
_FIRST_DAY = date(1900, 3, 1)  # Excel takes 1900 for a leap year.
_DECIMALS = {"s": 1, "ms": 3, "us": 6, "ns": 9}
_CELL_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}


def flat(column: pa.Array) -> pa.Array:
    """Lists and objects become JSON, and other types that few programs know become text."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return column.dictionary_decode()
    if pa.types.is_nested(kind):
        return map_values(column, lambda value: exact_json.encode(value).decode())
    if getattr(kind, "unit", None) == "ns":
        return column.cast(pa.string())
    if pa.types.is_interval(kind):
        return map_values(column, _iso_duration)
    return map_values(column, str) if isinstance(kind, pa.BaseExtensionType | pa.DurationType) else column


def _iso_duration(span: pa.MonthDayNano) -> str:
    return f"P{span.months}M{span.days}DT{Decimal(span.nanoseconds).scaleb(-9).normalize():f}S"


def _write_csv(batches: Batches, file: IO[bytes], config: ExportConfig, _: ZoneInfo) -> None:
    for number, batch in enumerate(batches):
        names = _without_formulas(pa.array(batch.schema.names)).to_pylist()
        columns = [_without_formulas(_binary_as_text(flat(column))) for column in batch.columns]
        options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=config.delimiter)
        pyarrow.csv.write_csv(pa.record_batch(columns, names), file, options)


def _binary_as_text(column: pa.Array) -> pa.Array:
    return Values(column, None).text() if pa.types.is_binary(column.type) else column  # type: ignore[arg-type]


def _without_formulas(column: pa.Array) -> pa.Array:
    if pa.types.is_decimal(column.type) and column.type.scale > 6:
        return map_values(column, "{:f}".format)  # Arrow would write 1E-7.
    if not pa.types.is_string(column.type):
        return column
    is_formula = pc.match_substring_regex(column, f"^{FORMULA_START}")
    if not is_formula.true_count:
        return column
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, f"^{SIGNED_NUMBER}$"))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)


def _write_json_lines(batches: Batches, file: IO[bytes], *_: object) -> None:
    for batch in batches:
        names = batch.schema.names
        rows = zip(*map(_json_values, batch.columns), strict=True)
        file.writelines(exact_json.encode(dict(zip(names, row, strict=True))) + b"\n" for row in rows)


def _json_values(column: pa.Array) -> list[Any]:
    """Arrow spells decimals and times several times faster than it makes Python's objects of them."""
    kind, of = column.type, pa.types
    if of.is_decimal(kind):
        return [each and Raw(each) for each in column.cast(pa.string()).to_pylist()]
    if of.is_timestamp(kind):
        text = column.cast(pa.timestamp(kind.unit, kind.tz and "UTC")).cast(pa.string())
        column = pc.replace_substring(
            pc.replace_substring(text, " ", "T"), "." + "0" * _DECIMALS[kind.unit], ""
        )
    elif of.is_date(kind):
        column = column.cast(pa.string())
    values: list[Any] = _binary_as_text(flat(column) if of.is_interval(kind) else column).to_pylist()
    if of.is_floating(kind) and pc.is_finite(column).false_count:  # The encoder would write null.
        return [each if each is None or math.isfinite(each) else str(each) for each in values]
    return values


def _write_parquet(batches: Batches, file: IO[bytes], *_: object) -> None:
    def storable(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [flat(each) if pa.types.is_interval(each.type) else each for each in batch.columns]
        return pa.record_batch(columns, batch.schema.names)

    first = storable(next(batches))
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for batch in rebatch(chain([first], map(storable, batches))):
            writer.write_batch(batch)


def _write_workbook(batches: Batches, file: IO[bytes], _: ExportConfig, zone: ZoneInfo) -> None:
    try:
        from xlsxwriter import Workbook
    except ImportError:
        raise SetupError("Excel needs a writer. Install it with: pip install 'lakehouse[excel]'") from None

    first = next(batches)
    names = first.schema.names
    rows = (
        row
        for batch in chain([first], batches)
        for row in zip(*(_cells(column, zone) for column in batch.columns), strict=True)
    )
    with (
        TemporaryDirectory() as folder,
        Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}) as workbook,
    ):
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(names) - 1, 19)  # A narrower column shows a time as ####.
        formats = {kind: workbook.add_format({"num_format": each}) for kind, each in _CELL_FORMATS.items()}
        for line, row in enumerate(chain([names], rows)):
            if line == _ROWS_IN_A_SHEET:
                raise DataError(f"A sheet holds {line - 1:,} rows, and the query gives more. Export as CSV.")
            for place, value in enumerate(row):
                if isinstance(value, str):
                    if len(value) > _LONGEST_CELL:
                        raise DataError(
                            f"A cell holds {_LONGEST_CELL:,} characters, and `{names[place]}` has more in "
                            f"row {line:,}. Shorten it in the query, or export as CSV."
                        )
                    _write_text(sheet, line, place, value)
                elif type(value) in formats:
                    sheet.write_datetime(line, place, value, formats[type(value)])
                elif value is not None:
                    sheet.write(line, place, value)


def _write_text(sheet: Any, line: int, place: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # The library would take it for its own markup.
        sheet.write_rich_string(line, place, text[0], text[1], text[2:])
    else:
        sheet.write_string(line, place, text)


def _cells(column: pa.Array, zone: ZoneInfo) -> list[Any]:
    """A cell holds 15 digits, no zone and no day before 1900. What it would change is written as text."""
    column = _binary_as_text(flat(column))
    kind, of = column.type, pa.types
    values: list[Any] = (
        wall_clock(column, zone) if of.is_timestamp(kind) and kind.tz else column
    ).to_pylist()
    if of.is_floating(kind):
        return _json_values(column)
    if of.is_integer(kind) or of.is_decimal(kind):
        return [
            f"{Decimal(each):f}" if each and _digits(each) > DIGITS_IN_DOUBLE else each for each in values
        ]
    if of.is_timestamp(kind) or of.is_date(kind):
        return [str(each) if each and each.toordinal() < _FIRST_DAY.toordinal() else each for each in values]
    return values


def _digits(number: int | Decimal) -> int:
    text = f"{Decimal(number):f}"
    return len((text.rstrip("0") if "." in text else text).replace(".", "").lstrip("-0"))


WRITERS: dict[str, Callable[[Batches, IO[bytes], ExportConfig, ZoneInfo], None]] = {
    "csv": _write_csv,
    "jsonl": _write_json_lines,
    "parquet": _write_parquet,
    "excel": _write_workbook,
}
