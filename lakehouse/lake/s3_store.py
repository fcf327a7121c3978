"""A lake on S3 or MinIO. Files stream up from memory and never touch the local disk."""

import base64
import hashlib
import random
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from datetime import datetime
from functools import cached_property
from threading import Semaphore
from typing import Any

import pyarrow as pa
from botocore.exceptions import ClientError, IncompleteReadError, ResponseStreamingError
from pyarrow.fs import FileSystem, S3FileSystem, SubTreeFileSystem

from lakehouse.config.s3 import S3Access
from lakehouse.errors import LakehouseError, SetupError
from lakehouse.lake.s3_client import CONNECTIONS, error_code, s3_client, s3_errors, split_s3_url
from lakehouse.lake.store import CHUNK_BYTES, FileInfo, Store, Stored, Upload, discarded, gone, lost_race

_PART_BYTES = 8 * 2**20
_PARTS_OF_ONE_SIZE = 1000  # An upload has at most 10,000 parts, so the later ones must be larger.
_ATTEMPTS = 4
_UNMET = ("PreconditionFailed", "NoSuchKey")
_AMAZON = re.compile(r"https://s3([.-][\w-]+)?\.amazonaws\.com(\.cn)?")
_OWN_UPLOAD = re.compile(
    r"originals/|_redshift/|iceberg[^/]*/[^/]+/[^/]+/(data|metadata)/|logs/[^/]+/\d+-[0-9a-f]{8}-\d+\.parquet$"
    r"|(raw|clean|rejected|failed|revisions|derived)/[^/]+/[^/]+/ds="
)


