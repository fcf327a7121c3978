"""Compares the warehouse's rows with the expected ones: by daily checksums, then by row if those differ."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.core.columns import names, types
from lakehouse.core.columns.types import ColumnType
from lakehouse.destinations.sql.relations import quote
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import ConflictError, DataError, UsageError
from lakehouse.insight.verify.digest import PERIOD, Digest
from lakehouse.insight.verify.evidence import Difference, Evidence, counted
from lakehouse.insight.verify.expected import expected_rows, is_in_warehouse, select, select_from_duckdb
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest
from lakehouse.pipeline.sweep.scratch import Scratch, open_scratch

Sums = Counter[date | None]
Flats = dict[str, dict[str, ColumnType]]

_UNREADABLE = (DataError, ConflictError, pa.ArrowException, OSError, duckdb.ConversionException)
_EXACT_TEXT = "SET extra_float_digits TO 2; SET datestyle TO 'ISO, MDY'"
_FAULTS = ("missing", "that no load put there", "altered")
_DIFFERENCES = """
    SELECT day, sum(greatest(wanted - found, 0)), sum(greatest(found - wanted, 0)),
        count(*) FILTER (wanted > 0 AND found > 0 AND low <> high)
    FROM (
        SELECT day, count(*) FILTER (is_wanted) AS wanted, count(*) FILTER (NOT is_wanted) AS found,
            min(content) AS low, max(content) AS high
        FROM seen GROUP BY day, id
    )
    WHERE wanted <> found OR low <> high GROUP BY day ORDER BY day
