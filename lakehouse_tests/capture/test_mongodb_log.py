"""`capture: log` on MongoDB, through the command."""

import json
import re
import secrets
import threading
import time
import uuid
from datetime import UTC, datetime

import bson
import pytest
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient

from lakehouse.sources.capture.change_log import Changed
from lakehouse.sources.mongodb.change_stream import ChangeStream
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers import mongodb
from lakehouse_tests.sources.reading import reading

IMAGES = {"changeStreamPreAndPostImages": {"enabled": True}}


class Shop:
    """The application's database, and a project that captures its collections."""

    def __init__(self, url, database, folder):
        self.url, self.db = url, database
        self.project = ProjectFolder(folder, start_date=str(datetime.now(UTC).date()))

    def options(self, *names, **tables):
        tables = {
            name: {"key": "_id"} | options
            for name, options in ({each: {} for each in names} | tables).items()
        }
        return {
            "type": "mongodb",
            "url": self.url,
            "database": self.db.name,
            "capture": "log",
            "tables": tables,
        }

    def capture(self, *names, **tables):
        self.project.source("src", **self.options(*names, **tables))

    def loaded(self, table):
        return self.project.sql(f"select _id, v from src.{table} order by 1")

    def history(self, table, key):
        query = f"select v, _valid_to is null from src.{table} where _id = {key} order by _valid_from"
        return self.project.sql(query)

    def require_equal(self, *tables):
        for table in tables:
            assert self.loaded(table) == sorted((each["_id"], each["v"]) for each in self.db[table].find()), (
                table
            )


@pytest.fixture
def shop(tmp_path, mongo):
    return Shop(mongo.url, mongo.client[mongo.database], tmp_path)


@pytest.fixture
def snapshots(monkeypatch):
    """The tables of which a snapshot is taken."""
    taken, plain = [], ChangeStream.snapshot

    def snapshot(self, tables, **options):
        taken.extend(table.name for table in tables)
        return plain(self, tables, **options)

    monkeypatch.setattr(ChangeStream, "snapshot", snapshot)
    return taken


def test_every_type_is_as_in_a_snapshot(shop):
    values = [
        *(
            None,
            True,
            1,
            bson.Int64(2**62),
            0.1,
            float("nan"),
            float("-inf"),
            -0.0,
            "語\0😀",
            [],
            {},
            [1, {"a": [2]}],
        ),
        *(bson.ObjectId(), bson.Decimal128("1.10"), bson.Decimal128("NaN"), b"\xff", bson.Binary(b"x", 128)),
        *(
            bson.Binary.from_uuid(uuid.uuid4()),
            bson.Regex("a", "i"),
            bson.Timestamp(1, 2),
            bson.DBRef("c", 1),
        ),
        *(datetime(2024, 1, 2, 3, 4, 5, 6000), datetime(1900, 1, 1), bson.DatetimeMS(2**60)),
        *(bson.Code("f"), bson.Code("f", {"a": 1}), bson.MinKey(), bson.MaxKey(), {"$odd.name": "$v"}),
    ]
    ids = [bson.ObjectId(), "text", 1.5, {"b": 1, "a": [2]}, bson.Binary.from_uuid(uuid.uuid4()), None]
    documents = [{"_id": key, "v": value} for key, value in zip([*ids, *range(2, 99)], values, strict=False)]
    broken = bson.encode({"_id": "broken", "v": "caf?"}).replace(b"?", b"\xe9")
    shop.db.create_collection("t", **IMAGES)
    narrowed = {"collection": "t", "projection": {"secret": 0}}
    options = shop.options(
        "t", h={"collection": "t", "load": "scd2"}, some=narrowed, few=narrowed | {"load": "scd2"}
    )
    with reading(shop.project, **options) as source:
        log, tables = source.reader.change_log(), list(source.source.tables.values())
        with log.snapshot(tables, is_first=True) as snapshot:
            position = snapshot.position
        for write in (
            lambda: shop.db.t.insert_many([*documents, RawBSONDocument(broken)]),
            lambda: shop.db.t.update_many({}, {"$set": {"n": 1}}),
        ):
            write()
            *changed, reached = log.changes(tables, position, None, None)
            position = reached.position
            assert {type(each) for each in changed} == {Changed}
            for table in tables:
                logged, read = (
                    [each.rows for each in changed if each.table == table],
                    list(source.batches(table=table.name)),
                )
                assert _documents(logged) == _documents(read), table
                assert len(_documents(read)) == len(values) + 1


def _documents(batches):
    return sorted(
        (row["document"], row.get("_raw_error") or "") for each in batches for row in each.to_pylist()
    )


