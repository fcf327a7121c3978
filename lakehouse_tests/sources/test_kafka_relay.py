"""Transactions, logins and TLS: the real client, through a relay that adds them to the mock cluster."""

import json
import ssl
from contextlib import closing

import confluent_kafka
import pytest
import trustme

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1
from lakehouse_tests.servers import kafka, kafka_relay
from lakehouse_tests.sources.test_kafka import Events

pytestmark = pytest.mark.server

PASSWORD = "s3cret, wörd"


@pytest.fixture(scope="module")
def cluster():
    with closing(kafka.Cluster(1)) as cluster:
        yield cluster


@pytest.fixture
def relay(cluster):
    with kafka_relay.start(cluster) as relay:
        yield relay


@pytest.fixture
def events(tmp_path, cluster, monkeypatch):
    set_time(monkeypatch, f"{D1} 12:00")
    return Events(tmp_path).start(cluster, 2)


@pytest.fixture
def authority(events, relay):
    """It has signed the relay's certificate, and is in the project's `ca.pem`."""
    authority, relay.tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(kafka_relay.HOST).configure_cert(relay.tls)
    authority.cert_pem.write_to_path(events.folder / "ca.pem")
    return authority


def transaction(events, *numbers, partition=0):
    """Its messages are on the broker, and it is left open."""
    producer = events.cluster.producer(**{"transactional.id": f"{events.topic}-{numbers}"})
    producer.init_transactions(30)
    producer.begin_transaction()
    for number in numbers:
        producer.produce(events.topic, json.dumps({"n": number}), partition=partition)
    assert not producer.flush(30)
    return producer


def test_aborted_messages_are_left_out_and_a_run_ends_at_an_open_transaction(events, relay):
    events.tables({"url": relay.url}, t={})
    transaction(events, 1, 2).commit_transaction(30)
    transaction(events, -1).abort_transaction(30)
    still_open = transaction(events, 3)
    events.run()
    assert events.column("n") == [1, 2]

    events.send({"n": 4})
    events.send({"n": 5}, partition=1)
    doomed = transaction(events, -2, partition=1)
    events.run()
    assert events.column("n") == [1, 2, 5]

    still_open.commit_transaction(30)
    doomed.abort_transaction(30)
    events.run()
    events.run()
    assert events.sql("SELECT n, _kafka_offset FROM k.t ORDER BY n") == [
        (1, 0),
        (2, 1),
        (3, 5),
        (4, 6),
        (5, 0),
    ]

    # The relay hides nothing from a client that does not ask it to.
    settings = {"bootstrap.servers": relay.url, "group.id": "g", "isolation.level": "read_uncommitted"}
    with closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(events.topic, 0, 0)])
        assert [json.loads(each.value())["n"] for each in consumer.consume(5, 30)] == [1, 2, -1, 3, 4]


def test_a_run_ends_where_a_transaction_opens_inside_an_aborted_one(events, relay):
    """Nothing before the last stable offset is shown, and the marker comes after it."""
    events.tables({"url": relay.url}, t={})
    events.send({"n": 1})
    doomed, still_open = transaction(events, -1), transaction(events, 2)
    doomed.produce(events.topic, json.dumps({"n": -2}), partition=0)
    assert not doomed.flush(30)
    doomed.abort_transaction(30)
    events.run()
    assert events.column("n") == [1]
    still_open.commit_transaction(30)
    events.run()
    assert events.column("n") == [1, 2]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_login_over_tls(events, relay, authority, mechanism):
    relay.login = (mechanism, "me", PASSWORD)
    login = {"url": relay.url, "username": "me", "mechanism": mechanism, "ca_bundle": "ca.pem"}
    events.send({"n": 1})
    events.tables(login | {"password": "another-s3cret"}, t={})
    said = events.failure()
    assert "Invalid username or password" in said
    assert "s3cret" not in said
    events.tables(login | {"password": PASSWORD}, t={})
    events.run()
    assert events.column("n") == [1]


def test_a_password_goes_only_to_a_trusted_server_unless_tls_is_turned_off(events, relay, authority):
    relay.login = ("PLAIN", "me", PASSWORD)
    login = {"url": relay.url, "username": "me", "password": PASSWORD, "timeout": "2s"}
    events.send({"n": 1})

    def refusal(**options):
        events.tables(login | options, t={})
        return " ".join(events.cli("validate", "--connect", status=1).output.split())

    assert "certificate verify failed" in refusal()
    assert "mechanism" in refusal(ca_bundle="ca.pem", mechanism="SCRAM-SHA-256")
    authority.issue_cert("other.example.com").configure_cert(relay.tls)
    assert "certificate verify failed" in refusal(ca_bundle="ca.pem")
    relay.tls = None
    assert "Cannot read the topic" in refusal(timeout="0.5s")
    assert relay.passwords_heard == 0
    events.tables(login | {"tls": False}, t={})
    events.run()
    assert events.column("n") == [1]


def test_a_client_certificate(events, relay, authority):
    authority.configure_trust(relay.tls)
    relay.tls.verify_mode = ssl.CERT_REQUIRED
    options = {"url": relay.url, "ca_bundle": "ca.pem"}
    events.send({"n": 1})
    events.tables(options | {"timeout": "0.5s"}, t={})
    assert "Cannot read the topic" in events.cli("validate", "--connect", status=1).output
    own = events.folder / "own.pem"
    authority.issue_cert("loader").private_key_and_cert_chain_pem.write_to_path(own)
    events.tables(
        options | {"client": {f"ssl.{each}.location": str(own) for each in ("key", "certificate")}}, t={}
    )
    events.run()
    assert events.column("n") == [1]
