"""The manual's YAML is valid, and its SQL and Python run on the demo."""

import shutil
import sqlite3
from contextlib import closing
from datetime import datetime

import jsonschema
import psycopg
import pytest
import yaml

from lakehouse.config import json_schema
from lakehouse.config.settings import Settings
from lakehouse.config.sources.base import SourceConfig
from lakehouse.config.yaml_file import read_yaml
from lakehouse.demo.generate import generate
from lakehouse_tests.docs.manual import DOCS, PAGES, ROOT, blocks
from lakehouse_tests.project import D1, ProjectFolder

pytestmark = pytest.mark.heavy

EXAMPLES = [block for block in blocks(*PAGES) if block.page.name != "tutorial.md"]


def examples(language):
    return [block for block in EXAMPLES if block.language == language]


def write_files(project, page):
    for block in blocks(page):
        if block.file:
            project.write(block.file, block.text)


def completed(block, options):
    """The file that an example is, or is an excerpt of: its name, its kind and its options."""
    if block.file and "/" in block.file:
        return block.file, block.file.partition("s/")[0], options
    if options.keys() <= {*Settings.model_fields, "environments"}:
        return "lakehouse.yaml", "project", {"start_date": D1} | options
    if "spark" in options:
        return "steps/example.yaml", "step", {"script": "steps/export.py"} | options
    is_about_files = block.page.name == "files.md" or "file" in options.get("wait_for", {})
    table = {"path": "a.csv"} if is_about_files else {}
    if not options.keys() <= SourceConfig.model_fields.keys():
        options = {"tables": {"orders": table | options}}
    source = {"type": "files" if is_about_files else "sql", "url": "${URL}", "tables": {"orders": table}}
    return "sources/example.yaml", "source", source | options


@pytest.mark.parametrize("block", examples("yaml"), ids=str)
def test_yaml_is_valid_for_the_product_and_for_editors(block, tmp_path):
    project = ProjectFolder(tmp_path)
    shutil.copytree(ROOT / "sources", tmp_path / "sources")
    project.write("expectations/orders.json", '{"expectations": []}')
    project.write("analytics/dbt_project.yml", "name: analytics")
    write_files(project, block.page)
    excerpt = read_yaml(project.write("excerpt.yaml", block.text), str(block))
    assert excerpt.faults == []
    name, kind, options = completed(block, excerpt.values)
    project.write(name, yaml.safe_dump(options))

    project.cli("validate")
    jsonschema.Draft202012Validator(getattr(json_schema, f"{kind}_schema")()).validate(options)


@pytest.mark.parametrize("block", examples("python"), ids=str)
def test_python_compiles(block):
    compile(block.text, str(block), "exec")


def test_the_python_source_loads(tmp_path, monkeypatch):
    project = ProjectFolder(tmp_path)
    write_files(project, DOCS / "sources/python.md")
    monkeypatch.setenv("METERS_TOKEN", "a-token")
    project.run("--date", D1)
    assert project.sql("SELECT meter_id, kwh FROM meters.readings") == [(1, 12.5)]


def test_the_read_only_role_can_be_made(postgres_url):
    (block,) = [each for each in examples("sql") if "CREATE ROLE" in each.text]
    with psycopg.connect(postgres_url) as database:
        database.execute("CREATE SCHEMA marts")
        database.execute(block.text)
        assert database.execute("SELECT has_schema_privilege('ann', 'marts', 'usage')").fetchone() == (True,)
        database.rollback()  # Roles belong to the whole server.


def test_steps_migrations_queries_and_the_python_api_run_on_the_demo(tmp_path, monkeypatch):

    project = ProjectFolder(tmp_path, environments={"prod": {}})
    shutil.copytree(ROOT / "sources", tmp_path / "sources")
    start = project.load().settings.start_date
    generate(tmp_path, start, datetime.fromisoformat(f"{D1}T23:59Z"))
    write_files(project, DOCS / "steps.md")
    write_files(project, DOCS / "warehouses.md")
    write_files(project, DOCS / "exports.md")
    for name in ("customer_totals", "hive_totals"):  # Spark is left to the slow suite.
        (tmp_path / f"steps/{name}.yaml").unlink()
    monkeypatch.setenv("EXPORT_TOKEN", "a-token")
    monkeypatch.setenv("LAKEHOUSE_ENV", "prod")
    project.settings(environments={"prod": {}}, lake={"url": "lake"})
    monkeypatch.chdir(tmp_path)

    project.run("shop", "billing", "hr", "--date", D1)

    assert project.sql("SELECT amount FROM totals") == project.sql("SELECT sum(amount) FROM billing.invoices")
    [(invoices,)] = project.sql("SELECT count(*) FROM billing.invoices")
    assert len((tmp_path / f"exports/invoices-{D1}.csv").read_text().splitlines()) == invoices + 1
    assert len(list(tmp_path.glob(f"exports/{D1}/*.csv"))) == 3
    with closing(sqlite3.connect(tmp_path / "reports.db")) as reports:
        assert reports.execute("SELECT invoices FROM daily_invoices").fetchall() == [(invoices,)]
    assert project.sql("SELECT count(*) FROM _lakehouse.migrations") == [(1,)]
    for block in examples("sql"):
        if block.page.name == "catalog.md":
            assert project.sql(block.text.replace("clean_", ""), "--lake"), block
        elif not (block.file or "CREATE ROLE" in block.text):
            assert project.sql(block.text), block
    names = {}
    for block in (each for each in examples("python") if "lakehouse.open(" in each.text):
        exec(block.text.replace("path/to/project", "."), names)
    assert list(names["orders"].columns) == ["order_id", "total"]
    assert (names["result"].summary["unchanged"][0].as_py(), names["failed"]) == (1, [])
    keys = {key.to_user_string() for key in names["defs"].resolve_all_asset_keys()}
    assert {"erp/warehouse/shop/orders", "erp/steps/totals", "erp/forecast"} <= keys
