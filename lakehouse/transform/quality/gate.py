"""Runs a table's declared checks on a day, keeping in memory only the columns that they name."""

import re
from collections.abc import Iterable
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa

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
from lakehouse.transform.quality.expectations import CannotRun, Verdict
from lakehouse.transform.quality.frames import to_frame
from lakehouse.transform.quality.row_buffer import RowBuffer
from lakehouse.transform.schema_registry import RegisteredTable
from lakehouse.transform.shape_rules import folded_path, folded_reference
from lakehouse.transform.typed_field import TypedField
from lakehouse.transform.values import DIGITS_IN_DOUBLE, present

PIECE_BYTES = 16 * 2**20
_COLUMN_ARGUMENTS = ("column", "column_A", "column_B", "column_list")
_VALUE_ARGUMENTS = ("min_value", "max_value", "value_set")
_ONE_AT_A_TIME = Lock()  # Threads share the Great Expectations context, and the filter of warnings.
_EXISTS = "expect_column_to_exist"
# A repair may repeat a row of its day, and comes out of order.
_AMONG_ROWS = re.compile("columns?_(values_)?to_be_(unique$|increasing|decreasing)")


class Gate:
    """Collects a day's rows and checks them: in pieces for a row-level check, else all at once."""

    def __init__(self, cleaner: Cleaner) -> None:
        self._cleaner = cleaner
        self._whole, self._piece, self._without_repairs = RowBuffer(), RowBuffer(), RowBuffer()
        self._verdicts: dict[str, list[Verdict]] = {
            check.name: [] for check in cleaner.table.checks if expectations.needs_no_other_row(check)
        }
        """On the earlier pieces."""
        self._ends_pieces = True
        self.rejected_by_checks: dict[int, str] = {}
        """The source rows that failed a check with `on_fail: reject`, by position in the day."""

    def collect(self, cleaned: CleanBatch) -> None:
        top = cleaned.tables[self._cleaner.table.name]
        # A tombstone needs only its key and cursor, so no check applies to it.
        is_deleted = top[DELETED].to_numpy(zero_copy_only=False) if DELETED in top.schema.names else slice(0)
        tombstones = cleaned.source_rows[self._cleaner.table.name][is_deleted]
        served: dict[tuple[RowBuffer, str], list[tuple[Check, RegisteredTable]]] = {}
        for check in self._cleaner.table.checks:
            if (table := self._table_of(check)) and table.name in cleaned.tables:
                served.setdefault((self._buffer_for(check), table.name), []).append((check, table))
        for (buffer, name), checks in served.items():
            columns = {column for each in checks for column in self._columns_of(*each)}
            rejects, rows = any(check.on_fail == "reject" for check, _ in checks), cleaned.source_rows[name]
            skipped = np.isin(rows, tombstones)
            if buffer is self._without_repairs and AS_OF in top.schema.names:
                skipped |= np.isin(rows, cleaned.source_rows[self._cleaner.table.name][present(top[AS_OF])])
            buffer.add(name, cleaned.tables[name], columns, ~skipped, rows if rejects else None)
        if self._ends_pieces and self._piece.bytes >= PIECE_BYTES:
            self._end_piece()

    def _buffer_for(self, check: Check) -> RowBuffer:
        if _AMONG_ROWS.search(check.type) and self._cleaner.table.config.capture is Capture.WINDOW:
            return self._without_repairs
        return self._piece if check.name in self._verdicts else self._whole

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
        self._piece = RowBuffer()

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
        if not (verdicts := [*self._verdicts.get(check.name, ()), *self._evaluate(check)]):
            return CheckResult(name=check.name, outcome="passed", observed="no rows to check")
        verdict = expectations.combined(verdicts)
        if not verdict.passed:
            reason = f"fails the check {check.name}"
            self.rejected_by_checks = dict.fromkeys(verdict.offending_rows, reason) | self.rejected_by_checks
        result = CheckResult(
            name=check.name,
            outcome="passed" if verdict.passed else "failed",
            observed=verdict.observed,
            samples=tuple(_sample_text(sample)[:100] for sample in verdict.samples),
        )
        is_hidden = table and self._columns_of(check, table) & self._cleaner.schema_registry.hidden(table)
        return result.without_values() if is_hidden else result

    def _evaluate(self, check: Check) -> list[Verdict]:
        """The verdict on the buffered rows, if there are any. Its offending rows are the source's."""
        table = self._table_of(check)
        rows = self._rows(check, table) if table else pa.table({})
        if not rows.num_rows and not check.type.startswith("expect_table_row_count"):
            return []
        expectation = expectations.build(check, self._arguments(check, table) if table else check.arguments)
        frame = to_frame(rows, check.type, _long_decimals(table) if table else ())
        verdict = expectations.evaluate(expectation, frame, name_rows=check.on_fail == "reject")
        if table and verdict.offending_rows:
            positions = self._buffer_for(check).positions(table.name, verdict.offending_rows)
            return [replace(verdict, offending_rows=positions)]
        return [verdict]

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

    def _rows(self, check: Check, table: RegisteredTable) -> pa.Table:
        """A check of the table's shape gets the columns that it does not read by name only."""
        buffer = self._buffer_for(check).of(table.name)
        if not buffer.num_columns:
            return buffer
        read = self._columns_of(check, table)
        untyped = [field.name for field in table.fields.values() if not field.type]
        names = [*arrow_schema(table.columns()).names, *untyped]
        if check.type.startswith("expect_table") or check.type == _EXISTS:
            columns = dict.fromkeys(names, buffer[""])
        else:
            columns = dict.fromkeys(read.intersection(names) or [""], buffer[""])
        return pa.table(columns | {name: buffer[name] for name in buffer.schema.names if name in read})

    def _arguments(self, check: Check, table: RegisteredTable) -> dict[str, Any]:
        """With columns under their flat names, and dates as the type of the column they are compared with."""

        def column(reference: Any) -> str:
            if field := self._field(table, str(reference)):
                return field.name
            if (
                check.type == _EXISTS
                or reference in table.taken
                or reference in self._buffer_for(check).of(table.name).schema.names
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
