"""Strings that UTF-8 cannot hold, as `surrogateescape` makes of invalid bytes."""

from typing import Any


def is_broken_text(value: Any) -> bool:
    return isinstance(value, str) and not value.isascii() and printable(value) != value


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
