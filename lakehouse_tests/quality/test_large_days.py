"""A day that is checked in pieces gets the results that Great Expectations gives it whole."""

import random
import re

import pytest

from lakehouse.errors import DataError
from lakehouse.transform.quality import day_metrics, expectations, row_buffer
from lakehouse.transform.quality.conditions import is_of_one_row
from lakehouse_tests.cleaning import Days, documents, untyped

COLUMNS = {"n": "bigint", "x": "double", "price": "decimal(12,2)", "day": "date", "at": "timestamptz"}
WIDE = {"min_value": -1000, "max_value": 3}
QUANTILES = {"quantile_ranges": {"quantiles": [0, 0.25, 0.5, 0.9], "value_ranges": [[0, 50]] * 4}}
BINS = {"bins": [0, 10, 25, 40], "weights": [0.2, 0.3, 0.3], "tail_weights": [0.1, 0.1]}


def check(kind, column=None, **arguments):
    named = {"column_list" if isinstance(column, list) else "column": column} if column else {}
    return {"type": f"expect_{kind}", "on_fail": "warn", **named, **arguments}


def when(condition):
    return {"row_condition": condition, "condition_parser": "pandas"}


AMONG_ROWS = [
    *(check("column_values_to_be_unique", name) for name in ("id", "n", "x", "s", "at", "price", "never")),
    *(check("column_values_to_be_unique", name) for name in ("text", "stuck")),
    check("column_values_to_be_unique", "n", **when("s < 'm'")),
    check("compound_columns_to_be_unique", ["s", "flag", "never"]),
    check("compound_columns_to_be_unique", ["x", "day"], ignore_row_if="any_value_is_missing"),
    check("column_values_to_be_increasing", "id", strictly=True),
    check("column_values_to_be_decreasing", "n"),
    check("column_value_z_scores_to_be_less_than", "x", threshold=1.2, double_sided=True),
    *(check("column_values_to_not_be_outliers", "n", method=each, multiplier=0.4) for each in ("iqr", "std")),
]
OF_ONE_ROW = [
    check("column_values_to_be_between", "price", max_value=40.1),
    check("column_values_to_be_between", "n", min_value=3, **when("s.str.len() == 1 and flag.notna()")),
    check("column_values_to_not_be_null", "s"),
    check("column_values_to_be_of_type", "x", type_="float64"),
    check("column_values_to_be_in_type_list", "day", type_list=["int"]),
]
OF_THE_DAY = [
    *(
        check(f"column_{figure}_to_be_between", name, **WIDE)
        for figure in ("min", "max", "sum", "mean", "median")
        for name in ("n", "x")
    ),
    check("column_mean_to_be_between", "never", **WIDE),
    check("column_stdev_to_be_between", "price", **WIDE),
    check("column_max_to_be_between", "day", max_value="2024-01-03"),
    check("column_median_to_be_between", "at", max_value="2024-01-03"),
    check("column_mean_to_be_between", "at", max_value="2024-01-03"),
    check("column_mean_to_be_between", "x", **WIDE, **when("flag == True")),
    check("column_mean_to_be_between", "x", **WIDE, **when("n > 999")),
    check("column_mean_to_be_between", "x", **WIDE, **when("x > x.mean()")),
    *(check("column_quantile_values_to_be_between", name, **QUANTILES) for name in ("n", "x")),
    check("column_quantile_values_to_be_between", "price", **QUANTILES, allow_relative_error="linear"),
    *(check("column_unique_value_count_to_be_between", name, **WIDE) for name in ("s", "x", "text")),
    check("column_proportion_of_unique_values_to_be_between", "n", min_value=0.5),
    check("column_proportion_of_non_null_values_to_be_between", "x", min_value=0.9),
    *(check("column_most_common_value_to_be_in_set", name, value_set=[7]) for name in ("id", "n", "s")),
    *(
        check(f"column_distinct_values_to_{relation}_set", "s", value_set=["a", "c", "none"])
        for relation in ("be_in", "contain", "equal")
    ),
    check("column_kl_divergence_to_be_less_than", "x", partition_object=BINS, threshold=0.1),
    check("table_row_count_to_equal", value=5, **when("n > 20")),
    check("table_column_count_to_equal", value=5),
    check("column_to_exist", "absent"),
    *(check("column_values_to_be_unique", "n", mostly=share) for share in (0.1, 0.9)),
    *(check("column_values_to_be_between", "n", min_value=10, mostly=share) for share in (0.7, 0.85)),
    *(check("column_values_to_not_be_null", "x", mostly=share) for share in (0.7, 0.9)),
    check("column_pair_values_a_to_be_greater_than_b", column_A="n", column_B="x", mostly=0.4),
]


