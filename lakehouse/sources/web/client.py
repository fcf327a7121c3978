"""A website's HTTP client. It stays on the site's hosts, and obeys their robots.txt."""

import time
from urllib.parse import urljoin, urlsplit

from protego import Protego
from requests.utils import requote_uri

from lakehouse.config.project import Source
from lakehouse.config.sources.web import WebSource
from lakehouse.core.http import Request, Response, origin
from lakehouse.errors import DataError, TransientError
from lakehouse.sources.api.client import Client

_AGENT = "lakehouse"


class SiteClient(Client):
    def __init__(self, source: Source[WebSource]) -> None:
        super().__init__(source, source.config.url.resolve())
        self.public_headers = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
        self._config = source.config
        self.robots: dict[object, Protego] = {}
        """The rules of each server that has been asked for them."""
        self._reads_robots = False

    def fetch(self, request: Request) -> Response:
        self._admit(request.url)  # Here, the tries for robots.txt are not multiplied by those for the page.
        return super().fetch(request)

    def exchange(self, request: Request) -> Response:
        self._admit(request.url)
        return super().exchange(request)

    def _admit(self, url: str) -> None:
        if (server := origin(url)) is None:
            raise DataError(f"The link '{url}' is not the address of a web page.")
        if not self.is_home(url) and urlsplit(url).netloc.lower() not in map(str.lower, self._config.hosts):
            raise DataError(
                f"A link or a redirect leads to another host, '{urlsplit(url).netloc}'. To go there without "
                "credentials, list it under `hosts`. If the site has moved, change `url`."
            )
        if self._reads_robots or not self._config.robots:
            return
        if server not in self.robots:
            self.robots[server] = self._read_robots(url)
        if not self.robots[server].can_fetch(requote_uri(url), _AGENT):
            raise DataError(
                f"The site's robots.txt forbids '{url}'. If its owner lets you read it, set `robots: false`."
            )

    def _read_robots(self, url: str) -> Protego:
        """As RFC 9309 has it: a missing file allows everything, and a server's error nothing."""
        self._reads_robots = True
        try:
            response = self.fetch(Request("GET", urljoin(url, "/robots.txt")))
        finally:
            self._reads_robots = False
        if (status := response.http.status_code) >= 500:
            raise TransientError(f"No page is read without the site's robots.txt. {response}")
        rules = Protego.parse(response.content.decode("utf-8-sig", "replace") if status < 300 else "")
        rate = rules.request_rate(_AGENT)
        pause = max(rules.crawl_delay(_AGENT) or 0, rate.seconds / max(rate.requests, 1) if rate else 0)
        if pause > self.max_wait:
            raise DataError(f"The site's robots.txt asks for {pause:.0f} s between pages, over `max_wait`.")
        if pause:
            self.rate_limit = min(self.rate_limit or 1 / pause, 1 / pause)
            self._next_request_at = time.monotonic() + 1 / self.rate_limit
        return rules
