"""The quick client gives the answers that botocore gives, and leaves the rest to it."""

import os

import pytest

from lakehouse.config.s3 import S3Access
from lakehouse.errors import ConflictError, SetupError
from lakehouse.lake.s3_store import S3Store


def story(store):
    told = [store.get("a/b=1/x"), first := store.swap("a/b=1/x", b"one", None)]
    told += [store.swap("a/b=1/x", b"two", first), store.put("a/empty", b""), store.put("ab/c", b"beside")]
    listed = {key: (file.size, file.tag) for key, file in store.listing("a").items()}
    return [*told, store.get("a/b=1/x"), store.get("a/empty"), listed, store.listing("none")]


def test_both_clients_tell_the_same(s3):
    quick, usual = (S3Store(f"{s3.url}/{name} é+%", S3Access(endpoint=s3.endpoint)) for name in "qu")
    usual._client  # noqa: B018
    assert story(quick) == story(usual)
    assert "_client" not in vars(quick)
    for tag in (None, '"00"'):
        with pytest.raises(ConflictError):
            quick.swap("a/b=1/x", b"three", tag)
    assert quick.get("a/b=1/x").data == b"two"


def test_a_missing_bucket_is_no_empty_lake(s3):
    for read in (S3Store.get, S3Store.listing):
        with pytest.raises(SetupError, match="NoSuchBucket"):
            read(S3Store("s3://no-such-bucket", S3Access(endpoint=s3.endpoint)), "a")


def test_keys_that_only_botocore_finds_are_used(s3, tmp_path, monkeypatch):
    keys = "".join(
        f"{name.lower()} = {os.environ[name]}\n" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    )
    (tmp_path / "keys").write_text(f"[default]\n{keys}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    store = S3Store(s3.url, S3Access(endpoint=s3.endpoint))
    store.put("a", b"rows")
    assert store.get("a").data == b"rows"
