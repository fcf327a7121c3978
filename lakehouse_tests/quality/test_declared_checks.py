import json

import pytest

from lakehouse.errors import DataError
from lakehouse.transform.quality import gate, row_buffer
from lakehouse_tests.cleaning import Days, documents, untyped

NOT_NULL = {"type": "expect_column_values_to_not_be_null", "column": "id"}
POSITIVE = {"type": "expect_column_values_to_be_between", "column": "n", "min_value": 0}


@pytest.fixture(autouse=True)
def every_batch_is_a_piece(monkeypatch):
    monkeypatch.setattr(row_buffer, "PIECE_BYTES", 1)


def outcomes(days):
    return {result.name: result.outcome for result in days.manifest.checks}


def test_a_failed_check_blocks_the_day_and_keeps_its_evidence(tmp_path):
    days = Days(tmp_path, checks=[POSITIVE])
    with pytest.raises(DataError, match="n_be_between failed: 1 of 2 rows are unexpected, such as -5"):
        days.clean(documents({"n": 1}, {"n": -5}))
    assert days.lake.clean(days.table, days.day).manifest is None
    assert not list(tmp_path.glob("lake/clean/**/*.parquet"))
    assert days.lake.failure(days.table, days.day).manifest.checks[0].samples == ("-5",)


def test_a_warning_publishes_everything(tmp_path):
    days = Days(tmp_path, checks=[POSITIVE | {"on_fail": "warn"}]).clean(documents({"n": 1}, {"n": -5}))
    assert days.column("n") == [1, -5]
    assert "n_be_between failed" in days.warnings


def test_a_failing_child_rejects_its_whole_source_row(tmp_path):
    checks = [POSITIVE | {"table": "items", "on_fail": "reject"}, POSITIVE | {"column": "ID"}]
    rows = [{"id": n, "items": [{"n": 1}, {"n": n}]} for n in range(-300, 6000)]
    days = Days(tmp_path, checks=checks).clean(documents(*rows[3000:]), documents(*rows[:3000]))
    assert sorted(days.column("id")) == list(range(6000))
    assert len(days.all_rows("t__items")) == 12000
    assert [json.loads(row["_record"]) for row in days.rejected()] == rows[:300]
    assert outcomes(days) == {"items_n_be_between": "failed", "ID_be_between": "passed"}
    assert days.manifest.reasons == {"fails the check items_n_be_between": 300}


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        ({"type": "expect_column_values_to_be_unique", "column": "n"}, "failed"),
        ({"type": "expect_table_row_count_to_equal", "value": 4}, "passed"),
        (
            {"type": "expect_column_mean_to_be_between", "column": "n", "min_value": 2, "max_value": 2},
            "passed",
        ),
        (POSITIVE | {"mostly": 0.75}, "passed"),
        (POSITIVE | {"mostly": 0.76}, "failed"),
        (POSITIVE | {"row_condition": "kind == 'sale'", "condition_parser": "pandas"}, "passed"),
        (
            {"type": "expect_table_columns_to_match_set", "column_set": ["n", "kind", "day", "price"]},
            "passed",
        ),
        (
            {"type": "expect_column_values_to_be_in_set", "column": "day", "value_set": ["2024-01-01"]},
            "passed",
        ),
        (POSITIVE | {"column": "day", "min_value": "2024-01-02"}, "failed"),
        (POSITIVE | {"column": "price", "min_value": 0.1}, "passed"),
        ({"type": "expect_compound_columns_to_be_unique", "column_list": ["n", "Kind"]}, "failed"),
    ],
)
def test_results_are_for_the_whole_day_however_it_is_batched(tmp_path, check, outcome):
    rows = [("4", "sale"), ("-1", "refund"), ("1", "sale"), ("4", "sale")]
    batches = [untyped(n=[n], kind=[kind], day=["2024-01-01"], price=["0.10"]) for n, kind in rows]
    days = Days(tmp_path, checks=[check | {"on_fail": "warn"}]).clean(*batches)
    assert list(outcomes(days).values()) == [outcome]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (NOT_NULL, "id_not_be_null failed"),
        (NOT_NULL | {"column": "never"}, "never_not_be_null failed"),
        (
            NOT_NULL | {"column": "idd", "on_fail": "warn"},
            "could not run: there is no column 'idd'. Did you mean 'id'",
        ),
        (NOT_NULL | {"table": "itmes", "on_fail": "warn"}, "could not run: there is no child table"),
        (POSITIVE | {"column": "s", "on_fail": "warn"}, "could not run"),
    ],
)
def test_checks_do_not_pass_on_nothing(tmp_path, check, message):
    with pytest.raises(DataError, match=message):
        Days(tmp_path, checks=[check]).clean(
            documents({"id": 1, "s": "a", "never": None, "items": []}, {"id": None})
        )


