"""Buckets that are set up in other ways than the plainest."""

import io
import os
import secrets

import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from lakehouse.config.s3 import S3Access
from lakehouse.lake.s3_store import S3Store
from lakehouse_tests.project import D1, ProjectFolder
from lakehouse_tests.servers import minio


def load(folder, **lake):
    project = ProjectFolder(folder, lake=lake)
    project.source("s", type="files", url="in", tables={"t": {"path": "{ds}.csv"}})
    project.write(f"in/{D1}.csv", "n\n1\n")
    project.run("--date", D1)
    return project


@pytest.fixture(scope="module")
def irish_server():
    with minio.start(region="eu-west-1") as server:
        yield server


@pytest.mark.parametrize("region", [None, "ap-south-1"])
def test_the_lake_is_queried_in_its_buckets_own_region(tmp_path, irish_server, region):
    os.environ.update(irish_server.credentials)
    del os.environ["AWS_DEFAULT_REGION"]
    with irish_server.fresh_bucket() as bucket:
        project = load(tmp_path, url=bucket.url, endpoint=bucket.endpoint, region=region)
        assert project.sql("SELECT n FROM s.t", "--lake") == [(1,)]


@pytest.fixture
def locked(s3):
    name = f"locked-{secrets.token_hex(6)}"
    retention = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    s3.client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    s3.client.put_object_lock_configuration(
        Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": retention}
    )
    return f"s3://{name}"


def test_a_day_is_loaded_and_revised_in_a_bucket_with_object_lock(tmp_path, s3, locked):
    project = load(tmp_path, url=locked, endpoint=s3.endpoint)
    project.write(f"in/{D1}.csv", "n\n2\n")
    project.run("--date", D1, "--refresh")
    assert project.sql("SELECT n FROM s.t") == project.sql("SELECT n FROM s.t", "--lake") == [(2,)]


@pytest.mark.parametrize("is_demanded", [False, True])
def test_every_body_is_signed_and_has_a_checksum_once_the_server_demands_one(s3, locked, is_demanded):
    """Amazon does under Object Lock. MinIO checks one that is sent, but does not insist on it."""
    store, sent, refused = S3Store(locked, S3Access(endpoint=s3.endpoint)), [], []

    def as_amazon(request, **_):
        assert len(request.headers["X-Amz-Content-SHA256"]) == 64
        if is_demanded and "Content-MD5" not in request.headers:
            refused.append(request)
            body = b"<Error><Code>InvalidRequest</Code><Message>Content-MD5 is required</Message></Error>"
            return AWSResponse(request.url, 400, {}, HTTPResponse(io.BytesIO(body), preload_content=False))
        sent.append("Content-MD5" in request.headers)
        return None

    hooked = [f"before-send.s3.{operation}" for operation in ("PutObject", "UploadPart")]
    for event in hooked:
        store._client.meta.events.register(event, as_amazon)
    try:
        upload = store.upload("part")
        upload.write(b"rows")
        upload.park()
        upload.publish()
        store.swap("manifest", b"{}", None)
    finally:
        for event in hooked:
            store._client.meta.events.unregister(event, as_amazon)
    assert (store.get("manifest").data, store.get("part").data) == (b"{}", b"rows")
    assert (set(sent), len(refused)) == ({is_demanded}, is_demanded)


def test_only_a_large_body_waits_for_the_servers_consent(s3):
    store, waits = S3Store(s3.url, S3Access(endpoint=s3.endpoint)), []
    store._client.meta.events.register(
        "before-send.s3.PutObject", lambda request, **_: waits.append("Expect" in request.headers)
    )
    bodies = {"small": b"{}", "large": bytes(2**20)}
    for key, body in bodies.items():
        store.put(key, body)
    assert waits == [False, True]
    assert {key: store.get(key).data for key in bodies} == bodies
