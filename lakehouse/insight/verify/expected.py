"""The rows that a table's loaded days should have given the warehouse.

What a keyed table holds depends on all its days, so they are loaded into a scratch warehouse by the same
code that loads the real one. Only the columns that decide a row's fate go there, with a hash of the row.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from itertools import groupby
from typing import Any

import pyarrow as pa

from lakehouse.config.model import Deferred
from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.config.warehouse import DuckDBConfig
from lakehouse.core.columns import names, types
from lakehouse.core.columns.schema import Column
from lakehouse.destinations.sql.engines.duckdb import DuckDB
from lakehouse.destinations.sql.relations import listed
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.insight.verify.digest import CONTENT, Digest
from lakehouse.insight.verify.evidence import Evidence
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest, CleanTable, DataFile
from lakehouse.pipeline.sweep.scratch import Scratch

Read = Callable[[str], Iterable[pa.Table]]
"""Gives the digests of the flat table with this name."""

_SCAN_MEGABYTES = 150
_MEGABYTES_A_COLUMN = 4
_RANKING_COLUMNS = (
    names.ROW_ID,
    names.DS,
    names.PARENT_ID,
    names.INDEX,
    names.ROW_HASH,
    names.DELETED,
    names.AS_OF,
)
_CONTENT_COLUMN = Column(name=CONTENT, type=types.BIGINT, path=(CONTENT,))


@contextmanager
def expected_rows(
    evidence: Evidence,
    loaded: dict[date, CleanManifest],
    digests: Mapping[str, Digest],
    lake: Lake,
    scratch: Scratch,
) -> Iterator[Read]:
    table = evidence.table
    if not table.load.needs_key:
        days = sorted(day for day, each in loaded.items() if each.captured)
        shown = days[-1:] if table.load is LoadMode.REPLACE else days
        flats = [flat for day in shown if evidence.covers(day) for flat in loaded[day].tables]
        yield lambda name: digests[name].of_rows(
            lake.read([file for flat in flats if flat.name == name for file in flat.files])
        )
        return
    # In another folder the project has no migrations, which are written for the real warehouse alone.
    project = replace(table.source.project, folder=scratch.folder)
    options = {"path": Deferred("_replica.duckdb"), "memory_limit": scratch.memory_limit}
    engine = DuckDB(DuckDBConfig().model_copy(update=options), project, _SlimDays(lake, loaded, digests))
    with Warehouse(project, engine) as replica:
        replica.rebuild([table], "verify")

        def read(name: str) -> Iterable[pa.Table]:
            columns = [names.DS, names.ROW_ID, CONTENT, *digests[name].period, *digests[name].places]
            return digests[name].of_slim_rows(
                replica.query(select_from_duckdb(evidence, digests[name], columns))
            )

        yield read


def select(evidence: Evidence, digest: Digest, values: str) -> str:
    """A query of one flat table, on the days that are verified."""
    days = " WHERE _ds BETWEEN DATE '{}' AND DATE '{}'".format(*evidence.days) if evidence.days else ""
    return f"SELECT {values} FROM {digest.origin}{'' if digest.places else days}"


def select_from_duckdb(evidence: Evidence, digest: Digest, columns: Sequence[str]) -> str:
    """Left to itself, DuckDB would keep in memory all that it scans."""
    megabytes = _SCAN_MEGABYTES + _MEGABYTES_A_COLUMN * len(columns)
    return f"SET memory_limit = '{megabytes}MB'; {select(evidence, digest, listed(columns))}"


def is_in_warehouse(flat: CleanTable) -> bool:
    return bool(flat.files) or any(column.role != "system" for column in flat.columns)


class _SlimDays(Lake):
    """A view of the lake for the scratch warehouse: only loaded days, and only ranking columns and a hash."""

    def __init__(self, lake: Lake, loaded: dict[date, CleanManifest], digests: Mapping[str, Digest]) -> None:
        super().__init__(lake.store)
        self._days = {day: _slim(manifest) for day, manifest in loaded.items()}
        self._digests = digests
        self._shapes = {
            file.key: (flat.name, [column.name for column in flat.columns if column.name != CONTENT])
            for manifest in self._days.values()
            for flat in manifest.tables
            for file in flat.files
        }

    def clean_days(self, table: Table[Any]) -> dict[date, CleanManifest]:
        return self._days

    def read(
        self, files: Iterable[DataFile], columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        for shape, alike in groupby(files, lambda file: self._shapes.get(file.key)):
            if shape is None:  # Rejected rows, whose keys count as present in a whole copy.
                yield from super().read(list(alike), columns)
            else:
                name, kept = shape
                for batch in self._digests[name].slimmed(super().read(list(alike)), kept):
                    yield batch.select(columns) if columns else batch


def _slim(manifest: CleanManifest) -> CleanManifest:
    def slim(flat: CleanTable) -> CleanTable:
        kept = _RANKING_COLUMNS if flat.parent else (*_RANKING_COLUMNS, *manifest.key, manifest.cursor)
        columns = [column for column in flat.columns if column.name in kept]
        return flat.model_copy(update={"columns": (*columns, *[_CONTENT_COLUMN] * is_in_warehouse(flat))})

    return manifest.model_copy(update={"tables": tuple(map(slim, manifest.tables))})
