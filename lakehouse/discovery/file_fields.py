"""The names of the fields at the start of a file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from lakehouse.config.sources.files import FilesTable
from lakehouse.errors import DataError
from lakehouse.sources.field_paths import field_classes
from lakehouse.sources.files.formats.parsing import parse_file
from lakehouse.sources.files.locations.location import Entry, Location
from lakehouse.transform.unpacking import documents_of, without_bookkeeping

_LARGEST_DOWNLOAD = 256 * 2**20
_ROWS = 100


class Sample(NamedTuple):
    """What a file's first rows show."""

    fields: list[str]
    """Dotted paths."""
    is_empty: bool = False


def sample_file(location: Location, entry: Entry) -> Sample:
    """Finds no fields in a file that needs options to be read, or would take long to fetch."""
    if not location.opens_in_place and (entry.size or 0) > _LARGEST_DOWNLOAD:
        return Sample([])
    with suppress(DataError, ValueError, RecursionError), location.open(entry) as file:
        file.seek(0)
        batches = parse_file(entry.name, file, FilesTable.model_validate({"path": "*"}), lambda *_: None)
        first = next(batches)
        first = first if len(first) else next(filter(len, batches), first)
        rows = without_bookkeeping(first).slice(0, _ROWS)
        if (documents := documents_of(rows)) is None:
            paths = [path for field in rows.schema for path in _typed_paths(field.type, field.name)]
        else:
            values = [json.loads(text) for text in documents.drop_null().to_pylist()]
            paths = [
                path for path, classes in field_classes(values, into_arrays=True).items() if classes != {dict}
            ]
        return Sample(list(dict.fromkeys(paths)), is_empty=not len(first))
    return Sample([])


def _typed_paths(held: pa.DataType, path: str) -> Iterator[str]:
    if pa.types.is_struct(held):
        for field in held:
            yield from _typed_paths(field.type, f"{path}.{field.name}")
    elif pa.types.is_list(held) or pa.types.is_large_list(held):
        yield from _typed_paths(held.value_type, path)
    else:
        yield path
