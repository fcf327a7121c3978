"""The HTTP client: one retry rule, and redirects that take no credentials to another server."""

import logging
import random
import re
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import requests
import urllib3

from lakehouse.core.exact_json import encode
from lakehouse.core.redaction import redact, remember_secret
from lakehouse.errors import DataError, SetupError, TransientError

FIRST_BACKOFF_SECONDS = 1.0
_LONGEST_BACKOFF_SECONDS = 60
_MOST_REDIRECTS = 10
_RETRYABLE = (408, 425, 429, 500, 502, 503, 504, *range(520, 525))
_EXCERPT_CHARACTERS = 300
_QUERY = re.compile(r"\?\S+")  # It may hold a key or a signature.


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    return True


# These log whole URLs.
for _name in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_name).addFilter(_hide_secrets)


@dataclass(frozen=True, repr=False)
class Request:
    """An HTTP request. Its `repr` leaves out the query and any secret."""

    method: str
    url: str
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Mapping[str, Any] | None = None
    form: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        return redact(f"{self.method} {self.url.partition('?')[0]}")

    def adding(self, params: Mapping[str, Any], headers: Mapping[str, str]) -> "Request":
        """What the request or its URL already says wins."""
        in_url = dict(parse_qsl(urlsplit(self.url).query, keep_blank_values=True))
        added = {name: value for name, value in params.items() if name not in in_url}
        return replace(self, params={**added, **self.params}, headers={**headers, **self.headers})

    def following(self, link: str, base: str) -> "Request":
        """The same request, sent to a link on the page at `base`. A link brings its own query."""
        try:
            return replace(self, url=urljoin(base, link), params={})
        except ValueError:
            raise DataError(f"The reply to {self} has a link that is not a URL.") from None


@dataclass(frozen=True, repr=False)
class Response:
    """An HTTP response. Its `repr` has the status and a redacted excerpt of the body."""

    request: Request
    """The one that was answered, after any redirects."""
    http: requests.Response
    content: bytes = b""
    """Empty where the body is left to be streamed from `http`."""

    def __repr__(self) -> str:
        return f"{self.request} answered {self.http.status_code}: {excerpt(self.content) or self.http.reason}"


class _Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self._settings: dict[object, Any] = {}

    def merge_environment_settings(self, url: Any, proxies: Any, *options: Any) -> Any:
        """Once for each server: going through the environment for proxies takes as long as a request."""
        if (key := (*urlsplit(url)[:2], *options)) not in self._settings:
            self._settings[key] = super().merge_environment_settings(url, proxies, *options)
        return self._settings[key]

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Requests would take custom headers along to another host, so the client follows redirects."""


@dataclass(eq=False)
class HttpClient:
    """A client of the server at `base_url`. A subclass adds credentials in `exchange`."""

    base_url: str
    timeout: float
    retries: int
    max_wait: float = 15 * 60
    ca_bundle: str | None = None
    rate_limit: float | None = None
    max_response_mb: int | None = None
    """With a limit, bodies are read whole, and one that breaks off is retried."""
    public_headers: Mapping[str, str] = field(default_factory=dict)
    """Those that any server may see."""
    shares_cookies: bool = False
    """Whether the server's cookies go to its other ports and subdomains, as in a browser."""

    def __post_init__(self) -> None:
        self._session = _Session()
        self._other_hosts = self._session if self.shares_cookies else _Session()
        self._next_request_at = 0.0

    def fetch(self, request: Request) -> Response:
        """Sends the request, retries transient errors and follows redirects."""
        for _ in range(_MOST_REDIRECTS + 1):
            response = self._with_retries(request)
            with translating_errors(request):
                if (target := requests.Session.get_redirect_target(self._session, response.http)) is None:
                    return response
            response.http.close()
            request = request.following(target, request.url)
            if response.http.status_code == 303 and request.method != "HEAD":
                request = replace(request, method="GET", body=None, form=None)
        raise DataError(f"{request} is still redirected after {_MOST_REDIRECTS} steps.")

    def is_home(self, url: str) -> bool:
        """Whether credentials may go there: the same scheme, host and port, or a step up to HTTPS."""
        if (home := origin(self.base_url)) is None:
            return False
        return origin(url) == home or (home[::2] == ("http", 80) and origin(url) == ("https", home[1], 443))

    def exchange(self, request: Request) -> Response:
        """Sends the request once, as it is. Raises `TransientError` for a transient error."""
        if self.rate_limit:
            time.sleep(max(0.0, self._next_request_at - time.monotonic()))
            self._next_request_at = time.monotonic() + 1 / self.rate_limit
        headers, data = {"User-Agent": "lakehouse", **self.public_headers, **request.headers}, None
        if request.body is not None:
            headers, data = {"Content-Type": "application/json", **headers}, encode(request.body)
        elif request.form is not None:
            headers = {"Content-Type": "application/x-www-form-urlencoded", **headers}
            data = _encode_pairs(request.form).encode()
        with translating_errors(request):
            http = (self._session if self.is_home(request.url) else self._other_hosts).request(
                request.method,
                request.url,
                params=_encode_pairs(request.params),
                headers={name: value.encode() for name, value in headers.items()},
                data=data,
                auth=lambda prepared: prepared,  # Or else ~/.netrc would replace our credentials.
                timeout=self.timeout,
                verify=self.ca_bundle,
                stream=True,
            )
            response = Response(request, http, self._content(request, http))
        if _is_retryable(response):
            http.close()
            raise _Busy(response)
        return response

    def close(self) -> None:
        self._session.close()
        self._other_hosts.close()

    def _with_retries(self, request: Request) -> Response:
        failures = 0
        while True:
            try:
                return self.exchange(request)
            except TransientError as error:
                if failures == self.retries:
                    raise TransientError(f"Gave up after {failures + 1} tries. {error}") from None
                if (asked := error.seconds if isinstance(error, _Busy) else 0) > self.max_wait:
                    raise TransientError(
                        f"The server asks for {asked:.0f} s, over the limit (`max_wait` of an API). {error}"
                    ) from None
            backoff = min(FIRST_BACKOFF_SECONDS * 2**failures, _LONGEST_BACKOFF_SECONDS)
            time.sleep(max(asked, backoff * random.uniform(0.5, 1)))
            failures += 1

    def _content(self, request: Request, http: requests.Response) -> bytes:
        """Counts what has been unpacked, so a small compressed reply cannot fill the memory."""
        if self.max_response_mb is None:
            return b""
        chunks, size = [], 0
        with http:
            for chunk in http.iter_content(2**20):
                chunks.append(chunk)
                if (size := size + len(chunk)) > self.max_response_mb * 2**20:
                    raise DataError(
                        f"The reply to {request} is larger than {self.max_response_mb} MB. "
                        "Ask for smaller pages, or raise `max_response_mb`."
                    )
        return b"".join(chunks)


