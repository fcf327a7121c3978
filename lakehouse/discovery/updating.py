"""Adds a source's new tables to its file, as text, so that the user's edits and comments stay."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from lakehouse.config.loader import ConfigError, load_project
from lakehouse.config.project import Project, Source
from lakehouse.core.columns.names import fold
from lakehouse.discovery.adding import draft_source, remember_tables
from lakehouse.discovery.draft import SourceDraft
from lakehouse.errors import UsageError
from lakehouse.lake.known_tables import KnownTables
from lakehouse.lake.lake import open_lake
from lakehouse.sources.cursors import find_name

_COMMENTED_OUT = re.compile(r"""(?m)^\s*#[\s-]*("[^"\n]+"|'[^'\n]+'|[^\s#:]+)(:\s*([#{].*)?)?\s*$""")


@dataclass(frozen=True)
class Update:
    """A source's file as it would be with the new tables."""

    path: Path
    text: str
    draft: SourceDraft
    """Has only what is new."""
    unwanted: list[str]
    """Tables that were taken out of the file, and stay out."""


def find_update(project: Project, name: str, schema: str | None = None) -> Update:
    """Looks at the source, and writes nothing. `schema` is another one to take the tables of."""
    ((first, *_),) = project.select([name]).values()
    source: Source[Any] = first.source
    config = source.config
    if not (places := config.address()):
        raise UsageError(f"A source of type {config.type} does not list its tables. Add them to its file.")
    path = next(each for each in project.folder.glob("sources/[!.]*.y*ml") if fold(each.stem) == source.name)
    text = path.read_bytes().decode()
    prefix = f"{schema}." if schema and schema != places.get("schema") else ""
    listed = config.own_names
    commented = {fold(match[1].strip("\"'")) for match in _COMMENTED_OUT.finditer(text)}
    offered, unwanted = KnownTables(open_lake(project).store, source.name).offered, []

    def is_new(table: str, *aliases: str) -> bool:
        if any(find_name(each, [prefix + table, *aliases]) for each in listed):
            return False
        if fold(prefix + table) in commented:
            return False
        if prefix + table in offered:
            unwanted.append(prefix + table)
        return prefix + table not in offered

    places["schema"] = schema or places.get("schema")
    draft = draft_source(str(places.pop("url")), project, is_new, source, **places)
    draft = _fitted(draft, source, prefix)
    newline = "\r\n" if "\r\n" in text else "\n"
    updated = _with_tables(text.replace("\r\n", "\n"), draft, set(source.tables)).replace("\n", newline)
    update = Update(path, updated if draft.tables or draft.left_out else text, draft, unwanted)
    _require_valid(update, source)
    return update


def write_update(update: Update, project: Project) -> None:
    if update.text.encode() != update.path.read_bytes():
        update.path.write_bytes(update.text.encode())
    remember_tables(update.draft, project, fold(update.path.stem))


def _fitted(draft: SourceDraft, source: Source[Any], prefix: str) -> SourceDraft:
    """Follows the options that the file already has."""
    is_captured = any(table.config.is_captured for table in source.tables.values())
    tables, left_out = [], {prefix + name: reason for name, reason in draft.left_out.items()}
    for table in draft.tables:
        if source.config.cursor_timezone:
            table.options.pop("cursor_timezone", None)
            table.suggestions = [each for each in table.suggestions if each[0] != "cursor_timezone"]
        if is_captured and "key" not in table.options:
            table.set("capture", "query", "it has no key, which `capture: log` needs")
        tables.append(replace(table, name=prefix + table.name))
    return replace(draft, tables=tables, left_out=left_out)


def _with_tables(text: str, draft: SourceDraft, taken: set[str]) -> str:
    root = yaml.compose(text, yaml.SafeLoader)
    pairs = root.value if root else []
    position = next((at for at, (key, _) in enumerate(pairs) if key.value == "tables"), None)
    if position is None:
        return text
    key, tables = pairs[position]
    if isinstance(tables, yaml.SequenceNode):
        return _with_tables(_as_mapping(text, tables, key.start_mark.column), draft, taken)
    lines = list(draft.table_lines(taken))
    if tables.flow_style:
        added = yaml.load("\n".join(lines), yaml.SafeLoader) or {}
        at = text.index("{", tables.start_mark.index) + 1
        entries = (json.dumps({name: added[name] or {}}, ensure_ascii=False)[1:-1] for name in added)
        return text[:at] + "".join(f"{entry}, " for entry in entries) + text[at:]
    at = text.rfind("\n", 0, tables.end_mark.index) + 1 if tables.end_mark.index < len(text) else len(text)
    # Comments at the margin belong to what follows.
    at = len(re.sub(r"(?<=\n)(#.*\n|\s*\n)*\Z", "", text[:at])) if at < len(text) else at
    indent = " " * tables.value[0][0].start_mark.column
    return text[:at].removesuffix("\n") + "\n" + "".join(f"{indent}{line}\n" for line in lines) + text[at:]


def _as_mapping(text: str, names: yaml.SequenceNode, margin: int) -> str:
    """A list of names has no room for options."""
    if names.flow_style:
        start, end = text.index("[", names.start_mark.index), names.end_mark.index
        return f"{text[:start]}{{{text[start + 1 : end - 1]}}}{text[end:]}"
    for item in reversed(names.value):
        start, end = item.start_mark.index, item.end_mark.index
        line = text.rfind("\n", 0, start) + 1
        text = f"{text[:line]}{' ' * (margin + 2)}{text[start:end]}:{text[end:]}"
    return text


def _require_valid(update: Update, source: Source[Any]) -> None:
    """Whatever the file's layout, it must come to say what it did, and list the new tables."""
    project, name = source.project, f"sources/{update.path.name}"
    try:
        after = load_project(project.folder, project.environment, drafts={name: update.text.encode()})
        tables = after.sources[source.name].config.tables
        fault = "" if len(tables) == len(source.tables) + len(update.draft.tables) else "of its layout"
    except ConfigError as error:
        fault = f"it would have a fault ({error.faults[0].message})"
    if fault:
        lines = "\n".join(update.draft.table_lines(set(source.tables)))
        raise UsageError(f"{name} was left as it is, because {fault}. Add these under `tables:`\n{lines}")
