"""`type: kafka` through the command, on librdkafka's mock cluster."""

import base64
import json
import uuid
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from lakehouse.core.columns.raw import RAW_LINE, RAW_PARTITION, RAW_SENT
from lakehouse.sources.kafka.cluster import Cluster
from lakehouse.sources.kafka.ordering import by_time
from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, ProjectFolder
from lakehouse_tests.servers import kafka

pytestmark = pytest.mark.server

TEN = int(datetime(2024, 1, 1, 10, tzinfo=UTC).timestamp() * 1000)


@pytest.fixture(scope="module")
def cluster():
    cluster = kafka.Cluster()
    yield cluster
    cluster.close()


@pytest.fixture
def registry():
    with kafka.start_registry() as registry:
        yield registry


class Events(ProjectFolder):
    """The source `k`, whose tables all read one new topic."""

    def start(self, cluster, partitions=1):
        self.cluster, self.topic = cluster, uuid.uuid4().hex
        cluster.create(self.topic, partitions)
        self.tables(t={})
        return self

    def tables(self, options=None, **tables):
        tables = {name: {"topic": self.topic, **each} for name, each in tables.items()}
        self.source("k", type="kafka", **{"url": self.cluster.url, **(options or {})}, tables=tables)

    def send(self, *values, **options):
        self.cluster.send(self.topic, *values, **options)

    def column(self, name, table="t"):
        return [each for (each,) in self.sql(f"SELECT {name} FROM k.{table} ORDER BY 1")]

    def reasons(self, table="t"):
        return self.glob(f"rejected/k/{table}", "SELECT _line, _reason FROM files ORDER BY 1")

    def failure(self):
        return " ".join(self.run(status=1).split())


