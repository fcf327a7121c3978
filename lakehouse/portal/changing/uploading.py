"""The form for uploading a file, as a new table or into one that reads a folder of the project."""

import io
import re
import shutil
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, Any

import pyarrow as pa
from flask import Blueprint, g, redirect, request
from flask.typing import ResponseReturnValue
from python_calamine import CalamineError, CalamineWorkbook
from ruamel.yaml import YAML
from werkzeug.exceptions import RequestEntityTooLarge

from lakehouse.config.loader import ConfigError
from lakehouse.config.project import Project, Source, Table
from lakehouse.config.sources.base import Shape
from lakehouse.config.table import Capture
from lakehouse.core.columns.names import fold
from lakehouse.core.redaction import explain
from lakehouse.errors import LakehouseError, UsageError
from lakehouse.lake.lake import open_lake
from lakehouse.portal.changing.launching import launch
from lakehouse.portal.changing.review import Edit, drafted, inside, read_editable, review
from lakehouse.portal.changing.saving import save, write_whole
from lakehouse.portal.changing.trial import Trial, chosen_options, try_rows
from lakehouse.portal.reading.attention import source_file
from lakehouse.portal.serving import Held, held, hold, link, portal, project, render, require_edits, viewer
from lakehouse.privacy import audit
from lakehouse.sources.files.formats.parsing import parse_file
from lakehouse.sources.files.patterns import PathPattern

pages = Blueprint("uploading", __name__)
pages.before_request(require_edits)

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_EXTENSIONS = (".csv", ".tsv", *_WORKBOOKS)
# The others would change how an existing table's earlier files are parsed.
_ASKED_OF_ANY = ("date_order", "decimal", "first_year")
_ASKED_OF_NEW = ("sheet", "encoding", "delimiter", "header_line", *_ASKED_OF_ANY)
_SOURCE = "uploads"
_NEW_SOURCE = """\
type: files
description: Files that were uploaded in the portal.
url: uploads
atomic: false # one file that fails holds back no other table
tables:
"""


@dataclass
class Upload(Held):
    """A file that waits, without a name on the disk, until it is confirmed."""

    file: IO[bytes]
    name: PurePosixPath
    table: str
    """Empty for a new one."""
    sheets: list[str]
    shown: dict[str, Any] | None = None
    """The answers under which it was last shown."""
    lock: Lock = field(default_factory=Lock)


@pages.route("/upload", methods=["GET", "POST"])
def receive() -> ResponseReturnValue:
    limit, error = project().settings.portal.max_upload, None
    tables = [str(table) for table in project().tables if _folder(table.source)]
    if request.method == "POST":
        request.max_content_length = limit + 2**16
        try:
            return redirect(link(f"upload/{hold(_received(limit, tables))}"), 303)
        except RequestEntityTooLarge:
            size = limit.human_readable(decimal=True)
            error = f"The file is larger than {size}. `portal.max_upload` in lakehouse.yaml sets that."
        except UsageError as fault:
            error = str(fault)
    page = render(
        "upload.html",
        "Upload a file",
        "sources",
        tables=tables,
        limit=limit,
        extensions=_EXTENSIONS,
        error=error,
    )
    return page, 400 if error else 200


def _received(limit: int, tables: list[str]) -> Upload:
    sent, table = request.files["file"], request.form.get("table", "")
    written = PurePosixPath((sent.filename or "").replace("\\", "/"))
    if written.suffix.lower() not in _EXTENSIONS:
        raise UsageError(f"Choose a CSV file or a workbook: {', '.join(_EXTENSIONS)}.")
    if table and table not in tables:
        raise UsageError("That table does not read a folder of this project, so it cannot take an upload.")
    file = TemporaryFile()  # noqa: SIM115 - closed when the upload is dropped
    shutil.copyfileobj(sent.stream, file)
    file.flush()
    if file.tell() > limit:
        raise RequestEntityTooLarge
    stem, sheets = re.sub(r"[\W_]+", "_", written.stem)[:50].strip("_") or "file", []
    if written.suffix.lower() in _WORKBOOKS:
        file.seek(0)
        with suppress(CalamineError):  # Reading it says what is wrong with it.
            sheets = CalamineWorkbook.from_filelike(file).sheet_names
    return Upload(file, PurePosixPath(stem + written.suffix.lower()), table, sheets)


@pages.route("/upload/<token>", methods=["GET", "POST"])
def confirm(token: str) -> ResponseReturnValue:
    upload, form = held(token, Upload), request.form
    asked = _ASKED_OF_ANY if upload.table else _ASKED_OF_NEW
    options = chosen_options(form, (*asked, *(() if upload.table else ("load",))))
    name, day = form.get("name", fold(upload.name.stem)), form.get("day", str(project().today()))
    context: dict[str, Any] = {"table": None, "target": None, "is_dated": False}
    with upload.lock:
        try:
            edit, table = (
                _edit_existing(upload, options) if upload.table else _edit_new(upload, name, options)
            )
            context |= {"table": table, "is_dated": table.config.capture is Capture.DATED_FILES}
            target, remarks = _target(table, upload.name, day), list[str]()
            context["target"] = target
            recorded = open_lake(project()).record(table).tables
            trial = try_rows(table, partial(_batches, upload, table, remarks), recorded)
            trial.error = trial.error or (None if trial.read else "The file has no rows.")
            trial.warnings += dict.fromkeys(remarks)
            # Rows that are rejected for want of an option raise a question too.
            said = " ".join([trial.error or "", *trial.reasons])
            questions = [
                option
                for option in asked
                if re.search(rf"`{option}\b", said) and (trial.error or option not in options)
            ]
            answers = {option: options.get(option) for option in asked} | {"day": day}
            is_as_shown, upload.shown = upload.shown == answers, answers
            if "save" in form and is_as_shown and not (trial.error or questions):
                return _load(token, upload, edit, table, target)
        except UsageError as error:
            faults = (
                [fault.message for fault in error.faults]
                if isinstance(error, ConfigError)
                else [explain(error)]
            )
            trial, questions = Trial(error="\n".join(faults)), []
    fields = list(
        dict.fromkeys(
            [*trial.fields, *options.get("key", ()), *options.get("mask", ()), *options.get("sensitive", ())]
        )
    )
    context |= {"upload": upload, "name": name, "day": day, "options": options, "asked": asked}
    return render(
        "upload_confirm.html",
        "Upload a file",
        "sources",
        trial=trial,
        questions=questions,
        fields=fields,
        **context,
    )


