"""The columns that checks name, kept until the checks have run: one piece in memory, and the rest on disk."""

import os
import weakref
from collections.abc import Container, Iterable, Iterator
from tempfile import TemporaryFile
from typing import IO

import pyarrow as pa

PIECE_BYTES = 16 * 2**20
PIECE_ROWS = 2**19  # Great Expectations takes 7 ms for a piece, however small.
PLACEHOLDER = ""
"""A column of nulls, by which rows can be counted though a check reads none of their columns."""
SOURCE_ROW = "#source_row"
"""Where in the day the source row is that a row is part of. It is needed only to reject rows."""


class RowBuffer:
    """Rows of one flat table, in the order in which they were added."""

    def __init__(self, rows: Iterable[pa.Table] = ()) -> None:
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        self._written: list[dict[str, tuple[int, int]]] = []
        """The offset and length of each column, for each piece in the file."""
        self.names: set[str] = set()
        self.rows = self.bytes = 0
        for each in rows:
            self.add(each)

    @property
    def is_full(self) -> bool:
        return self.bytes >= PIECE_BYTES or self.rows >= PIECE_ROWS

    def add(self, rows: pa.Table) -> None:
        if self._held_bytes >= PIECE_BYTES:
            self._write()
        size = rows.nbytes
        self._held.append(rows)
        self._held_bytes += size
        self.names.update(rows.schema.names)
        self.rows += rows.num_rows
        self.bytes += size

    def pieces(self, columns: Container[str] | None = None) -> Iterator[pa.Table]:
        return in_pieces(self._read(self.names if columns is None else columns))

    def _read(self, columns: Container[str]) -> Iterator[pa.Table]:
        for places in self._written:
            yield pa.table({name: self._column(*place) for name, place in places.items() if name in columns})
        for rows in self._held:
            yield rows.select([name for name in rows.schema.names if name in columns])

    def _column(self, offset: int, length: int) -> pa.ChunkedArray:
        assert self._file
        self._file.seek(offset)
        return pa.ipc.open_stream(self._file.read(length)).read_all().column(0)

    def _write(self) -> None:
        if self._file is None:
            self._file = TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        rows, places = joined(self._held), {}
        for name in rows.schema.names:
            column, offset = rows.select([name]), self._file.seek(0, os.SEEK_END)
            with pa.ipc.new_stream(self._file, column.schema) as stream:
                stream.write_table(column)
            places[name] = offset, self._file.tell() - offset
        self._written.append(places)
        self._held, self._held_bytes = [], 0


def in_pieces(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows in tables of a size that pandas can work on in little memory. None is empty."""
    held: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        while table.num_rows:
            part, table = table.slice(0, PIECE_ROWS - rows), table.slice(PIECE_ROWS - rows)
            held.append(part)
            rows, size = rows + part.num_rows, size + part.nbytes
            if rows >= PIECE_ROWS or size >= PIECE_BYTES:
                yield joined(held)
                held, rows, size = [], 0, 0
    if held:
        yield joined(held)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")
