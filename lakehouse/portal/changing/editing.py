"""The pages for editing a file, setting a password, and looking at or undoing a change."""

import re
from pathlib import PurePath
from urllib.parse import quote

from flask import Blueprint, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from lakehouse.config.variables import own_environment
from lakehouse.core.columns.names import fold
from lakehouse.discovery.passwords import hide_password
from lakehouse.errors import UsageError
from lakehouse.portal.changing.review import Edit, Effect, Review, digest, read_editable, review
from lakehouse.portal.changing.saving import RELOADING, Change, StaleEditError, changes, find_change, save
from lakehouse.portal.serving import link, portal, project, render, require_edits

pages = Blueprint("editing", __name__)

_URL_LINE = re.compile(r"""(?m)^(\s*url:\s*["']?)([^\s"']+)""")
_NEW_SOURCE = """\
type: api # or sql, mongodb, files, python
url: https://example.com/api
auth:
  type: bearer
  token: ${%s_TOKEN} # its value is set on this page, once the file is saved
tables:
  things:
    path: /things
    key: [id]
"""


@pages.get("/sources")
def sources() -> ResponseReturnValue:
    if name := request.args.get("new", "").strip():
        return redirect(link(f"edit/sources/{fold(name)}.yaml"))
    folder = project().folder
    files = {
        kind: sorted(f"{kind}/{path.name}" for path in folder.glob(f"{kind}/[!.]*.y*ml"))
        for kind in ("sources", "steps")
    }
    return render(
        "sources.html", "Sources", "sources", files=files, named=lambda name: fold(PurePath(name).stem)
    )


@pages.get("/edit/<path:name>")
def open_file(name: str) -> ResponseReturnValue:
    require_edits()
    before = read_editable(project(), name)
    blank = _NEW_SOURCE % fold(PurePath(name).stem).upper() if name.startswith("sources/") else ""
    return _editor(Edit(name, before, blank if before is None else before), digest(before))


@pages.post("/edit/<path:name>")
def edit_file(name: str) -> ResponseReturnValue:
    require_edits()
    form, before = request.form, read_editable(project(), name)
    # A browser sends every line end as CRLF.
    typed = form["text"].replace("\r\n", "\n")
    typed = typed.replace("\n", "\r\n") if before and "\r\n" in before else typed
    text, variables = _without_passwords(name, typed, before or "")
    shown, edit = Edit(name, before, typed), Edit(name, before, text)
    if form["base"] != digest(before):
        return _editor(shown, form["base"], is_stale=True), 409
    found = review(project(), edit)
    if variables:
        found.effects.append(
            Effect(text=f"The password goes to `.env` as {', '.join(variables)}, and not into this file.")
        )
    if "save" not in form or form.get("reviewed") != digest(typed) or found.faults or text == before:
        return _editor(shown, form["base"], found, edit.diff())
    summary = (
        " ".join(form.get("summary", "").split())[:200]
        or f"{'Add' if before is None else 'Edit'} {PurePath(name).name}"
    )
    try:
        return _show(save(project(), edit, summary, found.effects, variables))
    except StaleEditError:
        return _editor(shown, form["base"], is_stale=True), 409


@pages.post("/variables/<path:name>")
def set_variable(name: str) -> ResponseReturnValue:
    require_edits()
    text, variable, value = read_editable(project(), name), request.form["variable"], request.form["value"]
    if variable not in _variables(text) or not value.isprintable():
        raise UsageError(f"{name} does not use that variable, or the value has more than one line.")
    if variable in own_environment():
        raise UsageError(
            f"{variable} is set where the portal was started, which counts before `.env`. Change it there."
        )
    value = quote(value, safe="") if f":${{{variable}}}@" in (text or "") else value
    effect = Effect(
        text="Runs from here use it at once. `lakehouse ui` keeps a former value until it is restarted."
    )
    return _show(save(project(), Edit(name, text, text), f"Set {variable}", [effect], {variable: value}))


@pages.get("/changes")
def list_changes() -> ResponseReturnValue:
    return render("changes.html", "Changes", "changes", changes=changes(project()))


@pages.get("/changes/<int:number>")
def show_change(number: int) -> ResponseReturnValue:
    change = _change(number)
    is_latest = change.before != change.after == read_editable(project(), change.name)
    context = {"is_latest": is_latest, "is_reloading": change.reloaded == RELOADING, "undoing": None}
    return render("change.html", change.summary, "changes", change=change, **context)


@pages.route("/changes/<int:number>/undo", methods=["GET", "POST"])
def undo(number: int) -> ResponseReturnValue:
    require_edits()
    change = _change(number)
    edit = Edit(change.name, change.after, change.before)
    found = review(project(), edit)
    if request.method == "POST" and not found.faults:
        return _show(save(project(), edit, f"Undo: {change.summary}", found.effects, {}))
    return render("change.html", "Undo", "changes", change=change, undoing=found, diff=edit.diff())


def _change(number: int) -> Change:
    if change := find_change(project(), number):
        return change
    raise NotFound("There is no such change.")


def _show(change: Change) -> ResponseReturnValue:
    return redirect(link(f"changes/{change.id}"), 303)


def _editor(
    edit: Edit,
    base: str,
    found: Review | None = None,
    diff: list[str] | None = None,
    *,
    is_stale: bool = False,
) -> str:
    faults = found.faults if found else portal().snapshots.faults
    is_set = {name: project().variables.get(name) is not None for name in _variables(edit.before)}
    return render(
        "edit.html",
        edit.name,
        "sources",
        edit=edit,
        lines=(edit.after or "").split("\n"),
        base=base,
        reviewed=digest(edit.after),
        review=found,
        faults=[fault for fault in faults if found or fault.file == edit.name],
        diff=diff,
        is_stale=is_stale,
        variables=is_set,
    )


def _variables(text: str | None) -> list[str]:
    return re.findall(r"\$\{([A-Za-z_]\w*)", re.sub(r"(?m)(^|\s)#.*", "", text or ""))


def _without_passwords(name: str, text: str, before: str) -> tuple[str, dict[str, str]]:
    """A password that is typed into a `url` would be committed, and shown again."""
    variables: dict[str, str] = {}

    def hidden(line: re.Match[str]) -> str:
        if line[2] in before or not name.startswith("sources/"):
            return line[0]
        url, found = hide_password(
            line[2], f"{fold(PurePath(name).stem)}{f'_{len(variables) + 1}' * bool(variables)}"
        )
        variables.update(found)
        return line[1] + url

    return _URL_LINE.sub(hidden, text), variables
