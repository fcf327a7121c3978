"""Finds a project's dbt models, and keeps the manifest that describes them up to date."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from filelock import FileLock

from lakehouse.config.dbt_files import BUILT, dbt_files, dbt_paths
from lakehouse.config.project import Project, Table
from lakehouse.core.columns.names import SEPARATOR
from lakehouse.core.redaction import redact
from lakehouse.core.watchdog import killed_with_us
from lakehouse.errors import UsageError
from lakehouse.lake.manifest import fingerprint
from lakehouse.orchestration.dbt.sources import write_sources

if TYPE_CHECKING:
    from lakehouse.destinations.sql.warehouse import Warehouse

PROFILE = "lakehouse"
DBT_ENVIRONMENT = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}

_SETTINGS = ("dbt_project.yml", "packages.yml", "dependencies.yml", "selectors.yml", ".dbtignore")
_PLACEHOLDER_SERVER = {"host": "localhost", "port": 5432, "user": "", "password": "", "dbname": "warehouse"}


@dataclass(frozen=True)
class DbtProject:
    """The folder of a dbt project, and the means to run dbt in it."""

    project: Project
    folder: Path

    @property
    def build_folder(self) -> Path:
        return self.project.state_folder / self.project.default_name("dbt")

    def manifest(self) -> Path:
        """Runs `dbt parse` only if a file of the dbt project has changed."""
        engine = self.project.settings.warehouse.type
        manifest, stamp = self.build_folder / "manifest.json", self.build_folder / "parsed"
        with FileLock(self.build_folder / "lock"):
            parsing = self.prepare()
            wanted = fingerprint(engine, self._inputs())
            if not (manifest.exists() and stamp.exists() and stamp.read_text() == wanted):
                self.call("parse", parsing, *self.day_variables([]))
                (parsing / "manifest.json").replace(manifest)
                stamp.write_text(fingerprint(engine, self._inputs()))
        return manifest

    def prepare(self, *, installs_packages: bool = True) -> Path:
        """Writes the sources. Returns a folder with a profile that serves to parse, and cannot connect."""
        write_sources(self.project, self.folder, self._files())
        write_profile(
            parsing := self.build_folder / "parse", _parsing_target(self.project.settings.warehouse.type)
        )
        if installs_packages and self._needs_packages():
            self.call("deps", parsing)
        return parsing

    def day_variables(self, days: Collection[str]) -> list[str]:
        """`first_day` and `last_day` span the days that the models have yet to see."""
        today = self.project.today().isoformat()
        return [
            "--vars",
            json.dumps({"first_day": min(days, default=today), "last_day": max(days, default=today)}),
        ]

    @contextmanager
    def connected(self, warehouse: "Warehouse") -> Iterator[Path]:
        """A folder with a profile for the warehouse, which is dbt's alone meanwhile."""
        target, secrets = warehouse.dbt_target()
        with (
            warehouse,
            tempfile.TemporaryDirectory(dir=self.build_folder) as folder,
            warehouse.handed_over(),
        ):
            os.environ.update(secrets | DBT_ENVIRONMENT)
            write_profile(Path(folder), target)
            yield Path(folder)

    def _files(self) -> list[Path]:
        return [
            *(path for name in _SETTINGS if (path := self.folder / name).is_file()),
            *dbt_files(self.folder),
        ]

    def _inputs(self) -> list[tuple[str, int]]:
        """By content, since a checkout or an image layer changes the files' times."""
        return [(os.path.relpath(path, self.folder), zlib.crc32(path.read_bytes())) for path in self._files()]

    def _needs_packages(self) -> bool:
        has_packages = any((self.folder / name).exists() for name in ("packages.yml", "dependencies.yml"))
        return has_packages and not dbt_paths(self.folder, "packages-install-path")[0].exists()

    def call(self, command: str, folder: Path, *options: str) -> None:
        arguments = [dbt_executable(), command, "--quiet", "--no-use-colors", "--profile", PROFILE, *options]
        arguments += ["--project-dir", str(self.folder)]
        arguments += ["--profiles-dir", str(folder), "--log-path", str(folder)]
        arguments += [] if command == "deps" else ["--target-path", str(folder)]
        output: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with (
            subprocess.Popen(arguments, env=os.environ | DBT_ENVIRONMENT, **output) as dbt,
            killed_with_us(dbt.pid),
        ):
            said = dbt.communicate()[0]
        if dbt.returncode:
            raise UsageError(redact(f"`dbt {command}` failed in {self.folder}:\n{said}".strip()))


def _parsing_target(engine: str) -> dict[str, Any]:
    """Parsing never connects, so it needs the adapter but none of the credentials."""
    if engine in ("duckdb", "iceberg"):
        return {"type": "duckdb", "path": ":memory:", "schema": "marts"}
    return {"type": "postgres" if engine == "greenplum" else engine, **_PLACEHOLDER_SERVER, "schema": "marts"}


def table_of_source(project: Project, node: Mapping[str, Any]) -> Table[Any] | None:
    """The table that a source of dbt's manifest reads. A child table counts as its top-level table."""
    source = project.sources.get(node["schema"])
    family = f"{node['identifier']}{SEPARATOR}"
    tables = source.tables.values() if source else ()
    return next((table for table in tables if family.startswith(f"{table.name}{SEPARATOR}")), None)


def find_dbt_project(project: Project) -> DbtProject | None:
    folder = project.dbt_folder
    has_models = any(path.suffix in (".sql", ".py", ".csv") for path in dbt_files(folder, *BUILT))
    return DbtProject(project, folder) if has_models and (folder / "dbt_project.yml").exists() else None


def write_profile(folder: Path, target: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    profile = {PROFILE: {"target": "lakehouse", "outputs": {"lakehouse": target}}}
    (folder / "profiles.yml").write_text(yaml.safe_dump(profile), encoding="utf-8")


def dbt_executable() -> str:
    """The one beside this Python, since its environment may not be activated."""
    return shutil.which("dbt", path=Path(sys.executable).parent) or "dbt"
