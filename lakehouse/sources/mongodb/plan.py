"""What to ask the server for a table: its collection, filter, projection and cursor."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from bson import Int64, json_util
from bson.errors import BSONError
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import OperationFailure

from lakehouse.config.project import Table
from lakehouse.config.sources.mongodb import MongoTable
from lakehouse.config.table import Capture
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import MissingTableError, SetupError, TransientError
from lakehouse.sources.cursors import find_name
from lakehouse.sources.mongodb.connection import Document, replication_lag
from lakehouse.sources.mongodb.sampling import sample_fields
from lakehouse.sources.mongodb.windows import Cursor

_SECONDS_UNTIL_2001 = 10**9  # A greater number may be a time.
_HARMLESS_LAG = timedelta(minutes=1)  # An idle replica set writes only every ten seconds.


@dataclass(frozen=True)
class Plan:
    """A table's query, apart from the day."""

    collection: Collection[Document]
    filter: Document
    projection: Document | None
    cursor: Cursor | None
    key: list[str]
    """Under `capture: log`, the paths of the key's fields."""

    def narrowed(self, condition: Document) -> Document:
        return {"$and": [self.filter, condition]} if self.filter else condition


def plan_of(table: Table[MongoTable], database: Database[Document]) -> Plan:
    config = table.config
    written = config.collection or table.written_name
    names = database.list_collection_names(authorizedCollections=True, nameOnly=True)
    # The server answers a query of a missing collection with no rows.
    if (name := find_name(written, names)) is None:
        raise MissingTableError(
            f"{database.name} has no collection '{written}'. {did_you_mean(written, names)}"
        )
    collection = database[name]
    cursor = _find_cursor(table, collection) if config.capture is Capture.WINDOW else None
    projection = _from_extended_json(config.projection, table)
    if any(value in (1, True) for name, value in projection.items() if name != "_id"):
        fields = sample_fields(collection)
        for written in filter(None, (*config.key, config.cursor, config.deleted)):
            field = _own_name(table, written, fields)
            # The server refuses a projection that names a field and one inside it.
            if not any(
                f"{field}.".startswith(f"{each}.") or each.startswith(f"{field}.") for each in projection
            ):
                projection[field] = 1
    key = ["_id"]
    if config.capture is Capture.LOG and list(config.key) != key:
        fields = sample_fields(collection)
        paths = (_own_name(table, written, fields) for written in config.key)
        key = sorted({"_id" if path.startswith("_id.") else path for path in paths})
    return Plan(collection, _from_extended_json(config.filter, table), projection or None, cursor, key)


def require_recent_data(table: Table[MongoTable], database: Database[Document]) -> None:
    """A day is sealed `lookback` after its end, and what the server did not yet show would be lost."""
    source = table.source
    lag = replication_lag(database.client, of_majority=source.config.snapshot)
    if lag > max(source.config.lookback, _HARMLESS_LAG):
        raise TransientError(
            f"The data that MongoDB serves is {lag.total_seconds():,.0f} seconds old, which is more than the "
            f"`lookback` of {source.name}. Bring its replica set up to date, or raise `lookback`."
        )


def _own_name(table: Table[MongoTable], written: str, fields: Iterable[str]) -> str:
    written = {new: old for old, new in table.config.rename.items()}.get(written, written)
    return find_name(written, fields) or written


def _find_cursor(table: Table[MongoTable], collection: Collection[Document]) -> Cursor:
    written, fields = str(table.config.cursor), sample_fields(collection)
    field = _own_name(table, written, fields)
    if fields and field not in fields and collection.find_one({field: {"$exists": True}}, ["_id"]) is None:
        raise SetupError(
            f"No document of {table} has the cursor '{written}'. {did_you_mean(written, fields)}"
        )
    if kind := table.config.cursor_type:
        return Cursor(field, kind)
    if fields.get(field) and fields[field] <= {int, Int64}:
        rising = Cursor(field, "number")
        if field == "_id" or (rising.greatest_number(collection, {}) or 0) < _SECONDS_UNTIL_2001:
            return rising
    return Cursor(field, "objectid" if field == "_id" else "date")


def _from_extended_json(value: Document, table: Table[MongoTable]) -> Document:
    try:
        decoded: Document = json.loads(json.dumps(value), object_hook=_decode)
        return decoded
    except (BSONError, ValueError, TypeError, ArithmeticError) as error:
        raise SetupError(f"The filter or projection of {table} is not valid Extended JSON: {error}") from None


def _decode(members: Document) -> Any:
    """The driver takes the operator `$regex` for a value, and drops the operators beside it."""
    return members if "$regex" in members else json_util.object_hook(members)


def lacks_index(collection: Collection[Document], field: str) -> bool:
    with suppress(OperationFailure):  # A view has no indexes, and a user may not be allowed to list them.
        return all(index["key"][0][0] != field for index in collection.index_information().values())
    return False


def has_ttl(database: Database[Document], name: str) -> bool:
    """By an index, or as a time series, clustered or capped collection. A view goes by its collection."""
    with suppress(OperationFailure):  # A user may not be allowed to ask.
        while "viewOn" in (options := database[name].options()):
            name = options["viewOn"]
        if options.get("capped") or isinstance(options.get("expireAfterSeconds"), int):
            return True
        return any("expireAfterSeconds" in index for index in database[name].index_information().values())
    return False
