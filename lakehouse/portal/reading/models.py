"""The project's dbt models, as its last parsed manifest and the warehouse describe them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from lakehouse.config.project import Project
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import LakehouseError
from lakehouse.orchestration.dbt.project import DbtProject
from lakehouse.portal.reading.summary import ColumnSummary, count_rows

Types = dict[tuple[str, str], dict[str, str]]
"""The type of each column, by schema and table."""


@dataclass(frozen=True)
class Model:
    name: str
    """With its schema."""
    description: str
    owners: tuple[str, ...]
    materialized: str
    parents: tuple[str, ...]
    columns: tuple[ColumnSummary, ...]
    rows: int | None
    """Views are not counted, since that could take as long as their query."""


def manifest_path(project: Project) -> Path:
    return DbtProject(project, project.folder / "dbt_project").build_folder / "manifest.json"


def read_models(project: Project, warehouse: Warehouse) -> list[Model]:
    try:
        manifest = orjson.loads(manifest_path(project).read_bytes())
    except (OSError, orjson.JSONDecodeError):
        return []
    kinds = ("model", "snapshot", "seed")
    nodes = {key: node for key, node in manifest["nodes"].items() if node["resource_type"] in kinds}
    names = {key: f"{node['schema']}.{node['name']}" for key, node in nodes.items()}
    names |= {key: f"{node['schema']}.{node['identifier']}" for key, node in manifest["sources"].items()}
    groups = {each["name"]: each.get("owner") or {} for each in manifest.get("groups", {}).values()}
    types: Types = {}
    counts = {}
    with suppress(LakehouseError), warehouse:  # The tables' own summaries report a warehouse out of reach.
        types = _column_types(warehouse, {node["schema"] for node in nodes.values()})
        for key, node in nodes.items():
            if node["config"]["materialized"] != "view" and (node["schema"], node["alias"]) in types:
                counts[key] = count_rows(warehouse, node["schema"], node["alias"])
    return [
        Model(
            names[key],
            node["description"],
            _owners(node, groups),
            node["config"]["materialized"],
            tuple(names[each] for each in node["depends_on"].get("nodes", ()) if each in names),
            _columns(node, types.get((node["schema"], node["alias"]), {})),
            counts.get(key),
        )
        for key, node in nodes.items()
    ]


def _column_types(warehouse: Warehouse, schemas: set[str]) -> Types:
    types: Types = defaultdict(dict)
    names = ", ".join(
        f"CAST({each} AS VARCHAR(256))" for each in ("table_schema", "table_name", "column_name", "data_type")
    )
    for catalog in warehouse.column_catalogs if schemas else ():
        listed = ", ".join(map(warehouse.literal, schemas))
        query = f"SELECT {names} FROM {catalog} WHERE table_schema IN ({listed}) ORDER BY ordinal_position"
        for batch in warehouse.query(query):
            for schema, table, column, kind in zip(
                *(each.to_pylist() for each in batch.columns), strict=True
            ):
                types[schema, table][column] = kind.lower()
    return types


def _columns(node: dict[str, Any], types: dict[str, str]) -> tuple[ColumnSummary, ...]:
    said = {name: column["description"] for name, column in node["columns"].items()}
    return tuple(
        ColumnSummary(name=name, type=types.get(name, ""), description=said.get(name, ""))
        for name in types or said
    )


def _owners(node: dict[str, Any], groups: dict[str, dict[str, Any]]) -> tuple[str, ...]:
    """Where Dagster looks for them, or as `meta.owner`."""
    meta, group = node.get("meta") or {}, groups.get(node.get("group") or "", {})
    named = (
        meta.get("dagster", {}).get("owners") or meta.get("owner") or group.get("email") or group.get("name")
    )
    return tuple(map(str, named)) if isinstance(named, list) else (str(named),) if named else ()
