import gzip
import os
import shutil
from pathlib import Path

import psycopg
import pytest

from lakehouse.destinations.sql.warehouse import Warehouse
from lakehouse.pipeline.clean.recleaning import Recleaning
from lakehouse.privacy import erasing
from lakehouse.privacy.key import VARIABLE
from lakehouse.privacy.rewriting import Revision, stored_rows
from lakehouse_tests.governance.people import ANN, BOB
from lakehouse_tests.project import D1, D2, D3

pytestmark = pytest.mark.heavy

ANN_ID, HER_CARD = "planted-id", "planted-card"
LAYERS = {"raw", "revisions", "originals", "clean", "rejected", "failed"}


def fill(people, **options):
    """Ann is in every layer, and only some of her rows have her address."""
    unique = {"type": "expect_column_values_to_be_unique", "column": "id", "on_fail": "warn"}
    people.files(
        source={"keep_originals": True},
        key="id",
        cursor="at",
        columns={"age": "bigint"},
        checks=[unique],
        **options,
    )
    ann = {"id": ANN_ID, "email": ANN, "at": D1, "cards": [{"number": HER_CARD}]}
    bob = {"id": "bob", "email": BOB, "at": D1, "cards": [{"number": "his"}]}
    people.documents(D1, ann, {**bob, "age": 2})
    people.documents(D2, {"id": ANN_ID, "age": ANN, "at": D2}, {"id": "cy", "age": "old", "at": D2})
    people.sync()
    without_key = {"email": ANN, "at": D1}
    people.documents(D1, {**ann, "age": 1}, ann, bob, without_key, f'{{"email": "{ANN}', '{"id": "dee')
    people.documents(D3, {"id": ANN_ID, "email": "planted-new", "at": D3}, {"id": "eve", "at": D3})
    people.sync()


def assert_only_ann_is_gone(people):
    assert people.holding("planted") == set()
    assert people.sql("SELECT id FROM crm.people ORDER BY id") == [("bob",), ("eve",)]
    assert people.sql("SELECT number FROM crm.people__cards") == [("his",)]


@pytest.mark.parametrize("load", ["merge", "scd2"])
def test_a_person_is_erased_from_every_layer_and_stays_out(people, load):
    fill(people, load=load)
    assert people.holding(ANN) >= LAYERS
    assert "warehouse.duckdb" in people.holding(ANN_ID)
    before = people.stored()
    assert "--yes erases 6 raw rows" in people.forget(f"email={ANN}", yes=False).output
    assert people.stored() == before

    output = people.forget(f"email={ANN}").output
    assert_only_ann_is_gone(people)
    assert "planted" not in output
    assert all(place in output for place in ("your own steps", "Dagster", "backups"))
    rejected = people.rows("rejected", "crm.people", "--date", D1)
    assert [(row["_line"], row["_record"]) for row in rejected] == [(5, None), (6, '{"id": "dee')]

    people.cli("verify", "--date", D1)
    assert "5 rows were kept out" in people.sync(refresh=True)
    people.cli("restore", "crm.people", "--date", D1, "--revision", 1)
    people.cli("rebuild", status=1)  # The second day still has nothing but a rejected row.
    assert_only_ann_is_gone(people)
    actions = [row["action"] for row in people.audited("crm")]
    assert actions == ["forget", "forget", "refresh", "restore", "rebuild"]


@pytest.mark.parametrize(
    ("owner", "step"),
    [(Revision, "rewrite"), (Recleaning, "run"), (Warehouse, "rebuild"), (Warehouse, "wipe_deleted_rows")],
)
def test_running_it_again_finishes_it_after_a_crash(people, monkeypatch, owner, step):
    fill(people)
    real, calls = getattr(owner, step), iter(range(2 if owner is Revision else 0))
    with monkeypatch.context() as patch:
        patch.setattr(owner, step, lambda *arguments: (next(calls), real(*arguments))[1])
        people.forget(f"email={ANN}", status=1)
    assert people.holding("planted")
    assert "has finished an erasure" in people.sync()
    assert_only_ann_is_gone(people)
    assert "erasure" not in people.sync()


