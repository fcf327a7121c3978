"""Commits a transaction's tables: at once where the catalog can, and elsewhere through a journal.

Nothing is locked. A commit holds only if the tables that it changes are as the transaction found them. Each
load changes the record of loads, so of two that race for one source, one starts again.
"""

import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby

from pydantic import TypeAdapter
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest, Table, TableIdentifier
from pyiceberg.table import update as ice
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.types import NestedField, StringType

from lakehouse.core.columns.names import ROW_ID, SEPARATOR
from lakehouse.destinations.iceberg.catalog import Catalog, Name, name_of, updated
from lakehouse.destinations.iceberg.data_files import id_range
from lakehouse.destinations.iceberg.draft import Draft
from lakehouse.destinations.iceberg.snapshots import expired, write_snapshot
from lakehouse.destinations.iceberg.storage import make_durable, new_stem, storage_errors
from lakehouse.destinations.sql.relations import OWN_SCHEMA
from lakehouse.errors import ConflictError, TransientError

JOURNAL, LOADS = (OWN_SCHEMA, "journal"), (OWN_SCHEMA, "loads")

_PENDING = "lakehouse.pending"  # The journal's property that names the file of an unfinished commit.
_WIPED = "lakehouse.wiped"  # Changes with each wipe, which deletes the files of unfinished loads too.
_ATTEMPTS = 20
_Plan = TypeAdapter(list[CommitTableRequest])


class LostRace(ConflictError):
    """Nothing of the transaction was committed, or ever will be."""


