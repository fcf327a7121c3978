"""Trino on loopback, with one catalog of Iceberg tables: a SQL catalog in Postgres, and a bucket."""

import os
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import requests

from lakehouse_tests.servers import packages, process
from lakehouse_tests.servers.process import HOST


def _query(port, sql):
    headers, rows = {"X-Trino-User": "tests", "X-Trino-Catalog": "lake", "X-Trino-Time-Zone": "UTC"}, []
    page = requests.post(f"http://{HOST}:{port}/v1/statement", sql.encode(), headers=headers).json()
    while "nextUri" in page:
        page = requests.get(page["nextUri"], headers=headers).json()
        rows += map(tuple, page.get("data", ()))
    assert "error" not in page, page["error"]["message"]
    return rows


@contextmanager
def trino(catalog_url, bucket):
    """Yields a function that gives a statement's rows."""
    programs, url = packages.install("trino-server=434"), urlsplit(catalog_url)
    home = programs.parent / "opt" / "trino-server"
    catalog = {
        "connector.name": "iceberg",
        "iceberg.catalog.type": "jdbc",
        "iceberg.jdbc-catalog.catalog-name": "lakehouse",
        "iceberg.jdbc-catalog.driver-class": "org.postgresql.Driver",
        "iceberg.jdbc-catalog.connection-url": f"jdbc:postgresql://{HOST}:{url.port}{url.path}",
        "iceberg.jdbc-catalog.connection-user": url.username,
        "iceberg.jdbc-catalog.connection-password": url.password,
        "iceberg.jdbc-catalog.default-warehouse-dir": f"{bucket.url}/iceberg",
        "hive.s3.endpoint": bucket.endpoint,
        "hive.s3.path-style-access": "true",
        "hive.s3.aws-access-key": os.environ["AWS_ACCESS_KEY_ID"],
        "hive.s3.aws-secret-key": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    with process.scratch_folder("trino") as folder:

        def write(name, settings):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

        def command(port):
            node = {"node.environment": "tests", "node.bind-ip": HOST, "node.internal-address": HOST}
            address = {"http-server.http.port": port, "discovery.uri": f"http://{HOST}:{port}"}
            write("etc/config.properties", node | address | {"http-server.log.enabled": "false"})
            options = ["-Xmx2G", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]
            options += ["-Dfile.encoding=UTF-8", "-Dconfig=etc/config.properties", "-cp", f"{home}/lib/*"]
            return [programs / "java", *options, "io.trino.server.TrinoServer"]

        write("etc/catalog/lake.properties", catalog)
        write("etc/catalog/tpch.properties", {"connector.name": "tpch"})
        (folder / "plugin").mkdir()
        for plugin in ("iceberg", "tpch"):
            (folder / "plugin" / plugin).symlink_to(home / "plugin" / plugin)
        options = {
            # Trino answers `SHOW` before it has a worker. A query on generated rows needs one.
            "probe": partial(_query, sql="SELECT count(*) FROM tpch.tiny.nation"),
            "environment": {"AWS_EC2_METADATA_DISABLED": "true"},
        }
        with process.serving(command, folder, **options) as port:
            yield partial(_query, port)
