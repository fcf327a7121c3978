"""Avro's container files. Each record is a row, with its nested objects and arrays."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from lakehouse.errors import DataError, SetupError
from lakehouse.sources.files.formats.content import Content
from lakehouse.sources.python.batches import to_batches

_INSTALL = "Install it with: pip install 'lakehouse[avro]'"

try:
    import fastavro
except ImportError:
    raise SetupError(f"Avro needs a decoder. {_INSTALL}") from None


def parse(content: Content) -> Iterator[pa.RecordBatch]:
    return to_batches(_records(content.seekable()))


def _records(file: IO[bytes]) -> Iterator[dict[str, Any]]:
    try:
        for record in fastavro.reader(file):
            yield record if isinstance(record, dict) else {"value": record}
    except Exception as error:  # Bytes that are not the schema's lead to errors of any kind.
        if isinstance(error, OSError) and error.errno:
            raise
        if "you need to install" in str(error):
            raise SetupError(f"Avro needs a library for this file's codec. {_INSTALL}") from None
        raise DataError(f"it is not Avro, or is damaged or incomplete ({type(error).__name__}).") from None
