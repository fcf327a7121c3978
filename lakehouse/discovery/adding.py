"""Finds out what kind of source a URL is, and writes its file."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lakehouse.config.model import Deferred
from lakehouse.config.project import Project, Source
from lakehouse.config.sources.files import SCHEMES
from lakehouse.core.columns.names import MAX_NAME_BYTES, fold
from lakehouse.discovery.draft import SourceDraft, Wanted
from lakehouse.discovery.log import suggest_log
from lakehouse.discovery.passwords import hide_secrets, save_variables
from lakehouse.errors import LakehouseError, UsageError
from lakehouse.lake.known_tables import KnownTables
from lakehouse.lake.lake import open_lake

_SQLITE_PREFIX = "sqlite:///"
_SQLITE_HEADER = b"SQLite format 3\0"


def look_at(
    written_url: str, project: Project, *, schema: str | None, database: str | None, **s3_access: str | None
) -> SourceDraft:
    """Connects to the URL, and drafts a source with the tables that it finds."""
    written_url = _relative_to_project(written_url, project)
    url = Deferred(written_url).resolve()
    if url.startswith(("http://", "https://")):
        raise UsageError("A web address does not list its tables. Describe it as an `api` or `files` source.")
    draft = draft_source(url, project, schema=schema, database=database, **s3_access)
    if not draft.tables:
        reasons = [*(f"{name}: {reason}" for name, reason in draft.left_out.items())][:1]
        found = " ".join([*reasons, *draft.schema_lines()])
        raise UsageError(f"Found no tables to read. Check the URL, --schema or --database. {found}".strip())
    draft.options["url"] = written_url
    suggest_log(draft, project)
    return draft


def draft_source(
    url: str,
    project: Project,
    is_wanted: Wanted = lambda *_: True,
    existing: Source[Any] | None = None,
    /,
    *,
    schema: str | None = None,
    database: str | None = None,
    **s3_access: str | None,
) -> SourceDraft:
    """`existing` is the source, if it has a file already."""
    scheme = url.partition("://")[0] if "://" in url else "file"
    if scheme.startswith("mongodb"):
        from lakehouse.discovery import mongodb

        return mongodb.draft_source(url, project, database, is_wanted)
    if scheme in SCHEMES:
        from lakehouse.discovery import files

        return files.draft_source(
            url, project, {name: it for name, it in s3_access.items() if it}, is_wanted, existing
        )
    from lakehouse.discovery import sql

    return sql.draft_source(url, project, schema, is_wanted)


def remember_tables(draft: SourceDraft, project: Project, name: str) -> None:
    """So that one which the user takes out of the file does not count as new. A run does the same."""
    names = [table.options.get("path", table.name) for table in draft.tables]
    with suppress(LakehouseError, OSError):
        KnownTables(open_lake(project).store, name).note([*names, *draft.left_out])


def write_source(draft: SourceDraft, project: Project, name: str) -> tuple[Path, list[str]]:
    """The new file, and the variables that were added to .env."""
    path, text, variables = source_file(draft, project, name)
    save_variables(project.folder / ".env", variables)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    remember_tables(draft, project, path.stem)
    return path, list(variables)


def source_file(draft: SourceDraft, project: Project, name: str) -> tuple[Path, str, dict[str, str]]:
    """A new file's path and text, and the secrets that it needs in .env. Nothing is written."""
    name = fold(name)
    path = project.folder / "sources" / f"{name}.yaml"
    if name in project.sources or path.exists():
        raise UsageError(
            f"There is a source named '{name}' already. Choose another name with --name, "
            f"or add its new tables: lakehouse add {name} --update"
        )
    if re.match(r"_|pg_", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise UsageError(f"'{name}' cannot name a warehouse schema. Choose another name with --name.")
    options, variables = hide_secrets(draft.options, name)
    return path, replace(draft, options=options).yaml(), variables


def _relative_to_project(url: str, project: Project) -> str:
    """A path on the command line starts at the working folder, and one in a source file at the project's."""
    written = url.removeprefix(_SQLITE_PREFIX)
    if "://" in written or "${" in written:
        return url
    path = Path(written).expanduser()
    path = (path if path.exists() else project.path(written)).resolve()
    if not path.exists():
        raise UsageError(f"There is no file or folder at {written}.")
    spelled = path.relative_to(project.folder) if path.is_relative_to(project.folder) else path
    if path.is_dir():
        return str(spelled)
    with path.open("rb") as file:
        if file.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            raise UsageError(f"{written} is not a SQLite database. For data files, give their folder.")
    return f"{_SQLITE_PREFIX}{spelled}"