@pytest.mark.parametrize(
    "check",
    [
        POSITIVE,
        POSITIVE | {"table": "items"},
        NOT_NULL | {"column": "n"},
        NOT_NULL | {"column": "late"},
        {"type": "expect_column_values_to_match_regex", "column": "text", "regex": "^a"},
        {"type": "expect_column_value_lengths_to_equal", "column": "text", "value": 2},
        {"type": "expect_column_pair_values_a_to_be_greater_than_b", "column_A": "n", "column_B": "id"},
        {"type": "expect_multicolumn_sum_to_equal", "column_list": ["id", "n"], "sum_total": 1},
        {"type": "expect_column_distinct_values_to_be_in_set", "column": "text", "value_set": ["a"]},
        {"type": "expect_column_values_to_be_increasing", "column": "n"},
    ],
)
def test_pieces_give_the_result_of_the_whole_day(tmp_path, monkeypatch, check):
    batches = [
        documents({"id": 0, "n": 1, "text": "a"}, {"id": 1, "n": -2, "text": "bb"}),
        documents({"id": 2, "n": None, "text": None, "items": [{"n": -1}, {"n": 1}]}),
        documents({"id": 3, "n": -7, "text": "c", "items": [{"n": -4}], "late": None}),
    ]
    results = []
    for size in (1, 2**30):
        monkeypatch.setattr(row_buffer, "PIECE_BYTES", size)
        (folder := tmp_path / str(size)).mkdir()
        results.append(Days(folder, checks=[check | {"on_fail": "warn"}]).clean(*batches).manifest.checks)
    # Beside a null, pandas shows a whole number as a double.
    [pieces], [whole] = ([str(each).replace(".0", "") for each in checks] for checks in results)
    assert pieces == whole
    assert " failed: " in whole
    assert "np." not in whole


def test_a_check_of_each_row_never_sees_the_whole_day(tmp_path, monkeypatch):
    seen, evaluate = [], gate.expectations.evaluate

    def noting(expectation, frame, **options):
        seen.append(len(frame))
        return evaluate(expectation, frame, **options)

    monkeypatch.setattr(gate.expectations, "evaluate", noting)
    Days(tmp_path, checks=[POSITIVE]).clean(*[documents({"n": 1}, {"n": 2})] * 3)
    assert seen == [2, 2, 2]


def test_an_empty_day_is_judged_by_a_row_count_rule_alone(tmp_path):
    at_least_one = {
        "type": "expect_table_row_count_to_be_between",
        "min_value": 1,
        "on_fail": "warn",
        "name": "any",
    }
    days = Days(tmp_path, checks=[NOT_NULL, at_least_one]).clean()
    assert outcomes(days) == {"id_not_be_null": "passed", "any": "failed"}


def test_tombstones_are_not_checked(tmp_path):
    days = Days(tmp_path, key="id", deleted="gone", checks=[NOT_NULL | {"column": "n"}])
    assert days.clean(documents({"id": 1, "n": 1}, {"id": 2, "gone": True})).manifest.rows == 2


def test_a_suite_file_supplies_checks(tmp_path):
    suite = {
        "name": "s",
        "expectations": [{"type": POSITIVE["type"], "kwargs": {"column": "n", "min_value": 0}}],
    }
    days = Days(tmp_path)
    days.project.write("gx/suite.json", json.dumps(suite))
    days.configure(checks=[{"suite": "gx/suite.json", "on_fail": "reject"}])
    assert days.clean(documents({"n": 1}, {"n": -1})).column("n") == [1]


def test_sensitive_values_stay_out_of_the_manifest(tmp_path):
    checks = [POSITIVE | {"column": "pay.net", "max_value": 10, "on_fail": "warn"}]
    checks += [
        {"type": "expect_column_max_to_be_between", "column": "pay.net", "max_value": 10, "on_fail": "warn"}
    ]
    days = Days(tmp_path, sensitive="pay", checks=checks).clean(
        documents({"id": 1, "pay": {"net": 98765432}})
    )
    assert set(outcomes(days).values()) == {"failed"}
    assert b"98765432" not in days.manifest.to_bytes()


