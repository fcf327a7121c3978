"""The likely fix for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 30


def some_of(names: Iterable[str], most: int = 10) -> str:
    """The first few in order, and the count of the others."""
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most:,} more" if len(ordered) > most else "")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower = {str(choice).lower(): str(choice) for choice in choices}
    if close := get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[close[0]]}'?"
    listed = sorted(by_lower.values())
    if not listed:
        return "There are none."
    return f"Choose from: {', '.join(listed[:_MOST_LISTED])}{', …' if len(listed) > _MOST_LISTED else ''}."
