"""The options that say how a file is parsed."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from lakehouse.config.model import Model, Names

FileFormat = Literal["csv", "tsv", "json", "jsonl", "parquet", "avro", "orc", "excel", "xml"]


class ParseOptions(Model):
    """How a file's bytes become raw rows. Changing one of these reads the files again."""

    format: FileFormat | None = None
    """By default, the file's extension decides."""
    encoding: str = "utf-8"
    """Of text files; it is never guessed. An XML file may declare its own."""
    delimiter: str | None = None
    """CSV: one character, or `tab`. By default, found from the first rows or a `sep=` line."""
    quoting: bool | None = None
    """CSV: whether `"` encloses values. By default it does, except for stray quotes between tabs or bars."""
    header_line: int | None = Field(None, ge=1)
    """CSV, Excel: the header's line. By default the first, or the one below a title."""
    names: Names = ()
    """CSV, Excel: column names for a file without a header, or in place of that at `header_line`."""
    skip_rows: int | None = Field(None, ge=0)
    """CSV, Excel: rows to skip below the header. While unset, units and repeated headers are rejected."""
    skip_footer: int | None = Field(None, ge=0)
    """CSV, Excel: rows to leave out at the end. While unset, totals and notes are rejected."""
    sheet: str | None = None
    """Excel: by default, the first visible sheet with two columns or more."""
    allow_uncalculated: bool = False
    """Excel: loads a sheet although some of its formulas have no stored result."""
    records: str | None = None
    """JSON: the dotted path to the array of rows. XML: the name of the row element."""
    keys_as: str | Literal[False] | None = None
    """JSON: where the rows are an object's values, the field for each one's name. `false` for one row."""
    lists: Names = ()
    """XML: elements that are child tables even in a file where they never repeat."""
    member: str | None = None
    """Zip: a name or a wildcard. By default, every data file."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'. Examples: cp1252, cp1251, utf-16") from None
        return codecs.lookup(name).name.removesuffix("-sig")

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, written: str | None) -> str | None:
        delimiter = "\t" if written in ("tab", r"\t") else written
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n\0'):
            raise ValueError('write one ASCII character, such as ";", or tab')
        return delimiter
