"""ORC, which keeps its types. It is read a stripe at a time."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.orc

from lakehouse.core.streams import rebatch
from lakehouse.errors import DataError
from lakehouse.sources.files.formats.content import BLOCK_BYTES, Content
from lakehouse.sources.files.formats.layout import column_names

_TRANSACTIONAL = {"operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"}


def parse(content: Content) -> Iterator[pa.RecordBatch]:
    file = pyarrow.orc.ORCFile(pa.PythonFile(content.seekable(), "r"))
    if {*file.schema.names} == _TRANSACTIONAL:
        raise DataError(
            "it is of a transactional Hive table, whose rows other files may update or delete. "
            "Export the table, or read it with a Spark SQL step."
        )
    schema = pa.schema(zip(column_names(file.schema.names), file.schema.types, strict=True))
    if not file.nrows:
        yield pa.RecordBatch.from_pylist([], schema)
    for number in range(file.nstripes):
        try:
            stripe = file.read_stripe(number)
        except pa.ArrowInvalid as error:
            if "out of range for nanosecond" in str(error):
                raise DataError("it has a time before 1678 or after 2261. Save it as Parquet.") from None
            raise
        stripe.validate(full=True)  # The reader does not check that text is UTF-8.
        yield from rebatch([pa.record_batch(stripe.columns, schema=schema)], BLOCK_BYTES)
