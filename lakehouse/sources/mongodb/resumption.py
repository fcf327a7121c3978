"""Lets a read start again without repeating a document, whatever order the server returns them in."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from tempfile import SpooledTemporaryFile

import bson
import pyarrow as pa

from lakehouse.sources.mongodb.converter import Converted
from lakehouse.sources.mongodb.documents import LENIENT_CODEC, ids_in, to_json

_MEMORY_BYTES = 16 * 2**20


class SeenIds:
    """The ids read so far. Noting them is cheap: they are indexed, on disk, only if the read restarts."""

    def __init__(self) -> None:
        self._noted = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self.count = 0

    def note(self, converted: Converted) -> None:
        self._noted.write(converted.ids)
        self.count += converted.batch.num_rows

    def unseen(self, batches: Iterator[Converted]) -> Iterator[pa.RecordBatch]:
        self._noted.seek(0)
        with closing(sqlite3.connect("", check_same_thread=False)) as index:
            index.execute("create table seen (id text primary key) without rowid")
            for noted in bson.decode_file_iter(self._noted, LENIENT_CODEC):
                index.executemany("insert or ignore into seen values (?)", zip(map(to_json, noted["ids"])))
            for batch, ids in batches:
                found = (
                    index.execute("select 1 from seen where id = ?", [to_json(each)]) for each in ids_in(ids)
                )
                yield batch.filter(pa.array([each.fetchone() is None for each in found], pa.bool_()))

    def close(self) -> None:
        self._noted.close()
