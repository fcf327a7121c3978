"""S3 clients and their errors, for the lake and for sources."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import msgspec

from lakehouse.config.s3 import S3Access
from lakehouse.core.interpreter import without_module
from lakehouse.errors import SetupError, TransientError

with without_module("OpenSSL"):  # botocore imports pyOpenSSL only to get past it to the standard library.
    from botocore.config import Config
    from botocore.exceptions import (
        BotoCoreError,
        ClientError,
        NoCredentialsError,
        ParamValidationError,
        PartialCredentialsError,
    )
    from botocore.loaders import JSONFileLoader, Loader
    from botocore.session import Session
    from botocore.utils import determine_content_length, parse_timestamp
    from urllib3.exceptions import HTTPError

CONNECTIONS = 32
_SMALL_BODY_BYTES = 2**17


class _DescriptionFiles(JSONFileLoader):
    """botocore's own parser would nearly double the time of making a client."""

    def load_file(self, file_path: str) -> Any:
        for suffix, unpack in ((".json", bytes), (".json.gz", gzip.decompress)):
            if (path := Path(file_path + suffix)).is_file():
                return msgspec.json.decode(unpack(path.read_bytes()))
        return None


class _Descriptions(Loader):
    """botocore's descriptions of services."""

    def list_available_services(self, type_name: str) -> list[str]:
        """Only their folders: looking into those of 400 services takes longer than loading S3's."""
        folders = (Path(each) for each in self.search_paths)
        return [each.name for folder in folders if folder.is_dir() for each in folder.iterdir()]


_DESCRIPTIONS = _Descriptions(file_loader=_DescriptionFiles())


def client_settings(access: S3Access) -> dict[str, Any]:
    settings = {
        "endpoint_url": access.endpoint,
        "region_name": access.region,
        "aws_access_key_id": access.access_key_id,
        "aws_secret_access_key": access.secret_access_key,
    }
    return {name: value.resolve() for name, value in settings.items() if value}


def s3_client(access: S3Access) -> Any:
    config = Config(
        retries={"mode": "standard", "max_attempts": 3},
        connect_timeout=10,
        max_pool_connections=CONNECTIONS,
        # Several S3-compatible servers refuse the checksum trailers that boto3 adds by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        client = _new_session().create_client("s3", config=config, **client_settings(access))
    except (ValueError, BotoCoreError) as error:
        raise SetupError(f"The S3 settings are not usable: {error}") from error
    client.meta.events.register("before-sign.s3.PutObject", _send_small_body_at_once)
    return client


def _send_small_body_at_once(request: Any, **_: object) -> None:
    """botocore asks the server first whether it wants the body, which takes as long as sending a manifest."""
    if (determine_content_length(request.data) or 0) <= _SMALL_BODY_BYTES:
        del request.headers["Expect"]


def _new_session() -> Session:
    """Each reads the environment afresh. They share S3's description, which is slow to load."""
    session = Session()
    session.register_component("data_loader", _DESCRIPTIONS)
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_moment)
    return session


def _moment(text: str) -> datetime:
    """botocore's parser tries every format, which takes most of the time of a listing."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            if (moment := parse(text)).tzinfo:
                return moment
    return parse_timestamp(text)


def split_s3_url(url: str) -> tuple[str, str]:
    """The bucket, and the prefix with a closing slash unless it is empty."""
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    return bucket, f"{prefix.strip('/')}/" if prefix.strip("/") else ""


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


@contextmanager
def s3_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except (NoCredentialsError, PartialCredentialsError) as error:
        remedy = (
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `access_key_id` and `secret_access_key`."
        )
        raise SetupError(f"{subject}: {error}. {remedy}") from error
    except ParamValidationError as error:
        raise SetupError(f"{subject}: {error}") from error
    except ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        is_retryable = (
            (status >= 500 and status != 501)  # 501: the server lacks a feature, such as conditional writes
            or status in (408, 409, 429)
            or error_code(error) == "RequestTimeout"
        )
        raise (TransientError if is_retryable else SetupError)(f"{subject}: {error}") from error
    except (BotoCoreError, HTTPError) as error:  # boto3 passes on a TLS fault in the middle of a body.
        raise TransientError(f"{subject}: {error}") from error
