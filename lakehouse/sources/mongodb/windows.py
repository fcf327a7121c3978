"""Filters that cut a collection into days. MongoDB compares a field only with values of its own type."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from bson import ObjectId
from pymongo.collection import Collection

from lakehouse.config.days import NumberRange
from lakehouse.config.sources.mongodb import CursorType
from lakehouse.sources.cursors import text_range, written_time
from lakehouse.sources.mongodb.connection import Document
from lakehouse.transform.epochs import LATEST, epoch_ranges


@dataclass(frozen=True)
class Cursor:
    """A collection's cursor field, and how it stores a time."""

    field: str
    type: CursorType

    def between(self, start: datetime, end: datetime) -> Document:
        """Text without a zone is read in that of each bound."""
        if self.type == "epoch":
            return {"$or": [self._range(*bounds) for bounds in epoch_ranges(start, end)]}
        if self.type == "text":
            first, last = (self._parsed(self._parsed(None), timezone=f"{each:%z}") for each in (start, end))
            is_inside = {"$and": [{"$gte": [first, start]}, {"$lt": [last, end]}]}
            return self._range(*text_range(start, end)) | {"$expr": is_inside}
        return self._range(self._bound(start), self._bound(end))

    def outside(self, start: datetime) -> Document:
        """The documents that no day from `start` on will take."""
        if self.type in ("epoch", "text"):
            return {"$nor": [self.between(start, LATEST)]}
        # Unlike $nor, this can use an index.
        earlier = {self.field: {"$not": {"$gte": self._bound(start)}}}
        return {"$or": [earlier, {self.field: {"$gte": self._bound(LATEST)}}]}

    def greatest(self, collection: Collection[Document], condition: Document) -> date | None:
        group = {"$group": {"_id": None, "cursor": {"$max": f"${self.field}"}}}
        return written_time(next(collection.aggregate([{"$match": condition}, group]), {}).get("cursor"))

    def greatest_number(self, collection: Collection[Document], condition: Document) -> int | None:
        numbers = {"$match": {"$and": [condition, {self.field: {"$type": "number"}}]}}
        value = {"$project": {"number": {"$toLong": {"$ceil": f"${self.field}"}}}}
        found = collection.aggregate([numbers, {"$sort": {self.field: -1}}, {"$limit": 1}, value])
        return next((int(each["number"]) for each in found), None)

    def among(self, numbers: NumberRange) -> Document:
        if numbers.last is None:
            return {self.field: {"$in": []}}
        if numbers.after is None:
            return {self.field: {"$not": {"$gt": numbers.last}}}
        return {self.field: {"$gt": numbers.after, "$lte": numbers.last}}

    def _range(self, first: Any, last: Any) -> Document:
        return {self.field: {"$gte": first, "$lt": last}}

    def _bound(self, moment: datetime) -> datetime | ObjectId:
        if self.type == "date":
            return moment
        second = min(max(int(moment.timestamp()), 0), 2**32 - 1)
        return ObjectId(second.to_bytes(4) + bytes(8))

    def _parsed(self, otherwise: Document | None, **options: str) -> Document:
        """Giving a zone for text that has its own is an error, and so leads to `otherwise`."""
        return {"$dateFromString": {"dateString": f"${self.field}", "onError": otherwise, **options}}
