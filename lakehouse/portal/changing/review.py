"""An edit of one of the project's files, and what is wrong with it or will follow from it."""

import difflib
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lakehouse.config.loader import ConfigError, load_project
from lakehouse.config.project import Project, Table
from lakehouse.config.sources.base import Shape
from lakehouse.config.sources.file_formats import ParseOptions
from lakehouse.config.yaml_file import Fault
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.schema import Record
from lakehouse.destinations.sql.target_tables import settings_of
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import SetupError, UsageError
from lakehouse.lake.lake import Lake, open_lake
from lakehouse.pipeline.clean.day_cleaning import settings_version
from lakehouse.portal.wording import listed
from lakehouse.privacy.policy import PolicyFile
from lakehouse.transform.quality.lint import check_faults

_EDITABLE = re.compile(r"sources/[^/]+\.ya?ml|steps/[^/]+\.(ya?ml|sql|py|sh|[rR])")


class Effect(Record):
    """One consequence of an edit."""

    text: str
    run: dict[str, str] = {}
    """The fields of the form that starts the run which it calls for."""
    is_grave: bool = False


@dataclass(frozen=True)
class Edit:
    name: str
    """Relative to the project."""
    before: str | None
    after: str | None
    """Either is None where there is no file."""

    def diff(self) -> list[str]:
        old, new = ((text or "").splitlines() for text in (self.before, self.after))
        return list(difflib.unified_diff(old, new, lineterm=""))[2:]


@dataclass(frozen=True)
class Review:
    faults: list[Fault] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)


def inside(project: Project, written: str) -> Path:
    """Refuses a path that leads out of the project, by a link too, or to a hidden file such as `.env`."""
    path = (project.folder if "\0" in written else project.path(written)).resolve()
    if "\0" in written or not path.is_relative_to(project.folder):
        raise UsageError(f"{written} is outside the project's folder, which the portal does not leave.")
    if any(part.startswith(".") for part in path.relative_to(project.folder).parts):
        raise UsageError(f"{written} is a hidden file, which the portal does not touch.")
    return path


def read_editable(project: Project, name: str) -> str | None:
    if not (_EDITABLE.fullmatch(name) or any(step.config.file == name for step in project.steps.values())):
        raise UsageError("Only the files of sources and steps can be edited here.")
    try:
        return inside(project, name).read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeError:
        raise UsageError(f"{name} is not UTF-8 text, so it cannot be edited here.") from None


def digest(text: str | None) -> str:
    return "none" if text is None else hashlib.sha256(text.encode()).hexdigest()


def drafted(project: Project, name: str, text: str | None) -> Project:
    """The project as it would be with this file. Raises `ConfigError` with what `validate` would print."""
    drafts = {name: None if text is None else text.encode()}
    return load_project(project.folder, project.environment, lint=check_faults, drafts=drafts)


def review(project: Project, edit: Edit) -> Review:
    try:
        new = drafted(project, edit.name, edit.after)
    except ConfigError as error:
        return _despite_other_faults(project, edit, error.faults)
    lake, olds = open_lake(project), {str(table): table for table in project.tables}
    effects: list[Effect] = []
    for table in new.tables:
        old = olds.get(str(table))
        if old and (old.config, old.source.config) != (table.config, table.source.config):
            try:
                lake.record(table)
                effects += _effects(old, table, lake)
            except SetupError as error:
                return Review([Fault(edit.name, 1, "", str(error))])
    if added := [table for table in new.tables if str(table) not in olds]:
        names = listed(map(str, added))
        effects.append(Effect(text=f"The next run loads {names}.", run={"selector": added[0].source.name}))
    if removed := sorted(olds.keys() - set(map(str, new.tables))):
        text = f"{listed(removed)} will no longer be loaded. What the lake and the warehouse have stays."
        effects.append(Effect(text=text, is_grave=True))
    if not edit.name.startswith("sources/") and edit.before is not None and edit.after is not None:
        effects.append(
            Effect(text="It applies from the step's next day. Days that have run are not repeated.")
        )
    return Review(effects=effects)


def _despite_other_faults(project: Project, edit: Edit, faults: list[Fault]) -> Review:
    """Of two broken files, one has to be saved first."""
    try:
        drafted(project, edit.name, edit.before)
    except ConfigError as error:
        if all(fault.file != edit.name and fault in error.faults for fault in faults):
            others = listed(dict.fromkeys(fault.file for fault in faults))
            return Review(
                effects=[Effect(text=f"Nothing runs until {others} is corrected too.", is_grave=True)]
            )
    return Review(faults)


def _effects(old: Table[Any], new: Table[Any], lake: Lake) -> Iterator[Effect]:
    if not lake.record(new).tables:
        return
    name, before, after = str(new), settings_of(old), settings_of(new)
    if old.config.mask != new.config.mask and not PolicyFile(lake.store, new).read().agrees_with(
        new.config.mask
    ):
        lifted = old.config.mask.keys() - new.config.mask.keys()
        yield Effect(
            text=f"{name} needs a remask, and loads nothing until then. That masks its stored rows for good."
            + (
                f" What is masked of {listed(sorted(lifted))} stays so, and new rows come in the clear."
                if lifted
                else ""
            ),
            run={"selector": name, "action": "remask"},
            is_grave=True,
        )
    elif before != after and _needs_rebuild(new, lake):
        changed = listed(
            f"`{option}`" for option in after if before.get(option, after[option]) != after[option]
        )
        yield Effect(
            text=f"{name} needs a rebuild, since {changed} changed, and loads nothing until then. "
            "That makes the table anew from the lake, without asking the source.",
            run={"selector": name, "action": "rebuild"},
            is_grave=True,
        )
    elif _parsing(old) != _parsing(new):
        yield Effect(text=f"The next run reads the files of {name} again.", run={"selector": name})
    elif settings_version(old, Limits()) != settings_version(new, Limits()) and _is_outdated(new, lake):
        yield Effect(
            text=f"The next run cleans and loads every day of {name} again, from the lake.",
            run={"selector": name},
        )
    if new.source.start_date < old.source.start_date:
        yield Effect(
            text=f"The next run loads {name} back to {new.source.start_date}.", run={"selector": name}
        )
    if shown := sorted({*old.config.sensitive} - {*new.config.sensitive}):
        yield Effect(text=f"Readers will see the values of {listed(shown)} in {name}.", is_grave=True)


def _needs_rebuild(table: Table[Any], lake: Lake) -> bool:
    """The warehouse is asked, since the edit may undo one that it never followed."""
    with open_warehouse(table.source.project, lake) as warehouse:
        return bool(warehouse.held_days(table)) and not warehouse.loads(table)


def _is_outdated(table: Table[Any], lake: Lake) -> bool:
    settings = settings_version(table, open_warehouse(table.source.project, lake).limits)
    return any(clean.settings_version != settings for clean in lake.clean_summaries(table).values())


def _parsing(table: Table[Any]) -> object:
    is_of_files = table.source.config.shape is Shape.FILES
    return is_of_files and table.config.model_dump(include={*ParseOptions.model_fields})
