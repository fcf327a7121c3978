"""Cleans only the rows that a raw day has gained, and adds them to the clean day."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

import pyarrow as pa

from lakehouse.core.columns import names
from lakehouse.lake.compaction import compacted
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CheckResult, CleanManifest, ColumnProfile, DataFile, RawManifest
from lakehouse.lake.parquet import FileWriter
from lakehouse.pipeline.clean.clean_pass import CleanPass
from lakehouse.transform.cleaner import Cleaner
from lakehouse.transform.quality.earlier_rows import EarlierRows

FEWEST_ROWS = 5000
"""A smaller day is cleaned whole, which costs hardly more and leaves it in one file."""
_VERSIONS_KEPT = 8
_COUNTED = re.compile(r"(.*) \(([\d,]+)\)")
_FIRST_REJECTED = " rows rejected; the first: "


def has_only_grown(clean: CleanManifest, raw: RawManifest) -> bool:
    """Whether the rows that `clean` was made from are the first rows of `raw`, and worth skipping."""
    is_prefix = raw.versions[-1:] == (raw.version,) and clean.raw_version in raw.versions
    return is_prefix and clean.read >= max(FEWEST_ROWS, 1) and clean.tables[0].read == clean.read


class AppendingPass(CleanPass):
    """Takes up the counts of the pass that wrote `earlier`, and goes on where that one ended."""

    def __init__(
        self,
        cleaner: Cleaner,
        open_writer: Callable[[str, str], FileWriter],
        lake: Lake,
        earlier: CleanManifest,
    ) -> None:
        super().__init__(cleaner, open_writer)
        self._lake, self._earlier = lake, earlier
        if self.gate:
            self.gate.earlier = EarlierRows(earlier, lake.read)
        self._widths = {flat.name: dict(flat.widths) for flat in earlier.tables}
        self._has_unreadable_keys = earlier.has_unreadable_keys
        self._remarks: list[str] = []
        columns = {column.name for column in earlier.tables[0].columns}
        cleaner.schema_registry.has_tombstones |= names.DELETED in columns
        cleaner.schema_registry.has_as_of |= names.AS_OF in columns
        cleaner.positions.update({flat.path: flat.read for flat in earlier.tables})
        cleaner.filtered = earlier.filtered
        cleaner.reasons = Counter(earlier.reasons)
        cleaner.reasons += Counter({"other reasons": earlier.rejected - cleaner.rejected})
        failed_checks = tuple(f"the check {check.name} failed" for check in earlier.checks)
        for warning in earlier.warnings:
            if warning.startswith(failed_checks):  # The new results replace them.
                continue
            if _FIRST_REJECTED in warning:
                cleaner.first_reason = warning.partition(_FIRST_REJECTED)[2]
            elif counted := _COUNTED.fullmatch(warning):
                cleaner.changes[counted[1]] += int(counted[2].replace(",", ""))
            else:
                self._remarks.append(warning)

    def take_new_rows(self, raw: RawManifest) -> bool:
        """False if they change the day's columns, so that all its rows have to be cleaned again."""
        for batch in _rows_from(self._lake, raw.files, self._earlier.read):
            self.take(batch)
            if self.is_outdated:
                return False
        now = self._provisional_schema()
        return self.cleaner.read == raw.rows and now.layout == self._earlier.layout

    def manifest(
        self, raw: RawManifest, settings_version: str, checks: Sequence[CheckResult]
    ) -> CleanManifest:
        earlier, manifest = self._earlier, super().manifest(raw, settings_version, checks)
        versions = earlier.grew_from | {earlier.version: tuple(flat.rows for flat in earlier.tables)}
        numbers = {column.name for column in earlier.tables[0].columns if column.type.is_number}
        profile = {
            name: _joined(earlier.profile.get(name), added, Decimal if name in numbers else str)
            for name, added in manifest.profile.items()
        }
        # A field that the new rows lack may be in the earlier ones.
        warnings = [each for each in manifest.warnings if not each.startswith("no field matches")]
        return manifest.model_copy(
            update={
                "grew_from": dict(list(versions.items())[-_VERSIONS_KEPT:]),
                "profile": earlier.profile | profile,
                "warnings": tuple(dict.fromkeys([*warnings, *self._remarks])),
            }
        )

    def _files(self, layer: str, table: str) -> tuple[DataFile, ...]:
        """The new files stay apart from the merge, since the warehouse wants only those."""
        flat = next(each for each in self._earlier.tables if each.name == table)
        earlier = flat.files if layer == "clean" else self._earlier.rejected_files
        if not (added := super()._files(layer, table)):
            return earlier
        return compacted(self._lake.store, earlier, lambda: self._open_writer(layer, table)) + added


def _rows_from(lake: Lake, files: Sequence[DataFile], start: int) -> Iterator[pa.RecordBatch]:
    unread = list(files)
    while unread and unread[0].rows <= start:
        start -= unread.pop(0).rows
    for batch in lake.read(unread):
        if start < batch.num_rows:
            yield batch.slice(start)
        start = max(start - batch.num_rows, 0)


def _joined(earlier: ColumnProfile | None, added: ColumnProfile, order: type[Decimal | str]) -> ColumnProfile:
    """The values themselves are not kept, so the count of distinct ones becomes a lower bound."""
    if earlier is None:
        return added
    ends = sorted((end for each in (earlier, added) for end in each.range or () if end != "nan"), key=order)
    counts = [each.distinct for each in (earlier, added) if each.distinct is not None]
    return ColumnProfile(
        nulls=earlier.nulls + added.nulls,
        distinct=max(counts) if len(counts) == 2 else None,
        range=(ends[0], ends[-1]) if ends else None,
        preview=earlier.preview,
    )
