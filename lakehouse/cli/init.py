"""`lakehouse init`"""

import re
import shlex
from datetime import date
from pathlib import Path

import click

from lakehouse.config import days
from lakehouse.errors import UsageError

DAGSTER_FILES = ("workspace.yaml", "dagster.yaml")
DEMO_FILES = (
    "lakehouse.yaml",
    "sources/*.yaml",
    "dbt_project/dbt_project.yml",
    "dbt_project/macros/*.sql",
    "dbt_project/models/*/*.sql",
    "dbt_project/models/*/*.yml",
)
IGNORED = (
    ".env",
    "/.lakehouse/",
    "/lake/",
    "/lake-*/",
    "warehouse*.duckdb*",
    "iceberg*.db*",
    "/.tmp_dagster_home*/",
    "/report*.html",
    "lakehouse_sources.yml",
)

SETTINGS = """\
# Choose these two before the first run: the lake records them.
start_date: {start} # the first day, which also takes every earlier row of a database table
timezone: UTC # where a day begins, and the zone of cursors that carry none

# By default the lake is the folder `lake`, and the warehouse is the file `warehouse.duckdb`.
# Overrides are chosen by --env or LAKEHOUSE_ENV; ${{NAME}} is read from the environment or `.env`.
# environments:
#   prod:
#     lake:
#       url: s3://bucket/prefix
#     warehouse:
#       type: postgres
#       url: ${{WAREHOUSE_URL}}
"""

EXAMPLE_SOURCE = """\
# Each NAME.yaml in this folder is a source, loaded into the warehouse schema NAME.
# To use this one, edit it and rename it to shop.yaml.
type: sql # or mongodb, api, files, python
url: ${SHOP_URL} # such as postgresql://user:password@host/shop or sqlite:///shop.db
tables:
  orders:
    cursor: updated_at # the day a row belongs to, and which version of it is newer
    key: [id] # keep the newest version of each order
  countries: {} # no cursor: copied whole
"""

DBT_PROJECT = """\
# Each SQL file in dbt_project/models/ is a model, built in the schema `marts` after the tables that it reads.
name: models
profile: lakehouse # written from lakehouse.yaml for each run

flags:
  send_anonymous_usage_stats: false
"""


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--demo", is_flag=True, help="Include the demo's sources, data and dbt models.")
def init(folder: Path, demo: bool) -> None:
    """Write a new project, empty or with the demo."""
    from lakehouse.demo.generate import generate, recent_start

    now = days.now()
    start = recent_start(now)
    files = _read_bundled(DAGSTER_FILES) | (_demo_files(start) if demo else _empty_files(start))

    entries = {Path(name).parts[0] for name in files} | ({"data"} if demo else set())
    if taken := sorted(name for name in entries if (folder / name).exists()):
        raise UsageError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
    if not (folder / "dbt_project").exists():
        files.setdefault("dbt_project/dbt_project.yml", DBT_PROJECT)

    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        _ignore(folder / ".gitignore", (*IGNORED, "/data/") if demo else IGNORED)
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename}: {error.strerror}.") from error

    if demo:
        generate(folder, start, now)
    click.echo(f"Wrote a project in {folder}, starting on {start} in UTC.")
    if not demo:
        click.echo("To choose another day or zone, edit its lakehouse.yaml before the first run.")
    click.echo(f"Next: cd {shlex.quote(str(folder))} && lakehouse {'run' if demo else 'add URL'}")


def _empty_files(start: date) -> dict[str, str]:
    return {"lakehouse.yaml": SETTINGS.format(start=start), "sources/shop.yaml.example": EXAMPLE_SOURCE}


def _demo_files(start: date) -> dict[str, str]:
    files = _read_bundled(DEMO_FILES)
    files["lakehouse.yaml"] = re.sub(r"(?m)^start_date: .*", f"start_date: {start}", files["lakehouse.yaml"])
    return files


def _read_bundled(patterns: tuple[str, ...]) -> dict[str, str]:
    """Read files of the repository's root, which a wheel carries inside the package."""
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "demo" / "project"
    root = in_wheel if in_wheel.is_dir() else package.parent
    paths = [path for pattern in patterns for path in root.glob(pattern)]
    return {path.relative_to(root).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def _ignore(gitignore: Path, patterns: tuple[str, ...]) -> None:
    present = gitignore.read_bytes().splitlines() if gitignore.exists() else []
    missing = [pattern.encode() for pattern in patterns if pattern.encode() not in present]
    gitignore.write_bytes(b"\n".join([*present, *missing, b""]))
