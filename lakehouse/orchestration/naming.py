"""The asset keys, names and partitions of a project's definitions in Dagster."""

from collections.abc import Callable
from datetime import date
from typing import Any

import dagster as dg

from lakehouse.config.project import Project, Source, Table
from lakehouse.pipeline.outcomes import Layer


def asset_key(layer: Layer, table: Table[Any]) -> dg.AssetKey:
    return prefixed_key(table.source.project, layer.value, _ascii(table.source.name), _ascii(table.name))


def prefixed_key(project: Project, *path: str) -> dg.AssetKey:
    return dg.AssetKey([project.prefix, *path] if project.prefix else path)


def portal_link(table: Table[Any], day: date | None = None) -> dict[str, Any]:
    """Metadata that leads to the rows, which Dagster does not store."""
    return {"portal": dg.MetadataValue.url(table.source.project.settings.portal.link(str(table), day))}


def dagster_name(project: Project, name: str) -> str:
    """For an op, job, schedule, sensor, group or pool."""
    return f"{project.prefix}_{_ascii(name)}" if project.prefix else _ascii(name)


def step_name(source: Source[Any]) -> str:
    return dagster_name(source.project, f"load_{_ascii(source.name)}")


def job_name(source: Source[Any]) -> str:
    return f"{step_name(source)}_job"


def sweep_name(table: Table[Any]) -> str:
    return dagster_name(table.source.project, f"sweep_{_ascii(table.source.name)}__{_ascii(table.name)}")


def source_name(source: Source[Any], suffix: str = "") -> str:
    return dagster_name(source.project, source.name) + suffix


def daily_partitions(project: Project, start: date) -> dg.DailyPartitionsDefinition:
    """Includes today, which is extracted while it is still open."""
    zone = project.settings.timezone
    return dg.DailyPartitionsDefinition(start_date=start.isoformat(), timezone=zone, end_offset=1)


def asset_job(name: str, assets: dg.AssetsDefinition) -> Any:
    """In one process, since starting another would take longer than a small day does."""
    return dg.define_asset_job(name, [assets], executor_def=dg.in_process_executor)


def project_sensor(
    project: Project, name: str, seconds: float, job: Any = None
) -> Callable[[Any], dg.SensorDefinition]:
    """`dg.sensor` with the project's prefix, and turned on from the start."""
    return dg.sensor(
        name=dagster_name(project, name),
        job=job,
        minimum_interval_seconds=int(seconds),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def _ascii(name: str) -> str:
    """Dagster takes nothing else."""
    return name if name.isascii() else name.encode("punycode").decode().replace("-", "_")
