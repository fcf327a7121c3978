"""What Postgres's catalogue says of a table and of the server, and what they lack for change capture."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.rows import class_row

from lakehouse.lake.manifest import fingerprint

Connection = psycopg.Connection[Any]

_FIRST_VERSION = 13
_GENERATED_VERSION = 18  # The first whose log can have generated columns.

_TABLE = """
with tree as (
    select part.oid, part.oid::regclass::text as name, relkind, relpersistence, relreplident, relfilenode,
        pg_get_replica_identity_index(part.oid)::oid as identity,
        -- A partition that was made as one had no rows of its own to bring.
        coalesce((select bool_and(pg_inherits.xmin = pg_type.xmin) from pg_inherits, pg_type
            where inhrelid = part.oid and pg_type.oid = reltype), true) as was_empty
    from pg_class as part
    where part.oid = to_regclass(%(table)s)
        or part.oid in (select relid from pg_partition_tree(to_regclass(%(table)s)))
), columns as (
    select * from pg_attribute
    where attrelid in (select oid from tree) and attnum > 0 and not attisdropped
)
select own.oid as id, format('%%I.%%I', nspname, relname) as name, relfilenode as file,
    pg_has_role(relowner, 'usage') as is_owned, pg_partition_root(own.oid)::oid as root,
    (select json_agg(json_build_object(
        'id', oid::bigint, 'name', name, 'kind', relkind, 'is_logged', relpersistence = 'p',
        'file', relfilenode, 'was_empty', was_empty, 'is_full', relreplident = 'f',
        'identity', array(
            select attname from columns join pg_index on indexrelid = identity
            where attrelid = tree.oid and attnum = any(indkey[:indnkeyatts - 1])
        )
    )) from tree) as parts,
    (select json_agg(json_build_object(
        'name', attname, 'type', concat_ws(' ', attnum, atttypid, atttypmod), 'version', xmin::text,
        'generated', attgenerated,
        'has_default', exists (select from columns as same where attname = mine.attname and atthasmissing)
    ) order by attnum) from (select xmin, * from pg_attribute) as mine
    where attrelid = own.oid and attnum > 0 and not attisdropped) as columns,
    array(
        select pg_enum.oid || enumlabel from pg_enum
        join pg_type on enumtypid in (pg_type.oid, typelem, typbasetype)
        where pg_type.oid in (select atttypid from columns)
    ) as labels,
    array(
        select inhrelid from pg_inherits join pg_class as child on child.oid = inhrelid
        where inhparent = own.oid and not child.relispartition
    ) as children,
    coalesce((
        select json_agg(array(
            select attname from columns where attrelid = own.oid and attnum = any(indkey[:indnkeyatts - 1])
        )) from pg_index where indrelid = own.oid
            and indisunique and indimmediate and indisvalid and indpred is null and indexprs is null
    ), '[]') as unique_keys,
    (
        select concat_ws(' ', publication.xmin, member.oid, member.xmin) from pg_publication as publication
        left join pg_publication_rel as member on prpubid = publication.oid and prrelid = own.oid
        where pubname = %(publication)s and (member.oid is not null or puballtables)
    ) as membership
from pg_class as own join pg_namespace on pg_namespace.oid = relnamespace
where own.oid = to_regclass(%(table)s)
"""
_SERVER = """
select current_setting('server_version_num')::int / 10000 as version, pg_is_in_recovery() as is_standby,
    current_setting('wal_level') as wal_level, quote_ident(current_user) as role,
    exists (
        select from pg_roles where (rolname = current_user and (rolreplication or rolsuper))
        or (rolname = 'rds_replication' and pg_has_role(oid, 'member'))
    ) as may_replicate,
    has_database_privilege(current_database(), 'create') as may_create,
    current_setting('max_replication_slots')::int as most_slots,
    (select count(*) from pg_replication_slots) as slots,
    current_setting('max_wal_senders')::int as most_senders,
    (select count(*) from pg_stat_replication) as senders,
    (select to_jsonb(p) || jsonb_build_object('is_owned', pg_has_role(pubowner, 'usage'))
        from pg_publication as p where pubname = %(publication)s) as publication,
    exists (
        select from pg_publication_rel as member join pg_publication on pg_publication.oid = prpubid
        where pubname = %(publication)s and coalesce(
            to_jsonb(member) ->> 'prqual', to_jsonb(member) ->> 'prattrs'
        ) is not null
    ) as is_narrowed
