"""Who may ask the portal for what. Whoever edits a project can run code and read its secrets."""

import hmac
from dataclasses import dataclass
from urllib.parse import urlsplit

from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Request

from lakehouse.portal.reading.values import Viewer

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Lakehouse-User")


@dataclass(frozen=True)
class Proxy:
    """A proxy that has logged the user in, and that proves itself with a secret."""

    secret: str
    operators: frozenset[str]


def identify(request: Request, proxy: Proxy | None) -> Viewer:
    """Raises `Forbidden` for a request that may have nothing at all."""
    _refuse_other_sites(request)
    if proxy is None:
        # Another site can point its own name at this machine, and a proxy can pass strangers on.
        if urlsplit(f"//{request.host}").hostname not in _LOOPBACK or any(
            each in request.headers for each in _PROXY_HEADERS
        ):
            raise Forbidden(
                "This portal answers only on this machine, as 127.0.0.1 or localhost. "
                "To share it, see --behind-proxy."
            )
        return Viewer(is_operator=True)
    # WSGI gives a header's bytes as Latin-1.
    secret, user = (
        request.headers.get(f"X-Lakehouse-{each}", "").encode("latin-1") for each in ("Secret", "User")
    )
    if not (hmac.compare_digest(secret, proxy.secret.encode()) and user):
        raise Forbidden("This portal answers only through its proxy.")
    name = user.decode(errors="replace")
    return Viewer(name, is_operator=name in proxy.operators)


def _refuse_other_sites(request: Request) -> None:
    """A browser sends a login, or reaches loopback, for any site's page. Those may only link here."""
    headers = request.headers
    if request.method in ("GET", "HEAD") and headers.get("Sec-Fetch-Dest") == "document":
        return
    origin, site = headers.get("Origin"), headers.get("Sec-Fetch-Site")
    if site not in (None, "same-origin", "none") or origin not in (
        None,
        f"http://{request.host}",
        f"https://{request.host}",
    ):
        raise Forbidden("Another site's page made this request, so it is refused.")
