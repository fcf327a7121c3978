import json
import os
from datetime import date
from zoneinfo import ZoneInfo

import jsonschema
import pytest
import yaml

from lakehouse.config.days import Window
from lakehouse.config.loader import load_project
from lakehouse.core.redaction import redact
from lakehouse.errors import SetupError
from lakehouse_tests.project import ProjectFolder

SHOP = """\
type: mongodb
url: ${SHOP_URL}
database: shop
tables:
  orders:
    cursor: updated_at
    key: [_id]
"""


@pytest.fixture
def project(tmp_path):
    return ProjectFolder(tmp_path)


def faults(project):
    output = project.cli("validate", status=2).output
    assert "Traceback" not in output
    return output.splitlines()[1:]


def test_every_fault_is_reported_at_once_with_its_place_and_fix(project):
    project.write(
        "lakehouse.yaml",
        "start_dat: 2024-01-01\ntimezone: Europe/Moskow\nwarehouse:\n  type: postgres\n  ulr: x\n",
    )
    project.write(
        "sources/shop.yaml",
        SHOP + "    lod: merge\n    columns:\n      total: decimel\n  b:\n    load: merg\n",
    )
    project.write("sources/typo.yaml", "\ntype: mongo\n")
    assert faults(project) == [
        "lakehouse.yaml:1: start_dat: unknown option. Did you mean 'start_date'?",
        "lakehouse.yaml:2: timezone: unknown time zone 'Europe/Moskow'. Did you mean 'Europe/Moscow'?",
        "lakehouse.yaml:5: warehouse.ulr: unknown option. Did you mean 'url'?",
        "sources/shop.yaml:8: tables.orders.lod: unknown option. Did you mean 'load'?",
        "sources/shop.yaml:10: tables.orders.columns.total: unknown type 'decimel'. Did you mean 'decimal'?",
        "sources/shop.yaml:12: tables.b.load: 'merg' is not allowed. Did you mean 'merge'?",
        "sources/typo.yaml:2: type: 'mongo' is not a kind of source. Did you mean 'mongodb'? "
        "The types are: mongodb, sql, api, files, singer, web, kafka, python.",
    ]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (SHOP + "    key: [id]\n", ":8: tables.orders.key: is given twice"),
        (SHOP + "  b:\n    load: scd2\n", ":8: tables.b: `load: scd2` needs a `key`"),
        (SHOP + "  Orders: {}\n", "could share a warehouse table"),
        (SHOP + "  orders__items: {}\n", "could share a warehouse table"),
        (SHOP + "every: 7m\n", "minutes that divide an hour"),
        (SHOP + "lookback: soon\n", ":8: lookback: write a duration"),
        (SHOP + "start_date: ${NOT_SET}\n", ":8: start_date: The variable NOT_SET is not set"),
        (SHOP + "  b: [\n", "not valid YAML"),
        ("- a\n", ":1: expected `name: value` lines"),
        (b"type: \xff", "not UTF-8"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "expands to more than",
        ),
        ("a: &a [*a]\n", "expands to more than"),
        (SHOP.replace("shop\n", "!env NAME\n"), ":3: database: a value that starts with ! needs quotes"),
        (SHOP + "? [a]\n: b\n", "expected `name: value` lines"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_faults_in_a_source_file(project, text, fault):
    project.write("sources/shop.yaml", text)
    (found,) = faults(project)
    assert fault in found


@pytest.mark.parametrize(
    "line",
    [
        "pasword: CANARY123",
        "url: {CANARY123",
        "lookback: CANARY123",
        "url: [CANARY123]",
        "url: *CANARY123",
        "url: !CANARY123",
        "url: !CANARY123!x",
    ],
)
def test_faults_do_not_repeat_values(project, line):
    project.write("sources/shop.yaml", SHOP.replace("url: ${SHOP_URL}", line))
    assert "CANARY123" not in "".join(faults(project))


def test_environments_override_and_have_their_own_defaults(project):
    project.settings(
        environments={"dev": None, "prod": {"warehouse": {"type": "postgres", "url": "${WAREHOUSE_URL}"}}}
    )
    project.write("sources/shop.yaml", SHOP + "environments:\n  prod:\n    database: live\n")
    os.environ["LAKEHOUSE_ENV"] = "prod"
    prod, dev = load_project(project.folder), load_project(project.folder, "dev")
    assert (prod.settings.warehouse.type, prod.sources["shop"].config.database.resolve()) == (
        "postgres",
        "live",
    )
    assert (dev.settings.warehouse.type, dev.default_name("lake")) == ("duckdb", "lake-dev")
    assert "Did you mean 'prod'?" in project.cli("validate", "--env", "prd", status=2).output


def test_a_fault_in_an_unused_environment_is_reported(project):
    project.write(
        "lakehouse.yaml", "start_date: 2024-01-01\nenvironments:\n  prod:\n    lake:\n      endpont: x\n"
    )
    assert faults(project) == [
        "lakehouse.yaml:5: environments.prod.lake.endpont: unknown option. Did you mean 'endpoint'?"
    ]


def test_secrets_are_read_when_used_and_then_hidden(project):
    project.write("sources/shop.yaml", SHOP)
    url = project.load().sources["shop"].config.url
    with pytest.raises(SetupError, match="SHOP_URL is not set"):
        url.resolve()
    project.write(".env", "SHOP_URL=mongodb://me:pa$$w0rd@127.0.0.1/shop\n")
    assert project.load().sources["shop"].config.url.resolve() == "mongodb://me:pa$$w0rd@127.0.0.1/shop"
    assert redact("bad password pa$$w0rd") == "bad password ***"


def test_an_env_file_as_windows_saves_it(project):
    project.write(".env", "SHOP_URL=somewhere\r\n".encode("utf-16"))
    assert faults(project) == [".env:1: not UTF-8 text. Save it as UTF-8"]
    project.write(".env", "SHOP_URL=somewhere\r\n".encode("utf-8-sig"))
    assert project.load().variables.get("SHOP_URL") == "somewhere"


def test_yaml_words_and_numbers_stay_as_written(project):
    project.write("sources/shop.yaml", SHOP.replace("[_id]", "[no, 0123, on]"))
    assert project.load().sources["shop"].tables["orders"].config.key == ("no", "0123", "on")


def test_the_json_schema_accepts_a_source_and_refuses_a_typo(project):
    schema = json.loads(project.cli("schema", "source").stdout)
    jsonschema.validate(yaml.safe_load(SHOP + "  bare:\n"), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(SHOP + "    lod: merge\n"), schema)
    assert "start_date" in json.loads(project.cli("schema", "project").stdout)["properties"]


@pytest.mark.parametrize(("day", "hours"), [(date(2024, 3, 10), 23), (date(2024, 11, 3), 25)])
def test_windows_follow_daylight_saving(day, hours):
    window = Window(day, ZoneInfo("America/New_York"))
    assert window.end.timestamp() - window.start.timestamp() == hours * 3600


def test_placeholders():
    template = "{ds:%Y/%m/%d} {start} {end:%s} {yesterday} {this_month:%Y-%m} {previous_month} {other}"
    filled = Window(date(2024, 3, 1), ZoneInfo("UTC")).fill(template)
    assert filled == "2024/03/01 2024-03-01T00:00:00+00:00 1709337600 2024-02-29 2024-03 2024-02-01 {other}"
