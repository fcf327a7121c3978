"""Finishes erasures that a crash has interrupted, or that a run at the same time has slipped past.

No lock is taken, since one in a bucket would outlive a killed holder. Every step is a conditional write
that can be repeated, so any number of processes may do this at once.
"""

from collections.abc import Collection, Iterator
from typing import Any

from lakehouse.config.project import Table
from lakehouse.core.redaction import redact
from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.errors import ConflictError, DataError
from lakehouse.lake.lake import Lake
from lakehouse.lake.races import RACES_TO_LOSE
from lakehouse.pipeline.outcomes import Failed, Outcome, Warned
from lakehouse.privacy import audit
from lakehouse.privacy.policy import PolicyFile


def has_unfinished_erasure(table: Table[Any], lake: Lake) -> bool:
    policy = PolicyFile(lake.store, table).read()
    if policy.unfinished:
        return policy.masks == table.config.mask  # Masks are changed for good only at the user's word.
    raws = lake.raw_days(table).values() if policy.erasures else ()
    return any(raw.erasures < policy.erasures for raw in raws)


def finish_erasure(table: Table[Any], lake: Lake, warehouse: Warehouse, load_id: str) -> Iterator[Outcome]:
    """A run that goes on storing days from before the erasure does this itself when it ends."""
    from lakehouse.pipeline.repair.rebuild import build_on_raw, erase_from_raw

    for attempt in range(1, RACES_TO_LOSE + 1):
        if not has_unfinished_erasure(table, lake):
            return
        try:
            if erase_from_raw(table, lake, policy := PolicyFile(lake.store, table).read()):
                yield from build_on_raw([table], {table: policy}, lake, warehouse, load_id, force=False)
        except ConflictError:
            if attempt == RACES_TO_LOSE:
                raise


def resume_erasures(
    tables: Collection[Table[Any]], lake: Lake, warehouse: Warehouse, load_id: str
) -> Iterator[Warned]:
    """What a run does before its first day and after its last."""
    unfinished = list(lake.store.map(lambda table: has_unfinished_erasure(table, lake), tables))
    for table, is_unfinished in zip(tables, unfinished, strict=True):
        if is_unfinished:
            try:
                for outcome in finish_erasure(table, lake, warehouse, load_id):
                    if isinstance(outcome, Failed):
                        yield Warned(str(table), f"{outcome.day}: {outcome.message}")
            except DataError as error:
                yield Warned(str(table), redact(f"An erasure cannot be finished. {error}"))
            else:
                audit.record(lake.store, "forget", table, f"finished, load {load_id}")
                yield Warned(str(table), "This run has finished an erasure that was under way.")