def test_changes_arrive_in_the_order_of_the_log(shop, snapshots):
    db = shop.db
    db.create_collection("h", **IMAGES)
    for name in "th":
        db[name].insert_many([{"_id": key, "v": "old", "items": [1, 2]} for key in (0, 1, 9)])
    shop.capture("t", h={"load": "scd2"})
    shop.project.run()
    big, bigger = secrets.token_hex(5 * 2**20), secrets.token_hex(5 * 2**20)
    for collection in (db.t, db.h):
        collection.update_one({"_id": 0}, {"$set": {"v": "doomed"}})
        collection.delete_one({"_id": 0})
        for value in "abc":
            collection.update_one({"_id": 1}, {"$set": {"v": value}, "$pull": {"items": 1}})
        for value in (big, bigger):
            collection.update_one({"_id": 9}, {"$set": {"big": value}})
        with db.client.start_session() as session:
            with session.start_transaction():
                collection.insert_one({"_id": 2, "v": "a"}, session=session)
                collection.replace_one({"_id": 2}, {"v": "b"}, session=session)
                collection.delete_one({"_id": 2}, session=session)
                collection.insert_one({"_id": 2, "v": "c"}, session=session)
            session.start_transaction()
            collection.insert_one({"_id": 3, "v": "rolled back"}, session=session)
            session.abort_transaction()
    with db.client.start_session() as slow, slow.start_transaction():
        db.t.insert_one({"_id": 4, "v": "slow"}, session=slow)
        db.t.insert_one({"_id": 5, "v": "quick"})
        shop.project.run()
        shop.require_equal("t")
    db.t.update_one({"_id": 9}, {"$set": {"v": "beside the text"}})
    shop.project.run()
    for _ in ("as loaded", "as rebuilt"):
        shop.require_equal("t")
        assert shop.history("h", 0) == [("old", False), ("doomed", False)]
        assert shop.history("h", 1) == [("old", False), ("a", False), ("b", False), ("c", True)]
        assert shop.history("h", 2) == [("c", True)]
        assert shop.project.sql("select big from src.t where _id = 9") == [(bigger,)]
        assert shop.project.sql("select big from src.h where _id = 9 order by _valid_from") == [
            (None,),
            (big,),
            (bigger,),
        ]
        assert shop.project.sql("select count(*) from src.t__items") == [(3,)]
        shop.project.cli("rebuild")
    assert snapshots == ["t", "h"]


def test_a_key_of_its_own_a_filter_and_a_projection(shop):
    shop.db.create_collection("t", **IMAGES)
    shop.db.t.insert_many(
        [{"_id": n, "ref": {"sku": f"s{n}", "card": "4111"}, "v": "a", "card": "4111"} for n in (1, 2, 3)]
    )
    narrowed = {
        "collection": "t",
        "filter": {"v": {"$ne": "hidden"}},
        "projection": {"card": 0, "ref.card": 0},
    }
    by_sku = {"collection": "t", "key": "ref__sku", "projection": ["v"]}
    shop.capture(by_sku=by_sku, some=narrowed, h=narrowed | {"load": "scd2"})
    shop.project.run()
    shop.db.t.update_one({"_id": 1}, {"$set": {"ref.sku": "moved", "v": "b"}})
    shop.db.t.update_one({"_id": 1}, {"$set": {"v": "hidden"}})
    shop.db.t.delete_one({"_id": 2})
    shop.db.t.insert_one({"_id": 4, "ref": {"sku": "s4"}, "v": "new", "card": "4111"})
    shop.project.run()
    assert shop.project.sql("select ref__sku from src.by_sku order by 1") == [("moved",), ("s3",), ("s4",)]
    assert shop.loaded("some") == [(3, "a"), (4, "new")]
    assert shop.history("h", 1) == [("a", False), ("b", False)]
    for table in ("by_sku", "some", "h"):
        assert "card" not in str(shop.project.glob(f"raw/src/{table}"))


def test_a_day_that_ends_splits_no_transaction(shop):
    shop.db.t.insert_many([{"_id": 1, "v": "old"}])
    with reading(shop.project, **shop.options("t")) as source:
        log, tables = source.reader.change_log(), [source.table()]
        with log.snapshot(tables, is_first=True) as snapshot:
            position = snapshot.position
        for update, expected in ((False, ["early"]), (True, ["late", "early", "late", "late"])):
            shop.db.t.insert_one({"v": "early"})
            if update:
                shop.db.t.update_one({"_id": 1}, {"$set": {"v": "early"}})
            time.sleep(0.002)
            midnight = datetime.now(UTC)
            time.sleep(0.002)
            with shop.db.client.start_session() as session, session.start_transaction():
                shop.db.t.insert_one({"v": "late"}, session=session)
                shop.db.t.update_one({"_id": 1}, {"$set": {"v": "late"}}, session=session)
            *changed, reached = log.changes(tables, position, None, midnight)
            position = reached.position
            documents = [row for each in changed for row in each.rows["document"].to_pylist()]
            assert [json.loads(each)["v"] for each in documents] == expected


