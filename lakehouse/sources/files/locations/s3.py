"""A bucket on S3 or a compatible server."""

import os
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO, Any

from botocore.exceptions import ClientError

from lakehouse.config.project import Source
from lakehouse.config.sources.files import FilesSource
from lakehouse.errors import DataError
from lakehouse.lake.s3_client import error_code, s3_client, s3_errors, split_s3_url
from lakehouse.sources.files.locations.location import Entry, Location, changed_meanwhile, scratch_file
from lakehouse.sources.files.locations.tree import make_stamp


class Bucket(Location):
    may_lose_files = False
    parallel_downloads = 16

    def __init__(self, source: Source[FilesSource], url: str) -> None:
        super().__init__(source, url)
        self._bucket, self._prefix = split_s3_url(url)

    @cached_property
    def client(self) -> Any:
        return s3_client(self.config)

    def find(self, globs: Sequence[str]) -> Iterator[Entry]:
        if not globs:
            return
        prefix = self._prefix + os.path.commonprefix(list(globs)).partition("*")[0]  # noqa: RUF071
        with s3_errors(f"{self.source.name} ({self.url})"):
            pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            for page in pages:
                for found in page.get("Contents", []):
                    if not found["Key"].endswith("/"):
                        name = found["Key"].removeprefix(self._prefix)
                        size, modified = found["Size"], found["LastModified"].timestamp()
                        yield Entry(name, make_stamp(size, found["ETag"]), size, modified)

    def open(self, entry: Entry) -> IO[bytes]:
        file = scratch_file()
        with s3_errors(f"{self.source.name} ({entry.name})"):
            try:
                response = self.client.get_object(
                    Bucket=self._bucket, Key=self._prefix + entry.path, IfMatch=entry.stamp.split()[-1]
                )
            except ClientError as error:
                if error_code(error) in ("PreconditionFailed", "NoSuchKey"):
                    raise changed_meanwhile(entry) from None
                if error_code(error) == "InvalidObjectState":
                    raise DataError(f"{entry.name} is archived. Restore it in S3 to load it.") from None
                raise
            shutil.copyfileobj(response["Body"], file, 2**20)
        return file

    def put(self, name: str, file: IO[bytes]) -> None:
        from boto3.s3.transfer import TransferConfig, create_transfer_manager

        with (
            s3_errors(f"{self.source.name} ({name})"),
            create_transfer_manager(self.client, TransferConfig()) as uploads,
        ):
            uploads.upload(file, self._bucket, self._prefix + name).result()
