"""Edits and uploads at their edges. The browser tests take each of them from end to end."""

import io
import os
import subprocess

import openpyxl
import pytest

from lakehouse_tests.portal.site import Site
from lakehouse_tests.project import ProjectFolder

FILE = "sources/shop.yaml"
SOURCE = """\
# Kept by finance.
type: files
url: in
tables:
  orders: # one file, whole
    path: orders.csv
    key: [id]
  inbox: {path: "inbox/*.csv"}
  daily: {path: "daily/{ds}.csv"}
"""


@pytest.fixture
def project(tmp_path):
    project = ProjectFolder(tmp_path / "project")
    project.today = str(project.load().today())
    project.settings(start_date=project.today)
    project.write(FILE, SOURCE)
    project.write("in/orders.csv", "id,email\n1,a@b.c\n")
    project.run("shop.orders")
    return project


def written(project, name=FILE):
    return (project.folder / name).read_bytes().decode()


def upload(site, name, content, table=""):
    return site.post("/upload", file=(io.BytesIO(content), name), table=table)


def load(site, page, **answers):
    """Confirms an upload, and waits for its run."""
    page = site.post(page.path, **page.fields() | answers) if answers else page
    started = site.post(page.path, **page.fields(), save="")
    assert "Succeeded" in site.get(started.path).text


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("key: [id]", "key: [email]", "shop.orders needs a rebuild, since key changed"),
        ("key: [id]", "key: [id]\n    mask: {email: hash}", "shop.orders needs a remask"),
        ("key: [id]", "key: [id]\n    drop: email", "cleans and loads every day of shop.orders again"),
        ("key: [id]", "key: [id]\n    encoding: cp1252", "reads the files of shop.orders again"),
        ("key: [id]", "key: [id]\n    description: Orders", "Nothing that is stored has to be"),
        ('  inbox: {path: "inbox/*.csv"}\n', "", "shop.inbox will no longer be loaded"),
        ("url: in", "url: in\nstart_date: 2099-01-01", "Rows could be missed or loaded twice"),
        ("key: [id]", "kye: [id]", "7 kye: [id]tables.orders.kye: unknown option. Did you mean 'key'?"),
    ],
)
def test_a_review_says_what_will_follow_and_writes_nothing(project, old, new, said):
    assert said in Site(project).edit(FILE, old, new).text
    assert written(project) == SOURCE


def test_a_stale_or_unreviewed_edit_is_refused(project):
    site = Site(project)
    mine, theirs = site.edit(FILE, "finance", "me"), site.edit(FILE, "finance", "them")
    site.post(mine.path, **mine.fields() | {"text": SOURCE.replace("[id]", "[email]"), "save": ""})
    assert written(project) == SOURCE
    saved = site.save(theirs)
    refused = site.save(mine)
    assert (refused.status, "Kept by me" in refused.fields()["text"]) == (409, True)
    project.write(FILE, SOURCE.replace("finance", "a third"))
    assert site.post(f"{saved.path}/undo").status == 400
    assert "a third" in written(project)


def test_a_save_is_audited_and_committed_alone_and_can_be_undone(project):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", project.folder, *arguments], text=True).splitlines()

    os.environ.pop("GIT_AUTHOR_NAME", None)
    project.write(FILE, SOURCE.replace("\n", "\r\n"))
    git("init", "--quiet")
    git("add", "lakehouse.yaml")
    site = Site(project, "olga")
    saved = site.save(site.edit(FILE, "finance", "sales"))
    assert written(project) == SOURCE.replace("finance", "sales").replace("\n", "\r\n")
    assert git("log", "--format=%an: %s", "--name-only") == [f"olga: {FILE}: Edit shop.yaml", "", FILE]
    site.post(f"{saved.path}/undo")
    assert written(project) == SOURCE.replace("\n", "\r\n")
    entries = [(row["who"].split()[0], row["action"], row["table"]) for row in project.rows("audit")]
    assert entries == [("olga", "edit", "shop")] * 2


