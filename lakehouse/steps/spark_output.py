"""Runs a Spark step's script, and commits what it wrote only once it has succeeded."""

import uuid
from collections.abc import Callable
from importlib.util import find_spec
from threading import Event
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse.config.project import Step
from lakehouse.config.project_secrets import remember_secrets
from lakehouse.errors import DataError, SetupError
from lakehouse.lake.derived import DerivedManifest, derived_day
from lakehouse.lake.lake import open_lake
from lakehouse.lake.parquet import FileWriter
from lakehouse.lake.store import Store
from lakehouse.steps.script import run_script
from lakehouse.steps.statements import TYPES_VARIABLE
from lakehouse.steps.variables import Variables

OUTPUT_VARIABLE = "_output"
_BATCH_ROWS = 50_000


def require_spark() -> None:
    if find_spec("pyspark") is None:
        raise SetupError("A Spark step needs PySpark. Install it with: pip install 'lakehouse[spark]'")


def run_spark_script(
    step: Step, variables: Variables, run_id: str, log: Callable[[str], None], stopping: Event
) -> dict[str, Any]:
    require_spark()
    remember_secrets(step.project)  # So that this process knows which to keep out of the script's log.
    if step.config.sql:
        kinds = {name: type(value).__name__ for name, value in variables.items()}
        return run_script(step, variables | {TYPES_VARIABLE: kinds}, run_id, log, stopping)
    lake, day = open_lake(step.project), variables["ds"]
    store, attempts = lake.store, f"_spark/{step.name}/{day}"
    folder = f"{attempts}/{uuid.uuid4().hex}"
    with derived_day(lake, step, day) as partition:
        abandoned = list(store.sizes(attempts))
        try:
            metadata = run_script(step, variables | {OUTPUT_VARIABLE: folder}, run_id, log, stopping)
            written = sorted(key for key in store.sizes(folder) if key.endswith(".parquet"))
            if not written:
                raise DataError(f"{step.config.script} published nothing. Call `publish`, even with no rows.")
            writer = partition.writer()
            for key in written:
                _copy_rows(store, key, writer)
            manifest = partition.commit(
                DerivedManifest(
                    source="steps",
                    table=step.name,
                    ds=day,
                    files=writer.finish(),
                    columns=writer.columns,
                    origin=step.config.file,
                    run_id=run_id,
                )
            )
        finally:
            store.delete(list(store.sizes(folder)))
    store.delete(abandoned)  # Whoever wrote these began before this commit, so can no longer win.
    return metadata | {"dagster/row_count": manifest.rows}


def _copy_rows(store: Store, key: str, writer: FileWriter) -> None:
    """Spark's many files become a few of the lake's usual size and encoding, each with its checksum."""
    with store.filesystem().open_input_file(key) as stream:
        parquet = pq.ParquetFile(stream)
        if not parquet.metadata.num_rows:
            writer.write(pa.RecordBatch.from_pylist([], parquet.schema_arrow.remove_metadata()))
        for batch in parquet.iter_batches(_BATCH_ROWS):
            writer.write(batch.replace_schema_metadata())
