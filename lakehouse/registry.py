"""The types of source and of warehouse: those that are built in, and those that installed packages add."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lakehouse.errors import UsageError


@dataclass(frozen=True)
class Registry:
    """Knows each type's class by name, and imports it only when asked."""

    group: str
    """The entry points by which packages add types."""
    built_in: Mapping[str, str]

    def added(self) -> dict[str, str]:
        """None replaces a built-in type."""
        from importlib.metadata import entry_points

        found = entry_points(group=self.group)
        return {each.name: each.value for each in found if each.name not in self.built_in}

    def names(self) -> list[str]:
        return [*self.built_in, *sorted(self.added())]

    def __contains__(self, kind: str) -> bool:
        return kind in self.built_in or kind in self.added()

    def find(self, kind: str) -> type[Any]:
        name = self.built_in.get(kind) or self.added()[kind]
        try:
            found: type[Any] = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise UsageError(f"The type {kind} is installed, but {name} is not usable: {error}") from error
        return found


DESTINATIONS = Registry(
    "lakehouse.destinations",
    {
        "duckdb": "lakehouse.destinations.sql.engines.duckdb:DuckDB",
        "postgres": "lakehouse.destinations.sql.engines.postgres:Postgres",
        "greenplum": "lakehouse.destinations.sql.engines.greenplum:Greenplum",
        "redshift": "lakehouse.destinations.sql.engines.redshift:Redshift",
        "iceberg": "lakehouse.destinations.iceberg.warehouse:IcebergWarehouse",
    },
)

# The options are apart from the reader, so that reading a project imports no driver.
_SOURCES = {
    "mongodb": (
        "lakehouse.config.sources.mongodb:MongoSource",
        "lakehouse.sources.mongodb.reader:MongoReader",
    ),
    "sql": ("lakehouse.config.sources.sql:SqlSource", "lakehouse.sources.sql.reader:SqlReader"),
    "api": ("lakehouse.config.sources.api:ApiSource", "lakehouse.sources.api.reader:ApiReader"),
    "files": ("lakehouse.config.sources.files:FilesSource", "lakehouse.sources.files.reader:FilesReader"),
    "singer": (
        "lakehouse.config.sources.singer:SingerSource",
        "lakehouse.sources.singer.reader:SingerReader",
    ),
    "web": ("lakehouse.config.sources.web:WebSource", "lakehouse.sources.web.reader:WebReader"),
    "kafka": ("lakehouse.config.sources.kafka:KafkaSource", "lakehouse.sources.kafka.reader:KafkaReader"),
    "python": (
        "lakehouse.config.sources.python:PythonSource",
        "lakehouse.sources.python.reader:PythonReader",
    ),
}
SOURCES = Registry("lakehouse.sources", {kind: reader for kind, (_, reader) in _SOURCES.items()})


def source_options(kind: str) -> type[Any]:
    """The `SourceConfig` of a known type."""
    model: type[Any] = (
        pkgutil.resolve_name(_SOURCES[kind][0]) if kind in _SOURCES else SOURCES.find(kind).Options
    )
    return model
