import dagster as dg
import pytest
import yaml

from lakehouse.orchestration.instance import dagster_home
from lakehouse_tests.project import D1

AMOUNTS = {"sql": "select distinct amount from billing.invoices where _ds = :ds"}
FAILS_IF_TOLD = 'test ! -e "fail$LAKEHOUSE_AMOUNT"\necho "$LAKEHOUSE_AMOUNT" >> trace'


def item_results(project):
    with dg.DagsterInstance.from_config(str(dagster_home(project.load()))) as instance:
        found = instance.fetch_observations(dg.AssetKey(["steps", "each"]), 100, ascending=True).records
    entries = [each.asset_observation.metadata for each in found]
    return [(each["item"].value, each["result"].value.partition(":")[0]) for each in entries]


def test_a_retry_repeats_only_the_items_that_failed(project):
    project.day(D1, 1, 2, 3, 3)
    project.step("each", "sh", FAILS_IF_TOLD, for_each=AMOUNTS)
    project.noting_step("after", depends_on="each")
    failing = project.write("fail2", "")
    assert "1 of 3 items failed.\namount=2: steps/each.sh ended with status 1" in project.run(
        "--date", D1, status=1
    )
    assert sorted(project.trace()) == ["1", "3"]

    failing.unlink()
    project.run("--date", D1)
    assert project.trace() == ["2", f"after {D1}"]
    *first, last = item_results(project)
    assert sorted(first) == [("amount=1", "succeeded"), ("amount=2", "failed"), ("amount=3", "succeeded")]
    assert last == ("amount=2", "succeeded")

    project.write("fail4", "")
    project.day(D1, 1, 4)
    project.run("--date", D1, status=1)
    project.day(D1, 1, 5)
    project.run("--date", D1)
    assert sorted(project.trace()) == ["1", "1", "5", f"after {D1}"]


def test_items_run_side_by_side_and_stay_values(project):
    project.day(D1, 1)
    project.write("plants.py", "def names(variables):\n    yield from ['../up', \"o'hare\", '$(touch x)']\n")
    plants = {"python": "plants:names"}
    meeting = 'touch "here$$"; until [ "$(ls here* | wc -l)" = 3 ]; do sleep 0.05; done'
    project.step("meet", "sh", meeting, for_each=plants, timeout="30s")
    project.step(
        "fill", "sql", "create table if not exists t (p text); insert into t values (:item)", for_each=plants
    )
    export = {"query": "select :item as plant", "to": "out/{item}.csv"}
    project.write(
        "steps/out.yaml", yaml.safe_dump({"depends_on": "fill", "for_each": plants, "export": export})
    )
    project.run("--date", D1)
    assert project.sql("select p from t order by 1") == [("$(touch x)",), ("../up",), ("o'hare",)]
    assert {each.name: each.read_text().split("\n")[1] for each in (project.folder / "out").iterdir()} == {
        "%2E.%2Fup.csv": '"../up"',
        "o'hare.csv": '"o\'hare"',
        "$(touch x).csv": '"$(touch x)"',
    }


def test_sensitive_items_are_numbered_and_no_items_is_no_failure(project):
    project.options(sensitive=["amount"])
    project.day(D1, 4711)
    project.step("each", "sh", "true", for_each={"sql": "select amount + 1 as n from billing.invoices"})
    project.noting_step("none", for_each={"sql": "select 1 as n where false"})
    project.run("--date", D1)
    assert (item_results(project), project.trace()) == ([("item 1", "succeeded")], [])


@pytest.mark.heavy
def test_bad_items_say_what_is_wrong(project):
    project.day(D1, 1, 2)
    project.write("plants.py", "def one(variables):\n    return 'north'\n")
    project.noting_step("a", for_each={"sql": "select 1 as ds"})
    project.noting_step("b", for_each={"sql": "select count(*) from billing.invoices"})
    project.noting_step("c", for_each={"sql": "select range as n from range(1000000000)"})
    project.noting_step("d", for_each={"python": "plants:one"})
    export = {"query": "select 1", "to": "{ds}.csv"}
    project.write(
        "steps/e.yaml",
        yaml.safe_dump({"depends_on": "billing.invoices", "for_each": AMOUNTS, "export": export}),
    )
    output = project.run("--date", D1, status=1)
    for cause in (
        "'ds' is taken",
        "lower snake case",
        "more than 10,000",
        "a list of items, not str",
        "the same file",
    ):
        assert cause in output
    assert project.trace() == []
