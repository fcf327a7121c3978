"""What the reading pages say of a project, healthy and broken."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import pytest

from lakehouse.config.days import days_between
from lakehouse.core.process import machine
from lakehouse.lake.lake import open_lake
from lakehouse.lake.run_log import Run
from lakehouse.portal.reading.charts import daily_chart
from lakehouse_tests.clock import set_time
from lakehouse_tests.portal.site import Site
from lakehouse_tests.project import D1, D2, D3, ProjectFolder
from lakehouse_tests.verify.store import Store, order


@pytest.fixture
def bank(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")
    project = ProjectFolder(tmp_path)

    def options(**more):
        table = {"path": "{ds}.csv", "columns": {"amount": "bigint"}, **more}
        project.source("bank", type="files", url="in", owners="team:finance", tables={"paid": table})

    project.options = options
    options()
    for day in (D1, D2, D3):
        project.write(f"in/{day}.csv", "Inv. No,amount\n1,5\n2,7\n")
    return project


def marks(page):
    return [each.get("title").partition(": ")[2] for each in page.root.cssselect(".month a[title]")]


def test_today_looks_different_once_it_is_loaded(bank):
    site = Site(bank)
    assert site.problems() == ["bank is not in the warehouse yet"]
    bank.run("--from", D1, "--to", D2)
    page = site.get("/")
    assert page.texts("h1") == ["Everything that is due is loaded"]
    assert marks(page) == ["Loaded", "Loaded", "Not read yet"]
    assert "Tables with today loaded0 of 1" in page.texts(".figures a")
    bank.run()
    assert marks(site.get("/"))[-1] == "Loaded so far"


def test_a_table_goes_stale_without_any_run(bank, monkeypatch):
    bank.run()
    site = Site(bank)
    assert site.problems() == []
    set_time(monkeypatch, "2024-01-06 12:00")
    assert site.problems() == ["bank: data is out of date"]
    assert "Not loaded: 2024-01-04 to 2024-01-05." in site.get("/").text


def test_a_file_that_never_came_is_named_here_and_by_status(bank):
    for day in (D2, D3):
        (bank.folder / f"in/{day}.csv").unlink()
    bank.run()
    site = Site(bank)
    assert [row["status"] for row in bank.rows("status")] == ["loaded", "no file", "no file"]
    assert marks(site.get("/")) == ["Loaded", "No file came", "No file yet"]
    assert site.problems() == [f"No file came for bank.paid on {D2}"]
    bank.options(allow_empty=True)
    assert site.problems() == []


def test_a_file_of_a_month_or_without_rows_has_come(bank):
    bank.options(path="{this_month}.csv")
    bank.write(f"in/{D1}.csv", "Inv. No,amount\n")
    bank.run()
    assert {row["status"] for row in bank.rows("status")} == {"loaded"}


def test_a_failed_day_counts_its_rejected_rows_and_is_over_once_fixed(bank):
    bank.write(f"in/{D2}.csv", "Inv. No,amount\n" + "1,much\n" * 20)
    bank.run(status=1)
    site = Site(bank)
    page = site.get("/")
    assert site.problems() == [f"bank.paid failed for {D2}"]
    assert "20 of 20 rows are rejected" in page.text
    assert "Rows rejected in 7 days20" in page.texts(".figures div")
    day = site.get(f"/tables/bank.paid/{D2}")
    assert day.texts("#at-rejected pre") == ['{"Inv. No":"1","amount":"much"}'] * 20
    assert site.get("/runs").rows("#runs")[0][1] == "Failed, not fixed yet"
    assert not any(b"much" in path.read_bytes() for path in bank.folder.glob(".lakehouse/portal/tables/*"))

    bank.write(f"in/{D2}.csv", "Inv. No,amount\n1,2\n")
    bank.run()
    assert site.problems() == []
    outcomes = {row[1] for row in site.get("/runs").rows("#runs") if row[1:]}
    assert outcomes == {"Succeeded", "Failed, fixed since"}


def test_a_source_out_of_reach_shows_in_the_figures_and_the_calendar(bank):
    bank.run()
    (bank.folder / "in").rename(bank.folder / "gone")
    bank.run(status=1)
    page = Site(bank).get("/")
    assert page.texts("#attention h3") == ["bank could not be loaded"]
    assert "must be a folder" in page.text
    assert "Tables up to date0 of 1" in page.texts(".figures a")
    assert marks(page) == ["Loaded", "Loaded", "Failed"]


def test_a_killed_run_is_dated_by_its_start(bank):
    bank.run("--from", D1, "--to", D2)
    began = datetime(2024, 1, 2, 7, 30, tzinfo=UTC)
    dead = {"process": f"{machine()} 4194000 1", "tables": ("bank.paid",)}
    open_lake(bank.load()).run_log.append(
        Run(id="x", name="load_bank", caller="command", started_at=began, **dead)
    )
    site = Site(bank)
    assert site.problems() == ["The last run of bank was killed"]
    assert ["Load bank", "Killed, not fixed yet", f"{D2} 07:30", ""] in site.get("/runs").rows("#runs")
    bank.run()
    assert ["Load bank", "Killed, fixed since", f"{D2} 07:30", ""] in site.get("/runs").rows("#runs")
    assert site.problems() == []


def test_a_check_that_only_a_load_can_make_is_on_its_days_page(bank):
    bank.options(key="amount")
    bank.write(f"in/{D2}.csv", "Inv. No,amount\n1,5\n2,5\n")
    bank.run()
    site = Site(bank)
    assert site.get("/").texts("#notes h3") == [f"bank.paid failed the check duplicate_keys on {D2}"]
    assert site.get(f"/tables/bank.paid/{D2}").rows(".checks")[0][:2] == ["duplicate_keys", "Failed"]


def test_a_sweeps_repairs_are_worth_a_look(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")
    project = ProjectFolder(tmp_path)
    project.source("shop", type="sql", url="sqlite:///shop.db", tables={"t": {"key": "id", "cursor": "at"}})
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE t (id int, n int, at timestamp)")
        database.execute(f"INSERT INTO t VALUES (1, 1, '{D1} 10:00:00')")
        project.run()
        database.execute("UPDATE t SET n = 2")
    project.run()
    [note] = Site(project).get("/").texts("#notes h3")
    assert note.startswith("A sweep repaired rows of shop.t on ")


def test_a_broken_file_or_lake_is_a_problem_and_not_a_crash(bank):
    bank.run()
    site = Site(bank)
    bank.options(kye="id")
    assert site.problems() == ["sources/bank.yaml cannot be read"]
    bank.options(description="Paid")
    bank.write(f"lake/raw/bank/paid/ds={D1}/_manifest.json", "{")
    assert site.problems() == ["The state of bank.paid cannot be read"]
    assert "no sources yet" in Site(ProjectFolder(bank.folder / "empty")).get("/").text


def test_rows_are_counted_in_the_warehouse_and_children_are_listed(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")
    store = Store(tmp_path).fill(key="id")
    rows = {row[0]: row[2] for row in Site(store).get("/catalogue").rows()}
    assert rows == {
        f"shop.{name}{' child table' * ('__' in name)}": str(
            store.sql(f"SELECT count(*) FROM shop.{name}")[0][0]
        )
        for name in ("orders", "orders__items", "orders__items__tags")
    }
    assert rows["shop.orders"] == "4"
    lineage = Site(store).get("/tables/shop.orders__items").texts(".lineage li")
    assert lineage == ["shop.orders", "shop.orders__items", "shop.orders__items__tags"]


def test_masked_follows_the_stored_rows(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    store, masks = Store(tmp_path), {"customer.address": "redact"}
    store.table(mask=masks)
    store.holds(order(1, D1, customer={"email": "a@b.c", "address": {"city": "Oslo"}}))
    store.run()
    site = Site(store)

    def tagged():
        return sorted(
            row[0] for row in site.get("/tables/shop.orders").rows(".columns") if "masked" in row[0]
        )

    assert tagged() == ["customer__address__city masked"]
    store.table(mask=masks | {"customer.email": "hash"})
    assert tagged() == ["customer__address__city masked", "customer__email not masked yet"]
    assert site.problems() == ["The masks of shop.orders are not applied yet"]
    assert "a@b.c" not in Site(store, "rita").get(f"/tables/shop.orders/{D1}").html
    store.cli("rebuild", "--remask")
    assert tagged() == ["customer__address__city masked", "customer__email masked"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("inv. no", ["inv_no"]),
        ("invoice settled", ["inv_no"]),
        ("paid AMOUNT", ["amount"]),
        ("finance", ["bank.paid"]),
        ("owners", []),
        ("amount salary", []),
    ],
)
def test_search_takes_several_words_and_none_of_the_pages_own(bank, query, found):
    bank.options(descriptions={"Inv. No": "The invoice that was settled"})
    bank.run("--date", D1)
    assert Site(bank).get(f"/catalogue?q={query}").texts("#found li a") == found


def test_one_large_day_flattens_no_other_and_a_year_has_few_bars():
    week = list(days_between(date(2024, 1, 1), date(2024, 1, 7)))
    chart = daily_chart(week, dict.fromkeys(week, 90) | {week[0]: 5_000_000}, {})
    assert (chart.top, [bar.label for bar in chart.cut]) == (100, [D1])
    assert daily_chart(week, {day: 10 * day.day for day in week}, {}).cut == []
    year = list(days_between(date(2023, 1, 1), date(2023, 12, 31)))
    bars = daily_chart(year, dict.fromkeys(year, 7), {year[100]: 1}).bars
    assert ([bar.value for bar in bars], sum(bool(bar.alarming) for bar in bars)) == ([7] * 53, 1)


@pytest.mark.slow
def test_a_model_stays_failed_until_it_is_built_and_a_failed_step_is_named(bank):
    bank.source("other", type="files", url="in", tables={"t": {"path": "{ds}.csv"}})
    bank.write(
        "dbt_project/dbt_project.yml", "name: bank\nprofile: lakehouse\nmodels: {+materialized: table}"
    )
    bank.write(
        "dbt_project/models/totals.sql", "select sum(amonut) as total from {{ source('bank', 'paid') }}"
    )
    bank.write("dbt_project/models/copy.sql", "select * from {{ source('other', 't') }}")
    bank.write("steps/notify.yaml", "sql: steps/notify.sql\ndepends_on: [bank.paid]")
    bank.write("steps/notify.sql", "select * from nowhere")
    bank.run(status=1)
    bank.run("other")
    site = Site(bank)
    assert sorted(site.problems()) == [
        "dbt could not build marts.totals",
        f"steps.notify failed for {D1} to {D3}",
    ]
    assert "amonut" in site.get("/").text
    assert marks(site.get("/"))[-1] == "Failed"

    bank.write("steps/notify.sql", "select 1")
    bank.write("dbt_project/models/totals.sql", "select * from {{ ref('nothing') }}")
    bank.run(status=2)
    assert "'nothing' which was not found" in site.get("/").text
    bank.write(
        "dbt_project/models/totals.sql", "select sum(amount) as total from {{ source('bank', 'paid') }}"
    )
    bank.run()
    assert site.problems() == []
    page = site.get("/tables/marts.totals")
    assert page.texts(".lineage li") == ["bank.paid", "marts.totals"]
    assert (page.texts("dd")[:2], page.rows(".columns")[0][0]) == (["Built", "1"], "total")
