"""The form for a new source on real servers, and the pages while something is busy or out of reach."""

import os
import socket
import time
from datetime import timedelta

import psycopg
import pytest
from filelock import FileLock

from lakehouse.config import days
from lakehouse_tests.clock import set_time
from lakehouse_tests.portal.site import Page, Site
from lakehouse_tests.project import D1, ProjectFolder
from lakehouse_tests.servers.process import HOST

SLEEPER = """
import pathlib, time

def rows(ds):
    pathlib.Path("began").touch()
    time.sleep(100)
"""


def preview_and_save(site, page, name):
    preview = site.get(f"{page.path}/0").rows("#preview")
    assert "Saved" in site.post(page.path, **page.fields() | {"name": name, "save": ""}).text
    return preview


def test_a_bucket_is_added_with_its_keys_in_env(tmp_path, s3):
    keys = {
        name.removeprefix("AWS_").lower(): os.environ.pop(name)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    }
    s3.client.put_object(Bucket=s3.bucket, Key=f"in/paid-{D1}.csv", Body=b"id,amount\n1,5\n")
    project = ProjectFolder(tmp_path)
    site = Site(project)
    page = site.post("/add", kind="s3", bucket=f"{s3.bucket}/in", endpoint=s3.endpoint, **keys)
    assert preview_and_save(site, page, "bank") == [["1", "5"]]
    assert keys["secret_access_key"] not in (tmp_path / "sources/bank.yaml").read_text()
    project.run("--date", D1)
    assert project.sql("SELECT amount FROM bank.paid") == [(5,)]


@pytest.mark.slow
def test_a_collection_is_added_with_a_nested_field_masked(tmp_path, mongodb_server, mongo):
    mongo.client[mongo.database]["people"].insert_one({"_id": 1, "contact": {"email": "a@b.c"}})
    project = ProjectFolder(tmp_path)
    site = Site(project)
    page = site.post("/add", kind="mongodb", host=f"{HOST}:{mongodb_server.port}", database=mongo.database)
    assert "contact.email looks personal" in page.text
    site.post(
        f"{page.path}/0",
        **site.get(f"{page.path}/0").fields() | {"privacy:contact.email": "hash", "done": ""},
    )
    assert preview_and_save(site, page, "crm") == [["1", "hidden"]]
    project.run()
    assert project.sql("SELECT count(*) FROM crm.people WHERE contact__email NOT LIKE '%@%'") == [(1,)]


def test_a_log_that_lags_is_named(tmp_path, postgres_url, monkeypatch):
    project = ProjectFolder(tmp_path, start_date=str(days.now().date()))
    project.source(
        "shop", type="sql", url=postgres_url, capture="log", max_lag="1m", tables={"t": {"key": "id"}}
    )
    with psycopg.connect(postgres_url, autocommit=True) as database:
        database.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        project.run()
        assert Site(project).problems() == []
        database.execute("INSERT INTO t VALUES (2)")
    set_time(monkeypatch, str(days.now() + timedelta(minutes=10)))
    assert "The log of shop needs attention" in Site(project).problems()
    project.cli("detach", "shop")


def test_a_warehouse_out_of_reach_is_named_without_its_password(tmp_path):
    with socket.socket() as deaf:
        deaf.bind((HOST, 0))
        url = f"postgresql://ann:hunter22@{HOST}:{deaf.getsockname()[1]}/warehouse"
        project = ProjectFolder(tmp_path, warehouse={"type": "postgres", "url": url})
        project.source("shop", type="files", url="in", tables={"t": {"path": "t.csv"}})
        page = Site(project).get("/")
    assert page.texts("#attention h3") == ["The state of shop.t cannot be read"]
    assert ("refused" in page.text, "hunter22" in page.html) == (True, False)


def test_a_page_does_not_wait_for_a_run_that_holds_duckdb_nor_call_all_well(tmp_path):
    project = ProjectFolder(tmp_path, start_date=str(days.now().date()))
    project.source("shop", type="files", url="in", tables={"t": {"path": "t.csv"}})
    project.write("in/t.csv", "a\n1\n")
    project.run()
    site = Site(project)
    with FileLock(tmp_path / "warehouse.duckdb.lock"):
        assert Page(site.client.get("/")).texts("h1") == ["Checking…"]
    assert site.get("/").texts("h1") == ["Everything that is due is loaded"]


@pytest.mark.heavy
def test_a_run_is_started_once_and_can_be_stopped(tmp_path):
    project = ProjectFolder(tmp_path, start_date=str(days.now().date()))
    project.write("sleeper.py", SLEEPER)
    project.source("slow", type="python", tables={"t": {"function": "sleeper:rows"}})
    site = Site(project)
    started = site.post("/start", selector="slow")
    assert site.post("/start", selector="slow").path == started.path
    while not (tmp_path / "began").exists():
        time.sleep(0.1)
        assert "Running…" in Page(site.client.get(started.path)).text
    assert "Stop at once" in site.post(started.path).text
    site.post(started.path)
    assert "Stopped" in site.get(started.path).text
    assert "Running" not in site.get("/runs").text