def test_a_snapshot_among_writes(shop):
    db, done = shop.db, threading.Event()
    db.create_collection("h", **IMAGES).insert_one({"_id": 1, "v": 1})
    db.t.insert_one({"_id": 1, "v": 0})
    shop.capture("t", h={"load": "scd2"})

    def write(session):
        db.t.insert_one({"_id": db.t.count_documents({}) + 1, "v": 0}, session=session)
        db.h.update_one({}, {"$inc": {"v": 1}}, session=session)

    def keep_writing():
        with db.client.start_session() as session:
            while not done.is_set():
                session.with_transaction(write)

    (writer := threading.Thread(target=keep_writing)).start()
    try:
        for _ in range(2):
            shop.project.run()
            assert shop.project.sql("select count(*) from src.t") == shop.project.sql(
                "select max(v) from src.h"
            )
    finally:
        done.set()
        writer.join()
    shop.project.run()
    shop.require_equal("t")
    counted = [value for value, _ in shop.history("h", 1)]
    assert counted == list(range(counted[0], db.h.find_one()["v"] + 1))


def test_collections_are_replaced_and_one_joins(shop, snapshots):
    db = shop.db
    for name in ("t", "steady", "late"):
        db[name].insert_many([{"_id": 1, "v": "old"}, {"_id": 2, "v": "old"}])
    shop.capture("t", "steady")
    shop.project.run()
    snapshots.clear()
    db.new.insert_many([{"_id": 2, "v": "new"}, {"_id": 3, "v": "new"}])
    db.new.rename("t", dropTarget=True)
    db.steady.delete_one({"_id": 1})
    shop.capture("t", "steady", "late")
    shop.project.run()
    shop.require_equal("t", "steady", "late")
    assert sorted(snapshots) == ["late", "t"]
    db.client.drop_database(db.name)
    for name in ("t", "steady", "late"):
        db[name].insert_one({"_id": 7, "v": "restored"})
    shop.project.run()
    db.t.insert_one({"_id": 8, "v": "since"})
    shop.project.run()
    shop.require_equal("t", "steady", "late")


@pytest.mark.server
def test_a_lost_position_is_named_and_closed(tmp_path):
    with mongodb.start("--oplogSize=1", "--syncdelay=1") as server, MongoClient(server.url) as client:
        shop = Shop(server.url, client.shop, tmp_path)
        shop.db.t.insert_one({"_id": 1, "v": "old"})
        shop.capture("t")
        shop.project.run()
        shop.db.t.delete_many({})
        shop.db.t.insert_one({"_id": 2, "v": "unlogged"})
        while client.local.oplog.rs.find_one({"ns": "shop.t"}):
            shop.db.other.insert_one({"v": secrets.token_hex(2**16)})
            client.admin.command("fsync")
        assert "oplog no longer goes back to 20" in " ".join(shop.project.run().split())
        assert shop.loaded("t") == [(2, "unlogged")]


@pytest.mark.server
def test_validate_names_each_statement_and_they_suffice(tmp_path):
    with mongodb.start(has_users=True) as server, MongoClient(server.url) as first:
        first.admin.command("createUser", "root", pwd="a long password", roles=["root"])
        client = MongoClient(server.url, username="root", password="a long password")
        right = {"resource": {"db": "shop", "collection": "h"}, "actions": ["find"]}
        client.admin.command("createRole", "little", privileges=[right], roles=[])
        client.admin.command("createUser", "reader", pwd="another-password", roles=["little"])
        shop = Shop(server.url.replace("//", "//reader:another-password@"), client.shop, tmp_path)
        shop.db.h.insert_one({"_id": 1, "v": "a"})
        shop.capture(h={"load": "scd2"})

        def said():
            return " ".join(shop.project.cli("validate", "--connect", status=1).output.split())

        roles = re.search(r'getSiblingDB\("admin"\).grantRolesToUser\("reader", (\[.*?\])\)', said())[1]
        client.admin.command("grantRolesToUser", "reader", roles=json.loads(roles))
        shop.db.command(json.loads(re.search(r'getSiblingDB\("shop"\).runCommand\((.*?)\)', said())[1]))
        shop.project.cli("validate", "--connect")
        shop.project.run()
        shop.db.h.update_one({}, {"$set": {"v": "b"}})
        shop.project.run()
        assert shop.history("h", 1) == [("a", False), ("b", True)]
        client.close()


@pytest.mark.slow
def test_a_large_transaction_after_much_else(shop):
    shop.db.t.insert_many({"_id": key, "v": "a"} for key in range(200_000))
    shop.capture("t")
    shop.project.run()
    for _ in range(100):
        shop.db.other.insert_one({"v": "x" * 10**7})
    with shop.db.client.start_session() as session, session.start_transaction():
        shop.db.t.update_many({}, {"$set": {"v": "b"}}, session=session)
    shop.project.run()
    assert shop.project.sql("select v, count(*) from src.t group by all") == [("b", 200_000)]
