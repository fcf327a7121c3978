"""An API's HTTP client. It signs requests, renews tokens, and sends credentials to no other host."""

from typing import Any
from urllib.parse import urlsplit

from lakehouse.config.project import Source
from lakehouse.config.sources.api import HttpSource
from lakehouse.core.http import HttpClient, Request, Response, origin
from lakehouse.core.redaction import redact
from lakehouse.errors import DataError, SetupError
from lakehouse.sources.api.credentials import Credentials
from lakehouse.sources.api.reply import Reply
from lakehouse.sources.api.request import resolved


class Client(HttpClient):
    def __init__(self, source: Source[HttpSource[Any]], base_url: str) -> None:
        if origin(base_url) is None:
            raise SetupError(f"The URL of {source.name} should look like https://host/path.")
        if "@" in urlsplit(base_url).netloc:
            raise SetupError(f"Move the user and password of {source.name} from its URL to `auth`.")
        config = source.config
        super().__init__(
            base_url,
            timeout=config.timeout.total_seconds(),
            retries=config.retries,
            max_wait=config.max_wait.total_seconds(),
            ca_bundle=str(source.project.path(config.ca_bundle)) if config.ca_bundle else None,
            rate_limit=config.rate_limit,
            max_response_mb=config.max_response_mb,
            public_headers={"Accept": "application/json"},
        )
        self._params, self._headers = resolved(config.params), resolved(config.headers)
        self._credentials = Credentials(config.auth, base_url, self._log_in)

    def exchange(self, request: Request) -> Response:
        if not self.is_home(request.url):
            if origin(request.url) is None or request.method != "GET" or redact(request.url) != request.url:
                raise DataError(
                    f"{request} is on another host, where only a GET without credentials may go. "
                    "If the API has moved, change the source's `url`."
                )
            return super().exchange(Request("GET", request.url, request.params))
        request = request.adding(self._params, self._headers)
        response = super().exchange(self._credentials.sign(request))
        if response.http.status_code == 401 and self._credentials.expire():
            response = super().exchange(self._credentials.sign(request))
        return response

    def _log_in(self, request: Request) -> Reply:
        """A transient error is retried along with the request that needed the token."""
        is_home = self.is_home(request.url)
        return Reply(super().exchange(request.adding(self._params, self._headers) if is_home else request))
