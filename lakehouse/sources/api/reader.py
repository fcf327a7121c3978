"""Reads an endpoint's records, once or for each record of a parent table."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import date, datetime
from itertools import accumulate
from typing import Any

import jmespath
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from lakehouse.config.days import Window
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.api import PARENT_FIELD, ApiSource, ApiTable
from lakehouse.core.columns.names import fold
from lakehouse.core.columns.raw import document_batch
from lakehouse.core.exact_json import decode, encode
from lakehouse.core.redaction import redact
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.core.suggestions import did_you_mean
from lakehouse.core.user_code import load_function
from lakehouse.errors import DataError, LakehouseError, SetupError
from lakehouse.hiding import hiding_values
from lakehouse.sources.api.client import Client
from lakehouse.sources.api.paging import Endpoint
from lakehouse.sources.api.request import first_request
from lakehouse.sources.day_spool import DaySpools
from lakehouse.sources.reader import WindowReader
from lakehouse.sources.unreadable import Unreadable, keep_marks, mark_unreadable

Records = Sequence[Raw | bytes]


class ApiReader(WindowReader):
    """The reader for `type: api`."""

    source: Source[ApiSource]

    def __init__(self, source: Source[ApiSource]) -> None:
        super().__init__(source)
        self._client: Client | None = None
        self._endpoints: dict[str, Endpoint] = {}
        self._resources = ExitStack()
        self._spools = DaySpools()

    def read(self, table: Table[ApiTable], window: Window) -> Iterator[pa.RecordBatch]:
        def read_all() -> Iterator[pa.RecordBatch]:
            return _batches(self._pages(table, window))

        is_split = self.is_cut_by_cursor(table)
        return keep_marks(self._spools.read(table, window, read_all) if is_split else read_all())

    def latest_cursor(self, table: Table[ApiTable], window: Window, now: datetime) -> date | None:
        if not self.is_cut_by_cursor(table):
            return now
        return self._spools.latest_cursor(table, window, now, lambda: _batches(self._pages(table, window)))

    def origin(self, table: Table[ApiTable]) -> str:
        parts = (
            self.source.config.url or self.source.config.url_from,
            table.config.path or table.written_name,
        )
        return " ".join(str(part).partition("?")[0] for part in parts)

    def check(self, table: Table[ApiTable]) -> None:
        """Fetches one page. A child's request is tried only if its parent has a record today."""
        next(self._pages(table, self.source.window(self.source.project.today())), None)

    def warnings(self, table: Table[ApiTable]) -> list[str]:
        endpoint = self._endpoints.get(table.name)
        return self._spools.warnings(table) + (endpoint.warnings if endpoint else [])

    def close(self) -> None:
        self._client = None
        self._endpoints.clear()
        self._spools.close()
        self._resources.close()

    def _connected(self) -> Client:
        if self._client is None:
            config = self.source.config
            url = config.url.resolve() if config.url else self._provided_url(str(config.url_from))
            self._client = self._resources.enter_context(closing(Client(self.source, url)))
        return self._client

    def _provided_url(self, provider: str) -> str:
        try:
            return str(self._resources.enter_context(load_function(provider, self.source.project.folder)()))
        except LakehouseError:
            raise
        except Exception as error:
            raise SetupError(redact(f"{provider} gave no URL: {type(error).__name__}: {error}")) from None

    def _pages(self, table: Table[ApiTable], window: Window) -> Iterator[Records]:
        client = self._connected()
        endpoint = self._endpoints.setdefault(table.name, Endpoint(client, table))
        with hiding_values([table]):
            for parent in self._parents(table, window):
                request = first_request(table, client.base_url, window, parent)
                opening = b'{"_parent":' + encode(parent) if parent else b""
                for records in endpoint.pages(request):
                    yield [_document(bytes(each), opening) for each in records] if opening else records

    def _parents(self, table: Table[ApiTable], window: Window) -> Iterator[dict[str, Any]]:
        """The distinct values that the parent's records give the table's placeholders."""
        if table.config.parent is None:
            yield {}
            return
        parent = self.source.tables[fold(table.config.parent)]
        names = sorted(set(PARENT_FIELD.findall(table.config.template)))
        seen: set[bytes] = set()
        for batch in self.read(parent, window):
            for text in batch["document"].to_pylist():
                values = _placeholder_values(text, names, parent)
                if None not in values.values() and (identity := encode(values)) not in seen:
                    seen.add(identity)
                    yield values


def _placeholder_values(text: str, names: list[str], parent: Table[ApiTable]) -> dict[str, Any]:
    try:
        record = decode(text)
        values = {name: jmespath.search(name, record) for name in names}
    except (ValueError, msgspec.DecodeError) as error:
        raise DataError(f"Cannot read {', '.join(names)} from a record of {parent}: {error}") from None
    for name, value in values.items():
        if value is None and name.partition(".")[0] not in record:
            raise DataError(f"A record of {parent} has no field '{name}'. {did_you_mean(name, record)}")
    return values


def _document(record: bytes, opening: bytes) -> bytes:
    """The record as an object, after its parent's values if it has a parent."""
    if record[:1] != b"{":
        record = b'{"value":%b}' % record
    if not opening:
        return record
    members = record[1:].lstrip()
    return opening + (members if members == b"}" else b"," + members)


def _batches(pages: Iterable[Records]) -> Iterator[pa.RecordBatch]:
    held: list[Raw | bytes] = []
    ends = [0]
    for page in pages:
        held += page
        ends += accumulate(map(len, page), initial=ends.pop())
        if ends[-1] >= BATCH_BYTES // 2:
            yield _batch(held, ends)
            held, ends = [], [0]
    yield _batch(held, ends)


def _batch(records: Records, ends: list[int]) -> pa.RecordBatch:
    buffers = [None, pa.py_buffer(np.array(ends, np.int32)), pa.py_buffer(b"".join(records))]
    joined = pa.Array.from_buffers(pa.binary(), len(records), buffers)
    if pc.starts_with(joined, "{").false_count:
        joined = pa.array([_document(bytes(record), b"") for record in records], pa.binary())
    try:
        return document_batch(joined.cast(pa.string()))
    except pa.ArrowInvalid:
        originals = joined.to_pylist()
    texts = [record.decode(errors="replace") for record in originals]
    unreadable = {
        row: Unreadable("the record is not valid UTF-8", record)
        for row, (record, text) in enumerate(zip(originals, texts, strict=True))
        if text.encode() != record
    }
    return mark_unreadable(document_batch(texts), unreadable)
