"""The files of a dbt project, which may share its folder with anything else."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

_DEFAULT_PATHS = {
    "model-paths": ["models"],
    "seed-paths": ["seeds"],
    "snapshot-paths": ["snapshots"],
    "test-paths": ["tests"],
    "analysis-paths": ["analyses"],
    "macro-paths": ["macros"],
    "function-paths": ["functions"],
    "docs-paths": [],
    "packages-install-path": "dbt_packages",
}
BUILT = ("model-paths", "seed-paths", "snapshot-paths", "packages-install-path")


def dbt_paths(folder: Path, *settings: str) -> list[Path]:
    """The folders that these settings of `dbt_project.yml` name. By default, all that dbt reads."""
    paths: dict[str, Any] = dict(_DEFAULT_PATHS)
    with suppress(OSError, yaml.YAMLError, TypeError, ValueError):  # dbt explains what is wrong with it.
        paths |= yaml.safe_load((folder / "dbt_project.yml").read_bytes())
    values = (paths[name] for name in settings or _DEFAULT_PATHS)
    return [
        folder / str(each) for value in values for each in (value if isinstance(value, list) else [value])
    ]


def dbt_files(folder: Path, *settings: str) -> list[Path]:
    return sorted(
        {path for root in dbt_paths(folder, *settings) for path in root.rglob("*") if path.is_file()}
    )
