"""Reads the rows of HTML tables, under the names in their headers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile, zip_longest

from selectolax.lexbor import LexborNode

from lakehouse.sources.web.markup import Document

_MOST_COLUMNS = 1000


@dataclass(slots=True)
class _Line:
    node_id: int
    cells: list[str | None]
    """A merged cell's text is in each place that it covers."""
    is_in_head: bool
    has_only_headings: bool
    is_one_cell: bool


@dataclass(frozen=True)
class HtmlTable:
    header: tuple[str, ...]
    rows: list[dict[str, str | None]]
    banners: int
    """Lines with one cell across all columns, which are no rows."""


def find_tables(document: Document, selector: str) -> Iterator[HtmlTable]:
    """The tables with a header. The selector may match them, elements around them, or some of their rows."""
    tables: dict[int, LexborNode] = {}
    chosen: set[int] = set()
    for node in document.tree.css(selector):
        above = node.parent if node.tag == "tr" else node
        table = above.parent if above and above.tag in ("thead", "tbody", "tfoot") else None
        tables |= {each.mem_id: each for each in ([table] if table else node.css("table"))}
        chosen |= {row.mem_id for row in node.css("tr")}
    nested: set[int] = set()
    for key, table in tables.items():
        # A table without a header may only lay out the page, around the one that is meant.
        if key not in nested and (found := _read(document, table, chosen)).header:
            nested |= {each.mem_id for each in table.css("table")}
            yield found


def _read(document: Document, table: LexborNode, chosen: set[int]) -> HtmlTable:
    lines = [
        line for part in table.iter() if part.tag in ("thead", "tbody") for line in _lines(document, part)
    ]
    banners = {id(line) for line in lines if line.is_one_cell and len(line.cells) > 1}
    plain = [line for line in lines if id(line) not in banners and any(line.cells)]
    head = [line for line in plain if line.is_in_head] or list(
        takewhile(lambda line: line.has_only_headings, plain)
    )
    names: list[str] = []
    for at in range(max((len(line.cells) for line in plain), default=0) if head else 0):
        words = dict.fromkeys(word for line in head for word in line.cells[at : at + 1] if word)
        name = " ".join(words) or f"column_{at + 1}"
        names.append(f"{name}_{at + 1}" if name in names else name)
    headings = [line.cells for line in head]
    rows = [
        dict(zip_longest(names, line.cells))
        for line in plain
        if line.node_id in chosen and line.cells not in headings
    ]
    return HtmlTable(
        tuple(names),
        rows,
        sum(id(line) in banners and line.node_id in chosen and not line.is_in_head for line in lines),
    )


def _lines(document: Document, part: LexborNode) -> Iterator[_Line]:
    from_above: dict[int, tuple[str | None, int]] = {}
    for node in (each for each in part.iter() if each.tag == "tr"):
        placed = {at: text for at, (text, _) in from_above.items()}
        from_above = {at: (text, left - 1) for at, (text, left) in from_above.items() if left != 1}
        cells, at = [each for each in node.iter() if each.tag in ("td", "th")], 0
        is_one_cell = len(cells) == 1 and not placed
        for cell in cells:
            text, spans = document.value(cell), cell.attributes
            while at in placed:
                at += 1
            height = _span(spans.get("rowspan"))  # 0 reaches to the end.
            for _ in range(min(_span(spans.get("colspan")) or 1, max(1, _MOST_COLUMNS - at))):
                placed[at] = text
                if height != 1:
                    from_above[at] = (text, height - 1)
                at += 1
        texts = [placed.get(at) for at in range(max(placed, default=-1) + 1)]
        has_only_headings = all(each.tag == "th" or not each.text().strip() for each in cells)
        yield _Line(node.mem_id, texts, part.tag == "thead", has_only_headings, is_one_cell)


def _span(written: str | None) -> int:
    return int(written) if written and written.strip().isdecimal() and len(written) < 9 else 1