"""


def compare_warehouse(evidence: Evidence, lake: Lake, warehouse: Warehouse) -> Iterator[Difference]:
    table, rebuild = evidence.table, evidence.rebuild_remedy
    loaded = {day: each for day, each in evidence.cleans.items() if evidence.loaded.get(day) == each.version}
    unknown = evidence.loaded.keys() - loaded.keys()
    if unknown and table.load not in (LoadMode.APPEND, LoadMode.SNAPSHOT):
        problem = (
            f"its rows were not compared, since the lake no longer has the {min(unknown)} that was loaded"
        )
        yield evidence.difference(None, "warehouse", problem, evidence.run_remedy(min(unknown)))
        return

    def about(name: str, day: date | None, problem: str) -> Difference:
        return Difference(f"{table.source.name}.{name}", day, "warehouse", problem, rebuild)

    def held(name: str) -> Iterator[pa.Table]:
        with warehouse:
            yield from digests[name].of_rows(_read(evidence, warehouse, digests[name]))

    with open_scratch(table.source.project) as scratch:
        digests, found = _digests(table, loaded.values(), scratch), {}
        # The real rows come first, while the record of loads is fresh.
        for name in digests:
            try:
                found[name] = _sums(scratch, held(name))
            except UsageError as error:
                yield about(name, None, f"the table cannot be read: {str(error).splitlines()[0]}")
        if not found:
            return
        try:
            with expected_rows(evidence, loaded, digests, lake, scratch) as expected:
                for name, sums in found.items():
                    wanted = _sums(scratch, expected(name))
                    if days := {day for day in sums.keys() | wanted if sums[day] != wanted[day]} - unknown:
                        faults = _faults(scratch, days, expected(name), held(name))
                        yield from (about(name, day, problem) for day, problem in faults)
        except _UNREADABLE as error:
            problem = f"its rows were not compared, since the clean files cannot be read: {error}"
            yield evidence.difference(None, "warehouse", problem, rebuild)


def _sums(scratch: Scratch, digests: Iterable[pa.Table]) -> Sums:
    """The content's hash covers the row's id and day too."""
    sums = Sums()
    for part in digests:
        with scratch.incoming(part):
            sums.update(dict(scratch.rows("SELECT day, sum(content) + count(*) FROM incoming GROUP BY day")))
    return sums


def _faults(
    scratch: Scratch, days: set[date | None], wanted: Iterable[pa.Table], found: Iterable[pa.Table]
) -> Iterator[tuple[date | None, str]]:
    scratch.rows("CREATE OR REPLACE TABLE seen (is_wanted BOOL, day DATE, id BIGINT, content UBIGINT)")
    chosen = pa.array(list(days), pa.date32())
    for is_wanted, digests in (("TRUE", wanted), ("FALSE", found)):
        for part in digests:
            scratch.insert("seen", part.filter(pc.is_in(part["day"], chosen)).to_batches(), [is_wanted, "*"])
    for day, *counts in scratch.rows(_DIFFERENCES):
        yield from (
            (day, f"{counted(count)} {fault}") for count, fault in zip(counts, _FAULTS, strict=True) if count
        )


def _digests(table: Table[Any], manifests: Iterable[CleanManifest], scratch: Scratch) -> dict[str, Digest]:
    """By flat table, with each column at its widest."""
    flats: Flats = {}
    parents: dict[str, str | None] = {}
    key: tuple[str, ...] = ()
    for manifest in sorted(manifests, key=lambda each: str(each.committed_at)):
        parents |= {flat.name: flat.parent for flat in manifest.tables}
        key = key or manifest.key
        for flat in filter(is_in_warehouse, manifest.tables if manifest.captured else ()):
            held = flats.setdefault(flat.name, {})
            for column in (each for each in flat.columns if each.name != names.DELETED):
                if column.name not in held or not column.type.widens_to(held[column.name]):
                    held[column.name] = column.type
    if table.keeps_unchanged_rows and key:
        return {name: _by_key(table, scratch, flats, _lineage(name, parents), key) for name in flats}
    dated = table.name if table.load is LoadMode.SCD2 else None
    return {
        name: Digest(table, scratch, flats[name], _relation(table, name), PERIOD if name == dated else ())
        for name in flats
    }


def _relation(table: Table[Any], name: str) -> str:
    return f"{quote(table.source.name)}.{quote(name)}"


def _lineage(name: str, parents: dict[str, str | None]) -> list[str]:
    return [name, *_lineage(parent, parents)] if (parent := parents[name]) else [name]


def _by_key(
    table: Table[Any], scratch: Scratch, flats: Flats, lineage: list[str], key: tuple[str, ...]
) -> Digest:
    """An unchanged row may be that of any day which had it, so it is known by its key and its indexes."""
    top = len(lineage) - 1
    places = {f"t{level}.{names.INDEX}": types.BIGINT for level in range(top)}
    places |= {f"t{top}.{quote(name)}": flats[table.name][name] for name in key}
    values = "".join(f", {value} AS _place_{at}" for at, value in enumerate(places))
    joins = "".join(
        f" LEFT JOIN {_relation(table, name)} AS t{level + 1} ON t{level + 1}._row_id = t{level}._parent_id"
        for level, name in enumerate(lineage[1:])
    )
    return Digest(
        table,
        scratch,
        {name: held for name, held in flats[lineage[0]].items() if name not in names.ORIGIN},
        f"(SELECT t0.*{values} FROM {_relation(table, lineage[0])} AS t0{joins}) AS placed",
        places={f"_place_{at}": held for at, held in enumerate(places.values())},
    )


def _read(evidence: Evidence, warehouse: Warehouse, digest: Digest) -> Iterator[pa.RecordBatch]:
    columns = digest.in_warehouse
    engine = evidence.table.source.project.settings.warehouse.type
    if engine in ("duckdb", "iceberg"):
        return warehouse.query(select_from_duckdb(evidence, digest, list(columns)))
    list(warehouse.query(_EXACT_TEXT))
    # A server's driver makes Python values, and those cannot hold every date or number.
    values = ", ".join(
        f"CAST({quote(column)} AS VARCHAR) AS {quote(column)}"
        if held.is_moment or (held == types.JSON and engine != "redshift")
        else quote(column)
        for column, held in columns.items()
    )
    return warehouse.query(select(evidence, digest, values))
