"""Reads a window of a collection, at the same point in time as the source's other collections."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime
from itertools import chain
from typing import Literal, cast

import pyarrow as pa
from pymongo.client_session import ClientSession
from pymongo.database import Database
from pymongo.errors import OperationFailure

from lakehouse.config import days
from lakehouse.config.days import Window
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.mongodb import MongoSource, MongoTable
from lakehouse.core.streams import prefetch
from lakehouse.errors import SetupError, TransientError
from lakehouse.sources.cursors import unmatched_warning
from lakehouse.sources.mongodb.change_stream import ChangeStream
from lakehouse.sources.mongodb.connection import (
    LOST_SNAPSHOT_CODES,
    Document,
    connect,
    database_in_url,
    has_snapshots,
    translating_errors,
)
from lakehouse.sources.mongodb.converter import Converted, Converter
from lakehouse.sources.mongodb.plan import Plan, has_ttl, lacks_index, plan_of, require_recent_data
from lakehouse.sources.mongodb.resumption import SeenIds
from lakehouse.sources.reader import WindowReader
from lakehouse.sources.unreadable import keep_marks
from lakehouse.transform.epochs import EARLIEST

_BATCH_DOCUMENTS = 10_000  # The server also ends a batch at 16 MB.


class MongoReader(WindowReader):
    """The reader for `type: mongodb`."""

    source: Source[MongoSource]

    def __init__(self, source: Source[MongoSource]) -> None:
        super().__init__(source)
        self._database: Database[Document] | None = None
        self._has_snapshots = False
        self._plans: dict[str, Plan] = {}
        self._began: datetime | None = None
        self._session: ClientSession | None = None
        self._lost_snapshot: set[str] = set()
        self.converter = Converter()
        self._change_stream = ChangeStream(self)

    def read(self, table: Table[MongoTable], window: Window) -> Iterator[pa.RecordBatch]:
        with translating_errors(str(table)):
            yield from keep_marks(self._read(table, window))

    def read_all(self, table: Table[MongoTable]) -> Iterator[pa.RecordBatch]:
        with translating_errors(str(table)):
            yield from keep_marks(self._read(table, None))

    def latest_cursor(self, table: Table[MongoTable], window: Window, now: datetime) -> date | None:
        with translating_errors(str(table)):
            plan = self.plan(table)
            if plan.cursor is None or plan.cursor.type != "text":
                return now
            recent = plan.narrowed(plan.cursor.between(window.cursor_start, now))
            return plan.cursor.greatest(plan.collection, recent)

    def cursor_numbers(self, table: Table[MongoTable]) -> Literal["rising"] | None:
        with translating_errors(str(table)):
            cursor = self.plan(table).cursor
        return "rising" if cursor and cursor.type == "number" else None

    def greatest_number(self, table: Table[MongoTable]) -> int | None:
        with translating_errors(str(table)):
            plan = self.plan(table)
            return plan.cursor.greatest_number(plan.collection, plan.filter) if plan.cursor else None

    def table_names(self) -> dict[str, str]:
        with translating_errors(self.source.name):
            found = self.connected().list_collections(authorizedCollections=True, nameOnly=True)
            names = [each["name"] for each in found if each["type"] != "view"]
        return {name: name for name in names if not name.startswith("system.")}

    def origin(self, table: Table[MongoTable]) -> str:
        config = self.source.config
        names = filter(None, (config.database, table.config.collection or table.written_name))
        return f"{str(config.url).partition('?')[0]} {'.'.join(map(str, names))}"

    def check(self, table: Table[MongoTable]) -> None:
        with translating_errors(str(table)):
            require_recent_data(table, self.connected())
            plan = self.plan(table)
            plan.collection.find_one(plan.narrowed({"_id": {"$in": []}}), plan.projection)

    def expires_rows(self, table: Table[MongoTable]) -> bool:
        with translating_errors(str(table)):
            return has_ttl(self.connected(), self.plan(table).collection.name)

    def warnings(self, table: Table[MongoTable]) -> list[str]:
        found = []
        if table.name in self._lost_snapshot:
            found.append(
                "The server could not keep its snapshot for the whole read, so the rest was read as it stood "
                "later. Raise the server's minSnapshotHistoryWindowInSeconds, or set `snapshot: false`."
            )
        with translating_errors(str(table)):
            plan = self.plan(table)
            if plan.cursor is None:
                return found
            unmatched = plan.narrowed(plan.cursor.outside(EARLIEST))
            if plan.cursor.type != "number" and (count := plan.collection.count_documents(unmatched)):
                stored_as = f"Usable here means `cursor_type: {plan.cursor.type}`."
                found.append(f"{unmatched_warning(table, count)} {stored_as}")
            if lacks_index(plan.collection, plan.cursor.field):
                found.append(
                    f"The cursor has no index, so each day scans the whole collection. Run: db.getCollection("
                    f"{json.dumps(plan.collection.name)}).createIndex({json.dumps({plan.cursor.field: 1})})"
                )
        return found

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self._began = days.now()
        try:
            yield
        finally:
            self._began = None
            self._end_session()

    def forget(self, table: Table[MongoTable]) -> None:
        """The table's next read looks for its collection again."""
        self._plans.pop(table.name, None)

    def change_log(self) -> ChangeStream:
        return self._change_stream

    def close(self) -> None:
        self.converter.close()
        self._end_session()
        if self._database is not None:
            self._database.client.close()
        self._database, self._plans = None, {}

    def _read(self, table: Table[MongoTable], window: Window | None) -> Iterator[pa.RecordBatch]:
        require_recent_data(table, self.connected())
        plan = self.plan(table)
        if self._began and self._has_snapshots and self._session is None:
            self.start_session()
        with closing(SeenIds()) as seen:
            try:
                for converted in self._find(plan, window):
                    if self._session:
                        seen.note(converted)
                    yield converted.batch
            except OperationFailure as error:
                if error.code not in LOST_SNAPSHOT_CODES:
                    raise
                if seen.count and "viewOn" in plan.collection.options():
                    raise TransientError(
                        f"The view {table} outlasted the server's snapshot. Set `snapshot: false`."
                    ) from None
                self._lost_snapshot.add(table.name)
                self._end_session()
                yield from seen.unseen(self._find(plan, window))

    def _find(self, plan: Plan, window: Window | None) -> Iterator[Converted]:
        query = plan.filter
        if plan.cursor and window and window.numbers:
            query = plan.narrowed(plan.cursor.among(window.numbers))
        elif plan.cursor and window:
            end = window.cursor_end
            # With no snapshot, collections at least stop at one moment. An open day is read again later.
            if self._began and self._session is None and self.source.is_open(window.day):
                end = min(end, self._began.astimezone(end.tzinfo))
            cursor = plan.cursor
            query = plan.narrowed(
                cursor.outside(end) if window.is_first else cursor.between(window.cursor_start, end)
            )
        with (
            plan.collection.find_raw_batches(
                query, plan.projection, session=self._session, batch_size=_BATCH_DOCUMENTS
            ) as found,
            closing(prefetch(cast(Iterator[bytes], found))) as fetched,
        ):
            yield from self.converter.convert_all(chain([next(fetched, b"")], fetched))

    def start_session(self) -> ClientSession:
        """Until `snapshot` ends, reads see what this session's first read does."""
        self._session = self.connected().client.start_session(snapshot=True)
        return self._session

    def _end_session(self) -> None:
        if self._session:
            self._session.end_session()
        self._session = None

    def connected(self) -> Database[Document]:
        if self._database is None:
            config = self.source.config
            client = connect(config.url.resolve())
            try:
                name = config.database.resolve() if config.database else database_in_url(client)
                if not name:
                    raise SetupError(f"{self.source.name} needs a `database`, since its URL names none.")
                self._has_snapshots = config.snapshot and has_snapshots(client)
                self._database = client[name]
            except BaseException:
                client.close()
                raise
        return self._database

    def plan(self, table: Table[MongoTable]) -> Plan:
        if plan := self._plans.get(table.name):
            return plan
        plan = plan_of(table, self.connected())
        # An empty collection cannot tell how its cursor is spelled.
        if plan.collection.find_one(projection=["_id"]) is not None:
            self._plans[table.name] = plan
        return plan
