"""What every view of the server has at hand: the portal's options, the viewer, and rendering."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from flask import current_app, g, request
from werkzeug.exceptions import Forbidden, NotFound

from lakehouse.config.project import Project
from lakehouse.portal.access import Proxy
from lakehouse.portal.reading.snapshot import Snapshots
from lakehouse.portal.reading.values import Viewer
from lakehouse.portal.rendering import environment

_SECONDS_HELD = 2 * 3600
_MOST_HELD = 50


class Held:
    """What the server keeps between requests, and never writes down: a half-filled form, or a run."""

    @property
    def is_in_use(self) -> bool:
        return False


Kind = TypeVar("Kind", bound=Held)


@dataclass(frozen=True)
class Portal:
    """One running portal."""

    snapshots: Snapshots
    proxy: Proxy | None = None
    allows_edits: bool = True
    dagster_url: str | None = None
    held: dict[str, tuple[float, Held]] = field(default_factory=dict)
    """By a random name, oldest first, each with when it was made."""


def portal() -> Portal:
    return current_app.extensions["portal"]


def viewer() -> Viewer:
    return g.viewer


def project() -> Project:
    return g.project


def require_edits() -> None:
    if not portal().allows_edits:
        raise Forbidden("Files cannot be changed here, since the changes would not last.")


def hold(value: Held) -> str:
    kept, token = portal().held, secrets.token_urlsafe(16)
    for place, (old, (since, each)) in enumerate(reversed(kept.copy().items())):
        if (place >= _MOST_HELD or time.monotonic() - since > _SECONDS_HELD) and not each.is_in_use:
            kept.pop(old, None)
    kept[token] = time.monotonic(), value
    return token


def held(token: str, kind: type[Kind]) -> Kind:
    if isinstance(found := portal().held.get(token, (0, None))[1], kind):
        return found
    raise NotFound("This has been finished, or has expired, or the portal was restarted. Start it again.")


def link(path: str, fragment: str | None = None) -> str:
    return f"{request.script_root}/{quote(path)}{'' if fragment is None else '#at-' + quote(fragment)}"


def render(template: str, title: str, section: str | None, /, **context: Any) -> str:
    shared = {"project": project(), "viewer": viewer(), "link": link, "is_static": False, "anchor": "at-"}
    shared["may_edit"] = viewer().is_operator and portal().allows_edits
    body = environment().get_template(template).render(shared | context)
    return (
        environment()
        .get_template("layout.html")
        .render(shared, title=title, section=section, bodies={"": body})
    )
