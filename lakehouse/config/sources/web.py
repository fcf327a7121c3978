"""The options of `type: web`: rows in the HTML pages of a website."""

import codecs
import re
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from lakehouse.config.days import names_a_day
from lakehouse.config.model import Deferred, Names
from lakehouse.config.sources.api import PARENT_FIELD, HttpSource, PerSecond, check_privacy
from lakehouse.config.table import TableConfig
from lakehouse.core.suggestions import did_you_mean

_ATTRIBUTE = re.compile(r"(?s)(.*?)\s*(?:(?<!\\)@([\w:.-]+))?")


def split_field(written: str) -> tuple[str, str]:
    """The selector and the attribute of `a@href`. Either may be empty."""
    parts = _ATTRIBUTE.fullmatch(written.strip())
    assert parts
    return parts[1], (parts[2] or "").lower()


def _check_selector(selector: str) -> str:
    with suppress(ImportError):  # The reader says what to install.
        from selectolax.lexbor import LexborHTMLParser, SelectolaxError

        try:
            LexborHTMLParser("").css(selector)
        except SelectolaxError:
            raise ValueError(f"`{selector}` is not a CSS selector") from None
    return selector


def _check_field(written: str | tuple[str, ...]) -> str | tuple[str, ...]:
    first, *others = [written] if isinstance(written, str) else written or ["", ""]
    if others:
        raise ValueError('a list has one selector, such as [li] or ["h2, h3"]')
    if selector := split_field(first)[0]:
        _check_selector(selector)
    return written


Selector = Annotated[str, Field(min_length=1, title="CSS selector"), AfterValidator(_check_selector)]
FieldSelector = Annotated[str | tuple[str, ...], AfterValidator(_check_field)]


class WebTable(TableConfig):
    path: Deferred | None = None
    """The first page, added to the source's `url`. By default, `url` itself."""
    rows: Selector | None = None
    """The elements that are rows: by default, the whole page. Without `fields`, the HTML table."""
    fields: dict[str, FieldSelector] = Field({}, title="map of CSS selector")
    """Each field's element in a row: `h2` for its text, `a@href` for an attribute, `[li]` for a list."""
    next: Selector | None = None
    """The link to the next page."""
    parent: str | None = None
    """Reads a page for each row of that table, whose fields are `{parent.FIELD}` in `path`."""
    optional: Names = ()
    """Fields or columns that may be missing, and `next` if the pages may end anywhere."""
    empty: Selector | None = None
    """An element that shows a page without rows to be right, such as `p.no-results`."""
    empty_on: tuple[int, ...] = ()
    """HTTP statuses that mean no rows, such as `[404]`."""
    max_pages: int = Field(1000, gt=0)
    """The day fails if `next` leads through more pages than this."""

    @property
    def template(self) -> str:
        return self.path.written if self.path else ""

    @property
    def holds_everything(self) -> bool:
        return True

    @property
    def parent_table(self) -> str | None:
        return self.parent

    @field_validator("next", mode="before")
    @classmethod
    def _allow_href(cls, written: object) -> object:
        return written.removesuffix("@href") if isinstance(written, str) else written

    @model_validator(mode="after")
    def _check_pages(self) -> Self:
        if names_a_day(self.template):
            raise ValueError("a website is read as it is now, so `path` cannot name a day")
        if bool(self.parent) != bool(PARENT_FIELD.search(self.template)):
            raise ValueError('`parent` and a `path` such as "{parent.link}" go together')
        for name in self.optional if self.fields else ():
            if name not in (known := [*self.fields, "next"]):
                raise ValueError(f"`optional` has '{name}', which is no field. {did_you_mean(name, known)}")
        return self


class WebSource(HttpSource[WebTable]):
    icon = "html5"
    keeps_pages = True

    type: Literal["web"]
    """The HTML pages of a website."""
    url: Deferred
    """The site's address. Credentials go to this host alone."""
    hosts: Names = ()
    """Other hosts that links and redirects may lead to, such as `www.example.com`."""
    rate_limit: PerSecond | None = Field("1/s", validate_default=True)
    """The most requests that a run makes, such as `10/s` or `100/m`. robots.txt may ask for fewer."""
    max_response_mb: int = Field(16, gt=0)
    """The most megabytes in one page, unpacked."""
    robots: bool = True
    """Obeys robots.txt. `false` is for a site whose owner lets you read it."""
    encoding: str | None = None
    """The pages' encoding, in place of the one they state. If they state none, UTF-8."""
    keep_originals: bool = True
    """Copies each day's pages to the lake, so that `--refresh` can read them again."""

    @property
    def is_website(self) -> bool:
        return True

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"'{name}' is not an encoding, such as utf-8 or cp1252") from None

    @model_validator(mode="after")
    def _check_parents(self) -> Self:
        for name, table in self.tables.items():
            for parent in self._ancestors(name)[:1]:
                check_privacy(name, table.template, table, parent)
                for field in PARENT_FIELD.findall(table.template) if parent.fields else ():
                    if field not in parent.fields:
                        hint = did_you_mean(field, parent.fields)
                        raise ValueError(f"the parent of '{name}' has no field '{field}'. {hint}")
        return self
