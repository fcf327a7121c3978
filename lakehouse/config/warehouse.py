"""The `warehouse:` section, one model for each engine."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_serializer, field_validator

from lakehouse.config.model import Deferred, Duration, Model, Secret

MemoryLimit = Annotated[str, StringConstraints(pattern=r"^\d+(\.\d+)? ?[MGT]i?B$")]

_CATALOG_TYPES = ("sql", "rest", "glue", "hive")
_SECRET_PROPERTY = re.compile(r"(secret|token|credential|password|key|key-id)$")


class DuckDBConfig(Model):
    type: Literal["duckdb"] = "duckdb"
    """A DuckDB file."""
    path: Deferred | None = None
    """The file. By default `warehouse.duckdb`, or `warehouse-ENV.duckdb` in an environment."""
    memory_limit: MemoryLimit | None = None
    """Such as `2GB`. Without one, DuckDB starts with little and gets more when it runs out."""


class PostgresConfig(Model):
    type: Literal["postgres"]
    """A Postgres server."""
    url: Deferred
    """The database, as `postgresql://user:password@host:port/database`."""


class GreenplumConfig(Model):
    type: Literal["greenplum"]
    """Greenplum or Cloudberry."""
    url: Deferred
    """The database, as `postgresql://user:password@host:port/database`."""
    pxf_server: Annotated[str, StringConstraints(pattern=r"^[\w.-]+$")] | None = None
    """The PXF server that reaches the lake. Without one, rows go through the coordinator by COPY."""
    pxf_timestamps: Literal["bigint", "timestamp"] = "bigint"
    """What this build of PXF makes of Parquet's 64-bit timestamps."""
    storage: Literal["heap", "append_optimized", "columnar"] = "heap"
    """How new tables are stored."""


class RedshiftConfig(Model):
    type: Literal["redshift"]
    """Amazon Redshift."""
    url: Deferred
    """The database, as `postgresql://user:password@host:port/database`."""
    iam_role: Deferred | None = None
    """The role that COPY reads the lake with. Without one, the cluster's default role."""


class IcebergConfig(Model):
    type: Literal["iceberg"]
    """Apache Iceberg tables, in a folder or a bucket."""
    catalog: dict[str, Any] = {}
    """PyIceberg's properties. By default the catalog is `iceberg.db`, and the tables are in the lake."""
    keep_snapshots: Duration = timedelta(days=3)
    """How long a table's former snapshots can still be read."""
    memory_limit: MemoryLimit | None = None
    """Such as `2GB`. Without one, DuckDB starts with little and gets more when it runs out."""

    @field_validator("catalog")
    @classmethod
    def _check_catalog(cls, written: dict[str, Any]) -> dict[str, Any]:
        kind = written.get("type", "sql")
        if kind not in _CATALOG_TYPES:
            raise ValueError(f"its `type` is one of {', '.join(_CATALOG_TYPES)}")
        if kind in ("rest", "hive") and "uri" not in written:
            raise ValueError(f"a {kind} catalog needs a `uri`")
        if kind == "sql" and not re.match(
            r"sqlite:///(?!:memory:).|postgresql|\$\{", str(written.get("uri", "${"))
        ):
            raise ValueError("write `uri` as sqlite:///FILE or postgresql://…, or set `type` to rest or hive")
        return _deferred("", written | {"type": kind})

    @field_serializer("catalog")
    def _show_catalog(self, catalog: dict[str, Any]) -> dict[str, str]:
        return {name: str(value) for name, value in catalog.items()}

    def properties(self) -> dict[str, Any]:
        return {"type": "sql"} | _resolved(self.catalog)


def _deferred(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _deferred(str(key), each) for key, each in value.items() if each is not None}
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return Secret(text) if _SECRET_PROPERTY.search(name) else Deferred(text)


def _resolved(value: Any) -> Any:
    return (
        {key: _resolved(each) for key, each in value.items()} if isinstance(value, dict) else value.resolve()
    )


WarehouseConfig = Annotated[
    DuckDBConfig | PostgresConfig | GreenplumConfig | RedshiftConfig | IcebergConfig,
    Field(discriminator="type"),
]
