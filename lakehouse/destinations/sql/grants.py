"""Keeps the read access of a source's `grants:` in step with its tables, in the load's own transaction."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lakehouse.config.project import Table
from lakehouse.core.columns import names
from lakehouse.core.suggestions import did_you_mean
from lakehouse.destinations.sql.engines.engine import Engine
from lakehouse.destinations.sql.records import Records
from lakehouse.destinations.sql.relations import Relation, listed, quote
from lakehouse.destinations.sql.target_tables import TargetTables
from lakehouse.errors import SetupError
from lakehouse.lake.manifest import fingerprint
from lakehouse.transform.schema_registry import SchemaRegistry

# `_row_hash` is not among them: it covers every column, so a hidden one could be guessed from it.
_HARMLESS = {names.ROW_ID, names.DS, names.SOURCE, names.FILE, names.LOAD_ID, names.LOADED_AT}
_HARMLESS |= {names.PARENT_ID, names.INDEX, names.VALID_FROM, names.VALID_TO}
_HARMLESS |= {names.PARTITION, names.OFFSET, names.SENT_AT}


class _Grant(NamedTuple):
    """A row of the record. Only what is recorded is ever revoked."""

    table_name: str
    relation_name: str
    grantee: str
    version: str


def update_grants(engine: Engine, records: Records, loaded: Mapping[Table[Any], TargetTables]) -> None:
    if not engine.has_roles:
        return
    source, record = next(iter(loaded)).source, records.relations["grants"]
    roles, about = source.config.grants, f"source = {engine.literal(source.name)}"
    held = {
        _Grant(*row) for row in engine.rows(f"SELECT {listed(_Grant._fields)} FROM {record} WHERE {about}")
    }
    privileges = {
        _Grant(table.name, relation.name, role, fingerprint(privilege, relation.columns)): privilege
        for table, targets in (loaded.items() if roles else ())
        for relation, privilege in _privileges(engine, table, targets).items()
        for role in roles
    }
    other_tables = {each.table_name for each in held} - {table.name for table in loaded}
    wanted = {
        *privileges,
        *(each for each in held if each.table_name in other_tables and each.grantee in roles),
    }
    if wanted == held:
        return

    grantees, schema = engine.grantees({*roles, *(each.grantee for each in held)}), quote(source.name)
    for role in roles:
        if role not in grantees:
            raise SetupError(
                f"{source.name}: `grants` names '{role}'. The warehouse has no such role, or it is the one "
                f"that loads. {did_you_mean(role, grantees)}"
            )
    relations = {
        each.relation_name: engine.relation(source.name, each.relation_name) for each in held | wanted
    }
    engine.describe(list(relations.values()))
    outdated = [each for each in held - wanted if each.grantee in grantees]
    for each in outdated:
        if (relation := relations[each.relation_name]).exists:
            engine.execute(f"REVOKE SELECT ON {relation} FROM {grantees[each.grantee]}")
    for role in {each.grantee for each in outdated if relations[each.relation_name].exists} - set(roles):
        engine.execute(f"REVOKE USAGE ON SCHEMA {schema} FROM {grantees[role]}")
    for role in {each.grantee for each in wanted - held}:
        engine.execute(f"GRANT USAGE ON SCHEMA {schema} TO {grantees[role]}")
    for each in wanted - held:
        engine.execute(
            f"GRANT {privileges[each]} ON {relations[each.relation_name]} TO {grantees[each.grantee]}"
        )
    engine.execute(f"DELETE FROM {record} WHERE {about}")
    records.add("grants", [(source.name, *each) for each in sorted(wanted)])


def _privileges(engine: Engine, table: Table[Any], targets: TargetTables) -> dict[Relation, str]:
    relations = [relation for relation in targets.tables.values() if relation.exists]
    if not table.config.sensitive:
        return dict.fromkeys(relations, "SELECT")
    # A column that the lake no longer knows, after `rename` or `drop`, may be a sensitive one.
    schema_registry = SchemaRegistry(table, engine.lake.record(table).tables, engine.limits)
    shown = {
        flat.name: {column.name for column in flat.columns()} - schema_registry.sensitive(flat)
        for flat in schema_registry.tables.values()
    }
    allowed = {each: _HARMLESS | shown.get(each.name, set()) for each in relations}
    return {each: f"SELECT ({listed(sorted(each.columns.keys() & allowed[each]))})" for each in relations}
