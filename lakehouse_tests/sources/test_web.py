"""`type: web`, against sites on loopback."""

import time
from datetime import datetime

import pytest

from lakehouse.config import days
from lakehouse.core import http
from lakehouse_tests.docs.manual import DOCS, blocks
from lakehouse_tests.orchestration.instance import materialize
from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.sources.api.conftest import Api, serving

PRODUCTS = {"path": "/list", "rows": "li", "fields": {"id": "b", "price": "i"}, "next": "a.next", "key": "id"}
PRICES = "SELECT id, price FROM shop.products ORDER BY id"


class Site(Api):
    """`pages` has a text, bytes or a whole answer for each path and `page` parameter."""

    def __init__(self, project):
        super().__init__(project)
        self.pages = {}
        self.answer = self._page

    @property
    def root(self):
        return self.url.removesuffix("/v1")

    def _page(self, call):
        page = self.pages.get(call.path + (f"?page={call.query['page']}" if "page" in call.query else ""))
        if page is None or isinstance(page, tuple):
            return page or (404, b"", {})
        return 200, page.encode() if isinstance(page, str) else page, {"Content-Type": "text/html"}

    def source(self, tables, **options):
        options = {"url": self.root, "rate_limit": "1000/s", "atomic": False, **options}
        self.project.source("shop", type="web", tables=tables, **options)

    def failures(self):
        return {
            each.split()[0].strip(":").partition(".")[2]: each for each in self.project.attempt().failures
        }

    def list(self, *pages, price="i"):
        for number, ids in enumerate(pages, 1):
            rows = "".join(f"<li><b>{each}</b><{price}>{each}0</{price}><u>x{each}</u>" for each in ids)
            link = f"<a class=next href='?page={number + 1}'>Next</a>" if number < len(pages) else ""
            self.pages["/list" + (f"?page={number}" if number > 1 else "")] = f"<ul>{rows}</ul>{link}"


@pytest.fixture
def today(monkeypatch):
    def set_day(day):
        monkeypatch.setattr(days, "now", lambda: datetime.fromisoformat(f"{day}T12:00Z"))

    set_day(D1)
    return set_day


@pytest.fixture
def site(tmp_path, monkeypatch, today):
    monkeypatch.setattr(http, "FIRST_BACKOFF_SECONDS", 0.001)
    with serving(Site(ProjectFolder(tmp_path, privacy_key="a key that is only for tests"))) as served:
        yield served


def kept(site):
    return sorted(path.name for path in site.project.folder.glob("lake/originals/**/*.zip"))


def test_the_manuals_example_loads(site, monkeypatch):
    (example,) = [each for each in blocks(DOCS / "sources/web.md") if each.file]
    site.project.write(example.file, f"{example.text}\nrate_limit: 1000/s")
    monkeypatch.setenv("PRICES_URL", site.root)
    item = "<li class=product><h2>{0}</h2><span class=price>{1}</span><a href='p/{0}#top'>More</a>"
    site.pages = {
        "/catalogue": item.format("Tea", "3.50") + "<a class=next href='?page=2'>Next</a>",
        "/catalogue?page=2": item.format("Rum", "21.00") + "<a class=next href='#'>Next</a>",
        "/p/Tea": "<p id=sku>T-1</p><i class=tag>hot</i><i class=tag>green</i>",
        "/p/Rum": "<p id=sku>R-2</p><i class=tag>strong</i>",
        "/rates": "<table id=rates><tr><th>Code<th>Per euro<tr><td>USD<td>1.09</table>",
    }
    site.project.run()
    assert site.project.sql(
        "SELECT name, price::double, sku, count(*) FROM prices.products JOIN prices.details d "
        "ON link = _parent__link JOIN prices.details__tags t ON t._parent_id = d._row_id "
        "GROUP BY ALL ORDER BY 1"
    ) == [("Rum", 21, "R-2", 1), ("Tea", 3.5, "T-1", 2)]
    assert site.project.sql("SELECT code, per_euro::double FROM prices.rates") == [("USD", 1.09)]
    assert len(site.calls) == len(site.pages) + 1
    site.project.cli("verify", "--source")


