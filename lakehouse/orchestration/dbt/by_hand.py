"""Runs a dbt command that a user typed, with the profile, sources and variables that a run would give it."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import yaml
from filelock import FileLock

from lakehouse.config.project import Project
from lakehouse.core.watchdog import killed_with_us
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import UsageError
from lakehouse.lake.lake import open_lake
from lakehouse.orchestration.dbt.project import DBT_ENVIRONMENT, PROFILE, DbtProject, dbt_executable

# `docs serve` runs for hours, and must not keep loads waiting for DuckDB.
_NEED_NO_WAREHOUSE = {"clean", "deps", "list", "ls", "parse", "serve"}
_COMMANDS = {
    *_NEED_NO_WAREHOUSE,
    *("build", "clone", "compile", "debug", "freshness", "generate", "retry"),
    *("run", "run-operation", "seed", "show", "snapshot", "test"),
}


def run_dbt(project: Project, arguments: list[str]) -> int:
    """Returns dbt's exit status."""
    dbt = DbtProject(project, project.dbt_folder)
    if not (dbt.folder / "dbt_project.yml").is_file():
        raise UsageError(f"There is no dbt project in {dbt.folder}. Set `dbt_project` in lakehouse.yaml.")
    command = next((each for each in arguments if each in _COMMANDS), None)
    if command not in (None, "retry"):  # `retry` repeats the variables of the run before it.
        arguments = _with_days(dbt, arguments)
    with _profile(dbt, command) as folder:
        settings = {
            "DBT_PROJECT_DIR": str(dbt.folder),
            "DBT_PROFILES_DIR": str(folder),
            "DBT_PROFILE": PROFILE,
        }
        # A team's shell may name a target of its own profile.
        environment = os.environ | DBT_ENVIRONMENT | settings | {"DBT_TARGET": PROFILE}
        with (
            subprocess.Popen([dbt_executable(), *arguments], env=environment) as process,
            killed_with_us(process.pid),
        ):
            return process.wait()


@contextmanager
def _profile(dbt: DbtProject, command: str | None) -> Iterator[Path]:
    with FileLock(dbt.build_folder / "lock"):
        parsing = dbt.prepare(installs_packages=command not in (None, "clean", "deps"))
    if command is None or command in _NEED_NO_WAREHOUSE:
        yield parsing
        return
    warehouse = open_warehouse(dbt.project, open_lake(dbt.project))
    with FileLock(dbt.build_folder / "building"), dbt.connected(warehouse) as folder:
        yield folder


def _with_days(dbt: DbtProject, arguments: list[str]) -> list[str]:
    """dbt heeds only the last `--vars`, so ours goes last, with the user's values over its own."""
    words = [
        part for each in arguments for part in (each.split("=", 1) if each.startswith("--vars=") else [each])
    ]
    option, days = dbt.day_variables([])
    given = [value for name, value in pairwise(words) if name == option]
    try:
        own = yaml.safe_load(given[-1]) if given else {}
        return [*arguments, option, yaml.safe_dump(json.loads(days) | own)]
    except (yaml.YAMLError, TypeError):
        return arguments  # dbt explains what is wrong with them.
