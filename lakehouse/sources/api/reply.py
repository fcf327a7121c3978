"""A JSON reply, from which records are cut as the server wrote them."""

import codecs
import re
from contextlib import suppress
from typing import Any

import jmespath
import msgspec
from msgspec import Raw

from lakehouse.core.exact_json import decode, decode_members, decode_raw
from lakehouse.core.http import Response, excerpt
from lakehouse.errors import DataError, SetupError

PLAIN_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")
_ALMOST_JSON = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity')
_ESCAPE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|\\u(d[89a-f][0-9a-f]{2})|\\.", re.IGNORECASE)


class Reply:
    """An HTTP response whose JSON is parsed only as far as it is looked into."""

    def __init__(self, response: Response) -> None:
        self.request = response.request
        self.status = response.http.status_code
        self.headers = response.http.headers
        links = [{name.lower(): text for name, text in link.items()} for link in response.http.links.values()]
        self.next_link = next(
            (link["url"] for link in links if "next" in link.get("rel", "").lower().split()), None
        )
        self._response = response
        self._content = response.content
        self._members: dict[tuple[str, ...], dict[str, Raw]] = {}
        self._root: Raw | None = None

    def __repr__(self) -> str:
        return repr(self._response)

    def require_success(self) -> None:
        if self.status in (401, 403, 407):
            raise SetupError(f"The credentials were refused. {self}")
        if self.status >= 300:
            raise DataError(repr(self))

    def search(self, expression: str) -> Any:
        try:
            if PLAIN_PATH.fullmatch(expression):
                found = self.at(tuple(expression.split(".")))
                return None if found is None else decode(found)
            return jmespath.search(expression, decode(self._document()))
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            reason = f"{type(error).__name__}: {excerpt(str(error).encode(errors='replace'))}"
            raise DataError(f"Cannot find '{expression}': {reason}. {self}") from None

    def at(self, path: tuple[str, ...]) -> Raw | None:
        return self.members_at(path[:-1]).get(path[-1]) if path else self._document()

    def members_at(self, path: tuple[str, ...]) -> dict[str, Raw]:
        if path not in self._members:
            value = self.at(path)
            if path not in self._members:  # Parsing the reply may have found them.
                self._members[path] = members_of(value)
        return self._members[path]

    def _document(self) -> Raw:
        if self._root is None:
            try:
                self._root = self._parse(self._utf8() if self.status != 204 else b"[]")
            except (ValueError, RecursionError, msgspec.DecodeError):
                raise DataError(f"The reply is not JSON, or is nested too deeply. {self}") from None
        return self._root

    def _parse(self, content: bytes) -> Raw:
        if content.startswith(b"{"):  # The members are always wanted, and finding them checks the text too.
            with suppress(msgspec.DecodeError, UnicodeError):
                self._members[()] = decode_members(content)
                return Raw(content.rstrip())
        try:
            return decode_raw(content)
        except msgspec.DecodeError:
            return decode_raw(_ALMOST_JSON.sub(_repair, content))

    def _utf8(self) -> bytes:
        named = re.search(r"charset=\"?([\w-]+)", self.headers.get("Content-Type", ""))
        # Servers often name a legacy charset by default, so valid UTF-8 is taken for what it is.
        if named and not self._content.isascii():
            try:
                self._content.decode()
            except UnicodeDecodeError:
                with suppress(LookupError, UnicodeDecodeError):
                    return self._content.decode(named[1]).encode()
        return self._content.removeprefix(codecs.BOM_UTF8)


def opening(value: Raw | None) -> bytes:
    """The first character of a value, which tells its type. Empty for none."""
    return b"" if value is None else memoryview(value)[:1].tobytes()


def members_of(value: Raw | None) -> dict[str, Raw]:
    return decode_members(value) if value is not None and opening(value) == b"{" else {}


def peek(value: Raw) -> Any:
    """The value, to judge it by. Invalid UTF-8 in it is left for its record to be rejected."""
    try:
        return decode(bytes(value).decode(errors="replace"))
    except (RecursionError, msgspec.DecodeError):
        return None


def is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_empty, value.values()))
    return not value


def _repair(match: re.Match[bytes]) -> bytes:
    """Servers in Python send NaN, and those in JavaScript half of a surrogate pair.

    The half becomes invalid UTF-8, which sets its one record aside.
    """
    if not match[0].startswith(b'"'):
        return b'{"$numberDouble":"%b"}' % match[0]
    return _ESCAPE.sub(
        lambda escape: chr(int(escape[1], 16)).encode(errors="surrogatepass") if escape[1] else escape[0],
        match[0],
    )
