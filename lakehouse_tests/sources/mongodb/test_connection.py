"""Which member serves a read, and which failures to connect are worth another try."""

import atexit
from contextlib import ExitStack

import dns.resolver
import pytest
from pymongo import MongoClient

from lakehouse.errors import SetupError, TransientError
from lakehouse.sources.mongodb import connection
from lakehouse.sources.mongodb.connection import connect, replication_lag
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers import mongodb, process
from lakehouse_tests.sources.reading import reading


@pytest.mark.server
def test_reads_stay_on_the_member_whose_lag_was_checked():
    with mongodb.start() as primary, ExitStack() as stack:
        secondaries = [stack.enter_context(mongodb.join(primary)) for _ in range(2)]
        hosts = ",".join(f"{process.HOST}:{each.port}" for each in (primary, *secondaries))
        for preference in ("secondary", "nearest"):
            url = f"mongodb://{hosts}/?readPreference={preference}&serverSelectionTimeoutMS=2000"
            with connect(url) as client, MongoClient(url) as ordinary:
                replication_lag(client, of_majority=False)
                assert len(members_reached(ordinary)) > 1
                assert len(members_reached(client)) == 1
                assert client.admin.command("hello")["isWritablePrimary"]


def members_reached(client):
    return {client.admin.command("hello", read_preference=client.read_preference)["me"] for _ in range(200)}


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (dns.resolver.LifetimeTimeout(timeout=20, errors=[]), TransientError),
        (dns.resolver.NXDOMAIN(), SetupError),
    ],
)
def test_a_dns_timeout_is_retried_and_an_unknown_name_is_not(tmp_path, monkeypatch, failure, expected):
    def resolve(*_, **__):
        raise failure

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    options = {"type": "mongodb", "url": "mongodb+srv://db.shop.invalid/shop", "tables": {"orders": {}}}
    with (
        reading(ProjectFolder(tmp_path), **options) as source,
        pytest.raises(expected, match="DNS|resolution"),
    ):
        source.check()


def test_the_drivers_wait_at_exit_is_taken_back(monkeypatch):
    """The function is private, so this shows when a new driver has renamed it."""
    taken_back = []
    monkeypatch.setattr(atexit, "unregister", taken_back.append)
    monkeypatch.setattr(connection, "MongoClient", lambda *_, **__: None)
    connect("mongodb://unused")
    assert [each.__module__ for each in taken_back] == ["pymongo.synchronous.monitor"]
