"""The load of `dlt_pipeline.py` as assets of dagster-dlt. It runs in dlt's environment."""

import json
import os
from collections.abc import Iterator
from typing import Any

import dagster as dg
import dlt
from dagster_dlt import DagsterDltResource, dlt_assets
from dlt_pipeline import prepared

pipeline, rows, file_format = prepared(json.loads(os.environ["BENCHMARK_JOB"]))


@dlt_assets(dlt_source=dlt.source(lambda: rows, name="benchmark")(), dlt_pipeline=pipeline)
def load(context: dg.AssetExecutionContext, loader: DagsterDltResource) -> Iterator[Any]:
    yield from loader.run(context, loader_file_format=file_format)


defs = dg.Definitions([load], resources={"loader": DagsterDltResource()}, executor=dg.in_process_executor)
