"""Postgres: binary COPY, advisory locks and indexes."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns.names import DS, LOAD_ID, LOADED_AT, SOURCE
from lakehouse.core.columns.types import Kind
from lakehouse.core.streams import prefetch
from lakehouse.destinations.sql.engines.engine import Placement
from lakehouse.destinations.sql.engines.server import Server
from lakehouse.destinations.sql.engines.views import views_set_aside
from lakehouse.destinations.sql.relations import Columns, Relation, derived_name, listed, quote

_LOCK_SPACE = zlib.crc32(b"lakehouse") >> 1
_OFTEN_SHARED = frozenset({DS, SOURCE, LOAD_ID, LOADED_AT})
_MANY_ROWS = 5000
_PLANNER = {
    "jit": "off",  # Compiling takes longer than a small day does.
    "work_mem": "'64MB'",
    "maintenance_work_mem": "'256MB'",
    "random_page_cost": "1.1",  # Looking up a day's keys must beat reading the whole table.
    "default_statistics_target": "10",
}


class Postgres(Server):
    """The adapter for Postgres."""

    name = "Postgres"
    type_names: ClassVar = {Kind.DOUBLE: "DOUBLE PRECISION", Kind.BINARY: "BYTEA", Kind.JSON: "JSONB"}
    has_indexes = True
    what_wiping_leaves = (
        "the warehouse's write-ahead log, replicas and materialized views, planner statistics of a table "
        "that is now empty, and old rows that a transaction open at the time could still see"
    )
    freezes: ClassVar[bool] = True
    bytewise = ' COLLATE "C"'
    session_settings = f"{Server.session_settings}; SET standard_conforming_strings TO on"

    def begin(self, lock: str) -> None:
        settings = "; ".join(f"SET LOCAL {name} TO {value}" for name, value in _PLANNER.items())
        self.execute(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}; "
            f"SELECT pg_advisory_xact_lock({_LOCK_SPACE}, {zlib.crc32(lock.encode()) >> 1})"
        )

    def _lock_for_dbt(self) -> None:
        self.execute(f"SELECT pg_advisory_lock({_LOCK_SPACE}, -1)")

    def _options(self, relation: Relation, placement: Placement) -> str:
        # With room on its page, changing a row writes to neither an index nor a second page.
        return " WITH (fillfactor = 90)" if relation.namespace and placement.is_updated else ""

    def updates_in_place(self, relation: Relation) -> bool:
        """A unique index is checked row by row, and would refuse two rows that swap their values."""
        return self.has_indexes and not self.rows(
            "SELECT 1 FROM pg_index WHERE (indisunique OR indisexclusion) "
            f"AND indrelid = to_regclass({self.literal(str(relation))})"
        )

    def retype(self, relation: Relation, columns: Columns, *, keep_values: bool) -> None:
        with views_set_aside(self, relation, columns):
            super().retype(relation, columns, keep_values=keep_values)

    def index(self, relation: Relation, names: Sequence[str]) -> None:
        index = Relation(relation.namespace, derived_name(f"_{relation.name}", relation.name, names))
        # IF NOT EXISTS would lock the table first, and so interrupt autovacuum on every load.
        if self.has_indexes and self.rows(f"SELECT to_regclass({self.literal(str(index))})") == [(None,)]:
            self.execute(f"CREATE INDEX {quote(index.name)} ON {relation} ({listed(names)})")
            self.execute(f"ANALYZE {relation} ({listed(names)})")

    def _recycle(self, relation: Relation) -> bool:
        # Each new table holds a lock until the commit, and a rebuild of years would run out of them.
        self.execute(f"TRUNCATE {relation}")
        return True

    def analyze(self, relation: Relation) -> None:
        self.execute(f"ANALYZE {relation}")

    def copy(self, relation: Relation, batches: Iterable[pa.RecordBatch]) -> int:
        is_new, copied = self.freezes and relation in self._created, 0
        # Frozen rows spare the next load from rewriting every page that it reads.
        options = "FORMAT BINARY" + ", FREEZE" * is_new
        with self.errors(), closing(prefetch(_runs(relation.columns, batches, is_new))) as encoded:
            for (sent, shared), run in groupby(encoded, itemgetter(0)):
                statement = f"COPY {relation} ({listed(sent)}) FROM STDIN WITH ({options})"
                self._alter(relation, {name: f"SET DEFAULT {self.literal(shared[name])}" for name in shared})
                with self.connection.cursor() as cursor:
                    with cursor.copy(statement.encode()) as copy:
                        for _, data in run:
                            copy.write(memoryview(data))
                    copied += cursor.rowcount
                self._alter(relation, dict.fromkeys(shared, "DROP DEFAULT"))
        return copied

    def _alter(self, relation: Relation, changes: Mapping[str, str]) -> None:
        if changes:
            clauses = (f"ALTER {quote(name)} {change}" for name, change in changes.items())
            self.execute(f"ALTER TABLE {relation} {', '.join(clauses)}")

    def wipe(self, relations: Sequence[Relation]) -> None:
        for relation in relations:
            self.execute(f"VACUUM FULL ANALYZE {relation}")  # The statistics hold values too.

    def grantees(self, named: Iterable[str]) -> dict[str, str]:
        roles = self.rows("SELECT rolname FROM pg_roles WHERE rolname <> current_user")
        return {"public": "PUBLIC"} | {name: quote(name) for (name,) in roles}

    def maintain(self, relations: Sequence[Relation]) -> None:
        for relation in relations:
            self.execute(f"VACUUM ANALYZE {relation}")


def _runs(
    columns: Columns, batches: Iterable[pa.RecordBatch], may_alter: bool
) -> Iterator[tuple[tuple[list[str], dict[str, Any]], bytes]]:
    """COPY's data, each piece with the columns that it has, and the one value of each that it leaves out."""
    for shared, run in groupby(batches, lambda batch: _shared_values(batch) if may_alter else {}):
        rest = (batch.drop_columns(list(shared)) for batch in run)
        first = next(rest)
        for data in _encode(columns, first.schema, chain([first], rest)):
            yield (first.schema.names, shared), data


def _shared_values(batch: pa.RecordBatch) -> dict[str, Any]:
    """The server fills in a column's default for much less than it takes to read a value."""
    names = _OFTEN_SHARED.intersection(batch.schema.names) if len(batch) >= _MANY_ROWS else ()
    return {
        name: batch[name][0].as_py()
        for name in names
        if pc.equal(batch[name], batch[name][0]).true_count == len(batch)
    }


def _encode(columns: Columns, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    from pgpq import ArrowToPostgresBinaryEncoder as Encoder
    from pgpq.encoders import StringEncoderBuilder
    from pgpq.schema import Jsonb

    encoders = {
        field.name: StringEncoderBuilder.new_with_output(field, Jsonb())
        if columns[field.name].type.kind is Kind.JSON
        else Encoder.infer_encoder(field)
        for field in schema
    }
    encoder = Encoder.new_with_encoders(schema, encoders)
    yield encoder.write_header()
    yield from map(encoder.write_batch, batches)
    yield encoder.finish()
