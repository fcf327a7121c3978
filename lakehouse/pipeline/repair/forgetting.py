"""Erases rows from every layer. After a crash, the next run finishes the work."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lakehouse.config.project import Table
from lakehouse.destinations.sql.warehouse import Warehouse, open_warehouse
from lakehouse.errors import ConflictError
from lakehouse.lake.lake import Lake
from lakehouse.lake.log_record import flush_log
from lakehouse.pipeline.outcomes import Outcome
from lakehouse.pipeline.repair.erasures import finish_erasure
from lakehouse.pipeline.repair.losses import refuse_losses
from lakehouse.pipeline.repair.rebuild import build_on_raw
from lakehouse.pipeline.survey import Survey
from lakehouse.privacy import audit
from lakehouse.privacy.erasing import Erasure
from lakehouse.privacy.key import open_key
from lakehouse.privacy.policy import PolicyFile
from lakehouse.privacy.request import erasure_for
from lakehouse.privacy.rewriting import stored_revisions


class Forgetting:
    """One `lakehouse forget`. The constructor only finds the rows; `carry_out` erases them."""

    def __init__(self, table: Table[Any], where: Mapping[str, str], lake: Lake, *, is_trial: bool) -> None:
        self._table = table
        self._lake = lake
        self._columns = ", ".join(where)
        with open_warehouse(table.source.project, lake) as warehouse:
            refuse_losses(Survey.take(table, lake, warehouse))
        flush_log(lake.store, [table])
        self._file = PolicyFile(lake.store, table)
        policy = self._file.read_if_masks_agree()
        key = open_key(table.source.project, lake.store, is_trial=is_trial)
        revisions = stored_revisions(table, lake)
        self._request = erasure_for(table, lake, revisions, where, key)
        self._policy = policy.with_erasure(self._request)
        self.erasure = Erasure(table, lake, self._policy, key, revisions)
        self.has_work = bool(self.erasure.findings or policy.unfinished)

    def carry_out(self, warehouse: Warehouse, load_id: str) -> Iterator[Outcome]:
        table, lake, erasure = self._table, self._lake, self.erasure
        # Saved first, since the rows that lead to the keys are about to go.
        self._file.change(lambda policy: policy.with_erasure(self._request))
        days = {finding.revision.manifest.ds for finding in erasure.findings}
        found = f"{erasure.rows:,} raw rows on {len(days):,} days, {len(erasure.originals):,} original files"
        audit.record(lake.store, "forget", table, f"began, by {self._columns}: {found}")
        with suppress(ConflictError):  # A run has changed a day since it was examined.
            erasure.carry_out()
            yield from build_on_raw([table], {table: self._policy}, lake, warehouse, load_id, force=False)
        yield from finish_erasure(table, lake, warehouse, load_id)
        audit.record(lake.store, "forget", table, f"finished, load {load_id}")
