"""The rows that a day has gained since it was loaded, which can go in without its other rows."""

from itertools import accumulate

from lakehouse.lake.manifest import CleanManifest


class AddedRows(CleanManifest):
    """A day's manifest with only its new files."""

    whole: CleanManifest


def added_since(manifest: CleanManifest, version: str) -> AddedRows | None:
    """None unless the day is that version and some more files."""
    if (loaded := manifest.grew_from.get(version)) is None:
        return None
    tables = []
    for flat, rows in zip(manifest.tables, loaded, strict=True):
        starts = list(accumulate((file.rows for file in flat.files), initial=0))
        if rows not in starts:  # Old and new rows have been merged into one file.
            return None
        tables.append(flat.model_copy(update={"files": flat.files[starts.index(rows) :]}))
    return AddedRows(**dict(manifest) | {"tables": tuple(tables), "files": tables[0].files}, whole=manifest)
