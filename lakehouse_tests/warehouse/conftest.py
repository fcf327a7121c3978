"""`site` is a project on each engine in turn.

Set LAKEHOUSE_TEST_REDSHIFT_URL or LAKEHOUSE_TEST_GREENPLUM_URL to use a real cluster in place of a stand-in.
"""

import os
import secrets
from contextlib import ExitStack, closing, contextmanager
from unittest import mock
from urllib.parse import urlsplit

import psycopg
import pytest

from lakehouse_tests.warehouse import stand_ins
from lakehouse_tests.warehouse.feeding import Site

ENGINES = ["duckdb", "postgres", "greenplum", "redshift", "iceberg"]
STAND_INS = {"redshift": stand_ins.Redshift, "greenplum": stand_ins.Greenplum}


def _real(name):
    return os.environ.get(f"LAKEHOUSE_TEST_{name.upper()}")


@contextmanager
def _fresh_database(url):
    name = f"lakehouse_test_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True, client_encoding="utf8") as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(url)._replace(path=f"/{name}").geturl()
        finally:
            admin.execute(f"DROP DATABASE {name}")


def _cluster(engine, stack):
    warehouse = {"type": engine, "url": stack.enter_context(_fresh_database(_real(f"{engine}_url")))}
    option = "iam_role" if engine == "redshift" else "pxf_server"
    if option == "pxf_server" and _real(option):
        with psycopg.connect(warehouse["url"]) as connection:
            connection.execute("CREATE EXTENSION pxf")
    settings = {"warehouse": warehouse | {option: _real(option)}}
    if _real("lake_url"):
        access = {name: _real(name) for name in ("endpoint", "region", "access_key_id", "secret_access_key")}
        settings["lake"] = {"url": f"{_real('lake_url')}/{secrets.token_hex(6)}", **access}
    return settings


def _local(engine, request, stack):
    if engine in ("duckdb", "iceberg"):
        return {"warehouse": {"type": engine}}
    url = request.getfixturevalue("postgres_url")
    if engine == "postgres":
        return {"warehouse": {"type": engine, "url": url}}
    stand_in, s3 = STAND_INS[engine], request.getfixturevalue("s3")
    with psycopg.connect(url) as connection:
        connection.execute(stand_in.setup)
    stack.enter_context(mock.patch.multiple(stand_ins.StandIn, s3=s3.client, statements=[]))
    stack.enter_context(mock.patch("psycopg.connect", stand_in.connect))
    options = {"pxf_server": "minio"} if engine == "greenplum" else {}
    return {
        "warehouse": {"type": engine, "url": url, **options},
        "lake": {"url": s3.url, "endpoint": s3.endpoint},
    }


@pytest.fixture(params=ENGINES)
def site(request, tmp_path):
    """A test that asks for `statements` looks inside a stand-in, and so never uses a real cluster."""
    engine = request.param
    with ExitStack() as stack:
        is_real = engine in STAND_INS and _real(f"{engine}_url") and "statements" not in request.fixturenames
        settings = _cluster(engine, stack) if is_real else _local(engine, request, stack)
        yield stack.enter_context(closing(Site(tmp_path, **settings)))


@pytest.fixture
def statements(site):
    """All that the stand-in has been sent."""
    return stand_ins.StandIn.statements
