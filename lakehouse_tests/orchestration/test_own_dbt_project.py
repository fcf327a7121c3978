import re
import shlex

import pytest
import yaml

from lakehouse_tests.docs.manual import DOCS, blocks
from lakehouse_tests.orchestration.conftest import Billing
from lakehouse_tests.project import D1

pytestmark = pytest.mark.heavy

SUM = "select sum(amount) * {{ var('times', 1) }} as total from {{ source('billing', 'invoices') }}"


@pytest.fixture
def billing(tmp_path):
    billing = Billing(tmp_path / "loading")
    billing.settings(dbt_project="../analytics")
    billing.day(D1, 1, 2)
    billing.write("../analytics/dbt_project.yml", "name: theirs\nprofile: snowflake\nmodel-paths: [sql]\n")
    billing.write("../analytics/sql/totals.sql", SUM)
    billing.write("../analytics/sql/doubled.sql", "select total * 2 as total from {{ ref('totals') }}")
    billing.write("../analytics/sql/dated.sql", "select '{{ var('first_day') }}' as day")
    billing.write("../analytics/tests/small.sql", "select * from {{ ref('totals') }} where total > 10")
    return billing


def built(project):
    query = "select table_name from information_schema.tables where table_schema = 'marts' order by 1"
    return [name for (name,) in project.sql(query)]


def test_a_run_builds_the_chosen_models_of_a_project_in_another_folder(billing):
    billing.run("--date", D1, "--models", "totals+")
    assert (built(billing), billing.sql("select total::int from marts.doubled")) == (
        ["doubled", "totals"],
        [(6,)],
    )
    assert "No dbt model matches totls" in billing.run("--date", D1, "--models", "dated totls", status=2)
    billing.settings(dbt_project="../analytcs")
    assert "has no dbt_project.yml" in billing.cli("validate", status=2).output


def test_dbt_runs_by_hand_with_the_profile_and_sources(billing, capfd):
    billing.run("--date", D1, "--no-dbt")
    billing.cli("dbt", "build", "--select", "totals", "dated", "--vars", "{times: 5}", status=1)
    assert "Failure in test small" in capfd.readouterr().out
    assert (built(billing), billing.sql("select total::int from marts.totals")) == (
        ["dated", "totals"],
        [(15,)],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["docs generate", "ls", "debug --connection", "clean", "deps", "--version"]
)
def test_other_dbt_commands_take_what_is_passed_to_them(billing, command):
    billing.run("--date", D1, "--no-dbt")
    billing.cli("dbt", *command.split())
    assert (billing.folder / "../analytics/target/catalog.json").exists() == (command == "docs generate")


@pytest.mark.slow
def test_the_manuals_setting_and_commands_run(tmp_path):
    page, billing = DOCS / "operations.md", Billing(tmp_path)
    (setting,) = [each for each in blocks(page) if each.text.startswith("dbt_project:")]
    by_hand, by_run = re.findall(r"\| `lakehouse (dbt build.*?|run --models.*?)` \|", page.read_text())
    billing.settings(**yaml.safe_load(setting.text))
    billing.day(D1, 1, 2)
    billing.write("analytics/dbt_project.yml", "name: theirs")
    billing.write("analytics/models/orders.sql", SUM)
    billing.write("analytics/models/tagged.sql", "{{ config(tags=['daily']) }} select 1 as one")
    billing.write("analytics/models/other.sql", "select 1 as one")
    billing.run("--date", D1, "--no-dbt")
    billing.cli(*shlex.split(by_hand))
    assert built(billing) == ["orders"]
    billing.cli(*shlex.split(by_run), "--date", D1)
    assert built(billing) == ["orders", "tagged"]
