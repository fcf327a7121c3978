"""Writes dbt's sources from the project's YAML, so that lineage runs unbroken from raw to mart."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import yaml

from lakehouse.config.dbt_files import dbt_paths
from lakehouse.config.project import Project
from lakehouse.core.columns.names import SEPARATOR

GENERATED = "lakehouse_sources.yml"

_HEADER = "# Generated from sources/*.yaml. To take a source over, declare it in another file.\n"
_SOURCE_CALL = re.compile(r"""source\(\s*['"](\w+)['"]\s*,\s*['"](\w+)['"]""")


def write_sources(project: Project, folder: Path, inputs: Iterable[Path]) -> None:
    """Child tables are not known until data arrives, so those that a model reads are listed."""
    read: set[tuple[str, str]] = set()
    declared: set[str] = set()
    for path in inputs:
        if path.suffix in (".sql", ".yml", ".yaml") and path.name not in (GENERATED, "dbt_project.yml"):
            text = path.read_text(encoding="utf-8", errors="replace")
            read.update(_SOURCE_CALL.findall(text))
            if path.suffix != ".sql" and re.search(r"(?m)^sources:", text):
                with suppress(yaml.YAMLError, KeyError, TypeError):  # dbt explains what is wrong with it.
                    declared.update(each["name"] for each in yaml.safe_load(text)["sources"])
    sources = []
    for source in project.sources.values():
        described = {table.name: table.config.description for table in source.tables.values()}
        prefixes = tuple(f"{name}{SEPARATOR}" for name in described)
        described |= {
            name: None for owner, name in sorted(read) if owner == source.name and name.startswith(prefixes)
        }
        # dbt renders descriptions as Jinja.
        tables = [
            {"name": name, "description": re.sub(r"\{(?=[{%#])", "{ ", text or "")}
            for name, text in described.items()
        ]
        if source.name not in declared:
            sources.append({"name": source.name, "tables": tables})
    target = dbt_paths(folder, "model-paths")[0] / GENERATED
    text = _HEADER + yaml.safe_dump({"sources": sources}, sort_keys=False, allow_unicode=True)
    if not (target.exists() and target.read_text(encoding="utf-8") == text):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")