@pytest.fixture
def events(tmp_path, cluster, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    return Events(tmp_path).start(cluster, 2)


def test_each_message_loads_once_and_knows_where_it_came_from(events, monkeypatch):
    events.cli("validate", "--connect")
    events.run()
    events.send({"n": 1, "tags": ["a"]}, b' {"n": 9007199254740993}', timestamp=TEN)
    events.send({"n": 3}, partition=1, timestamp=TEN + 1)
    events.run()
    events.run()
    set_time(monkeypatch, f"{D2} 12:00")
    events.send({"n": 4}, timestamp=TEN + 2)
    events.tables(t={}, late={})
    events.run()
    where = f"_kafka_partition, _kafka_offset, epoch_ms(_kafka_timestamp) - {TEN}, _ds"
    expected = [(1, 0, 0, 0, D1), (3, 1, 0, 1, D1), (4, 0, 2, 2, D2), (9007199254740993, 0, 1, 0, D1)]
    assert events.sql(f"SELECT n, {where} FROM k.t ORDER BY n") == expected
    assert events.column("n", "late") == events.column("n")
    events.cluster.delete(events.topic)
    events.cli("rebuild")
    events.cli("verify")
    assert events.sql(f"SELECT n, {where} FROM k.t ORDER BY n") == expected
    assert events.column("value", "t__tags") == ["a"]


def test_a_tombstone_deletes_and_an_empty_value_is_rejected(events):
    events.tables(t={"key": "id"}, history={"key": "id", "load": "scd2"}, log={})
    events.send({"v": 1}, None, key="k1", timestamp=TEN)
    events.send(b"", key="k2", timestamp=TEN)
    events.send({"v": 3}, {"v": 3}, {"v": 4}, key="k3", timestamp=TEN - 5000)
    events.run()
    assert events.sql("SELECT id, v FROM k.t") == [("k3", 4)]
    assert events.reasons() == [(2, "it is empty")]
    periods = "SELECT id, v, _valid_from < _valid_to, epoch_ms(_valid_from) FROM k.history ORDER BY _row_id"
    assert events.sql(periods) == [
        ("k1", 1, True, TEN),
        ("k3", 3, True, TEN - 5000),
        ("k3", 4, None, TEN - 5000),
    ]
    assert events.column("v", "log") == [1, 3, 3, 4]
    assert "no `key`" in events.reasons("log")[0][1]


@pytest.mark.parametrize(
    ("name", "value", "key"),
    [
        ("id", {"id": 7}, "7"),
        ("id", {"id": "7"}, "7"),
        ("id", {"id": "007"}, "007"),
        ("id", {"id": "a"}, '"a"'),
        ("user_id", {"userId": 7}, "7"),
        ("user.id", {"user": {"id": 7}}, "7"),
        (["a", "b"], {"a": 1}, {"a": 1, "b": "x"}),
    ],
)
def test_a_tombstone_of_a_later_run_finds_its_row(events, name, value, key):
    events.tables(t={"key": name})
    events.send(value | {"v": 1}, key=key)
    events.run()
    assert events.column("v") == [1]
    events.send(None, key=key)
    events.run()
    assert events.column("v") == []


def test_bad_messages_are_rejected_and_block_nothing(events):
    bad = [b"{broken", b"\xff\xfe", b"[1]", b"7", b'{"n": 1}\n{"n": 2}', b'{"n": 1, "n": 2}', b" "] * 2
    events.send(*bad)
    assert "14 of 14 rows rejected" in events.run()
    events.send(b"\0\0\0\0\1avro?", {"n": 1})
    events.run()
    assert events.sql("SELECT n, _kafka_offset FROM k.t") == [(1, 15)]
    assert [line for line, _ in events.reasons()] == list(range(15))
    assert f"{events.topic}/0" in events.cli("rejected", "k.t", "--format", "json").stdout


def test_a_message_whose_key_is_of_another_type_is_rejected(events):
    events.tables(t={"key": "id"})
    events.send({"id": 1})
    events.run()
    events.send({"id": "abc"}, {"id": {"x": 1}}, {"id": [2]}, {"id": None}, {"id": 1.5}, {"id": 2})
    events.send(None, key="abc")
    events.run()
    assert (events.column("id"), len(events.reasons())) == ([1, 2], 6)


def test_a_new_partition_is_read_from_its_start_and_a_key_that_moves_there_stays_newest(events, monkeypatch):
    """The mock cannot add a partition, so the first run is not told of one."""
    events.tables(t={"key": "id"})
    events.send({"id": 1, "v": "first"}, timestamp=TEN)
    describe = Cluster.describe
    with monkeypatch.context() as patch:
        first = lambda *given: replace(found := describe(*given), offsets={0: found.offsets[0]})  # noqa: E731
        patch.setattr(Cluster, "describe", first)
        events.run()
    for key, (old, new) in enumerate([(0, 1), (1, 0)], start=1):
        events.send({"id": key, "v": "old"}, partition=old, timestamp=TEN + 10 * key)
        events.send({"id": key, "v": "new"}, partition=new, timestamp=TEN + 10 * key + 1)
    events.run()
    assert events.sql("SELECT id, v FROM k.t ORDER BY id") == [(1, "new"), (2, "new")]


def test_partitions_merge_by_time_and_keep_their_own_order():
    def batch(*rows):
        partitions, offsets, times = zip(*rows, strict=True)
        sent = pa.array(times, pa.timestamp("ms", "UTC")).cast(pa.timestamp("us", "UTC"))
        return pa.record_batch({RAW_PARTITION: partitions, RAW_LINE: offsets, RAW_SENT: sent})

    given = [
        (batch((0, 0, 5), (0, 1, 2), (1, 0, 1)), {0, 1, 2}),
        (batch((0, 2, 9)), {1, 2}),
        (batch((1, 1, 6), (1, 2, None), (2, 0, 7)), set()),
    ]
    merged = pa.Table.from_batches(by_time(given)).to_pylist()
    order = [(row[RAW_PARTITION], row[RAW_LINE]) for row in merged]
    assert order == [(1, 0), (0, 0), (0, 1), (1, 1), (1, 2), (2, 0), (0, 2)]


def test_the_markers_of_transactions_are_no_loss_and_the_run_ends_after_the_last(events):
    producer = events.cluster.producer(**{"transactional.id": events.topic})
    producer.init_transactions(30)
    for number in (1, 2):
        producer.begin_transaction()
        producer.produce(events.topic, json.dumps({"n": number}), partition=0)
        producer.commit_transaction(30)
        events.run()
    assert events.sql("SELECT n, _kafka_offset FROM k.t ORDER BY n") == [(1, 0), (2, 2)]


def test_messages_that_retention_took_are_named_until_the_loss_is_accepted(events):
    for number in range(5):
        events.send({"n": number})
    events.cluster.remove_below(events.topic, 0, 1)
    events.run()
    events.cluster.remove_below(events.topic, 0, 5)
    events.run()
    for number in range(5, 10):
        events.send({"n": number})
    events.cluster.remove_below(events.topic, 0, 8)
    said = events.failure()
    assert "offsets 5 to 7 of partition 0" in said
    assert "`accept_loss: {0: 5}`" in said
    events.tables(t={"accept_loss": {0: 5}})
    events.run()
    assert events.column("n") == [1, 2, 3, 4, 8, 9]
    events.send({"n": 10})
    events.cluster.remove_below(events.topic, 0, 11)
    assert "offsets 10 to 10" in events.failure()


def test_a_topic_that_was_made_again_is_not_read_from_the_middle(events):
    events.send({"n": 1})
    events.run()
    events.cluster.delete(events.topic)
    assert "Unknown topic" in events.failure()
    events.cluster.create(events.topic, 2)
    events.send({"n": 2}, {"n": 3})
    assert "deleted and made again" in events.failure()
    events.tables(t={"accept_loss": {0: 1}})
    events.run()
    events.run()
    assert events.column("n") == [1, 2, 3]


def test_masks_apply_before_raw_also_to_keys_and_broken_messages(events, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_MASK_KEY", "k" * 32)
    events.tables(t={"key": "email", "mask": {"email": "hash"}})
    events.send({"v": 1}, None, key="ann@example.com")
    events.send({"v": 2}, b'{"email": "bob@example.com', b'\xff"bob@example.com"', key="bob@example.com")
    said = events.run()
    assert events.column("v") == [2]
    stored = [events.glob(f"{layer}/k/t", "SELECT files::text FROM files") for layer in ("raw", "rejected")]
    stored += [path.read_text() for path in events.folder.glob("lake/**/*.json")]
    assert "example.com" not in f"{said}{stored}"


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def test_avro_keeps_its_types_across_schemas_and_references(events, registry, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", "s3cret-word")
    registry.authorization = "Basic " + base64.b64encode(b"me:s3cret-word").decode()
    money = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}
    moment = {"type": "long", "logicalType": "timestamp-millis"}
    first = registry.add(record("Sale", id="long", price=money, at=moment, blob="bytes"))
    place = record("Place", city="string")
    registry.add(place, "place/1")
    reference = {"name": "Place", "subject": "place/1", "version": 1}
    registry.replies["/subjects/place%2F1/versions/1"] = registry.replies.pop("/subjects/place/1/versions/1")
    second = registry.add(record("Sale", id="long", place="Place"), references=[reference])
    as_json, key = registry.add({}, schemaType="JSON"), registry.add("long")
    sale = {"id": 1, "price": Decimal("12345678901234567890.25"), "at": TEN, "blob": b"\xff"}
    events.send(first(sale), first(sale | {"id": 4}))
    events.send(second({"id": 2, "place": {"city": "Oslo"}}, record("Sale", id="long", place=place)))
    events.send(as_json({"id": 3}), first(sale)[:-1], first(sale) + b"x", b"\0\0\0\0\x63x")
    events.send(None, key=key(4))

    events.tables({"schema_registry": registry.url}, t={"key": "id"})
    assert "401" in events.failure()
    url = registry.url.replace("//", "//me:${REGISTRY_PASSWORD}@")
    events.tables({"schema_registry": url}, t={"key": "id"})
    events.run()
    assert events.sql(
        'SELECT id, price::text, epoch_ms("at"), hex(blob), place__city FROM k.t ORDER BY id'
    ) == [
        (1, "12345678901234567890.25", TEN, "FF", None),
        (2, None, None, None, "Oslo"),
        (3, None, None, None, None),
    ]
    assert [line for line, _ in events.reasons()] == [4, 5, 6]


def test_avro_without_its_registry_is_left_in_the_topic(events, registry):
    events.send(registry.add(record("Sale", id="long"))({"id": 1}))
    assert "has no `schema_registry`" in events.failure()
    events.tables({"schema_registry": registry.url + "/wrong"}, t={})
    assert "404" in events.failure()
    events.tables({"schema_registry": registry.url}, t={})
    events.run()
    assert events.column("id") == [1]


def change(op, before=None, after=None, second=0):
    return {"op": op, "before": before, "after": after, "source": {"ts_ms": TEN + 1000 * second}}


def test_debezium_events_give_the_table_and_its_history(events):
    shared = {"key": "id", "envelope": "debezium"}
    events.tables(t=shared, history=shared | {"load": "scd2"})
    lacking = "__debezium_unavailable_value"
    events.send(change("r", after={"id": 1, "v": "a", "text": "long"}), key={"id": 1})
    events.send(
        change("u", {"id": 1, "text": "long"}, {"id": 1, "v": "b", "text": lacking}, 1), key={"id": 1}
    )
    events.send(change("u", None, {"id": 1, "v": "c", "text": lacking}, 2), key={"id": 1})
    events.send(change("c", after={"id": 2, "v": "a"}, second=3), change("d", second=4), None, key={"id": 2})
    events.send({"id": 3})
    events.run()
    assert events.sql("SELECT id, v, text FROM k.t") == [(1, "b", "long")]
    seconds = ", ".join(f"(epoch_ms({each}) - {TEN}) // 1000" for each in ("_valid_from", "_valid_to"))
    found = events.sql(f"SELECT id, v, {seconds} FROM k.history ORDER BY _row_id")
    assert found == [(1, "a", 0, 1), (1, "b", 1, None), (2, "a", 3, 4)]
    assert [reason[:17] for _, reason in events.reasons()] == [
        "Debezium left out",
        "it is no Debezium",
    ]


def test_a_truncate_event_deletes_what_all_partitions_had_before_it(events, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_MASK_KEY", "k" * 32)
    shared = {"key": "id", "envelope": "debezium", "columns": {"n": "bigint"}}
    masked = shared | {"mask": {"id": "hash"}}
    events.tables(
        t=shared, history=shared | {"load": "scd2"}, masked=masked, kept=shared | {"deletes": "keep"}
    )

    def insert(key, second, partition, *, sent=None, n=0):
        row = {"id": key, "v": f"{key}{second}", "n": n, "tags": [key]}
        events.send(change("c", None, row, second), partition=partition, timestamp=TEN + (sent or second))

    def truncate(second):
        events.send(change("t", second=second), partition=1, timestamp=TEN + second)

    truncate(1)
    insert("a", 2, 0)
    insert("b", 2, 1)
    insert("b", 3, 1, n="rejected")
    insert("c", 2, 0)
    events.send(b"broken", timestamp=TEN + 3)
    events.run()
    set_time(monkeypatch, f"{D2} 12:00")
    insert("early", 6, 0)
    events.run()
    assert events.column("v") == ["a2", "b2", "c2", "early6"]

    # All three are sent in one millisecond, and the last two are of one transaction.
    insert("d", 4, 0, sent=5)
    truncate(5)
    insert("c", 5, 0)
    insert("e", 5, 1)
    events.run()
    assert events.column("v") == ["c5", "e5", "early6"]
    insert("late", 4, 0)
    events.run()
    for _ in range(2):
        assert events.column("v") == events.column("v", "masked") == ["c5", "e5", "early6"]
        assert events.column("value", "t__tags") == ["c", "e", "early"]
        assert len(events.column("v", "kept")) == 7
        ends = events.sql(f"SELECT v, (epoch_ms(_valid_to) - {TEN}) // 1000 FROM k.history ORDER BY v")
        assert [v for v, end in ends if end == 5] == ["a2", "b2", "c2", "d4", "late4"]
        assert len(events.reasons()) == 2
        events.cli("rebuild")
    events.cli("verify")


@pytest.mark.parametrize("encoding", ["json", "avro"])
def test_debeziums_numbers_become_the_types_that_its_schema_names(events, registry, encoding):
    names = {
        "day": ("int", "io.debezium.time.Date"),
        "made": ("long", "io.debezium.time.MicroTimestamp"),
        "clock": ("long", "io.debezium.time.NanoTime"),
    }
    row = {"id": 1, "day": 19723, "made": TEN * 1000 + 5, "clock": 3_661_500_000_000}
    number = "io.debezium.data.VariableScaleDecimal"
    if encoding == "json":
        fields = [{"field": field, "type": "int64", "name": name} for field, (_, name) in names.items()]
        decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
        fields += [{"field": "price", "type": "bytes", **decimal}, {"field": "id", "type": "int32"}]
        fields += [{"field": "ratio", "type": "struct", "name": number}]
        schema = {"fields": [{"field": "after", "type": "struct", "fields": fields}, {"field": "op"}]}
        row |= {"price": "/w==", "ratio": {"scale": 3, "value": "MDk="}}
        value = {"schema": schema, "payload": change("c", after=row)}
    else:
        fields = {
            field: ["null", {"type": kind, "connect.name": name}] for field, (kind, name) in names.items()
        }
        price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2, "connect.name": "x"}
        ratio = record(number, scale="int", value="bytes") | {"connect.name": number}
        table = record("Value", id="int", price=price, ratio=ratio, **fields)
        origin = record("Source", ts_ms="long")
        event = record(
            "Envelope", before=["null", table], after=["null", "Value"], source=origin, op="string"
        )
        row |= {"price": Decimal("-0.01"), "ratio": {"scale": 3, "value": b"09"}}
        value = registry.add(event)(change("c", after=row))
    events.tables({"schema_registry": registry.url}, t={"key": "id", "envelope": "debezium"})
    events.send(value)
    events.run()
    assert events.sql("SELECT day, made::text, clock::text, price::double, ratio::double FROM k.t") == [
        (D1, f"{D1} 10:00:00.000005", "01:01:01.5", -0.01, 12.345)
    ]


def test_a_login_asks_for_tls_and_its_password_is_never_shown(events):
    """Of a broker that has neither SASL nor TLS."""
    login = {"username": "me", "password": "s3cret-word", "mechanism": "SCRAM-SHA-512", "timeout": "0.3s"}
    events.tables(login, t={})
    settings = Cluster(events.load().sources["k"]).settings()
    assert (settings["security.protocol"], settings["sasl.mechanism"]) == ("sasl_ssl", "SCRAM-SHA-512")
    for options in (login, login | {"tls": False}, {"client": {"no.such.setting": "1"}}):
        events.tables(options, t={})
        said = events.cli("validate", "--connect", status=1).output
        assert "Cannot read the topic" in said
        assert "s3cret-word" not in said
