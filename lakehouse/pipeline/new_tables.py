"""Mentions, once, a table that a database has gained and that its source's file does not list."""

from collections.abc import Iterator
from contextlib import suppress

from lakehouse.core.suggestions import some_of
from lakehouse.errors import LakehouseError
from lakehouse.lake.known_tables import KnownTables
from lakehouse.lake.lake import Lake
from lakehouse.pipeline.outcomes import Warned
from lakehouse.sources.cursors import find_name
from lakehouse.sources.reader import Reader


def new_table_warnings(reader: Reader, lake: Lake) -> Iterator[Warned]:
    source, new = reader.source, []
    with suppress(LakehouseError):  # Loading needs no right to list tables.
        if names := reader.table_names():
            found = (find_name(written, names) for written in source.config.own_names)
            listed = {names[name] for name in found if name}
            new = KnownTables(lake.store, source.name).note(listed, names.values())
    if new:
        yield Warned(
            source.name,
            f"new at the source, and not loaded: {some_of(new)}. "
            f"To add {'it' if len(new) == 1 else 'them'}: lakehouse add {source.name} --update",
        )