def test_a_run_from_dagster_follows_the_site_and_keeps_the_rows_when_a_selector_breaks(site, today):
    site.source({"products": PRODUCTS})
    site.list([1, 2], [3])
    assert materialize(site.project, D1).success
    today(D2)
    site.list([1], [4])
    assert materialize(site.project, D2).success
    assert site.project.sql(PRICES) == [(1, 10), (4, 40)]
    today(D3)
    site.list([1], [5], price="em")
    assert not materialize(site.project, D3).success
    assert site.project.sql(PRICES) == [(1, 10), (4, 40)]


def test_digits_that_a_page_sets_apart_do_not_join_a_number(site):
    cells = {
        "7.25<sup>1</sup>": "7.25 1",
        "<del>10</del><ins>8</ins>": "10 8",
        "<span style='display: none'>000</span>5": "000 5",
        "H<sub>2</sub>O": "H2O",
        "<b>12</b><small>.50</small>": "12.50",
    }
    site.pages = {"/t": "<table><tr><th>Value" + "".join(f"<tr><td>{each}" for each in cells)}
    site.source({"t": {"path": "t"}})
    site.project.run()
    assert site.project.sql("SELECT value FROM shop.t ORDER BY _row_id") == [
        (each,) for each in cells.values()
    ]


def test_tables_text_and_encodings(site):
    site.pages = {
        "/merged": "<table><tr><td><table><thead><tr><th rowspan=2>Land<th colspan=2>Sales<tr><th>old<th>new"
        "<tbody><tr><td colspan=3>Europe<tr><td rowspan=2>FR<td>1<td>2<tr><td>3<td>4"
        "<tr><th>Land<th>old<th>new<tr><th>DE<td><td>5<tfoot><tr><td>All<td>4<td>11</table></table>",
        "/text": "<base href='/a/'><div id=7>a<b>b</b><br>c&nbsp;<script>x</script><p>d</p><div>e</div>"
        "<a href=' b?x=1&amp;y=2 '></a></div>",
        "/meta": "<meta charset=windows-1251><p>Привет".encode("cp1251"),
        "/header": (200, "<p>€ é".encode("cp1252"), {"Content-Type": "text/html; charset=ISO-8859-1"}),
        "/unstated": "<p>é".encode("cp1252"),
    }
    fields = {"id": "@id", "whole": "", "part": "div", "link": "a@href"}
    encoded = {name: {"path": name, "fields": {"p": "p"}} for name in ("meta", "header", "unstated")}
    site.source(
        {"merged": {"path": "merged"}, "text": {"path": "text", "rows": "div[id]", "fields": fields}}
        | encoded
    )
    [(name, message)] = site.failures().items()
    assert (name, "Set the source's `encoding`" in message) == ("unstated", True)
    sql = site.project.sql
    assert sql("SELECT land, sales_old, sales_new FROM shop.merged ORDER BY 3") == [
        ("FR", 1, 2),
        ("FR", 3, 4),
        ("DE", None, 5),
    ]
    assert sql("SELECT id, whole, part, link FROM shop.text") == [
        (7, "ab c d e", "e", f"{site.root}/a/b?x=1&y=2")
    ]
    assert sql("SELECT p FROM shop.meta UNION ALL SELECT p FROM shop.header") == [("Привет",), ("€ é",)]
    site.source({"unstated": encoded["unstated"]}, encoding="cp1252")
    site.project.run()
    assert sql("SELECT p FROM shop.unstated") == [("é",)]


LINK = "<a class=next href='?page={}'>Next</a>"
ROW = "<li><b>{0}</b><i>{0}0</i></li>"
# The page that changes, what the run says, and the options and ids with which the change is right.
CHANGES = {
    "rows": ("?page=3", "<p>Nothing here", "matches nothing", {"empty": "p"}, [1, 2]),
    "gap": ("?page=2", "<p>Nothing here" + LINK.format(3), "matches nothing", {"empty": "p"}, [1, 3]),
    "first_next": ("", ROW.format(1), "no link to a second page", {"optional": "next"}, [1]),
    "later_next": ("?page=2", ROW.format(2) + "<a href='?page=3'>Next</a>", "reads 'Next'",
                   {"optional": "next"}, [1, 2]),
    "loop": ("?page=3", ROW.format(3) + LINK.format(2), "in a loop", {"optional": "next"}, [1, 2, 3]),
    "same_rows": ("?page=3", ROW.format(2) + LINK.format(4), "in a loop", {"optional": "next"}, [1, 2]),
    "gone": ("?page=3", None, "status 404", {"empty_on": [404]}, [1, 2]),
    "field": ("?page=3", "<li><b>3</b>" * 10, "`price` (`i`) has no value", {"optional": "price"}, [1, 2, 3]),
}  # fmt: skip


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_fails_the_day_and_deletes_nothing_until_it_is_called_right(site, today, change):
    page, text, said, options, ids = CHANGES[change]
    site.list([1], [2], [3])
    site.source({"products": PRODUCTS})
    site.project.run()
    today(D2)
    site.pages[f"/list{page}"] = text
    assert said in site.failures()["products"]
    assert site.project.sql(PRICES) == [(1, 10), (2, 20), (3, 30)]
    site.source({"products": PRODUCTS | options})
    site.project.run()
    assert [row[0] for row in site.project.sql(PRICES)] == ids


