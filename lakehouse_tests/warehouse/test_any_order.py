"""Whatever the order of loads, repeats and revisions, the warehouse is what the published days make it."""

import os
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from lakehouse.destinations.sql.modes import succession
from lakehouse_tests.warehouse.feeding import only_on
from lakehouse_tests.warehouse.model import Model, is_rejected

pytestmark = pytest.mark.heavy

ZONE = "Asia/Kolkata"
DAYS = 5
MODES = [
    *({"load": mode} for mode in ("append", "snapshot", "replace")),
    *({"load": mode, "full": full} for mode in ("merge", "scd0", "scd2") for full in (False, True)),
]
HISTORIES = {"duckdb": 3, "postgres": 3, "greenplum": 1, "redshift": 1, "iceberg": 1}


def draw_options(draw, mode):
    options = {**mode, "allow_empty": True, "columns": {"v": "bigint"}}
    if "full" in mode:
        options["key"] = ["id", "part"]
        if cursor := draw.choice([None, "at", "at", "seq"]):
            options["cursor"] = cursor
            options["columns"] |= draw.choice([{}, {cursor: "timestamp" if cursor == "at" else "bigint"}])
        if draw.random() < 0.6:
            options["deleted"] = "gone"
    return options


def draw_row(draw, options, stated):
    def mostly(value, otherwise, chance=0.1):
        return otherwise if draw.random() < chance else value

    items = [{"n": 1, "tags": draw.choices("xy", k=draw.randint(0, 2))} for _ in range(draw.randint(1, 2))]
    row = {
        "id": mostly(draw.randint(1, 2), None, 0.03 if "key" in options else 0),
        "part": draw.choice("aab"),
        "v": mostly(draw.randint(1, 2), "bad", 0.15),
        "items": mostly([], items, 0.3),
    }
    if cursor := options.get("cursor"):
        moment = f"2024-01-0{draw.randint(1, DAYS)}T{draw.choice(['00', '12'])}:00:00"
        row[cursor] = mostly(moment if cursor == "at" else draw.randint(1, 4), None)
    if "deleted" in options:
        row["gone"] = mostly(False, True, 0.2)
    if draw.random() < stated:
        row["as_of"] = datetime(2024, 1, draw.randint(1, DAYS), 6, tzinfo=UTC)
    return row


def draw_day(draw, options, stated):
    rows = [draw_row(draw, options, stated) for _ in range(draw.randint(0, 5))]
    if rows and all(map(is_rejected, rows)):  # Such a day is never published.
        return draw_day(draw, options, stated)
    return None if draw.random() < 0.05 else rows


def read_back(site, is_dated):
    """Also proves that no child is an orphan."""
    source = site.source.name
    tables = site.column(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{source}'")

    def select(columns, table, order="_row_id"):
        return site.sql(f"SELECT {columns} FROM {source}.{table} ORDER BY {order}") if table in tables else []

    tags, items = defaultdict(list), defaultdict(list)
    for parent, tag in select("_parent_id, value", "t__items__tags", "_index"):
        tags[parent].append(tag)
    for parent, row_id in select("_parent_id, _row_id", "t__items", "_index"):
        items[parent].append(tuple(tags.pop(row_id, ())))
    dates = ", _valid_from, _valid_to" if is_dated else ""
    found = select(f"_row_id, id, part, _ds, v{dates}", "t") if select("1", "t") else []
    rows = [
        ((id_, part), ds, v, tuple(items.pop(row_id, ())), *period)
        for row_id, id_, part, ds, v, *period in found
    ]
    assert (tags, items) == ({}, {})
    assert len({row[0] for row in found}) == len(found)
    return Counter(rows)


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["load"] + ("-full" if mode.get("full") else ""))
def test_the_warehouse_agrees_with_the_model(site, mode):
    check_histories(site, mode, HISTORIES[site.engine], draw_day)


@only_on("duckdb", "postgres", "greenplum", "iceberg")
@pytest.mark.parametrize("load", ["merge", "scd2"])
def test_rows_that_skip_the_ranking_agree_with_the_model(site, load, monkeypatch):
    def flat_day(draw, options, stated):
        rows = draw_day(draw, options, stated * (load == "merge"))
        return rows and [{name: row[name] for name in row if name != "items"} for row in rows]

    if site.engine == "greenplum":
        site.change_settings(warehouse=site.settings["warehouse"] | {"pxf_server": None})
    monkeypatch.setattr(succession, "FEWEST_ROWS", 0)
    check_histories(site, {"load": load, "full": False}, HISTORIES[site.engine], flat_day, revises=0.1)


@pytest.mark.parametrize("revises", [0, 0.8])
def test_full_days_that_are_much_alike_agree_with_the_model(site, revises):
    def similar_day(draw, options, stated):
        usual = random.Random(str(options))
        rows = [draw_row(usual, options, 0) | {"id": n // 2, "part": "ab"[n % 2], "v": 1} for n in range(6)]
        for row in draw.sample(rows, 2):
            other = draw_row(draw, options, stated)
            name = draw.choice(["v", "items", "items", *other])
            if draw.random() < 0.3:
                rows.append(row | {name: other[name]})
            else:
                row[name] = other[name]
        return None if draw.random() < 0.05 else draw.sample(rows, len(rows) - draw.randint(0, 1))

    count = (HISTORIES[site.engine] + 1) // 2
    check_histories(site, {"load": "merge", "full": True}, count, similar_day, revises)


def check(site, model, days, story, *, is_revised):
    """After a revision, a full `merge` table's row may be that of any day which had it."""
    found, wanted = read_back(site, model.mode == "scd2"), Counter(model.table(days))
    if is_revised and model.is_full and model.mode == "merge":
        found, wanted = (Counter(row[:1] + row[2:] for row in each.elements()) for each in (found, wanted))
    assert found == wanted, "\n".join(map(str, story))


def check_histories(site, mode, count, draw_day, revises=0.8):
    site.change_settings(timezone=ZONE)
    for seed in range(int(os.environ.get("LAKEHOUSE_TEST_HISTORIES", count))):
        draw = random.Random(f"{site.engine} {mode} {seed}")
        options = draw_options(draw, mode)
        stated = (0, 0.25, 0.1)[(seed + (site.engine == "redshift")) % 3] if "key" in options else 0
        site.tables(f"s{seed}", t=options)
        model, days, waiting, story = Model(options, ZoneInfo(ZONE)), {}, [], [seed, options]
        is_revised = False

        for step in range(9, -1, -1):
            number = draw.randint(1, DAYS)
            if number not in days or draw.random() < revises:
                is_revised |= number in days
                days[number] = draw_day(draw, options, stated)
                site.publish(number, days[number])
                story.append((number, days[number]))
            waiting.append(number)
            if step and draw.random() < 0.3:  # The lake is now ahead of the warehouse.
                continue
            draw.shuffle(waiting)
            story.append(f"load {waiting}")
            site.load(*waiting)
            waiting = []
            check(site, model, days, story, is_revised=is_revised)
        if draw.random() < 0.5:
            site.rebuild()
            check(site, model, days, story, is_revised=False)
        (site.files.folder / f"sources/s{seed}.yaml").unlink()