def test_a_password_that_is_typed_into_a_file_goes_to_env(project):
    project.source("crm", type="sql", url="postgresql://ann@db/crm", tables=["people"])
    site = Site(project)
    pages = [site.save(site.edit("sources/crm.yaml", "ann@", "ann:hunter22@"))]
    assert "ann:${CRM_PASSWORD}@db" in written(project, "sources/crm.yaml")
    pages += [site.post("/variables/sources/crm.yaml", variable="CRM_PASSWORD", value="hunter/23")]
    assert project.load().sources["crm"].config.url.resolve() == "postgresql://ann:hunter%2F23@db/crm"
    assert site.post("/variables/sources/crm.yaml", variable="PATH", value="x").status == 400
    kept = [path.read_text() for path in project.folder.rglob("*.json")]
    assert not any(
        "hunter" in each
        for each in [*kept, *(page.html for page in [*pages, site.get("/edit/sources/crm.yaml")])]
    )


def test_a_steps_sql_can_be_edited(project):
    project.write("steps/tidy.yaml", "sql: sql/tidy.sql\n")
    project.write("sql/tidy.sql", "select 1 -- </textarea>\n")
    site = Site(project)
    site.save(site.edit("sql/tidy.sql", "1", "2"))
    assert written(project, "sql/tidy.sql") == "select 2 -- </textarea>\n"


def test_a_workbook_with_two_like_sheets_asks_which(project):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for sheet, amount in ((book.active, 1), (book.create_sheet("May"), 2)):
        sheet.append(["item", "amount"])
        sheet.append(["pens", amount])
    book.save(file)
    site = Site(project)
    page = upload(site, "Plan.xlsx", file.getvalue())
    assert page.texts(".problem select option") == ["Choose…", "Sheet", "May"]
    site.post(page.path, **page.fields(), save="")
    assert not (project.folder / "uploads").exists()
    load(site, page, sheet="May", load="replace")
    assert project.sql("SELECT item, amount FROM uploads.plan") == [("pens", 2)]


def test_an_upload_lands_where_its_table_looks_and_an_answer_keeps_the_comments(project):
    site = Site(project)
    project.write("in/inbox/a.csv", "n\n1\n")
    load(site, upload(site, "../../a.csv", b"n\n2\n", "shop.inbox"))
    assert project.sql("SELECT n, _file FROM shop.inbox ORDER BY n") == [
        (1, "inbox/a.csv"),
        (2, "inbox/a_2.csv"),
    ]
    page = upload(site, "x.CSV", b"paid\n01/02/2024\n", "shop.daily")
    assert "Which day is 01/02/2024?" in page.text
    load(site, page, date_order="mdy")
    assert project.sql("SELECT paid, _ds FROM shop.daily") == [("2024-01-02", project.today)]
    assert written(project) == SOURCE.replace('{ds}.csv"}', '{ds}.csv", date_order: mdy}')


@pytest.mark.parametrize(
    ("name", "content", "table", "said"),
    [
        ("run.py", b"a\n1\n", "", "Choose a CSV file or a workbook"),
        ("big.csv", b"a\n" * 600, "", "larger than 1.0KB"),
        ("huge.csv", b"a\n" * 60_000, "", "larger than 1.0KB"),
        ("empty.csv", b"", "", "has no rows"),
        ("fake.xlsx", b"a\n1\n", "", "It would not load like this"),
        ("a.tsv", b"id\n1\n", "shop.orders", "shop.orders reads .csv files"),
        ("a.csv", b"number\n1\n", "shop.orders", "It would not load like this"),
        ("a.csv", b"id\n1\n", "outside.t", "does not read a folder of this project"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_load_is_refused_and_not_kept(project, name, content, table, said):
    project.settings(start_date=project.today, portal={"max_upload": "1KB"})
    project.source("outside", type="files", url="..", tables={"t": {"path": "t.csv"}})
    site = Site(project)
    page = upload(site, name, content, table)
    assert said in page.text
    if page.path != "/upload":
        assert site.post(page.path, **page.fields(), save="").path == page.path
    assert [path.name for path in project.folder.parent.rglob("*.*sv")] == ["orders.csv"]
    assert written(project, "in/orders.csv") == "id,email\n1,a@b.c\n"