def test_a_day_that_a_run_replaces_during_the_search_is_searched_again(people, monkeypatch):
    fill(people)

    def overtaken(*arguments):
        monkeypatch.setattr(erasing, "stored_rows", stored_rows)
        people.documents(D3, {"id": "eve", "at": D3}, {"id": ANN_ID, "email": "planted-newer", "at": D3})
        people.sync()
        return stored_rows(*arguments)

    monkeypatch.setattr(erasing, "stored_rows", overtaken)
    people.forget(f"email={ANN}")
    assert_only_ann_is_gone(people)


def test_what_a_crashed_run_left_goes_too(people):
    fill(people)
    lake = people.folder / "lake"
    part = next(lake.glob(f"raw/crm/people/ds={D3}/*.parquet")).read_bytes()
    for folder in (
        f"raw/crm/people/ds={D3}",
        "raw/crm/people/ds=2024-01-04",
        f"clean/crm/people__cards/ds={D2}",
    ):
        people.write(f"lake/{folder}/part-0099-crashed-0000.parquet", part)
    people.write("lake/_uploads/draft", ANN)
    people.forget(f"id={ANN_ID}")
    people.forget(f"email={ANN}")
    assert_only_ann_is_gone(people)


def test_a_rebuild_keeps_her_out_of_raw_that_came_back_from_a_backup(people):
    fill(people)
    shutil.copytree(people.folder / "lake/raw", people.folder / "in/backup")
    people.forget(f"cards.number={HER_CARD}")
    people.forget(f"email={ANN}")
    shutil.rmtree(people.folder / "lake/raw")
    shutil.move(people.folder / "in/backup", people.folder / "lake/raw")
    people.cli("rebuild", status=1)
    assert_only_ann_is_gone(people)


def test_postgres_and_a_bucket_keep_no_trace(people, postgres_url, s3):
    os.environ[VARIABLE] = "k" * 32
    people.settings(
        lake={"url": s3.url, "endpoint": s3.endpoint}, warehouse={"type": "postgres", "url": postgres_url}
    )
    fill(people, numeric_keys="id")

    def traces():
        with psycopg.connect(postgres_url, autocommit=True) as database:
            database.execute("CHECKPOINT")
            files = database.execute(
                "SELECT relname, pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
                "WHERE relnamespace::regnamespace::text IN ('crm', '_lakehouse')"
            ).fetchall()
            [(digests,)] = database.execute(
                "SELECT count(*) FROM _lakehouse.numeric_keys WHERE digest = md5(%s)", [ANN_ID]
            )
        for each in s3.client.list_objects_v2(Bucket=s3.bucket)["Contents"]:
            body = s3.client.get_object(Bucket=s3.bucket, Key=each["Key"])["Body"].read()
            people.write(Path("lake", each["Key"]), body)
        found = people.holding("planted") | {name for name, data in files if b"planted" in data}
        shutil.rmtree(people.folder / "lake")
        return found, digests

    found, digests = traces()
    assert (found > LAYERS | {"people", "people__cards"}, digests) == (True, 1)
    assert "bucket is versioned" in people.forget(f"email={ANN}").output
    assert traces() == (set(), 0)
    assert_only_ann_is_gone(people)


def test_keyless_rows_match_as_the_warehouse_spells_them(people):
    people.files("{ds}*.csv*", {"keep_originals": True}, columns={"customer": "bigint"})
    people.write(f"in/{D1}-a.csv.gz", gzip.compress(f"customer,shop,note\n007,a,{ANN}\n7,b,first\n".encode()))
    people.write(f"in/{D1}-b.csv", "customer,shop,note\n8,a,second\n")
    people.sync()
    people.forget("customer=7", "shop=a")
    assert people.holding(ANN) == set()
    assert "originals" in people.holding("second")

    # The rows of the other files are found again by their counts.
    people.write(f"in/{D1}-c.csv", f"customer,shop,note\n7,a,{ANN}\n9,a,third\n")
    people.write(f"in/{D1}-b.csv", "customer,shop,note\n8,a,changed\n")
    people.sync()
    assert people.sql("SELECT note FROM crm.people ORDER BY _row_id") == [
        ("first",),
        ("changed",),
        ("third",),
    ]
    assert people.holding(ANN) == set()


