"""The options of `type: files`: files in a folder or on a server."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, StrictBool, StrictInt, field_validator, model_validator

from lakehouse.config.days import check_placeholders, names_a_day
from lakehouse.config.model import Deferred, Duration, Model, Names, Secret
from lakehouse.config.s3 import S3Access
from lakehouse.config.sources.base import Shape, SourceConfig
from lakehouse.config.sources.file_formats import ParseOptions
from lakehouse.config.table import Capture, TableConfig

SCHEMES = ("file", "s3", "sftp", "ftp", "ftps", "http", "https", "webhdfs", "gs", "az", "abfs", "abfss")


class IndexPage(Model):
    page: str = ""
    """The page, relative to `url`. By default `url` itself."""
    select: str = "a"
    """A CSS selector for the links."""
    pattern: re.Pattern[str] | None = None
    """A regular expression to find in each link."""


class FilesTable(TableConfig, ParseOptions):
    path: Annotated[str, Field(min_length=1), AfterValidator(check_placeholders)] = "*"
    """The files, relative to `url`, with wildcards and placeholders. Required without `index`."""
    exclude: Names = ()
    """Files to leave out, as names with wildcards, in any folder."""
    index: IndexPage | None = None
    """A web page whose links are the files."""
    day_from: Literal["arrival", "cursor"] | None = None
    """What gives rows their day, for a wildcard. By default a `cursor` with `index`, else their arrival."""
    copies: Literal["skip", "load"] | None = None
    """For a file with the content or rows of another. By default, skipped in that file's folder."""
    max_unpacked: Annotated[ByteSize, Field(title="size")] | None = None
    """The most that a file may unpack to. By default 1GB or 100 times its size, if that is more, and 350MB
    for a sheet of an `.xlsx` file."""

    @property
    def capture(self) -> Capture:
        if names_a_day(self.path):
            return Capture.DATED_FILES
        is_cut = self.day_from == "cursor" or (self.index and not self.day_from)
        if "*" in self.path and not (is_cut and super().capture is Capture.WINDOW):
            return Capture.DROP_FOLDER
        return Capture.GROWING_FILE if super().capture is Capture.WINDOW else Capture.FULL_TABLE

    @model_validator(mode="after")
    def _check_path(self) -> Self:
        if "path" not in self.model_fields_set and not self.index:
            raise ValueError("needs a `path`, such as staff.csv, inbox/*.csv or invoices/{ds}/*.csv")
        if self.day_from and (names_a_day(self.path) or "*" not in self.path):
            raise ValueError("`day_from` is for a `path` with a wildcard and no date")
        if self.day_from == "cursor" and self.capture is not Capture.GROWING_FILE:
            raise ValueError("`day_from: cursor` needs a `cursor`, and a table that is not a full copy")
        return self


class ServerAccess(Model):
    username: Deferred | None = None
    """SFTP, FTP, web: the login, if it is not in `url`."""
    password: Secret | None = None
    """The login's password, or the passphrase of `private_key`."""
    private_key: Deferred | None = None
    """SFTP: the path of a private key."""
    host_key: Deferred | None = None
    """SFTP: the server's key, as `SHA256:…` or `ssh-ed25519 AAAA…`."""
    known_hosts: Deferred | None = None
    """SFTP: a file that holds the server's key. By default `~/.ssh/known_hosts`."""


class FilesSource(SourceConfig[FilesTable], ServerAccess, S3Access):
    shape = Shape.FILES
    icon = "file"
    runs_user_code = False

    type: Literal["files"]
    """Files in a folder or on a server."""
    url: Deferred
    """A folder, or an address that starts with `s3`, `sftp`, `ftp`, `https`, `webhdfs`, `gs` or the like."""
    settle: Duration | None = None
    """How long a file must have been still. By default 1s in a folder, 5s on SFTP, FTP and HDFS, else 0."""
    keep_originals: bool | None = None
    """Copies each file to the lake before parsing it. By default on SFTP, FTP and the web."""

    ca_bundle: Deferred | None = None
    """FTPS, HTTPS: a file of certificates, for a private authority."""
    storage_options: dict[str, StrictBool | StrictInt | Secret] = Field(default_factory=dict)
    """HDFS, Google Cloud Storage, Azure: the driver's own settings, such as `connection_string`."""
    headers: dict[str, Secret] = Field(default_factory=dict)
    """Web: sent with every request to the server in `url`."""

    @property
    def is_website(self) -> bool:
        return self.url.written.startswith("http")

    @field_validator("url")
    @classmethod
    def _check_scheme(cls, url: Deferred) -> Deferred:
        if (match := re.match(r"(\w+)://", url.written)) and match[1] not in SCHEMES:
            raise ValueError(f"expected a folder, or an address that starts with {', '.join(SCHEMES)}")
        return url

    def address(self) -> dict[str, str | None]:
        return {} if self.is_website else {"url": self.url.resolve()}
