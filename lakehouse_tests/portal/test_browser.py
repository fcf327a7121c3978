"""The portal as `lakehouse portal` serves it, in Chromium."""

import os
from datetime import timedelta
from urllib.parse import urlsplit

import psycopg
import pytest
import requests
from playwright.sync_api import expect

from lakehouse_tests.deploy.compose import DEPLOY
from lakehouse_tests.portal.site import SECRET, served
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers import caddy
from lakehouse_tests.servers.process import HOST

pytestmark = pytest.mark.heavy

BANK = """\
type: files # from the bank's portal
url: in
tables:
  statements_of_the_current_account:
    path: "{ds}.csv"
    columns: {amount: bigint}
    sensitive: iban
"""
TABLE = "bank.statements_of_the_current_account"
GOOD, BAD = "id,iban,amount\n1,DE4401,5\n", "id,iban,amount\n2,DE4402,much\n"


def bank(folder, **settings):
    """Its yesterday has failed."""
    project = ProjectFolder(folder)
    project.today = project.load().today()
    project.yesterday = project.today - timedelta(days=1)
    project.settings(start_date=str(project.yesterday), **settings)
    project.write("sources/bank.yaml", BANK)
    project.write(f"in/{project.yesterday}.csv", BAD)
    project.write(f"in/{project.today}.csv", GOOD)
    project.run(status=1)
    return project


