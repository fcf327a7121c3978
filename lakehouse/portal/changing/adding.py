"""The form for a new source: connect, choose tables and their options, preview, save."""

import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from flask import Blueprint, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import NotFound

from lakehouse.config.loader import ConfigError
from lakehouse.config.project import Table
from lakehouse.config.sources.base import Shape
from lakehouse.core.columns.names import fold, unique_name
from lakehouse.core.redaction import explain, redact, remember_secret, remember_url_password
from lakehouse.discovery.adding import look_at, remember_tables, source_file
from lakehouse.discovery.draft import SourceDraft, TableDraft
from lakehouse.errors import LakehouseError, UsageError
from lakehouse.portal.changing.review import Edit, drafted, inside, review
from lakehouse.portal.changing.saving import save
from lakehouse.portal.changing.trial import Trial, chosen_options, try_rows
from lakehouse.portal.serving import Held, held, hold, link, portal, project, render, require_edits
from lakehouse.sources.files.reader import FilesReader
from lakehouse.sources.reader import WindowReader, open_reader

pages = Blueprint("adding", __name__)
pages.before_request(require_edits)

_SERVERS = {"postgresql": "PostgreSQL", "mysql+pymysql": "MySQL", "mongodb": "MongoDB"}
_CHOSEN = ("load", "cursor", "description")
_ROWS_TRIED = 1000


@dataclass
class Adding(Held):
    """A source that has been looked at, and the choices so far."""

    draft: SourceDraft
    name: str
    chosen: set[int] = field(default_factory=set)

    def narrowed(self, indexes: set[int]) -> SourceDraft:
        tables = self.draft.tables
        others = {table.name: "not chosen" for index, table in enumerate(tables) if index not in indexes}
        return replace(
            self.draft,
            tables=[tables[index] for index in sorted(indexes)],
            left_out=self.draft.left_out | others,
        )


@pages.route("/add", methods=["GET", "POST"])
def connect() -> ResponseReturnValue:
    form, error = request.form, None
    if request.method == "POST":
        try:
            draft = _look(form)
            return redirect(link(f"add/{hold(Adding(draft, draft.name, {*range(len(draft.tables))}))}"), 303)
        except (LakehouseError, OSError, ValueError) as fault:
            error = (
                redact(str(fault))
                .replace("--schema", "the schema")
                .replace("--database", "the database's name")
            )
    # An address may have a password in it too.
    typed = {
        name: redact(value) for name, value in form.items() if name not in ("password", "secret_access_key")
    }
    return render("add.html", "Add a source", "sources", form=typed, error=error, servers=_SERVERS)


@pages.route("/add/<token>", methods=["GET", "POST"])
def choose_tables(token: str) -> ResponseReturnValue:
    adding, form, error = held(token, Adding), request.form, None
    if request.method == "POST":
        adding.name = form["name"]
        adding.chosen = {*form.getlist("table", int)} & {*range(len(adding.draft.tables))}
        if "open" in form:
            return redirect(link(f"add/{token}/{form['open']}"), 303)
        try:
            if not adding.chosen:
                raise UsageError("Choose at least one table.")
            path, text, variables = source_file(adding.narrowed(adding.chosen), project(), adding.name)
            edit = Edit(f"sources/{path.name}", None, text)
            if (found := review(project(), edit)).faults:
                raise ConfigError(found.faults)
            change = save(project(), edit, f"Add the source {path.stem}", found.effects, variables)
            remember_tables(adding.draft, project(), path.stem)
            del portal().held[token]
            return redirect(link(f"changes/{change.id}"), 303)
        except UsageError as fault:
            error = explain(fault).partition(" with --name")[0]
    return render("add_tables.html", "Add a source", "sources", adding=adding, error=error)


