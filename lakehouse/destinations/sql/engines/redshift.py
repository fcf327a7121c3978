"""Redshift: COPY from the lake's Parquet, text sized in bytes, and distribution and sort keys."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import ClassVar

import pyarrow as pa

from lakehouse.config.project import Project
from lakehouse.config.warehouse import RedshiftConfig
from lakehouse.core.columns import names
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.types import ColumnType, Kind
from lakehouse.destinations.sql.engines.engine import OutsideTransaction, Placement, Stage
from lakehouse.destinations.sql.engines.redshift_copy import Copier
from lakehouse.destinations.sql.engines.redshift_views import RedshiftView
from lakehouse.destinations.sql.engines.server import Server
from lakehouse.destinations.sql.engines.views import oid_of, views_reading, views_set_aside
from lakehouse.destinations.sql.relations import (
    OWN_SCHEMA,
    WIDEST,
    Columns,
    Relation,
    SqlType,
    derived_name,
    listed,
    quote,
)
from lakehouse.errors import ConflictError, DataError, SetupError
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CleanTable

_NARROWEST = 256
_BINARY_BYTES = 1_024_000
_NEVER_KEYS = (Kind.BINARY, Kind.JSON)
_NO_SUCH_ROLE = re.compile(r'role "(.+)" does not exist', re.IGNORECASE)

Keys = Sequence[tuple[str, ...]]
"""The columns of the distribution key, and those of the sort key."""


class Redshift(Server):
    """The adapter for Redshift."""

    name = "Redshift"
    dbt_adapter = "redshift"
    what_wiping_leaves = "the warehouse's snapshots, system logs and materialized views"
    limits = Limits(
        text_bytes=WIDEST,
        binary_bytes=_BINARY_BYTES,
        finite_numbers_only=True,
        max_scale=37,
        ignores_trailing_blanks=True,
    )
    type_names: ClassVar = {
        Kind.DOUBLE: "DOUBLE PRECISION",
        Kind.BINARY: f"VARBYTE({_BINARY_BYTES})",
        Kind.JSON: "SUPER",
    }

    # Of a name that an object repeats, the last counts, as in Postgres.
    session_settings = f"{Server.session_settings}; SET json_parse_dedup_attributes TO on"
    # Only the second has late-binding views, and only the first leaves out what the user may not read.
    column_catalogs = (*Server.column_catalogs, "svv_columns")
    rows_a_fetch = 1000  # A cluster of one node refuses more.
    error_phrases: ClassVar = {
        "target column size": ConflictError,  # Another run has just widened the column.
        r"^10(18|23)\b|concurrent transaction": ConflictError,
        # Another run has just revised the day.
        "Mandatory url is not present|Spectrum Scan Error: File not found": ConflictError,
        "Spectrum Scan Error": DataError,
    }

    def __init__(self, config: RedshiftConfig, project: Project, lake: Lake) -> None:
        super().__init__(config, project, lake)
        self._copier = Copier(self, config.iam_role)
        self._after_commit: dict[str, list[str]] = {}
        self._trusted_roles: set[str] = set()
        self._missing_roles: set[str] = set()

    def begin(self, lock: str) -> None:
        # The snapshot is taken by the first query, so it sees all that the lock's last holder did.
        self.execute(f"BEGIN; LOCK {self._lock_table()}")

    def _lock_for_dbt(self) -> None:
        self.execute(f"BEGIN; LOCK {self._lock_table('dbt_lock')}")

    @contextmanager
    def transaction(self, lock: str) -> Iterator[None]:
        try:
            with self._copier.session(), super().transaction(lock):
                yield
        except SetupError as error:
            # There are no savepoints, so the work starts again, now knowing that the role is missing.
            if (match := _NO_SUCH_ROLE.search(str(error))) and match[1].lower() in self._trusted_roles:
                self._missing_roles.add(match[1].lower())
                raise OutsideTransaction([]) from error
            raise
        finally:
            self._trusted_roles.clear()
        while self._after_commit:
            for statement in self._after_commit.popitem()[1]:
                self.execute(statement)

    def literal(self, value: str | int | date | None) -> str:
        return super().literal(value).replace("\\", "\\\\")

    def sized(self, column_type: ColumnType, longest: int = 0) -> SqlType:
        """Leaves room to double, since widening a column interrupts the load."""
        if column_type.kind is not Kind.TEXT:
            return SqlType(column_type)
        return SqlType(column_type, min(WIDEST, max(_NARROWEST, 2 << max(longest - 1, 0).bit_length())))

    def type_sql(self, sql_type: SqlType) -> str:
        return f"VARCHAR({sql_type.width})" if sql_type.type.kind is Kind.TEXT else super().type_sql(sql_type)

    def is_same(self, left: str, right: str, column_type: ColumnType) -> str:
        """`=` overlooks trailing blanks. No exact comparison of SUPER is known, so it counts as changed."""
        if column_type.kind is Kind.TEXT:
            return f"MD5({left}) = MD5({right}) AND OCTET_LENGTH({left}) = OCTET_LENGTH({right})"
        if column_type.kind is Kind.JSON:
            return "CAST(NULL AS BOOLEAN)"
        return super().is_same(left, right, column_type)

    def define(self, columns: Columns) -> str:
        # Some of the encodings that Redshift might choose for text would keep it from being widened.
        return ", ".join(
            f"{quote(name)} {self.type_sql(each)}{' ENCODE ZSTD' if each.width else ''}"
            for name, each in columns.items()
        )

    def _keys(self, relation: Relation, placement: Placement) -> Keys:
        """By default rows sit where their key's other versions do, and in the order of their days."""
        options = placement.options
        distkey = relation.resolve("distkey", [options.distkey] if options and options.distkey else [])
        sortkey = relation.resolve("sortkey", options.sortkey if options else [])
        by_day = (names.DS,) if names.DS in relation.columns and relation.namespace else ()
        usable = [name for name in placement.joined_on if relation.columns[name].type.kind not in _NEVER_KEYS]
        return distkey or tuple(usable[:1]), sortkey or by_day

    def _options(self, relation: Relation, placement: Placement) -> str:
        distkey, sortkey = self._keys(relation, placement)
        distribution = f" DISTSTYLE KEY DISTKEY ({listed(distkey)})" if distkey else " DISTSTYLE AUTO"
        return distribution + (f" COMPOUND SORTKEY ({listed(sortkey)})" if sortkey else "")

    def _present_keys(self, relation: Relation) -> Keys:
        found = self.rows(
            "SELECT attname, attisdistkey, attsortkeyord FROM pg_attribute "
            f"WHERE attrelid = {oid_of(self, relation)} ORDER BY attsortkeyord"
        )
        return tuple(row[0] for row in found if row[1]), tuple(row[0] for row in found if row[2] > 0)

    def _rekeying(self, relation: Relation, before: Keys, after: Keys, keyless: str = "EVEN") -> list[str]:
        (distkey, sortkey), changes = after, []
        if distkey != before[0]:
            changes.append(f"DISTSTYLE KEY DISTKEY {listed(distkey)}" if distkey else f"DISTSTYLE {keyless}")
        if sortkey != before[1]:
            changes.append(f"COMPOUND SORTKEY ({listed(sortkey)})" if sortkey else "SORTKEY NONE")
        return [f"ALTER TABLE {relation} ALTER {change}" for change in changes]

    def place(self, relation: Relation, placement: Placement) -> None:
        present, wanted = self._present_keys(relation), self._keys(relation, placement)
        self._after_commit[str(relation)] = self._rekeying(relation, present, wanted, keyless="AUTO")

    def retype(self, relation: Relation, columns: Columns, *, keep_values: bool) -> None:
        """Text that no view reads is resized, outside a transaction. Any other column is replaced."""
        replaced, resized = {}, {}
        for name, new in columns.items():
            width = relation.columns[name].width if new.width and name in relation.columns else 0
            if not width or (width < new.width and views_reading(self, relation, [name])):
                replaced[name] = new
            elif width < new.width:
                resized[name] = f"ALTER TABLE {relation} ALTER COLUMN {quote(name)} TYPE {self.type_sql(new)}"
        if not (replaced or resized):
            return
        # A key's column can be neither resized nor dropped, even where Redshift chose that key by itself.
        keys = self._present_keys(relation)
        free = [() if (replaced.keys() | resized.keys()) & set(key) else key for key in keys]
        if release := self._rekeying(relation, keys, free):
            self._after_commit[str(relation)] = self._rekeying(relation, free, keys)
        if release or resized:
            raise OutsideTransaction([*release, *resized.values()])
        with views_set_aside(self, relation, replaced, RedshiftView):
            for name, new in replaced.items():
                draft = derived_name("_new", name)
                self.execute(f"ALTER TABLE {relation} ADD COLUMN {self.define({draft: new})}")
                if keep_values:
                    self.execute(f"UPDATE {relation} SET {quote(draft)} = {quote(name)}")
                self.execute(f"ALTER TABLE {relation} DROP COLUMN {quote(name)}")
                self.execute(f"ALTER TABLE {relation} RENAME COLUMN {quote(draft)} TO {quote(name)}")
        relation.columns.update(replaced)

    def confirm_keys(self, relation: Relation, key: Sequence[str]) -> None:
        """Redshift compares text without its trailing blanks, and in some databases without its case."""
        for name in (name for name in key if relation.columns[name].type.kind is Kind.TEXT):
            measures = (f"{function}({quote(name)})" for function in ("OCTET_LENGTH", "MD5"))
            differs = " OR ".join(f"MIN({each}) <> MAX({each})" for each in measures)
            if self.rows(f"SELECT 1 FROM {relation} GROUP BY {listed(key)} HAVING {differs} LIMIT 1"):
                raise DataError(
                    f"Two keys differ only by blanks at the end of {name}, or by its case, and Redshift "
                    "would take them for one. Use a `transform` to spell them alike if they are one, or "
                    "else to tell them apart."
                )

    @property
    def reads_the_lake(self) -> bool:
        return True

    def copy(self, relation: Relation, batches: Iterable[pa.RecordBatch]) -> int:
        return self._copier.copy_batches(relation, batches)

    def stage(self, purpose: str, flat: CleanTable, joined_on: Sequence[str]) -> Stage:
        return self._copier.stage(purpose, flat, joined_on)

    def wipe(self, relations: Sequence[Relation]) -> None:
        for relation in relations:
            self.execute(f"VACUUM DELETE ONLY {relation} TO 100 PERCENT")
            self.execute(f"ANALYZE {relation}")

    def grantees(self, named: Iterable[str]) -> dict[str, str]:
        """`svv_roles` shows an ordinary user only their own roles, so a role exists until GRANT denies it."""
        roles = {each.removeprefix("role ") for each in named if each.startswith("role ")}
        roles = {each for each in roles if each.lower() not in self._missing_roles}
        self._trusted_roles = set(map(str.lower, roles))
        catalogs = {
            "": "SELECT usename FROM pg_user WHERE usename <> current_user",
            "group ": "SELECT groname FROM pg_group",
            "role ": "SELECT role_name FROM svv_roles",
        }
        found = [(kind, name) for kind, query in catalogs.items() for (name,) in self.rows(query)]
        found += [("role ", name) for name in roles]
        return {"public": "PUBLIC"} | {kind + name: kind.upper() + quote(name) for kind, name in found}

    def maintain(self, relations: Sequence[Relation]) -> None:
        for relation in relations:
            self.execute(f"VACUUM {relation}")
            self.execute(f"ANALYZE {relation}")

    def drop_abandoned(self) -> int:
        """Loads write their temporary files while they hold the lock, so its holder sees only leftovers."""
        if not self._copier.leftovers():
            return 0
        with self.transaction(OWN_SCHEMA):
            leftovers = self._copier.leftovers()
            self.lake.store.delete(leftovers)
        return len(leftovers)
