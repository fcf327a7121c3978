"""Every place that removes a file or a row, with the evidence that it rests on.

A new one fails this test until it is listed. Before listing it, make sure that no lost record, error page or
wrong clock can lead there: commands that write call `refuse_losses` first.
"""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "lakehouse"

REMOVALS = {
    "The means, which the others call": """
        lake/folder_store.py:delete lake/s3_store.py:delete lake/partition.py:withdraw
        destinations/sql/target_tables.py:empty destinations/sql/table_writer.py:delete_day
        destinations/sql/table_writer.py:delete_children destinations/sql/table_writer.py:delete
        destinations/sql/table_writer.py:delete_rows
    """,
    "A committed record replaces them, and raw's former rows are kept as a revision": """
        lake/partition.py:_remove_unlisted pipeline/clean/day_cleaning.py:publish
        pipeline/extract/refreshes.py:extracting
        pipeline/extract/files/growing.py:_save pipeline/extract/files/originals.py:note_taken
        steps/spark_output.py:run_spark_script lake/log_record.py:finish
    """,
    "It takes back a difference that a sweep found, or a note on a raw file that is gone": """
        pipeline/sweep/comparison.py:spare pipeline/sweep/checksums.py:learn pipeline/sweep/repairs.py:store
        pipeline/sweep/repairs.py:_with_versions pipeline/sweep/repairs.py:_with_rows
    """,
    "A published day supersedes the rows, and is no older than the one that was loaded": """
        destinations/sql/modes/keyed.py:load_keyed destinations/sql/modes/merge_plan.py:make_room
        destinations/sql/modes/keyless.py:append destinations/sql/modes/keyless.py:replace
        destinations/sql/records.py:continue_load destinations/sql/modes/succession.py:_replace
        destinations/sql/modes/unchanged.py:move_earlier
    """,
    "The table is filled again in the same transaction, and clean has every day that it held": """
        destinations/sql/table_load.py:_take_over destinations/sql/table_load.py:_empty
        destinations/sql/records.py:forget destinations/sql/target_tables.py:adopt
    """,
    "The user has dropped part of the table, or asked to erase, remask or accept a loss": """
        destinations/plugin.py:rebuild destinations/sql/table_load.py:start_afresh
        destinations/sql/records.py:create privacy/rewriting.py:delete_originals
        privacy/orphan_files.py:delete pipeline/clean/recleaning.py:_fall_back
        destinations/sql/engines/duckdb.py:wipe pipeline/repair/recovery.py:carry_out
        pipeline/repair/rebuild.py:build_on_raw orchestration/run_history.py:delete_erased_runs
        orchestration/compat.py:delete_output
    """,
    "A published revision has every one of its rows": """
        pipeline/clean/revisions.py:_drop lake/raw_day.py:_keep
    """,
    "The user has asked for other columns, and a rebuild has left these empty": """
        destinations/sql/warehouse.py:drop_columns destinations/sql/engines/engine.py:drop_column
    """,
    "Iceberg's means of doing what the others' statements, or the user's own, ask for": """
        destinations/iceberg/row_edits.py:parse destinations/iceberg/row_edits.py:apply
        destinations/iceberg/catalog.py:drop destinations/iceberg/storage.py:delete_files
    """,
    "No snapshot lists it, and whoever was writing it has lost its commit; or it is DuckDB's scratch": """
        destinations/iceberg/engine.py:commit destinations/iceberg/engine.py:transaction
        destinations/iceberg/engine.py:close destinations/iceberg/engine.py:drop_abandoned
    """,
    "The user has undone adding this file, and the change keeps its text": "portal/changing/saving.py:save",
    "It was never committed, and a writer that is still at work starts again": """
        lake/partition.py:_clean_up lake/folder_store.py:discard lake/folder_store.py:discard_uploads
        lake/folder_store.py:copy
        orchestration/maintenance.py:cleanup destinations/sql/engines/duckdb.py:drop_abandoned
        destinations/sql/engines/redshift.py:drop_abandoned
    """,
    "It takes a table out of our own publication, and removes no row": "sources/sql/pgoutput/log.py:_tidy",
    "An export replaces its own earlier result": """
        steps/export/database.py:export_table sources/files/locations/folder.py:put
    """,
    "It is temporary, or is written again at once": """
        portal/changing/saving.py:write_whole
        lake/manifest_cache.py:_save destinations/catalog/hive.py:set_columns
        destinations/sql/grants.py:update_grants destinations/sql/records.py:save_layout
        destinations/sql/modes/full_days.py:_drop_repeats destinations/sql/modes/full_days.py:meet
        destinations/sql/modes/unchanged.py:find destinations/sql/modes/unchanged.py:_drop
        destinations/sql/engines/engine.py:_recycle destinations/sql/engines/engine.py:transaction
        destinations/sql/engines/postgres.py:_recycle destinations/sql/engines/redshift.py:retype
        destinations/sql/engines/redshift_copy.py:session destinations/sql/modes/succession.py:_note_new_keys
    """,
}

_CALL = re.compile(
    r"((?<!\bnp)\._?(delete\w*|empty|withdraw|discard_uploads|drop_table|unlink|rmdir)|rmtree|"
    r"(\bos|destination)\.remove)$"
)
_STATEMENT = re.compile(r"\b(DELETE FROM|TRUNCATE |DROP (TABLE|COLUMN|SCHEMA))|^delete_objects?$")


def removes(node):
    if isinstance(node, ast.Call):
        return bool(_CALL.search(ast.unparse(node.func)))
    return isinstance(node, ast.Constant) and bool(_STATEMENT.search(str(node.value)))


def removals(package):
    for path in package.rglob("*.py"):
        for definition in ast.parse(path.read_bytes()).body:
            for each in definition.body if isinstance(definition, ast.ClassDef) else [definition]:
                if isinstance(each, ast.FunctionDef) and any(map(removes, ast.walk(each))):
                    yield f"{path.relative_to(package).as_posix()}:{each.name}"


def test_every_removal_is_listed_with_its_evidence():
    assert set(removals(PACKAGE)) == {place for places in REMOVALS.values() for place in places.split()}


@pytest.mark.parametrize(
    "code",
    ["self._lake.store.delete(keys)", "engine.execute(f'DELETE FROM {table}')", "shutil.rmtree(folder)"],
)
def test_a_new_removal_is_found(tmp_path, code):
    (tmp_path / "new.py").write_text(f"class A:\n    def tidy(self):\n        {code}")
    assert list(removals(tmp_path)) == ["new.py:tidy"]
