"""Settings for a warehouse that a plugin provides, and faults where a project asks too much of its own."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import Annotated, Any, get_args

from pydantic import Field

from lakehouse.config.model import Model
from lakehouse.config.project import Project, Table
from lakehouse.config.settings import Settings
from lakehouse.config.warehouse import DuckDBConfig, WarehouseConfig
from lakehouse.registry import DESTINATIONS

_NOT_FOR_ICEBERG = {
    **dict.fromkeys(("distkey", "sortkey", "distributed_by"), "has no nodes to lay a table out on"),
    "long_text": "takes text of any length",
    "grants": "has no roles: its catalog and its storage give access",
}


def settings_model(kinds: Iterable[str]) -> type[Settings]:
    """`Settings`, with these types of warehouse too. An unknown one brings all, to suggest the nearest."""
    if not (wanted := set(kinds) - DESTINATIONS.built_in.keys()):
        return Settings
    installed = DESTINATIONS.added().keys()
    models = [
        DESTINATIONS.find(kind).Options for kind in sorted(wanted if wanted <= installed else installed)
    ]
    choices = reduce(or_, models, get_args(WarehouseConfig)[0])

    class WithAddedWarehouses(Settings):
        warehouse: Annotated[choices, Field(discriminator="type")] = Field(default_factory=DuckDBConfig)  # type: ignore[valid-type]

    return WithAddedWarehouses


def load_mode_faults(table: Table[Any]) -> Iterator[str]:
    kind = table.source.project.settings.warehouse.type
    if kind not in DESTINATIONS.built_in and table.load not in (modes := DESTINATIONS.find(kind).load_modes):
        yield f"the warehouse {kind} cannot do `{table.load}`. Set `load` to one of: {', '.join(modes)}"


def unused_options(project: Project, config: Model) -> Iterator[tuple[str, str]]:
    """The options of a source or a table that Iceberg would ignore, each with the reason."""
    if project.settings.warehouse.type == "iceberg":
        for option in config.model_dump(include={*_NOT_FOR_ICEBERG}, exclude_defaults=True):
            yield (
                option,
                f"Iceberg {_NOT_FOR_ICEBERG[option]}. Remove it, or set it only in another environment",
            )


def sql_faults(project: Project) -> Iterator[str]:
    kind = project.settings.warehouse.type
    for folder in (
        ("migrations", f"{project.settings.dbt_project}/models") if kind not in DESTINATIONS.built_in else ()
    ):
        if any((project.folder / folder).rglob("*.sql")):
            yield f"{folder}/ needs a warehouse that speaks SQL, and {kind} does not"
