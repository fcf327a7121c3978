"""Unpacks a file, and hands what it holds to the parser for its format."""

import lzma
import pkgutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import IO

import pyarrow as pa

from lakehouse.config.sources.files import FilesTable
from lakehouse.core.columns.raw import RAW_FILE
from lakehouse.errors import DataError
from lakehouse.sources.files.formats.content import ENCODING_REMEDY, Content
from lakehouse.sources.files.formats.unpacking import members

_PARSERS = {
    "csv": "delimited:parse_csv",
    "tsv": "delimited:parse_tsv",
    "json": "json_values:parse",
    "jsonl": "json_lines:parse",
    "parquet": "parquet:parse",
    "avro": "avro:parse",
    "orc": "orc:parse",
    "excel": "excel:parse",
    "xml": "xml_elements:parse",
}
_DAMAGED = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)


def parse_file(
    name: str, file: IO[bytes], options: FilesTable, remark: Callable[[str, str], None]
) -> Iterator[pa.RecordBatch]:
    is_empty = True
    current = name
    try:
        with ExitStack() as opened:
            for member in members(name, file, options, partial(remark, name), opened):
                current = member.name
                content = Content(member.chunks, member.seekable, options, partial(remark, current))
                label = pa.scalar(current, pa.string())
                for batch in _parser(member.format)(content):
                    is_empty = False
                    yield batch.add_column(0, RAW_FILE, pa.repeat(label, batch.num_rows))
    except DataError as error:
        raise DataError(f"{current}: {error}") from error
    except UnicodeError as error:
        raise DataError(f"{current}: this is not {options.encoding} text. {ENCODING_REMEDY}") from error
    except (*_DAMAGED, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The machine's fault, not the file's.
            raise
        raise DataError(f"{current}: the file is damaged or incomplete: {error}") from error
    if is_empty:
        yield pa.record_batch({RAW_FILE: pa.array([], pa.string())})


@cache
def _parser(file_format: str) -> Callable[[Content], Iterator[pa.RecordBatch]]:
    return pkgutil.resolve_name(f"{__package__}.{_PARSERS[file_format]}")
