"""Every table, child table, dbt model and step under one name, with its lineage and its columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lakehouse.config.project import Table
from lakehouse.portal.reading.snapshot import Snapshot
from lakehouse.portal.reading.summary import ColumnSummary


@dataclass
class Entry:
    name: str
    kind: str
    description: str
    owners: tuple[str, ...]
    parents: tuple[str, ...]
    updated_at: datetime | None
    rows: int | None = None
    columns: tuple[ColumnSummary, ...] = ()
    table: Table[Any] | None = None
    """The source's table that it is, or is a child of."""
    children: list[str] = field(default_factory=list)

    @property
    def schema(self) -> str:
        return self.name.partition(".")[0]

    def words(self, column: ColumnSummary | None = None) -> str:
        """What a search looks in: only the project's own text, and no label of the page."""
        own = (column.name, column.field, column.description) if column else (self.description, *self.owners)
        return " ".join((*own, *(() if column else (self.name,)))).lower()


def catalogue(snapshot: Snapshot) -> dict[str, Entry]:
    entries = {entry.name: entry for entry in _entries(snapshot)}
    for entry in entries.values():
        for parent in entry.parents:
            if parent in entries:
                entries[parent].children.append(entry.name)
    return entries


def _entries(snapshot: Snapshot) -> Iterator[Entry]:
    built_at = snapshot.history.built_at
    for table, summary in snapshot.tables.items():
        source, top = table.source.name, next(iter(summary.flats), None)
        shared: Any = {"owners": table.owners, "updated_at": summary.loaded_at, "table": table}
        said = table.config.description or table.source.config.description or ""
        yield Entry(
            str(table),
            "table",
            said,
            parents=(),
            rows=top.rows if top else None,
            columns=top.columns if top else (),
            **shared,
        )
        for flat in summary.flats[1:]:
            parents = (f"{source}.{flat.parent}",)
            yield Entry(
                f"{source}.{flat.name}",
                "child table",
                "",
                parents=parents,
                rows=flat.rows,
                columns=flat.columns,
                **shared,
            )
    for model in sorted(snapshot.models, key=lambda model: model.name):
        kind = "dbt view" if model.materialized == "view" else "dbt model"
        yield Entry(
            model.name,
            kind,
            model.description,
            model.owners,
            model.parents,
            built_at.get(model.name),
            model.rows,
            model.columns,
        )
    models = {model.name.rpartition(".")[2]: model.name for model in snapshot.models}
    for step in snapshot.project.steps.values():
        above = (
            *map(str, step.tables),
            *(models.get(name, name) for name in step.models),
            *map(str, step.parents),
        )
        yield Entry(
            str(step),
            "step",
            step.config.description or "",
            step.config.owners,
            above,
            built_at.get(str(step)),
        )


def lineage(entries: dict[str, Entry], name: str, *, upstream: bool) -> list[list[str]]:
    """What it is made from, or what is made from it, nearest first. Each is at the end of its longest way."""
    distances, level = dict[str, int](), {name}
    for distance in range(len(entries)):
        known = [entries[each] for each in level if each in entries]
        if not (
            level := {other for each in known for other in (each.parents if upstream else each.children)}
        ):
            break
        distances |= dict.fromkeys(level, distance)
    return [
        sorted(each for each in distances if distances[each] == far) for far in sorted({*distances.values()})
    ]


def search(entries: dict[str, Entry], query: str | None) -> Iterator[tuple[Entry, ColumnSummary | None]]:
    """Tables and columns that have every word. A column must have one itself, and its table's name may
    have the others. None finds all, for a report, which searches in the browser by the same rule.
    """
    words = (query or "").lower().split()
    for entry in entries.values():
        if all(word in entry.words() for word in words):
            yield entry, None
    for entry in entries.values():
        for column in entry.columns:
            lacking = [word for word in words if word not in entry.words(column)]
            if query is None or (
                len(lacking) < len(words) and all(word in entry.name.lower() for word in lacking)
            ):
                yield entry, column
