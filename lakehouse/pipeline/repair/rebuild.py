"""Rebuilds clean and the warehouse from raw: for `lakehouse rebuild`, and after raw has been rewritten."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.redaction import redact
from lakehouse.destinations.counts import RowCounts
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import LakehouseError
from lakehouse.lake.lake import Lake
from lakehouse.lake.log_record import flush_log
from lakehouse.lake.races import despite_races
from lakehouse.pipeline.cataloguing import catalog_warnings
from lakehouse.pipeline.clean.recleaning import Recleaning
from lakehouse.pipeline.clean.retyping import infer_columns
from lakehouse.pipeline.clean.stored_keys import days_without_id_types
from lakehouse.pipeline.outcomes import Checked, Cleaned, Failed, Layer, Loaded, Outcome, Warned
from lakehouse.pipeline.repair.losses import refuse_losses
from lakehouse.pipeline.repair.moving import follow_moves
from lakehouse.pipeline.repair.recovery import Recovery
from lakehouse.pipeline.repair.wrong_clock import MistimedDays
from lakehouse.pipeline.survey import Survey
from lakehouse.privacy import audit
from lakehouse.privacy.erasing import Erasure
from lakehouse.privacy.key import open_key
from lakehouse.privacy.orphan_files import OrphanFiles
from lakehouse.privacy.policy import Policy, PolicyFile
from lakehouse.privacy.remasking import remask_raw
from lakehouse.transform.quality.built_in import duplicate_keys


def rebuild(
    tables: Sequence[Table[Any]],
    lake: Lake,
    warehouse: Warehouse,
    load_id: str,
    *,
    remask: bool = False,
    retype: bool = False,
    recover: bool = False,
    accept_loss: bool = False,
    trust_clock: bool = False,
) -> Iterator[Outcome]:
    """Cleans every raw day of one source's tables again, then replaces their warehouse tables at once."""
    with warehouse:
        surveys = [Survey.take(table, lake, warehouse) for table in tables]
    for table in tables:
        lake.record(table)  # Refuses other settings before anything is written.
    if recover or accept_loss:
        for recovery in [Recovery(survey, accept_loss=accept_loss) for survey in surveys]:
            yield from recovery.carry_out()
    for survey in surveys:
        refuse_losses(survey.again())
    for survey in surveys if trust_clock else ():
        yield from MistimedDays(survey.again()).repair(None, load_id)
    for table in tables:
        lake.clean_summaries(table)  # Refuses a newer format.
        if not remask:
            PolicyFile(lake.store, table).read_if_masks_agree()
    flush_log(lake.store, tables)
    yield from follow_moves(tables, lake, warehouse)
    rewritten = {}
    for table in tables:
        file = PolicyFile(lake.store, table)
        policy, masks = file.read(), table.config.mask
        # Raw holds erased rows only after a crash, or if it came back from a backup.
        is_rewritten = despite_races(partial(erase_from_raw, table, lake, policy))
        if remask and (masks or policy.masks):
            file.set(unfinished="rebuild --remask")
            listed = ", ".join(f"{name}: {masks.get(name, 'no longer')}" for name in policy.masks | masks)
            audit.record(lake.store, "remask", table, listed)
            yield from (Warned(str(table), warning) for warning in remask_raw(table, lake))
            is_rewritten = True
        if is_rewritten:
            rewritten[table] = policy
        audit.record(lake.store, "rebuild", table, f"load {load_id}")
        for change in infer_columns(table, lake, warehouse.limits) if retype else ():
            yield Warned(str(table), change)
    yield from build_on_raw(tables, rewritten, lake, warehouse, load_id, force=True, accept_loss=accept_loss)


