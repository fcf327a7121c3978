"""Finds text, attributes and links in a page, which is parsed as a browser does it."""

import re
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode
from w3lib.encoding import html_to_unicode

from lakehouse.errors import DataError
from lakehouse.sources.web.pages import Page

_BLOCKS = "br, hr, p, div, li, dt, dd, tr, td, th, h1, h2, h3, h4, h5, h6, blockquote, pre, section, option"
_SET_APART = 'sup, sub, del, s, strike, ins, small, [hidden], [style*="display"][style*="none"]'
_EDGE = "\uffff"  # Unicode keeps it free for uses like this.
_BETWEEN_DIGITS = re.compile(rf"(?<=\d){_EDGE}+(?=\d)")
_ADDRESSES = ("href", "src")
_UNDECODED = "\ufffd"


class Document:
    def __init__(self, page: Page, encoding: str | None) -> None:
        self.url = page.url
        stated = f"text/html; charset={encoding}" if encoding else page.content_type
        self._encoding, text = html_to_unicode(stated, page.content)
        self._is_damaged = _UNDECODED in text and _UNDECODED.encode() not in page.content
        self.tree = LexborHTMLParser(text)
        for code in self.tree.css("script, style"):
            if code.first_child:
                code.first_child.decompose()
        base = self.tree.css_first("base[href]")
        self._base = _joined(page.url, base.attrs.sget("href")) if base else page.url

    def value(self, node: LexborNode, attribute: str = "") -> str | None:
        """The element's text with single spaces, or its attribute. None if that is empty."""
        text = (node.attrs.get(attribute) or "").strip() if attribute else _text(node)
        if self._is_damaged and _UNDECODED in text:
            raise DataError(f"'{self.url}' is not valid {self._encoding}. Set the source's `encoding`.")
        return (_joined(self._base, text) if attribute in _ADDRESSES else text) if text else None

    def links(self, selector: str) -> dict[str, str]:
        """The other pages that these elements, or links inside them, lead to. Each has its link's text."""
        found = {}
        for node in self.tree.css(selector):
            for link in node.css("[href]:not(svg *)"):
                if not link.attrs.sget("href").startswith("#"):
                    url = without_fragment(self.value(link, "href") or "")
                    if url.startswith(("http://", "https://")) and url != self.url:
                        found[url] = _text(link)
        return found


def inside(row: LexborNode, selector: str) -> list[LexborNode]:
    """The row itself counts only if nothing in it matches."""
    found = row.css(selector) if selector else [row]
    return [each for each in found if each.mem_id != row.mem_id] or found


def without_fragment(url: str) -> str:
    return url.partition("#")[0]


def _text(node: LexborNode) -> str:
    if (first := node.first_child) and (first.next or first.first_child):
        # Or the words on either side would run together, and a footnote's digit would join a number.
        for selector, edge in ((_BLOCKS, " "), (_SET_APART, _EDGE)):
            for inner in node.css(selector):
                if inner.mem_id != node.mem_id:
                    inner.insert_before(edge)
                    inner.insert_after(edge)
    if _EDGE in (text := node.text()):
        text = _BETWEEN_DIGITS.sub(" ", text).replace(_EDGE, "")
    return " ".join(text.split())


def _joined(base: str, link: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError:
        return link
