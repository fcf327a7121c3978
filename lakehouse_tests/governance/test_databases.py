"""Masks and erasure with real databases as sources, and with the stand-ins for Greenplum and Redshift."""

import os
import secrets
from datetime import datetime
from uuid import UUID

import psycopg
from bson import Binary, Int64, ObjectId

from lakehouse.privacy.key import VARIABLE
from lakehouse_tests.governance.people import ANN, BOB
from lakehouse_tests.project import D1, D2
from lakehouse_tests.warehouse import stand_ins
from lakehouse_tests.warehouse.conftest import site  # noqa: F401
from lakehouse_tests.warehouse.feeding import only_on


def test_hashes_join_between_postgres_and_mongodb(people, postgres_url, mongo):
    person = UUID(int=0xABCDEF123)
    with psycopg.connect(postgres_url) as database:
        database.execute(
            "CREATE TABLE people (id uuid, phone numeric(12,2), profile jsonb, mails text[], at date)"
        )
        profile = f'{{"contact": {{"email": "{ANN}"}}, "plan": "gold"}}'
        database.execute("INSERT INTO people VALUES (%s, 90817263, %s, %s, %s)", [person, profile, [ANN], D1])
    masks = {"id": "hash", "phone": "hash", "profile.contact.email": "hash", "mails": "hash"}
    table = {"key": "id", "cursor": "at", "mask": masks}
    people.source("crm", type="sql", url=postgres_url, tables={"people": table})

    buyer = {"id": Binary.from_uuid(person), "phone": Int64(90817263), "email": ANN}
    order_id = ObjectId()
    orders = [{"_id": order_id, "buyer": buyer}, {"_id": ObjectId(), "buyer": {"email": BOB}}]
    mongo.client[mongo.database].orders.insert_many({**each, "at": datetime(2024, 1, 1)} for each in orders)
    table = {"key": "_id", "cursor": "at", "mask": {"buyer": "hash"}}
    people.source("shop", type="mongodb", url=mongo.url, database=mongo.database, tables={"orders": table})

    people.run("--date", D1)
    assert [people.holding(each) for each in (ANN, str(person), "90817263")] == [set()] * 3
    assert "warehouse.duckdb" in people.holding("gold")
    joined = (
        "SELECT o._id FROM shop.orders o JOIN crm.people p ON p.id = o.buyer__id AND p.phone = o.buyer__phone"
    )
    assert people.sql(joined) == [(str(order_id),)]

    people.cli("forget", "shop.orders", "--where", f"buyer.id={person}", "--yes")
    people.run("shop", "--date", D1, "--refresh")
    assert people.sql("SELECT _id FROM shop.orders") == [(str(orders[1]["_id"]),)]
    assert people.holding(str(order_id)) == set()


def test_sweeps_and_verification_agree_with_masks_and_erasure(people):
    people.database(sweep="0 4 * * *", mask={"email": "hash"})
    for phone, email in enumerate((ANN, BOB, "cy", "dee")):
        people.put(email, phone, f"{D2} 08:00:00")
    people.sync()
    people.execute("DELETE FROM people WHERE email = ?", ANN)
    people.cli("sweep")
    assert people.sql("SELECT phone FROM crm.people ORDER BY phone") == [(1,), (2,), (3,)]
    assert people.holding(ANN) == set()

    [(her_hash,)] = people.glob("raw/crm/people", "SELECT email FROM files WHERE _raw_swept_at NOTNULL")
    people.forget(f"email={ANN}")
    people.forget("phone=1")
    assert people.holding(her_hash) == set()
    people.cli("verify", "--source")
    assert people.sql("SELECT phone FROM crm.people ORDER BY phone") == [(2,), (3,)]


@only_on("greenplum", "redshift")
def test_the_stand_ins_take_a_remask_an_erasure_and_grants(site, monkeypatch):  # noqa: F811
    os.environ[VARIABLE] = "k" * 32
    role = f"reader_{secrets.token_hex(4)}"
    vacuum = {r"VACUUM DELETE ONLY (.*) TO 100 PERCENT": lambda self, match: self.run(f"VACUUM {match[1]}")}
    monkeypatch.setattr(stand_ins.Redshift, "handlers", stand_ins.Redshift.handlers | vacuum)
    site.table(key="id").put(1, [{"id": 1, "email": ANN}, {"id": 2, "email": BOB}])
    site.sql(f"CREATE USER {role}")

    table = {"path": "{ds}.jsonl", "key": "id", "mask": {"id": "hash"}, "sensitive": "email"}
    site.files.source("s", type="files", url="in", grants=role, tables={"t": table})
    site.files.cli("rebuild", "--remask")
    site.files.cli("forget", "s.t", "--where", "id=1", "--yes")
    assert site.sql("SELECT length(id), email FROM s.t") == [(40, BOB)]
    may_read = f"SELECT has_column_privilege('{role}', 's.t', '{{}}', 'SELECT')"
    assert [site.column(may_read.format(each)) for each in ("id", "email")] == [[True], [False]]
