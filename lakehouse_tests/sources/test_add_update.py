"""`lakehouse add` on a source that has more than it first shows, or that changes."""

import os
import sqlite3
from contextlib import closing

import psycopg
import pytest
import yaml
from bson import ObjectId

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, ProjectFolder


class Project(ProjectFolder):
    @property
    def text(self):
        return (self.folder / "sources/src.yaml").read_bytes().decode()

    @property
    def tables(self):
        return yaml.safe_load(self.text)["tables"]

    def execute(self, script):
        with closing(sqlite3.connect(self.folder / "src.db")) as database:
            database.executescript(script)

    def create(self, *names):
        for name in names:
            self.execute(f'create table "{name}" (id integer primary key); insert into "{name}" values (1)')

    def update(self, *arguments, status=0):
        return self.cli("add", "src", "--update", *arguments, status=status).output


@pytest.fixture
def project(tmp_path, monkeypatch):
    set_time(monkeypatch, f"{D2} 12:00")
    return Project(tmp_path, timezone="Asia/Tokyo")


def test_edits_comments_and_removals_survive(project):
    project.create("kept", "removed", "commented")
    project.cli("add", project.folder / "src.db")
    edited = (
        "# Ours.\ntype: sql\nurl: sqlite:///src.db # local\ntables:\n"
        "    # commented:\n    #   key: [id]\n    mine: {table: kept,   key: id} # renamed\n\n"
        "# How long to wait.\nlookback: 2h\n"
    )
    project.write("sources/src.yaml", edited)
    project.create("fresh", "Mine")
    output = project.update()
    assert "Added to sources/src.yaml: Mine, fresh." in output
    assert "once had them: removed." in output
    head, tail = edited.split("\n# How")
    assert project.text.startswith(head)
    assert project.text.endswith(f"\n\n# How{tail}")
    project.run()
    assert len(project.rows("run")) == 3
    assert project.sql("select id from src.fresh") == [(1,)]
    updated = project.text
    assert "No table to add" in project.update()
    assert project.text == updated


@pytest.mark.parametrize(
    "tables",
    [
        "tables: [a, b] # note\n",
        "tables:\n- a # note\n- 'b'\nlookback: 2h\n",
        "tables: {a: {key: id}, b: } # note",
        "tables:\r\n  a: &same # note ż\r\n    key: id\r\n  b: *same\r\n",
        "tables:\n  b:\n  a: # note\n    description: |\n      text\n\n      more\n...\n",
        "tables:\n  a: # note\n  b:",
    ],
)
def test_any_layout_takes_a_table(project, tables):
    project.create("a", "b", "c: #1")
    project.write("sources/src.yaml", f"type: sql\nurl: sqlite:///src.db\n{tables}")
    before = project.load().sources["src"].config
    project.update()
    after = project.load().sources["src"].config
    assert after.tables.pop("c: #1").key == ("id",)
    assert after == before
    assert "# note" in project.text


def test_a_file_that_cannot_take_a_table_is_left_alone(project):
    project.create("a", "b")
    text = "type: sql\nurl: sqlite:///src.db\n<<: {tables: [a]}\n"
    project.write("sources/src.yaml", text)
    assert "b:\n  key: [id]" in project.update(status=2)
    assert project.text == text