@pages.route("/add/<token>/<int:index>", methods=["GET", "POST"])
def choose_options(token: str, index: int) -> ResponseReturnValue:
    adding = held(token, Adding)
    if index >= len(adding.draft.tables):
        raise NotFound("There is no such table.")
    before = table = adding.draft.tables[index]
    if request.method == "POST":
        table = _with_options(before, chosen_options(request.form, _CHOSEN))
    try:
        # Under a name that is free, since the source's own is chosen last.
        text = replace(adding.draft, tables=[table]).yaml()
        name = unique_name(
            re.sub(r"^(_|pg_)+", "", fold(adding.name))[:40] or "new", "", {*project().sources}
        )
        [trial_table] = drafted(project(), f"sources/{name}.yaml", text).sources[name].tables.values()
        adding.draft.tables[index] = table
        if "done" in request.form:
            adding.chosen.add(index)
            return redirect(link(f"add/{token}"), 303)
        trial = try_rows(trial_table, lambda: _first_rows(trial_table))
    except ConfigError as error:
        trial = Trial(error="\n".join(fault.message for fault in error.faults))
    fields = list(dict.fromkeys([*table.types, *table.untyped, *table.options.get("key", ()), *trial.fields]))
    context = {"token": token, "table": table, "options": table.options, "fields": fields, "trial": trial}
    return render("add_table.html", table.name, "sources", **context)


def _look(form: MultiDict[str, str]) -> SourceDraft:
    kind, password = form["kind"], form.get("password", "")
    typed = {name: value.strip() for name, value in form.items()}
    places: dict[str, Any] = {"schema": None, "database": None}
    login = ":".join(quote(each, safe="") for each in (typed.get("user", ""), password) if each)
    if kind in _SERVERS:
        if not typed["host"]:
            raise UsageError("Name the server.")
        url = f"{kind}://{login}{'@' * bool(login)}{typed['host']}"
        places["schema"] = typed.get("schema") or None
        # MongoDB takes a database in the URL for the one that holds the login.
        places["database"] = typed["database"] or None
        url += "" if kind == "mongodb" else f"/{quote(typed['database'], safe='')}"
    elif kind == "s3":
        url = f"s3://{typed['bucket'].removeprefix('s3://')}"
        places |= {name: typed.get(name) for name in ("endpoint", "access_key_id", "secret_access_key")}
        remember_secret(places["secret_access_key"] or "")
    else:
        url = typed["path" if kind == "folder" else "url"]
        scheme, separator, rest = url.partition("://")
        if not separator or scheme.startswith(("sqlite", "file")):
            url = str(
                inside(project(), url if not separator else rest.removeprefix("/" * (scheme != "file")))
            )
        elif login and kind != "folder":
            url = f"{scheme}://{login}@{rest}"
        places["schema"] = typed.get("schema") or None if kind != "folder" else None
    remember_url_password(url)
    return look_at(url, project(), **places)


def _with_options(table: TableDraft, chosen: dict[str, Any]) -> TableDraft:
    """A remark or a suggestion goes with the option that it was about."""
    kept = {
        name: value
        for name, value in table.options.items()
        if name not in (*_CHOSEN, "key", "mask", "sensitive")
    }
    if chosen.get("cursor") != table.options.get("cursor"):
        kept.pop("cursor_type", None)
    remarks = {
        name: text
        for name, text in table.remarks.items()
        if (kept | chosen).get(name) == table.options.get(name)
    }
    remarks |= {name: remark for name, value, remark in table.suggestions if chosen.get(name) == value}
    suggestions = [each for each in table.suggestions if chosen.get(each[0]) != each[1]]
    return replace(table, options=kept | chosen, remarks=remarks, suggestions=suggestions)


def _first_rows(table: Table[Any]) -> Generator[pa.RecordBatch, None, None]:
    source = table.source
    with closing(open_reader(source)) as reader:
        if source.config.shape is Shape.FILES:
            assert isinstance(reader, FilesReader)
            newest = reader.download(reader.find(table, reader.pattern(table))[-1:])
            batches = (batch for download in newest for batch in reader.parse(table, download))
        else:
            assert isinstance(reader, WindowReader)
            # A first day takes every earlier row too.
            batches = (
                batch
                for batch in reader.read(table, replace(source.window(source.project.today()), is_first=True))
            )
        with closing(batches):
            if first := next(filter(len, batches), None):
                yield first.slice(0, _ROWS_TRIED)
