"""What a day must satisfy to be published, and what is only worth a warning."""

from collections.abc import Iterable

from lakehouse.config.checks import Check
from lakehouse.config.table import Capture
from lakehouse.core.columns.schema import FlatTable, spell_path
from lakehouse.lake.manifest import CheckResult
from lakehouse.transform.cleaner import Cleaner, merging_keys

NO_ROWS = "No rows came, which would empty the table. If that is right, set `allow_empty: true`."
_ALWAYS_TOLERATED_ROWS = 10


def refusal(cleaner: Cleaner, recorded: tuple[FlatTable, ...]) -> str | None:
    """Why the day that `cleaner` has been through may not be published."""
    table, schema_registry = cleaner.table, cleaner.schema_registry
    options, read, rejected = table.config, cleaner.read, cleaner.rejected
    if read - cleaner.filtered and schema_registry.top.fields:
        for role, reference in [*(("key", name) for name in options.key), ("cursor", options.cursor)]:
            if reference and not schema_registry.find(reference, top_level=True):
                return f"No row has the {role} '{reference}'. {schema_registry.suggest(reference)}"
    is_too_many = rejected > max(_ALWAYS_TOLERATED_ROWS, options.max_rejected * read)
    # A log cannot be read again, so a day of one bad message must not hold back those that follow.
    tolerates_all = options.max_rejected == 1 and options.capture is Capture.LOG
    # A sweep may bring one bad row to a day that has no other.
    is_all = rejected == read - cleaner.filtered and not (
        schema_registry.has_as_of and options.capture is Capture.WINDOW
    )
    if rejected and not tolerates_all and (is_all or is_too_many):
        share = (
            f"more than `max_rejected` ({options.max_rejected * 100:g}%)"
            if rejected < read
            else "all of them"
        )
        return (
            f"{rejected:,} of {read:,} rows are rejected, {share}. The first: {cleaner.first_reason}. "
            f"See `lakehouse rejected {table}`."
        )
    if read == cleaner.filtered and table.is_full and not options.allow_empty:
        return NO_ROWS
    if options.schema_changes == "freeze" and any(flat.columns for flat in recorded):
        known = {column.path for flat in recorded for column in flat.columns}
        columns = [column for flat in schema_registry.flat_tables() for column in flat.columns]
        inferred = {column.path for column in columns if not column.declared}
        if added := sorted({spell_path(path) for path in (inferred - known) & cleaner.filled}):
            return (
                f"The schema is frozen, and the source has new fields: {', '.join(added)}. "
                "List them under `columns:` or `drop:`."
            )
    return None


def blocking(checks: Iterable[Check], results: Iterable[CheckResult]) -> str | None:
    """A check that could not run blocks whatever its `on_fail`, since nothing is known about the data."""
    blocks = {check.name for check in checks if check.on_fail == "block"}
    found = [
        str(each)
        for each in results
        if each.outcome == "could not run" or (each.outcome == "failed" and each.name in blocks)
    ]
    return f"Blocked: {'; '.join(found)}" if found else None


def warnings(cleaner: Cleaner) -> list[str]:
    found = []
    for warning, count in cleaner.changes.items():
        fault, separator, remedy = warning.partition("; ")
        found.append(f"{fault} ({count:,}){separator}{remedy}")
    if cleaner.rejected:
        found.insert(
            0, f"{cleaner.rejected:,} of {cleaner.read:,} rows rejected; the first: {cleaner.first_reason}"
        )
    options, schema_registry = cleaner.table.config, cleaner.schema_registry
    if cleaner.read:
        found += [merging_keys(key, cleaner.table) for key in cleaner.key if key.merging]
        for reference in (*options.columns, *options.json_fields, *options.numeric_keys):
            if not schema_registry.find(reference):
                found.append(f"no field matches '{reference}'. {schema_registry.suggest(reference)}")
        found += [
            f"no field matches the sensitive '{reference}'. {schema_registry.suggest(reference)}"
            for reference in schema_registry.unmatched_sensitive()
        ]
    paths = {column.path for flat in schema_registry.flat_tables() for column in flat.columns}
    reshaped = {
        path[:end]
        for path in paths
        for end in range(1, len(path))
        if path[:end] in paths and {path, path[:end]} & cleaner.filled
    }
    found += [
        f"drift: {spell_path(path)} holds both single values and objects or arrays"
        for path in sorted(reshaped)
    ]
    return found
