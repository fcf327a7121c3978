"""Runs expectations with Great Expectations. Importing this takes seconds, so only checked tables do."""

import gc
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from pydantic.v1 import ValidationError

from lakehouse.config.checks import Check
from lakehouse.core.suggestions import did_you_mean
from lakehouse.transform.quality.conditions import is_of_one_row
from lakehouse.transform.values import Positions

os.environ["GX_ANALYTICS_ENABLED"] = "false"
# Great Expectations imports Spark Connect wherever PySpark is installed. Without Connect's own packages,
# that import ends the process with status 0 if `__main__` is not a file. Checks never use Spark.
_hidden = [name for name in ("pyspark", "pyspark.sql.connect") if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    import great_expectations as gx
    from great_expectations.data_context.types import base as context_types
    from great_expectations.execution_engine import PandasExecutionEngine
    from great_expectations.expectations import expectation as kinds
    from great_expectations.expectations import registry
    from great_expectations.expectations.metrics.column_aggregate_metrics import column_outlier_statistics
    from great_expectations.validator.metric_configuration import MetricConfiguration
    from great_expectations.validator.validator import Validator
finally:
    for _name in _hidden:
        del sys.modules[_name]

OutlierStatistics = column_outlier_statistics.OutlierStatistics
Metrics = Callable[[str, dict[str, Any]], Any]
"""Gives a metric of the whole day by its name and options, or `NotImplemented`."""

_ROW_BY_ROW = (kinds.ColumnMapExpectation, kinds.ColumnPairMapExpectation, kinds.MulticolumnMapExpectation)
_NEEDS_SQL = re.compile("like_pattern|other_table|query_results|unexpected_rows")
_OF_ONE_ROW = re.compile(
    "column_values_to_(not_)?(be_between|be_in_set|be_null|match_)"
    "|value_lengths|parseable|pair_values|multicolumn|within_record|of_type|in_type_list"
)
_COUNTS = re.compile(r"(\d+) of (\d+) rows are unexpected")
_SAMPLES = 5


class CannotRun(Exception):
    """A check could not be evaluated, so it says nothing about the data."""


@dataclass(frozen=True)
class Verdict:
    """The result of one expectation on some rows."""

    passed: bool
    observed: str
    samples: list[Any]
    counts: tuple[int, int, int] | None
    """Of a check on each row: how many were unexpected, of how many, and how many of those it ignores."""
    offending_rows: Positions = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of_rows(cls, rows: int) -> "Verdict":
        """For rows that are known to pass."""
        return cls(True, "", [], (0, rows, 0))

    @classmethod
    def recorded(cls, passed: bool, observed: str, samples: Sequence[str]) -> "Verdict":
        """Read back from the result of a check without `mostly`."""
        counted = _COUNTS.fullmatch(observed.replace(",", ""))
        return cls(passed, observed, list(samples), counted and (int(counted[1]), int(counted[2]), 0))


def build(check: Check, arguments: dict[str, Any]) -> Any:
    known = registry.list_registered_expectation_implementations()
    if check.type not in known:
        raise CannotRun(f"unknown expectation '{check.type}'. {did_you_mean(check.type, known)}")
    if _NEEDS_SQL.search(check.type):
        raise CannotRun(f"{check.type} needs a database, and checks run before the load. Use a dbt test")
    kind = registry.get_expectation_impl(check.type)
    if unknown := sorted(arguments.keys() - kind.__fields__.keys()):
        raise CannotRun(
            f"unknown argument '{unknown[0]}'. {did_you_mean(unknown[0], [*kind.__fields__, 'on_fail'])}"
        )
    if check.on_fail == "reject" and not issubclass(kind, _ROW_BY_ROW):
        raise CannotRun(f"{check.type} judges the whole day and names no rows, so `on_fail` cannot be reject")
    try:
        with warnings.catch_warnings(action="ignore"):
            return kind(**arguments)
    except ValidationError as error:
        first = error.errors()[0]
        raise CannotRun(f"{first['loc'][0]}: {first['msg']}".removeprefix("__root__: ")) from None
    except Exception as error:
        raise CannotRun(str(error)) from None


def judges_each_row(expectation: Any) -> bool:
    """Such a verdict on part of a day holds for the whole day. A count, a mean or a share does not."""
    return isinstance(expectation, _ROW_BY_ROW) and expectation.mostly == 1


def needs_no_other_row(check: Check) -> bool:
    """Whether a row is unexpected by its own values, unlike for uniqueness or order."""
    return bool(_OF_ONE_ROW.search(check.type)) and is_of_one_row(check.arguments.get("row_condition"))


def combined(verdicts: Sequence[Verdict], expectation: Any) -> Verdict:
    """From the verdicts on a day's pieces. One without counts is about a type, which all pieces share."""
    counts = [each.counts for each in verdicts if each.counts]
    if not counts:
        return verdicts[-1]
    unexpected, rows, ignored = map(sum, zip(*counts, strict=True))
    judged = rows - ignored
    return Verdict(
        all(each.passed for each in verdicts) or (judged - unexpected) / judged >= expectation.mostly,
        _observed({"unexpected_count": unexpected, "element_count": rows}),
        [sample for each in verdicts for sample in each.samples][:_SAMPLES],
        (unexpected, rows, ignored),
        np.concatenate([each.offending_rows for each in verdicts]),
    )


def evaluate(expectation: Any, frame: Any, *, name_rows: bool, of_day: Metrics | None = None) -> Verdict:
    """With `of_day`, the frame is one piece of a day."""
    result_format = {
        "result_format": "COMPLETE" if name_rows else "BASIC",
        "partial_unexpected_count": _SAMPLES,
        "return_unexpected_index_query": False,
    }
    with _running():
        validator = _validator(frame, of_day)
        configurations = validator.process_expectations_for_validation([expectation.configuration], None)
        [outcome] = validator.graph_validate(configurations, {"result_format": result_format})
        if fault := validator.execution_engine.fault:
            raise fault
    problems = outcome.exception_info or {}
    for problem in [problems] if "raised_exception" in problems else problems.values():
        if problem["raised_exception"]:
            raise CannotRun(repr(str(problem["exception_message"])))
    result = outcome.result
    rows = result.get("unexpected_index_list", []) if name_rows else []
    if name_rows and not outcome.success and len(rows) != result.get("unexpected_count"):
        raise CannotRun("the expectation did not name the rows to reject")
    samples = result.get("partial_unexpected_list", [])[:_SAMPLES]
    is_of_shape = expectation.expectation_type.startswith("expect_table")
    observed = str(result.get("observed_value")) if is_of_shape else _observed(result)
    counts = None
    if "element_count" in result and "unexpected_count" in result:
        counts = result["unexpected_count"], result["element_count"], result.get("missing_count") or 0
    return Verdict(bool(outcome.success), observed, samples, counts, np.array(rows, np.int64))


def metric(name: str, frame: Any, column: str, options: dict[str, Any]) -> Any:
    wanted = MetricConfiguration(name, {"column": column}, options)
    found, faults = _validator(frame).compute_metrics([wanted])
    for fault in faults.values():
        raise CannotRun(repr(str(fault["exception_info"]["exception_message"])))
    return found[wanted.id]


def meeting_condition(expectation: Any, frame: Any) -> Positions:
    """The rows that its `row_condition` lets through."""
    given = expectation.configuration.kwargs
    domain = {name: given.get(name) for name in ("row_condition", "condition_parser")}
    with _running():
        return np.asarray(_validator(frame).execution_engine.get_domain_records(domain).index, np.int64)


def _observed(result: dict[str, Any]) -> str:
    """Counts are bare. Any other value is in quotes, by which it is known and can be hidden."""
    if "element_count" in result and "unexpected_count" in result:
        return f"{result['unexpected_count']:,} of {result['element_count']:,} rows are unexpected"
    counts = [
        f"{result[f'{kind}_count']:,} {kind}"
        for kind in ("unexpected", "missing")
        if f"{kind}_count" in result
    ]
    if counts and result.get("observed_value") is None:
        return f"distinct values: {', '.join(counts)}"
    return "nothing" if (value := result.get("observed_value")) is None else f"found '{value}'"


@contextmanager
def _running() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except CannotRun:
        raise
    except Exception as error:
        raise CannotRun(f"it raised {type(error).__name__}: {error}") from None


class _Engine(PandasExecutionEngine):
    """Takes from `of_day` the metrics that one piece cannot give."""

    of_day: Metrics
    fault: Exception | None = None
    """Kept because the validator would only log it."""

    def resolve_metrics(self, metrics_to_resolve: Any, *arguments: Any, **options: Any) -> Any:
        wanted, found = list(metrics_to_resolve), {}
        for each in wanted:
            try:
                value = self.of_day(each.metric_name, dict(each.metric_value_kwargs))
            except Exception as fault:
                self.fault = fault
                raise
            if value is not NotImplemented:
                found[each.id] = value
        others = [each for each in wanted if each.id not in found]
        return super().resolve_metrics(others, *arguments, **options) | found


def _validator(frame: Any, of_day: Metrics | None = None) -> Any:
    """Without a data source, which would hash every frame, and keep the last one."""
    gc.collect(0)  # The last engine and its frame refer to each other.
    engine = _Engine()
    engine.of_day = of_day or (lambda *_: NotImplemented)
    engine.load_batch_data("day", frame)
    return Validator(engine, data_context=_context())


@cache
def _context() -> Any:
    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)  # Its errors quote the data.
    settings = context_types.DataContextConfig(
        store_backend_defaults=context_types.InMemoryStoreBackendDefaults(),
        analytics_enabled=False,
        progress_bars=context_types.ProgressBarsConfig(globally=False),
    )
    return gx.get_context(project_config=settings, mode="ephemeral")
