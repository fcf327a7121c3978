"""Prints rows as a table, CSV or JSON."""

import csv
import json
import math
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import chain, islice
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from lakehouse.core.formulas import FORMULA_START, SIGNED_NUMBER

if TYPE_CHECKING:
    import pyarrow as pa

Row = Sequence[Any]

_ROWS_IN_A_TABLE = 1000
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_CONTROL_THAT_JSON_ALLOWS = re.compile(r"[\x7f-\x9f]")
_FORMULA = re.compile(rf"(?!{SIGNED_NUMBER}\Z){FORMULA_START}")


def print_rows(columns: Sequence[str], rows: Iterable[Row], output_format: str) -> None:
    {"table": _print_table, "csv": _print_csv, "json": _print_json}[output_format](columns, iter(rows))


def print_batches(batches: Iterable["pa.RecordBatch"], output_format: str) -> None:
    """There must be a first batch, even if it is empty."""
    batches = iter(batches)
    first = next(batches)
    rows = (
        zip(*(column.to_pylist() for column in batch.columns), strict=True)
        for batch in chain([first], batches)
    )
    print_rows(first.schema.names, chain.from_iterable(rows), output_format)


def printable(text: str) -> str:
    """Data must not be able to send commands to the terminal."""
    return "\n".join(map(_one_line, text.split("\n")))


def _one_line(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _as_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool() | dict() | list():
            return _as_json(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return f"\\x{value.hex()}"
        case _:
            return str(value)


def _as_json(value: Any) -> str:
    def plain(each: Any) -> Any:
        if isinstance(each, dict):
            return {name: plain(member) for name, member in each.items()}
        if isinstance(each, list | tuple):
            return list(map(plain, each))
        if isinstance(each, date | time):
            return each.isoformat()
        is_native = isinstance(each, str | int | None) or (isinstance(each, float) and math.isfinite(each))
        return each if is_native else _as_text(each)

    text = json.dumps(plain(value), ensure_ascii=False)
    return _CONTROL_THAT_JSON_ALLOWS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _print_json(columns: Sequence[str], rows: Iterator[Row]) -> None:
    keys = [
        name if name not in columns[:index] else f"{name}_{index + 1}" for index, name in enumerate(columns)
    ]
    opening = "["
    for row in rows:
        sys.stdout.write(f"{opening}\n  {_as_json(dict(zip(keys, row, strict=True)))}")
        opening = ","
    sys.stdout.write("[]\n" if opening == "[" else "\n]\n")


def _print_csv(columns: Sequence[str], rows: Iterator[Row]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    shown = printable if sys.stdout.isatty() else str
    # The writer quotes a carriage return only if it ends its own lines with one.
    lines = SimpleNamespace(write=lambda line: sys.stdout.write(shown(line.removesuffix("\r\n")) + "\n"))
    writer = csv.writer(lines, lineterminator="\r\n")
    for row in chain([columns], rows):
        writer.writerow(
            f"'{each}" if isinstance(each, str) and _FORMULA.match(each) else _as_text(each) for each in row
        )


def _print_table(columns: Sequence[str], rows: Iterator[Row]) -> None:
    shown = list(islice(rows, _ROWS_IN_A_TABLE))
    is_number = [any(type(row[at]) in (int, float, Decimal) for row in shown) for at in range(len(columns))]
    cells = [[_one_line(_as_text(value)) for value in row] for row in (columns, *shown)]
    is_plain = not sys.stdout.isatty() and all("".join(row).isascii() for row in cells)
    is_plain &= bool(columns) and (sys.stdout.encoding or "").lower().startswith("utf")
    (_print_padded if is_plain else _print_fitted)(cells, is_number)
    if next(rows, None) is not None:
        click.echo(
            f"Only the first {_ROWS_IN_A_TABLE:,} rows are shown. --format csv or json prints them all.",
            err=True,
        )


def _print_padded(cells: Sequence[Sequence[str]], is_number: Sequence[bool]) -> None:
    """What `_print_fitted` would print into a log, without its import and its millisecond for each row."""
    widths = [max(map(len, column)) or 1 for column in zip(*cells, strict=True)]
    pads = [str.rjust if each else str.ljust for each in is_number]
    header, *lines = (
        "   ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
        for row in cells
    )
    click.echo("\n".join([header, "─" * len(header), *lines]))


def _print_fitted(cells: Sequence[Sequence[str]], is_number: Sequence[bool]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, is_right in zip(cells[0], is_number, strict=True):
        table.add_column(Text(name), justify="right" if is_right else "left", overflow="fold")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    # Many columns squeezed into the terminal are harder to read than long lines.
    fits = sys.stdout.isatty() and len(is_number) * 12 <= shutil.get_terminal_size().columns
    Console(width=None if fits else 100_000).print(table)
