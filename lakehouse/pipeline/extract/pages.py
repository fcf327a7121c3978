"""Extracts a website's table, and keeps each day's pages so that they can be read again."""

import zlib
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from tempfile import TemporaryFile
from typing import cast
from zipfile import BadZipFile

import pyarrow as pa

from lakehouse.core.exact_json import decode
from lakehouse.errors import DataError
from lakehouse.lake.manifest import RawManifest, table_folder
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import BatchListener
from lakehouse.pipeline.extract.full_table import FullTableExtractor
from lakehouse.privacy.policy import PolicyFile
from lakehouse.sources.web.crawl import MismatchError
from lakehouse.sources.web.pages import Page, PageArchive
from lakehouse.sources.web.reader import WebReader

_SAMPLE_ROWS = 1000


class PageExtractor(FullTableExtractor):
    """Today comes from the site. With `refresh`, a past day comes from its kept pages."""

    _days_without_pages = 0

    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        source = self.table.source
        if self.options.refresh and raw.day < source.project.today():
            if self._kept(raw.day):
                return self.capture(raw, "open" if source.is_open(raw.day) else "sealed", listener)
            self._days_without_pages += 1
        return super().extract(raw, listener)

    def source_rows(self, raw: RawDay) -> Iterator[pa.RecordBatch]:
        is_past = self.options.refresh and raw.day < self.table.source.project.today()
        return self._replay(key) if is_past and (key := self._kept(raw.day)) else self._crawl(raw.day)

    def warnings(self) -> list[str]:
        count, self._days_without_pages = self._days_without_pages, 0
        unread = [f"The lake has no pages for {count:,} of the days, so they stay as they were."]
        return super().warnings() + (unread if count else [])

    @property
    def _site(self) -> WebReader:
        return cast(WebReader, self.reader)

    def _crawl(self, day: date) -> Iterator[pa.RecordBatch]:
        visited: dict[str, None] = {}

        def fetch(url: str) -> Page:
            visited[url] = None
            return self._site.fetch(url)

        try:
            yield from self._site.parse(self.table, fetch, self._last_columns())
        except MismatchError as error:
            if not self._keep(list(visited), self._keys(day)[1]):
                raise
            raise DataError(
                f"{error} The pages are kept: once the day is over, "
                f"`lakehouse run {self.table} --date {day} --refresh` reads them again."
            ) from None
        self._keep(list(visited), self._keys(day)[0])

    def _last_columns(self) -> set[str]:
        """The header of an HTML table when it was last read. Detail pages may each have their own."""
        raws = {} if self.table.config.fields else self.lake.raw_days(self.table)
        files = next((raws[day].files for day in reversed(raws) if raws[day].rows), ())
        for batch in (
            each for each in self.lake.read(files) if len(each) and "document" in each.schema.names
        ):
            rows = [set(decode(text)) for text in batch["document"][:_SAMPLE_ROWS].to_pylist()]
            return {name for name in set.intersection(*rows) if not name.startswith(("_parent", "column_"))}
        return set()

    def _replay(self, key: str) -> Iterator[pa.RecordBatch]:
        def fetch(url: str) -> Page:
            if (page := archive.get(url)) is None:
                raise DataError(f"'{url}' was not fetched on that day, so the day stays as it was.")
            return page

        with TemporaryFile() as file:
            file.writelines(self.lake.store.chunks(key))
            try:
                archive = PageArchive(file, self.table.source.config.url.resolve())
                yield from self._site.parse(self.table, fetch)
            except (BadZipFile, zlib.error):
                raise DataError(f"{key} in the lake is damaged. Restore it from a backup.") from None

    def _keep(self, urls: list[str], key: str) -> bool:
        """A page may show what any table of the site has masked or erased, so then none is kept."""
        source, store = self.table.source, self.lake.store
        if not source.config.keep_originals or any(
            each.config.mask or PolicyFile(store, each).read().erased for each in source.tables.values()
        ):
            return False
        with TemporaryFile() as file:
            with closing(PageArchive(file, source.config.url.resolve(), is_new=True, packs=True)) as archive:
                for url in urls:
                    archive.add(url, self._site.fetch(url))
            store.put_file(key, file)
        return True

    def _keys(self, day: date) -> tuple[str, str]:
        """Of the day's last pages that the selectors fitted, and of the last that they did not."""
        stem = f"{table_folder('originals', self.table.source.name, self.table.name)}/ds={day}"
        return f"{stem}/pages.zip", f"{stem}/unmatched.zip"

    def _kept(self, day: date) -> str | None:
        keys = self._keys(day)
        stored = self.lake.store.sizes(keys[0].rpartition("/")[0])
        return next((key for key in keys if key in stored), None)
