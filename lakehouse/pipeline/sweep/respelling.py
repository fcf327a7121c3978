"""Keys that the source has respelled, as when `abc` becomes `ABC` in a collation that ignores case.

The lake compares keys by their bytes, so it then holds two. Keys that look alike are only candidates: the
source says which of them name a row that it now spells otherwise, and those get a tombstone.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.config.table import LoadMode
from lakehouse.core.columns import types
from lakehouse.core.columns.raw import RAW_RESPELLED
from lakehouse.errors import ConflictError
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanManifest, DataFile, Versioned
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import store_batches
from lakehouse.pipeline.sweep.repair_files import revise_day, tombstone_batch
from lakehouse.pipeline.sweep.scratch import Scratch, open_scratch
from lakehouse.pipeline.sweep.stored_rows import StoredRows
from lakehouse.sources.reader import Reader

# Text has one spelling as long as all of it matches the same one of these.
_PLAIN = {"lower": "^([ -@[-~]*[!-@[-~])?$", "upper": "^([ -`{-~]*[!-`{-~])?$"}
# The first level of Unicode's sort key, which knows neither case nor accents nor width.
_LIKENESS = "regexp_extract(icu_sort_key(rtrim({}), 'en'), '^((?:..)*?)01', 1)"


class _Checked(Versioned):
    days: dict[date, str] = {}
    """The version of each clean day that is known to hold no respelled key."""
    plain: dict[str, frozenset[str]] = {}
    """For each text column of the key, the `_PLAIN` patterns that all its values match."""


def retire_respelled_keys(table: Table[Any], lake: Lake, reader: Reader) -> list[date]:
    """Adds tombstones to raw. Returns their days, which are then to be cleaned and loaded."""
    config = table.config
    keeps_missing_keys = table.load is LoadMode.SCD0 or (table.load.needs_key and not table.is_full)
    if not keeps_missing_keys or config.transform or any(map(config.mask_on, config.key)):
        return []
    if not reader.has_collated_key(table):
        return []
    name = f"spellings/{table.source.name}/{table.name}.json"
    stored, tag = lake.store.document(_Checked, name)
    checked = stored or _Checked()
    cleans = {day: each for day, each in lake.clean_summaries(table).items() if each.rows}
    versions = {day: each.raw_version for day, each in cleans.items()}
    if not (new := [cleans[day] for day in cleans if checked.days.get(day) != versions[day]]):
        return []
    # Tombstones that a crash left unpublished would otherwise be added again.
    if waiting := [
        day
        for day, raw in lake.raw_days(table).items()
        if RAW_RESPELLED in raw.columns and raw.version != versions.get(day)
    ]:
        return waiting
    plain = _plain_patterns(table, lake, new, checked.plain)
    if not all(plain.values()):
        with open_scratch(table.source.project) as scratch:
            if revised := _Respellings(table, lake, reader, scratch).retire():
                return revised
    with suppress(ConflictError):  # Another run has checked as much.
        lake.store.swap(name, _Checked(days=versions, plain=plain).to_bytes(), tag)
    return []


def _plain_patterns(
    table: Table[Any], lake: Lake, cleans: list[CleanManifest], known: Mapping[str, frozenset[str]]
) -> dict[str, frozenset[str]]:
    """Spares most tables, such as those keyed by a UUID or a code, any look at their earlier days."""
    texts = {
        each.name
        for flat in lake.record(table).tables[:1]
        for each in flat.columns
        if each.type == types.TEXT
    }
    # Of a column that has only now become part of the key, the earlier days are unknown.
    unseen = frozenset(() if known else _PLAIN)
    plain = {name: known.get(name, unseen) for name in cleans[-1].key if name in texts}
    files = (file for each in cleans for file in each.files)
    for batch in lake.read(files, list(plain)) if plain and all(plain.values()) else ():
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            plain[name] = frozenset(
                each for each in plain[name] if not pc.match_substring_regex(values, _PLAIN[each]).false_count
            )
    return plain


class _Respellings:
    def __init__(self, table: Table[Any], lake: Lake, reader: Reader, scratch: Scratch) -> None:
        self._table, self._lake, self._reader, self._scratch = table, lake, reader, scratch
        self._stored = StoredRows(
            table, lake, scratch, {day: raw.files for day, raw in lake.raw_days(table).items()}
        )
        self._keys = self._stored.reducer

    def retire(self) -> list[date]:
        keys, scratch = self._keys, self._scratch
        self._stored.load(with_values=False)
        texts = [name for name in keys.key if keys.fields[name].type == types.TEXT]
        likeness = ", ".join(_LIKENESS.format(name) if name in texts else name for name in keys.key)
        scratch.rows(
            f"CREATE TABLE alike AS SELECT *, max(_ds) OVER same AS newest FROM current WHERE NOT _deleted "
            f"WINDOW same AS (PARTITION BY {likeness}) QUALIFY count(*) OVER same > 1"
        )
        spelled_now = ", ".join(f"{name} AS now_{name}" for name in texts)
        scratch.rows(f"CREATE TABLE respelled AS SELECT *, {spelled_now} FROM alike LIMIT 0")
        for (day,) in scratch.rows("SELECT DISTINCT newest FROM alike"):
            scratch.insert("respelled", self._as_spelled_now(texts, day))
        is_new_key = " AND ".join(
            f"successor.{name} = former.{'now_' * (name in texts)}{name}" for name in keys.key
        )
        # The former key ends where the new one begins, but not before its own last version.
        scratch.rows(
            f"CREATE TABLE retired AS SELECT {', '.join(f'former.{name}' for name in keys.key)}, "
            "greatest(former.cursor, min(successor.cursor)) AS cursor, "
            "greatest(former._ds, min(successor._ds)) AS _ds "
            f"FROM respelled AS former JOIN stored AS successor ON {is_new_key} "
            "AND NOT successor._deleted AND "
            "(successor._row_id > former._row_id OR successor.cursor >= former.cursor) "
            f"GROUP BY former._ds, former.cursor, {', '.join(f'former.{name}' for name in keys.key)}"
        )
        revised = [day for (day,) in scratch.rows("SELECT DISTINCT _ds FROM retired ORDER BY _ds")]
        for day in revised:
            revise_day(self._lake, self._table, day, self._with_tombstones)
        return revised

    def _as_spelled_now(self, texts: list[str], day: date) -> Iterator[pa.RecordBatch]:
        """The candidates that the source finds under another spelling only, each with that spelling."""
        keys = self._keys
        columns = {name: keys.fields[name].path[0] for name in keys.key}
        for batch in self._scratch.batches(f"FROM alike WHERE newest = '{day}'"):
            asked = pa.record_batch({own: batch[name] for name, own in columns.items()})
            found = self._reader.respelled_keys(
                self._table, self._table.source.window(day), asked, [columns[name] for name in texts]
            )
            respelled = batch.take(pa.array(list(found), pa.int64()))
            for name, spellings in zip(texts, zip(*found.values(), strict=True), strict=False):
                respelled = respelled.append_column(f"now_{name}", pa.array(spellings))
            yield respelled

    def _with_tombstones(self, raw: RawDay) -> tuple[DataFile, ...]:
        return raw.files + store_batches(raw, self._tombstones(raw.day))

    def _tombstones(self, day: date) -> Iterator[pa.RecordBatch]:
        for batch in self._scratch.batches(f"FROM retired WHERE _ds = '{day}' ORDER BY ALL"):
            tombstones = tombstone_batch(self._keys.by_path(batch), days.now())
            yield tombstones.append_column(RAW_RESPELLED, pa.repeat(True, len(batch)))
