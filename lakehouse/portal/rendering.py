"""The templates' environment, for the server and the report alike. All text passes through its escaping."""

import base64
import hashlib
import re
from datetime import datetime
from functools import cache
from pathlib import Path

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup, escape

from lakehouse.config import days
from lakehouse.discovery.personal import looks_personal
from lakehouse.portal import wording
from lakehouse.portal.reading.summary import Mark
from lakehouse.transform.quality.profile import describe_distinct

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPT = (_TEMPLATES / "portal.js").read_text(encoding="utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH}'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'"
)
"""No page loads anything from elsewhere, or runs any script but ours."""


@cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {
        "Mark": Mark,
        "script": Markup(_SCRIPT),
        "policy": POLICY,
        "now": lambda: days.now(),
    }
    templates.globals |= {"load_modes": wording.LOAD_MODES, "masks": wording.MASKS}
    templates.tests |= {"personal": looks_personal, "startswith": str.startswith}
    templates.filters["merged"] = _merged
    words = ("number", "counted", "listed", "spans", "duration", "run_title")
    templates.filters |= {name: getattr(wording, name) for name in words}
    templates.filters |= {
        "moment": _moment,
        "breakable": _breakable,
        "prose": _prose,
        "distinct": describe_distinct,
    }
    return templates


@jinja2.pass_context
def _moment(context: Context, moment: datetime | None) -> str:
    if moment is None:
        return "never"
    project = context["project"]
    local = moment.astimezone(project.zone)
    # A report may be read days later.
    is_today = local.date() == project.today() and not context["is_static"]
    return f"today {local:%H:%M}" if is_today else f"{local:%Y-%m-%d %H:%M}"


def _merged(choices: dict[str, str], more: dict[str, str] | list[str]) -> dict[str, str]:
    """A list's choices are their own labels."""
    return choices | (more if isinstance(more, dict) else {each: each for each in more})


def _breakable(name: object) -> Markup:
    """A narrow screen may break a name after its dots and underscores."""
    return Markup("<wbr>").join(re.split(r"(?<=[._/])(?=[^._/])", str(name)))


def _prose(message: str) -> Markup:
    """What a message has in backticks is code. The pages show rejected rows without the command."""
    message = re.sub(r" See `lakehouse rejected [^`]*`\.", "", message)
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))