def test_other_schemas_and_materialized_views_are_listed_and_load(project, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("""
            create table orders as select 1 as id;
            create materialized view totals as select 2 as id;
            create schema sales;
            create table sales.orders as select 3 as id;
        """)
    assert "The schema sales has orders." in project.cli("add", postgres_url, "--name", "src").output
    assert "  # totals: # a materialized view" in project.text
    project.write("sources/src.yaml", project.text.replace("# totals:", "totals:"))
    project.update("--schema", "sales")
    assert "No table to add" in project.update("--schema", "sales")
    project.run()
    query = "select a.id, b.id, c.id from src.orders a, src.totals b, src.sales_orders c"
    assert project.sql(query) == [(1, 2, 3)]


def test_a_folder_of_unrelated_files_is_not_atomic_and_takes_new_ones(project):
    def put(name, text="id\n1\n"):
        os.utime(project.write(name, text), (0, 0))

    for name in (f"export/{D1}/a.csv", f"export/{D1}/b.csv", "src/staff.csv", f"src/sales_{D1}.csv"):
        put(name)
    project.cli("add", project.folder / "export")
    project.cli("add", project.folder / "src")
    assert [source.config.atomic for source in project.load().sources.values()] == [True, False]
    put(f"src/sales_{D2}.csv")
    put("src/rates.parquet", "not Parquet")
    assert "src.yaml: rates." in project.update()
    assert "failed: src.rates" in project.run("src", status=1)
    assert project.sql("select count(*) from src.sales, src.staff") == [(2,)]


def test_an_object_whose_keys_are_ids_takes_one_line(project, mongo):
    database = mongo.client[mongo.database]
    database.people.insert_many(
        {
            "tiers": {str(ObjectId()): {"email": "a", "level": n}},
            "likes": {f"tag {n}x": n},
            "home": {"city": "b"},
        }
        for n in range(150)
    )
    project.cli("add", mongo.url, "--database", mongo.database, "--name", "src")
    listed = [line.strip("# ") for line in project.text.splitlines() if line.startswith("    #   ")]
    assert listed == ["tiers.*.email: hash", "_id: text", "tiers: json", "likes: json", "home.city: text"]
    database.pets.insert_one({})
    project.update()
    assert list(project.tables) == ["people", "pets"]


def test_the_zone_of_a_cursor_is_written_where_it_shows(project, postgres_url):
    cases = {
        "fresh_in_utc": ("updated_at timestamp", f"{D2} 11:58", "UTC"),
        "fresh_in_tokyo": ("updated_at timestamp default now()", f"{D2} 20:58", "Asia/Tokyo"),
        "stale": ("updated_at timestamp", f"{D1} 09:30", None),
        "by_default": ("updated_at timestamp default now()", f"{D1} 09:30", "UTC"),
        "by_utc_default": ("updated_at timestamp default (now() at time zone 'utc')", f"{D1} 09:30", "UTC"),
        "by_name": ("modified_utc timestamp", f"{D1} 09:30", "UTC"),
        "fresh_elsewhere": ("updated_at timestamp default now()", f"{D2} 03:59", None),
        "zoned": ("updated_at timestamptz default now()", f"{D2} 11:58Z", None),
    }
    with psycopg.connect(postgres_url) as connection:
        for name, (column, value, _) in cases.items():
            connection.execute(f"create table {name} (id int primary key, {column})")
            connection.execute(f"insert into {name} values (1, '{value}'), (2, '2072-01-01')")
    project.cli("add", postgres_url, "--name", "src")
    written = {name: table.get("cursor_timezone") for name, table in project.tables.items()}
    assert written == {name: case[2] for name, case in cases.items()}
    assert project.text.count("# cursor_timezone: UTC") == 2


def test_a_run_mentions_a_new_table_once(project):
    project.create("Orders", "unwanted")
    project.source("src", type="sql", url="sqlite:///src.db", tables=["orders"])
    assert project.attempt().warnings == []
    project.create("refunds")
    assert project.attempt().warnings == [
        "src: new at the source, and not loaded: refunds. To add it: lakehouse add src --update"
    ]
    assert project.attempt().warnings == []
    project.update()
    assert project.tables.keys() == {"orders", "refunds", "unwanted"}


def test_the_first_run_mentions_a_collection_that_add_did_not_see(project, mongo):
    database = mongo.client[mongo.database]
    database.people.insert_one({})
    project.cli("add", mongo.url, "--database", mongo.database, "--name", "src")
    database.pets.insert_one({})
    assert "not loaded: pets." in project.run()
