"""Plain S3 requests through obstore, which needs a ninth of botocore's CPU time and none of its start-up.

It only ever gives the server's own answer. After any fault it steps aside for botocore, which follows
redirects, renews keys and tries again, or else says why not.
"""

import os
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, TypeVar

from lakehouse.config.s3 import S3Access
from lakehouse.lake.store import FileInfo, Stored

Result = TypeVar("Result")
Settings = dict[str, str]


class Unanswered(Exception):
    """The request is left to botocore. A write may have happened all the same."""


def split_s3_url(url: str) -> tuple[str, str]:
    """The bucket, and the prefix with a closing slash unless it is empty."""
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    return bucket, f"{prefix.strip('/')}/" if prefix.strip("/") else ""


def stated_settings(access: S3Access) -> Settings:
    """Empty unless the server and the keys are known without botocore's profiles and roles."""
    found = os.environ.get
    if access.access_key_id and access.secret_access_key:
        keys = (access.access_key_id.resolve(), access.secret_access_key.resolve(), "")
    elif access.access_key_id or access.secret_access_key:
        return {}
    else:
        keys = (
            found("AWS_ACCESS_KEY_ID", ""),
            found("AWS_SECRET_ACCESS_KEY", ""),
            found("AWS_SESSION_TOKEN", ""),
        )
    if not (access.endpoint and all(keys[:2])):
        return {}
    region = access.region.resolve() if access.region else found("AWS_DEFAULT_REGION", "us-east-1")
    return settings_of(access.endpoint.resolve(), region, *keys)


def settings_of(endpoint: str, region: str, key: str, secret: str, token: str | None) -> Settings:
    settings = {"endpoint": endpoint, "region": region, "access_key_id": key, "secret_access_key": secret}
    return settings | ({"session_token": token} if token else {})


class QuickS3:
    """Requests about one bucket. Each may raise `Unanswered`."""

    def __init__(self, bucket: str, settings: Callable[[], Settings]) -> None:
        self._bucket, self._settings = bucket, settings
        self.has_given_up = False

    def get(self, key: str, if_match: str | None = None) -> Stored | None:
        def send(client: Any) -> Stored:
            reply = client.get(key, options={"if_match": if_match} if if_match else None)
            tag = reply.meta["e_tag"]
            return Stored(bytes(reply.bytes()), tag)

        return self._ask(key, send, ("NoSuchKey",))

    def put(self, key: str, data: bytes, condition: dict[str, str]) -> str | None:
        """The new tag, or None if the condition, as botocore would be given it, is not met."""
        mode = {"e_tag": condition["IfMatch"]} if "IfMatch" in condition else "create" if condition else None
        return self._ask(
            key,
            lambda client: str(client.put(key, data, mode=mode, use_multipart=False)["e_tag"]),
            ("PreconditionFailed", "NoSuchKey") if condition else (),
        )

    def listing(self, folder: str) -> dict[str, FileInfo]:
        return {
            each["path"]: FileInfo(each["size"], each["last_modified"].timestamp(), each["e_tag"])
            for each in self._ask(folder, lambda client: client.list(folder).collect(), ()) or ()
        }

    @cached_property
    def _client(self) -> Any:
        if not (settings := self._settings()) or _is_read_otherwise(settings) or _first_user() != os.getpid():
            raise Unanswered
        from obstore.store import S3Store

        options: Any = {
            "client_options": {"allow_http": True},
            "retry_config": {"max_retries": 0},
            "virtual_hosted_style_request": False,
        }
        return S3Store(self._bucket, **options | settings)

    def _ask(self, key: str, send: Callable[[Any], Result], tolerate: tuple[str, ...]) -> Result | None:
        if self.has_given_up or key != key.strip("/"):  # obstore would drop such a slash.
            raise Unanswered
        for _ in range(2):  # A server may have closed the connection, as MinIO does after a refused write.
            try:
                return send(self._client)
            except Unanswered:
                break
            except Exception as error:
                if any(f"<Code>{code}</Code>" in str(error) for code in tolerate):
                    return None
        self.has_given_up = True
        raise Unanswered


def _is_read_otherwise(settings: Settings) -> bool:
    """Whether the environment has a setting that the two libraries disagree about."""
    has_own_authority = settings["endpoint"].startswith("https") and os.environ.get("AWS_CA_BUNDLE")
    return bool(has_own_authority or os.environ.get("AWS_ENDPOINT_URL_S3"))


@cache
def _first_user() -> int:
    """obstore's threads do not survive a fork."""
    return os.getpid()
