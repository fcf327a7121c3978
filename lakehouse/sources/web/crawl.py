"""Walks through a table's pages, and notices selectors that have stopped matching."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, urljoin

from lakehouse.config.project import Table
from lakehouse.config.sources.api import PARENT_FIELD
from lakehouse.config.sources.web import WebTable, split_field
from lakehouse.core.columns.names import fold
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import DataError
from lakehouse.sources.api.request import join_url
from lakehouse.sources.web.markup import Document, inside, without_fragment
from lakehouse.sources.web.pages import Page
from lakehouse.sources.web.tables import find_tables

Row = dict[str, Any]
_ROWS_THAT_TELL = 10  # On a page with fewer, a field may be lacking by chance.
_ENDS_ANYWHERE = "If the pages really end there, set `optional: [next]`."


class MismatchError(DataError):
    """The pages came, and the selectors do not fit them."""


class Crawl:
    """One reading of a table. It goes on after a mismatch, so that all its pages can be kept."""

    def __init__(
        self, table: Table[WebTable], fetch: Callable[[str], Page], columns: Iterable[str] = ()
    ) -> None:
        """`columns` are those that an HTML table has had so far."""
        self._unseen = set(columns) - set(table.config.optional)
        self._table = table
        self._config = table.config
        self._fetch = fetch
        self._site = table.source.config.url.resolve()
        self._fields = {
            name: (*split_field(each if isinstance(each, str) else each[0]), not isinstance(each, str))
            for name, each in table.config.fields.items()
        }
        self._required = [name for name in self._fields if name not in table.config.optional]
        self._lacking: Counter[str] = Counter()
        self._count = self._left_out = self._followed = 0
        self._fault: str | None = None
        self.warnings: list[str] = []

    def rows(self, needed: list[str] | None = None) -> Iterator[Row]:
        """A child names the fields that it needs, and the others may then be broken."""
        if needed is not None:
            self._required = [name for name in self._required if name in needed]
        for url, parent in self._first_pages():
            for row in self._listing(url):
                yield {"_parent": parent, **row} if parent else row
        for name in self._required:
            if self._lacking[name] == self._count > 0:
                self._note_lacking(name, f"any of the {self._count:,} rows")
            elif self._lacking[name]:
                self.warnings.append(
                    f"The field `{name}` has no value in {self._lacking[name]:,} of {self._count:,} rows. "
                    "If that is right, list it under `optional`."
                )
        if self._unseen and self._count:
            self._note(
                f"The table's header no longer has `{'`, `'.join(sorted(self._unseen))}`. If that is right, "
                "list it under `optional`. To keep a column whose heading has changed, give `fields`."
            )
        if self._config.next and self._count and not self._followed:
            self._note_ending(f"`next` (`{self._config.next}`) finds no link to a second page.")
        if self._left_out:
            why = "none of the `fields`" if self._fields else "one cell across the table"
            self.warnings.append(
                f"{self._left_out:,} elements were left out, since they have {why}. "
                "If they are no rows, make `rows` pass over them."
            )
        if self._fault:
            raise MismatchError(self._fault if needed is None else f"In {self._table}: {self._fault}")

    def check(self) -> None:
        next(self.rows(), None)
        if self._fault:
            raise MismatchError(self._fault)

    def _first_pages(self) -> Iterator[tuple[str, Row]]:
        path = self._config.path.resolve() if self._config.path else ""
        if self._config.parent is None:
            yield join_url(self._site, path) if path else self._site, {}
            return
        parent = self._table.source.tables[fold(self._config.parent)]
        names, seen = sorted(set(PARENT_FIELD.findall(path))), set()
        for row in Crawl(parent, self._fetch).rows(names):
            for name in names:
                if isinstance(row.get(name), list):
                    raise DataError(f"`{name}` of {parent} is a list. Make its links a table's `rows`.")
                if name not in row:
                    self._note(f"A row of {parent} has no field `{name}`. {did_you_mean(name, row)}")
            values = {name: row.get(name) for name in names}
            if None not in values.values() and (identity := tuple(values.values())) not in seen:
                seen.add(identity)
                yield self._address(path, values), values

    def _address(self, path: str, values: Row) -> str:
        if link := PARENT_FIELD.fullmatch(path):
            return urljoin(self._site, values[link[1]])
        if {".", ".."} & set(values.values()):
            raise DataError(f"A parent of {self._table} has dots where the path needs a name.")
        return join_url(self._site, PARENT_FIELD.sub(lambda name: quote(values[name[1]], safe=""), path))

    def _listing(self, url: str) -> Iterator[Row]:
        """The rows of a page, and of those that `next` leads to."""
        config, label, url = self._config, "", without_fragment(url)
        seen: set[str] = set()
        before: list[Row] | None = None
        headers: set[tuple[str, ...]] = set()
        for _ in range(config.max_pages):
            page = self._fetch(url)
            if page.status in config.empty_on:
                return
            if page.status != 200:
                raise DataError(
                    f"The site has the status {page.status} for '{url}'. Check `path` and the credentials. "
                    f"If it means that there are no rows, set `empty_on: [{page.status}]`."
                )
            document = Document(page, self._table.source.config.encoding)
            rows = self._selected(document) if self._fields else self._tabulated(document, headers)
            if page.url in seen or (rows and rows == before and not self._fault):
                self._note_ending(f"`next` goes in a loop: '{url}' repeats an earlier page.")
                return
            seen |= {url, page.url}
            self._count += len(rows)
            yield from rows
            # Some sites offer a next page for ever, so two in a row that are rightly empty end it.
            if not config.next or (rows == before == [] and not self._fault):
                return
            before = rows
            if not (links := document.links(config.next)):
                self._confirm_end(document, label, seen)
                return
            if len(links) > 1:
                self._note(f"`next` (`{config.next}`) finds {len(links)} different links on '{url}'.")
                return
            [(url, label)] = links.items()
            self._followed += 1
        self._note(f"`next` leads through more than {config.max_pages:,} pages. Raise `max_pages`.")

    def _confirm_end(self, document: Document, label: str, seen: set[str]) -> None:
        """A last page has no link to a new page that reads like the one that led to it."""
        if label:
            usable = "a:not(.disabled, .disabled *, [aria-disabled=true])"
            if any(text == label and url not in seen for url, text in document.links(usable).items()):
                self._note_ending(
                    f"`next` (`{self._config.next}`) finds no link on '{document.url}', which has one "
                    f"that reads '{label}'."
                )

    def _selected(self, document: Document) -> list[Row]:
        rows, selector = [], self._config.rows or "html"
        for node in {each.mem_id: each for each in document.tree.css(selector)}.values():
            row: Row = {}
            for name, (inner, attribute, is_list) in self._fields.items():
                values = (text for each in inside(node, inner) if (text := document.value(each, attribute)))
                first = None if is_list else next(values, None)
                row[name] = list(values) if is_list else first
            if any(row.values()):
                rows.append(row)
            elif self._config.rows and node.text().strip() and not node.css_first("th"):
                self._left_out += 1  # A spacer, or a table's header, is not worth a warning.
        if not rows:
            self._note_empty(document, f"`rows` (`{selector}`) matches nothing with any of the `fields`")
        lacking = {name: sum(not row[name] for row in rows) for name in self._required}
        self._lacking.update(lacking)
        absent = [name for name, count in lacking.items() if count == len(rows) > 0]
        # An error page may well have one of the fields, such as a heading.
        if absent and (len(rows) >= _ROWS_THAT_TELL or 2 * len(absent) > max(2, len(lacking))):
            self._note_lacking(absent[0], f"any row of '{document.url}'")
        return rows

    def _tabulated(self, document: Document, headers: set[tuple[str, ...]]) -> list[Row]:
        selector = self._config.rows or "table"
        tables = list(find_tables(document, selector))
        headers.update(each.header for each in tables)
        self._unseen.difference_update(*headers)
        if len(headers) > 1:
            self._note(
                f"`rows` (`{selector}`) finds tables with different headers, the last on '{document.url}'. "
                "Make it match only one, or give `fields`."
            )
        self._left_out += sum(each.banners for each in tables)
        if not (rows := [row for each in tables for row in each.rows]):
            what = "rows under a header of <th> cells (another table needs `fields`)"
            self._note_empty(document, f"`rows` (`{selector}`) finds no {what}")
        return rows

    def _note_empty(self, document: Document, problem: str) -> None:
        if not (self._config.empty and document.tree.css_first(self._config.empty)):
            self._note(
                f"{problem} on '{document.url}'. The site may have changed, or sent a login or error page. "
                "If a page may have no rows, set `empty` to an element that such a page has."
            )

    def _note_lacking(self, name: str, where: str) -> None:
        selector, attribute, _ = self._fields[name]
        self._note(
            f"The field `{name}` (`{selector}{attribute and '@'}{attribute}`) has no value in {where}. "
            "Mend its selector, or list it under `optional`."
        )

    def _note_ending(self, problem: str) -> None:
        if "next" not in self._config.optional:
            self._note(f"{problem} {_ENDS_ANYWHERE}")

    def _note(self, fault: str) -> None:
        self._fault = self._fault or fault
