"""Rows in HTML pages, on a website of the benchmark's own."""

from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.wide.bench import Bench, Job, Load
from benchmarks.wide.tables import TABLE

_FIELDS = {"id": "@data-id", "name": "h2", "price": ".price", "stock": ".stock", "link": "a@href"}
_ITEM = (
    '<li class="product" data-id="{0}"><h2>Product {0}</h2><p class="price">{1}.99</p>'
    '<p class="stock">{2}</p><a href="/products/{0}">More</a></li>'
)
_LINE = "<tr><td>{0}</td><td>Product {0}</td><td>{1}.99</td><td>{2}</td><td>/products/{0}</td></tr>"
_HEADER = "".join(f"<th>{name}</th>" for name in _FIELDS)


def website(count: int, rows_a_page: int, *, as_table: bool = False) -> Job:
    def job(bench: Bench, folder: Path) -> Load:
        rows = max(bench.scaled(count), 2)
        starts = [*range(0, rows, min(rows_a_page, rows // 2)), rows]
        for start, end in pairwise(starts):
            row = _LINE if as_table else _ITEM
            body = "".join(row.format(number, number % 500, number % 17) for number in range(start, end))
            body = f"<table><tr>{_HEADER}</tr>{body}</table>" if as_table else f"<ul>{body}</ul>"
            link = f'<a class="next" href="{end}.html">Next</a>' if end < rows else ""
            (folder / f"{start}.html").write_text(f"<!doctype html><title>Products</title>{body}{link}")
        table: dict[str, Any] = {"path": "0.html", "next": "a.next", "max_pages": len(starts), "key": ["id"]}
        table |= {} if as_table else {"rows": "li.product", "fields": _FIELDS}
        source = {"type": "web", "url": bench.website(folder), "rate_limit": None, "tables": {TABLE: table}}
        return Load(source, datetime.now(UTC).date(), ["run"], rows, {TABLE: rows})

    job.__name__ = f"web_{'table' if as_table else 'list'}_{count}"
    return job