@pytest.fixture(params=["duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def project(request, tmp_path):
    if request.param == "duckdb":
        return bank(tmp_path)
    s3, url = request.getfixturevalue("s3"), request.getfixturevalue("postgres_url")
    os.environ["LAKEHOUSE_PRIVACY_KEY"] = "k" * 64
    lake = {"url": f"{s3.url}/lake", "endpoint": s3.endpoint}
    return bank(tmp_path, lake=lake, warehouse={"type": "postgres", "url": url})


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def succeeds(page):
    expect(page.get_by_role("status")).not_to_have_text("Running…")
    assert page.get_by_role("status").inner_text() == "Succeeded", page.inner_text("main")


def test_reading_and_each_way_of_changing(browser, project):
    with served(project.folder) as port, browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.goto(home := f"http://{HOST}:{port}/")
        follow(page, f"{TABLE} failed for {project.yesterday}")
        expect(page.locator("#at-rejected pre")).to_contain_text('"amount":"much"')
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        project.write(f"in/{project.yesterday}.csv", BAD.replace("much", "7"))
        press(page, "Run this day again")
        succeeds(page)
        follow(page, "Back to today")
        expect(page.locator("h1")).to_have_text("Everything that is due is loaded")

        follow(page, "Catalogue")
        page.get_by_role("searchbox").fill("bank amount")
        press(page, "Search")
        follow(page, "amount")
        expect(page.locator("tr:target th")).to_have_text("amount")

        follow(page, "Edit settings")
        page.get_by_label("The file").fill(BANK + "    maks: {iban: hash}\n")
        press(page, "Review the change")
        expect(page.locator(".editor mark")).to_have_text("● 8")
        page.get_by_label("The file").fill(BANK + "    mask: {iban: hash}\n")
        press(page, "Review the change")
        expect(page.locator("#review")).to_contain_text("needs a remask")
        press(page, "Save")
        page.get_by_label("The clear values will be gone for good").check()
        press(page, "Mask the stored rows")
        succeeds(page)
        assert project.sql(f"SELECT amount FROM {TABLE} WHERE iban NOT LIKE 'DE%' ORDER BY 1") == [(5,), (7,)]

        page.goto(f"{home}upload")
        content = "Town;Paid on\nKöln;01/02/2024\n".encode("cp1252")
        page.get_by_label("File").set_input_files(
            {"name": "Paid.csv", "mimeType": "text/csv", "buffer": content}
        )
        press(page, "Upload")
        for question, answer in (("Which alphabet", "cp1252"), ("Which day", "dmy")):
            page.locator(".problem").get_by_label(question).select_option(answer)
            press(page, "Read it again")
        expect(page.locator("#preview td")).to_have_text(["Köln", "2024-02-01"])
        press(page, "Save and load")
        succeeds(page)
        assert project.sql("SELECT town, paid_on FROM uploads.paid") == [("Köln", "2024-02-01")]

        page.goto(f"{home}add")
        page.get_by_label("Folder or SQLite file").check()
        page.get_by_label("Path").fill("in")
        press(page, "Connect")
        page.get_by_label("Name of the source").fill("copy")
        press(page, "Save the source")
        expect(page.locator("h1")).to_have_text("Saved: Add the source copy")
        assert "copy" in project.load().sources
        follow(page, "Undo")
        press(page, "Undo it")
        expect(page.locator("h1")).to_have_text("Saved: Undo: Add the source copy")
        assert "copy" not in project.load().sources


def test_behind_the_proxy_a_reader_reads_and_an_operator_adds_a_database(browser, tmp_path, postgres_url):
    project, database = bank(tmp_path), urlsplit(postgres_url)
    with psycopg.connect(postgres_url) as connection:
        connection.execute(
            "CREATE TABLE people (id int PRIMARY KEY, email text, seen timestamptz);"
            "CREATE TABLE logs (n int);"
            "INSERT INTO people VALUES (1, 'ann@example.com', '2020-01-01')"
        )
    shared = {"LAKEHOUSE_OPERATORS": "olga", "LAKEHOUSE_PORTAL_SECRET": SECRET}
    with (
        served(project.folder, "--behind-proxy", HOST, **shared) as inner,
        caddy.start(
            DEPLOY / "Caddyfile",
            {"olga": "operates", "rita": "reads"},
            shared | dict.fromkeys(["PORTAL", "WEBSERVER", "READ_ONLY_WEBSERVER"], f"{HOST}:{inner}"),
        ) as port,
        browser.new_page(http_credentials={"username": "rita", "password": "reads"}) as reader,
        browser.new_page(http_credentials={"username": "olga", "password": "operates"}) as page,
    ):
        home = f"http://{HOST}:{port}/portal"
        reader.goto(home)
        follow(reader, f"{TABLE} failed for {project.yesterday}")
        expect(reader.locator("#at-rejected")).to_contain_text("only an operator sees the rows")
        assert ("DE44" in reader.content(), reader.get_by_role("button").count()) == (False, 0)
        assert requests.get(f"{home}/").status_code == 401
        claimed = {"X-Lakehouse-User": "olga"}
        assert requests.post(f"{home}/start", auth=("rita", "reads"), headers=claimed).status_code == 403
        assert requests.post(f"http://{HOST}:{inner}/portal/start", headers=claimed).status_code == 403

        page.goto(f"{home}/add")
        typed = {
            "Server": f"{HOST}:{database.port}",
            "Database": database.path[1:],
            "User": database.username,
        }
        for label, value in (typed | {"Password": "not-the-password"}).items():
            page.get_by_label(label).first.fill(value)
        press(page, "Connect")
        expect(page.get_by_role("alert")).to_contain_text("password authentication failed")
        assert "not-the-password" not in page.content()
        page.get_by_label("Password").fill(database.password)
        press(page, "Connect")
        page.get_by_label("logs", exact=True).uncheck()
        page.get_by_label("Name of the source").fill("crm")
        press(page, "Preview and adjust people")
        expect(page.locator("#preview")).to_contain_text("ann@example.com")
        page.get_by_label("What to keep").select_option("scd2")
        page.get_by_label("When a row last changed").select_option("seen")
        page.get_by_label("Privacy: email").select_option("redact")
        press(page, "Done")
        press(page, "Save the source")
        expect(page.locator("main")).to_contain_text(":${CRM_PASSWORD}@")
        press(page, "Run now")
        succeeds(page)

    [(email, since)] = project.sql("SELECT email, _valid_from::date FROM crm.people")
    assert ("ann" in email, since, list(project.load().sources["crm"].tables)) == (
        False,
        "2020-01-01",
        ["people"],
    )
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if database.password.encode() in path.read_bytes()] == [".env"]
    assert [row["who"].split()[0] for row in project.rows("audit") if row["action"] == "edit"] == ["olga"]


def test_the_report_is_the_same_pages_in_one_file(browser, tmp_path):
    project = bank(tmp_path)
    project.write("sources/bank.yaml", BANK.replace("    sensitive: iban\n", ""))
    project.run(status=1)
    project.cli("report", "--rows", "--output", tmp_path / "rows.html")
    project.cli("report")
    report = (tmp_path / "report.html").read_text()
    assert ("DE4401" in report, "DE4401" in (tmp_path / "rows.html").read_text()) == (False, True)
    with caddy.serve_files() as server, browser.new_page() as page:
        (server.service.folder / "report.html").write_text(report)
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"{server.url}/report.html")
        expect(page.locator("h1:visible")).to_have_text("1 thing needs attention")
        follow(page, f"{TABLE} failed for {project.yesterday}")
        expect(page.locator("main:visible")).to_contain_text("amount: 'much' is not a bigint")
        follow(page, "Catalogue")
        page.get_by_role("searchbox").fill("bank amount")
        expect(page.locator("#found li:visible")).to_have_count(1)
        follow(page, "amount")
        expect(page.locator("tr:target th")).to_be_visible()
        assert (len(asked), page.locator("form[method=post]").count()) == (1, 0)
