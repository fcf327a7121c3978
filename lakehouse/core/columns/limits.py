"""The limits of what a warehouse can store. Cleaning enforces them, before any load."""

from dataclasses import dataclass

MAX_COLUMNS = 1500  # Every engine stops at 1,600.
MAX_CHILD_TABLES = 500
# In one row. It is cleaned whole, and more would take over 1 GB.
MAX_ITEMS, MAX_OBJECTS = 5_000_000, 1_500_000
MAX_NESTING = 100  # MongoDB's own limit.


@dataclass(frozen=True)
class Limits:
    """One warehouse's limits on single values."""

    text_bytes: int | None = None
    """For text and JSON. A longer value rejects its row, unless the table says `long_text: truncate`."""
    binary_bytes: int | None = None
    finite_numbers_only: bool = False
    """NaN and the infinities are then cast failures: null, and kept in `<column>__text`."""
    max_scale: int = 38
    ignores_trailing_blanks: bool = False
    """Texts that differ only in those are one key."""
