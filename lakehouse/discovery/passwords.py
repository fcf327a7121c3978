"""Moves a URL's password out of the source file and into the project's .env."""

import os
import re
from pathlib import Path
from typing import Any

from dotenv import set_key

# A password may hold an unescaped / or @. A port followed by a path is no password.
_PASSWORD = re.compile(r"^[\w+]+://[^/:\[]*:([^/]+|(?!\d+/)[^@]+)@")
_SECRET_OPTION = re.compile(r"\?.*(passw|pwd|secret|token|key\b)", re.IGNORECASE)


def hide_secrets(options: dict[str, Any], source_name: str) -> tuple[dict[str, Any], dict[str, str]]:
    """A source's options as its file should have them, and the variables that they then need."""
    url, variables = hide_password(options["url"], source_name)
    hidden = options | {"url": url}
    for option in ("access_key_id", "secret_access_key"):
        if option in options:
            name = _free_name(source_name, option.upper(), options[option])
            hidden[option], variables[name] = f"${{{name}}}", options[option]
    return hidden, variables


def hide_password(url: str, source_name: str) -> tuple[str, dict[str, str]]:
    """The URL as the file should have it, and the variable that it then needs, if any."""
    if _SECRET_OPTION.search(url) and "${" not in url:
        name = _free_name(source_name, "URL", url)
        return f"${{{name}}}", {name: url}
    match = _PASSWORD.match(url)
    if not match or "${" in match[1]:
        return url, {}
    name = _free_name(source_name, "PASSWORD", match[1])
    return f"{url[: match.start(1)]}${{{name}}}{url[match.end(1) :]}", {name: match[1]}


def _free_name(source_name: str, suffix: str, value: str) -> str:
    stem = re.sub(r"^\d+|\W", "", source_name.upper(), flags=re.ASCII) or "SOURCE"
    name = f"{stem}_{suffix}"
    while os.environ.get(name, value) != value:
        name = f"NEW_{name}"
    return name


def save_variables(path: Path, variables: dict[str, str]) -> None:
    for name, value in variables.items():
        path.touch(0o600)
        set_key(path, name, value)