def test_the_profile_covers_every_batch(tmp_path):
    days = Days(tmp_path).clean(untyped(n=["5", None], s=["a", "b"]), untyped(n=["-2", "5"], s=["a", None]))
    n, s = days.manifest.profile["n"], days.manifest.profile["s"]
    assert (n.nulls, n.distinct, n.range, n.preview) == (1, 2, ("-2", "5"), ("5", None))
    assert (s.nulls, s.distinct) == (1, 2)


def test_validate_finds_wrong_names_and_arguments(tmp_path):
    days = Days(tmp_path)
    checks = [
        NOT_NULL | {"type": "expect_column_values_to_not_be_nul"},
        POSITIVE | {"max_vaule": 3},
        {"type": NOT_NULL["type"]},
        {"type": "expect_table_row_count_to_equal", "value": 1, "on_fail": "reject"},
    ]
    tables = {
        "t": {"path": "a.csv", "checks": checks},
        "u": {"path": "a.csv", "checks": [{"suite": "gone.json"}]},
    }
    days.project.source(
        "s", type="files", url="in", tables=tables | {"v": {"path": "a.csv", "references": {"a": "tt.id"}}}
    )
    output = days.project.cli("validate", status=2).output
    for fault in (
        "s.yaml:7: tables.t.checks.0: unknown expectation",
        "Did you mean 'expect_column_values_to_not_be_null'?",
        "unknown argument 'max_vaule'. Did you mean 'max_value'?",
        "checks.2: column: field required",
        "`on_fail` cannot be reject",
        "cannot read the suite gone.json",
        "tables.v.references.a: s has no table 'tt'",
    ):
        assert fault in output


def test_verdicts_are_right_for_nulls_decimals_and_large_integers(tmp_path):
    batch = untyped(
        n=["1", "2", None, "4"],
        m=["0", "3", "1", None],
        big=[str(2**60), str(2**60 + 1), str(2**60 + 2), None],
        next=[str(2**60 + 1), str(2**60 + 2), str(2**60 + 3), None],
        a=["0.10", "0.70", "0.20", None],
        b=["0.20", "0.20", "0.70", None],
        c=["0.70", "0.10", "0.10", "1.00"],
        long=["1.10", "2.20", None, "12345678901234567890.10"],
    )
    greater = "column_pair_values_a_to_be_greater_than_b"
    cases = [
        (greater, {"column_A": "n", "column_B": "m"}, "failed: 3 of 4"),
        (greater, {"column_A": "next", "column_B": "big"}, "passed: 0 of 4"),
        ("multicolumn_sum_to_equal", {"column_list": ["a", "b", "c"], "sum_total": 1}, "failed: 1 of 4"),
        ("column_values_to_be_unique", {"column": "big"}, "passed"),
        ("column_values_to_be_between", {"column": "long", "min_value": 1.1}, "passed"),
        ("column_mean_to_be_between", {"column": "long", "min_value": 1}, "passed"),
        ("column_values_to_match_regex", {"column": "a", "regex": r"^\d\.\d\d$"}, "passed"),
        ("column_values_to_be_in_type_list", {"column": "n", "type_list": ["int64"]}, "passed"),
        ("column_distinct_values_to_be_in_set", {"column": "n", "value_set": [1, 2, 4]}, "passed"),
        (
            "column_distinct_values_to_equal_set",
            {"column": "n", "value_set": [1, 3]},
            "failed: distinct values: 2 unexpected, 1 missing",
        ),
        ("column_to_exist", {"column": "absent"}, "failed"),
    ]
    checks = [{"type": f"expect_{kind}", "on_fail": "warn", **arguments} for kind, arguments, _ in cases]
    results = Days(tmp_path, checks=checks).clean(batch).manifest.checks
    for result, (kind, _, expected) in zip(results, cases, strict=True):
        assert f"{result.outcome}: {result.observed}".startswith(expected), kind


def test_validate_refuses_an_expectation_that_needs_a_database(tmp_path):
    like = {"type": "expect_column_values_to_match_like_pattern", "column": "s", "like_pattern": "a%"}
    assert "needs a database" in Days(tmp_path, checks=[like]).project.cli("validate", status=2).output