"""
_BASE_TYPE = """
with recursive chain(id, modifier, base) as (
    select oid, %s::int, typbasetype from pg_type where oid = %s
    union all select pg_type.oid, (select typtypmod from pg_type where oid = id), typbasetype
    from chain join pg_type on pg_type.oid = base
)
select format_type(id, modifier), not exists (
    select from pg_cast where castsource = id and casttarget = 'text'::regtype and castmethod = 'f'
) from chain where base = 0
"""


@dataclass(frozen=True)
class TableFacts:
    id: int
    name: str
    """Quoted, with its schema."""
    file: int
    is_owned: bool
    root: int | None
    """The partitioned table at the top, if it is one or part of one."""
    parts: list[dict[str, Any]]
    """The table and its partitions."""
    columns: list[dict[str, Any]]
    labels: list[str]
    children: list[int]
    unique_keys: list[list[str]]
    """Those that hold after each row that is written."""
    membership: str | None
    """Changes whenever the table leaves or joins the publication."""

    @property
    def has_identity(self) -> bool:
        """Without one, the server refuses to update or delete the rows of a published table."""
        return all(each["is_full"] or each["identity"] for each in self.parts)

    def may_repeat(self, key: Sequence[str]) -> bool:
        return not any(set(each) <= set(key) for each in self.unique_keys)

    def signature(self, wanted: Container[str]) -> dict[str, Any]:
        """`kept` must stay as it is, and may gain only what is not among the `filled`."""
        partitions = {str(each["id"]): each for each in self.parts if each["id"] != self.id}
        columns = {f"column {each['name']}": each for each in self.columns if each["name"] in wanted}
        return {
            "kept": {"table": f"{self.id} {self.membership} {len(self.children)} {self.has_identity}"}
            | {name: each["type"] for name, each in columns.items()}
            | {name: each["file"] for name, each in partitions.items()}
            | {fingerprint(label)[:12]: "" for label in self.labels},
            "filled": [name for name, each in columns.items() if each["has_default"]]
            + [name for name, each in partitions.items() if not each["was_empty"]],
            "file": self.file,
            "columns": fingerprint([each["version"] for each in columns.values()]),
        }

    def problems(self, key: Sequence[str], wanted: Sequence[str], version: int) -> Iterator[str]:
        elsewhere = "Give it `capture: query`."
        generated = {each["name"]: each["generated"] for each in self.columns if each["generated"]}
        unlogged = [name for name, kind in generated.items() if kind != "s" or version < _GENERATED_VERSION]
        for part in self.parts:
            name = part["name"]
            if part["kind"] not in "rp":
                yield f"{name} is a view or a foreign table, so the log has no changes of it. {elsewhere}"
            elif not part["is_logged"]:
                yield f"{name} is unlogged. Run: ALTER TABLE {name} SET LOGGED;"
            elif part["is_full"] and unlogged and version >= _GENERATED_VERSION:
                yield (
                    f"With the virtual column {unlogged[0]}, publishing {name} would block its updates. "
                    f"Run: ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"
                )
            elif not (part["is_full"] or set(key) <= set(part["identity"])):
                fault = (
                    f"The replica identity of {name} lacks the `key`, so deletions would not name their rows."
                    if part["identity"]
                    else f"{name} has no replica identity, so publishing it would block its updates."
                )
                statement = f"ALTER TABLE {name} REPLICA IDENTITY FULL;"
                yield f"{fault} Make the key its primary key, or run: {statement}"
        if missing := [name for name in unlogged if name in wanted]:
            yield (
                f"The log lacks the generated columns of {self.name}: {', '.join(missing)}. "
                "Leave them out with `drop` or `select`."
            )


def has_changed(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """A new column without a default, an empty partition and `VACUUM FULL` change no row."""
    is_rewritten = before["file"] != now["file"] and before["columns"] != now["columns"]
    is_filled = set(now["filled"]) - before["kept"].keys()
    return bool(is_rewritten or is_filled or before["kept"].items() - now["kept"].items())


@dataclass(frozen=True)
class ServerFacts:
    version: int
    is_standby: bool
    wal_level: str
    role: str
    may_replicate: bool
    may_create: bool
    most_slots: int
    slots: int
    most_senders: int
    senders: int
    publication: dict[str, Any] | None
    is_narrowed: bool

    @property
    def _options(self) -> str:
        generated = ", publish_generated_columns = stored" * (self.version >= _GENERATED_VERSION)
        return f"(publish = 'insert, update, delete, truncate', publish_via_partition_root = true{generated})"

    def publishing(self, name: str, tables: Sequence[TableFacts]) -> list[str]:
        """The statements that make the publication give every change of these tables."""
        missing = ", ".join(dict.fromkeys(f"ONLY {each.name}" for each in tables if not each.membership))
        if self.publication is None:
            return [
                f"CREATE PUBLICATION {name}{f' FOR TABLE {missing}' * bool(missing)} WITH {self._options}"
            ]
        needed = ("pubinsert", "pubupdate", "pubdelete", "pubtruncate", "pubviaroot")
        is_whole = all(map(self.publication.get, needed)) and self.publication.get("pubgencols", "s") == "s"
        return [
            *[f"ALTER PUBLICATION {name} SET {self._options}"] * (not is_whole),
            *[f"ALTER PUBLICATION {name} ADD TABLE {missing}"] * bool(missing),
        ]

    def problems(self, name: str, tables: Sequence[TableFacts]) -> Iterator[str]:
        if self.version < _FIRST_VERSION:
            yield f"`capture: log` needs Postgres {_FIRST_VERSION} or later, and this is {self.version}."
        if self.is_standby:
            yield "The server is a standby. Give `url` the primary's address."
        if self.wal_level != "logical":
            yield f"wal_level is {self.wal_level}. Run, then restart: ALTER SYSTEM SET wal_level = logical;"
        if not self.may_replicate:
            yield f"{self.role} may not read the log. Run: ALTER ROLE {self.role} REPLICATION;"
        for setting, used, most in (
            ("max_replication_slots", self.slots, self.most_slots),
            ("max_wal_senders", self.senders, self.most_senders),
        ):
            if used >= most:
                yield f"{setting} is used up. Run, then restart: ALTER SYSTEM SET {setting} = {most + 4};"
        if self.is_narrowed:
            yield f"The publication {name} leaves out rows or columns. Run: DROP PUBLICATION {name};"
        may_alter = self.publication["is_owned"] if self.publication else self.may_create
        may_publish = may_alter and all(each.is_owned or each.membership for each in tables)
        if not may_publish and (statements := self.publishing(name, tables)):
            yield f"{self.role} may not publish the tables. As their owner, run: {'; '.join(statements)};"


def table_facts(connection: Connection, table: str, publication: str) -> TableFacts | None:
    with connection.cursor(row_factory=class_row(TableFacts)) as cursor:
        return cursor.execute(_TABLE, {"table": table, "publication": publication}).fetchone()


def server_facts(connection: Connection, publication: str) -> ServerFacts:
    with connection.cursor(row_factory=class_row(ServerFacts)) as cursor:
        return cursor.execute(_SERVER, {"publication": publication}).fetchall()[0]


def base_type(connection: Connection, type_id: int, modifier: int) -> tuple[str, bool]:
    """The type beneath any domains, and whether a cast to text prints it. A dropped one counts as text."""
    return connection.execute(_BASE_TYPE, [modifier, type_id]).fetchone() or ("text", True)


def has_any(connection: Connection, table: TableFacts, names: Sequence[str], keys: Sequence[Any]) -> bool:
    """Whether a row has one of these keys, whose values are as the log prints them."""
    kinds = {
        each["name"]: base_type(connection, *map(int, each["type"].split()[1:]))
        for each in table.columns
        if each["name"] in names
    }
    columns = ", ".join(psycopg.sql.Identifier(name).as_string() for name in names)
    arrays = ", ".join(f"${at}::text[]::{kinds[name][0]}[]" for at, name in enumerate(names, 1))
    rows = f"{'only ' * bool(table.children)}{table.name}"
    with psycopg.RawCursor(connection) as cursor:
        try:
            query = f"select from {rows} where ({columns}) in (select * from unnest({arrays})) limit 1"
            return bool(cursor.execute(query, list(map(list, zip(*keys, strict=True)))).rowcount)
        except (psycopg.DataError, psycopg.ProgrammingError):  # It has been altered since.
            return True