class _Busy(TransientError):
    def __init__(self, response: Response) -> None:
        super().__init__(repr(response))
        self.seconds = max(_retry_after(response.http.headers), _until_quota_resets(response.http.headers))


@contextmanager
def translating_errors(request: Request) -> Iterator[None]:
    try:
        yield
    except requests.exceptions.InvalidHeader:
        raise SetupError(f"A header of {request} has a line break or leading space.") from None
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        is_network = isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError)
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:  # The outer errors quote the URL, and say less.
            cause = inner
        advice = " For a private authority, set `ca_bundle`." if is_untrusted else ""
        is_transient = is_network and not is_untrusted and not isinstance(error, ValueError)
        raise (TransientError if is_transient else SetupError)(
            f"{request} failed: {_QUERY.sub('', redact(str(cause)))}.{advice}"
        ) from None


def origin(url: str) -> tuple[str, str, int] | None:
    """None for anything that is not plainly an HTTP URL."""
    try:
        parts = urlsplit(url)
        # Parsers disagree on which host a URL with a backslash names.
        if parts.scheme not in ("http", "https") or not parts.hostname or "\\" in parts.netloc:
            return None
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None


def basic_auth(username: str, password: str) -> str:
    encoded = b64encode(f"{username}:{password}".encode()).decode()
    remember_secret(encoded)
    return f"Basic {encoded}"


def excerpt(content: bytes) -> str:
    """The secrets go before the text is cut, or half of one could stay."""
    return " ".join(redact(content[: 2**16].decode(errors="replace")).split())[:_EXCERPT_CHARACTERS]


def spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _encode_pairs(values: Mapping[str, Any]) -> str:
    lists = {name: value if isinstance(value, list) else [value] for name, value in values.items()}
    pairs = [(name, item) for name, items in lists.items() for item in items if item is not None]
    return urlencode(
        [(name, encode(item) if isinstance(item, dict) else spell(item)) for name, item in pairs]
    )


def _is_retryable(response: Response) -> bool:
    status, headers = response.http.status_code, response.http.headers
    is_throttled = status == 403 and ("Retry-After" in headers or _quota(headers, "Remaining") == "0")
    is_pending = status == 202 and response.request.method != "POST"  # Another POST would start another job.
    return status in _RETRYABLE or is_throttled or is_pending


def _quota(headers: Mapping[str, str], part: str) -> str:
    names = (f"{prefix}-{part}" for prefix in ("X-RateLimit", "X-Rate-Limit", "RateLimit"))
    return next((headers[name] for name in names if name in headers), "")


def _until_quota_resets(headers: Mapping[str, str]) -> float:
    """Servers give the seconds to wait, or the moment in epoch seconds or milliseconds."""
    if _quota(headers, "Remaining") != "0" or not (reset := _quota(headers, "Reset")).isdecimal():
        return 0
    number = float(reset)
    return number if number < 1e9 else (number if number < 1e12 else number / 1000) - time.time()


def _retry_after(headers: Mapping[str, str]) -> float:
    retry_after = headers.get("Retry-After", "")
    try:
        if retry_after.replace(".", "", 1).isdigit():
            return float(retry_after)
        moment = parsedate_to_datetime(retry_after)
    except ValueError:
        return 0
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
