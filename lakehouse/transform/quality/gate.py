"""Runs a table's declared checks on a day, keeping only the columns that they name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.checks import Check
from lakehouse.config.table import Capture
from lakehouse.core.columns import types
from lakehouse.core.columns.names import AS_OF, DELETED, SEPARATOR
from lakehouse.core.columns.schema import arrow_schema
from lakehouse.core.suggestions import did_you_mean
from lakehouse.lake.manifest import CheckResult
from lakehouse.transform.cleaner import CleanBatch, Cleaner
from lakehouse.transform.parsing import Parser
from lakehouse.transform.quality import expectations
from lakehouse.transform.quality.earlier_rows import EarlierRows, NeedsWholeDay
from lakehouse.transform.quality.expectations import CannotRun, Verdict
from lakehouse.transform.quality.judging import OF_ORDER, OF_UNIQUENESS, Judge
from lakehouse.transform.quality.row_buffer import PLACEHOLDER, SOURCE_ROW, RowBuffer, in_pieces
from lakehouse.transform.schema_registry import RegisteredTable
from lakehouse.transform.shape_rules import folded_path, folded_reference
from lakehouse.transform.typed_field import TypedField
from lakehouse.transform.values import DIGITS_IN_DOUBLE, Positions, present

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B", "column_list")
_VALUE_ARGUMENTS = ("min_value", "max_value", "value_set")
_ONE_AT_A_TIME = Lock()  # Threads share the Great Expectations context, and the filter of warnings.
_EXISTS = "expect_column_to_exist"
_NO_ROWS = "no rows to check"
_PIECE, _WHOLE, _WITHOUT_REPAIRS = "piece", "whole", "without repairs"


class Gate:
    """Collects a day's rows and checks them: as they come if each is judged alone, and else at the end."""

    def __init__(self, cleaner: Cleaner) -> None:
        self._cleaner = cleaner
        self._buffers: defaultdict[tuple[str, str], RowBuffer] = defaultdict(RowBuffer)
        """By the rows that they keep, and by flat table."""
        self._verdicts: dict[str, list[Verdict]] = {
            check.name: [] for check in cleaner.table.checks if expectations.needs_no_other_row(check)
        }
        """On the earlier pieces."""
        self._ends_pieces = True
        self.earlier: EarlierRows | None = None
        """The rows before those that are collected. With them, `run` may raise `NeedsWholeDay`."""
        self.rejected_by_checks: dict[str, Positions] = {}
        """By reason, where in the day the source rows are that failed a check with `on_fail: reject`."""

    def collect(self, cleaned: CleanBatch) -> None:
        top, top_rows = (
            cleaned.tables[self._cleaner.table.name],
            cleaned.source_rows[self._cleaner.table.name],
        )
        # A tombstone needs only its key and cursor, so no check applies to it.
        is_deleted = top[DELETED].to_numpy(zero_copy_only=False) if DELETED in top.schema.names else slice(0)
        served: dict[tuple[str, str], list[tuple[Check, RegisteredTable]]] = {}
        for check in self._cleaner.table.checks:
            if (table := self._table_of(check)) and table.name in cleaned.tables:
                served.setdefault((self._kept_for(check), table.name), []).append((check, table))
        for (kept, name), checks in served.items():
            wanted = {column for each in checks for column in self._columns_of(*each)}
            batch, skipped = cleaned.tables[name], top_rows[is_deleted]
            columns = {column: batch[column] for column in batch.schema.names if column in wanted}
            if any(check.on_fail == "reject" for check, _ in checks):
                columns[SOURCE_ROW] = cleaned.source_rows[name]
            if kept == _WITHOUT_REPAIRS and AS_OF in top.schema.names:
                skipped = np.append(skipped, top_rows[present(top[AS_OF])])
            rows = pa.table({PLACEHOLDER: pa.nulls(batch.num_rows), **columns})
            rows = rows.filter(~np.isin(cleaned.source_rows[name], skipped)) if len(skipped) else rows
            self._buffers[kept, name].add(rows)
        if self._ends_pieces and any(self._buffers[each].is_full for each in served if each[0] == _PIECE):
            self._end_piece()

    def _kept_for(self, check: Check) -> str:
        # A repair may repeat a row of its day, and comes out of order.
        is_among_rows = OF_UNIQUENESS.search(check.type) or OF_ORDER.search(check.type)
        if is_among_rows and self._cleaner.table.config.capture is Capture.WINDOW:
            return _WITHOUT_REPAIRS
        return _PIECE if check.name in self._verdicts else _WHOLE

    def _end_piece(self) -> None:
        checks = [check for check in self._cleaner.table.checks if check.name in self._verdicts]
        try:
            with _ONE_AT_A_TIME:
                verdicts = [self._evaluate(check) for check in checks]
        except CannotRun:  # Its column may yet come. If not, `run` meets the fault again and reports it.
            self._ends_pieces = False
            return
        for check, found in zip(checks, verdicts, strict=True):
            self._verdicts[check.name] += found
        for each in [each for each in self._buffers if each[0] == _PIECE]:
            del self._buffers[each]

    def run(self, checks: Iterable[Check], *, is_open: bool) -> list[CheckResult]:
        results = []
        for check in checks:
            try:
                with _ONE_AT_A_TIME:
                    results.append(self._run(check, is_open))
            except CannotRun as reason:
                results.append(CheckResult(name=check.name, outcome="could not run", observed=str(reason)))
        return results

    def _run(self, check: Check, is_open: bool) -> CheckResult:
        expectation = expectations.build(check, check.arguments)
        if is_open and not expectations.judges_each_row(expectation):
            return CheckResult(name=check.name, outcome="waiting", observed="the day is still open")
        table = self._table_of(check)
        if table is None and self._cleaner.read:
            children = [each.name for each in self._cleaner.schema_registry.tables.values() if each.parent]
            raise CannotRun(
                f"there is no child table '{check.child}'. {did_you_mean(str(check.child), children)}"
            )
        if self.earlier and not expectations.judges_each_row(expectation):
            raise NeedsWholeDay
        if check.name in self._verdicts:
            verdicts = _recorded(self.earlier.result(check.name)) if self.earlier else []
            verdicts += [*self._verdicts[check.name], *self._evaluate(check)]
        elif self.earlier and table:
            verdicts = self._evaluate_with(self.earlier, check, table)
        else:
            verdicts = self._evaluate(check)
        if not verdicts:
            return CheckResult(name=check.name, outcome="passed", observed=_NO_ROWS)
        verdict = expectations.combined(verdicts, expectation)
        if not verdict.passed and len(verdict.offending_rows):
            self.rejected_by_checks[f"fails the check {check.name}"] = np.sort(verdict.offending_rows)
        result = CheckResult(
            name=check.name,
            outcome="passed" if verdict.passed else "failed",
            observed=verdict.observed,
            samples=tuple(_sample_text(sample)[:100] for sample in verdict.samples),
        )
        is_hidden = table and self._columns_of(check, table) & self._cleaner.schema_registry.hidden(table)
        return result.without_values() if is_hidden else result

    def _evaluate(self, check: Check) -> list[Verdict]:
        """The verdicts on the buffered rows, if there are any."""
        table = self._table_of(check)
        if table and self._buffer(check, table).rows:
            return self._judge(check, table).verdicts(partial(self._pieces, check, table))
        if not check.type.startswith("expect_table_row_count"):
            return []
        nothing = pa.table({PLACEHOLDER: pa.nulls(0)})
        return [self._judge(check, table).on(self._shown(check, table, nothing) if table else nothing)]

    def _evaluate_with(self, earlier: EarlierRows, check: Check, table: RegisteredTable) -> list[Verdict]:
        """For a check that compares rows. It reads their columns back, as far as it must."""
        before, count = _recorded(earlier.result(check.name)), self._buffer(check, table).rows
        if not count:
            return before
        judge, new = self._judge(check, table), partial(self._pieces, check, table)
        first, *more = islice(new(), 2)
        left_out = (DELETED, AS_OF) if self._kept_for(check) == _WITHOUT_REPAIRS else (DELETED,)
        old = partial(earlier.rows, table.name, first.schema, left_out)
        was_unique = OF_UNIQUENESS.search(check.type) and before and before[0].passed
        if was_unique and not more and "row_condition" not in check.arguments:
            column = judge.columns[0]
            if first[column].type not in (pa.float64(), pa.null()):  # Arrow tells 0.0 from -0.0.
                values = first[column].combine_chunks()
                candidates = () if earlier.are_below(table.name, column, values) else old()
                alike = RowBuffer(rows.filter(pc.is_in(rows[column], values)) for rows in candidates)
                found = judge.verdicts(lambda: in_pieces(chain(alike.pieces(), new())))
                return self._if_enough(check, [*before, Verdict.of_rows(-alike.rows), *found])
        return self._if_enough(check, judge.verdicts(lambda: in_pieces(chain(old(), new()))))

    def _if_enough(self, check: Check, verdicts: list[Verdict]) -> list[Verdict]:
        """A new row may cause an earlier one to be rejected, and rejected rows are in no clean file."""
        assert self.earlier
        failed = {each.name for each in self.earlier.manifest.checks if each.outcome == "failed"}
        has_rejected = any(
            each.name in failed for each in self._cleaner.table.checks if each.on_fail == "reject"
        )
        if check.on_fail == "reject" and (has_rejected or not all(each.passed for each in verdicts)):
            raise NeedsWholeDay
        return verdicts

    def _judge(self, check: Check, table: RegisteredTable | None) -> Judge:
        max_held = self._cleaner.table.config.checks[check.position].max_held
        if table is None:
            return Judge(check, check.arguments, (), max_held)
        return Judge(check, self._arguments(check, table), _long_decimals(table), max_held)

    def _buffer(self, check: Check, table: RegisteredTable) -> RowBuffer:
        return self._buffers[self._kept_for(check), table.name]

    def _table_of(self, check: Check) -> RegisteredTable | None:
        schema_registry = self._cleaner.schema_registry
        if check.child is None:
            return schema_registry.top
        wanted = folded_reference(check.child)
        children = [table for table in schema_registry.tables.values() if table.parent]
        return next(
            (table for table in children if wanted in (table.name, folded_path(table.path[:-1]))), None
        )

    def _field(self, table: RegisteredTable, reference: str) -> TypedField | None:
        if table.parent is None:
            return self._cleaner.schema_registry.find(reference, top_level=True)
        found = self._cleaner.schema_registry.find(f"{folded_path(table.path[:-1])}{SEPARATOR}{reference}")
        return found if found in table.fields.values() else None

    def _columns_of(self, check: Check, table: RegisteredTable) -> set[str]:
        named = [each for name in _COLUMN_ARGUMENTS for each in _as_list(check.arguments.get(name))]
        condition = str(check.arguments.get("row_condition", ""))
        resolved = {field.name if (field := self._field(table, name)) else name for name in map(str, named)}
        return resolved | {name for name in table.taken if name in condition}

    def _pieces(self, check: Check, table: RegisteredTable) -> Iterator[pa.Table]:
        wanted = {PLACEHOLDER, *self._columns_of(check, table), *[SOURCE_ROW] * (check.on_fail == "reject")}
        return (self._shown(check, table, rows) for rows in self._buffer(check, table).pieces(wanted))

    def _shown(self, check: Check, table: RegisteredTable, rows: pa.Table) -> pa.Table:
        """A check of the table's shape gets the columns that it does not read by name only."""
        untyped = [field.name for field in table.fields.values() if not field.type]
        names = [*arrow_schema(table.columns()).names, *untyped]
        if not (check.type.startswith("expect_table") or check.type == _EXISTS):
            names = sorted(self._columns_of(check, table).intersection(names)) or [PLACEHOLDER]
        read = {name: rows[name] for name in rows.schema.names if name != PLACEHOLDER}
        return pa.table(dict.fromkeys(names, rows[PLACEHOLDER]) | read)

    def _arguments(self, check: Check, table: RegisteredTable) -> dict[str, Any]:
        """With columns under their flat names, and dates as the type of the column they are compared with."""

        def column(reference: Any) -> str:
            if field := self._field(table, str(reference)):
                return field.name
            if (
                check.type == _EXISTS
                or reference in table.taken
                or reference in self._buffer(check, table).names
            ):
                return str(reference)
            raise CannotRun(f"there is no column '{reference}'. {did_you_mean(str(reference), table.taken)}")

        def comparable(value: Any) -> Any:
            field = self._field(table, str(check.arguments.get("column")))
            held = field.type if field else None
            if not (isinstance(value, str) and held and (held.is_moment or held == types.TIME)):
                return value
            parser = Parser(self._cleaner.table.source.project.zone, lenient=True)
            return parser.parse(pa.array([value]), held)[0].as_py() or value

        arguments = dict(check.arguments)
        for names, convert in ((_COLUMN_ARGUMENTS, column), (_VALUE_ARGUMENTS, comparable)):
            for name in arguments.keys() & names:
                value = arguments[name]
                arguments[name] = list(map(convert, value)) if isinstance(value, list) else convert(value)
        return arguments


def _recorded(result: CheckResult) -> list[Verdict]:
    if result.observed == _NO_ROWS:
        return []
    return [Verdict.recorded(result.outcome == "passed", result.observed, result.samples)]


def _long_decimals(table: RegisteredTable) -> set[str]:
    return {
        field.name
        for field in table.fields.values()
        if field.type and field.type.kind is types.Kind.DECIMAL
        if field.digits + field.type.scale > DIGITS_IN_DOUBLE
    }


def _sample_text(sample: Any) -> str:
    """A pair's own spelling would name NumPy's types."""
    return f"({', '.join(map(str, sample))})" if isinstance(sample, tuple) else str(sample)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
