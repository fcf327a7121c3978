"""`project.run` and `project.status`, and the command as a caller like them."""

import subprocess
import sys
from datetime import date

import pytest

import lakehouse
from lakehouse.errors import RunError, UsageError
from lakehouse.lake.lake import open_lake
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3

WITHOUT_DAGSTER = f"""
import sys, lakehouse
from lakehouse.cli.main import main
lakehouse.open().run(days="{D1}")
lakehouse.open().status()
for command in (["run", "--date", "{D2}"], ["status"], ["metrics"], ["report"], ["rebuild"],
                ["forget", "billing.invoices", "--where", "amount=2", "--yes"]):
    try:
        main(command)
    except SystemExit as ending:
        assert not ending.code, command
print([name for name in sys.modules if name.partition(".")[0] == "dagster"])
"""


def test_loading_status_alerts_metrics_and_the_report_need_no_dagster(project):
    project.settings(alerts={"urls": "json://127.0.0.1", "on": "failed"})
    project.day(D1, 1)
    project.day(D2, 2)
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_DAGSTER], cwd=project.folder, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "[]", done.stderr
    assert project.sql("SELECT amount FROM billing.invoices") == [(1,)]
    assert not (project.folder / ".lakehouse/dagster").exists()


def test_a_run_returns_its_summary_and_raises_if_a_day_fails(project, monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")
    project.options(columns={"amount": "bigint"})
    project.day(D1, 1, 2, "x")
    project.day(D2, "x")
    opened = lakehouse.open(project.folder)

    result = opened.run("billing.invoices", days=D1)
    [row] = result.summary.select(["table", "read", "rejected", "loaded"]).to_pylist()
    assert row == {"table": "billing.invoices", "read": 3, "rejected": 1, "loaded": 2}
    assert result.warnings[0].startswith(f"billing.invoices {D1}: 1 of 3 rows")

    project.day(D3, 3)
    with pytest.raises(RunError, match=f"billing.invoices {D2}: ") as raised:
        opened.run(days=(D2, None))
    assert raised.value.result.summary["loaded"].to_pylist() == [1]
    status = opened.status()
    assert status.column_names == list(project.rows("status")[0])
    assert status["status"].to_pylist() == ["loaded", "failed", "loaded"]
    assert status["ds"][0].as_py() == date(2024, 1, 1)
    with pytest.raises(UsageError, match="has not begun"):
        opened.run(days="2024-01-04")


def test_the_log_has_each_runs_caller_days_and_errors(project, monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")
    project.day(D1, 1)
    lakehouse.open(project.folder).run(days=D1)
    project.write(f"in/{D2}.csv.gz", "no gzip")
    project.options(path="{ds}.csv*")
    project.run("--from", D1, "--to", D2, status=1)

    log = open_lake(project.load()).run_log
    first, second = (run for run in log.entries(range(1, 5)) if run.finished_at)
    assert [(run.caller, run.status) for run in (first, second)] == [
        ("python", "success"),
        ("command", "failure"),
    ]
    assert (first.changed, second.changed) == ({"billing.invoices": {date(2024, 1, 1)}}, {})
    assert project.sql("SELECT DISTINCT _load_id FROM billing.invoices") == [(first.id,)]
    # A file that cannot be parsed leaves no manifest, so only the log can tell.
    [failed] = (row for row in project.rows("status") if row["status"] == "failed")
    assert (failed["ds"], f"{D2}.csv.gz" in failed["error"]) == (D2, True)

    (project.folder / f"in/{D2}.csv.gz").unlink()
    project.day(D2, 2)
    project.run()
    assert [(row["status"], row["error"]) for row in project.rows("status")] == [
        ("loaded", None),
        ("loaded", None),
        ("no file", None),
    ]


def test_status_tells_why_the_last_run_stopped(project, monkeypatch):
    set_time(monkeypatch, f"{D2} 12:00")
    project.source("billing", type="files", url="${INBOX}", tables={"invoices": {"path": "{ds}.csv"}})
    project.run(status=1)
    assert {(row["status"], row["error"][:29]) for row in project.rows("status")} == {
        ("missing", "The variable INBOX is not set")
    }
    monkeypatch.setenv("INBOX", "in")
    project.run()
    assert {row["error"] for row in project.rows("status")} == {None}
