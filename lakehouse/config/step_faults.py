"""Faults in a step that need more than its own file to see."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from lakehouse.config.catalog import HiveConfig
from lakehouse.config.days import DAY_PLACEHOLDERS, PLACEHOLDER
from lakehouse.config.dbt_files import BUILT, dbt_files
from lakehouse.config.project import DBT_PREFIX, Step
from lakehouse.config.yaml_file import Location
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import UsageError


def step_faults(
    step: Step, step_names: Collection[str], *, knows_all_tables: bool
) -> Iterator[tuple[Location, str]]:
    config, project = step.config, step.project
    if config.file and not os.path.isfile(project.path(config.file)):
        message = "no such file. Give its path from the project's folder."
        yield ("sql" if config.sql else "script",), message
    if config.export and not config.for_each:
        known = [*DAY_PLACEHOLDERS, *config.variables, *config.computed]
        for name, _ in PLACEHOLDER.findall(config.export.to.written):
            if name not in known:
                yield ("export", "to"), f"unknown placeholder {{{name}}}. {did_you_mean(name, known)}"
    if (
        config.sql
        and config.spark
        and not (isinstance(project.settings.catalog, HiveConfig) or _names_metastore(config.spark.conf))
    ):
        yield (
            ("spark",),
            "Spark SQL needs a Hive metastore. Set `catalog` in lakehouse.yaml, or name one under `conf`.",
        )
    for index, name in enumerate(config.depends_on):
        if problem := _dependency_fault(step, name, step_names, knows_all_tables):
            yield ("depends_on", index), problem
    if config.run_on != "success" and not config.depends_on:
        yield ("run_on",), "needs something under `depends_on`"
    if cycle := _cycle(step):
        yield ("depends_on",), f"these steps wait for each other: {' -> '.join(cycle)}. Remove one link."


def _names_metastore(conf: Collection[str]) -> bool:
    """Without one, Spark would keep its tables in a database of its own, in the project's folder."""
    return any("metastore" in name or "catalog" in name for name in conf)


def _dependency_fault(
    step: Step, name: str, step_names: Collection[str], knows_all_tables: bool
) -> str | None:
    project = step.project
    if "." not in name:
        tables = map(str, project.tables)
        advice = did_you_mean(name, [*step_names, *tables]) + " A table is SOURCE.TABLE, a model dbt.MODEL."
        return None if name in step_names else f"no step is named '{name}'. {advice}"
    if (model := name.removeprefix(DBT_PREFIX)) in step.models:
        models = _dbt_names(project.dbt_folder)
        return None if model in models else f"dbt has no model '{model}'. {did_you_mean(model, models)}"
    try:
        project.select([name])
    except UsageError as error:
        return str(error) if knows_all_tables else None
    return None


def _dbt_names(folder: Path) -> set[str]:
    """Models and seeds are named by their files, which spares running `dbt parse`."""
    return {path.stem for path in dbt_files(folder, *BUILT) if path.suffix in (".sql", ".py", ".csv")}


def _cycle(step: Step) -> list[str] | None:
    paths, seen = [[step]], set()
    for path in paths:
        for parent in path[-1].parents:
            if parent is step:
                return [each.name for each in (*path, step)]
            if parent not in seen:
                seen.add(parent)
                paths.append([*path, parent])
    return None