def batch(chance, first, count):
    def some(make):
        return [None if chance.random() < 0.15 else str(make()) for _ in range(count)]

    return untyped(
        id=[str(first + each) for each in range(count)],
        n=some(lambda: chance.randrange(50)),
        x=some(lambda: chance.choice([chance.uniform(-5, 45)] * 9 + ["0.0", "-0.0", "NaN"])),
        price=some(lambda: f"{chance.randrange(5000) / 100:.2f}"),
        s=some(lambda: chance.choice("abcdefghijklmnopqrstuvwxyzé")),
        flag=some(lambda: chance.choice(["true", "false"])),
        day=some(lambda: f"2024-01-0{chance.randrange(1, 8)}"),
        at=some(lambda: f"2024-01-02T03:{chance.randrange(60):02}:00Z"),
        text=some(lambda: "é" * 600 + str(chance.randrange(300))),
        stuck=[str(min(first + each, 147)) for each in range(count)],
        never=[None] * count,
    )


def results(days):
    # Beside a null, pandas shows a whole number as a double. Either zero may be the middle one.
    return [re.sub(r"(?<=\d)\.0\b|-(?=0\.0\b)", "", str(each)) for each in days.manifest.checks]


def table_in(folder, checks, **options):
    folder.mkdir()
    return Days(folder, checks=checks, columns=COLUMNS, max_rejected=1, **options)


@pytest.mark.parametrize("seed", [1, *(pytest.param(each, marks=pytest.mark.slow) for each in range(2, 7))])
def test_pieces_give_the_results_and_rejected_rows_of_the_whole_day(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    batches = [batch(chance, first, 50) for first in (0, 50, 100)]
    rejecting = [
        check("column_values_to_be_unique", "price", on_fail="reject", name="once"),
        check("column_values_to_be_between", "x", max_value=43, mostly=0.99, on_fail="reject"),
    ]
    checks = [*rejecting, *AMONG_ROWS, *OF_ONE_ROW, *OF_THE_DAY]
    whole = table_in(tmp_path / "whole", checks).clean(*batches)

    sizes, evaluate = [], expectations.evaluate

    def noting(expectation, frame, **options):
        sizes.append(len(frame))
        return evaluate(expectation, frame, **options)

    monkeypatch.setattr(expectations, "evaluate", noting)
    monkeypatch.setattr(row_buffer, "PIECE_ROWS", 47)
    monkeypatch.setattr(row_buffer, "PIECE_BYTES", 2500)
    monkeypatch.setattr(day_metrics, "_SUMMED_AT_ONCE", 128)
    pieces = table_in(tmp_path / "pieces", checks).clean(*batches)
    assert results(pieces) == results(whole)
    assert pieces.rejected() == whole.rejected() != []
    assert len([size for size in sizes if size > 2 * 47]) == 2  # The mean of times, and `x > x.mean()`.


def test_a_check_that_needs_the_whole_day_has_a_limit_that_can_be_raised(tmp_path, monkeypatch):
    monkeypatch.setattr(row_buffer, "PIECE_ROWS", 2)
    above = check("column_values_to_be_between", "n", min_value=3, **when("n > n.mean()"))
    rows = documents(*({"n": n} for n in range(5)))
    with pytest.raises(DataError, match=r"needs the whole day at once.*`max_held`"):
        table_in(tmp_path / "low", [above | {"max_held": 30}]).clean(rows)
    days = table_in(tmp_path / "high", [above | {"max_held": "1KB"}]).clean(rows)
    assert days.manifest.checks[0].observed == "0 of 2 rows are unexpected"


def test_conditions_that_may_look_at_other_rows_are_told_apart():
    of_one = ["a > 1 and b in ['x', 'y']", "a.isin([1]) | `b`.str.startswith('.max')", 'col("a").notnull()']
    of_many = ["a > a.mean()", "a in b", "a.isin(b)", "index < 5", "a > a[0]", "a.shift() > 1", "a > @b"]
    assert all(map(is_of_one_row, [*of_one, {"conditions": [{"operator": "=="}]}]))
    assert not any(map(is_of_one_row, [*of_many, {"conditions": [{"pass_through_filter": "a in b"}]}]))
