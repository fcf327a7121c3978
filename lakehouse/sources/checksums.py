"""The interface of a source that can hash its rows itself, so that a sweep need not fetch them all."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from lakehouse.config.days import Window
from lakehouse.core.columns.raw import RAW_CHECKSUM

SUMS = pa.schema(dict.fromkeys(("bucket", "rows", "total"), pa.int64()))
BUCKET_BITS = 17
_SIGNATURE = b"signature"


@dataclass(frozen=True)
class Buckets:
    """A row's bucket is its `column` divided by `size` and rounded towards zero, with null as zero.

    Without a column it is the row's checksum modulo `size`, a power of two.
    """

    column: str | None
    size: int


class Checksums(ABC):
    """One table's checksums. Every read of the table has them, in `RAW_CHECKSUM`."""

    signature: str
    """Changes whenever equal rows would get other checksums."""
    integer_key: str | None
    """The key's first column, if it holds integers."""
    key_bits: int
    """How many bits at a checksum's end are a hash of the key alone, which is cheaper to find a row by."""

    @abstractmethod
    def key_span(self) -> int:
        """The greatest value of `integer_key` less its smallest."""

    @abstractmethod
    def sums(self, buckets: Buckets) -> Iterator[pa.RecordBatch]:
        """Each bucket's number of rows and the sum of their checksums without `key_bits`, as `SUMS`."""

    @abstractmethod
    def read(self, buckets: Buckets, chosen: Sequence[int] | None) -> Iterator[pa.RecordBatch]:
        """The rows of the chosen buckets, or of all."""

    @abstractmethod
    def versions(self, window: Window) -> Iterator[pa.RecordBatch]:
        """Only the key, the cursor and the checksum of the window's rows. No rows give an empty batch."""

    @abstractmethod
    def read_among(self, window: Window, checksums: Sequence[int] | None) -> Iterator[pa.RecordBatch]:
        """The window's rows that have one of these checksums, or all."""


def signed(batch: pa.RecordBatch, signature: str) -> pa.RecordBatch:
    at = batch.schema.names.index(RAW_CHECKSUM)
    return batch.set_column(at, batch.field(at).with_metadata({_SIGNATURE: signature}), batch[at])


def signature_of(batch: pa.RecordBatch) -> str | None:
    if RAW_CHECKSUM not in batch.schema.names:
        return None
    return (batch.field(RAW_CHECKSUM).metadata or {}).get(_SIGNATURE, b"").decode()
