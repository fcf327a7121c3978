"""Loads a project's folder, reporting every fault in it at once."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from lakehouse.config.added_warehouses import load_mode_faults, settings_model, sql_faults, unused_options
from lakehouse.config.project import Project, Table
from lakehouse.config.settings import Settings
from lakehouse.config.sources.base import SourceConfig
from lakehouse.config.step_faults import step_faults
from lakehouse.config.steps import PLAIN_NAME, StepConfig
from lakehouse.config.validation import Options, validate
from lakehouse.config.variables import Variables
from lakehouse.config.yaml_file import Fault, Location, YamlFile, read_yaml
from lakehouse.core.columns.names import MAX_NAME_BYTES, fold
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import UsageError
from lakehouse.registry import SOURCES, source_options

SETTINGS_FILE = "lakehouse.yaml"

Lint = Callable[[Table[Any]], Iterable[tuple[Location, str]]]
"""Finds further faults in a table, each with its place among the table's options."""
Drafts = Mapping[str, bytes | None]
"""Unsaved contents of source and step files, by names such as `sources/shop.yaml`. None for no file."""


class ConfigError(UsageError):
    """All the faults found in a project's files."""

    def __init__(self, faults: list[Fault]) -> None:
        self.faults = sorted(set(faults))
        count = "1 fault" if len(self.faults) == 1 else f"{len(self.faults)} faults"
        super().__init__("\n".join([f"The configuration has {count}:", *map(str, self.faults)]))


def load_project(
    folder: Path | str = ".",
    environment: str | None = None,
    *,
    lint: Lint | None = None,
    drafts: Drafts | None = None,
) -> Project:
    folder = Path(folder).resolve()
    if not (folder / SETTINGS_FILE).is_file():
        raise UsageError(
            f"{folder} has no {SETTINGS_FILE}. Pass --project DIR, or start one with `lakehouse init DIR`."
        )
    variables = _read_variables(folder / ".env")
    with variables.exported():
        environment = environment or variables.get("LAKEHOUSE_ENV") or None
        return _read_project(folder, environment, variables, lint, drafts or {})


def _read_project(
    folder: Path, environment: str | None, variables: Variables, lint: Lint | None, drafts: Drafts
) -> Project:
    settings_file = read_yaml(folder / SETTINGS_FILE, SETTINGS_FILE)
    known = list(_overrides(settings_file))
    if environment and settings_file.values is not None and environment not in known:
        settings_file.report(
            ("environments",), f"no environment '{environment}'. {did_you_mean(environment, known)}"
        )
    settings = _read_options(settings_file, environment, _settings_model)

    files: dict[str, YamlFile] = {}
    sources: dict[str, SourceConfig[Any] | None] = {}
    for path, file in _read_folder(folder / "sources", known, drafts):
        name = fold(path.stem)
        files[path.name if name in files else name] = file
        if name in sources or name.startswith(("_", "pg_")) or len(name.encode()) > MAX_NAME_BYTES:
            file.report((), f"'{name}' is taken, or cannot name a warehouse schema. Rename the file.")
        sources[name] = _read_options(file, environment, _source_model)

    step_files: dict[str, YamlFile] = {}
    steps: dict[str, StepConfig] = {}
    for path, file in _read_folder(folder / "steps", known, drafts):
        if path.stem in step_files or not PLAIN_NAME.fullmatch(path.stem):
            file.report((), f"'{path.stem}' is taken, or is not in lower snake case. Rename the file.")
        name = path.name if path.stem in step_files else path.stem
        step_files[name] = file
        if step := _read_options(file, environment, lambda _: StepConfig):
            steps[name] = step

    valid = {name: source for name, source in sources.items() if source}
    settings = settings or Settings(start_date=date(2000, 1, 1))
    project = Project(folder, environment, settings, valid, steps, variables)
    is_complete = len(valid) == len(sources)
    for table in project.tables:
        for location, message in _table_faults(table, lint, is_complete=is_complete):
            files[table.source.name].report(("tables", table.written_name, *location), message)
    for name, source in valid.items():
        for option, message in unused_options(project, source):
            files[name].report((option,), message)
    if "dbt_project" in settings.model_fields_set and not (project.dbt_folder / "dbt_project.yml").is_file():
        settings_file.report(("dbt_project",), "that folder has no dbt_project.yml")
    for message in sql_faults(project):
        settings_file.report(("warehouse",), message)
    for name, valid_step in project.steps.items():
        for location, message in step_faults(valid_step, step_files, knows_all_tables=is_complete):
            step_files[name].report(location, message)
    every_file = (settings_file, *files.values(), *step_files.values())
    if faults := [fault for file in every_file for fault in file.faults]:
        raise ConfigError(faults)
    return project


