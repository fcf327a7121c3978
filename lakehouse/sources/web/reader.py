"""Reads a table's rows from a website, or from pages that were kept."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from tempfile import TemporaryFile

import pyarrow as pa

from lakehouse.config.days import Window
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.web import WebSource, WebTable
from lakehouse.core.columns.raw import Reading, tagged_field
from lakehouse.core.exact_json import encode
from lakehouse.core.http import Request
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.hiding import hiding_values
from lakehouse.sources.reader import WindowReader
from lakehouse.sources.web.client import SiteClient
from lakehouse.sources.web.crawl import Crawl
from lakehouse.sources.web.markup import without_fragment
from lakehouse.sources.web.pages import Page, PageArchive

_SCHEMA = pa.schema([tagged_field("document", Reading.UNTYPED_DOCUMENT)])


class WebReader(WindowReader):
    """The reader for `type: web`. Within a snapshot, each page is fetched once for all tables."""

    source: Source[WebSource]

    def __init__(self, source: Source[WebSource]) -> None:
        super().__init__(source)
        self._fetched: PageArchive | None = None
        self._scratch = ExitStack()
        self._warnings: dict[str, list[str]] = {}

    def read(self, table: Table[WebTable], window: Window) -> Iterator[pa.RecordBatch]:
        return self.parse(table, self.fetch)

    def parse(
        self, table: Table[WebTable], fetch: Callable[[str], Page], columns: Iterable[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """The rows in the pages that `fetch` gives. An HTML table must still have the `columns`."""
        crawl, size = Crawl(table, fetch, columns), 0
        held: list[bytes] = []
        with hiding_values([table]):
            for row in crawl.rows():
                held.append(encode(row))
                if (size := size + len(held[-1])) >= BATCH_BYTES // 2:
                    yield pa.record_batch([held], schema=_SCHEMA)
                    held, size = [], 0
        self._warnings[table.name] = crawl.warnings
        yield pa.record_batch([held], schema=_SCHEMA)

    def fetch(self, url: str) -> Page:
        if self._fetched is None:
            file = self._scratch.enter_context(TemporaryFile())  # noqa: SIM115
            archive = PageArchive(file, self._client.base_url, is_new=True)
            self._fetched = self._scratch.enter_context(closing(archive))
        if (page := self._fetched.get(url)) is None:
            response = self._client.fetch(Request("GET", url))
            found_at, http = without_fragment(response.request.url), response.http
            page = Page(found_at, http.status_code, http.headers.get("Content-Type", ""), response.content)
            self._fetched.add(url, page)
        return page

    def origin(self, table: Table[WebTable]) -> str:
        parts = (self.source.config.url, table.config.path)
        return " ".join(str(part).partition("?")[0] for part in parts if part)

    def check(self, table: Table[WebTable]) -> None:
        """Reads as far as the first row, and tries the selectors on its page."""
        with hiding_values([table]):
            Crawl(table, self.fetch).check()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._forget_pages()

    def warnings(self, table: Table[WebTable]) -> list[str]:
        return self._warnings.pop(table.name, [])

    def close(self) -> None:
        self._forget_pages()
        if client := vars(self).pop("_client", None):
            client.close()

    def _forget_pages(self) -> None:
        self._scratch.close()
        self._fetched = None
        if client := vars(self).get("_client"):
            client.robots.clear()

    @cached_property
    def _client(self) -> SiteClient:
        return SiteClient(self.source)
