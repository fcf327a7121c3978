"""Drafts a `files` source by grouping the names in a folder or bucket."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from datetime import date
from pathlib import PurePosixPath
from typing import Any

from lakehouse.config.days import names_a_day
from lakehouse.config.project import Project, Source
from lakehouse.config.sources.files import FilesSource, FilesTable
from lakehouse.config.table import Capture
from lakehouse.discovery.cursors import allow_if_empty
from lakehouse.discovery.draft import SourceDraft, TableDraft, Wanted
from lakehouse.discovery.file_fields import sample_file
from lakehouse.sources.files.hive import FOLDER, partition_values
from lakehouse.sources.files.locations.location import Entry, Location, open_location
from lakehouse.sources.files.patterns import PathPattern, any_day, glob_regex

_EVERYTHING = "**/*"
_DATA_EXTENSION = re.compile(
    r"\.(csv|tsv|json|jsonl|ndjson|parquet|avro|orc|xml|xlsx?|xlsm|ods)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE
)
_DAY = re.compile(r"(?<!\d)(20\d\d)([-_/]?|/month=)(\d\d)([-_/]?|/day=)(\d\d)(?!\d)")
_PLACEHOLDER_OR_NUMBER = re.compile(r"(\{ds[^}]*\})|\d+(?:[-_.]\d+)*")


def draft_source(
    url: str, project: Project, s3_access: dict[str, str], is_wanted: Wanted, existing: Source[Any] | None
) -> SourceDraft:
    options: dict[str, Any] = {"type": "files", "url": url} | s3_access
    paths = [PathPattern(each.config.path).template for each in existing.tables.values()] if existing else []
    patterns = [glob_regex(any_day(path)) for path in paths]
    config = FilesSource.model_validate({**options, "tables": {"all": {"path": _EVERYTHING}}})
    with closing(open_location(existing or Source(project, "the source", config))) as location:
        is_visible = glob_regex(_EVERYTHING).fullmatch
        found = sorted(location.find([_EVERYTHING]), key=lambda entry: entry.name)
        entries = {
            each.name: each for each in found if is_visible(each.name) and _DATA_EXTENSION.search(each.name)
        }
        unread = [name for name in entries if not any(pattern.fullmatch(name) for pattern in patterns)]
        groups = {path: name for path, name in _paths(unread).items() if is_wanted(path)}
        tables = [_draft_table(path, location, entries[name]) for path, name in groups.items()]
    first_day = min((day for name in entries if (day := _dated(name)[1])), default=None)
    if first_day and first_day < project.settings.start_date:
        options["start_date"] = str(first_day)
    draft = SourceDraft(PurePosixPath(url).name or "files", options, tables)
    # Only files that share a folder for each day are known to be one export.
    folders = {path.rpartition("/")[0] for path in groups}
    if len(tables) > 1 and not (len(folders) == 1 and names_a_day(folders.pop())):
        options["atomic"], draft.remarks["atomic"] = False, "a file that fails holds back no other table"
    return draft


def _draft_table(path: str, location: Location, last: Entry) -> TableDraft:
    sample = sample_file(location, last)
    fields = [*sample.fields, *partition_values(last.name, path)]
    table = TableDraft(_table_name(path), {"path": path}, untyped=list(dict.fromkeys(fields)))
    allow_if_empty(
        table, sample.is_empty and FilesTable.model_validate(table.options).capture is Capture.FULL_TABLE
    )
    return table


def _dated(name: str) -> tuple[str, date | None]:
    """The name with a placeholder for its day, and that day."""
    if match := _DAY.search(name):
        year, after_year, month, after_month, day = match.groups()
        placeholder = f"{{ds:%Y{after_year}%m{after_month}%d}}".replace(":%Y-%m-%d", "")
        with suppress(ValueError):
            return name.replace(match[0], placeholder), date(int(year), int(month), int(day))
    return name, None


def _paths(names: Iterable[str]) -> dict[str, str]:
    """Each table's path and last file. Names that differ only in their day or their numbers are one table."""
    groups: dict[str, set[str]] = defaultdict(set)
    last = {}
    for name in names:
        path, day = _dated(name)
        path = FOLDER.sub(lambda each: each[0] if re.search("[{%][dm]", each[2]) else f"{each[1]}=*", path)
        stem, extension = _split(path)
        folder = stem.rpartition("/")[0]
        # Exports split into parts name them at random.
        if ((day and "{ds" in folder) or "=*" in folder) and re.match(
            r"part|\d|[0-9a-f-]{16}", stem.rpartition("/")[2]
        ):
            groups[pattern := f"{folder}/*{extension}"].update((path, ""))
        else:
            pattern = _PLACEHOLDER_OR_NUMBER.sub(lambda match: match[1] or "*", stem) + extension
            groups[pattern].add(path)
        last[pattern] = name
    return {pattern if len(paths) > 1 else paths.pop(): last[pattern] for pattern, paths in groups.items()}


def _split(path: str) -> tuple[str, str]:
    extension = _DATA_EXTENSION.search(path)
    assert extension
    return path[: extension.start()], extension[0]


def _table_name(path: str) -> str:
    words = re.findall(r"[^\W_]+", re.sub(r"(\w+=)?\{ds[^}]*\}|\w+=\*|part\W?\*", " ", _split(path)[0]))
    return "_".join(dict.fromkeys(words)) or "files"
