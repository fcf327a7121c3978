"""`site` is a project on Iceberg. Its parameter chooses the catalog, or a bucket."""

import os
from contextlib import ExitStack, closing

import pytest

from lakehouse_tests.catalog.servers import hive_metastore
from lakehouse_tests.iceberg.rest import rest_catalog
from lakehouse_tests.servers.process import HOST
from lakehouse_tests.warehouse.feeding import Site


@pytest.fixture(scope="session")
def metastore():
    with hive_metastore() as url:
        yield url


def _glue(stack):
    from moto.glue.models import glue_backends
    from moto.server import ThreadedMotoServer

    os.environ.update(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing")
    (server := ThreadedMotoServer(HOST, 0, verbose=False)).start()
    stack.callback(glue_backends.reset)
    stack.callback(server.stop)
    endpoint = f"http://{HOST}:{server.get_host_and_port()[1]}"
    return {"type": "glue", "glue.endpoint": endpoint, "glue.region": "us-east-1"}


def _hive(url):
    from pyiceberg.catalog.hive import HiveCatalog

    catalog = HiveCatalog("tests", uri=url)
    with catalog._client as client:
        for name in set(client.get_all_databases()) - {"default"}:
            client.drop_database(name, False, True)
    return {"type": "hive", "uri": url, "hive.hive2-compatible": "true"}


@pytest.fixture
def site(request, tmp_path):
    kind, settings, server = getattr(request, "param", "sqlite"), {"warehouse": {"type": "iceberg"}}, None
    with ExitStack() as stack:
        if kind == "bucket":
            s3 = request.getfixturevalue("s3")
            settings["lake"] = {"url": s3.url, "endpoint": s3.endpoint}
        elif kind == "postgres":
            settings["warehouse"]["catalog"] = {"type": "sql", "uri": request.getfixturevalue("postgres_url")}
        elif kind == "glue":
            settings["warehouse"]["catalog"] = _glue(stack)
        elif kind == "hive":
            settings["warehouse"]["catalog"] = _hive(request.getfixturevalue("metastore"))
        elif kind.startswith("rest"):
            server = stack.enter_context(rest_catalog(tmp_path, has_transactions=kind == "rest"))
            settings["warehouse"]["catalog"] = server.properties
        site = stack.enter_context(closing(Site(tmp_path, **settings)))
        site.server = server
        yield site