def _batches(upload: Upload, table: Table[Any], remarks: list[str]) -> Generator[pa.RecordBatch, None, None]:
    # A parser may close the file that it is given.
    with open(upload.file.fileno(), "rb", closefd=False) as file:
        file.seek(0)
        yield from parse_file(str(upload.name), file, table.config, lambda _, remark: remarks.append(remark))


def _load(token: str, upload: Upload, edit: Edit, table: Table[Any], target: Path) -> ResponseReturnValue:
    if edit.after != edit.before:
        if (found := review(project(), edit)).faults:
            raise ConfigError(found.faults)
        save(
            project(),
            edit,
            f"{'Say how to read' if upload.table else 'Add the table'} {table}",
            found.effects,
            {},
        )
        g.project = portal().snapshots.project()
    detail = f"{target.relative_to(project().folder)}{', in place of the earlier file' * target.exists()}"
    audit.record(open_lake(project()).store, "upload", table, detail, viewer().name)
    upload.file.seek(0)
    write_whole(target, iter(partial(upload.file.read, 2**20), b""))
    if table.source.name == _SOURCE and target.is_relative_to(folder := project().folder / _SOURCE):
        (folder / ".gitignore").write_text("*\n")  # Rows have no place in the project's history.
    portal().held.pop(token, None)
    return launch({"selector": str(table)}, may_join=False)


def _folder(source: Source[Any]) -> Path | None:
    """The folder that it reads, if that is inside the project."""
    with suppress(LakehouseError):
        if source.config.shape is Shape.FILES and "://" not in (url := source.config.url.resolve()):
            return inside(source.project, url)
    return None


def _edit_new(upload: Upload, written: str, options: dict[str, Any]) -> tuple[Edit, Table[Any]]:
    name, source = fold(written), project().sources.get(_SOURCE)
    folder = _folder(source) if source else inside(project(), _SOURCE)
    if folder is None:
        raise UsageError(f"New tables go into the source `{_SOURCE}`, and here that is no folder. Rename it.")
    if (source and name in source.tables) or any(folder.glob(f"{name}/*")):
        raise UsageError(
            f"There is or was a table {_SOURCE}.{name}. Choose another name, or upload into that table."
        )
    is_one_file = options.get("load") in ("replace", "snapshot")
    options = {"path": f"{name}/{name + upload.name.suffix if is_one_file else '*'}", **options}
    return _with_options(
        project(), source_file(source) if source else f"sources/{_SOURCE}.yaml", name, options
    )


def _edit_existing(upload: Upload, options: dict[str, Any]) -> tuple[Edit, Table[Any]]:
    [[table]] = project().select([upload.table]).values()
    answers = {name: value for name, value in options.items() if name in _ASKED_OF_ANY}
    return _with_options(project(), source_file(table.source), table.written_name, answers)


def _with_options(
    project: Project, file: str, table: str, options: dict[str, Any]
) -> tuple[Edit, Table[Any]]:
    """Sets a table's options in its source's file, and leaves the comments."""
    text = before = read_editable(project, file)
    if options:
        yaml, written = YAML(), io.StringIO()
        yaml.preserve_quotes, yaml.width = True, 2**12
        yaml.indent(mapping=2, sequence=4, offset=2)
        document = yaml.load(before or _NEW_SOURCE)
        tables = document["tables"] = document["tables"] or {}
        tables.setdefault(next((name for name in tables if str(name) == table), table), {}).update(options)
        yaml.dump(document, written)
        text = written.getvalue()
    [[found]] = drafted(project, file, text).select([f"{PurePosixPath(file).stem}.{table}"]).values()
    return Edit(file, before, text), found


def _target(table: Table[Any], name: PurePosixPath, written_day: str) -> Path:
    """Where the table will find the file. In a drop folder it never takes another's place."""
    source, config, folder = table.source, table.config, _folder(table.source)
    try:
        day = date.fromisoformat(written_day)
    except ValueError:
        raise UsageError("Choose the day that the file belongs to.") from None
    if config.capture is Capture.DATED_FILES:
        source.project.day_range([table], day, day)
    pattern = PurePosixPath(source.window(day).fill(config.path).strip("/").replace("**/", ""))
    if pattern.suffix.lower() not in ("", ".*", name.suffix):
        raise UsageError(
            f"{table} reads {pattern.suffix} files, and this is a {name.suffix} file. Save it as one."
        )
    for number in count(1):
        stem = name.stem if number == 1 else f"{name.stem}_{number}"
        last = re.sub(r"(\.\*|(?<=\*))$", name.suffix, pattern.name, count=1).replace("*", stem)
        path = str(pattern.with_name(last))
        if (
            folder is None
            or "*" in path
            or any(PathPattern(each, anywhere=True).matches(path) for each in config.exclude)
        ):
            raise UsageError(f"No place for this file follows from the `path` and `exclude` of {table}.")
        target = inside(source.project, str(folder / path))
        if config.capture is Capture.DATED_FILES or "*" not in pattern.name or not target.exists():
            break
    return target
