"""The names and descriptions of a table's checks, for listing them without running them."""

from typing import Any

from lakehouse.config.checks import reference_check_name
from lakehouse.config.project import Table

_BUILT_IN = {
    "rejected_rows": "Fails if any row of the day is rejected.",
    "schema_drift": "Fails if a value does not have its column's type.",
    "volume": "Fails if the day is empty, or five times off the median of the week before.",
}


def check_names(table: Table[Any]) -> dict[str, dict[str, str]]:
    """By layer, each with a description in Markdown."""
    clean, loaded = dict(_BUILT_IN), {}
    if table.load.needs_key:
        loaded["duplicate_keys"] = "Fails if the day has a key twice, and no cursor tells which row is newer."
    if table.config.is_swept:
        loaded["repaired_rows"] = (
            "Fails if a sweep found rows that the cursor had not brought, or deleted ones."
        )
    for check in table.checks:
        arguments = ", ".join(f"{name}={value!r}" for name, value in check.arguments.items())
        clean[check.name] = f"`{check.type}({arguments})`, on_fail: {check.on_fail}"
    for column, target in table.config.references.items():
        loaded[reference_check_name(column)] = f"Fails if a value of `{column}` is not in `{target}`."
    return {"clean": clean, "warehouse": loaded}