def test_past_days_are_read_again_without_the_site(site, today):
    table = PRODUCTS | {"load": "snapshot"}
    site.source({"products": table})
    site.list([1], [2])
    site.project.run()
    today(D2)
    site.list([1], [3], price="em")
    assert f"--date {D2} --refresh" in site.failures()["products"]
    today(D3)
    site.source({"products": table | {"fields": {"id": "b", "price": "em"}}})
    site.project.run()
    site.calls.clear()
    assert "`price` (`em`) has no value" in site.project.run("--from", D1, "--to", D2, "--refresh", status=1)
    days = "SELECT _ds, sum(price)::int FROM shop.products GROUP BY 1 ORDER BY 1"
    assert site.project.sql(days) == [(D1, 30), (D2, 40), (D3, 40)]
    site.source({"products": table | {"fields": {"id": "b", "price": "em, i", "code": "u"}}})
    site.project.run("--date", D1, "--refresh")
    assert site.project.sql(f"SELECT code FROM shop.products WHERE _ds = '{D1}' ORDER BY 1") == [
        ("x1",),
        ("x2",),
    ]
    assert site.calls == []
    site.project.cli("verify")
    next(site.project.folder.glob(f"lake/originals/**/ds={D1}/pages.zip")).write_text("cut")
    assert "is damaged" in site.project.run("--date", D1, "--refresh", status=1)


@pytest.mark.parametrize("way", ["mask", "forget"])
def test_no_page_outlives_a_mask_or_an_erasure_in_any_table(site, today, way):
    site.list([1], [2])
    tables = {"products": PRODUCTS, "codes": {"path": "list", "fields": {"code": "u"}}}
    site.source(tables)
    site.project.run()
    assert kept(site) == ["pages.zip"] * 2
    if way == "mask":
        site.source(tables | {"products": PRODUCTS | {"mask": {"price": "redact"}}})
        site.project.cli("rebuild", "shop.products", "--remask")
    else:
        site.project.cli("forget", "shop.products", "--where", "id=2", "--yes")
    assert kept(site) == []
    today(D2)
    site.project.run()
    assert "has no pages" in site.project.run("--date", D1, "--refresh")
    assert kept(site) == []
    assert site.project.sql(PRICES) == (
        [(1, "[redacted]"), (2, "[redacted]")] if way == "mask" else [(1, 10)]
    )
    site.project.cli("verify")


