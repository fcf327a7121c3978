import subprocess
import sys

import pytest

from lakehouse_tests.project import D1, D2, ProjectFolder


@pytest.fixture
def project(tmp_path):
    folder = ProjectFolder(tmp_path)
    folder.source(
        "s", type="files", url="in", tables={"t": {"path": "{ds}.csv", "columns": {"n": "decimal(5,2)"}}}
    )
    folder.write(f"in/{D1}.csv", "n,note\n1.5,=cmd()\n-2,[red]\x1b[0m\nx,bad\n")
    return folder


def test_run_summarizes_rows_and_rejected_shows_why(project):
    summary = {"table": "s.t", "days": 2, "unchanged": 0, "read": 3, "rejected": 1}
    summary |= {"superseded": 0, "loaded": 2, "removed": 0}
    assert project.rows("run", "--from", D1, "--to", D2) == [summary]
    (row,) = project.rows("rejected", "s.t")
    assert (row["_reason"], row["_record"]) == ("n: 'x' is not a decimal(5,2)", '{"n":"x","note":"bad"}')
    assert project.rows("rejected", "s.t", "--date", D2) == []
    first, second, third, *_, today = project.rows("status")
    assert [first[name] for name in ("state", "status", "read", "published", "rejected")] == [
        "sealed",
        "loaded",
        3,
        2,
        1,
    ]
    assert today["status"] == "missing"
    assert (second["status"], third["status"]) == ("no file", "missing")
    assert f"{third['ds']} to {today['ds']}" in project.cli("status").output


def test_values_stay_text_in_every_format(project):
    project.run("--date", D1)
    query = "SELECT n, note FROM s.t ORDER BY n DESC"
    assert project.sql(query) == [("1.50", "=cmd()"), ("-2.00", "[red]\x1b[0m")]
    assert project.cli("sql", query, "--format", "csv").stdout.splitlines()[1:] == [
        "1.50,'=cmd()",
        "-2.00,[red]\x1b[0m",
    ]
    assert "[red]\\x1b[0m" in project.cli("sql", query).stdout


def test_every_layer_of_the_lake_can_be_queried_and_days_are_pruned(project):
    project.write(f"in/{D2}.csv", "n,added\n3,new\n")
    project.run("--from", D1, "--to", D2)
    assert project.sql("SELECT count(*), count(added) FROM s.t", "--lake") == [(3, 1)]
    assert project.sql(f"SELECT n FROM raw.s.t WHERE ds = '{D1}'", "--lake") == [("1.5",), ("-2",), ("x",)]
    assert project.sql("SELECT count(*) FROM rejected.s.t", "--lake") == [(1,)]
    next(project.folder.glob(f"lake/clean/s/t/ds={D1}/*.parquet")).write_bytes(b"unreadable")
    assert project.sql(f"SELECT n FROM s.t WHERE _ds = '{D2}'", "--lake") == [("3.00",)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stauts"], "Did you mean 'status'?"),
        (["run", "ss"], "Did you mean 's'?"),
        (["run", "s.tt"], "Did you mean 't'?"),
        (["run", "--date", "2023-12-31"], "before the start date"),
        (["run", "--date", "2999-01-01"], "has not begun"),
        (["run", "--date", "yesterday"], "not a date"),
        (["run", "--from", D2, "--to", D1], "after its end"),
        (["run", "--refresh"], "--refresh needs the days"),
        (["sql", "SELEC 1"], "SELEC"),
        (["sql", "--lake", "SELECT * FROM nowhere"], "nowhere"),
        (["restore", "s.t", "--date", D1, "--revision", 4], "no kept revision 4"),
    ],
)
def test_bad_usage_exits_with_2(project, arguments, message):
    assert message in project.cli(*arguments, status=2).output


def test_help_cuts_no_description_short(project):
    commands = project.cli("--help").output.partition("Commands:")[2]
    assert "then run dbt" in " ".join(commands.split())
    assert "..." not in commands


def test_validate_connect_tries_everything(project):
    project.source("db", type="sql", url="${UNSET_URL}", tables=["t"])
    output = project.cli("validate", "--connect", status=1).output
    assert "failed  db.t: The variable UNSET_URL is not set" in output
    assert all(f"ok      {subject}" in output for subject in ("the lake", "the warehouse", "s.t"))


def test_validate_imports_nothing_heavy(project):
    code = "import sys; from lakehouse.cli.main import main; main(['validate'], standalone_mode=False); "
    code += "print({'dagster', 'pyarrow', 'pandas', 'duckdb'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=project.folder, text=True)
    assert output.endswith("set()\n")
