import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from lakehouse_tests.clock import set_time
from lakehouse_tests.docs.manual import DOCS, blocks
from lakehouse_tests.project import D1, D2, ProjectFolder

TAP = """
import json, pathlib, sys, time
given = {name: json.load(open(path)) for name, path in zip(sys.argv, sys.argv[1:]) if path.endswith(".json")}
if "--discover" in sys.argv:
    sys.exit(print(json.dumps({"streams": [{"tap_stream_id": each} for each in ("Users", "teams")]})))
[stream] = [each["tap_stream_id"] for each in given["--catalog"]["streams"] if each["schema"]["selected"]]
since = given.get("--state", {}).get("since", 0)
for line in pathlib.Path(stream).read_text().splitlines():
    if line == "crash":
        sys.exit(f"the token {given['--config']['token']} has expired")
    if line == "hang":
        time.sleep(60)
    if not line.startswith("{"):
        print(line)
    elif (version := json.loads(line)["version"]) >= since:
        print('{"type": "RECORD", "stream": "%s", "record": %s}' % (stream, line))
        print(json.dumps({"type": "STATE", "value": {"since": version}}))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    monkeypatch.setenv("TOKEN", "CANARY123")
    project = ProjectFolder(tmp_path)
    project.write("tap.py", TAP)
    return project


def tap(project, tables, **options):
    options = {"command": [sys.executable, "tap.py"], "config": {"token": "${TOKEN}"}} | options
    project.source("crm", type="singer", tables=tables, **options)


def test_a_taps_state_is_committed_with_its_rows(project, monkeypatch):
    tap(project, {"users": {"key": ["id"], "cursor": "version"}, "teams": {}})
    first = '{"id": 1, "version": 1, "n": 0.12345678901234567890}\n{"id": 2, "version": 2}\n'
    project.write("Users", first)
    project.write("teams", '{"name": "a", "version": 0}\n{"name": "b", "version": 0}')
    project.run()

    set_time(monkeypatch, f"{D2} 12:00")
    more = first + '{"id": 3, "version": 3}\n\n{"id": 2, "version": 4}\n'
    project.write("Users", more + "crash")
    output = project.run(status=1)
    assert ("the token ${TOKEN} has expired" in output, "CANARY123" in output) == (True, False)

    project.write("Users", more + "a stray print")
    project.write("teams", '{"name": "b", "version": 0}')
    project.run()
    assert project.sql("select id, version from crm.users order by 1") == [(1, 1), (2, 4), (3, 3)]
    assert project.sql("select n = 0.12345678901234567890 from crm.users where id = 1") == [(True,)]
    assert project.sql("select version from crm.users order by _row_id", "--lake") == [
        (1,),
        (2,),
        (2,),
        (3,),
        (4,),
    ]
    assert project.sql("select name from crm.teams") == [("b",)]
    assert "no Singer message" in project.rows("rejected", "crm.users")[0]["_reason"]


@pytest.mark.parametrize(
    ("table", "options", "content", "status", "cause"),
    [
        ({"stream": "temas"}, {}, "", 1, "no stream named `temas`"),
        ({}, {"command": "tap-nowhere"}, "", 1, "needs `tap-nowhere`"),
        ({}, {"command": "true"}, "", 1, "`catalog_option: null`"),
        ({}, {"command": "true", "catalog_option": None}, "", 1, "said nothing of a stream"),
        ({}, {"timeout": "3s"}, '{"version": 1}\nhang', 1, "stopped by its `timeout`"),
        ({"cursor": "version"}, {}, "", 2, "needs a `key`"),
    ],
)
def test_a_bad_tap_loads_nothing_and_says_why(project, table, options, content, status, cause):
    tap(project, {"teams": table}, **options)
    project.write("teams", content)
    assert cause in project.run(status=status)
    assert not list(project.folder.glob("lake/raw/**/*.parquet"))


def test_a_record_in_a_broken_message_is_rejected(project):
    heads = [{"type": "RECORD", "stream": "t"}, {"type": "RECRD", "stream": "t"}, {"type": "RECORD"}]
    lines = [json.dumps(head | {"record": {"id": number}}) for number, head in enumerate(heads)]
    project.write("out", "\n".join([*lines, '{"type": "ACTIVATE_VERSION", "stream": "t", "version": 1}']))
    tap(project, {"t": {}}, command=["sh", "-c", "cat out"], catalog_option=None)
    project.run()
    assert project.sql("select id from crm.t") == [(0,)]
    assert len(project.rows("rejected", "crm.t")) == 2


def from_the_manual(project, *names):
    for block in blocks(DOCS / "sources/connectors.md"):
        if block.file in names:
            project.write(block.file, block.text)


@pytest.mark.slow
def test_the_manuals_tap_reads_postgres(project, postgres_url, monkeypatch, tmp_path_factory):
    uv, own = Path(sys.executable).with_name("uv"), tmp_path_factory.mktemp("tap")
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, own], check=True)
    subprocess.run(
        [uv, "--system-certs", "pip", "install", "-q", "--python", own, "meltanolabs-tap-postgres"],
        check=True,
    )
    monkeypatch.setenv("PATH", str(own / "bin"), prepend=":")
    monkeypatch.setenv("CRM_URL", postgres_url.replace("postgresql:", "postgresql+psycopg2:"))
    from_the_manual(project, "sources/crm.yaml")
    with psycopg.connect(postgres_url, autocommit=True) as database:
        database.execute(
            "create table accounts (id int primary key, owed numeric, updated_at timestamptz);"
            "insert into accounts values (1, 1.10, '2023-01-01Z'), (2, 2.25, '2023-02-01Z');"
            "create table regions as select 'north' as name union select 'south'"
        )
        project.run()
        database.execute(
            "update accounts set owed = 7.5, updated_at = '2023-03-01Z' where id = 2;"
            "delete from regions where name = 'north'"
        )
        project.run()
    assert project.sql("select id, owed::double from crm.accounts order by 1") == [(1, 1.1), (2, 7.5)]
    assert project.sql("select id from crm.accounts order by _row_id", "--lake") == [(1,), (2,), (2,)]
    assert project.sql("select name from crm.regions") == [("south",)]


def test_the_manuals_dlt_source_goes_on_from_its_state(project, monkeypatch):
    from_the_manual(project, "sources/helpdesk.yaml", "helpdesk.py")
    monkeypatch.chdir(project.folder)

    def change(script):
        with closing(sqlite3.connect("helpdesk.db")) as database:
            database.executescript(script)

    change(
        "create table agents (id integer);"
        "create table tickets (id integer primary key, updated_at datetime);"
        "insert into tickets values (1, '2023-01-01 00:00:00.000000'), (2, '2023-02-01 00:00:00.000000')"
    )
    project.run()
    project.run()
    change("insert into tickets values (3, '2023-02-01 00:00:00.000000'), (4, 'no time')")
    project.run(status=1)
    change("delete from tickets where id = 4")
    project.run()
    assert project.sql("select id from helpdesk.tickets order by 1", "--lake") == [(1,), (2,), (3,)]

    project.source("helpdesk", type="python", tables={"agnets": {"function": "helpdesk:tickets"}})
    assert "no resource `agnets`" in project.run(status=1)
