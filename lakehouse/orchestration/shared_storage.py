"""Keeps a deployment from writing its data to a container's disk, which is private and short-lived."""

import os
from contextlib import suppress

from lakehouse.config.project import Project
from lakehouse.errors import LakehouseError, UsageError


def check_shared_storage(project: Project) -> None:
    if not os.environ.get("LAKEHOUSE_REQUIRE_SHARED_STORAGE"):
        return
    remedies = []
    if _has_local_lake(project):
        remedies.append("set `lake.url` to s3://bucket/prefix")
    if project.settings.warehouse.type == "duckdb":
        remedies.append("set `warehouse.type` to postgres, greenplum or redshift")
    if _has_local_catalog(project):
        remedies.append("set `warehouse.catalog` to one on a server, with its `warehouse` in a bucket")
    if remedies:
        raise UsageError(
            "A deployment cannot keep data on its own disk: other machines would not see it, and the next "
            f"release would lose it. In lakehouse.yaml, {' and '.join(remedies)}."
        )


def _has_local_catalog(project: Project) -> bool:
    if (warehouse := project.settings.warehouse).type != "iceberg":
        return False
    with suppress(LakehouseError):
        given = warehouse.properties()
        is_sqlite = given["type"] == "sql" and given.get("uri", "sqlite").startswith("sqlite")
        return is_sqlite or (
            given["type"] != "rest"
            and not given.get("warehouse", "s3").startswith(("s3", "gs:", "abfs", "hdfs:"))
        )
    return False


def _has_local_lake(project: Project) -> bool:
    if (url := project.settings.lake.url) is None:
        return True
    with suppress(LakehouseError):  # Its variable is not set yet while an image is being built.
        return not url.resolve().startswith("s3://")
    return False
