"""The options of `lakehouse.yaml`."""

from datetime import timedelta
from typing import Any

from pydantic import Field, field_validator

from lakehouse.config.alerts import AlertsConfig
from lakehouse.config.catalog import CatalogConfig
from lakehouse.config.model import Cron, Deferred, Duration, Model, Secret, StartDate, Zone
from lakehouse.config.portal import PortalConfig
from lakehouse.config.s3 import S3Access
from lakehouse.config.warehouse import DuckDBConfig, WarehouseConfig


class LakeConfig(S3Access):
    url: Deferred | None = None
    """A folder, or `s3://bucket/prefix`. By default `lake`, or `lake-ENV` in an environment."""

    @field_validator("url")
    @classmethod
    def _check_scheme(cls, url: Deferred | None) -> Deferred | None:
        if url and "://" in url.written and not url.written.startswith(("s3://", "${")):
            raise ValueError("a lake is a folder or s3://bucket/prefix")
        return url


class Maintenance(Model):
    vacuum: Cron = "30 3 * * 0"
    """When to vacuum and analyze the warehouse's tables."""
    cleanup: Cron = "45 3 * * *"
    """When to remove what killed runs left in the lake and the warehouse."""
    freshness: Duration = Field(default=timedelta(minutes=10), ge=timedelta(seconds=1))
    """How often to look for stale tables. Each look connects to the warehouse."""


class Settings(Model):
    start_date: StartDate
    """The first day. It also takes every earlier row of a database table."""
    timezone: Zone = "UTC"
    """Where a day begins, such as `Europe/Berlin`."""
    lake: LakeConfig = Field(default_factory=LakeConfig)
    """Where the Parquet files go."""
    warehouse: WarehouseConfig = Field(default_factory=DuckDBConfig)
    """Where the tables go. By default, a DuckDB file."""
    catalog: CatalogConfig | None = None
    """Where to register the lake's tables for Spark, Trino or Athena."""
    dbt_project: str = "dbt_project"
    """The folder that holds `dbt_project.yml`."""
    privacy_key: Secret | None = None
    """Keys the hashes of masked fields and erased keys. By default `LAKEHOUSE_PRIVACY_KEY`."""
    maintenance: Maintenance = Field(default_factory=Maintenance)
    """When the maintenance jobs run."""
    alerts: AlertsConfig | None = None
    """Whom to tell of failures."""
    portal: PortalConfig = Field(default_factory=PortalConfig)
    """The portal's address, and its limit on uploads."""

    @field_validator("warehouse", mode="before")
    @classmethod
    def _default_to_duckdb(cls, warehouse: Any) -> Any:
        return {"type": "duckdb", **warehouse} if isinstance(warehouse, dict) else warehouse
