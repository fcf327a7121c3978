"""dagster-postgres with its connections kept, for a dagster.yaml that names no `instance_class` of ours."""

from typing import Any

from dagster_postgres.storage import DagsterPostgresStorage

from lakehouse.orchestration.compat import keep_connections


class PostgresStorage(DagsterPostgresStorage):
    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> DagsterPostgresStorage:  # type: ignore[override]
        storage = super().from_config_value(inst_data, config_value)
        keep_connections(storage)
        return storage
