"""Writes docs/reference.md from the configuration models. `make docs` runs it."""

import json
from collections import defaultdict
from typing import NamedTuple, get_args

from lakehouse.config.alerts import AlertsConfig
from lakehouse.config.catalog import CatalogConfig
from lakehouse.config.checks import CheckConfig
from lakehouse.config.exports import ExportConfig
from lakehouse.config.json_schema import AsWritten
from lakehouse.config.portal import PortalConfig
from lakehouse.config.settings import LakeConfig, Maintenance, Settings
from lakehouse.config.sources.api import AnyPaging, ApiSource, ApiTable, Auth
from lakehouse.config.sources.base import SourceConfig
from lakehouse.config.sources.files import FilesSource, FilesTable, IndexPage
from lakehouse.config.sources.kafka import KafkaSource, KafkaTable
from lakehouse.config.sources.mongodb import MongoSource, MongoTable
from lakehouse.config.sources.python import PythonSource, PythonTable
from lakehouse.config.sources.singer import SingerSource, SingerTable
from lakehouse.config.sources.sql import SqlSource, SqlTable
from lakehouse.config.sources.web import WebSource, WebTable
from lakehouse.config.spark import SparkConfig
from lakehouse.config.steps import Condition, ForEach, StepConfig
from lakehouse.config.table import TableConfig
from lakehouse.config.waiting import WaitFor
from lakehouse.config.warehouse import WarehouseConfig
from lakehouse_tests.docs.manual import DOCS, anchor

PAGE = DOCS / "reference.md"
OPENING = """\
<!-- Written by `make docs` from the docstrings in lakehouse/config/. Edit those. -->

# Configuration reference

Every option of every file. [Configuration](configuration.md) explains the files, environments and variables.

| Type | Is written as |
|---|---|
| list | `[a, b]`. A single name needs no brackets |
| map | Indented `name: value` lines |
| date | `2024-01-31` |
| duration | `30s`, `15m`, `1h` or `2d` |
| cron | Five fields, in the project's zone: `30 3 * * 0` |
| share | `5%` or `0.05` |
| size | `500MB` or `20GB` |
| function | `module:function`, in the project's folder or an installed module |
| JMESPath | A path into JSON, such as `meta.next` |
"""
TYPE_NAMES = {"string": "text", "integer": "number", "number": "number", "boolean": "boolean"}


class Section(NamedTuple):
    heading: str
    page: str
    """The page that explains these options."""
    models: tuple[type, ...]
    """Several are alternatives, chosen by `type`."""
    beside: type | None = None
    """The model whose options have a section of their own."""


def members(discriminated_union):
    return get_args(get_args(discriminated_union)[0])


SECTIONS = [
    Section("## `lakehouse.yaml`", "configuration.md", (Settings,)),
    Section("### `lake`", "lake.md", (LakeConfig,)),
    Section("### `warehouse`", "warehouses.md", members(WarehouseConfig)),
    Section("### `catalog`", "catalog.md", members(CatalogConfig)),
    Section("### `maintenance`", "operations.md", (Maintenance,)),
    Section("### `alerts`", "monitoring.md", (AlertsConfig,)),
    Section("### `portal`", "portal.md", (PortalConfig,)),
    Section("## Every source", "sources.md", (SourceConfig,)),
    Section("### `wait_for`", "operations.md", (WaitFor,)),
    Section("## Every table", "sources.md", (TableConfig,)),
    Section("### `checks`", "quality.md", (CheckConfig,)),
    Section("## SQL sources", "sources/sql.md", (SqlSource,), SourceConfig),
    Section("### SQL tables", "", (SqlTable,), TableConfig),
    Section("## MongoDB sources", "sources/mongodb.md", (MongoSource,), SourceConfig),
    Section("### MongoDB tables", "", (MongoTable,), TableConfig),
    Section("## File sources", "sources/files.md", (FilesSource,), SourceConfig),
    Section("### File tables", "", (FilesTable,), TableConfig),
    Section("### `index`", "", (IndexPage,)),
    Section("## API sources", "sources/api.md", (ApiSource,), SourceConfig),
    Section("### `auth`", "", members(Auth)),
    Section("### API tables", "", (ApiTable,), TableConfig),
    Section("### `paginate`", "", get_args(AnyPaging)),
    Section("## Singer sources", "sources/connectors.md", (SingerSource,), SourceConfig),
    Section("### Singer tables", "", (SingerTable,), TableConfig),
    Section("## Web sources", "sources/web.md", (WebSource,), SourceConfig),
    Section("### Web tables", "", (WebTable,), TableConfig),
    Section("## Kafka sources", "sources/kafka.md", (KafkaSource,), SourceConfig),
    Section("### Kafka tables", "", (KafkaTable,), TableConfig),
    Section("## Python sources", "sources/python.md", (PythonSource,), SourceConfig),
    Section("### Python tables", "", (PythonTable,), TableConfig),
    Section("## Steps", "steps.md", (StepConfig,)),
    Section("### `when`", "", (Condition,)),
    Section("### `export`", "", (ExportConfig,)),
    Section("### `for_each`", "", (ForEach,)),
    Section("### `spark`", "", (SparkConfig,)),
]
SECTION_OF = {model.__name__: section for section in SECTIONS for model in section.models}


