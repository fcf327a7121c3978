"""The real webserver and daemon, on Postgres and MinIO, driven as a user drives them."""

import json
import re
import shutil
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from lakehouse_tests.orchestration.daemon import dagster_daemon
from lakehouse_tests.orchestration.dbt_models import add_mart
from lakehouse_tests.project import D1, D2, D3, ProjectFolder

D4, D5 = "2024-01-04", "2024-01-05"
MANUAL = Path(__file__).resolve().parents[2] / "docs" / "operations.md"
QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
POSITIVE = {"type": "expect_column_values_to_be_between", "column": "amount", "min_value": 0}


def documented_launch(source):
    request = re.search(r"--data '(.*?)'", MANUAL.read_text(), re.DOTALL)[1]
    return json.loads(request.replace("shop", source), strict=False)


@pytest.mark.slow
def test_a_file_put_into_minio_reaches_the_mart_across_a_crash(billing, s3, postgres_url):
    storage = {"endpoint": s3.endpoint}
    billing.settings(lake={"url": f"{s3.url}/lake", **storage})
    tables = {"invoices": {"path": "{ds}/*.csv"}}
    billing.source("billing", type="files", url=f"{s3.url}/in", poll="2s", tables=tables, **storage)
    add_mart(billing)

    def put(key, amount):
        s3.client.put_object(Bucket=s3.bucket, Key=f"in/{key}", Body=f"id,amount\n1,{amount}\n".encode())

    def totals():
        return billing.sql("SELECT day, total::int FROM marts.totals ORDER BY 1")

    with dagster_daemon(billing.folder, postgres_url) as dagster:
        put(f"{D1}/a.csv", 1)
        dagster.wait_until(lambda: any(run["status"] == "SUCCESS" for run in dagster.runs()))
    put(f"{D1}/b.csv", 2)
    put(f"{D2}/c.csv", 4)
    with dagster_daemon(billing.folder, postgres_url) as dagster:
        dagster.wait_until(lambda: totals() == [(D1, 3), (D2, 4)])
        assert len([run for run in dagster.runs() if run["jobName"] == "load_billing_job"]) == 2


ENDLESS = """
import pathlib, time

def rows(start, end):
    with pathlib.Path(__file__).with_name("attempts").open("a") as attempts:
        attempts.write("x")
    while True:
        time.sleep(0.01)
        yield {"text": "x" * 100_000}
"""


@pytest.mark.slow
def test_terminate_ends_a_run_without_a_retry(tmp_path, postgres_url):
    project = ProjectFolder(tmp_path)
    project.write("shop.py", ENDLESS)
    project.source("shop", type="python", tables={"t": {"function": "shop:rows"}})
    attempts = project.folder / "attempts"
    with dagster_daemon(project.folder, postgres_url) as dagster:
        requests.post(f"{dagster.url}/graphql", json=documented_launch("shop"))
        dagster.wait_until(attempts.exists)
        [run] = dagster.runs()

        dagster.graphql("mutation ($id: String!) { terminateRun(runId: $id) { __typename } }", id=run["id"])

        dagster.wait_until(lambda: dagster.runs()[0]["status"] == "CANCELED", seconds=60)
    assert attempts.read_text() == "x"


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1500, "height": 950})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def test_days_are_launched_from_the_browser_and_over_http(billing, postgres_url, page):
    billing.options(checks=[POSITIVE | {"name": "positive"}], source={"poll": "1d"})
    with dagster_daemon(billing.folder, postgres_url) as dagster:
        dagster.wait_until(lambda: "billing_arrivals skipped" in dagster.log.read_text())
        for day, amount in ((D1, 1), (D2, -2), (D3, 3), (D4, 4), (D5, 5)):
            billing.day(day, amount)

        def launch(days):
            page.goto(f"{dagster.url}/locations/lakehouse/jobs/load_billing_job")
            page.get_by_role("button", name="Materialize all").click()
            dialog = page.get_by_role("dialog")
            expect(dialog.get_by_role("textbox").first).to_be_visible(timeout=90_000)
            if (older := dialog.get_by_text("Show all partitions")).count():
                older.click()
            dialog.get_by_role("textbox").first.fill(days)
            dialog.get_by_role("textbox").first.press("Enter")
            dialog.get_by_role("button", name="Launch").click()
            expect(dialog).to_be_hidden(timeout=90_000)

        launch(D4)
        launch(f"[{D1}...{D3}]")
        reply = requests.post(f"{dagster.url}/graphql", json=documented_launch("billing"))
        assert reply.json()["data"]["launchRun"]["__typename"] == "LaunchRunSuccess"

        def ended():
            return sorted(run["status"] for run in dagster.runs() if run["status"] in ("SUCCESS", "FAILURE"))

        dagster.wait_until(lambda: len(ended()) >= 3)
        assert ended() == ["FAILURE", "SUCCESS", "SUCCESS"], dagster.runs()
        assert billing.sql("SELECT amount FROM billing.invoices ORDER BY 1") == [(1,), (3,), (4,), (5,)]
        page.goto(f"{dagster.url}/assets/warehouse/billing/invoices?view=partitions")
        for text in ("Failed (1)", "Materialized (4)"):
            expect(page.get_by_role("checkbox", name=text, exact=True)).to_be_attached(timeout=60_000)
        page.goto(f"{dagster.url}/assets/clean/billing/invoices?view=checks&checkDetail=positive")
        page.get_by_role("tab", name="Execution history").wait_for()  # The asset has a Partitions tab too.
        page.get_by_role("tab", name="Partitions").last.click()
        for text in ("Failed (1)", "Passed (4)"):
            expect(page.get_by_role("checkbox", name=text, exact=True)).to_be_attached(timeout=60_000)

        page.goto(f"{dagster.url}/assets/warehouse/billing/invoices?view=checks")
        page.get_by_role("button", name="Execute all").click()
        dagster.wait_until(lambda: len(ended()) == 4)
        assert ended() == ["FAILURE", "SUCCESS", "SUCCESS", "SUCCESS"]

        billing.day(D3, -3)
        billing.run("--date", D3, status=1)
        dagster.wait_until(lambda: re.search("mirror skipped: Reported [1-9]", dagster.log.read_text()))
        page.goto(f"{dagster.url}/assets/warehouse/billing/invoices?view=partitions&partition={D3}")
        expect(page.get_by_text("Blocked: the check positive failed")).to_be_visible(timeout=60_000)
        page.get_by_text("View logs").click()
        expect(page.get_by_text("ASSET_OBSERVATION").first).to_be_visible(timeout=60_000)
