"""Who is let in, what a reader sees, and where paths may lead."""

import re

import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.governance.test_sensitive import FAULTS, leaks, write_faults
from lakehouse_tests.portal.site import SECRET, Site
from lakehouse_tests.project import D1, D2, ProjectFolder

MARKUP = '<img src="x" onerror=alert(1)>'


@pytest.fixture
def project(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D2} 12:00")
    project = ProjectFolder(tmp_path / "project")
    project.source("shop", type="files", url="in", tables={"orders": {"path": "{ds}.csv"}})
    return project


def crawl(site):
    """Every page that links lead to."""
    pages, waiting = {}, ["/"]
    while waiting:
        if (path := waiting.pop()) not in pages:
            pages[path] = site.get(path)
            assert pages[path].status == 200, path
            waiting += [each.get("href").partition("#")[0] for each in pages[path].root.cssselect("a[href]")]
    return pages


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {"Host": "127.0.0.1:3001"}, 200),
        ("GET", {"Host": "shop.example:3001"}, 403),
        ("GET", {"Host": "localhost.shop.example"}, 403),
        ("GET", {"X-Forwarded-For": "192.0.2.1"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 200),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("POST", {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}, 400),
        ("POST", {"Origin": "http://localhost:3000"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("POST", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
    ],
)
def test_alone_it_refuses_other_hosts_and_other_sites(project, method, headers, status):
    reply = Site(project).client.open("/start", method=method, headers=headers, data={"selector": "none"})
    assert reply.status_code == status


@pytest.mark.parametrize(("secret", "user"), [("", "olga"), ("wrong", "olga"), (SECRET, "")])
def test_behind_the_proxy_it_believes_only_the_proxy(project, secret, user):
    headers = {"X-Lakehouse-Secret": secret, "X-Lakehouse-User": user}
    assert Site(project, "olga").client.get("/", headers=headers).status_code == 403
    assert (
        "needs LAKEHOUSE_PORTAL_SECRET"
        in project.cli("portal", "--behind-proxy", "127.0.0.1", status=2).output
    )


def test_a_reader_reaches_no_route_that_changes_and_without_edits_nobody_writes(project):
    reader, operator = Site(project, "rita"), Site(project, "olga", allows_edits=False)
    rules = [rule for rule in reader.client.application.url_map.iter_rules() if rule.endpoint != "read"]
    assert len(rules) > 10
    for rule in rules:
        path = re.sub("<.*?>", "1", rule.rule.replace("<path:name>", "sources/shop.yaml"))
        for method in rule.methods & {"GET", "POST"}:
            assert reader.client.open(path, method=method, headers=reader.headers).status_code == 403
        if "POST" in rule.methods and "launching" not in rule.endpoint:
            assert operator.post(path).status == 403


@pytest.mark.parametrize(
    "name",
    [
        ".env",
        "lakehouse.yaml",
        "sources/../.env",
        "sources/%2e%2e/lakehouse.yaml",
        "sources/link.yaml",
        "steps/env.sql",
    ],
)
def test_only_files_of_sources_and_steps_inside_the_project_open(project, name):
    site = Site(project)
    project.write(".env", "TOKEN=planted\n")
    (project.folder / "sources/link.yaml").symlink_to(project.write("../outside.yaml", "planted: 1"))
    (project.folder / "steps").mkdir()
    (project.folder / "steps/env.sql").symlink_to(project.folder / ".env")
    page = site.get(f"/edit/{name}")
    assert (page.status, "planted" in page.html) == (400, False)


@pytest.mark.parametrize(
    "place",
    [
        {"kind": "folder", "path": ".."},
        {"kind": "other", "url": "file://{parent}"},
        {"kind": "other", "url": "sqlite:///{parent}/a.db"},
    ],
)
def test_the_form_reads_no_folder_outside_the_project(project, place):
    project.write("../a.csv", "a\n1\n")
    place = {name: value.format(parent=project.folder.parent) for name, value in place.items()}
    assert "outside the project" in Site(project).post("/add", **place).text


def test_a_remask_is_not_started_unconfirmed(project):
    assert Site(project).post("/start", action="remask", selector="shop").status == 400


def test_a_reader_finds_no_sensitive_value_on_any_page(project):
    write_faults(
        project, [name for name, (options, *_) in FAULTS.items() if "checks" not in options], sensitive="pay"
    )
    project.run("--from", D1, "--to", D2, status=1)
    pages = crawl(Site(project, "rita"))
    assert f"/tables/loading.cast/{D1}" in pages
    assert leaks({path: page.text for path, page in pages.items()}) == {}
    assert (
        leaks({"report": project.folder.joinpath(project.cli("report", "--rows").output.strip()).read_text()})
        == {}
    )
    reads = {(row["who"].split()[0], row["table"], row["detail"]) for row in project.rows("audit")}
    assert ("rita", "loading.cast", "portal") in reads
    assert "report" in {detail for *_, detail in reads}
    assert leaks({"operator": Site(project, "olga").get(f"/tables/loading.cast/{D1}").text})


def test_users_text_stays_text_and_nothing_is_loaded_from_elsewhere(project):
    table = {
        "path": "{ds}.tsv",
        "description": MARKUP,
        "columns": {"n": "bigint"},
        "descriptions": {"n": MARKUP},
    }
    project.source("shop", type="files", url="in", description=MARKUP, tables={"заказы": table})
    project.write(f"in/{D1}.tsv", f"n\t{MARKUP}\n1\t{MARKUP}\n`{MARKUP}`\t2\n")
    project.write(f"in/{D2}.tsv", f"n\n{MARKUP}\n")
    project.run(status=1)
    site = Site(project)
    pages = [*crawl(site).values(), site.get(f"/catalogue?q={MARKUP}"), site.get(f"/runs?name={MARKUP}")]
    assert sum(MARKUP in page.text for page in pages) > 6
    for page in pages:
        assert [each.tag for each in page.root.cssselect("img, iframe, script, [src], [onerror]")] == [
            "script"
        ]
        assert not re.search(r"url\(|@import", page.html)