def spell_type(schema, definitions):
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if "enum" in definitions[name]:
            return spell_type({"enum": definitions[name]["enum"]}, definitions)
        return f"[options](#{anchor(SECTION_OF[name].heading)})"
    if "title" in schema:
        return schema["title"]
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return ", ".join(f"`{choice}`" for choice in choices)
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        spelled = [spell_type(each, definitions) for each in alternatives if each.get("type") != "null"]
        lists = [each for each in spelled if each.startswith("list")]
        return " or ".join(dict.fromkeys(lists if lists and "map" not in spelled else spelled))
    if schema["type"] in ("array", "object"):
        container, key = ("list", "items") if schema["type"] == "array" else ("map", "additionalProperties")
        inner = spell_type(schema[key], definitions) if isinstance(schema[key], dict) else "text"
        return container if inner.startswith(("text", "number")) else f"{container} of {inner}"
    return "date" if schema.get("format") == "date" else TYPE_NAMES[schema["type"]]


def spell_default(value):
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, list):
        return f"`[{', '.join(value)}]`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def options(model, beside=None):
    """Yields each option's name, type, default and meaning."""
    schema = model.model_json_schema(schema_generator=AsWritten)
    told = {field.alias or name for name, field in beside.model_fields.items()} - {"type"} if beside else ()
    leading = ("type", "url", "path")
    for name, option in sorted(schema["properties"].items(), key=lambda item: item[0] not in leading):
        if name not in told:
            default = (
                "required" if name in schema.get("required", ()) else spell_default(option.get("default"))
            )
            yield f"`{name}`", spell_type(option, schema.get("$defs")), default, option["description"]


def table(*rows):
    head, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([head, "|" + "---|" * len(rows[0]), *body]) + "\n"


def alternatives(models):
    kinds, kinds_with = [], defaultdict(list)
    for model in models:
        (_, kind, default, meaning), *others = options(model)
        kinds.append((kind + ("" if default == "required" else " (default)"), meaning))
        for option in others:
            kinds_with[option].append(kind)
    rows = [
        (name, "all" if len(having) == len(models) else ", ".join(having), *rest)
        for (name, *rest), having in kinds_with.items()
    ]
    return [
        table(("`type`", "Meaning"), *kinds),
        table(("Option", "With", "Type", "Default", "Meaning"), *rows),
    ]


def render():
    parts = [OPENING]
    for heading, page, models, beside in SECTIONS:
        parts.append(f"{heading}\n")
        if page:
            parts.append(f"Explained in [{page}]({page}).\n")
        if len(models) > 1:
            parts += alternatives(models)
        else:
            parts.append(table(("Option", "Type", "Default", "Meaning"), *options(models[0], beside)))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
