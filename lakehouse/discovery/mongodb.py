"""Drafts a `mongodb` source from a sample of each collection."""

from datetime import datetime

import bson
from pymongo import MongoClient
from pymongo.collection import Collection

from lakehouse.config.project import Project
from lakehouse.config.sources.mongodb import CursorType
from lakehouse.discovery.cursors import allow_if_empty, choose_cursor, is_modification_time
from lakehouse.discovery.draft import SourceDraft, TableDraft, Wanted
from lakehouse.discovery.zones import choose_zone, latest_possible
from lakehouse.errors import UsageError
from lakehouse.sources.mongodb.connection import Document, connect, database_in_url, translating_errors
from lakehouse.sources.mongodb.sampling import sample_fields
from lakehouse.sources.mongodb.windows import Cursor
from lakehouse.transform.epochs import EARLIEST

_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "bigint",
    bson.Int64: "bigint",
    float: "double",
    str: "text",
    bson.ObjectId: "text",
    datetime: "timestamptz",
    dict: "json",
}
_CURSOR_TYPES: dict[str, CursorType] = {"timestamptz": "date", "text": "text", "bigint": "epoch"}


def draft_source(url: str, project: Project, database_name: str | None, is_wanted: Wanted) -> SourceDraft:
    with connect(url) as client, translating_errors("the database"):
        database = client[database_name or database_in_url(client) or _only_database(client)]
        options = {"type": "mongodb", "url": url, "database": database.name}
        draft = SourceDraft(database.name, options, [], name_option="collection")
        listed = database.list_collections(authorizedCollections=True, nameOnly=True)
        for name, kind in sorted((each["name"], each["type"]) for each in listed):
            if name.startswith("system.") or not is_wanted(name):
                continue
            if kind == "view":
                draft.left_out[name] = "a view"
            else:
                draft.tables.append(_draft_table(database[name], project))
    return draft


def _only_database(client: MongoClient[Document]) -> str:
    names = sorted(set(client.list_database_names()) - {"admin", "config", "local"})
    if len(names) != 1:
        raise UsageError(f"Name the database with --database. The server has: {', '.join(names) or 'none'}.")
    return names[0]


def _draft_table(collection: Collection[Document], project: Project) -> TableDraft:
    fields = sample_fields(collection)
    table = TableDraft(collection.name)
    # An `_id` that is always a document has a column for each of its fields.
    parts = [name for name in fields if name.startswith("_id.")]
    table.options["key"] = parts if parts and "_id" not in fields else ["_id"]
    for name, classes in fields.items():
        type_names = {_TYPES.get(each, "") for each in classes}
        if len(type_names) == 1 and all(type_names) and "*" not in name.split("."):
            table.types[name] = type_names.pop()
    table.untyped = [name for name in fields if name not in table.types]
    cursors = {
        name: Cursor(name, _CURSOR_TYPES[type_name])
        for name, type_name in table.types.items()
        if type_name == "timestamptz" or (type_name in _CURSOR_TYPES and is_modification_time(name))
    }

    def has_gaps(name: str) -> bool:
        return collection.find_one(cursors[name].outside(EARLIEST), ["_id"]) is not None

    chosen = choose_cursor(table, cursors, has_gaps)
    if chosen and cursors[chosen].type != "date":
        table.options["cursor_type"] = cursors[chosen].type
    if chosen and cursors[chosen].type == "text":
        newest = cursors[chosen].greatest(collection, cursors[chosen].between(EARLIEST, latest_possible()))
        choose_zone(table, newest, None, [project.zone.key])
    if not chosen and fields.get("_id") == {bson.ObjectId}:
        table.suggestions.append(("cursor", "_id", "only if documents never change"))
    allow_if_empty(table, not fields)
    return table