def erase_from_raw(table: Table[Any], lake: Lake, policy: Policy) -> bool:
    """Returns whether the layers above raw have yet to follow."""
    if not policy.erased:
        return bool(policy.unfinished)
    erasure = Erasure(table, lake, policy, open_key(table.source.project, lake.store))
    if has_work := bool(erasure.findings or erasure.originals):
        PolicyFile(lake.store, table).change(
            lambda now: now.model_copy(update={"unfinished": now.unfinished or "forget"})
        )
    erasure.carry_out()
    return has_work or bool(policy.unfinished)


def build_on_raw(
    tables: Sequence[Table[Any]],
    rewritten: Mapping[Table[Any], Policy],
    lake: Lake,
    warehouse: Warehouse,
    load_id: str,
    *,
    force: bool,
    accept_loss: bool = False,
) -> Iterator[Outcome]:
    """Cleans the tables' raw days (with `force`, all of them), then rebuilds their warehouse tables.

    `rewritten` are the tables that were erased or remasked. Their orphan files and deleted rows are wiped.
    """
    with warehouse:
        for table in tables:
            refuse_losses(Survey.take(table, lake, warehouse))
    orphans = [OrphanFiles(table, lake) for table in rewritten]
    records = {table: lake.record(table) for table in tables}
    cleaned, given_up = [], set()
    for table in tables:
        recleaning = Recleaning(table, lake, warehouse.limits, force, table in rewritten)
        for outcome in recleaning.run_all():
            cleaned += [outcome] if isinstance(outcome, Cleaned) else []
            if isinstance(outcome, Failed) and (accept_loss or table in rewritten):
                given_up.add((table, outcome.day))
            yield outcome
        for day in days_without_id_types(lake, table):  # A later day has changed the key.
            yield from (
                each for each in replace(recleaning, force=True).run(day) if not isinstance(each, Cleaned)
            )
    for each in orphans:
        each.delete()
    with warehouse:
        counts = warehouse.rebuild(tables, load_id, given_up)
        if rewritten:
            warehouse.wipe_deleted_rows(list(rewritten))
        changed = [table for table in tables if force and records[table].needs_rebuild]
        leftovers = [each for table in changed for each in _drop_retired(table, lake, warehouse)]
    yield from leftovers
    for table in changed:
        despite_races(lambda: lake.record(table).finish_rebuild())  # noqa: B023
    for table, policy in rewritten.items():
        PolicyFile(lake.store, table).change(partial(_finished, table, policy))
    unreported = dict(counts)
    for table, manifest in ((each.table, each.manifest) for each in cleaned):
        yield Loaded(table, manifest, True, unreported.pop(table, RowCounts()))
        conflicts = counts[table].conflicts[manifest.ds]
        yield Checked(
            table, Layer.WAREHOUSE, manifest.ds, duplicate_keys(table, manifest.ds, conflicts, lake)
        )
    if (project := tables[0].source.project).settings.catalog:
        yield from catalog_warnings(project, tables, load_id)


def _drop_retired(table: Table[Any], lake: Lake, warehouse: Warehouse) -> Iterator[Warned]:
    """Each in a transaction of its own, since a view or an index may stand in the way."""
    if not (retired := lake.record(table).retired):
        return
    used: dict[str, set[str]] = {}
    for flat in (flat for clean in lake.clean_summaries(table).values() for flat in clean.tables):
        used.setdefault(flat.name, set()).update(column.name for column in flat.columns)
    for name, columns in retired.items():
        unused = set(columns) - used.get(name, set())
        try:
            warehouse.drop_columns(table, name, unused if name in used or name == table.name else None)
        except LakehouseError as error:
            listed = ", ".join(sorted(unused))
            yield Warned(str(table), redact(f"{name} keeps the empty columns {listed}. {error}"))


def _finished(table: Table[Any], applied: Policy, now: Policy) -> Policy:
    """An erasure that has been asked for meanwhile is still unfinished."""
    unfinished = now.unfinished if now.erasures > applied.erasures else None
    return now.model_copy(update={"masks": table.config.mask, "unfinished": unfinished})