class S3Store(Store):
    """A store whose keys lie below a bucket's prefix."""

    parallel_requests = 16

    def __init__(self, url: str, access: S3Access) -> None:
        self._bucket, self._prefix = split_s3_url(url)
        self._access = access
        self._client = s3_client(access)
        self._connections = Semaphore(CONNECTIONS)  # Work that `map` overlaps may overlap its own requests.
        self._trusts_conditions = False
        self._needs_md5 = False
        self.senders = ThreadPoolExecutor(4, thread_name_prefix="upload")

    def call(self, operation: str, key: str, *, tolerate: tuple[str, ...] = (), **arguments: Any) -> Any:
        """One request about one key. Returns None where the server answers with a tolerated code."""
        with self._connections, s3_errors(f"The lake ({self.url(key)})"):
            try:
                return self._send(operation, Bucket=self._bucket, Key=self._prefix + key, **arguments)
            except ClientError as error:
                if error_code(error) in tolerate:
                    return None
                raise

    def _send(self, operation: str, **arguments: Any) -> Any:
        """The signature covers the body. Object Lock demands a checksum too, which is far slower to make."""
        send = getattr(self._client, operation)
        if "Body" not in arguments:
            return _request(send, **arguments)
        if not self._needs_md5:
            try:
                return _request(send, **arguments)
            except ClientError as error:
                if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") != 400:
                    raise
            self._needs_md5 = True
        digest = hashlib.md5(arguments["Body"], usedforsecurity=False).digest()
        return _request(send, ContentMD5=base64.b64encode(digest).decode(), **arguments)

    def url(self, key: str = "") -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def filesystem(self) -> FileSystem:
        key, secret = self._access.access_key_id, self._access.secret_access_key
        endpoint = self._client.meta.endpoint_url
        bucket = S3FileSystem(
            access_key=key and key.resolve(),
            secret_key=secret and secret.resolve(),
            region=self._region,
            endpoint_override=None if _AMAZON.fullmatch(endpoint) else endpoint,
        )
        return SubTreeFileSystem(f"{self._bucket}/{self._prefix}", bucket)

    @cached_property
    def _region(self) -> str:
        """The bucket's own, whatever the settings say: boto3 follows a redirect to it, and Arrow does not."""
        with s3_errors(f"The lake ({self.url()})"):
            try:
                reply = self._client.head_bucket(Bucket=self._bucket)
            except ClientError as refusal:  # Keys that may list only a folder are told the region too.
                reply = refusal.response
        told = reply["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region")
        return str(told or self._client.meta.region_name).replace("aws-global", "us-east-1")

    def get(self, key: str) -> Stored | None:
        response = self.call("get_object", key, tolerate=("NoSuchKey",))
        return Stored(response["Body"], response["ETag"]) if response else None

    def open(self, key: str) -> pa.NativeFile:
        # The lake's files are small enough that one request beats a request for each column.
        if (stored := self.get(key)) is None:
            raise gone(key)
        return pa.BufferReader(stored.data)

    def chunks(self, key: str) -> Iterator[bytes]:
        with s3_errors(f"The lake ({self.url(key)})"):
            try:
                response = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
            except self._client.exceptions.NoSuchKey:
                raise gone(key) from None
            with closing(response["Body"]) as body:
                yield from body.iter_chunks(CHUNK_BYTES)

    def put(self, key: str, data: bytes) -> None:
        self.call("put_object", key, Body=data)

    def swap(self, key: str, data: bytes, expected_tag: str | None) -> str:
        self._probe_conditions()
        condition = {"IfMatch": expected_tag} if expected_tag else {"IfNoneMatch": "*"}
        if response := self.call("put_object", key, tolerate=_UNMET, Body=data, **condition):
            return str(response["ETag"])
        # A retry after a lost reply is refused because of its own first attempt.
        if (current := self.get(key)) and current.data == data:
            return current.tag
        raise lost_race(key)

    def _probe_conditions(self) -> None:
        """Older servers accept a condition and ignore it, which would let racing runs mix."""
        if self._trusts_conditions:
            return

        def is_written(**condition: str) -> bool:
            return bool(self.call("put_object", "_probe", tolerate=_UNMET, Body=b"", **condition))

        if all(is_written(IfNoneMatch="*") for _ in range(2)) or is_written(IfMatch=f'"{"0" * 32}"'):
            raise SetupError(
                "The lake's server ignores conditional writes. MinIO has them from release 2024-05-07."
            )
        self._trusts_conditions = True

    def upload(self, key: str) -> Upload:
        return S3Upload(self, key)

    def copy(self, key: str, to_key: str) -> None:
        source = {"Bucket": self._bucket, "Key": self._prefix + key}
        if not self.call("copy_object", to_key, tolerate=("NoSuchKey",), CopySource=source):
            raise gone(key)

    def delete(self, keys: list[str]) -> None:
        # One request a key: servers disagree about the checksum that a bulk delete must carry.
        list(self.map(lambda key: self.call("delete_object", key), keys))

    def listing(self, folder: str) -> dict[str, FileInfo]:
        with self._connections:
            return {
                entry["Key"].removeprefix(self._prefix): FileInfo(
                    entry["Size"], entry["LastModified"].timestamp(), entry["ETag"]
                )
                for entry in self._list("list_objects_v2", "Contents", Prefix=f"{self._prefix}{folder}/")
            }

    def discard_uploads(self, idle_since: datetime) -> int:
        removed = 0
        # MinIO takes a prefix here for a whole key, so the prefix is applied afterwards.
        for upload in self._list("list_multipart_uploads", "Uploads"):
            key = upload["Key"].removeprefix(self._prefix)
            is_ours = upload["Key"].startswith(self._prefix) and _OWN_UPLOAD.match(key)
            if not is_ours or upload["Initiated"] >= idle_since:
                continue
            parts = self._list("list_parts", "Parts", Key=upload["Key"], UploadId=upload["UploadId"])
            if all(part["LastModified"] < idle_since for part in parts):
                removed += self.abort(key, upload["UploadId"])
        return removed

    def abort(self, key: str, upload_id: str) -> bool:
        return bool(self.call("abort_multipart_upload", key, tolerate=("NoSuchUpload",), UploadId=upload_id))

    def _list(self, operation: str, section: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        # An upload may be completed between the listing that shows it and that of its parts.
        with s3_errors(f"The lake ({self.url()})"), suppress(self._client.exceptions.NoSuchUpload):
            for page in self._client.get_paginator(operation).paginate(Bucket=self._bucket, **arguments):
                yield from page.get(section, [])


def _request(send: Callable[..., Any], **arguments: Any) -> Any:
    """Repeats what boto3 does not: a body that broke off, and a conditional write that met another."""
    attempt = 1
    while True:
        try:
            response = send(**arguments)
            return {**response, "Body": response["Body"].read()} if "Body" in response else response
        except (ClientError, IncompleteReadError, ResponseStreamingError) as error:
            is_refused = isinstance(error, ClientError) and error_code(error) != "ConditionalRequestConflict"
            if is_refused or attempt == _ATTEMPTS:
                raise
        time.sleep(random.uniform(0, 0.05 * 2**attempt))
        attempt += 1


class S3Upload(Upload):
    """A multipart upload left incomplete until it is published, or one request if the file is small."""

    def __init__(self, store: S3Store, key: str) -> None:
        self._store = store
        self._key = key
        self._unsent = bytearray()
        self._size = 0
        self._upload_id: str | None = None
        self._parts: list[Future[Any]] = []

    def write(self, data: bytes) -> None:
        self._unsent += data
        self._size += len(data)
        if len(self._unsent) >= _PART_BYTES << len(self._parts) // _PARTS_OF_ONE_SIZE:
            self.park()

    def park(self) -> None:
        if not self._unsent:
            return
        if self._upload_id is None:
            self._upload_id = self._store.call("create_multipart_upload", self._key)["UploadId"]
        if len(self._parts) >= 2:
            self._parts[-2].result()  # At most two parts wait in memory.
        part: dict[str, Any] = {
            "UploadId": self._upload_id,
            "PartNumber": len(self._parts) + 1,
            "Body": self._unsent,
        }
        self._parts.append(self._store.senders.submit(self._send, **part))
        self._unsent = bytearray()

    def _send(self, **part: Any) -> Any:
        if response := self._store.call("upload_part", self._key, tolerate=("NoSuchUpload",), **part):
            return response
        raise discarded(self._key)

    def publish(self) -> None:
        if self._upload_id is None:
            self._store.put(self._key, bytes(self._unsent))
            return
        self.park()
        parts = [
            {"PartNumber": number, "ETag": part.result()["ETag"]}
            for number, part in enumerate(self._parts, 1)
        ]
        upload = {"UploadId": self._upload_id, "MultipartUpload": {"Parts": parts}}
        if not self._store.call("complete_multipart_upload", self._key, tolerate=("NoSuchUpload",), **upload):
            # Unlike S3, MinIO refuses the retry of a completion whose reply was lost.
            found = self._store.call("head_object", self._key, tolerate=("404",))
            if not found or found["ContentLength"] != self._size:
                raise discarded(self._key)

    def discard(self) -> None:
        self._unsent = bytearray()
        if self._upload_id:
            wait(self._parts)  # S3 may keep, and charge for, a part that arrives after the abort.
            with suppress(LakehouseError):  # The clean-up job takes what cannot be aborted now.
                self._store.abort(self._key, self._upload_id)
