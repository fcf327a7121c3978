"""What a Spark step's script uses: a session, the clean tables, and a way to publish its day."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import reduce
from typing import TYPE_CHECKING

import pyarrow as pa
from dagster_pipes import DAGSTER_PIPES_CONTEXT_ENV_VAR, PipesContext, open_dagster_pipes

from lakehouse.config.catalog import HiveConfig
from lakehouse.config.loader import load_project
from lakehouse.config.project import Step
from lakehouse.errors import UsageError
from lakehouse.lake.day_range import DayRange, DaysWanted
from lakehouse.lake.lake import open_lake
from lakehouse.lake.stored import find_stored
from lakehouse.steps.spark_output import OUTPUT_VARIABLE, require_spark

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

_DEFAULTS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.enabled": "false",  # It has no login.
    "spark.ui.showConsoleProgress": "false",
}
_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
_REQUIRED = {"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}
_NOT_A_STEP = "Run this script as a step: give its file in steps/ the option `spark:`, then `lakehouse run`."


class SparkStep:
    """What `spark_step` gives a script: its `day`, the `spark` session, the `pipes` context, and the lake."""

    def __init__(self, step: Step, pipes: PipesContext, spark: "SparkSession") -> None:
        self.spark = spark
        self.pipes = pipes
        self.day = date.fromisoformat(pipes.partition_key)
        self._project = step.project
        self._lake = open_lake(step.project)
        self._has_published = False

    def read(self, table: str, days: DaysWanted = None) -> "DataFrame":
        """A clean table as a DataFrame.

        Args:
            table: `SOURCE.TABLE`, or a child table such as `shop.orders__items`.
            days: One day, or the first and the last, with None for an open end. By default, the step's day.

        Example:
            step.read("shop.orders", days=(None, step.day))
        """
        wanted = DayRange.of(self.day if days is None else days).holds
        stored = find_stored(self._project, self._lake, table, "clean", wanted)
        # Spark cannot widen every type as it reads, so each shape of file is read as it is and then cast.
        shapes: dict[pa.Schema, list[str]] = {}
        for day in filter(wanted, stored.days):
            [schema] = stored.day_schemas[day]
            shapes.setdefault(schema, []).extend(self._url(file.key) for file in stored.days[day])
        whole = _spark_schema(stored.schema)
        frames = [
            self.spark.read.schema(_spark_schema(schema)).parquet(*files) for schema, files in shapes.items()
        ]
        if not frames:
            return self.spark.createDataFrame([], whole)
        return reduce(lambda some, more: some.union(more), (_as_schema(each, whole) for each in frames))

    def publish(self, frame: "DataFrame") -> None:
        """Replaces the step's day in the lake, once the script has succeeded. Call it once.

        Args:
            frame: The day's rows, of which there may be none. No column may be named `ds`.

        Example:
            step.publish(orders.groupBy("status").count())
        """
        if self._has_published:
            raise UsageError("A step publishes one table. Unite the frames, or add another step.")
        if "ds" in map(str.lower, frame.columns):
            raise UsageError("`ds` is the published table's day. Drop that column, or rename it.")
        self._has_published = True
        frame.write.parquet(self._url(self.pipes.get_extra(OUTPUT_VARIABLE)))

    def _url(self, key: str) -> str:
        url = self._lake.store.url(key)
        return f"file:{url}" if url.startswith("/") else url.replace("s3://", "s3a://", 1)


@contextmanager
def spark_step() -> Iterator[SparkStep]:
    """Starts Spark with the step's settings, and stops it at the end of the block.

    Example:
        with spark_step() as step:
            step.publish(step.read("shop.orders").groupBy("status").count())
    """
    require_spark()
    from pyspark.sql import SparkSession

    if DAGSTER_PIPES_CONTEXT_ENV_VAR not in os.environ:
        raise UsageError(_NOT_A_STEP)
    with open_dagster_pipes() as pipes:
        step = load_project(os.environ["LAKEHOUSE_PROJECT"]).steps[pipes.asset_key.removeprefix("steps/")]
        if not step.config.spark:
            raise UsageError(_NOT_A_STEP)
        settings = session_settings(step)
        if _LOOPBACK.items() <= settings.items():
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.appName(str(step)).config(map=dict(settings)).getOrCreate() as spark:
            yield SparkStep(step, pipes, spark)


def session_settings(step: Step) -> dict[str, str]:
    assert step.config.spark
    written, lake = step.config.spark.resolve(), step.project.settings.lake
    s3 = {
        "endpoint": lake.endpoint,
        "endpoint.region": lake.region,
        "access.key": lake.access_key_id,
        "secret.key": lake.secret_access_key,
    }
    settings = {f"spark.hadoop.fs.s3a.{name}": value.resolve() for name, value in s3.items() if value}
    if lake.endpoint:
        settings["spark.hadoop.fs.s3a.path.style.access"] = "true"
    if step.config.sql:
        settings["spark.sql.catalogImplementation"] = "hive"
        if isinstance(catalog := step.project.settings.catalog, HiveConfig):
            settings["spark.hadoop.hive.metastore.uris"] = catalog.url.resolve()
    if written["spark.master"].startswith("local"):
        settings |= _LOOPBACK
    return _DEFAULTS | settings | written | _REQUIRED


def _as_schema(frame: "DataFrame", schema: "StructType") -> "DataFrame":
    from pyspark.sql.functions import lit

    present = set(frame.columns)
    values = [frame[name] if name in present else lit(None) for name in schema.names]
    return frame.select(
        [value.cast(each.dataType).alias(each.name) for value, each in zip(values, schema, strict=True)]
    )


def _spark_schema(schema: pa.Schema) -> "StructType":
    from pyspark.sql.pandas.types import from_arrow_schema

    # Spark's time of day is optional, so it is read as microseconds since midnight, as the catalog has it.
    fields = [each.with_type(pa.int64()) if pa.types.is_time(each.type) else each for each in schema]
    return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)
