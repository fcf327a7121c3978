"""The web application, and its server."""

import logging
from contextlib import ExitStack
from dataclasses import replace

from flask import Blueprint, Flask, Response, g, request
from werkzeug.exceptions import Forbidden, HTTPException, NotFound

from lakehouse.core.redaction import explain
from lakehouse.errors import LakehouseError, UsageError
from lakehouse.portal.access import identify
from lakehouse.portal.changing import adding, editing, launching, uploading
from lakehouse.portal.reading.pages import Pages
from lakehouse.portal.rendering import POLICY
from lakehouse.portal.serving import Portal, project, render, viewer

logger = logging.getLogger(__name__)

_LARGEST_FORM = 16 * 2**20
_SECTIONS = {"tables": "catalogue", "days": ""}
_HEADINGS = {403: "That is not allowed", 404: "There is no such page", 413: "That is too large"}
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(portal: Portal) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions["portal"] = portal
    app.config.update(MAX_CONTENT_LENGTH=_LARGEST_FORM, MAX_FORM_MEMORY_SIZE=_LARGEST_FORM)
    changing = Blueprint("changing", __name__)
    for module in (adding, editing, launching, uploading):
        changing.register_blueprint(module.pages)

    @changing.before_request
    def admit_operators() -> None:
        """Even to look, since a file may spell out a secret and a run's output may quote a row."""
        if not viewer().is_operator:
            raise Forbidden("Only an operator may change the project, start runs or see its files.")

    app.register_blueprint(changing)

    @app.before_request
    def admit() -> None:
        g.viewer = identify(request, portal.proxy)
        g.project = portal.snapshots.project()
        g.exported = ExitStack()
        g.exported.enter_context(g.project.variables.exported())

    @app.teardown_request
    def end(_: BaseException | None) -> None:
        if "exported" in g:
            g.exported.close()

    @app.get("/", defaults={"path": ""})
    @app.get("/<path:path>")
    def read(path: str) -> str:
        first, name, *_ = *path.split("/"), ""
        snapshot = portal.snapshots.newest(name)
        if snapshot.project is not project():  # A field that has just been marked is hidden at once.
            snapshot = replace(snapshot, project=project(), is_updating=not snapshot.error)
        pages = Pages(snapshot, viewer())
        if (page := pages.find(path, request.args)) is None:
            if snapshot.is_updating:
                message = "The portal is still reading the lake. This page updates by itself."
                return render(
                    "error.html", "One moment", None, heading="One moment", message=message, is_waiting=True
                )
            raise NotFound("The table or the day is not in this project, or the address is misspelt.")
        context = {"pages": pages, "snapshot": snapshot, **page.context}
        return render(page.template, page.title, _SECTIONS.get(first, first), **context)

    @app.errorhandler(Exception)
    def explain_error(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, message = error.code or 500, error.description or ""
        elif isinstance(error, LakehouseError | OSError):
            status, message = 400 if isinstance(error, UsageError) else 503, explain(error)
        else:
            logger.error(explain(error))
            status, message = 500, "Something unexpected went wrong. The portal's log says what."
        if "project" not in g:  # A stranger learns nothing, not even the project's name.
            return Response(message, status, mimetype="text/plain")
        heading = _HEADINGS.get(status, "That did not work")
        return Response(
            render("error.html", heading, None, heading=heading, message=message, is_waiting=False), status
        )

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app
