"""CSV and its relatives. Every value stays text."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from lakehouse.errors import DataError
from lakehouse.sources.files.formats.cells import MAX_TITLE_LINES
from lakehouse.sources.files.formats.content import (
    BLOCK_BYTES,
    LINE_FIELD,
    Content,
    UnreadableLine,
    with_unreadable,
)
from lakehouse.sources.files.formats.delimiters import find_delimiter, sample_rows
from lakehouse.sources.files.formats.layout import find_layout, table_rows
from lakehouse.sources.files.formats.records import Block, Quoting, blocks

_SAMPLE_BYTES = 2**17  # The longest value that Python's csv module takes.
_SMALL_BYTES = 2**13
_MARKUP = re.compile(rb"(?i)\s*<(!doctype|html|head|body|table|\?xml)[\s>]")
_EXCEL_HINT = re.compile(rb'"?sep=([\t -~])"?[\r\n]')


def parse_tsv(content: Content) -> Iterator[pa.RecordBatch]:
    return parse_csv(content, "\t")


def parse_csv(content: Content, usual_delimiter: str = ",") -> Iterator[pa.RecordBatch]:
    options = content.options
    first = next(content.utf8_chunks())
    if _MARKUP.match(first) and not options.header_line:
        raise DataError(
            "it is a web page or XML, as a failed download leaves. If it is a table, set `header_line: 1`."
        )
    lines = first[:_SAMPLE_BYTES].splitlines(keepends=True)[: (options.header_line or 0) + MAX_TITLE_LINES]
    texts = [line.decode(errors="surrogateescape") for line in lines]
    if hint := _EXCEL_HINT.match(first):
        texts[0] = "\n"
    delimiter = options.delimiter or (
        hint[1].decode() if hint else find_delimiter(texts, usual_delimiter, options)
    )
    sample = sample_rows(texts, delimiter, options)
    if (layout := find_layout(sample, content)) is None:
        return
    has_quotes = options.quoting is not False
    header_end, is_padded = _measure_header(texts, layout.header.line, delimiter, has_quotes)
    is_stated = options.delimiter or options.header_line or layout.header.follows_blank
    if is_padded and len(sample[0].cells) == 1 and not (is_stated or any(row.has_figures for row in sample)):
        raise DataError(
            f"it may be one column with '{delimiter}' in its values, or a table below a title. "
            f"Set `delimiter: tab` for the first, or `header_line: {layout.header.line}`."
        )
    start = sum(map(len, lines[:header_end]))
    if start == _SAMPLE_BYTES:
        raise DataError(
            f"the header is longer than {_SAMPLE_BYTES >> 10} KB. Check `format` and `delimiter`."
        )

    def read() -> Iterator[pa.RecordBatch]:
        chunks = content.utf8_chunks()
        rest: Iterator[bytes] = chain([next(chunks)[start:]], chunks)
        if is_padded:
            rest = _without_padding(rest, delimiter.encode())
        quoting = Quoting(delimiter.encode(), len(layout.schema), is_stated=bool(options.quoting))
        for block in blocks(rest, header_end + 1, quoting if has_quotes else None):
            yield _read(block, layout.schema, delimiter, has_quotes)

    yield from table_rows(read, layout, content, delimiter)


def _measure_header(
    lines: Sequence[str], header_line: int, delimiter: str, has_quotes: bool
) -> tuple[int, bool]:
    """The header's last line, and whether it has a space after each delimiter."""
    if not header_line:
        return int(lines[:1] == ["\n"]), False
    reader = csv.reader(
        lines[header_line - 1 :],
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
    )
    cells = next(reader)
    is_padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
    return header_line - 1 + reader.line_num, is_padded


def _without_padding(chunks: Iterator[bytes], delimiter: bytes) -> Iterator[bytes]:
    edge = re.escape(delimiter)
    padding = re.compile(rb'(?:(?<=%s) +|(?<![^%s\r\n]))("(?:[^"]++|"")*+")|(?<=%s) +' % (edge, edge, edge))
    value = rb'(?:"(?:[^"]++|"")*+"|(?!"))[^%s\r\n]*+' % edge
    whole_records = re.compile(rb"(?:%s(?:%s *+%s)*+[\r\n])*+" % (value, edge, value))
    rest = b""
    for chunk in chunks:
        text = rest + chunk
        # A cut inside a quoted value would take its own spaces for padding.
        end = whole_records.match(text).end()  # type: ignore[union-attr]
        if len(text) - end > BLOCK_BYTES:  # A quote that is never closed must not fill the memory.
            end = text.rfind(b"\n") + 1 or len(text)
        yield padding.sub(rb"\1", text[:end])
        rest = text[end:]
    yield padding.sub(rb"\1", rest)


@cache
def _as_text(width: int) -> tuple[list[str], arrow_csv.ConvertOptions]:
    names = list(map(str, range(width)))
    return names, arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
        check_utf8=False,
    )


def _read(block: Block, schema: pa.Schema, delimiter: str, has_quotes: bool) -> pa.RecordBatch:
    unreadable = list(block.unreadable)
    ragged: list[int] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row.number - 1)
        if row.text.replace(delimiter, "").strip():
            reason = f"the row has {row.actual_columns} values, and the header has {row.expected_columns}"
            unreadable.append(UnreadableLine(int(block.lines[row.number - 1]), reason, row.text.encode()))
        return "skip"

    def parse() -> list[pa.Array]:
        names, as_text = _as_text(len(schema))
        table = arrow_csv.read_csv(
            pa.BufferReader(block.data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block.data) + 1),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=has_quotes and '"',
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            as_text,
        )
        return [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns]

    columns = _split(block.data, len(schema), delimiter) or parse()
    lines = pa.array(np.delete(block.lines, ragged) if ragged else block.lines)
    batch = pa.record_batch([*columns, lines], schema=schema.append(LINE_FIELD))
    if all(column.null_count for column in columns):
        batch = batch.filter(reduce(pc.or_, (column.is_valid() for column in columns)))
    return with_unreadable(batch, unreadable)


def _split(data: bytes, width: int, delimiter: str) -> list[pa.Array] | None:
    """A few whole rows without quotes, as columns. Starting Arrow's parser would take longer."""
    if len(data) > _SMALL_BYTES or b'"' in data or data.startswith(codecs.BOM_UTF8):
        return None
    rows = [line.decode().split(delimiter) for line in data.splitlines()]
    if set(map(len, rows)) != {width}:
        return None
    cells = pa.array([cell or None for column in zip(*rows, strict=True) for cell in column], pa.string())
    return [cells.slice(at * len(rows), len(rows)) for at in range(width)]
