"""DELETE and UPDATE by copy on write: DuckDB finds the rows' positions, and Arrow rewrites their files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile

from lakehouse.destinations.iceberg.catalog import Name
from lakehouse.destinations.iceberg.columns import sql_type
from lakehouse.destinations.iceberg.draft import FILE, POSITION, Draft, Edit
from lakehouse.destinations.sql.relations import quote

if TYPE_CHECKING:
    from lakehouse.destinations.iceberg.engine import Iceberg

_STATEMENT = re.compile(
    r'(?P<verb>DELETE FROM|UPDATE|DROP TABLE) (?P<relation>"\w+"\."(?P<schema>[^"]+)"\."(?P<name>[^"]+)")'
    r"(?: SET (?P<values>.+?))?(?: (?:USING|FROM) (?P<others>.+?))?(?: WHERE (?P<condition>.+))? ?",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r'(?:^|, )"?(\w+)"? = ')


@dataclass(frozen=True)
class RowEdit:
    """One of the load modes' own statements that remove or change a table's rows."""

    table: Name
    drops: bool
    values: dict[str, str]
    """What an UPDATE sets."""
    clauses: str
    """What follows the table in a query for the rows."""

    @classmethod
    def parse(cls, statement: str) -> "RowEdit | None":
        """DuckDB refuses any other way of writing, since the tables are views to it."""
        if not (match := _STATEMENT.fullmatch(statement)):
            return None
        _, *parts = _ASSIGNMENT.split(match["values"] or "")
        clauses = f", {match['others']}" * bool(match["others"])
        clauses += f" WHERE {match['condition']}" * bool(match["condition"])
        return cls(
            (match["schema"], match["name"]),
            match["verb"] == "DROP TABLE",
            dict(zip(parts[::2], parts[1::2], strict=True)),
            clauses.replace(f"{match['relation']}.", f"{quote(match['name'])}."),
        )

    def apply(self, engine: "Iceberg", draft: Draft) -> int:
        """Returns the number of rows."""
        if not (draft.files and (self.clauses or self.values)):
            files, draft.files = draft.files, []
            return sum(each.record_count for each in files if not each.content)
        values = "".join(
            f", CAST({value} AS {sql_type(draft.columns[name])}) AS {quote(name)}"
            for name, value in self.values.items()
        )
        engine.rows(
            f"CREATE OR REPLACE TEMP TABLE _edited AS SELECT {FILE}, {POSITION}{values} FROM "
            f"({draft.scan(engine.paths, positions=True)}) AS {quote(draft.name[1])}{self.clauses}"
        )
        counts: list[int] = []

        def edits(files: list[DataFile]) -> Iterator[tuple[DataFile, Edit | None]]:
            for (index,) in engine.rows(f"SELECT DISTINCT {FILE} FROM _edited ORDER BY 1"):
                query = f"SELECT * EXCLUDE ({FILE}) FROM _edited WHERE {FILE} = {index}"
                rows = pa.concat_batches(list(engine.batches(query)))
                positions, firsts = np.unique(rows[0].to_numpy(), return_index=True)
                counts.append(len(positions))
                if self.values:
                    yield (
                        files[index],
                        partial(_updated, positions, rows.select(list(self.values)).take(firsts)),
                    )
                else:
                    is_emptied = len(positions) == files[index].record_count
                    yield files[index], None if is_emptied else partial(_without, positions)

        draft.rewrite(edits(draft.files))
        engine.rows("DROP TABLE _edited")
        return sum(counts)


def _marked(
    positions: np.ndarray, batches: Iterator[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch, np.ndarray, slice]]:
    """Each batch, a mask of its rows that are at the positions, and which of the positions those are."""
    start = 0
    for batch in batches:
        among = slice(*positions.searchsorted([start, start + batch.num_rows]))
        mask = np.zeros(batch.num_rows, bool)
        mask[positions[among] - start] = True
        start += batch.num_rows
        yield batch, mask, among


def _without(positions: np.ndarray, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return (batch.filter(~mask) if mask.any() else batch for batch, mask, _ in _marked(positions, batches))


def _updated(
    positions: np.ndarray, values: pa.RecordBatch, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch, mask, among in _marked(positions, batches):
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in values.schema.names:
            arrays[name] = pc.replace_with_mask(
                arrays[name], mask, values[name][among].cast(arrays[name].type)
            )
        yield pa.record_batch(arrays)
