"""Writes a query's result for a day to a file, or into a table of another database."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from threading import Event
from typing import Any

import pyarrow as pa

from lakehouse.config.project import Step
from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.errors import DataError
from lakehouse.hiding import hiding_values
from lakehouse.lake.lake import open_lake
from lakehouse.privacy.reads import record_query
from lakehouse.privacy.sensitive_results import unnamed_sensitive
from lakehouse.steps.export.files import export_file
from lakehouse.steps.results import query_result
from lakehouse.steps.statements import with_literals
from lakehouse.steps.variables import Variables


def run_export(step: Step, variables: Variables, stopping: Event) -> dict[str, Any]:
    """Returns the step's metadata."""
    config, project, lake = step.config.export, step.project, open_lake(step.project)
    assert config
    rows = 0
    with hiding_values(project.tables), open_warehouse(project, lake) as warehouse:
        query = with_literals(config.query, variables, warehouse.literal)
        with closing(query_result(warehouse, query)) as result:
            first = next(result)
            left_out = unnamed_sensitive(project, lake, query, first.schema.names)
            if len(left_out) == first.num_columns:
                raise DataError("The query gives no column, or only `sensitive` ones that it does not name.")
            record_query(lake, query, f"export by {step}")

            def batches() -> Iterator[pa.RecordBatch]:
                nonlocal rows
                for batch in chain([first], result):
                    if stopping.is_set():
                        raise DataError("The export was interrupted.")
                    rows += len(batch)
                    yield batch.drop_columns(left_out)
                warehouse.close()  # Loads need not wait for an upload.

            if config.table:
                from lakehouse.steps.export.database import export_table

                place = export_table(step, config, variables, batches())
            else:
                place = export_file(step, config, variables, batches())
    withheld = {"sensitive columns left out": ", ".join(left_out)} if left_out else {}
    return {"to": place, "dagster/row_count": rows, **withheld}
