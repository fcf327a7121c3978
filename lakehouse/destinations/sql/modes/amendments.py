"""Compares two values of `_row_hash` part by part, to tell a change of schema from a change of the row."""

from lakehouse.core.columns.row_hash import BASE_WIDTH, BLANK, LOGGED, TYPE_WIDTH, VALUE_WIDTH

_PART_WIDTH = TYPE_WIDTH + len(LOGGED) + VALUE_WIDTH


def padded(row_hash: str, parts: int) -> str:
    return f"RPAD({row_hash}, {BASE_WIDTH + parts * _PART_WIDTH}, '{BLANK}')"


def is_amendment(now: str, was: str, same_cursor: str, parts: int) -> str:
    """A condition on two padded hashes: that only the schema has changed.

    After an update, which a log or the cursor shows, a value in a new column may be the application's.
    """

    def same(start: int, width: int) -> str:
        return f"SUBSTRING({now}, {start}, {width}) = SUBSTRING({was}, {start}, {width})"

    conditions = [same(1, BASE_WIDTH)]
    for start in range(1 + BASE_WIDTH, 1 + BASE_WIDTH + parts * _PART_WIDTH, _PART_WIDTH):
        mark = start + TYPE_WIDTH
        is_absent = f"SUBSTRING({now}, {start}, 1) = '{BLANK}'"
        is_untouched = f"{same_cursor} AND SUBSTRING({now}, {mark}, 1) <> '{LOGGED}'"
        is_filled = f"{is_untouched} AND NOT {same(start, TYPE_WIDTH)}"
        conditions.append(f"({is_absent} OR {same(mark + 1, VALUE_WIDTH)} OR ({is_filled}))")
    return " AND ".join(conditions)