def test_robots_are_obeyed_also_after_a_redirect(site, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    site.pages = {
        "/robots.txt": "User-agent: *\nDisallow: /*/secret$\nCrawl-delay: 70",
        "/open": "<p>a",
        "/a/secret": "<p>b",
        "/moved": (302, b"", {"Location": "/a/secret"}),
    }
    tables = {name: {"path": name, "fields": {"p": "p"}} for name in ("open", "moved")}
    site.source(tables)
    assert [(name, "robots.txt forbids" in said) for name, said in site.failures().items()] == [
        ("moved", True)
    ]
    assert "/a/secret" not in [call.path for call in site.calls]
    assert len([each for each in pauses if each > 35]) == 2
    site.pages["/robots.txt"] = (503, b"", {})
    site.calls.clear()
    site.project.run(status=1)
    assert {call.path for call in site.calls} == {"/robots.txt"}
    site.source(tables, robots=False)
    site.project.run()
    assert site.project.sql("SELECT p FROM shop.moved") == [("b",)]


def test_another_host_must_be_listed_and_gets_no_credentials(site):
    with serving(Site(None)) as other:
        other.pages["/list"] = ROW.format(2)
        page = ROW.format(1) + f"<a class=next href='{other.root}/list'>Next</a>"
        site.pages["/list"] = (200, page.encode(), {"Set-Cookie": "session=s3cret-cookie"})
        login = {"auth": {"type": "bearer", "token": "s3cret-token"}, "headers": {"X-Key": "s3cret-key"}}
        site.source({"products": PRODUCTS}, **login)
        assert "list it under `hosts`" in site.failures()["products"]
        assert other.calls == []
        site.source({"products": PRODUCTS}, hosts=[other.root.removeprefix("http://")], **login)
        site.project.run()
    assert site.project.sql(PRICES) == [(1, 10), (2, 20)]
    assert site.calls[-1].headers["Authorization"] == "Bearer s3cret-token"
    assert [call.path for call in other.calls] == ["/robots.txt", "/list"]
    assert "s3cret" not in repr(other.calls)


def test_limits_and_ambiguous_selectors(site):
    site.list([1], [2], [3])
    site.pages |= {
        "/huge": "<p>" + "a" * 2**20,
        "/two": "<table><tr><th>a<tr><td>1</table><table><tr><th>b<tr><td>2</table>",
        "/links": ROW.format(1) + LINK.format(2) + LINK.format(3),
        "/p/1": "<p>ann@example.com",
    }
    site.source(
        {
            "products": PRODUCTS,
            "long": PRODUCTS | {"max_pages": 2},
            "huge": {"path": "huge", "fields": {"p": "p"}},
            "two": {"path": "two"},
            "links": PRODUCTS | {"path": "links"},
            "private": {
                "parent": "products",
                "path": "p/{parent.id}",
                "fields": {"p": "p"},
                "sensitive": "p",
            },
        },
        max_response_mb=1,
    )
    expected = {
        "long": "more than 2 pages",
        "huge": "larger than 1 MB",
        "two": "different headers",
        "links": "2 different links",
        "private": "status 404 for '…'",
    }
    failures = site.failures()
    assert {name: expected[name] in said for name, said in failures.items()} == dict.fromkeys(expected, True)


def test_bad_options_are_named(site):
    site.source(
        {
            "a": {"rows": "li >> b"},
            "b": {"fields": {"x": "a[@href"}},
            "c": {"path": "/{ds}"},
            "d": {"parent": "a"},
            "e": {"fields": {"price": "i"}, "optional": "prize"},
        },
        encoding="klingon",
    )
    said = site.project.cli("validate", status=2).output
    for part in (
        "`li >> b` is not a CSS",
        "`a[` is not a CSS",
        "name a day",
        "go together",
        "mean 'price'",
        "not an encoding",
    ):
        assert part in said


def test_a_lost_column_or_an_error_page_with_a_heading_empties_no_values(site, today):
    site.list([1], [2])
    site.pages |= {f"/p/{each}": "<h1>Tea</h1><p>hot</p><b>1</b>" for each in (1, 2)}
    site.pages["/rates"] = "<table><tr><th>Code<th>Rate<tr><td>USD<td>2</table>"
    details = {"parent": "products", "path": "p/{parent.id}", "fields": {"name": "h1", "tag": "p", "n": "b"}}
    tables = {"products": PRODUCTS, "details": details, "rates": {"path": "rates"}}
    site.source(tables)
    site.project.run()
    today(D2)
    site.pages["/p/2"] = "<h1>Are you human?</h1>"
    site.pages["/rates"] = "<table><tr><th>Code<th>Bid<tr><td>USD<td>3</table>"
    failures = site.failures()
    assert "`tag` (`p`) has no value" in failures["details"]
    assert "no longer has `Rate`" in failures["rates"]
    assert site.project.sql("SELECT name, rate FROM shop.details, shop.rates") == [("Tea", 2)] * 2
    site.pages["/p/2"] = "<h1>Rum</h1><b>2</b>"
    site.source(tables | {"rates": {"path": "rates", "optional": "Rate"}})
    assert "`tag` has no value in 1 of 2 rows" in site.project.run()
    assert site.project.sql("SELECT name, bid FROM shop.details, shop.rates ORDER BY 1") == [
        ("Rum", 3),
        ("Tea", 3),
    ]
