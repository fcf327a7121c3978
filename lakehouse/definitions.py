"""What `workspace.yaml` loads: the project in LAKEHOUSE_PROJECT, or else in the working directory."""

import os

from lakehouse.config.loader import load_project
from lakehouse.pipeline.imports import spare_imports

_project = load_project(os.environ.get("LAKEHOUSE_PROJECT", "."))
_project.variables.export()
spare_imports(_project, _project.tables)

from lakehouse.orchestration.build import build_definitions  # noqa: E402

defs = build_definitions(_project)
