"""What the Dagster UI shows for a table's day: counts, columns and causes, and no value of any row."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import dagster as dg

from lakehouse.config.project import Table
from lakehouse.core.columns import names
from lakehouse.core.columns.schema import Column, spell_path
from lakehouse.hiding import without_values
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import DataFile
from lakehouse.orchestration.compat import DATA_VERSION
from lakehouse.orchestration.markdown import as_plain_text
from lakehouse.orchestration.naming import asset_key, portal_link
from lakehouse.pipeline.outcomes import Cleaned, Extracted, Failed, Layer, Loaded
from lakehouse.transform.quality.profile import describe_column, describe_distinct

Passed = Extracted | Cleaned | Loaded
LAYERS = {Extracted: Layer.RAW, Cleaned: Layer.CLEAN, Loaded: Layer.WAREHOUSE}

_REJECTED_ROWS_SHOWN = 20
_NEXT_STEPS = {
    Layer.RAW: "Put the file or the source right, or the table's options. Then materialize the day again.",
    Layer.CLEAN: "Put the file or the table's options right, and materialize the day again. For rows of a "
    "database or an API that you have corrected, set `refresh` and `replace` in the launchpad.",
    Layer.WAREHOUSE: "Remove the cause, and materialize the day again.",
}


def materialization(outcome: Passed, lake: Lake) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(
        asset_key(LAYERS[type(outcome)], outcome.table),
        partition=outcome.manifest.ds.isoformat(),
        metadata={"dagster/partition_row_count": outcome.manifest.rows}
        | portal_link(outcome.table, outcome.manifest.ds)
        | _metadata(outcome, lake),
        tags={DATA_VERSION: outcome.manifest.version, "dagster/data_version_is_user_provided": "true"},
    )


def brief_materialization(outcome: Passed) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(
        asset_key(LAYERS[type(outcome)], outcome.table),
        partition=outcome.manifest.ds.isoformat(),
        metadata={"dagster/partition_row_count": outcome.manifest.rows},
        tags={DATA_VERSION: outcome.manifest.version},
    )


def failure_observation(table: Table[Any], layer: Layer, failed: Failed, lake: Lake) -> dg.AssetObservation:
    """The UI lays it over the day's last materialization, which describes an earlier revision."""
    where = f"{table} --date {failed.day}"
    metadata: dict[str, Any] = {
        "status": "failed. The warehouse keeps what it had of this day",
        "cause": without_values(failed.message, table),
        "next step": f"{_NEXT_STEPS[layer]} `lakehouse run {where}` shows the cause with its values.",
        **portal_link(table, failed.day),
    }
    if layer is Layer.CLEAN and (failure := lake.failure(table, failed.day).manifest):
        raw = lake.raw(table, failed.day).manifest
        metadata |= {"rejected": failure.rows} | _rejected_rows(table, failure.files, lake)
        metadata |= {"read": raw.rows} if raw else {}
        metadata |= {"files": ", ".join(each.name for each in raw.inputs[:20])} if raw and raw.inputs else {}
    return dg.AssetObservation(asset_key(layer, table), partition=failed.day.isoformat(), metadata=metadata)


def day_warnings(outcome: Cleaned) -> list[str]:
    return [without_values(warning, outcome.table) for warning in outcome.manifest.warnings]


def _metadata(outcome: Passed, lake: Lake) -> dict[str, Any]:
    if isinstance(outcome, Extracted):
        raw = outcome.manifest
        size = sum(file.bytes for file in raw.files)
        schema = (
            {"dagster/column_schema": dg.TableSchema.from_name_type_dict(raw.columns)} if raw.columns else {}
        )
        return {"state": raw.state, "revision": raw.revision, "origin": raw.origin, "bytes": size, **schema}
    clean = outcome.manifest
    top, *children = clean.tables
    notes = outcome.table.config.descriptions
    metadata: dict[str, Any] = {f"rows in {child.name}": child.rows for child in children}
    metadata |= {f"columns of {child.name}": _schema(child.columns, notes) for child in children}
    if isinstance(outcome, Loaded):
        shown = [column for column in top.columns if column.name not in (names.DELETED, names.ROW_HASH)]
        return metadata | {"dagster/column_schema": _schema(shown, notes), "changed": outcome.changed}
    metadata |= {
        "dagster/column_schema": _schema(top.columns, notes),
        "read": clean.read,
        "rejected": clean.rejected,
    }
    profile = [
        {"column": name, "nulls": each.nulls, "distinct": describe_distinct(each)}
        for name, each in clean.profile.items()
    ]
    metadata |= {"profile": _table(profile)} if profile else {}
    metadata |= {"warnings": "\n".join(day_warnings(outcome))} if clean.warnings else {}
    return metadata | _rejected_rows(outcome.table, clean.rejected_files, lake)


def _rejected_rows(table: Table[Any], files: Sequence[DataFile], lake: Lake) -> dict[str, Any]:
    batches = lake.read(files, [names.FILE, names.LINE, names.REASON])
    rows = (row for batch in batches for row in batch.slice(0, _REJECTED_ROWS_SHOWN).to_pylist())
    shown = [
        {"file": row[names.FILE], "line": row[names.LINE], "reason": without_values(row[names.REASON], table)}
        for row in islice(rows, _REJECTED_ROWS_SHOWN)
    ]
    return {"rejected rows": _table(shown)} if shown else {}


def _schema(columns: Iterable[Column], descriptions: dict[str, str]) -> dg.TableSchema:
    def described(column: Column) -> str | None:
        said, field = describe_column(column, descriptions), spell_path(column.path)
        return said and said.replace(f"(from {field})", f"(from {as_plain_text(field)})")

    return dg.TableSchema([dg.TableColumn(each.name, str(each.type), described(each)) for each in columns])


def _table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    """Dagster shows a table's cells as plain text."""
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], schema)