@dataclass
class Committer:
    """Writes the snapshots of changed tables, and has the catalog point to them."""

    catalog: Catalog
    kept_for: timedelta

    def commit(self, drafts: Sequence[Draft], source: bytes, *, wipe: bool = False) -> None:
        """With `wipe`, every earlier snapshot expires. `source` is as `Draft.source_of` gives it."""
        for attempt in range(_ATTEMPTS):
            journal = self.finish_pending()
            tables = self.catalog.load([each.name for each in drafts])
            with storage_errors():
                for draft in drafts:
                    _rebase(draft, tables.get(draft.name), source)
                steps = [(each, each.files) for each in drafts] if self.catalog.is_atomic else _steps(drafts)
                requests = list(self._requests(steps, wipe))
            try:
                if self.catalog.is_atomic:
                    self._send(requests, tables)
                else:
                    self._record(journal, requests)
                break
            except ConflictError:  # Perhaps only to another source, over the record of loads.
                time.sleep(random.uniform(0, 0.02 * attempt))
        else:
            raise TransientError("Other runs keep changing the Iceberg catalog first.")
        self.finish_pending()

    def _requests(
        self, steps: Sequence[tuple[Draft, Sequence[DataFile]]], wipe: bool
    ) -> Iterator[CommitTableRequest]:
        earlier: dict[Name, CommitTableRequest] = {}
        for draft, files in steps:
            metadata, creation = draft.table.metadata, draft.creation
            if first := earlier.get(draft.name):
                metadata, creation = updated(None if creation else metadata, first.updates, None), ()
            earlier[draft.name] = self._request(draft, metadata, creation, files, wipe=wipe)
            yield earlier[draft.name]

    def _request(
        self,
        draft: Draft,
        metadata: TableMetadata,
        creation: Sequence[ice.TableUpdate],
        files: Sequence[DataFile],
        *more: ice.TableUpdate,
        wipe: bool = False,
    ) -> CommitTableRequest:
        updates, schema = [*creation, *more], metadata.schema()
        if draft.schema.fields != schema.fields:
            schema = Schema(*draft.schema.fields, schema_id=max(x.schema_id for x in metadata.schemas) + 1)
            updates += [ice.AddSchemaUpdate(schema=schema), ice.SetCurrentSchemaUpdate(schema_id=-1)]
        snapshot = write_snapshot(draft.table.io, metadata, schema, files, keeps_rows=draft.keeps_rows)
        updates += [
            ice.AddSnapshotUpdate(snapshot=snapshot),
            ice.SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot.snapshot_id),
        ]
        old = expired(metadata, self.kept_for, snapshot.timestamp_ms)
        if wipe:
            old = {each.snapshot_id for each in metadata.snapshots}
            updates += [
                ice.RemoveSnapshotRefUpdate(ref_name=name) for name in metadata.refs if name != "main"
            ]
            updates.append(ice.SetPropertiesUpdate(updates={_WIPED: str(snapshot.snapshot_id)}))
        # The REST catalog of Iceberg 1.8 and before takes one snapshot for each such update.
        updates += [ice.RemoveSnapshotsUpdate(snapshot_ids=[each]) for each in sorted(old)]
        return CommitTableRequest(
            identifier=TableIdentifier(namespace=draft.name[:1], name=draft.name[1]),
            requirements=_unchanged(None if creation else metadata),
            updates=tuple(updates),
        )

    def _send(self, requests: Sequence[CommitTableRequest], tables: Mapping[Name, Table]) -> None:
        """A client that sends a request again after a lost reply is told of a conflict with itself."""
        try:
            self.catalog.commit(requests, tables)
        except TransientError:
            name = name_of(requests[0])
            if not _has_landed(requests[0], self.catalog.load([name]).get(name)):
                raise

    def _record(self, journal: Table | None, requests: list[CommitTableRequest]) -> None:
        """The point of no return: whichever run comes next carries out what is left of the plan."""
        columns = [NestedField(0, "unused", StringType())]
        draft = (
            Draft(JOURNAL, journal)
            if journal
            else Draft.create(self.catalog, JOURNAL, columns, by_month=False)
        )
        location = f"{draft.table.location()}/metadata/{new_stem(draft.table.metadata)}-plan.json"
        with storage_errors():
            with draft.table.io.new_output(location).create() as output:
                output.write(f"[{', '.join(each.model_dump_json() for each in requests)}]".encode())
            make_durable(location)
        self._set_pending(draft, location)

    def _set_pending(self, journal: Draft, location: str) -> None:
        pending = ice.SetPropertiesUpdate(updates={_PENDING: location})
        with storage_errors():
            request = self._request(journal, journal.table.metadata, journal.creation, [], pending)
        self._send([request], {})

    def finish_pending(self) -> Table | None:
        """Carries out the journal's plan, if it has one. Returns the journal as it is afterwards."""
        if self.catalog.is_atomic:
            return None
        for _ in range(_ATTEMPTS):
            journal = self.catalog.load([JOURNAL]).get(JOURNAL)
            if not (journal and (location := journal.properties.get(_PENDING))):
                return journal
            with storage_errors(), journal.io.new_input(location).open() as plan:
                requests = _Plan.validate_json(plan.read())
            with suppress(ConflictError):  # Another run is finishing it too.
                for request in requests:
                    self._carry_out(request, location)
                self._set_pending(Draft(JOURNAL, journal), "")
        raise TransientError("Other runs keep changing the Iceberg catalog first.")

    def _carry_out(self, request: CommitTableRequest, plan: str) -> None:
        name = name_of(request)
        found = self.catalog.load([name, JOURNAL])  # In this order, so the table has seen no later plan.
        if found[JOURNAL].properties.get(_PENDING) != plan:
            raise ConflictError("Another run has finished the commit.")
        table, is_new = found.get(name), isinstance(request.requirements[0], ice.AssertCreate)
        if _has_landed(request, table):
            return
        if table is None:
            if is_new:  # Or else it was dropped, which the next load notices.
                self._send([request], {})
        elif is_new:
            raise TransientError(f"Another program has created {'.'.join(name)} during a load. Drop it.")
        else:
            self._send([_onto(table.metadata, request)], {})


def _snapshot(request: CommitTableRequest) -> Snapshot:
    return next(each.snapshot for each in request.updates if isinstance(each, ice.AddSnapshotUpdate))


def _has_landed(request: CommitTableRequest, table: Table | None) -> bool:
    """Its snapshot may have expired since, and is then known as its successor's parent."""
    snapshots = table.metadata.snapshots if table else ()
    return any(_snapshot(request).snapshot_id in (x.snapshot_id, x.parent_snapshot_id) for x in snapshots)