def _read_variables(path: Path) -> Variables:
    try:
        values = dotenv_values(path, interpolate=False, encoding="utf-8-sig")
        if "\0" in "".join(filter(None, [*values, *values.values()])):
            raise ValueError
    except ValueError:
        raise ConfigError([Fault(path.name, 1, "", "not UTF-8 text. Save it as UTF-8")]) from None
    return Variables(values)


def _read_folder(folder: Path, environments: list[str], drafts: Drafts) -> Iterator[tuple[Path, YamlFile]]:
    paths = {*folder.glob("[!.]*.yaml"), *folder.glob("[!.]*.yml")}
    paths |= {folder.parent / name for name in drafts if re.fullmatch(rf"{folder.name}/[^/]+\.ya?ml", name)}
    for path in sorted(paths):
        name = f"{folder.name}/{path.name}"
        if drafts.get(name, b"") is None:
            continue
        file = read_yaml(path, name, drafts.get(name))
        for unknown in _overrides(file).keys() - environments:
            advice = did_you_mean(unknown, environments)
            file.report(("environments", unknown), f"not in {SETTINGS_FILE}. {advice}")
        yield path, file


def _table_faults(
    table: Table[Any], lint: Lint | None, *, is_complete: bool
) -> Iterator[tuple[Location, str]]:
    """Faults that need more than the table's own file to see."""
    for column, target in table.config.references.items() if is_complete else ():
        try:
            table.referenced(target)
        except UsageError as error:
            yield ("references", column), str(error)
    yield from ((("load",), message) for message in load_mode_faults(table))
    yield from (((option,), why) for option, why in unused_options(table.source.project, table.config))
    try:
        _ = table.checks
    except ValueError as error:
        yield ("checks",), str(error)
    else:
        yield from lint(table) if lint else ()


def _settings_model(file: YamlFile) -> type[Settings]:
    sections = [each.get("warehouse") for each in (file.values or {}, *_overrides(file).values())]
    return settings_model(str(each["type"]) for each in sections if isinstance(each, dict) and "type" in each)


def _source_model(file: YamlFile) -> type[SourceConfig[Any]] | None:
    kind = str((file.values or {}).get("type", ""))
    if kind in SOURCES:
        return source_options(kind)
    problem, known = f"'{kind}' is not a kind of source" if kind else "is required", SOURCES.names()
    advice = did_you_mean(kind, known)
    listed = "" if all(each in advice for each in known) else f" The types are: {', '.join(known)}."
    file.report(("type",), f"{problem}. {advice}{listed}")
    return None


def _read_options(
    file: YamlFile, environment: str | None, choose_model: Callable[[YamlFile], type[Options] | None]
) -> Options | None:
    """Checks every environment's version of the file, and returns the chosen one."""
    if file.values is None or (model := choose_model(file)) is None:
        return None
    base = {name: value for name, value in file.values.items() if name != "environments"}
    overrides = _overrides(file)
    for name in overrides.keys() - {environment}:
        validate(model, _merge(base, overrides[name]), file, name, in_use=False)
    return validate(model, _merge(base, overrides.get(environment or "", {})), file, environment, in_use=True)


def _overrides(file: YamlFile) -> dict[str, dict[str, Any]]:
    environments = (file.values or {}).get("environments") or {}
    if not isinstance(environments, dict):
        file.report(("environments",), "expected indented `name:` sections")
        return {}
    for name, values in environments.items():
        if not re.fullmatch(r"[\w-]+", name) or not isinstance(values, dict | None):
            file.report(("environments", name), "expected a plain name, with indented options under it")
    return {name: values if isinstance(values, dict) else {} for name, values in environments.items()}


def _merge(base: Any, override: Any) -> Any:
    """An override that names another `type` stands alone, since the old type's options do not apply."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    if "type" in base and override.get("type", base["type"]) != base["type"]:
        return override
    return base | {name: _merge(base.get(name), value) for name, value in override.items()}
