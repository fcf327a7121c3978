"""Compares two values of `_row_hash` part by part, to tell a change of schema from a change of the row."""

from lakehouse.core.columns.row_hash import BASE_WIDTH, BLANK, TYPE_WIDTH, VALUE_WIDTH

_PART_WIDTH = TYPE_WIDTH + VALUE_WIDTH


def padded(row_hash: str, parts: int) -> str:
    return f"RPAD({row_hash}, {BASE_WIDTH + parts * _PART_WIDTH}, '{BLANK}')"


def differences(now: str, was: str, same_cursor: str, parts: int) -> tuple[str, str]:
    """Two conditions on padded hashes: that only the schema has changed, and that it has only lost columns.

    Where the cursor has moved, a value in a new column may be what the application wrote, so it is a change.
    """

    def same(start: int, width: int) -> str:
        return f"SUBSTRING({now}, {start}, {width}) = SUBSTRING({was}, {start}, {width})"

    amends, only_lacks = [same(1, BASE_WIDTH)], [same(1, BASE_WIDTH)]
    for start in range(1 + BASE_WIDTH, 1 + BASE_WIDTH + parts * _PART_WIDTH, _PART_WIDTH):
        is_absent = f"SUBSTRING({now}, {start}, 1) = '{BLANK}'"
        is_restated = f"{same_cursor} AND NOT {same(start, TYPE_WIDTH)}"
        amends.append(f"({is_absent} OR {same(start + TYPE_WIDTH, VALUE_WIDTH)} OR ({is_restated}))")
        only_lacks.append(f"({is_absent} OR {same(start, _PART_WIDTH)})")
    return " AND ".join(amends), " AND ".join(only_lacks)
