"""What a raw batch may hold: the contract between the sources and the transform.

A column with a plain Arrow type, nested ones included, means what that type says. A string column
can carry a tag in its field metadata that says how to read it. Batches of one day may differ in schema.
"""

from collections.abc import Sequence
from enum import StrEnum

import pyarrow as pa

from lakehouse.core.columns import names
from lakehouse.core.columns.types import BIGINT, TIMESTAMPTZ, ColumnType

MAX_RECORD_BYTES = 64 * 2**20

# Optional bookkeeping columns.
RAW_FILE = "_raw_file"  # string: the file a row came from
RAW_LINE = "_raw_line"  # int64: its line, where known
RAW_PARTITION = "_raw_partition"  # int64: a message's partition. Its offset is its line
RAW_SENT = "_raw_sent_at"  # timestamp: a message's own time
RAW_ERROR = "_raw_error"  # string: why it could not be read; such a row is rejected
RAW_BYTES = "_raw_bytes"  # binary: the unreadable row as it came
RAW_SWEPT = "_raw_swept_at"  # timestamp: the file holds a sweep's tombstones, each a typed key and cursor
RAW_RESPELLED = "_raw_respelled"  # true: those tombstones are of keys that the source has respelled
RAW_DELETED = "_raw_deleted"  # boolean: a log says that the row's key was deleted
RAW_AS_OF = "_raw_as_of"  # timestamp: the row is its key's state then, and beats all earlier rows of the lake
RAW_SNAPSHOT = "_raw_snapshot"  # true: a captured table's row is from a snapshot, and no change in its log
RAW_GONE = "_raw_gone_at"  # timestamp: when a sweep found that the source lacks this appended row
RAW_CHECKSUM = (
    "_raw_checksum"  # int32: the database's own hash of the row; its metadata says of which columns
)
RAW_UNCHANGED = "_raw_unchanged"  # list of strings: the columns that a log left out; never stored
RAW_MOVE = "_raw_move"  # int64: pairs a changed key's deletion with its new row; never stored
BOOKKEEPING = (
    *(RAW_PARTITION, RAW_SENT),
    *(RAW_FILE, RAW_LINE, RAW_ERROR, RAW_BYTES, RAW_SWEPT, RAW_RESPELLED, RAW_DELETED),
    *(RAW_AS_OF, RAW_SNAPSHOT, RAW_GONE, RAW_CHECKSUM, RAW_UNCHANGED, RAW_MOVE),
)
MESSAGE_COLUMNS = {
    names.PARTITION: (RAW_PARTITION, BIGINT),
    names.OFFSET: (RAW_LINE, BIGINT),
    names.SENT_AT: (RAW_SENT, TIMESTAMPTZ),
}
"""The warehouse's columns that say which message a row was, each with the column of raw that fills it."""

_TAG_KEY = b"lakehouse"


class Reading(StrEnum):
    """How to read a string column of a raw batch."""

    DOCUMENT = "document"
    """The whole row as one JSON text. MongoDB's Extended JSON wrappers are understood."""
    UNTYPED_DOCUMENT = "untyped_document"
    """A document from a format without types, such as XML: its strings are read as `UNTYPED`."""
    UNTYPED = "untyped"
    """Text from a format without types, such as CSV: numbers, booleans and dates are inferred."""
    STRING = "string"
    """A string inside a document: only ISO dates and times are inferred."""
    NUMBER = "number"
    """Exact numbers whose precision the source does not state."""


Tag = Reading | ColumnType
"""A `ColumnType` says that the source gives the column that type, though the values are written as text."""


def tagged_field(name: str, tag: Tag) -> pa.Field:
    return pa.field(name, pa.string(), metadata={_TAG_KEY: str(tag)})


def tag_of(field: pa.Field) -> Tag | None:
    written = (field.metadata or {}).get(_TAG_KEY, b"").decode()
    if not written:
        return None
    return Reading(written) if written in tuple(Reading) else ColumnType.parse(written)


DOCUMENT_FIELD = tagged_field("document", Reading.DOCUMENT)


def document_batch(documents: Sequence[bytes | str | None] | pa.Array) -> pa.RecordBatch:
    """A raw batch of JSON texts, which must be valid UTF-8 but need not be valid JSON."""
    array = documents if isinstance(documents, pa.Array) else pa.array(documents, pa.string())
    return pa.record_batch([array], schema=pa.schema([DOCUMENT_FIELD]))
