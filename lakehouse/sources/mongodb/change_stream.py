"""`capture: log` for MongoDB."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from bson import Timestamp
from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from lakehouse.config.project import Table
from lakehouse.core.streams import BATCH_BYTES, prefetch
from lakehouse.errors import TransientError
from lakehouse.sources.capture.change_log import (
    ChangeLog,
    Event,
    Outdated,
    Position,
    PositionLostError,
    Reached,
    Snapshot,
)
from lakehouse.sources.mongodb.changes import RAW, Pending, needs_images
from lakehouse.sources.mongodb.connection import (
    LOST_SNAPSHOT_CODES,
    Document,
    has_snapshots,
    translating_errors,
)
from lakehouse.sources.mongodb.plan import Plan

if TYPE_CHECKING:
    from lakehouse.sources.mongodb.reader import MongoReader

_UNAUTHORIZED, _HISTORY_LOST = 13, 286
_MONGODB_6 = 17
_IMAGES = "changeStreamPreAndPostImages"
_WRITES = ("insert", "update", "replace", "delete")
_ENDINGS = ("dropDatabase", "invalidate")
_BATCH_EVENTS, _MOST_EVENTS = 5000, 50_000


class ChangeStream(ChangeLog):
    """A position is a cluster time, which all the changes of one transaction share."""

    reader: "MongoReader"
    _session: ClientSession | None = None

    def problems(self, tables: Sequence[Table[Any]]) -> list[str]:
        with translating_errors(self.source.name):
            database = self.reader.connected()
            if database.client.admin.command("isMaster")["maxWireVersion"] < _MONGODB_6:
                return ["`capture: log` needs MongoDB 6 or later. Use a `cursor`."]
            if not has_snapshots(database.client):
                return ["It is no replica set. Restart it with `--replSet rs0`. Run: rs.initiate()"]
            try:
                database.watch(batch_size=0).close()
                return [problem for table in tables for problem in self._problems(table)]
            except OperationFailure as error:
                if error.code != _UNAUTHORIZED:
                    raise
            users = database.command("connectionStatus")["authInfo"]["authenticatedUsers"]
            home, user = (json.dumps(users[0][each] if users else each) for each in ("db", "user"))
            role = json.dumps([{"role": "read", "db": database.name}])
            return [
                f"The user may not watch the database {database.name}. Run: "
                f"db.getSiblingDB({home}).grantRolesToUser({user}, {role})"
            ]

    def _problems(self, table: Table[Any]) -> Iterator[str]:
        plan, described = self.reader.plan(table), self._described(table)
        has_images = described.get("options", {}).get(_IMAGES, {}).get("enabled")
        if described.get("type", "collection") != "collection":
            yield f"{table} is a view or a time series, which is not logged. Give it `capture: query`."
        elif plan.filter and plan.key != ["_id"]:
            yield f"With a `filter`, {table} needs `key: _id` to tell which of its rows a change removes."
        elif needs_images(table, plan) and not has_images:
            database = json.dumps(plan.collection.database.name)
            command = json.dumps({"collMod": plan.collection.name, _IMAGES: {"enabled": True}})
            yield (
                f"With `scd2`, or a key other than `_id`, {table} needs the server to keep each version. "
                f"Run: db.getSiblingDB({database}).runCommand({command})"
            )

    def signature(self, table: Table[Any]) -> Any:
        """The collection's UUID, which differs after a restore and on another replica set."""
        with translating_errors(str(table)):
            return bytes(self._described(table).get("info", {}).get("uuid", b"")).hex()

    @contextmanager
    def snapshot(self, tables: Sequence[Table[Any]], *, is_first: bool) -> Iterator[Snapshot]:
        with self.reader.snapshot():
            with translating_errors(self.source.name):
                self._session = self.reader.start_session()
                time = self._pin(self._session, tables[0])
                at = self.reader.connected().client.admin.command("isMaster")["localTime"].replace(tzinfo=UTC)
            try:
                yield Snapshot({"time": [time.time, time.inc]}, at)
            finally:
                self._session = None

    def changes(
        self, tables: Sequence[Table[Any]], start: Position, end: Position | None, before: datetime | None
    ) -> Iterator[Event]:
        if "time" not in start:
            raise PositionLostError("the position is not MongoDB's")
        with translating_errors(f"the change stream of {self.source.name}"):
            pending = defaultdict(list)
            for table in tables:
                plan = self.reader.plan(table)
                pending[plan.collection.name].append(Pending(table, plan))
            with self.reader.connected().client.start_session(snapshot=True) as own:
                session = self._session if end else own
                last = Timestamp(*(end or start)["time"]) if end or not tables else self._pin(own, tables[0])
                try:
                    yield from self._read(pending, start, last, before, session)
                except OperationFailure as error:
                    if error.code != _HISTORY_LOST:
                        raise
                    since = f"{Timestamp(*start['time']).as_datetime():%F %T} UTC"
                    raise PositionLostError(f"MongoDB's oplog no longer goes back to {since}") from None

    def _read(
        self,
        pending: Mapping[str, Sequence[Pending]],
        start: Position,
        last: Timestamp,
        before: datetime | None,
        session: ClientSession | None,
    ) -> Iterator[Event]:
        everything = [each for uses in pending.values() for each in uses]

        def flush() -> Iterator[Event]:
            for each in everything:
                yield from each.flush(partial(_find, session), self.reader.converter)

        time, committed, room = Timestamp(*start["time"]), 0, 0
        stop = before.timestamp() * 1000 if before else math.inf
        with closing(prefetch(self._stream(everything, time, last))) as batches:
            for change in chain.from_iterable(batches):
                if change["time"] != time:
                    # To stop short of what was looked up would split a transaction.
                    if change["wall"] >= stop and not any(each.looks_ahead for each in everything):
                        break
                    # Transactions of one millisecond must still have different times.
                    time, committed = change["time"], max(change["wall"] * 1000, committed + 1)
                if (kind := change["kind"]) in _WRITES:
                    for each in pending[change["name"]]:
                        room += each.add(change, committed) + BATCH_BYTES // _MOST_EVENTS
                    if room > BATCH_BYTES:
                        room = 0
                        yield from flush()
                    continue
                for each in everything:
                    if kind in _ENDINGS or each.plan.collection.name in (change["name"], change.get("to")):
                        yield Outdated(each.table, "its collection was dropped, renamed or replaced")
            else:
                time = max(time, last)
        yield from flush()
        for each in everything:
            yield from each.deleted_keys.check() if each.deleted_keys else ()
        yield Reached({"time": [time.time, time.inc]})

    def _stream(
        self, pending: Sequence[Pending], after: Timestamp, last: Timestamp
    ) -> Iterator[list[Document]]:
        """Ends early only if the database is dropped, which outdates every table."""
        if after >= last:
            return
        names = [each.plan.collection.name for each in pending]
        key = {name for each in pending if each.key != ["_id"] for name in ("_id", *each.key)}
        ours = [
            {"ns.coll": {"$in": names}, "operationType": {"$in": [*_WRITES, "drop", "rename"]}},
            {"to.coll": {"$in": names}},
            {"operationType": {"$in": _ENDINGS}},
        ]
        # An event may have 16 MB in all, so it leaves behind the description of an update.
        fields: Document = {
            "kind": "$operationType",
            "name": "$ns.coll",
            "to": "$to.coll",
            "time": "$clusterTime",
            "wall": {"$toLong": "$wallTime"},
            "document": {"$ifNull": ["$fullDocument", {"_id": "$documentKey._id"}]},
            "has_image": {"$eq": [{"$type": "$fullDocument"}, "object"]},
        }
        outermost = (path for path in key if not path.startswith(tuple(f"{each}." for each in key)))
        fields |= {f"fullDocumentBeforeChange.{path}": 1 for path in outermost}
        with (
            self.reader.connected()
            .with_options(RAW)
            .watch(
                [{"$match": {"$or": ours}}, {"$project": fields}],
                start_at_operation_time=Timestamp(after.time, after.inc + 1),
                full_document="whenAvailable" if any(each.needs_images for each in pending) else None,
                full_document_before_change="whenAvailable" if key else None,
                max_await_time_ms=20,
                batch_size=_BATCH_EVENTS,
            ) as stream
        ):
            batch: list[Document] = []
            size = 0
            while stream.alive:
                if (found := stream.try_next()) is None:
                    if _time_of(stream.resume_token) >= last:
                        break
                    continue
                if (change := dict(found.items()))["time"] > last:
                    break
                batch.append(change)
                size += len(found.raw)
                if len(batch) == _BATCH_EVENTS or size > BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
            yield batch

    def _pin(self, session: ClientSession, table: Table[Any]) -> Timestamp:
        """A session's first read fixes its snapshot, and the reply tells the time."""
        database = self.reader.connected()
        reply = database.command(
            "find",
            self.reader.plan(table).collection.name,
            filter={"_id": {"$in": []}},
            session=session,
            read_preference=database.read_preference,
        )
        if "atClusterTime" not in reply["cursor"]:
            raise TransientError(f"The collection of {table} has just been dropped.")
        return cast(Timestamp, reply["cursor"]["atClusterTime"])

    def _described(self, table: Table[Any]) -> Mapping[str, Any]:
        for _ in range(2):  # A second plan says that the collection is missing.
            collection = self.reader.plan(table).collection
            if found := next(collection.database.list_collections(filter={"name": collection.name}), None):
                return found
            self.reader.forget(table)
        return {}


def _find(session: ClientSession | None, plan: Plan, query: Document) -> Iterator[bytes]:
    """As of the session's snapshot; or once the server has let that go, as of now."""
    if session and not session.has_ended:
        try:
            with plan.collection.find_raw_batches(query, plan.projection, session=session) as found:
                yield from cast(Iterator[bytes], found)
            return
        except OperationFailure as error:
            if error.code not in LOST_SNAPSHOT_CODES:
                raise
    collection = plan.collection.with_options(read_concern=ReadConcern("majority"))
    with collection.find_raw_batches(query, plan.projection) as found:
        yield from cast(Iterator[bytes], found)


def _time_of(token: Mapping[str, Any] | None) -> Timestamp:
    """How far the server has searched its oplog. A resume token has that after its first byte."""
    data = token["_data"] if token else "0" * 18
    return Timestamp(int(data[2:10], 16), int(data[10:18], 16))