def test_a_growing_file_goes_on_without_its_copy(people):
    people.files("all.csv", {"keep_originals": True}, cursor="at")
    people.write("in/all.csv", f"email,at\n{ANN},{D1}\n{BOB},{D2}\n")
    people.sync()
    assert "originals" in people.holding(ANN)
    people.forget(f"email={ANN}")
    people.sync(refresh=True)
    assert people.holding(ANN) == set()
    assert people.sql("SELECT email FROM crm.people") == [(BOB,)]


def test_rows_that_a_transform_leaves_out_are_erased_from_raw(people):
    people.write("shape.py", "def row(r):\n    return None if r.get('test') else {'mail': r['email']}\n")
    people.files(transform="shape:row")
    people.documents(D1, {"email": ANN}, {"email": ANN, "test": True}, {"email": BOB})
    people.sync()
    people.forget(f"email={ANN}")
    assert people.holding(ANN) == set()
    assert people.sql("SELECT mail FROM crm.people") == [(BOB,)]


def test_a_day_that_stops_passing_keeps_its_other_rows_and_a_blocked_one_stays_blocked(people):
    people.files(checks=[{"type": "expect_table_row_count_to_be_between", "min_value": 2, "max_value": 3}])
    people.documents(D1, {"email": ANN}, {"email": BOB})
    people.documents(D2, {"email": ANN}, *[{"email": "blocked"}] * 4)
    people.sync()
    assert "stay published" in people.forget(f"email={ANN}").output
    assert people.holding(ANN) == set()
    assert people.sql("SELECT email FROM crm.people") == [(BOB,)]


def test_a_day_that_cannot_be_cleaned_again_is_withdrawn(people):
    people.files(columns={"age": "bigint"})
    people.documents(D1, {"email": ANN, "cards": [ANN]}, {"email": BOB, "age": "old"})
    people.documents(D2, {"email": "cy", "age": 1, "note": "x"})
    people.sync()
    strict = {"type": "expect_column_values_to_be_null", "column": "note", "on_fail": "reject"}
    people.files(columns={"age": "bigint"}, checks=[strict])
    assert "withdrawn" in people.forget(f"email={ANN}").output
    assert people.holding(ANN) == set()
    assert people.holding(BOB) == {"raw", "failed"}
    assert people.sql("SELECT email FROM crm.people") == [("cy",)]  # Her rows were never in that day.


def test_bad_requests_erase_nothing(people):
    people.files(mask={"name": "redact"})
    people.documents(D1, {"email": ANN, "name": "Ann", "cards": [{"number": "1"}]})
    people.sync()
    for conditions, message in [
        (["email"], "COLUMN=VALUE"),
        (["email=a", "email=b"], "twice"),
        (["emial=a"], "Did you mean 'email'?"),
        (["name=Ann"], "is masked"),
        ([f"email={ANN}", "cards.number=1"], "one child table"),
    ]:
        assert message in people.forget(*conditions, status=2).output
    assert "No row" in people.forget("email=' OR 1=1 --").output
    assert people.sql("SELECT email FROM crm.people") == [(ANN,)]
    assert people.audited() == []


def test_the_audit_trail_says_who(people):
    os.environ.update(LAKEHOUSE_ACTOR="privacy desk", LOGNAME="kim")
    people.documents(D1, {"email": ANN}, {"email": BOB})
    people.files()
    people.sync()
    people.forget(f"email={ANN}")
    began, finished = people.audited()
    assert began["who"].startswith("privacy desk (kim@")
    assert (began["table"], began["at"]) == ("crm.people", f"{D3}T12:00:00+00:00")
    assert began["detail"] == "began, by email: 1 raw rows on 1 days, 0 original files"
    assert finished["detail"].startswith("finished")