def _unchanged(metadata: TableMetadata | None) -> tuple[ice.TableRequirement, ...]:
    if metadata is None:
        return (ice.AssertCreate(),)
    return (
        ice.AssertTableUUID(uuid=metadata.table_uuid),
        ice.AssertRefSnapshotId(ref="main", snapshot_id=metadata.current_snapshot_id),
        ice.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
    )


def _onto(metadata: TableMetadata, request: CommitTableRequest) -> CommitTableRequest:
    """A planned step prevails over what another engine, compacting perhaps, has committed meanwhile."""
    if request.requirements == _unchanged(metadata):
        return request
    place = {
        "parent_snapshot_id": metadata.current_snapshot_id,
        "sequence_number": metadata.next_sequence_number(),
        "timestamp_ms": max(int(time.time() * 1000), metadata.last_updated_ms + 1),
    }
    updates = tuple(
        ice.AddSnapshotUpdate(snapshot=each.snapshot.model_copy(update=place))
        if isinstance(each, ice.AddSnapshotUpdate)
        else each
        for each in request.updates
        if not isinstance(each, ice.RemoveSnapshotsUpdate)
    )
    return CommitTableRequest(
        identifier=request.identifier, requirements=_unchanged(metadata), updates=updates
    )


def _rebase(draft: Draft, table: Table | None, source: bytes) -> None:
    """Raises if the table has changed, other than by other sources' rows in a shared one."""
    if draft.creation and table is None:
        return
    if table and not draft.creation:
        if table.metadata_location == draft.table.metadata_location:
            return
        now, before = Draft(draft.name, table), set(draft.base_files)
        added, removed = [each for each in draft.files if each not in before], before - set(draft.files)
        if (
            draft.is_shared
            and (now.schema, table.properties) == (draft.table.schema(), draft.table.properties)
            and table.metadata.table_uuid == draft.table.metadata.table_uuid
            and all(draft.source_of(x) != source and x not in removed for x in before ^ set(now.files))
            and all(table.io.new_input(each.file_path).exists() for each in added)
        ):
            draft.table, draft.base_files = table, now.files
            draft.files = [each for each in now.files if each not in removed] + added
            return
    raise LostRace(f"Another run changed {draft} first.")


def _steps(drafts: Sequence[Draft]) -> list[tuple[Draft, list[DataFile]]]:
    """An order of commits in which no parent is ever seen without its children. The records come last."""
    steps: list[tuple[Draft, list[DataFile]]] = []
    ordered = sorted(drafts, key=lambda x: (x.name[0] == OWN_SCHEMA, x.name == LOADS, _path(x)))
    for _, group in groupby(ordered, lambda each: _path(each)[:2]):
        family = list(group)  # Parents sort before their children.
        if len(family) > 1 and any(map(_must_leave_first, family)):
            first = [(each, [x for x in each.files if x not in each.inserted]) for each in family[:-1]]
            family.reverse()
        else:
            first = [
                (each, each.base_files + [x for x in each.files if x in each.inserted])
                for each in reversed(family[1:])
            ]
        steps += first
        done = {each.name for each, files in first if set(files) == set(each.files)}
        steps += [(each, each.files) for each in family if each.name not in done]
    return steps


def _path(draft: Draft) -> list[str]:
    return [draft.name[0], *draft.name[1].split(SEPARATOR)]


def _must_leave_first(draft: Draft) -> bool:
    """Whether old and new rows cannot be shown together: a revised day reuses ids, or a type differs."""
    former = {each.name: each.field_id for each in draft.table.schema().fields}
    if any(former.get(each.name, each.field_id) != each.field_id for each in draft.schema.fields):
        return True
    if ROW_ID not in former or not draft.inserted:
        return False
    old = id_range(set(draft.base_files) - set(draft.files), former[ROW_ID])
    new = id_range(draft.inserted, former[ROW_ID])
    return max(old.start, new.start) < min(old.stop, new.stop)
