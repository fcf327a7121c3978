"""`export:` in a step's file: a query, and where its result goes."""

import re
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from lakehouse.config.model import Deferred
from lakehouse.config.s3 import S3Access
from lakehouse.config.sources.files import ServerAccess

ExportFormat = Literal["csv", "jsonl", "parquet", "excel"]
FILE_SCHEMES = ("file", "s3", "sftp")
_EXTENSIONS: dict[str, ExportFormat] = {
    "csv": "csv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "xlsx": "excel",
}


class ExportConfig(ServerAccess, S3Access):
    query: str = Field(min_length=1)
    """One query of the warehouse, in which `:name` is a variable."""
    to: Deferred
    """A file in a folder, on `s3://` or `sftp://`, with `{name}` for a variable. Or a database's URL."""
    table: str | None = Field(None, pattern=r"^[^.]+(\.[^.]+)?$")
    """For a database: the table, as `NAME` or `SCHEMA.NAME`."""
    format: ExportFormat | None = None
    """By default, from the file's extension."""
    delimiter: str = Field(",", pattern=r"^[\t !#-~]$")
    """CSV: the character between values."""

    def format_of(self, name: str) -> ExportFormat:
        if found := self.format or _EXTENSIONS.get(name.rpartition(".")[2].lower()):
            return found
        raise ValueError(
            f"end `to` in .{', .'.join(_EXTENSIONS)}, or set `format` to one of "
            f"{', '.join(get_args(ExportFormat))}. For a database, give `table`"
        )

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        written = self.to.written
        scheme = match[1] if (match := re.match(r"([\w+]+)://", written)) else None
        if self.table:
            if self.format or not (written.startswith("${") or scheme not in (None, *FILE_SCHEMES)):
                raise ValueError("`table` goes with a database's URL in `to`, and without `format`")
        elif scheme not in (None, *FILE_SCHEMES):
            raise ValueError("a file goes to a folder, s3:// or sftp://. For a database, give `table`")
        elif not written.endswith("}") or "${" not in written:
            self.format_of(written)
        return self
