"""Reads a YAML file into plain values, remembering the line of each."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

Location = tuple[str | int, ...]

_MAX_BYTES = 4 * 2**20
_MAX_VALUES = 200_000
_MAX_DEPTH = 50
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?")
_TOO_LARGE = (
    f"the file expands to more than {_MAX_BYTES // 2**20} MB, {_MAX_VALUES:,} values or {_MAX_DEPTH} levels"
)


@dataclass(frozen=True, order=True)
class Fault:
    """A mistake in a configuration file, with its place."""

    file: str
    line: int
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.field + ': ' if self.field else ''}{self.message}"


@dataclass
class YamlFile:
    """A YAML file's values, the line of each, and the faults found in it."""

    name: str
    values: dict[str, Any] | None = None
    """None where the file could not be read as a mapping."""
    lines: dict[Location, int] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    def report(self, location: Location, message: str) -> None:
        known = next(
            (location[:end] for end in range(len(location), 0, -1) if location[:end] in self.lines), ()
        )
        self.faults.append(Fault(self.name, self.lines.get(known, 1), ".".join(map(str, location)), message))


def read_yaml(path: Path, name: str, draft: bytes | None = None) -> YamlFile:
    """A `draft` is read in place of what the file holds."""
    file = YamlFile(name)
    try:
        if (path.stat().st_size if draft is None else len(draft)) > _MAX_BYTES:
            raise ValueError(f"the file is larger than {_MAX_BYTES // 2**20} MB")
        text = path.read_bytes() if draft is None else draft
        _check_expanded_size(text)
        root = yaml.compose(text, yaml.CSafeLoader)
        values = _plain_value(root, (), file) if root else {}
        if not isinstance(values, dict):
            raise ValueError("expected `name: value` lines")
        file.values = values
    except yaml.MarkedYAMLError as error:
        # The parser's own text quotes the line, which may hold a secret.
        mark = error.context_mark if "expected ':'" in str(error.problem) else error.problem_mark
        advice = "Check the indentation, and quote values that start with { or * or hold ': '."
        file.faults.append(
            Fault(name, mark.line + 1 if mark else 1, "", f"not valid YAML: {error.problem}. {advice}")
        )
    except yaml.YAMLError:
        file.report((), "not UTF-8 text, or it holds a control character")
    except RecursionError:
        file.report((), "nested too deeply")
    except (OSError, ValueError) as error:
        file.report((), str(error))
    return file


def _check_expanded_size(text: bytes) -> None:
    """Counts what each alias stands for, since a small file can expand without end."""
    values = size = 0
    opened: list[tuple[str | None, int, int]] = []
    anchored: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(text, yaml.CSafeLoader):
        added = 0, 0
        if isinstance(event, yaml.AliasEvent):
            added = anchored.get(event.anchor, added)
        elif isinstance(event, yaml.ScalarEvent):
            added = anchored[event.anchor] = 1, len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, size))
            added, anchored[event.anchor] = (1, 0), (_MAX_VALUES, 0)  # An alias inside it has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, size_before = opened.pop()
            anchored[anchor] = values - values_before, size - size_before
        values, size = values + added[0], size + added[1]
        if values > _MAX_VALUES or size > _MAX_BYTES or len(opened) > _MAX_DEPTH:
            raise ValueError(_TOO_LARGE)


def _plain_value(node: yaml.Node, location: Location, file: YamlFile) -> Any:
    if len(location) > _MAX_DEPTH:
        raise ValueError(_TOO_LARGE)
    if not node.tag.startswith("tag:yaml.org"):
        file.report(location, "a value that starts with ! needs quotes. For a variable, write ${NAME}")
    if isinstance(node, yaml.MappingNode):
        return _plain_mapping(node, location, file)
    if isinstance(node, yaml.SequenceNode):
        file.lines.update(
            {(*location, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
        )
        return [_plain_value(item, (*location, index), file) for index, item in enumerate(node.value)]
    # YAML 1.1 would also turn `no` into false, `0123` into 83 and `10:30` into 630. Those stay text.
    kind = node.tag.rpartition(":")[2]
    if kind == "null":
        return None
    if kind == "bool" and node.value.lower() in ("true", "false"):
        return node.value.lower() == "true"
    if kind in ("int", "float") and _PLAIN_NUMBER.fullmatch(node.value):
        return json.loads(node.value)
    return node.value


def _plain_mapping(node: yaml.MappingNode, location: Location, file: YamlFile) -> dict[str, Any]:
    inherited: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in sorted(node.value, key=lambda pair: not pair[0].tag.endswith(":merge")):
        if key.tag.endswith(":merge"):
            for parent in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(parent, yaml.MappingNode):
                    raise ValueError("`<<` takes a mapping")
                inherited = _plain_value(parent, location, file) | inherited
            continue
        if not isinstance(key, yaml.ScalarNode):
            file.report(location, "expected `name: value` lines. A value that starts with { needs quotes")
            continue
        name = key.value
        file.lines[(*location, name)] = key.start_mark.line + 1
        if name in own:
            file.report((*location, name), "is given twice; remove one")
        own[name] = _plain_value(value, (*location, name), file)
    return inherited | own
