"""Gathers a collection's change events, and turns them into batches like those of a snapshot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import bson
from bson.codec_options import DatetimeConversion
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS, RawBSONDocument

from lakehouse.config.project import Table
from lakehouse.config.sources.mongodb import MongoTable
from lakehouse.config.table import LoadMode
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.sources.capture.change_log import Changed, Event, Outdated, as_changes
from lakehouse.sources.capture.deleted_keys import DeletedKeys
from lakehouse.sources.mongodb.converter import Converter
from lakehouse.sources.mongodb.documents import split
from lakehouse.sources.mongodb.plan import Plan

RAW = DEFAULT_RAW_BSON_OPTIONS.with_options(
    datetime_conversion=DatetimeConversion.DATETIME_AUTO, unicode_decode_error_handler="replace"
)
Find = Callable[[Plan, dict[str, Any]], Iterable[bytes]]
"""Runs a query, and gives the server's batches."""

_IDS_AT_ONCE = 5000


def needs_images(table: Table[MongoTable], plan: Plan) -> bool:
    """Whether it needs each document as it was before and after each change, which the server can keep."""
    return table.load is LoadMode.SCD2 or plan.key != ["_id"]


class Pending:
    """The changes of one table. An update names only its document, unless the server keeps its images."""

    def __init__(self, table: Table[MongoTable], plan: Plan) -> None:
        self.table, self.plan, self.key = table, plan, plan.key
        self.needs_images = needs_images(table, plan)
        self._has_own_key = self.key != ["_id"]
        self._is_narrowed = bool(plan.filter or plan.projection)
        self._rows: list[tuple[bytes, int, bool]] = []
        """Each one's document, its time of commit, and whether it is a deletion."""
        self._to_find: list[int] = []
        self._has_gap = False
        self.looks_ahead = False
        """Whether it gives any document as it is at the reading's end."""
        self.deleted_keys: DeletedKeys | None = None
        """From the first deletion on, if the key is its own and has no unique index."""

    def add(self, change: Mapping[str, Any], time: int) -> int:
        """Returns the bytes that it now holds more."""
        kind, document, rows = change["kind"], change["document"], self._rows
        is_whole = kind != "update" or change["has_image"]
        if self._has_own_key and kind != "insert":
            if not (before := change.get("fullDocumentBeforeChange")):
                self._has_gap = True
                return 0
            if kind == "delete" or any(_at(before, path) != _at(document, path) for path in self.key):
                tops = ("_id", *(path.partition(".")[0] for path in self.key))
                old = {name: before[name] for name in tops if name in before}
                rows.append((bson.encode(old), time, True))
                if self._may_repeat_keys:
                    self.deleted_keys = self.deleted_keys or DeletedKeys(self.table, self._has_any)
                    self.deleted_keys.note([self._key_of(before)], [True])
            if kind == "delete":
                return len(before.raw)
        if self.deleted_keys:
            self.deleted_keys.note([self._key_of(document)], [False])
        if self.needs_images:
            if not is_whole:
                self._has_gap = True
                return 0
        elif not is_whole or (self._is_narrowed and kind != "delete"):
            self._to_find.append(len(rows))
            self.looks_ahead = True
        rows.append((data := bytes(document.raw), time, kind == "delete"))
        return len(data)

    def _key_of(self, document: Mapping[str, Any]) -> bytes:
        return bson.encode({path: _at(document, path) for path in self.key})

    @cached_property
    def _may_repeat_keys(self) -> bool:
        return not any(
            index.get("unique") and {*index["key"]} <= {*self.key}
            for index in self.plan.collection.list_indexes()
            if "partialFilterExpression" not in index
        )

    def _has_any(self, keys: list[bytes]) -> bool:
        if sum(map(len, keys)) > BATCH_BYTES:  # They would hardly fit in a query.
            return True
        collection = self.plan.collection
        decoded = [RawBSONDocument(each, RAW) for each in keys]
        alike = {path: {"$in": [each[path] for each in decoded]} for path in self.key}
        return not set(keys).isdisjoint(map(self._key_of, collection.with_options(RAW).find(alike, self.key)))

    def flush(self, find: Find, converter: Converter) -> Iterator[Event]:
        rows, to_find, self._rows, self._to_find = self._rows, self._to_find, [], []
        if self._has_gap:
            self._has_gap = False
            yield Outdated(self.table, "the server has not kept a document as it was at one of its changes")
        if self.needs_images and self._is_narrowed:
            rows = self._narrowed(rows)
        # Only the last change of a document is looked up, since all would find the same.
        wanted = {_id_of(rows[at][0]): at for at in to_find}
        asked = set(to_find)
        kept = [row for at, row in enumerate(rows) if at not in asked] if asked else rows
        yield from self._changed(kept, converter)
        # They are as at the reading's end, so no change that came with its document is newer.
        names, latest = list(wanted), rows[-1][1] if rows else 0
        for start in range(0, len(names), _IDS_AT_ONCE):
            missing = set(names[start : start + _IDS_AT_ONCE])
            ids = [RawBSONDocument(each, RAW)["_id"] for each in missing]
            for batch in find(self.plan, self.plan.narrowed({"_id": {"$in": ids}})):
                found = list(split(batch))
                missing -= set(map(_id_of, found))
                yield from self._changed([(each, latest, False) for each in found], converter)
            # Without a filter, the deletion is in the stream.
            if self.plan.filter:
                yield from self._changed([(each, latest, True) for each in missing], converter)

    def _narrowed(self, rows: list[tuple[bytes, int, bool]]) -> list[tuple[bytes, int, bool]]:
        """The server filters and projects these versions. One that it drops becomes a deletion."""
        collection, projection = self.plan.collection, self.plan.projection
        stages = [{"$match": self.plan.filter}, *([{"$project": projection}] if projection else [])]
        database, collation = collection.database.with_options(RAW), collection.options().get("collation")
        # A reply names a document by its id, so each request has one version of it.
        versions: Counter[bytes] = Counter()
        requests: dict[tuple[int, int], dict[bytes, int]] = defaultdict(dict)
        size = 0
        for at, (data, _, is_deleted) in enumerate(rows):
            if not is_deleted:
                versions[name := _id_of(data)] += 1
                size += len(data)
                requests[versions[name], size // (BATCH_BYTES // 8)][name] = at
        for places in requests.values():
            given = {"$documents": {"$literal": [RawBSONDocument(rows[at][0]) for at in places.values()]}}
            found = {
                _id_of(each.raw): each.raw
                for each in database.aggregate([given, *stages], collation=collation)
            }
            for name, at in places.items():
                rows[at] = bytes(found.get(name, name)), rows[at][1], name not in found
        return rows

    def _changed(self, rows: Sequence[tuple[bytes, int, bool]], converter: Converter) -> Iterator[Event]:
        if rows:
            documents, times, deleted = zip(*rows, strict=True)
            yield Changed(
                self.table, as_changes(converter.convert(b"".join(documents)).batch, times, deleted)
            )


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def _id_of(document: bytes) -> bytes:
    """A document with nothing but its `_id`."""
    return bson.encode({"_id": RawBSONDocument(document, RAW)["_id"]})
