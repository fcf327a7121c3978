"""The Dagster instance that `lakehouse run` and `lakehouse ui` share."""

import os
import re
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from lakehouse.config.project import Project
from lakehouse.errors import UsageError

# Where the project's dagster.yaml sends a plain `dagster dev`, whose own home is a temporary folder.
_EMBEDDED_STORAGE = {"sqlite": {"base_dir": ".lakehouse/dagster"}}
_INSTANCE_CLASS = {"module": "lakehouse.orchestration.backfills", "class": "Instance"}


def dagster_home(project: Project) -> Path:
    """DAGSTER_HOME if it is set. Otherwise a folder for each environment, configured by `dagster.yaml`."""
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen)
    home = project.state_folder / project.default_name("dagster")
    if re.search(r"\?|%[0-9A-Fa-f]{2}", str(home)):  # Dagster puts the path into a URL without escaping it.
        raise UsageError(
            f"Dagster cannot keep its records under {home}, which has a ? or a % code in it. "
            "Rename the folder, or set DAGSTER_HOME."
        )
    written = project.folder / "dagster.yaml"
    settings: dict[str, Any] = {"telemetry": {"enabled": False}, "instance_class": _INSTANCE_CLASS}
    settings |= (yaml.safe_load(written.read_bytes()) or {}) if written.exists() else {}
    if settings.get("storage") == _EMBEDDED_STORAGE:
        del settings["storage"]
    with FileLock(home / "lock"):
        draft = home / "dagster.yaml.new"
        draft.write_text(yaml.safe_dump(settings), encoding="utf-8")
        draft.replace(home / "dagster.yaml")
    return home
