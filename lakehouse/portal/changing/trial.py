"""Cleans some rows as a run would, and stores nothing, to show how they will be read."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from werkzeug.datastructures import MultiDict

from lakehouse.config.project import Table
from lakehouse.core.columns.limits import Limits
from lakehouse.core.columns.schema import FlatTable, spell_path
from lakehouse.core.columns.types import TEXT
from lakehouse.core.redaction import explain
from lakehouse.errors import LakehouseError
from lakehouse.portal.reading.values import read_values
from lakehouse.portal.serving import project, viewer
from lakehouse.transform.cleaner import Cleaner
from lakehouse.transform.quality import day_rules
from lakehouse.transform.schema_registry import SchemaRegistry
from lakehouse.transform.values import plain_values

PREVIEW_ROWS = 10
_LONGEST_VALUE = 80

Batches = Callable[[], Generator[pa.RecordBatch, None, None]]


@dataclass
class Trial:
    read: int = 0
    rejected: int = 0
    reasons: list[str] = field(default_factory=list)
    """Why rows are rejected."""
    columns: dict[str, list[str | None]] = field(default_factory=dict)
    """The first rows. A column that is masked or sensitive has none."""
    types: dict[str, str] = field(default_factory=dict)
    fields: list[str] = field(default_factory=list)
    """As the source spells them."""
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    """What would fail the day."""

    @property
    def preview_rows(self) -> int:
        return max(map(len, self.columns.values()), default=0)


def try_rows(table: Table[Any], batches: Batches, recorded: tuple[FlatTable, ...] = ()) -> Trial:
    return read_values(viewer(), project(), str(table), lambda: _try(table, batches, recorded))


def _try(table: Table[Any], batches: Batches, recorded: tuple[FlatTable, ...]) -> Trial:
    registry, trial = SchemaRegistry(table, recorded, Limits()), Trial()
    try:
        # A later batch may change a column's type, so the first pass is only for those.
        if (found := _clean(table, registry, batches))[2] > 1:
            registry.forget_inside_maps()
            found = _clean(table, registry, batches)
        cleaner, first, _ = found
        trial.read, trial.rejected, trial.reasons = cleaner.read, cleaner.rejected, list(cleaner.reasons)
        trial.warnings = day_rules.warnings(cleaner)
        trial.error = day_rules.refusal(cleaner, recorded)
        for column in (each for each in registry.top.columns() if each.role == "data"):
            is_hidden = table.config.mask_on(spell_path(column.path)) or column.name in registry.hidden(
                registry.top
            )
            has_values = first is not None and column.name in first.schema.names and not is_hidden
            values = plain_values(first[column.name], TEXT).text().to_pylist() if first and has_values else []
            trial.columns[column.name] = [each and each[:_LONGEST_VALUE] for each in values]
            trial.types[column.name] = table.config.mask_on(spell_path(column.path)) or str(column.type)
    except (LakehouseError, OSError) as error:
        trial.error = explain(error)
    trial.fields = [spell_path(path) for flat in registry.tables.values() for path in flat.fields]
    return trial


def _clean(
    table: Table[Any], registry: SchemaRegistry, batches: Batches
) -> tuple[Cleaner, pa.RecordBatch | None, int]:
    """The cleaner, the first accepted rows, and how many batches there were."""
    cleaner, first, count = Cleaner(table, table.source.project.today(), registry, Limits()), None, 0
    with closing(batches()) as stream:
        for batch in stream:
            rows, count = cleaner.clean(batch).tables.get(table.name), count + 1
            first = first if first or rows is None else rows.slice(0, PREVIEW_ROWS)
    return cleaner, first, count


def chosen_options(form: MultiDict[str, str], options: Iterable[str]) -> dict[str, Any]:
    """A table's options as a form has them. Those left empty are left out, and the models judge the rest."""
    chosen: dict[str, Any] = {name: form.get(name, "") for name in options}
    chosen |= {
        name: int(value)
        for name, value in chosen.items()
        if name in ("header_line", "first_year") and value.isdecimal()
    }
    privacy = {
        name.removeprefix("privacy:"): kind
        for name, kind in form.items()
        if name.startswith("privacy:") and kind
    }
    chosen["key"] = form.getlist("key")
    chosen["mask"] = {name: kind for name, kind in privacy.items() if kind != "sensitive"}
    chosen["sensitive"] = [name for name, kind in privacy.items() if kind == "sensitive"]
    return {name: value for name, value in chosen.items() if value}
