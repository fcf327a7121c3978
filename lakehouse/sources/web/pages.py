"""Pages as the site sent them, in a ZIP file."""

import hashlib
import json
from dataclasses import dataclass
from typing import IO
from urllib.parse import urljoin
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo


@dataclass(frozen=True)
class Page:
    url: str
    """Where it was found, after any redirects."""
    status: int
    content_type: str
    content: bytes


class PageArchive:
    """Finds a page by the address that was asked for. Addresses are kept without the site's own host."""

    def __init__(self, file: IO[bytes], site: str, *, is_new: bool = False, packs: bool = False) -> None:
        self._zip = ZipFile(file, "w" if is_new else "r")
        self._root = urljoin(site, "/")
        self._compression = ZIP_DEFLATED if packs else ZIP_STORED

    def get(self, url: str) -> Page | None:
        try:
            member = self._zip.getinfo(self._name(url))
        except KeyError:
            return None
        noted = json.loads(member.comment)
        found_at = urljoin(self._root, noted["url"])
        return Page(found_at, noted["status"], noted["content_type"], self._zip.read(member))

    def add(self, url: str, page: Page) -> None:
        member = ZipInfo(self._name(url))
        noted = {"url": self._relative(page.url), "status": page.status, "content_type": page.content_type}
        member.comment = json.dumps(noted).encode()
        self._zip.writestr(member, page.content, self._compression, compresslevel=3)

    def close(self) -> None:
        self._zip.close()

    def _relative(self, url: str) -> str:
        return f"./{url.removeprefix(self._root)}" if url.startswith(self._root) else url

    def _name(self, url: str) -> str:
        return f"{hashlib.sha256(self._relative(url).encode()).hexdigest()[:32]}.html"
